"""Whether an attempt did better than any before it, and whether a run goes round."""

from dataclasses import dataclass, field, replace

from supervisor.ledger.model import Attempt
from supervisor.model.text import one_line
from supervisor.output.noise import digest
from supervisor.output.reader import HEADLINE_CHARS, read_check
from supervisor.output.results import Reading, Stage, WordList

MAX_RECORDS = 8
LONGEST_CYCLE = 8


def reading_of_error(attempt: Attempt) -> Reading:
    return attempt.error_reading or read_check(attempt.error or "")


def reading_of(attempt: Attempt) -> Reading:
    """What the attempt's error says. Counts that the attempt states itself come first."""
    reading = reading_of_error(attempt)
    failing = reading.failing if attempt.failing is None else attempt.failing
    passing = reading.passing if attempt.passing is None else attempt.passing
    stage = Stage.BROKEN if attempt.broken else reading.stage
    if stage is None and (failing, passing) != (None, None):
        stage = Stage.TESTED
    score = reading.rating if attempt.score is None and attempt.better is None else attempt.score
    # With no error to compare, only the same action failing again is known to be the same failure.
    signature = digest(reading.signature or attempt.action, reading.errors or failing, passing, score)
    headline = one_line(reading.headline, HEADLINE_CHARS) or "no output"
    return replace(
        reading,
        signature=signature,
        headline=headline,
        failing=failing,
        passing=passing,
        score=score,
        stage=stage,
    )


@dataclass(frozen=True)
class Level:
    """What one check measured."""

    tool: str = ""
    stage: Stage | None = None
    failing: int | None = None
    passing: int | None = None
    ran: int | None = None
    score: float | None = None
    checks_passed: int = 0

    @classmethod
    def of(cls, reading: Reading) -> "Level | None":
        if reading.stage is None and reading.score is None:
            return None
        ran = reading.ran
        if ran is None and reading.passing is not None:
            ran = reading.passing + (reading.failing or 0)
        failing = reading.errors if reading.failing is None else reading.failing
        return cls(reading.tool, reading.stage, failing, reading.passing, ran, reading.score, reading.checks_passed)

    @property
    def rank(self) -> int:
        return Stage.TESTED if self.stage is None else self.stage

    def outscores(self, other: "Level", better: str | None) -> bool:
        if self.score is None or other.score is None:
            return False
        return self.score < other.score if better == "lower" else self.score > other.score

    def is_behind(self, other: "Level", better: str | None) -> bool:
        if self.score is not None and other.score is not None and self.score != other.score:
            return other.outscores(self, better)
        return None not in (self.stage, other.stage) and Records(counts=(self,)).after(other, better)[1]

    def outcounts(self, other: "Level") -> bool:
        if self.checks_passed != other.checks_passed:
            return self.checks_passed > other.checks_passed
        if self.passing is not None and other.passing is not None and self.passing != other.passing:
            return self.passing > other.passing
        if self.ran is not None and other.ran is not None and self.ran < other.ran:
            return False  # tests vanished
        return self.failing is not None and other.failing is not None and self.failing < other.failing


@dataclass(frozen=True)
class Countdown:
    """A list, followed from one check to the next."""

    last: WordList | None = None
    shrinking: bool = False
    shortest: int | None = None
    """The least length that has counted as progress."""

    def after(self, listing: WordList | None) -> "tuple[Countdown, bool]":
        """Also whether `listing` is progress. It must shrink twice, since one error may be part of another."""
        if listing == self.last:
            return self, False
        if not (listing and self.last and listing.is_left_of(self.last)):
            return Countdown(listing, shortest=self.shortest), False
        progress = self.shrinking and (self.shortest is None or listing.length < self.shortest)
        return Countdown(listing, True, listing.length if progress else self.shortest), progress


@dataclass(frozen=True)
class Records:
    """The levels to beat: the best score, and the best counts at the furthest stage that the check has reached.

    Each checker has its own, since in `ruff && mypy` the last error of one gives way to the first twenty of the other.
    """

    counts: tuple[Level, ...] = ()
    score: Level | None = None
    before_drop: Level | None = None
    """The record before a checker's count fell at once to one or two, which may mean only that it gave up early."""
    countdown: Countdown = field(default_factory=Countdown)

    def after(self, level: Level, better: str | None) -> "tuple[Records, bool]":
        """The records once `level` is known, and whether it is progress. A first measurement is not."""
        records, progress = self._after_counts(level) if level.stage is not None else (self, False)
        if level.score is None or level.stage is Stage.BROKEN:
            return records, progress
        if self.score is None or level.outscores(self.score, better):
            return replace(records, score=level), progress or self.score is not None
        return records, progress

    def _after_counts(self, level: Level) -> "tuple[Records, bool]":
        if not self.counts or level.rank > self.counts[0].rank:
            return replace(self, counts=(level,), before_drop=None), bool(self.counts)
        if level.rank < self.counts[0].rank:
            return self, False
        rival = next((old for old in self.counts if level.stage is Stage.TESTED or old.tool == level.tool), None)
        if rival and not level.outcounts(rival) and not self._goes_on_from_before_drop(level, rival):
            return self, False
        counts = (level, *(old for old in self.counts if old is not rival))[:MAX_RECORDS]
        dropped = rival and level.stage is Stage.CHECKED and (level.failing or 0) <= min(2, (rival.failing or 0) - 2)
        return replace(self, counts=counts, before_drop=rival if dropped else None), rival is not None

    def _goes_on_from_before_drop(self, level: Level, record: Level) -> bool:
        """As the 6 in 8, 7, 1, 6 does."""
        before = self.before_drop
        return bool(before and before.tool == level.tool and level.outcounts(before) and record.outcounts(level))


@dataclass(frozen=True)
class State:
    key: str
    label: str = ""


@dataclass(frozen=True)
class Trail:
    """The latest states. Staying in one is not a move."""

    states: tuple[State, ...] = ()
    echoes: tuple[int, ...] = ()
    """At index n: for how many moves in a row the state has been the one n + 1 moves before."""

    def to(self, state: State) -> "Trail":
        if self.states and self.states[-1].key == state.key:
            return self
        echoes = tuple(
            echo + 1 if earlier.key == state.key else 0
            for earlier, echo in zip(reversed(self.states), (*self.echoes, 0), strict=False)
        )
        return Trail((*self.states, state)[-LONGEST_CYCLE:], echoes)

    def cycle(self, rounds: int, short_by: int = 0) -> tuple[State, ...]:
        """The states of the shortest cycle that has been gone round `rounds` times, less `short_by` moves."""
        for length, echo in enumerate(self.echoes, 1):
            if echo and echo + length >= rounds * length - short_by:
                return self.states[-length:]
        return ()
