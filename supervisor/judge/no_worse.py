"""A check that failed before the work began, in a way that `tolerate: existing` cannot excuse test by test."""

from dataclasses import replace

from supervisor.goal.checks import Check
from supervisor.judge.verdict import CheckHistory, CheckResult
from supervisor.ledger.progress import Level


def excused(check: Check, result: CheckResult, history: CheckHistory, *, first: bool) -> CheckResult:
    """It counts as passing unless it shows that things are worse. A check that prints no counts cannot show that."""
    if result.passed or not check.no_worse or not (first or history.red):
        return result
    if history.red and _is_worse(result, history.red, history.existing or frozenset()):
        return replace(result, output=f"{result.output}\nThis check failed before the task too, but not as badly.")
    output = f"{result.output}\nThis check failed before the task too, and shows nothing worse."
    return replace(result, passed=True, excused=True, output=output, tolerated=result.evidence.failing)


def level_of(result: CheckResult) -> Level:
    return (result.reading and Level.of(result.reading)) or Level()


def _is_worse(result: CheckResult, before: Level, failed_before: frozenset[str]) -> bool:
    now, evidence = level_of(result), result.evidence
    if before.stage is not None and now.stage is None:  # it timed out or crashed
        return True
    # A runner that stops at its first failure shows another each time one is mended.
    comparable = now.stage == before.stage and failed_before and not evidence.cut_short
    return bool(comparable and evidence.failed_names - failed_before) or now.is_behind(before, None)
