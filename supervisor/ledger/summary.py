"""A whole ledger in short: its facts, or a pruned copy that fits a prompt."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from pydantic.alias_generators import to_camel

from supervisor.ledger.breaker import Totals
from supervisor.ledger.model import Attempt, Ledger
from supervisor.ledger.progress import reading_of, reading_of_error
from supervisor.model.text import count, one_line
from supervisor.output.excerpts import cut_trace
from supervisor.output.noise import denoise


@dataclass(frozen=True)
class DistinctError:
    signature: str
    count: int
    sample: str


@dataclass(frozen=True)
class Summary:
    total_attempts: int
    successes: int
    failures: int
    noops: int
    tokens_used: int
    distinct_errors: list[DistinctError]
    """Most frequent first."""
    actions_tried: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {to_camel(name): value for name, value in asdict(self).items()}

    def __str__(self) -> str:
        lines = [
            f"Attempts: {self.total_attempts} ({self.successes} succeeded, {self.failures} failed, {self.noops} no-op)",
            f"Tokens used: {self.tokens_used}",
        ]
        if self.distinct_errors:
            lines += ["Errors:", *(f"  {count(error.count, 'time')}: {error.sample}" for error in self.distinct_errors)]
        if self.actions_tried:
            lines += ["Actions:", *(f"  {one_line(action)}" for action in self.actions_tried)]
        return "\n".join(lines)


def summarize_attempts(ledger: Ledger) -> Summary:
    outcomes: Counter[str] = Counter()
    errors: Counter[str] = Counter()
    samples: dict[str, str] = {}
    for attempt in ledger.attempts:
        outcomes[attempt.outcome] += attempt.times
        if attempt.outcome == "failure" and attempt.error:
            reading = reading_of(attempt)
            errors[reading.signature] += attempt.times
            samples.setdefault(reading.signature, reading.headline)
    return Summary(
        total_attempts=outcomes.total(),
        successes=outcomes["success"],
        failures=outcomes["failure"],
        noops=outcomes["noop"],
        tokens_used=Totals.of(ledger).tokens,
        distinct_errors=[
            DistinctError(f"{denoise(samples[key])} [{key}]", times, samples[key])
            for key, times in errors.most_common()
        ],
        actions_tried=list(dict.fromkeys(filter(None, (attempt.action.strip() for attempt in ledger.attempts)))),
    )


def prune_ledger(ledger: Ledger, *, window: int = 5, max_trace_lines: int = 8) -> Ledger:
    """A new ledger of the last `window` attempts, with repeated failures collapsed and traces cut."""
    if window < 1 or max_trace_lines < 1:
        raise ValueError("window and max_trace_lines must be at least 1")
    pruned = ledger.model_copy(update={"attempts": ledger.attempts[-window:]}).model_copy(deep=True)
    kept: list[Attempt] = []
    for attempt in pruned.attempts:
        if kept and _repeats(kept[-1], attempt):
            _absorb(attempt, kept.pop())
        kept.append(attempt)
    for attempt in kept:
        _cut(attempt, max_trace_lines)
    pruned.attempts = kept
    return pruned


def _repeats(earlier: Attempt, later: Attempt) -> bool:
    if earlier.interrupted or later.interrupted or later.resumed or later.check_before or earlier.agent != later.agent:
        return False
    return (
        earlier.outcome == later.outcome == "failure" and reading_of(earlier).signature == reading_of(later).signature
    )


def _absorb(attempt: Attempt, earlier: Attempt) -> None:
    """Make `attempt` stand for both. What they spent is added up, so that budgets still see it."""
    attempt.repeated = earlier.times + attempt.times
    attempt.resumed, attempt.check_before = earlier.resumed, earlier.check_before
    if earlier.tokens_used is not None:
        attempt.tokens_used = earlier.tokens_used + (attempt.tokens_used or 0)
    if earlier.cost_usd is not None:
        attempt.cost_usd = earlier.cost_usd + (attempt.cost_usd or 0)


def _cut(attempt: Attempt, max_lines: int) -> None:
    if attempt.error and (cut := cut_trace(attempt.error, max_lines)) != attempt.error.strip("\n"):
        # A loop that appends to its pruned ledger must still see the next failure as the same one.
        attempt.error_reading = reading_of_error(attempt)
        attempt.error = cut
