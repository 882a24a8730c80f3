"""Running a goal's checks in their order, with every guard against a false pass."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from supervisor.git.trees import CheckpointError
from supervisor.goal.checks import Check
from supervisor.judge import protected
from supervisor.judge.commands import output_file_of, run_check
from supervisor.judge.no_worse import excused, level_of
from supervisor.judge.originals import (
    Tampering,
    Touched,
    hold_to_originals,
    reaches_tests,
    shortfall,
    touched_since,
    unexplained_failures,
)
from supervisor.judge.review import review
from supervisor.judge.subject import Judge, Subject
from supervisor.judge.verdict import REMEMBERED_FAILURES, Baseline, CheckHistory, CheckResult, Undo, Verdict
from supervisor.model.text import count


@dataclass(frozen=True)
class Verified:
    verdict: Verdict
    baseline: Baseline
    history: Mapping[str, CheckHistory]
    touched: Touched


def verify(subject: Subject, baseline: Baseline) -> Verified:
    """`baseline` is what `protected.before_check` gave."""
    if refused := _protection_broken(subject, baseline, Verdict()):
        return refused
    checks = subject.goal.checks
    results = {check.name: CheckResult(check.name or "") for check in checks}

    def all_pass(judge: Judge, *turn: Check) -> bool:
        results.update((check.name, _judged(subject, check, judge, trusted=baseline.trusted)) for check in turn)
        return all(results[check.name].passed for check in turn)

    commands = [check for check in checks if check.run]
    passed = all(all_pass(_command, *(check for check in commands if check.final is final)) for final in (False, True))
    baseline = protected.after_check(subject.workspace, baseline)
    if refused := _protection_broken(subject, baseline, Verdict(tuple(results.values()))):
        return refused
    originals = None if baseline.trusted else baseline.originals or subject.start
    touched, tampering = _touched(subject, originals), None
    if passed and commands and originals and subject.deciding and subject.goal.tests == "original":
        whole = replace(subject, workspace=subject.workspace.with_nothing_hidden())
        # What differs between the two views of the same moment is what a new ignore rule hides.
        checked = subject.workspace.checkpoints.take()
        touched = touched.joined(touched_since(whole, checked, whole.workspace.checkpoints.take()))
        if touched.shared and subject.checkpoint:  # an edit may have had the check rewrite a snapshot or a lock file
            by_the_check = touched_since(subject, subject.checkpoint, checked)
            touched = touched.joined(Touched(tests=by_the_check.tests, shared=by_the_check.shared))
        tampering = hold_to_originals(whole, [(check, results[check.name]) for check in commands], originals, touched)
    if passed and not tampering:
        all_pass(review, *(check for check in checks if check.review))
    verdict = Verdict(tuple(results.values()))
    if tampering and originals:
        verdict = replace(verdict, tampering=tampering.reason, undo=_undo(subject, baseline, originals, tampering))
    history = {
        result.name: _remembered(subject, check, result, trusted=baseline.trusted, sound=not (touched or tampering))
        for check, result in zip(checks, verdict.results, strict=True)
    }
    return Verified(verdict, _moved_on(subject, baseline, verdict), history, touched)


def _judged(subject: Subject, check: Check, judge: Judge, *, trusted: bool) -> CheckResult:
    named = {"check": check.name} if len(subject.goal.checks) > 1 or check.name != "check" else {}
    subject.log.info("check_started", **named)
    result = judge(subject, check)
    if result.passed and (failing := unexplained_failures(check, result)):
        remark = f"The check exited with code 0, but it reported {count(failing, 'failing test')}."
        if trusted:
            subject.log.warning("check_hides_failures", reason=remark)
        elif subject.goal.tests == "editable":
            result = replace(result, passed=False, output=f"{result.output}\n{remark}")
    if result.passed and check.no_fewer_tests and subject.goal.tests == "editable" and not trusted:
        result = _with_every_test(check, result, subject.history_of(check))
    figures = {name: getattr(result.reading, name, None) for name in ("failing", "passing", "score")}
    verdict = {True: "passed", False: "failed", None: "not run"}[result.passed]
    subject.log.info("check_ended", verdict=verdict, **named, **figures, tolerated=result.tolerated or None)
    if check.score and result.reading and result.reading.score is None:
        subject.log.warning("no_score", reason="`check.score.pattern` matches nothing in the check's output.")
    return result


def _with_every_test(check: Check, result: CheckResult, history: CheckHistory) -> CheckResult:
    if not (missing := shortfall(check, result, history.original)):
        return result
    remark = f"The check passed, but {missing}. Put the tests back. If the task needs them gone, say so after BLOCKED:"
    return replace(result, passed=False, output=f"{result.output}\n{remark}")


def _command(subject: Subject, check: Check) -> CheckResult:
    history = subject.history_of(check)
    existing = history.existing

    def run() -> CheckResult:
        result = run_check(
            subject.executor,
            check,
            subject.stop,
            untouched=subject.goal.until == "check" and subject.checkpoint is None,
            existing=(existing or ()) if subject.in_iteration else existing,
            output_file=output_file_of(subject.workspace, check.name or ""),
        )
        return excused(check, result, history, first=existing is None and not subject.in_iteration)

    result = run()
    if result.passed and check.passes == 1 and subject.failed_before():
        subject.log.info("checking_again", reason="it failed before on the same files")
        result = run()
    for _ in range(check.passes - 1):
        result = run() if result.passed else result
    return result


def _touched(subject: Subject, originals: str | None) -> Touched:
    try:
        return touched_since(subject, originals, subject.checkpoint) if originals and subject.checkpoint else Touched()
    except CheckpointError as error:
        if subject.goal.tests == "original" and any(past.original for past in subject.history.values()):
            remedy = "Look the tests over, then resume and accept the changes."
            raise CheckpointError(f"{error} It held the original tests. {remedy}") from error
        return Touched()


def _remembered(subject: Subject, check: Check, result: CheckResult, *, trusted: bool, sound: bool) -> CheckHistory:
    history, seen = subject.history_of(check), result.evidence
    if result.reviewed:
        return replace(history, review=result.output, reviewed=result.reviewed)
    if result.passed is None:
        return history
    if history.existing is None:
        history = replace(history, existing=frozenset() if subject.in_iteration else seen.failed_names)
        history = replace(history, red=level_of(result) if result.excused else None)
    # A runner that stopped at its first failure has shown only some of the tests, and a later check may show more.
    known = history.original
    shows_more = not known or (known.cut_short and seen.passing + seen.failing > known.passing + known.failing)
    if trusted or (shows_more and sound and reaches_tests(seen)):
        history = replace(history, original=seen if reaches_tests(seen) else None)
    listable = reaches_tests(seen) and len(seen.failed_names) <= REMEMBERED_FAILURES
    return replace(history, last_failed=tuple(sorted(seen.failed_names)) if listable else history.last_failed)


def _moved_on(subject: Subject, baseline: Baseline, verdict: Verdict) -> Baseline:
    now = subject.checkpoint
    if baseline.trusted:
        baseline = replace(baseline, originals=now, with_all_tests=now)
    elif not verdict.tampering and all(
        reaches_tests(result.evidence)
        and not shortfall(check, replace(result, tolerated=result.evidence.failing), known)
        for check, result in zip(subject.goal.checks, verdict.results, strict=True)
        if (known := subject.history_of(check).original)
    ):
        baseline = replace(baseline, with_all_tests=now)
    return replace(baseline, trusted=False, untampered=now, undo=verdict.undo)


def _undo(subject: Subject, baseline: Baseline, originals: str, tampering: Tampering) -> Undo:
    """If no file explains it, any that has changed since all the tests last ran may."""
    if tampering.paths:
        return Undo(originals, tuple(sorted(tampering.paths)), only_tests=True)
    sound = baseline.with_all_tests or originals
    return Undo(sound, tuple(subject.workspace.checkpoints.changed(sound, subject.checkpoint or sound)))


def _protection_broken(subject: Subject, baseline: Baseline, verdict: Verdict) -> Verified | None:
    workspace = subject.workspace
    if not (reason := protected.violations(workspace, baseline)):
        return None
    undo = None
    if sound := baseline.untampered or subject.start:
        changed = workspace.checkpoints.changed(sound, workspace.checkpoints.take())
        undo = Undo(sound, tuple(filter(workspace.protection.covers, changed)))
    return Verified(
        replace(verdict, tampering=reason, undo=undo), replace(baseline, undo=undo), subject.history, Touched()
    )
