"""What a schedule asks before it starts a run on a branch."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from supervisor.api.branching import on_branch
from supervisor.engine.executors import executor_of
from supervisor.engine.places import in_shared_checkout, worktree_of
from supervisor.engine.state import RunState
from supervisor.forge.programs import find_request
from supervisor.git.branches import destination, newest
from supervisor.git.checkouts import Checkout, remove_folder
from supervisor.git.command import Git
from supervisor.git.trees import Trees
from supervisor.goal.branch import BranchSpec
from supervisor.goal.model import Goal
from supervisor.judge.benches import Benches
from supervisor.model.home import run_folder
from supervisor.process.environment import environment
from supervisor.process.lock import Lock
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
def trial_benches(store: Store, first: RunState, schedule_id: str, stop: Callable[[], object]) -> Iterator[Benches]:
    """For the check that decides whether a run is needed. They have the schedule's id, so a crash leaves only one."""
    assert first.branch
    folder, opened = run_folder(store.home, schedule_id), []

    def open_bench(number: int, lock: Lock) -> Checkout:
        there = in_shared_checkout(first, f"bench{number}", schedule_id)
        opened.append(worktree_of(store.home, there, executor_of(store.home, there, lock), stop))
        return opened[-1]

    git = Git.at(first.branch.repository, environment(first.path))
    trees, base = Trees(git, os.path.relpath(first.goal.workspace, first.branch.repository)), first.branch.base
    try:
        yield Benches(
            first.goal, trees, None, folder, open_bench, stop, first.goal.workspace, base, [git.tree_of(base)]
        )
    finally:
        for bench in opened:
            bench.remove()
        remove_folder(folder)


def _with(goal: Goal, **keys: str | None) -> Goal:
    return goal.model_copy(update={"branch": (goal.branch or BranchSpec()).model_copy(update=keys)})
