"""From a transition's records to the rows that are stored with it, and to the lines of the log."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from structlog.typing import FilteringBoundLogger

from supervisor.engine.driver import Briefed, Escalated, HandedOver, Rested, Transition, Waiting
from supervisor.model.clock import local
from supervisor.model.run import Escalation, Status, StoredAttempt, WaitingFor
from supervisor.model.text import plain
from supervisor.process.masking import Masker
from supervisor.process.sandbox.denials import Denial
from supervisor.reports import page
from supervisor.reports.notifications import Audience
from supervisor.store.database import Store
from supervisor.store.notifications import Notification


@dataclass
class Writes:
    briefing: str | None = None
    attempt: StoredAttempt | None = None
    escalation: Escalation | None = None
    notifications: list[Notification] = field(default_factory=list)
    once_a_day: list[Notification] = field(default_factory=list)
    """Sent only if no other run has sent the like today."""


def writes_of(
    transition: Transition, store: Store, mask: Masker, now: datetime, denials: Sequence[Denial] = ()
) -> Writes:
    state, writes = transition.state, Writes()
    run, audience = state.progress.run if transition.records else state.run, Audience(store, state.goal, state.path)
    for record in transition.records:
        match record:
            case Briefed(text):
                writes.briefing = text
            case StoredAttempt():
                writes.attempt = record
            case Escalated(trigger, reason):
                reason = plain(mask(reason))
                writes.escalation = Escalation(
                    run_id=run.id,
                    iteration=run.iterations,
                    trigger=trigger,
                    reason=reason,
                    summary=mask(page.escalation_page(state.progress, trigger, reason, denials)),
                    command=page.command_to_go_on(run, trigger),
                    created_at=now,
                )
                if not run.parent_id:  # a plan tells of its tasks once, on its own page
                    writes.notifications = audience.of_escalation(run, writes.escalation)
            case Waiting(reason, notify=True) if run.waiting_for == WaitingFor.DAILY_BUDGET:
                writes.once_a_day = audience.of_wait(run, reason)
            case Waiting(reason, notify=True):
                writes.notifications = audience.of_wait(run, reason)
            case Rested() if run.status is Status.SUCCEEDED and not run.parent_id:
                writes.notifications = audience.of_success(state.progress)
    return writes


def log_transition(transition: Transition, log: FilteringBoundLogger) -> None:
    run = transition.state.run
    for record in transition.records:
        match record:
            case Briefed():
                log.info("iteration_started", iteration=run.iterations + 1, agent=run.agent)
            case StoredAttempt(iteration, body=body):
                outcome = "interrupted" if body.get("interrupted") else body["outcome"]
                log.info("iteration_ended", iteration=iteration, outcome=outcome, action=body["action"])
            case Escalated(trigger, reason):
                log.info("escalated", trigger=trigger, reason=plain(reason))
            case Waiting(reason):
                log.info("waiting", until=local(run.waiting_until or run.updated_at), reason=reason)
            case HandedOver(trigger):
                log.info("agent_changed", trigger=trigger, agent=run.agent)
            case Rested() if run.status is Status.SUCCEEDED:
                log.info("succeeded", verified=run.verified, grade=run.evidence and run.evidence["grade"])
            case Rested():
                log.info(run.status)
