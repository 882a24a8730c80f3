"""Where a new run is to work, and looking after the worktrees of runs that have ended."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from supervisor.engine import storage
from supervisor.engine.branch_steps import put_away
from supervisor.engine.replicating import placed_here
from supervisor.engine.state import RunState
from supervisor.errors import DamagedStateError
from supervisor.git.branches import choose_branch, uncommitted_work
from supervisor.git.command import Git
from supervisor.model.home import worktrees_folder
from supervisor.model.run import ENDED, Run
from supervisor.process.environment import environment, masker_for
from supervisor.store.database import Store
from supervisor.store.runs import get_run


def on_branch(store: Store, first: RunState, *, inherited: bool = False) -> RunState:
    """A new run's first state, with the branch that its goal asks for. Raises `BranchError` with the remedy."""
    goal = first.goal
    if not goal.branch or first.branch:
        return first
    git = Git.at(goal.workspace, environment(first.path))
    branch = choose_branch(git, goal, first.run.id, worktrees_folder(store.home), inherited=inherited)
    workspace = branch.worktree / goal.workspace.relative_to(branch.repository)
    return replace(first, branch=branch, run=replace(first.run, workspace=str(workspace), branch=branch.name))


def with_uncommitted_work(first: RunState) -> RunState:
    """A run in the user's own checkout notes what is theirs, to tell its agent."""
    if first.branch:
        return first
    found = uncommitted_work(first.goal, first.run.goal_file, environment(first.path))
    return replace(first, uncommitted=masker_for(first.goal)(found))


def worktrees(store: Store) -> Iterator[tuple[Path, Run | None]]:
    """This host's, each with its run."""
    for folder in sorted(worktrees_folder(store.home).glob("*-*")):
        yield folder, get_run(store, folder.stem.rpartition("-")[2])


def prune_worktrees(store: Store) -> set[str]:
    """Remove those whose run has ended. Returns the ids of the runs whose worktree is still there."""
    for run in {run.id: run for _, run in worktrees(store) if run}.values():
        if run.status in ENDED:
            with suppress(DamagedStateError):
                state = storage.load(store, run)
                state = placed_here(store, state) if run.pool else state
                put_away(store.home, state)
    return {run.id for _, run in worktrees(store) if run}
