"""Changing a run that nobody is working, through the same machine as its owner would."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from supervisor.engine import storage
from supervisor.engine.driver import Conditions, Decide, Facts, Transition
from supervisor.engine.secrets import masker_of
from supervisor.engine.state import RunState, with_run
from supervisor.engine.writes import writes_of
from supervisor.ledger.breaker import Trigger
from supervisor.model.clock import now
from supervisor.model.run import Run
from supervisor.reports import state_file
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.escalations import open_escalation
from supervisor.store.runs import holder_of


def apply(
    store: Store, state: RunState, decide: Decide[Facts], /, *facts: Facts.args, **named: Facts.kwargs
) -> RunState:
    """Raises `ConflictError` if the run has moved on since `state` was loaded."""
    return commit(store, state, decide(state, Conditions(now()), *facts, **named))


def commit(
    store: Store, state: RunState, transition: Transition, guidance: str = "", rows: Mapping[str, str] | None = None
) -> RunState:
    mask = masker_of(transition.state)
    writes = writes_of(transition, store, mask, now())
    changed = with_run(transition.state, agent=mask(transition.state.run.agent))
    run = transitions.change(
        store,
        state.run,
        changed.run,
        {**storage.changed_rows(changed, state), **(rows or {})},
        guidance=guidance,
        attempt=writes.attempt,
        escalation=writes.escalation,
        notifications=writes.notifications,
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
