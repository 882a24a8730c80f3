"""Keeping house: pruning the runs that have ended, with their worktrees, and backing the database up."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from supervisor.api import pools
from supervisor.engine import storage
from supervisor.engine.branch_steps import put_away
from supervisor.engine.secrets import masker_of
from supervisor.errors import DamagedStateError, SupervisorError
from supervisor.git.command import Git
from supervisor.git.leaks import Gate
from supervisor.model.home import run_folder, worktrees_folder
from supervisor.model.run import ENDED, Run
from supervisor.process.environment import environment
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.family import descendants
from supervisor.store.runs import get_run


def prune(store: Store, before: datetime) -> list[str]:
    """Remove the runs that ended before `before`, with their files, and give the space back."""
    with_worktree = prune_worktrees(store)

    def may_go(its: list[Run]) -> bool:
        return with_worktree.isdisjoint(run.id for run in its) and pools.remove_from_remote(store, its)

    removed = transitions.delete_ended(store, before, may_go)
    pools.forget_pruned(store)
    for run_id in removed:
        shutil.rmtree(run_folder(store.home, run_id), ignore_errors=True)
    if removed:
        store.compact()
    return removed


def branches_of(store: Store, run: Run) -> dict[str, str]:
    """The local branches of a run and its tasks, each with the places of the secrets in it, if there are any."""
    state = storage.load(store, run)
    if not state.branch:
        return {}
    git, ref = Git.at(state.branch.repository, environment(state.path)), f"refs/heads/{state.branch.name}"
    names = git("for-each-ref", "--format=%(refname:lstrip=2)", ref, f"{ref}-*").splitlines()
    its, gate = [each.id[:6] for each in (run, *descendants(store, run.id))], Gate(git, masker_of(state))
    return {
        name: gate.places(gate.in_commits(state.branch.base, f"refs/heads/{name}"))
        for name in names
        if name == state.branch.name or any(part in name for part in its)
    }


def worktrees(store: Store) -> Iterator[tuple[Path, Run | None]]:
    """This host's, each with its run."""
    for folder in sorted(worktrees_folder(store.home).glob("*-*")):
        yield folder, get_run(store, folder.stem.rpartition("-")[2])


def prune_worktrees(store: Store) -> set[str]:
    """Remove those whose run has ended. Returns the ids of the runs whose worktree is still there."""
    for run in {run.id: run for _, run in worktrees(store) if run}.values():
        if run.status in ENDED:
            with suppress(DamagedStateError):
                put_away(store.home, pools.as_here(store, storage.load(store, run)))
    return {run.id for _, run in worktrees(store) if run}


def backup(store: Store, target: Path) -> None:
    if target.is_dir() or not target.parent.is_dir():
        raise SupervisorError(f"Cannot write {target}. Name a file in a folder that exists.")
    if str(target).removesuffix("-wal").removesuffix("-shm") == store.backend.name:
        raise SupervisorError(f"{target} is the database itself. Name another file.")
    store.backup(target)
