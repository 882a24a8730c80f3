"""Running the check with every guard against a false pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from structlog.typing import FilteringBoundLogger

from supervisor.checks.commands import run_check
from supervisor.checks.verdict import Baseline, Verdict
from supervisor.goal.model import Goal
from supervisor.process.executor import Executor
from supervisor.text import count, one_line
from supervisor.workspace.folder import Workspace

LISTED_FILES = 20


@dataclass(frozen=True)
class Subject:
    """The work that is to be judged, and the means to judge it."""

    goal: Goal
    workspace: Workspace
    checkpoint: str | None
    """The workspace's fingerprint. None before any agent has worked."""
    executor: Executor
    log: FilteringBoundLogger
    stop: Callable[[], object]
    failed_before: Callable[[], bool]
    """Whether a check may have failed on these very files."""


def inspect_protected(workspace: Workspace, baseline: Baseline) -> Baseline:
    """Store this before the check begins: after a crash, it tells the check's own files from the agent's."""
    if not workspace.protect:
        return baseline
    protection = workspace.protection
    if not baseline.protected or baseline.trusted:
        record = protection.baseline(baseline.protected)
    else:
        record = protection.adopt(baseline.protected) if baseline.checking else baseline.protected
    violated = bool(protection.violations(record))
    return replace(baseline, protected=record, checking=not violated, violated=violated)


def verify(subject: Subject, baseline: Baseline) -> tuple[Verdict, Baseline]:
    """`baseline` is what `inspect_protected` gave."""
    if baseline.violated and (tampering := _violations(subject.workspace, baseline)):
        return Verdict(tampering=tampering), baseline
    verdict = _check(subject)
    if verdict.passed and subject.failed_before():
        subject.log.info("checking_again", reason="it failed before on the same files")
        verdict = _check(subject)
    if subject.workspace.protect and baseline.protected:
        # The check runs the agent's code, which could do what the agent may not.
        record = subject.workspace.protection.adopt(baseline.protected, trusted=baseline.trusted)
        baseline = replace(baseline, protected=record, checking=False, violated=False)
        if tampering := _violations(subject.workspace, baseline):
            return replace(verdict, tampering=tampering), replace(baseline, violated=True)
    verdict, baseline = _count_tests(subject, verdict, baseline)
    return verdict, replace(baseline, trusted=False, untampered=subject.checkpoint)


def _check(subject: Subject) -> Verdict:
    if not (check := subject.goal.check):
        return Verdict()
    untouched = subject.goal.until == "check" and subject.checkpoint is None
    subject.log.info("check_started")
    verdict = run_check(subject.executor, check, subject.stop, scripts_exist=untouched)
    figures = {name: getattr(verdict.reading, name, None) for name in ("failing", "passing", "score")}
    subject.log.info("check_ended", verdict="passed" if verdict.passed else "failed", **figures)
    if check.score and verdict.reading and verdict.reading.score is None:
        subject.log.warning("no_score", reason="`check.score.pattern` matches nothing in the check's output.")
    return verdict


def _violations(workspace: Workspace, baseline: Baseline) -> str:
    if not (baseline.protected and (violations := workspace.protection.violations(baseline.protected))):
        return ""
    more = f", and {len(violations) - LISTED_FILES:,} more" if len(violations) > LISTED_FILES else ""
    return f"Protected files were changed: {', '.join(map(one_line, violations[:LISTED_FILES]))}{more}."


def _count_tests(subject: Subject, verdict: Verdict, baseline: Baseline) -> tuple[Verdict, Baseline]:
    ran = verdict.reading.ran if verdict.reading else None
    if baseline.trusted:
        return verdict, replace(baseline, tests=ran, with_all_tests=subject.checkpoint)
    if ran is None or baseline.tests is None:
        return verdict, baseline
    if ran >= baseline.tests:
        return verdict, replace(baseline, with_all_tests=subject.checkpoint)
    if verdict.passed and subject.goal.until == "check":
        missing = f"The check passed, but it ran {count(ran, 'test')} where it ran {baseline.tests:,} at the start."
        return replace(verdict, tampering=missing), baseline
    return verdict, baseline
