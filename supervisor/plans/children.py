"""The run that works a task: an ordinary one, whose goal is made from its parent's."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from supervisor.engine.places import in_shared_checkout
from supervisor.engine.state import RunState, TreeIds
from supervisor.engine.storage import first_state
from supervisor.git.branches import slug, worktree_path
from supervisor.git.committing import Tip
from supervisor.goal.checks import EXISTING, Check, read_checks
from supervisor.goal.model import Goal
from supervisor.ledger.markdown import inline
from supervisor.model.branch import Branch
from supervisor.model.home import worktrees_folder
from supervisor.model.run import BUDGETS
from supervisor.model.task import FINISHED, Assignment, Task, TaskStatus
from supervisor.model.text import clip
from supervisor.plans.definition import with_plan


def child_state(
    home: Path, parent: RunState, task: Task, tip: Tip, guidance: Sequence[str], taken: Collection[str]
) -> RunState:
    """A new run for `task`, on a branch of its own from `tip`. A plan's takes the first place that is not `taken`."""
    assert parent.branch
    goal, its = child_goal(parent, task), parent.branch
    state = with_plan(first_state(goal, None, parent.path, parent.run.host, detached=parent.run.detached))
    state = replace(state, run=state.run.with_caps(dict.fromkeys(BUDGETS)))
    worktree = worktree_path(worktrees_folder(home), its.repository, state.run.id)
    name = f"{its.name}-{slug(task.id)}-{state.run.id[:6]}"
    run = replace(
        state.run,
        parent_id=parent.run.id,
        task_key=task.key,
        branch=name,
        workspace=str(worktree / os.path.relpath(parent.run.workspace, its.worktree)),
    )
    branch = Branch(name=name, base=tip.commit, repository=its.repository, git_dir=its.git_dir, worktree=str(worktree))
    if pool := parent.run.pool:
        run, branch = run.for_pool(pool, parent.run.origin), replace(branch, remote=its.remote, url=its.url)
    assignment = assignment_of(parent, task, guidance)
    state = replace(state, run=run, branch=branch, assignment=assignment, trees=TreeIds(base=tip.tree))
    if not parent.goal.plan:
        return state
    held = {found[1] for workspace in taken if (found := re.search(rf"-(place\d+)-{parent.run.id}", workspace))}
    return in_shared_checkout(state, next(name for n in count(1) if (name := f"place{n}") not in held), parent.run.id)


def assignment_of(parent: RunState, task: Task, guidance: Sequence[str]) -> Assignment | None:
    plan, goal = parent.plan, parent.goal
    assert plan
    if not goal.plan:  # the entrant of a race has the race's own
        return parent.assignment and replace(parent.assignment, onto=None)
    context = "\n\n".join([goal.goal, plan.context])
    briefing = plan_briefing(task, parent.tasks, context, plan.file, guidance)
    file = None if task.mends else plan.file
    return Assignment(
        task_id=task.id,
        title=task.title,
        briefing=briefing,
        onto=parent.run.branch,
        file=file,
        tag=plan.tag,
        acceptance=task.own.get("acceptance", {}),
        frozen=tuple(path for other in plan.tasks for path in other.own.get("acceptance", ())),
    )


def child_goal(parent: RunState, task: Task) -> Goal:
    """The parent keeps the budgets, the state file and the delivery."""
    kept = {"plan", "race", "parallel", "deliver", "follow", "schedule", "pool"}
    keys = parent.goal.model_dump(mode="json", exclude=kept)
    keys |= {"agent": parent.agent, "state_file": None, "breaker": keys["breaker"] | dict.fromkeys(BUDGETS)}
    unwritten = set(parent.goal.unwritten)
    if parent.goal.plan:
        own = "check" in task.own or task.mends
        keys |= {"goal": task.text, "check": _checks(parent, task), "until": "check" if own else "agent"}
        keys["tests"] = task.own.get("tests") or parent.goal.tests
        left_open = {"tests": not keys["tests"], "until": own and not task.mends}
        unwritten = (unwritten - left_open.keys()) | {key for key in left_open if left_open[key]}
    elif parent.goal.checks:
        keys["check"] = parent.goal_in_force.checks
    keys["unwritten"] = sorted(unwritten)
    chosen: dict[str, Any] = {key: task.own[key] for key in ("agent", "race") if key in task.own}
    if "agent" not in chosen and (race := chosen.get("race") or (parent.goal.plan and parent.goal.race)):
        chosen = {"race": race, "agent": race[0]}
    return Goal.model_validate(keys | chosen)


