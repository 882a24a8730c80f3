"""Making a run, and taking hold of its workspace."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from supervisor.errors import SupervisorError
from supervisor.goal.load import load_goal
from supervisor.goal.model import Goal
from supervisor.process.lock import Lock
from supervisor.run.environment import masker_for
from supervisor.run.standing import Standing
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.errors import ConflictError
from supervisor.store.liveness import DYING_SECONDS, lock_path, orphaned, owned_runs
from supervisor.store.runs import CAPS, Run, holder_of
from supervisor.text import plain


class BusyError(SupervisorError):
    """Another run, or another command, has the workspace."""


def located(goal_file: Path) -> Path:
    """The name by which a goal file is known, from whichever folder it was given."""
    return goal_file.parent.resolve() / goal_file.name


def read_goal(goal_file: Path) -> Goal:
    """The goal as a run stores it, with no secret in its text."""
    goal = load_goal(goal_file)
    for path in (goal_file, goal.workspace):
        if plain(str(path)) != str(path):
            raise SupervisorError(f"The path {str(path)!r} has characters that cannot be stored. Rename it.")
    return goal.model_copy(update={"goal": masker_for(goal)(goal.goal)})


def described(goal: Goal) -> dict[str, Any]:
    """The columns of a run that come from its goal."""
    caps = {cap: getattr(goal.breaker, cap) for cap in CAPS}
    return caps | {"goal": plain(goal.goal), "agent": masker_for(goal)(goal.agent.label)}


def new_standing(goal: Goal, goal_file: Path, path: str, host: str, *, detached: bool = False) -> Standing:
    """Unless it is `detached`, the run belongs to this process from the start."""
    pid = None if detached else os.getpid()
    run = Run(
        **described(goal),
        goal_file=str(goal_file),
        workspace=str(goal.workspace),
        host=host,
        detached=detached,
        pid=pid,
    )
    return Standing(run, goal, goal.agent, path)


def submit(store: Store, standing: Standing) -> Run:
    return transitions.create(store, standing.run, standing.unsaved())


@contextmanager
def holding(store: Store, workspace: str, run_id: str | None = None, *, wait: float = DYING_SECONDS) -> Iterator[Lock]:
    """Hold the workspace's lock, for the run `run_id` or for none. Call `mark_orphans` first."""
    deadline = time.monotonic() + wait
    while not (lock := Lock.acquire(lock_path(store, workspace), min(wait, 0.1))):
        if holder := holder_of(store, workspace):
            raise busy(holder)
        # With no holder, the lock is about to be free: its last owner is closing, or its children are being ended.
        if time.monotonic() >= deadline:
            raise BusyError(f"A scheduled check or another command is using {workspace}. Try again when it is done.")
    with lock:
        for orphan in owned_runs(store, workspace):
            with suppress(ConflictError):
                orphaned(store, orphan)
        if (holder := holder_of(store, workspace)) and holder.id != run_id:
            raise busy(holder)
        yield lock


def busy(holder: Run, why: str = "a workspace has one run at a time") -> BusyError:
    return BusyError(
        f"Run {holder.id} is {holder.status} in {holder.workspace}, and {why}.\n"
        f"Watch it: supervisor runs logs {holder.id} --follow\n"
        f"Stop it:  supervisor runs pause {holder.id}"
    )
