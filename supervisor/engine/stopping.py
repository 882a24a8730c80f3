"""Pausing and cancelling a run, with all its children. One that is being worked is reached through the database."""

from supervisor.engine import events, outside, storage
from supervisor.engine.branch_steps import remove_worktree_at_rest
from supervisor.engine.steps import wrap_up
from supervisor.errors import ConflictError, DamagedStateError
from supervisor.model.run import ENDED, Run, Status
from supervisor.process.environment import masker_for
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
    if run.kind and run.status is status:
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
    event: events.Event = events.Paused(by_parent)
    if status is Status.CANCELLED and run.host == store.host:
        event = wrap_up(storage.workspace_of(store, state), masker_for(state.goal), state)
    elif status is Status.CANCELLED:
        event = events.WrappedUp([], state.checkpoints.latest)
    state = outside.apply(store, state, event)
    return remove_worktree_at_rest(store, state) if status is Status.CANCELLED else state.run
