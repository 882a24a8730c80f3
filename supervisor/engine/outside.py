"""Changing a run that nobody is working, through the same machine as its owner would."""

from contextlib import suppress
from dataclasses import replace

from supervisor.engine import machine, storage
from supervisor.engine.events import Conditions, Event
from supervisor.engine.outcome import outcome_of
from supervisor.engine.state import RunState, with_run
from supervisor.ledger.breaker import Trigger
from supervisor.model.clock import now
from supervisor.model.run import Run
from supervisor.process.environment import masker_for
from supervisor.reports import state_file
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.escalations import open_escalation
from supervisor.store.runs import holder_of


def preview(state: RunState, event: Event) -> RunState:
    """The state that `apply` would store."""
    return machine.transition(state, event, Conditions(now())).state


def apply(store: Store, state: RunState, event: Event, guidance: str = "") -> RunState:
    """Raises `ConflictError` if the run has moved on since `state` was loaded."""
    transition = machine.transition(state, event, Conditions(now()))
    mask = masker_for(transition.state.goal)
    outcome = outcome_of(transition, store, mask, now())
    changed = with_run(transition.state, agent=mask(transition.state.run.agent))
    run = transitions.change(
        store,
        state.run,
        changed.run,
        storage.changed_rows(changed, state),
        guidance=guidance,
        attempt=outcome.attempt,
        escalation=outcome.escalation,
        notifications=outcome.notifications,
    )
    changed = replace(changed, run=run)
    # Unless the file is on another host, has become another run's, or is about to be written by this run's owner.
    if (
        run.status is not state.run.status
        and run.host == store.host
        and not (run.pid or holder_of(store, run.workspace))
    ):
        with suppress(OSError):
            state_file.write(changed.progress, open_escalation(store, run.id))
    return changed


def answered(store: Store, run: Run) -> tuple[Trigger, str] | None:
    """The escalation that resuming the run would answer, as `Resumed` takes it."""
    escalation = open_escalation(store, run.id)
    return (Trigger(escalation.trigger), escalation.reason) if escalation else None
