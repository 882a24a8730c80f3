"""The facts of a whole ledger."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from pydantic.alias_generators import to_camel

from supervisor.ledger.breaker import Totals
from supervisor.ledger.model import Ledger
from supervisor.ledger.noise import denoise
from supervisor.ledger.progress import reading_of
from supervisor.model.text import count, one_line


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
