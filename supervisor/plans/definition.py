"""From a goal to the tasks that it asks for."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from supervisor.engine.secrets import masker_for, masker_of
from supervisor.engine.state import RunState
from supervisor.errors import SupervisorError
from supervisor.git.command import Git
from supervisor.git.leaks import Gate
from supervisor.goal.agents import AgentSpec
from supervisor.goal.mistakes import GoalError, Mistake
from supervisor.goal.model import Goal
from supervisor.goal.plan import TaskSpec, in_order, two_or_more
from supervisor.model.run import new_id
from supervisor.model.task import Plan, Task, TaskStatus, with_consequences
from supervisor.model.text import count, listed, one_line, plain
from supervisor.plans.acceptance import AcceptanceTests
from supervisor.plans.files import parse_plan, read_bytes
from supervisor.plans.written import Entry, LeftOut, Written
from supervisor.process.environment import environment
from supervisor.process.masking import Masker


def plan_of(goal: Goal) -> Plan | None:
    """None for a goal that its own agent works. Raises `GoalError`."""
    if not goal.plan:
        return _stored(goal, list(_entrants(goal.race))) if goal.race else None
    if not (file := goal.plan.file):
        tests, mistakes = _listed_tests(goal)
        if mistakes:
            raise GoalError("\n".join(map(str, mistakes)))
        specs = enumerate(goal.plan.tasks, 1)
        return _stored(goal, [_listed(goal, spec, number, tests.of(str(number))) for number, spec in specs])
    tag = goal.plan.tag or _tag_in_use(file)
    written = parse_plan(read_bytes(file), file, tag)
    tests = AcceptanceTests(goal, [test.path for entry in written.entries for test in entry.acceptance])
    tasks = [_from_file(goal, file, entry, tests) for entry in written.entries]
    remarks = tuple(_not_worked(file.name, written, masker_for(goal)))
    return replace(_stored(goal, tasks, written.context), tag=tag, remarks=remarks)


def acceptance_mistakes(goal: Goal) -> list[Mistake]:
    """Of the tasks that the goal itself lists, for the reader of its file to give each a line."""
    return _listed_tests(goal)[1]


def _listed_tests(goal: Goal) -> tuple[AcceptanceTests, list[Mistake]]:
    specs = goal.plan.tasks if goal.plan else ()
    tests, mistakes = AcceptanceTests(goal, [path for spec in specs for path in spec.acceptance]), []
    for index, spec in enumerate(specs):
        for path, text in spec.acceptance.items():
            try:
                tests.add(str(index + 1), path, text, to_do=True)
            except ValueError as error:
                mistakes.append(Mistake(("plan", "tasks", index, "acceptance", path), str(error)))
    return tests, mistakes


def _from_file(goal: Goal, file: Path, entry: Entry, tests: AcceptanceTests) -> Task:
    task = entry.task
    for test in entry.acceptance:
        try:
            tests.add(task.id, test.path, test.text, to_do=task.status is TaskStatus.TODO)
        except ValueError as error:
            raise GoalError(f"{file}:{test.line}: {Mistake((), str(error))}") from None
    try:
        return _with_own(goal, task, task.own | {"acceptance": tests.of(task.id)})
    except (SupervisorError, ValueError) as error:
        raise GoalError(f"{file}:{entry.line}: {error}") from None


def _not_worked(name: str, written: Written, mask: Masker) -> Iterator[str]:
    """All that the file seems to ask for and that will not be worked, with a sentence for each cause."""
    entries, found = {entry.task.id: entry for entry in written.entries}, list(written.left_out)
    for task in with_consequences(in_order([entry.task for entry in written.entries])):
        if task.status is TaskStatus.DROPPED:
            entry = entries[task.id]
            why = entry.why_dropped if entry.task.status is task.status else "after a task that will not be worked"
            found.append(LeftOut(entry.line, task.title, why))
    by_cause: dict[str, list[str]] = {}
    for line, title, why in sorted(found):
        by_cause.setdefault(one_line(why), []).append(f"line {line} ({one_line(mask(title), 60)})")
    for why, places in by_cause.items():
        yield f"{count(len(places), 'item')} in {name} will not be worked, being {why}: {listed(places)}."


def _tag_in_use(file: Path) -> str | None:
    """Task Master notes it beside the folder of its tasks."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(Path(file.parent.parent, "state.json").read_bytes())["currentTag"])
    return None


def _listed(goal: Goal, spec: TaskSpec, number: int, acceptance: dict[str, str]) -> Task:
    task = Task(
        id=spec.id or str(number),
        numbered=not spec.id,
        title=spec.goal.partition("\n")[0],
        text=spec.goal,
        after=spec.after,
    )
    keys = spec.model_dump(mode="json", include={"check", "tests"})
    return _with_own(goal, task, keys | {"agent": spec.agent, "race": spec.race, "acceptance": acceptance})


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

    agent = found(keys["agent"]) if keys.get("agent") else None
    race = two_or_more(tuple(map(found, keys.get("race", ()))))
    own = {
        "check": keys.get("check"),
        "agent": agent and agent.model_dump(mode="json"),
        "race": [entrant.model_dump(mode="json") for entrant in race],
        "tests": keys.get("tests"),
        "acceptance": keys.get("acceptance"),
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


_NOT_IGNORED = 1
"""The exit code of `git check-ignore`."""


def with_plan(first: RunState) -> RunState:
    """`first` has its branch. Raises `GoalError` if the plan cannot be read."""
    if first.plan or not (plan := read_plan(first, first.goal)):
        return first
    run = replace(first.run, kind="plan", max_iterations=None) if first.goal.plan else replace(first.run, kind="race")
    return replace(first, run=run, plan=plan, tasks=plan.tasks)


def read_plan(state: RunState, goal: Goal) -> Plan | None:
    """Its file is stored in the run's repository, so that it need not have been committed."""
    plan, file = plan_of(goal), goal.plan and goal.plan.file and goal.plan.file.resolve()
    if not (plan and file and state.branch and file.is_relative_to(state.branch.repository)):
        return plan
    git, path = Git.at(state.branch.repository, environment(state.path)), str(file.relative_to(state.branch.repository))
    if git.attempt("check-ignore", "--quiet", "--", path).exit_code != _NOT_IGNORED:
        return plan
    gate = Gate(git, masker_of(state))
    gate.require_none(gate.in_file(path, file.read_bytes()), "The plan is committed on its branch, so take that out.")
    return replace(plan, file=path, blob=git("hash-object", "-w", "--", path))
