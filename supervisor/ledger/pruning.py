"""Making a ledger short enough for a prompt."""

from supervisor.ledger.model import Attempt, Ledger
from supervisor.ledger.progress import reading_of, reading_of_error
from supervisor.ledger.reading import cut_trace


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
