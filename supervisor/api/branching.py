"""Putting a new run on a branch, and looking after the worktrees of runs that have ended."""

from dataclasses import replace

from supervisor.engine import outside, storage
from supervisor.engine.branch_steps import put_away
from supervisor.engine.executors import executor_of
from supervisor.engine.state import RunState
from supervisor.environment import environment
from supervisor.home import worktrees_folder
from supervisor.run import Run
from supervisor.store.database import Store
from supervisor.workspace.branches import choose_branch
from supervisor.workspace.git import Git


def on_branch(store: Store, first: RunState, *, inherited: bool = False) -> RunState:
    """A new run's first state, with the branch that its goal asks for. Raises `BranchError` with the remedy."""
    goal = first.goal
    if not goal.branch or first.branch:
        return first
    git = Git.at(goal.workspace, environment(first.path))
    branch = choose_branch(git, goal, first.run.id, worktrees_folder(store.home), inherited=inherited)
    workspace = branch.worktree / goal.workspace.relative_to(branch.repository)
    return replace(first, branch=branch, run=replace(first.run, workspace=str(workspace), branch=branch.name))


def remove_worktree(store: Store, state: RunState) -> Run:
    """Of a run that has ended. If its work cannot be put on a branch, it stays."""
    if not (state.branch and state.run.host == store.host):
        return state.run
    executor = executor_of(store.home, state)
    return outside.apply(store, state, put_away(state, storage.worktree_of(store, state, executor))).run
