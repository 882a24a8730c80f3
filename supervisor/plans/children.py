"""The run that works a task: an ordinary one, whose goal is made from its parent's."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path, PurePath
from typing import Any
from zlib import crc32

from supervisor.engine.places import in_shared_checkout
from supervisor.engine.state import RunState, TreeIds
from supervisor.engine.storage import first_state
from supervisor.git.branches import slug, worktree_path
from supervisor.git.command import Git
from supervisor.git.committing import Tip
from supervisor.goal.checks import EXISTING, Check, read_checks
from supervisor.goal.model import Goal
from supervisor.judge.old_tests import own_name
from supervisor.model.branch import Branch
from supervisor.model.home import worktrees_folder
from supervisor.model.run import BUDGETS
from supervisor.model.task import Task, TaskStatus
from supervisor.plans.assignment import assignment_of
from supervisor.plans.definition import with_plan


def child_state(
    home: Path, parent: RunState, task: Task, goal: Goal, tip: Tip, guidance: Sequence[str], taken: Collection[str]
) -> RunState:
    """A new run for `task`, on a branch of its own from `tip`. A plan's takes the first place that is not `taken`."""
    assert parent.branch
    its = parent.branch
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


def child_goal(parent: RunState, task: Task, proofs: Sequence[Check]) -> Goal:
    """The parent keeps the budgets, the state file and the delivery. `proofs` are more checks that must pass."""
    kept = {"plan", "race", "parallel", "deliver", "follow", "schedule", "pool"}
    keys = parent.goal.model_dump(mode="json", exclude=kept)
    keys |= {"agent": parent.agent, "state_file": None, "breaker": keys["breaker"] | dict.fromkeys(BUDGETS)}
    unwritten = set(parent.goal.unwritten)
    if parent.goal.plan:
        own = "check" in task.own or task.mends
        keys |= {"goal": task.text, "check": [*_checks(parent, task), *proofs], "until": "check" if own else "agent"}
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
        return [_as_at_the_start(parent, check) for check in goal.checks]
    has_tests_to_run = "acceptance" in task.own and "check" not in task.own
    shared = goal.checks if (goal.plan and goal.plan.check == "each") or has_tests_to_run else ()
    taken = {check.name for check in shared}
    own = [
        check.model_copy(update={"name": f"task {check.name}" if check.name in taken else check.name})
        for check in read_checks(task.own.get("check"))
    ]
    # None is `final`, since what it shows before the task must be known.
    lenient = (check.model_copy(update={"no_worse": True, "final": False}) if check.run else check for check in shared)
    return [*own, *lenient]


def proving_checks(plan: RunState, git: Git, tip: str) -> list[Check]:
    """Those that run the tests which proved the landed tasks. The plan's own check may never reach these."""
    landed = [task for task in plan.tasks if task.status is TaskStatus.LANDED]
    shown = [task.evidence for task in landed if task.evidence]
    ruled_on = {own_name(test) for each in shown for test in (*each["broken_tests"], *each["removed_tests"])}

    def has_lasting_tests(task: Task) -> bool:
        """A check that names no test may be true only for a while, and a later task may be asked to remove a test."""
        whole = {name for check in read_checks(task.own.get("check")) for name in (check.name, f"task {check.name}")}
        tests = set(task.evidence["proving_tests"] if task.evidence else ()) - whole
        return "acceptance" in task.own or (bool(tests) and ruled_on.isdisjoint(map(own_name, tests)))

    checks = {
        check.run: check.model_copy(update={"name": _as_a_name(f"{check.name} of task {task.id}"), "final": False})
        for task in filter(has_lasting_tests, landed)
        for check in read_checks(task.own.get("check"))
        if check.run and all(check.run != other.run for other in plan.goal.checks)
        if "acceptance" in task.own or not _names_what_is_gone(plan, git, check.run, task.commit or tip, tip)
    }
    return list(checks.values())


def _as_a_name(words: str) -> str:
    """A goal that is stored must read again, whatever a task's id holds."""
    name = re.sub(r"[^\w .:+-]", "-", words)[:60]
    return name if name == words else f"{name[:51]} {crc32(words.encode()):08x}"


def _names_what_is_gone(plan: RunState, git: Git, command: str, then: str, tip: str) -> bool:
    """A later task may have been asked to move the tests, and was judged on that."""
    assert plan.branch
    if not git.commit_of(then):
        return False
    gone = git.names("diff-tree", "-r", "-t", "--name-only", "--diff-filter=D", then, tip)
    named = paths_named(command, os.path.relpath(plan.run.workspace, plan.branch.worktree))
    lost = [glob for glob in named if any(PurePath("/", path).match(glob) for path in gone)]
    left = git.names("ls-tree", "-r", "-t", "--name-only", "--full-tree", tip) if lost else []
    return any(not any(PurePath("/", path).match(glob) for path in left) for glob in lost)


def paths_named(command: str, folder: str) -> set[str]:
    """Each word as a glob from the repository's top, and as a Python module's file. It starts in `folder`."""
    words, named = re.findall(r"""[^\s'"=:;&|()<>]+""", command), set[str]()
    for before, word in pairwise(["", *words]):
        paths = (word.removesuffix("/..."), f"{word.replace('.', '/')}.py")
        named |= {os.path.normpath(PurePath("/", folder, path)) for path in paths}
        folder = f"{folder}/{word}" if before == "cd" else folder
    return named


def _as_at_the_start(parent: RunState, check: Check) -> Check:
    """`existing` means the tests that failed when the plan began, and not those that fail now."""
    if EXISTING not in check.tolerate:
        return check
    history = parent.checks.get(check.name or "")
    existing = sorted(history.existing) if history else []
    return check.model_copy(update={"tolerate": (*(glob for glob in check.tolerate if glob != EXISTING), *existing)})
