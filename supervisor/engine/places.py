"""Where a run's files are: its workspace and checkpoints, its worktree, and copies of a tree."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from supervisor.engine.executors import executor_of
from supervisor.engine.state import RunState, with_branch
from supervisor.git.branches import slug
from supervisor.git.checkouts import checkout_environment, remove_folder
from supervisor.git.checkpoints import Checkpoints, Workspace
from supervisor.git.command import Git
from supervisor.git.worktree import Worktree
from supervisor.git.worktree_checkpoints import WorktreeCheckpoints
from supervisor.model.home import run_folder
from supervisor.process.confinement import Access
from supervisor.process.environment import environment
from supervisor.process.executor import Executor

Stop = Callable[[], object]


@dataclass(frozen=True)
class Place:
    """A run's workspace, on a branch or in place."""

    workspace: Workspace
    worktree: Worktree | None = None

    @cached_property
    def checkpoints(self) -> Checkpoints | WorktreeCheckpoints:
        if not self.worktree:
            return self.workspace.checkpoints
        prefix = os.path.relpath(self.workspace.path, self.worktree.path)
        return WorktreeCheckpoints(self.worktree, self.workspace.records / "checkpoints", prefix)


def place_of(home: Path, state: RunState, executor: Executor | None = None, stop: Stop = lambda: None) -> Place:
    goal, folder = state.goal, Path(state.run.workspace)
    reports = [folder / check.report for check in goal.checks if check.report and "*" not in check.report]
    own_files = [goal.state_file, *reports] if goal.state_file else reports
    workspace = Workspace(folder, run_folder(home, state.run.id), own_files, goal.protect)
    if not state.branch:
        return Place(workspace)
    return Place(workspace, worktree_of(home, state, executor or executor_of(home, state), stop))


def worktree_of(home: Path, state: RunState, executor: Executor, stop: Stop = lambda: None) -> Worktree:
    assert state.branch
    branch, plan_file = state.branch, state.assignment and state.assignment.file
    outside = Git.at(branch.repository, environment(state.path), stop, executor.lock)
    records = run_folder(home, branch.place or state.run.id)
    return Worktree(branch, records, outside, Git(executor, stop), [plan_file] if plan_file else [])


def plan_file_of(state: RunState) -> list[str]:
    """From the workspace, if the run is a task that has one."""
    if not (state.branch and state.assignment and state.assignment.file):
        return []
    return [os.path.relpath(Path(state.branch.worktree, state.assignment.file), state.run.workspace)]


def in_shared_checkout(state: RunState, name: str, family_id: str) -> RunState:
    """As if it worked in a checkout that belongs to its whole family, such as `bench1` or `place2`."""
    assert state.branch
    top = Path(state.branch.worktree)
    other = top.with_name(f"{slug(Path(state.branch.repository).name)}-{name}-{family_id}")
    workspace = os.path.normpath(other / os.path.relpath(state.run.workspace, top))
    state = replace(state, run=replace(state.run, workspace=workspace))
    return with_branch(state, worktree=str(other), place=f"{family_id}/{name}")


@contextmanager
def copy_of(home: Path, state: RunState, place: Place, tree: str, executor: Executor) -> Iterator[Executor]:
    """A tree's files in a plain folder, with no way to the user's repository. It goes at the end of the block."""
    records, checkpoints = place.workspace.records, place.checkpoints
    top = place.worktree.path if place.worktree else place.workspace.path
    copy = records / "copy" / top.name
    remove_folder(copy.parent)
    copy.mkdir(mode=0o700, parents=True)
    try:
        if isinstance(checkpoints, WorktreeCheckpoints):
            checkpoints.stored()
        with tempfile.TemporaryDirectory(dir=copy.parent) as scratch:
            git = Git.isolated(records / "checkpoints", top).with_env(GIT_INDEX_FILE=f"{scratch}/index")
            git.with_options(f"--work-tree={copy}").raw("read-tree", "--reset", "-u", tree)
        workspace = os.path.normpath(copy / os.path.relpath(place.workspace.path, top))
        Path(workspace).mkdir(parents=True, exist_ok=True)
        there = replace(state, branch=None, run=replace(state.run, workspace=workspace))
        confined = executor_of(
            home, there, executor.lock, records=records / "copy-records", top=copy, mask=executor.mask
        )
        env = checkout_environment(executor.env, str(top), str(copy), workspace) if not state.branch else executor.env
        access = confined.access | Access(read=(top,) if not state.branch else ())
        yield replace(confined, env={**env, "GIT_CEILING_DIRECTORIES": str(copy.parent)}, access=access)
    finally:
        remove_folder(copy.parent)
