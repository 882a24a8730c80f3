"""What a schedule asks before it starts a run on a branch."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from supervisor.api.branching import on_branch
from supervisor.engine.branch_steps import worktree_at_rest
from supervisor.engine.state import RunState
from supervisor.forge.programs import find_request
from supervisor.git.branches import destination, newest
from supervisor.git.command import Git
from supervisor.git.worktree import Worktree
from supervisor.goal.branch import BranchSpec
from supervisor.goal.model import Goal
from supervisor.model.home import run_folder
from supervisor.process.environment import environment
from supervisor.store.database import Store
from supervisor.store.runs import latest_request


def open_request(store: Store, first: RunState) -> str | None:
    """The address of the pull request that an earlier run of this goal file opened, while it is open."""
    last = latest_request(store, first.run.goal_file)
    if not (first.goal.branch and last and last.branch):
        return None
    git = Git.at(first.goal.workspace, environment(first.path))
    _, opened = find_request(git, destination(git, first.goal.branch.start)[0] or "origin", last.branch)
    return opened.url if opened else None


def from_newest(store: Store, first: RunState) -> RunState:
    """Nobody may have pulled since the last tick, whose branch may still have the name that the goal gives."""
    if not (spec := first.goal.branch):
        return first
    git = Git.at(first.goal.workspace, environment(first.path))
    name = f"{spec.name}-{first.run.id}" if spec.name and git.tip(spec.name) else spec.name
    placed = on_branch(store, replace(first, goal=_with(first.goal, name=name, start=newest(git, spec.start))))
    return replace(placed, goal=first.goal)


@contextmanager
def trial_worktree(store: Store, first: RunState, schedule_id: str) -> Iterator[Worktree]:
    """For the check that decides whether a run is needed. It has the schedule's id, so a crash leaves only one."""
    assert first.branch
    assert first.goal.branch
    name = f"supervisor-trial-{schedule_id}"
    goal = _with(first.goal, name=name, start=first.branch.base)
    trial = replace(first, goal=goal, branch=None, run=replace(first.run, id=schedule_id))
    run_folder(store.home, schedule_id).mkdir(mode=0o700, parents=True, exist_ok=True)
    worktree = worktree_at_rest(store, on_branch(store, trial, inherited=True))
    worktree.discard()
    try:
        worktree.make(goal.workspace, first.goal.branch.copied)
        yield worktree
    finally:
        worktree.discard()
        shutil.rmtree(worktree.records, ignore_errors=True)


def _with(goal: Goal, **keys: str | None) -> Goal:
    return goal.model_copy(update={"branch": (goal.branch or BranchSpec()).model_copy(update=keys)})
