"""Whether anyone is working a run. Liveness is a lock, so there is no lease to wait out."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from supervisor.errors import BusyError, ConflictError, SupervisorError
from supervisor.model.run import LIVE, Run, Status
from supervisor.process.lock import Lock, is_held, subtree_lock, workspace_lock_path
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.runs import get_run, holder_of, runs_here
from supervisor.store.tables import runs

DYING_SECONDS = 10
"""How long a dead owner's children may take to be ended, during which its lock is still held."""


def lock_path(store: Store, workspace: str) -> Path:
    return workspace_lock_path(store.home, Path(workspace))


def owned_runs(store: Store, workspace: str | None = None) -> list[Run]:
    """This host's runs that some process is said to have."""
    there = [runs.c.workspace == workspace] if workspace else []
    return runs_here(store, LIVE, runs.c.pid.is_not(None), *there)


def mark_orphans(store: Store, *, wait: bool = True) -> list[Run]:
    """Mark this host's runs whose process is gone as interrupted. Call it before showing or judging a status.

    Returns those with a cancel that their owner never finished, which is for the engine to do.
    """
    for run in owned_runs(store):
        if not _lock_is_held(store, run, wait):
            with suppress(ConflictError):
                orphaned(store, run)
    return runs_here(store, [Status.INTERRUPTED], runs.c.requested == Status.CANCELLED)


def is_live(store: Store, run_id: str) -> bool:
    """Whether the run is being worked, or will be with nobody's help."""
    mark_orphans(store)
    run = get_run(store, run_id)
    return run is not None and run.status in LIVE


def require_host(store: Store, run: Run, action: str) -> None:
    if not run.is_in_reach_of(store.host):
        raise SupervisorError(f"The files of run {run.id} are on {run.host}. Go there to {action}.")


def orphaned(store: Store, run: Run) -> Run:
    """A pause or a cancel that its owner never saw still holds."""
    rested = run.at_rest(Status(run.requested or Status.INTERRUPTED))
    if rested.status is Status.CANCELLED:  # not before its workspace is in order, which may be in the middle of a swap
        rested = replace(run.at_rest(Status.INTERRUPTED), requested=run.requested)
    return transitions.change(store, run, replace(rested, crashes=run.crashes + 1))


@contextmanager
def holding(store: Store, workspace: str, run_id: str | None = None, *, wait: float = DYING_SECONDS) -> Iterator[Lock]:
    """Hold the workspace's lock, for the run `run_id` or for none. Call `mark_orphans` first."""
    deadline = time.monotonic() + wait
    while True:
        with subtree_lock(store.home, Path(workspace)) as alone:
            if alone and (lock := Lock.acquire(lock_path(store, workspace))):
                with lock:
                    _require_no_other_holder(store, workspace, run_id)
                    yield lock
                return
        if holder := holder_of(store, workspace):
            raise busy(holder)
        # With no holder, the lock is about to be free: its last owner is closing, or its children are being ended.
        if time.monotonic() >= deadline:
            raise BusyError(f"A scheduled check or another command is using {workspace}. Try again when it is done.")
        time.sleep(0.02)


def _require_no_other_holder(store: Store, workspace: str, run_id: str | None) -> None:
    """A run of the daemon's that waits has no lock, and still holds its workspace."""
    for orphan in owned_runs(store, workspace):
        with suppress(ConflictError):
            orphaned(store, orphan)
    if (holder := holder_of(store, workspace)) and holder.id != run_id:
        raise busy(holder)


def busy(holder: Run, why: str = "a workspace, with all its folders, has one run at a time") -> BusyError:
    return BusyError(f"Run {holder.id} is {holder.status} in {holder.workspace}, and {why}.", holder)


def _lock_is_held(store: Store, run: Run, wait: bool) -> bool:
    deadline = time.monotonic() + DYING_SECONDS
    while is_held(lock_path(store, run.workspace)):
        if not wait or _exists(run.pid) or time.monotonic() > deadline:
            return True
        time.sleep(0.02)
    return False


def _exists(pid: int | None) -> bool:
    """Only a hint of whether to wait: ids are reused, and mean nothing across containers."""
    try:
        os.kill(pid or 0, 0)
    except OSError:
        return False
    return True