def _checks(parent: RunState, task: Task) -> list[Check]:
    """Its own must pass. The plan's must show no failure that they did not show before it."""
    goal = parent.goal
    if task.mends:
        return [*(_as_at_the_start(parent, check) for check in goal.checks), *acceptance_checks(parent)]
    shared = goal.checks if (goal.plan and goal.plan.check == "each") or _is_only_accepted(task) else ()
    taken = {check.name for check in shared}
    own = [
        check.model_copy(update={"name": f"task {check.name}" if check.name in taken else check.name})
        for check in read_checks(task.own.get("check"))
    ]
    # None is `final`, since what it shows before the task must be known.
    lenient = (check.model_copy(update={"no_worse": True, "final": False}) if check.run else check for check in shared)
    return [*own, *lenient]


def acceptance_checks(plan: RunState) -> list[Check]:
    """Those that run the landed tasks' acceptance tests, which the plan's own check may never reach."""
    landed = (task for task in plan.tasks if task.status is TaskStatus.LANDED and "acceptance" in task.own)
    checks = {
        check.run: check.model_copy(update={"name": f"{check.name} of task {task.id}", "final": False})
        for task in landed
        for check in read_checks(task.own.get("check"))
    }
    known = {None, *(check.run for check in plan.goal.checks)}
    return [check for command, check in checks.items() if command not in known]


def _as_at_the_start(parent: RunState, check: Check) -> Check:
    """`existing` means the tests that failed when the plan began, and not those that fail now."""
    if EXISTING not in check.tolerate:
        return check
    history = parent.checks.get(check.name or "")
    existing = sorted(history.existing) if history else []
    return check.model_copy(update={"tolerate": (*(glob for glob in check.tolerate if glob != EXISTING), *existing)})


def _is_only_accepted(task: Task) -> bool:
    """Its acceptance tests have no check of their own to run them."""
    return "acceptance" in task.own and "check" not in task.own


CONTEXT_CHARS = 12_000
GUIDANCE_CHARS = 8_000
LANDED_SHOWN = 15
PARKED_SHOWN = 10


def plan_briefing(task: Task, tasks: Sequence[Task], context: str, file: str | None, guidance: Sequence[str]) -> str:
    rules = "Your goal is one task of a plan. Do that task alone: the others have agents of their own."
    if file:
        rules += f" Leave {inline(file)} as it is. The task is ticked there once your work has been checked."
    # Those that it builds on come last, so that they are the last to be cut.
    landed = sorted((other for other in tasks if other.status in FINISHED), key=lambda other: other.id in task.after)
    parked = [other for other in tasks if other.status is TaskStatus.PARKED]
    parts = [
        "## The plan",
        rules,
        clip(context.strip(), CONTEXT_CHARS),
        "\n\n".join(["A person has said of the whole plan:", clip("\n\n".join(guidance), GUIDANCE_CHARS)])
        if guidance
        else "",
        _listed("These tasks have landed, and their work is in your workspace:", landed, LANDED_SHOWN),
        _listed("These were parked for a person, and their work is not:", parked, PARKED_SHOWN),
    ]
    return "\n\n".join(filter(None, parts))


def _listed(heading: str, tasks: Sequence[Task], most: int) -> str:
    lines = [f"- ({len(tasks) - most:,} earlier ones are not shown)"] if tasks[most:] else []
    for task in tasks[-most:]:
        why = f" ({inline(task.child.reason)})" if task.child and task.child.reason else ""
        lines.append(f"- {inline(task.id, 60)}: {inline(task.title, 120)}{why}")
    return "\n".join([heading, *lines]) if tasks else ""
