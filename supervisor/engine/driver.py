"""What all the machines share: stopping, waiting, budgets and escalating. Pure, as the machines are.

A machine is a set of functions from a state to a `Transition`. A step does one thing in the world and applies one of
them. Between two steps, `next_step` has its say.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from enum import Enum, auto
from typing import Concatenate, ParamSpec

from supervisor.agents.protocol import Ending, Reply
from supervisor.engine.state import (
    Advancing,
    Briefing,
    Checking,
    Judging,
    RunState,
    Working,
    with_iteration,
    with_loop,
    with_run,
    with_stage,
    with_trees,
)
from supervisor.ledger.breaker import Decision, Trigger, check_caps
from supervisor.model.run import Status, StoredAttempt, WaitingFor

MOST_CRASHES = 5
FIRST_BACKOFF, LONGEST_BACKOFF = 2, 300
LONG_WAIT = 900
"""Seconds. People are told of a wait this long, and no single wait counts for more toward `LONGEST_OUTAGE`."""
LONGEST_OUTAGE = 3600


@dataclass(frozen=True)
class Conditions:
    """What a machine may know of the world outside the run."""

    now: datetime
    signalled: Status | None = None
    """The status to leave the run in, once this process has been told to stop."""
    daily_budget_spent: str | None = None
    """Why nothing more may be spent today."""
    held: Status | None = None
    """The status to leave a child in before it spends more: its plan has stopped, or has used up a budget."""


class Step(Enum):
    PHASE = auto()
    """The one that the run's phase calls for."""
    STOP_TASKS = auto()
    WRAP_UP = auto()


# What a transition stores beside the state, and tells people of.


@dataclass(frozen=True)
class Briefed:
    text: str


@dataclass(frozen=True)
class Escalated:
    trigger: Trigger
    reason: str


@dataclass(frozen=True)
class Waiting:
    reason: str
    notify: bool


@dataclass(frozen=True)
class HandedOver:
    trigger: Trigger


@dataclass(frozen=True)
class Rested:
    """The run has succeeded, or is paused, interrupted or cancelled."""


Record = Briefed | StoredAttempt | Escalated | Waiting | HandedOver | Rested


@dataclass(frozen=True)
class Transition:
    state: RunState
    records: tuple[Record, ...] = ()
    """Committed with the state, in one transaction."""
    next: Step | None = None

    def after(self, *earlier: Record) -> "Transition":
        return Transition(self.state, (*earlier, *self.records), self.next)


Facts = ParamSpec("Facts")
Decide = Callable[Concatenate[RunState, Conditions, Facts], Transition]


def next_step(state: RunState, conditions: Conditions) -> Transition:
    """A run that is taken up again falls in here, wherever it was. With no step, it waits or has come to rest."""
    state = with_run(state, status=Status.RUNNING)
    if isinstance(state.phase, Advancing):  # work that has landed must be known to have
        return Transition(state, next=Step.PHASE)
    if status := stop_wanted(state, conditions):
        return stop(state, conditions, status)
    if isinstance(state.phase, Briefing | Working) and state.loop.by_hand:
        reason = f"What you have finished by hand cannot land as it is, and no agent has worked on it.\n{state.failure}"
        return escalate(with_loop(state, by_hand=False, signed_off=False), Trigger.NOT_DONE, reason.strip())
    if isinstance(state.phase, Briefing | Working):
        return before_spending(state, conditions)
    return Transition(state, next=Step.PHASE)


def before_spending(state: RunState, conditions: Conditions) -> Transition:
    """Every limit is checked here, before anyone is paid."""
    run = state.run
    if conditions.held:
        return stop(state, conditions, conditions.held)
    if (capped := check_caps(state.totals, state.breaker)).escalate:
        if isinstance(state.phase, Working):
            return Transition(cut_short(state, capped.reason), next=Step.PHASE)
        return trip(state, capped)
    if run.waiting_for == WaitingFor.PROVIDER and run.waiting_until and run.waiting_until > conditions.now:
        return wait(state, run.waiting_until, WaitingFor.PROVIDER, "The provider is not ready yet.")
    if conditions.daily_budget_spent:
        tomorrow = conditions.now.astimezone(run.zone).date() + timedelta(days=1)
        midnight = datetime.combine(tomorrow, time.min, run.zone).astimezone()
        return wait(state, midnight, WaitingFor.DAILY_BUDGET, conditions.daily_budget_spent, notify=True)
    return Transition(with_run(state, waiting_until=None, waiting_for=None), next=Step.PHASE)


def stop_wanted(state: RunState, conditions: Conditions) -> Status | None:
    return Status(state.run.requested) if state.run.requested else conditions.signalled


def claimed(state: RunState, _: Conditions) -> Transition:
    """A process has become the run's owner."""
    state = counting_a_lost_launch(state)
    if state.run.detached and state.run.crashes >= MOST_CRASHES:
        reason = f"The daemon crashed {state.run.crashes} times in a row while it worked this run. Its log may say why."
        return escalate(state, Trigger.ENVIRONMENT, reason)
    if held := state.order and state.order.held:
        return escalate(state, Trigger(held[0]), held[1])
    return Transition(state)


