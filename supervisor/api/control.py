"""Telling, pausing and cancelling a run. One that is being worked is reached through the database alone."""

import shutil
from datetime import datetime

from supervisor.api.branching import remove_worktree
from supervisor.engine import events, outside, storage
from supervisor.engine.steps import wrap_up
from supervisor.environment import masker_for
from supervisor.errors import ConflictError, DamagedStateError, EndedError, EscalatedError, SupervisorError
from supervisor.goal.model import Goal
from supervisor.home import run_folder
from supervisor.run import ENDED, Run, Status
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.runs import find_run
from supervisor.text import plain

GUIDANCE_LIMIT = 20_000


def tell(store: Store, run: Run, message: str) -> Run:
    require_unfinished(run)
    if not (said := guidance_from(message, storage.load(store, run).goal)):
        raise SupervisorError("There is nothing to tell. Write the message first.")
    return transitions.tell(store, run, said)


def guidance_from(message: str, goal: Goal) -> str:
    if len(message) > GUIDANCE_LIMIT:
        raise SupervisorError(
            f"Guidance is at most {GUIDANCE_LIMIT:,} characters. Put the rest in a file, and name it."
        )
    return plain(masker_for(goal)(message)).strip()


def pause(store: Store, run: Run) -> Run:
    if run.status is Status.ESCALATED:
        raise EscalatedError(f"Run {run.id} has stopped already, and waits for you.", run)
    return _stop(store, run, Status.PAUSED)


def cancel(store: Store, run: Run) -> Run:
    return _stop(store, run, Status.CANCELLED)


def _stop(store: Store, run: Run, status: Status) -> Run:
    """A run that is being worked is only asked: its owner ends the agent, and then sets the status."""
    if run.status is status:
        return run
    require_unfinished(run)
    try:
        return transitions.request(store, run, status) if run.pid else _stop_at_rest(store, run, status)
    except ConflictError:  # it was claimed, or let go, in between
        run = find_run(store, run.id)
        return pause(store, run) if status is Status.PAUSED else cancel(store, run)


def _stop_at_rest(store: Store, run: Run, status: Status) -> Run:
    try:
        state = storage.load(store, run)
    except DamagedStateError:
        return transitions.change(store, run, run.at_rest(status))
    event: events.Event = events.Paused()
    if status is Status.CANCELLED and run.host == store.host:
        event = wrap_up(storage.workspace_of(store, state), masker_for(state.goal), state)
    elif status is Status.CANCELLED:
        event = events.WrappedUp([], state.checkpoints.latest)
    state = outside.apply(store, state, event)
    return remove_worktree(store, state) if status is Status.CANCELLED else state.run


def prune(store: Store, before: datetime) -> list[str]:
    """Remove the runs that ended before `before`, with their files, and give the space back."""
    removed = transitions.delete_ended(store, before)
    for run_id in removed:
        shutil.rmtree(run_folder(store.home, run_id), ignore_errors=True)
    if removed:
        store.compact()
    return removed


def require_unfinished(run: Run) -> None:
    if run.status in ENDED:
        raise EndedError(f"Run {run.id} has ended ({run.status}).", run)
