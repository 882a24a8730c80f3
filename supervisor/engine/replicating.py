"""What of a pool's run is on its remote, and where the run is kept on this host."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from supervisor.engine.state import RunState, with_branch
from supervisor.errors import SupervisorError
from supervisor.git.checkpoints import Workspace
from supervisor.git.remote import Remote, clone_path, open_clone
from supervisor.git.replica import Replica
from supervisor.git.worktree import Worktree
from supervisor.model.home import run_folder, worktrees_folder
from supervisor.process.environment import current_path, environment
from supervisor.process.lock import Lock
from supervisor.store.database import Store


def remote_of(store: Store, state: RunState, lock: Lock | None = None) -> Remote:
    """As this machine's own clone reaches it."""
    assert state.branch
    clone = open_clone(store.home, state.branch, environment(current_path()), lock)
    return Remote(clone, state.branch.remote or "origin")


def replica_of(store: Store, run_id: str, remote: Remote) -> Replica:
    return Replica(remote, run_id, run_folder(store.home, run_id))


def bring_here(replica: Replica, state: RunState, workspace: Workspace, worktree: Worktree) -> None:
    """Make the worktree of a run that was last on another host. Call `replica.fetch` first."""
    branch = worktree.branch
    replica.obtain(branch.base)
    if worktree.path.exists():  # from an earlier shift here, and perhaps with work that was never pushed
        with suppress(SupervisorError):
            worktree.save("Left on a host that lost the run", f"{branch.name}-left-{state.run.epoch}")
    worktree.outside("update-ref", f"refs/heads/{branch.name}", branch.base)
    if branch.made:
        replica.unpack(worktree, workspace)


def replicate(replica: Replica, state: RunState, workspace: Workspace, worktree: Worktree | None) -> None:
    """Push all that `state` names. It comes before the commit, so that any host can go on from what is stored."""
    assert state.branch
    ids, baseline, swap = state.checkpoints, state.baseline, state.position.swap
    trees = [
        *(ids.first, ids.start, ids.before, ids.after, ids.latest, ids.left, ids.best),
        *(baseline.originals, baseline.untampered, baseline.with_all_tests, state.branch.tree),
        *((swap.saved, swap.originals) if swap else ()),
        *(undo.checkpoint for undo in (baseline.undo, state.position.revert) if undo),
    ]
    commits = [state.branch.base, state.run.commit, state.merging.carried]
    worktree = worktree if state.branch.made and workspace.path.exists() else None
    replica.save(worktree, workspace, set(filter(None, trees)), set(filter(None, commits)))


def placed_here(store: Store, state: RunState) -> RunState:
    """With this host's own clone, worktree and PATH, wherever the run has been."""
    assert state.branch
    clone = clone_path(store.home, state.branch)
    worktree = worktrees_folder(store.home) / Path(state.branch.worktree).name
    workspace = worktree / os.path.relpath(state.run.workspace, state.branch.worktree)
    state = with_branch(state, repository=str(clone), git_dir=str(clone / ".git"), worktree=str(worktree))
    return replace(state, path=current_path(), run=replace(state.run, host=store.host, workspace=str(workspace)))