def noted(state: RunState, _: Conditions, changed: RunState) -> Transition:
    """For what a step has to store that calls for no decision."""
    return Transition(replace(changed, run=state.run))


def stopped(state: RunState, conditions: Conditions, left: str | None) -> Transition:
    """A person or a signal cut a step short."""
    return stop(with_trees(state, left=left), conditions, stop_wanted(state, conditions) or Status.INTERRUPTED)


def failed(state: RunState, _: Conditions, reason: str, left: str | None) -> Transition:
    """A step could not be done, through no fault of the agent's."""
    latest = left if isinstance(state.phase, Working) and left else state.trees.latest
    return escalate(with_trees(state, left=left, latest=latest), Trigger.ENVIRONMENT, reason)


def wait_for_provider(
    state: RunState, conditions: Conditions, reply: Reply, which: WaitingFor = WaitingFor.PROVIDER
) -> Transition:
    waits, waited, now = state.iteration.waits, state.iteration.waited, conditions.now
    if waited >= LONGEST_OUTAGE and not state.run.parent_id:  # a plan waits, since its next task would fare no better
        reason = f"The {which} has been unavailable for an hour or more, through {waits:,} tries.\n{reply.reason}"
        return escalate(state, Trigger.ENVIRONMENT, reason)
    backoff = timedelta(seconds=min(LONGEST_BACKOFF, FIRST_BACKOFF * 2 ** min(waits, 20)))
    until = reply.retry_at if reply.retry_at and reply.retry_at > now else now + backoff
    total = waited + min(LONG_WAIT, (until - now).total_seconds())
    state = with_iteration(state, waits=waits + 1, waited=total)
    return wait(state, until, which, reply.reason, notify=waited < LONG_WAIT <= total)


def wait(state: RunState, until: datetime, cause: WaitingFor, reason: str, *, notify: bool = False) -> Transition:
    """The daemon lets go of a run that waits, to free its slot."""
    state = with_run(state, waiting_until=until, waiting_for=cause)
    if state.run.requested:
        return Transition(state)
    state = with_run(state, status=Status.WAITING, pid=None if state.run.detached else state.run.pid)
    return Transition(state, (Waiting(reason, notify),))


def trip(state: RunState, decision: Decision) -> Transition:
    return escalate(state, Trigger(decision.trigger or ""), decision.reason)


def escalate(state: RunState, trigger: Trigger, reason: str) -> Transition:
    if state.run.requested == Status.CANCELLED:  # nobody is asked about a run that they have given up
        return Transition(state)
    run = replace(state.run.at_rest(Status.ESCALATED), trigger=trigger)
    return Transition(replace(briefed_anew(state), run=run), (Escalated(trigger, reason),))


def stop(state: RunState, conditions: Conditions, status: Status) -> Transition:
    return Transition(state, next=Step.STOP_TASKS) if state.has_tasks else stop_alone(state, conditions, status)


def stop_alone(state: RunState, conditions: Conditions, status: Status) -> Transition:
    if status is Status.CANCELLED:
        return Transition(state, next=Step.WRAP_UP)
    if status is Status.PAUSED:
        return paused(state, conditions, by_parent=bool(conditions.held or conditions.signalled))
    return rest(state, status)


def paused(state: RunState, _: Conditions, *, by_parent: bool = False) -> Transition:
    """A task that is paused with its plan goes on with it. One that a person has paused by itself is parked."""
    if by_parent and state.run.parent_id:
        state = with_run(state, waiting_for=WaitingFor.PLAN)
    elif state.run.waiting_for in (WaitingFor.PLAN, WaitingFor.LANDING):
        state = with_run(state, waiting_for=None)
    return rest(state, Status.PAUSED)


def rest(state: RunState, status: Status) -> Transition:
    run = state.run.at_rest(status)
    if status is Status.CANCELLED and not run.commit:  # a grade is for work that was taken
        run = replace(run, verified=False, evidence=None)
    return Transition(replace(state, run=run), (Rested(),))


def cut_short(state: RunState, reason: str) -> RunState:
    return with_stage(state, Judging(Reply(Ending.HALTED, reason=reason)))


def counting_a_lost_launch(state: RunState) -> RunState:
    """No agent is at work, so a run in the agent's phase has lost one. Its launch counts, unless it can go on."""
    if isinstance(state.stage, Working) and not state.agent.can.resumes:
        return cut_short(state, "Cut short when the supervisor died.")
    return state


def briefed_anew(state: RunState) -> RunState:
    """Have the iteration in hand begin again. Its changes and its spend carry over."""
    if isinstance(state.stage, Working):
        return with_stage(state, Briefing())
    return with_stage(state, Checking()) if isinstance(state.stage, Checking) else state
