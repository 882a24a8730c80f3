"""Whether anyone is working a run. Liveness is a lock, so there is no lease to wait out."""

import os
import time
from contextlib import suppress
from pathlib import Path

from supervisor.errors import SupervisorError
from supervisor.process.lock import is_held, workspace_lock_path
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.errors import ConflictError
from supervisor.store.runs import HOLDING, Run, Status, get_run, runs_here
from supervisor.store.tables import runs

DYING_SECONDS = 10
"""How long a dead owner's children may take to be ended, during which its lock is still held."""


def lock_path(store: Store, workspace: str) -> Path:
    return workspace_lock_path(store.home, Path(workspace))


def owned_runs(store: Store, workspace: str | None = None) -> list[Run]:
    """This host's runs that some process is said to have."""
    there = [runs.c.workspace == workspace] if workspace else []
    return runs_here(store, {*HOLDING, Status.QUEUED}, runs.c.pid.is_not(None), *there)


def mark_orphans(store: Store, *, wait: bool = True) -> None:
    """Mark this host's runs whose process is gone as interrupted. Call it before showing or judging a status."""
    for run in owned_runs(store):
        if not _lock_is_held(store, run, wait):
            with suppress(ConflictError):
                orphaned(store, run)


def is_live(store: Store, run_id: str) -> bool:
    """Whether the run is being worked, or will be with nobody's help."""
    mark_orphans(store)
    run = get_run(store, run_id)
    return run is not None and (run.status in HOLDING or run.status is Status.QUEUED)


def require_host(store: Store, run: Run, action: str) -> None:
    if run.host != store.host:
        raise SupervisorError(f"The files of run {run.id} are on {run.host}. Go there to {action}.")


def orphaned(store: Store, run: Run) -> Run:
    """A pause or a cancel that its owner never saw still holds."""
    return transitions.settle(store, run, Status(run.requested or Status.INTERRUPTED), crashes=run.crashes + 1)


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
