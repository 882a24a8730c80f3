"""All that the breaker and the briefing need to know of a ledger, in a size that does not grow with it."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from pydantic import BaseModel, ConfigDict

from supervisor.ledger.model import Attempt, Better, Ledger, Outcome
from supervisor.ledger.progress import Level, Records, State, Trail, reading_of, reading_of_error
from supervisor.model.text import one_line
from supervisor.output.results import Reading, Stage

MAX_TRIED = 20
MAX_PATTERNS = 10
MAX_TREND = 12
MAX_FILES = 3


@dataclass(frozen=True)
class Tried:
    """An attempt in brief, or several in a row that were alike."""

    iteration: int
    action: str
    outcome: Outcome | None
    """None for an attempt that a crash cut short."""
    headline: str = ""
    files: str = ""
    times: int = 1


@dataclass(frozen=True)
class Pattern:
    signature: str
    headline: str
    times: int


@dataclass(frozen=True)
class Best:
    iteration: int
    level: Level
    passed: bool


@dataclass(frozen=True)
class Streaks:
    same: int = 0
    stalled: int = 0
    idle: int = 0
    failures: Trail = Trail()  # noqa: RUF009
    workspaces: Trail = Trail()  # noqa: RUF009


class Tally(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    attempts: int = 0
    successes: int = 0
    failures: int = 0
    noops: int = 0
    streaks: Streaks = Streaks()
    records: Records = Records()
    best: Best | None = None
    latest: Level | None = None
    """What the last check measured, if anything."""
    trend: tuple[float | None, ...] = ()
    """Recent scores or, in a run that has none, failing counts. Oldest first. None stands for a broken check."""
    scored: bool = False
    tried: tuple[Tried, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    """The failures seen, the latest last."""
    fingerprint: str | None = None
    agent: str | None = None
    # What has happened since the last attempt.
    cleared: bool = False
    checked: Attempt | None = None

    @classmethod
    def of(cls, ledger: Ledger) -> "Tally":
        return reduce(cls.add, ledger.attempts, cls())

    @property
    def best_iteration(self) -> int | None:
        return self.best.iteration if self.best else None

    def clear_streaks(self) -> "Tally":
        return self._with(streaks=Streaks(), cleared=True)

    def observe(self, attempt: Attempt) -> "Tally":
        """Take in a check outside any iteration. It sets the level to beat, and counts toward nothing."""
        reading = reading_of(attempt)
        brief = _marked(attempt).model_copy(update={"error": None, "error_reading": reading_of_error(attempt)})
        # A person may have changed what there is to pass, so the old records no longer apply.
        tally = self._with(checked=brief, fingerprint=attempt.fingerprint or self.fingerprint, records=Records())
        tally, _ = tally._measured(attempt, reading, 0)
        if tally.latest == self.latest:  # the same figure again would look like a stall
            tally = tally._with(trend=self.trend)
        # After a person's edits, this is no longer the workspace that any iteration left.
        return tally._with(best=self.best) if self.attempts else tally

    def annotate(self, attempt: Attempt) -> Attempt:
        """`attempt` with what happened since the last one, so that the ledger alone gives the same verdicts."""
        return _marked(attempt).model_copy(update={"resumed": self.cleared or None, "check_before": self.checked})

    def add(self, attempt: Attempt) -> "Tally":
        tally = self.observe(attempt.check_before) if attempt.check_before and not self.checked else self
        if attempt.resumed or (attempt.agent and self.agent and attempt.agent != self.agent):
            tally = tally.clear_streaks()
        attempts = self.attempts + attempt.times
        iteration = attempts if attempt.iteration is None else attempt.iteration
        reading = reading_of(attempt)
        if not attempt.interrupted:
            tally, progress = tally._measured(attempt, reading, iteration)
            tally = tally._with(streaks=tally._streaks(attempt, reading, iteration, progress))
            tally = tally._counted(attempt, reading)
        return tally._with(
            attempts=attempts,
            tried=_with_tried(self.tried, _in_brief(attempt, reading, iteration)),
            fingerprint=attempt.fingerprint or tally.fingerprint,
            agent=attempt.agent or self.agent,
            cleared=False,
            checked=None,
        )

    def _with(self, **changes: Any) -> "Tally":
        return self.model_copy(update=changes)

    def _counted(self, attempt: Attempt, reading: Reading) -> "Tally":
        if attempt.outcome == "success":
            return self._with(successes=self.successes + attempt.times)
        if attempt.outcome == "noop":
            return self._with(noops=self.noops + attempt.times)
        patterns = _with_pattern(self.patterns, Pattern(reading.signature, reading.headline, attempt.times))
        return self._with(failures=self.failures + attempt.times, patterns=patterns)

    def _measured(self, attempt: Attempt, reading: Reading, iteration: int) -> "tuple[Tally, bool]":
        """The tally with the attempt's counts and score, and whether they are progress."""
        level = Level.of(reading)
        if level and attempt.outcome != "failure" and (level.failing or reading.broken):
            # A check that passed had only warnings.
            level = replace(level, failing=0, stage=Stage.CHECKED if reading.broken else level.stage)
        tally = (self._with_trend(level) if level else self)._with(latest=level)
        if attempt.outcome == "success":
            best = _best_after_pass(self.best, Best(iteration, level or Level(), passed=True), attempt.better)
            return tally._with(records=Records(), best=best), False
        if attempt.outcome == "noop":
            return tally, False
        countdown, shrank = self.records.countdown.after(reading.listing)
        records = replace(self.records, countdown=countdown)
        if level is None:
            return tally._with(records=records), shrank
        records, progress = records.after(level, attempt.better)
        # Tests that run at last, or a first score, after failures that never got as far, are a mended build.
        first_tests = level.stage is Stage.TESTED and not self.records.counts
        first_score = records.score is not None and self.records.score is None
        progress |= bool(self.streaks.same) and (first_tests or first_score)
        if self.best is None or (progress and _replaces(level, self.best, attempt.better)):
            tally = tally._with(best=Best(iteration, level, passed=False))
        return tally._with(records=records), progress or (shrank and level == self.latest)

    def _with_trend(self, level: Level) -> "Tally":
        if level.stage is Stage.BROKEN and level.score is None:
            return self._with(trend=(*self.trend, None)[-MAX_TREND:])
        if level.score is not None:
            return self._with(scored=True, trend=(*(self.trend if self.scored else ()), level.score)[-MAX_TREND:])
        reached = self.records.counts[0].rank if self.records.counts else Stage.BROKEN
        if self.scored or level.failing is None or level.rank < reached:
            return self
        return self._with(trend=(*self.trend, level.failing)[-MAX_TREND:])

    def _streaks(self, attempt: Attempt, reading: Reading, iteration: int, progress: bool) -> Streaks:
        old = self.streaks
        workspaces = Trail() if progress else old.workspaces
        if attempt.fingerprint:
            label = reading.headline if attempt.outcome == "failure" else one_line(attempt.action, 80)
            workspaces = workspaces.to(State(attempt.fingerprint[:64], f"iteration {iteration}: {label}"))
        if attempt.outcome == "success":
            # With no check every change is a success, so only the workspace can show such a run going round.
            return Streaks(workspaces=workspaces)
        if attempt.outcome == "noop":
            idle = old.idle + attempt.times if self._unchanged_by(attempt) else 0
            # It is exploration, after which only the very same failure still counts against the run.
            return Streaks(same=old.same, idle=idle, failures=Trail(old.failures.states[-1:]), workspaces=workspaces)
        failures = old.failures.to(State(reading.signature, reading.headline))
        return Streaks(
            same=attempt.times + (old.same if failures is old.failures and not progress else 0),
            stalled=attempt.times + (-1 if progress else old.stalled),
            failures=failures,
            workspaces=workspaces,
        )

    def _unchanged_by(self, attempt: Attempt) -> bool:
        if attempt.changed is not None:
            return not attempt.changed
        return attempt.fingerprint is not None and attempt.fingerprint == self.fingerprint


