"""What becomes of a run. Each verdict is one commit, with the attempt that led to it and its notifications."""

from dataclasses import replace
from datetime import datetime, time, timedelta
from typing import Any

from supervisor.agents.protocol import Ending, Reply
from supervisor.clock import local
from supervisor.ledger.breaker import STALLS, Decision, Trigger, decide
from supervisor.run import events, page, state_file
from supervisor.run.checking import Checked
from supervisor.run.judging import is_met, question_in
from supervisor.run.standing import Phase
from supervisor.run.work import WaitingFor, Work
from supervisor.store.daily import notify_once
from supervisor.store.escalations import Escalation
from supervisor.store.runs import Status
from supervisor.store.transitions import resting
from supervisor.text import one_line, plain

FIRST_BACKOFF, LONGEST_BACKOFF, LONGEST_OUTAGE = 2, 300, 3600


def conclude(work: Work, reply: Reply, checked: Checked) -> None:
    """Decide on the attempt in hand."""
    work.standing.move(phase=Phase.BRIEFING)
    decision = decide(work.standing.tally, work.totals, work.breaker)
    if checked.tampering:
        escalate(work, Trigger.TAMPERING, checked.tampering)
    elif is_met(work.goal, checked, reply):
        succeed(work, verified=bool(checked.passed))
    elif question := question_in(reply):
        escalate(work, Trigger.BLOCKED, f"The agent asks: {question}")
    elif decision.trigger in STALLS and _has_fallback(work):
        _hand_over(work, decision)
    elif decision.escalate:
        trip(work, _with_agents_fault(decision, reply))
    else:
        work.commit()  # STATE.md follows with the next briefing, at once


def _with_agents_fault(decision: Decision, reply: Reply) -> Decision:
    """The breaker may quote only the check, which would hide that the agent never got to work on it."""
    fault = one_line(reply.reason.partition("\n")[0]).rstrip(".")
    if (
        decision.trigger in STALLS
        and reply.ending in (Ending.CRASHED, Ending.TIMED_OUT)
        and fault not in decision.reason
    ):
        return replace(decision, reason=f"{fault}. {decision.reason}")
    return decision


def succeed(work: Work, *, verified: bool) -> None:
    columns = _foresee(work, Status.SUCCEEDED, verified=verified)
    work.commit(notifications=events.of_success(work.store, work.standing), **columns)
    work.log.info("succeeded", verified=verified)
    show(work)


def trip(work: Work, decision: Decision) -> None:
    escalate(work, Trigger(decision.trigger or ""), decision.reason)


def escalate(work: Work, trigger: Trigger, reason: str) -> None:
    standing, reason = work.standing, plain(work.mask(reason))
    standing.drop_iteration()
    columns = _foresee(work, Status.ESCALATED, trigger=trigger)
    escalation = Escalation(
        run_id=work.run.id,
        iteration=work.run.iterations,
        trigger=trigger,
        reason=reason,
        summary=work.mask(page.escalation_page(standing, trigger, reason)),
        command=page.command_to_go_on(work.run, trigger),
        created_at=work.clock.now(),
    )
    del columns["requested"]  # one may have come since the last look
    work.commit(escalation=escalation, notifications=events.of_escalation(work.store, standing, escalation), **columns)
    work.log.info("escalated", trigger=trigger, reason=reason)
    show(work, escalation)
    if work.run.requested == Status.CANCELLED:
        rest(work, Status.CANCELLED)
    elif work.run.requested:
        work.commit(requested=None)


def rest(work: Work, status: Status) -> None:
    """Leave the run paused, interrupted or cancelled."""
    work.commit(**resting(status))
    work.log.info(status)
    show(work)


def wait_for_provider(work: Work, reply: Reply) -> None:
    waits = work.standing.position.waits
    if reply.retry_at and reply.retry_at > work.clock.now():
        wait(work, reply.retry_at, WaitingFor.PROVIDER, reply.reason)
    elif sum(map(_backoff, range(waits))) < LONGEST_OUTAGE:
        work.standing.move(waits=waits + 1)
        wait(work, work.clock.now() + timedelta(seconds=_backoff(waits)), WaitingFor.PROVIDER, reply.reason)
    else:
        reason = f"The provider has been unavailable for an hour, and has not said until when.\n{reply.reason}"
        escalate(work, Trigger.ENVIRONMENT, reason)


def _backoff(waits: int) -> float:
    return float(min(LONGEST_BACKOFF, FIRST_BACKOFF * 2**waits))


def wait_for_tomorrow(work: Work, reason: str) -> None:
    midnight = datetime.combine(work.today + timedelta(days=1), time.min).astimezone()
    summary = f"{reason} The daemon's runs wait until {local(midnight)}."
    work.standing.run = replace(work.run, status=Status.WAITING, waiting_until=midnight)
    told = events.of_run(work.store, work.standing, "daily-budget", "The daily budget is spent", summary)
    notify_once(work.store, work.today, told)
    wait(work, midnight, WaitingFor.DAILY_BUDGET, reason)


def wait(work: Work, until: datetime, cause: WaitingFor, reason: str) -> None:
    let_go = {"pid": None} if work.run.detached else {}
    work.commit(status=Status.WAITING, waiting_until=until, waiting_for=cause, **let_go)
    work.log.info("waiting", until=local(until), reason=reason)
    show(work)


def show(work: Work, escalation: Escalation | None = None) -> None:
    """STATE.md is only a view, so failing to write it does the run no harm."""
    try:
        state_file.write(work.standing, escalation)
    except OSError as error:
        work.log.warning("state_file_not_written", reason=str(error))


def _has_fallback(work: Work) -> bool:
    return work.standing.position.fallbacks_used < len(work.goal.fallback) and not work.check_caps().escalate


def _hand_over(work: Work, decision: Decision) -> None:
    standing, used = work.standing, work.standing.position.fallbacks_used
    _foresee(work, Status.RUNNING)
    standing.handover = page.summary(standing, Trigger(decision.trigger or ""), decision.reason)
    standing.agent = work.goal.fallback[used]
    standing.tally = standing.tally.clear_streaks()
    standing.move(fallbacks_used=used + 1)
    work.commit(agent=work.mask(standing.agent.label))
    work.log.info("agent_changed", trigger=decision.trigger, agent=work.run.agent)


def _foresee(work: Work, status: Status, **columns: Any) -> dict[str, Any]:
    """Have the standing show the run as the coming commit will leave it, for the texts that go into that commit."""
    columns = resting(status) | columns
    totals = work.totals
    work.standing.run = replace(work.run, iterations=totals.iterations, seconds_used=totals.seconds, **columns)
    return columns
