"""Putting a new run on a branch, and looking after the worktrees of runs that have ended."""

from dataclasses import replace

from supervisor.engine.state import RunState
from supervisor.environment import environment
from supervisor.home import worktrees_folder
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