def _marked(attempt: Attempt) -> Attempt:
    """`attempt`, saying so if its check was broken, for those who show a ledger without reading its errors."""
    broken = attempt.outcome == "failure" and reading_of(attempt).broken
    return attempt.model_copy(update={"broken": True}) if broken else attempt


def _best_after_pass(best: Best | None, passed: Best, better: Better | None) -> Best:
    return best if best and best.passed and best.level.outscores(passed.level, better) else passed


def _replaces(level: Level, best: Best, better: Better | None) -> bool:
    """Whether a failure that is progress is also the best state of the whole run."""
    # After a resume, progress is measured from where the run stood then, which may be far behind its best.
    return not (best.passed or level.is_behind(best.level, better))


def _in_brief(attempt: Attempt, reading: Reading, iteration: int) -> Tried:
    files = attempt.files or []
    more = f" and {len(files) - MAX_FILES:,} more" if len(files) > MAX_FILES else ""
    outcome = None if attempt.interrupted else attempt.outcome
    return Tried(
        iteration=iteration,
        action=one_line(attempt.action, 160),
        outcome=outcome,
        headline=reading.headline if outcome == "failure" else "",
        files=one_line(", ".join(files[:MAX_FILES]), 100) + more,
        times=attempt.times,
    )


def _with_tried(tried: tuple[Tried, ...], new: Tried) -> tuple[Tried, ...]:
    if tried and replace(tried[-1], iteration=new.iteration, times=new.times) == new:
        return (*tried[:-1], replace(new, times=tried[-1].times + new.times))
    return (*tried, new)[-MAX_TRIED:]


def _with_pattern(patterns: tuple[Pattern, ...], new: Pattern) -> tuple[Pattern, ...]:
    others = [pattern for pattern in patterns if pattern.signature != new.signature]
    seen = sum(pattern.times for pattern in patterns if pattern.signature == new.signature)
    if len(others) == MAX_PATTERNS:
        others.remove(min(others, key=lambda pattern: pattern.times))
    return (*others, replace(new, times=seen + new.times))
