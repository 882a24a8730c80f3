"""What of a pool's run is on its remote, and where the run is kept on this host."""

import os
from dataclasses import replace
from pathlib import Path

from supervisor.engine.state import Advancing, Met, Rebasing, Reverting, RunState, with_branch
from supervisor.git.remote import Remote, clone_path, open_clone
from supervisor.git.replica import Replica
from supervisor.model.home import run_folder, worktrees_folder
from supervisor.process.environment import current_path, environment
from supervisor.process.lock import Lock
from supervisor.store.database import Store


def pool_remote(store: Store, state: RunState, lock: Lock | None = None) -> Remote:
    """As this machine's own clone reaches it."""
    assert state.branch
    clone = open_clone(store.home, state.branch, environment(current_path()), lock)
    return Remote(clone, state.branch.remote or "origin")


def replica_of(store: Store, run_id: str, remote: Remote) -> Replica:
    return Replica(remote, run_id, run_folder(store.home, run_id))


def publish(replica: Replica, state: RunState) -> None:
    """All that `state` names."""
    assert state.branch
    ids, standard, stage = state.trees, state.standard, state.stage
    if not ids.base:  # it has none yet, or only those of format 0002
        return
    trees = [
        *(ids.first, ids.start, ids.latest, ids.left, ids.best, state.iteration.before, state.iteration.after),
        *(
            standard.originals,
            standard.untampered,
            standard.with_all_tests,
            standard.undo.checkpoint if standard.undo else None,
        ),
        stage.undo.checkpoint if isinstance(stage, Reverting) else None,
        stage.tree if isinstance(stage, Met) else None,
    ]
    commits = [state.branch.base, state.branch.head, state.run.commit]
    commits += [stage.onto, stage.carried] if isinstance(stage, Rebasing) else []
    commits += [stage.new] if isinstance(stage, Advancing) else []
    replica.publish(set(filter(None, trees)), set(filter(None, commits)))


def placed_here(store: Store, state: RunState) -> RunState:
    """With this host's own clone, worktree and PATH, wherever the run has been."""
    assert state.branch
    clone = clone_path(store.home, state.branch)
    worktree = worktrees_folder(store.home) / Path(state.branch.worktree).name
    workspace = worktree / os.path.relpath(state.run.workspace, state.branch.worktree)
    state = with_branch(state, repository=str(clone), git_dir=str(clone / ".git"), worktree=str(worktree))
    return replace(state, path=current_path(), run=replace(state.run, host=store.host, workspace=str(workspace)))
