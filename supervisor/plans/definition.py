"""From a goal to the tasks that it asks for, and from an earlier reading of a plan to a later one."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from supervisor.errors import SupervisorError
from supervisor.goal.agents import AgentSpec
from supervisor.goal.mistakes import GoalError
from supervisor.goal.model import Goal
from supervisor.goal.order import in_order
from supervisor.goal.plan import TaskSpec, two_or_more
from supervisor.model.run import new_id
from supervisor.model.task import Plan, Task, TaskStatus
from supervisor.model.text import one_line, plain
from supervisor.plans.files import parse_plan, read_bytes
from supervisor.process.environment import masker_for


def plan_of(goal: Goal) -> Plan | None:
    """None for a goal that its own agent works. Raises `GoalError`."""
    if not goal.plan:
        return _stored(goal, list(_entrants(goal.race))) if goal.race else None
    if not (file := goal.plan.file):
        return _stored(goal, [_listed(goal, spec, number) for number, spec in enumerate(goal.plan.tasks, 1)])
    tag = goal.plan.tag or _tag_in_use(file)
    written = parse_plan(read_bytes(file), file, tag)
    tasks = []
    for entry in written.entries:
        try:
            tasks.append(_with_own(goal, entry.task, entry.task.own))
        except (SupervisorError, ValueError) as error:
            raise GoalError(f"{file}:{entry.line}: {error}") from None
    return replace(_stored(goal, tasks, written.context), tag=tag)


def _tag_in_use(file: Path) -> str | None:
    """Task Master notes it beside the folder of its tasks."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(Path(file.parent.parent, "state.json").read_bytes())["currentTag"])
    return None


def _listed(goal: Goal, spec: TaskSpec, number: int) -> Task:
    task = Task(
        id=spec.id or str(number),
        numbered=not spec.id,
        title=spec.goal.partition("\n")[0],
        text=spec.goal,
        after=spec.after,
    )
    checks = spec.model_dump(mode="json", include={"check"})
    return _with_own(goal, task, checks | {"agent": spec.agent, "race": spec.race})


def _entrants(agents: Sequence[AgentSpec]) -> Iterator[Task]:
    labels = [agent.label for agent in agents]
    for number, agent in enumerate(agents, 1):
        named = agent.label.isidentifier() and labels.count(agent.label) == 1
        own = {"agent": agent.model_dump(mode="json")}
        yield Task(id=agent.label if named else str(number), title=agent.label, own=own, agent=agent.label)


def _with_own(goal: Goal, task: Task, keys: dict[str, Any]) -> Task:
    """With each agent spelt out, so that an unknown one is found before any is paid."""

    def found(agent: str | AgentSpec) -> AgentSpec:
        return goal.find_agent(agent) if isinstance(agent, str) else agent

    agent, race = (
        found(keys["agent"]) if keys.get("agent") else None,
        two_or_more(tuple(map(found, keys.get("race", ())))),
    )
    own = {
        "check": keys.get("check"),
        "agent": agent and agent.model_dump(mode="json"),
        "race": [entrant.model_dump(mode="json") for entrant in race],
    }
    return replace(task, own={key: value for key, value in own.items() if value}, agent=agent.label if agent else None)


def _stored(goal: Goal, tasks: list[Task], context: str = "") -> Plan:
    mask = masker_for(goal)
    cleaned = (
        replace(task, key=new_id(), title=one_line(mask(task.title), 200), text=plain(mask(task.text)))
        for task in in_order(tasks)
    )
    return Plan(tuple(cleaned), plain(mask(context)))


def has_changed(tasks: Sequence[Task], goal: Goal) -> bool:
    """Whether the plan now asks for anything that these tasks do not."""
    plan, known = plan_of(goal), {(task.text, task.after, str(task.own)) for task in tasks}
    asked = (task for task in (plan.tasks if plan else ()) if task.status is TaskStatus.TODO)
    return any((task.text, task.after, str(task.own)) not in known for task in asked)


def carried_over(standing: Sequence[Task], new: Plan) -> Plan:
    """`new`, in which each task that has a run keeps it.

    A landed task is known by its title alone. Ids shift when a task is added above, and new work must never pass for
    done. A task that has begun and not landed keeps its work through a rewording.
    """
    left = [task for task in standing if task.child]
    keys: dict[str, str] = {}
    for finds in (_same_title, _reworded):
        for task in new.tasks:
            if task.id not in keys and left and (old := finds(task, left)):
                left.remove(old)
                # A person's tick ends a task that had begun.
                wanted = task.status is TaskStatus.TODO or old.status is TaskStatus.LANDED
                keys[task.id] = old.key if wanted else task.key
    tasks = [replace(task, key=keys.get(task.id, task.key)) for task in new.tasks]
    ids = {task.id for task in tasks}
    history = [
        replace(old, id=f"{old.id} (was)" if old.id in ids else old.id, after=(), stage=0, child=None)
        for old in left
        if old.status is TaskStatus.LANDED
    ]
    return replace(new, tasks=(*history, *tasks))


def _same_title(task: Task, candidates: Sequence[Task]) -> Task | None:
    same = [old for old in candidates if old.title == task.title]
    if task.numbered:
        return next(iter(same), None)
    return next((old for old in same if old.id == task.id), None) or (same[0] if len(same) == 1 else None)


def _reworded(task: Task, candidates: Sequence[Task]) -> Task | None:
    begun = {old.title: old for old in candidates if old.status not in (TaskStatus.LANDED, TaskStatus.DROPPED)}
    if not task.numbered:
        return next((old for old in begun.values() if old.id == task.id), None)
    return next((begun[title] for title in get_close_matches(task.title, begun, n=1)), None)
