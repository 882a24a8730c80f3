"""The breaker: decides between iterations whether a run goes on."""

from dataclasses import dataclass, fields
from enum import StrEnum

from supervisor.ledger.model import Ledger
from supervisor.ledger.progress import State
from supervisor.ledger.tally import Streaks, Tally
from supervisor.model.text import count, dollars, duration


class Trigger(StrEnum):
    STAGNATION = "stagnation"
    OSCILLATION = "oscillation"
    NO_PROGRESS = "no-progress"
    IDLE = "idle"
    TOKEN_BUDGET = "token-budget"
    COST_BUDGET = "cost-budget"
    TIME_BUDGET = "time-budget"
    MAX_ITERATIONS = "max-iterations"
    BLOCKED = "blocked"
    TAMPERING = "tampering"
    CONTEXT_OVERFLOW = "context-overflow"
    ENVIRONMENT = "environment"
    TASKS_PARKED = "tasks-parked"
    NOT_DONE = "not-done"


STALLS = frozenset({Trigger.STAGNATION, Trigger.OSCILLATION, Trigger.NO_PROGRESS, Trigger.IDLE})


@dataclass(frozen=True, kw_only=True)
class BreakerConfig:
    """The limits. None turns a rule off."""

    max_iterations: int | None = 10
    stagnation: int | None = 3
    oscillation: int | None = 2
    no_progress: int | None = 5
    idle: int | None = 3
    token_budget: int | None = None
    cost_budget: float | None = None
    time_budget: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            limit = getattr(self, field.name)
            if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int | float) or not limit > 0):
                raise ValueError(f"{field.name} must be a positive number, or None to turn it off, not {limit!r}")


@dataclass(frozen=True)
class Totals:
    iterations: int = 0
    tokens: int = 0
    cost_usd: float | None = 0.0
    seconds: float = 0.0

    @classmethod
    def of(cls, ledger: Ledger) -> "Totals":
        return cls(
            iterations=sum(attempt.times for attempt in ledger.attempts),
            tokens=sum(attempt.tokens_used or 0 for attempt in ledger.attempts),
            cost_usd=sum(attempt.cost_usd or 0 for attempt in ledger.attempts),
        )


@dataclass(frozen=True)
class Decision:
    escalate: bool = False
    trigger: Trigger | None = None
    reason: str = "No rule has tripped."
    warning: str | None = None
    """Set when a streak is one iteration from tripping."""


def check_circuit_breaker(ledger: Ledger, config: BreakerConfig | None = None) -> Decision:
    """Whether the run that `ledger` records should stop. A live run decides in the same way."""
    return decide(Tally.of(ledger), Totals.of(ledger), config or BreakerConfig())


def decide(tally: Tally, totals: Totals, config: BreakerConfig) -> Decision:
    if stall := _stall(tally.streaks, config, ahead=0):
        return Decision(True, *stall)
    capped = check_caps(totals, config)
    if not capped.escalate and (near := _stall(tally.streaks, config, ahead=1)):
        return Decision(warning=near[1])
    return capped


def check_caps(totals: Totals, config: BreakerConfig) -> Decision:
    cost = round(totals.cost_usd or 0, 9)  # eight times $0.10 falls short of $0.80 in floating point
    if config.token_budget and totals.tokens >= config.token_budget:
        reason = f"Used {count(totals.tokens, 'token')} of a budget of {config.token_budget:,}."
        return Decision(True, Trigger.TOKEN_BUDGET, reason)
    if config.cost_budget and cost >= config.cost_budget:
        reason = f"Spent {dollars(cost)} of a budget of {dollars(config.cost_budget)}."
        return Decision(True, Trigger.COST_BUDGET, reason)
    if config.time_budget and totals.seconds >= config.time_budget:
        reason = f"Worked for {duration(totals.seconds)} of a budget of {duration(config.time_budget)}."
        return Decision(True, Trigger.TIME_BUDGET, reason)
    if config.max_iterations and totals.iterations >= config.max_iterations:
        reason = f"Used {count(totals.iterations, 'iteration')} of at most {config.max_iterations:,}."
        return Decision(True, Trigger.MAX_ITERATIONS, reason)
    return Decision()


def _stall(streaks: Streaks, config: BreakerConfig, ahead: int) -> tuple[Trigger, str] | None:
    """The first streak that is within `ahead` iterations of its limit, and the evidence."""

    def reached(streak: int, limit: int | None) -> bool:
        return limit is not None and streak > 0 and streak + ahead >= limit

    if reached(streaks.same, config.stagnation):
        latest = streaks.failures.states[-1].label
        return Trigger.STAGNATION, f'The same failure {count(streaks.same, "time")} in a row: "{latest}"'
    stalled = reached(streaks.stalled, config.no_progress)
    if config.oscillation and (cycle := _cycle(streaks, config.oscillation, ahead, stalled)):
        return Trigger.OSCILLATION, f"Going round the same {len(cycle)} states: {_quoted(cycle, ' → ')}"
    if stalled:
        latest = _quoted(streaks.failures.states[-min(3, streaks.stalled) :], ", ")
        return (
            Trigger.NO_PROGRESS,
            f"{count(streaks.stalled, 'failure')} in a row with no measured progress, most recently: {latest}",
        )
    if reached(streaks.idle, config.idle):
        return Trigger.IDLE, f"{count(streaks.idle, 'iteration')} in a row changed nothing."
    return None


def _cycle(streaks: Streaks, rounds: int, ahead: int, stalled: bool) -> tuple[State, ...]:
    # Equal workspaces are proof. Equal failures can be chance, so they must also come back to where they began.
    for trail, short_by in ((streaks.failures, ahead - 1), (streaks.workspaces, ahead)):
        if cycle := trail.cycle(rounds, short_by):
            return cycle
        # A longer cycle meets the no-progress limit just before it closes, and is the better explanation.
        if stalled and len(cycle := trail.cycle(rounds, ahead + 1)) > 2:
            return cycle
    return ()


def _quoted(states: tuple[State, ...], separator: str) -> str:
    return separator.join(f'"{state.label}"' for state in states)
