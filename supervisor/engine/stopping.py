"""Pausing and cancelling a run, with all its children. One that is being worked is reached through the database."""

from supervisor.engine import at_rest, driver, loop, storage
from supervisor.engine.branch_steps import put_away_at_rest
from supervisor.engine.places import place_of
from supervisor.engine.secrets import masker_of
from supervisor.engine.steps import unrecorded_work
from supervisor.errors import ConflictError, DamagedStateError
from supervisor.model.run import ENDED, Run, Status
from supervisor.store import family, transitions
from supervisor.store.database import Store
from supervisor.store.liveness import mark_orphans
from supervisor.store.runs import find_run


def stop(store: Store, run: Run, status: Status, *, by_parent: bool = False) -> Run:
    """A run that is being worked is only asked: its owner ends the agent and the children, and then sets the status."""
    while run.status is not status and run.status not in ENDED:
        if status is Status.PAUSED and run.status is Status.ESCALATED:
            return run
        try:
            if run.pid:
                return transitions.request(store, run, status)
            run = stop_at_rest(store, run, status, by_parent=by_parent)
        except ConflictError:  # it was claimed, or let go, in between
            run = find_run(store, run.id)
    if run.has_children and run.status is status:
        stop_children(store, run, status)
    return run


def settle_orphans(store: Store) -> None:
    """`mark_orphans` without waiting, and then the cancels that a crash cut short."""
    for run in mark_orphans(store, wait=False):
        stop(store, run, Status.CANCELLED)


def stop_children(store: Store, parent: Run, status: Status) -> None:
    for child in family.unfinished_children(store, parent.id):
        stop(store, child, status, by_parent=True)


def stop_at_rest(store: Store, run: Run, status: Status, *, by_parent: bool = False) -> Run:
    """Without its children. Raises `ConflictError` if the run has moved on since it was read."""
    try:
        state = storage.load(store, run)
    except DamagedStateError:
        return transitions.change(store, run, run.at_rest(status))
    if status is not Status.CANCELLED:
        return at_rest.apply(store, state, driver.paused, by_parent=by_parent).run
    is_here = run.host == store.host
    work = unrecorded_work(place_of(store.home, state), masker_of(state), state) if is_here else ([], None)
    return put_away_at_rest(store, at_rest.apply(store, state, loop.wrapped_up, work[0], work[1] or state.trees.latest))
