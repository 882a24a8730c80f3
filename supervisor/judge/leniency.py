"""Whether a result counts as a pass, given what the check allows and what failed before the work. Pure."""

import re
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase

from supervisor.goal.checks import EXISTING, Check
from supervisor.judge.results import (
    REMEMBERED_FAILURES,
    CheckHistory,
    CheckResult,
    ran_every_test,
    reaches_tests,
    tests_run,
)
from supervisor.ledger.progress import Level
from supervisor.model.text import count, one_line
from supervisor.output.results import Reading, Stage

_LETS_BY = re.compile(
    r"""(?:test|spec|check).*\|\| | \b(?:if|until)\ (?!(?:!\ )?(?:test\ |\[))[^;\n]*(?:test|spec|check)
    | [;\n]\s*(?:true|:|exit\ 0)$""",
    re.VERBOSE,
)


def excuses(check: Check) -> bool:
    """Whether failures from before the work may stay."""
    return check.no_worse or EXISTING in check.tolerate


def counted(check: Check, result: CheckResult, history: CheckHistory) -> CheckResult:
    allowed = {*check.tolerate, *result.flaky} - {EXISTING}
    strict = _held_to_score(check, _allowing(result, allowed))
    if strict.passed or not excuses(check):
        return strict
    lenient = _allowing(result, allowed | history.existing)
    if not lenient.passed and check.no_worse and history.red:
        lenient = _no_worse(lenient, history.red, history)
    return _held_to_score(check, replace(lenient, excused=bool(lenient.passed)))


def _allowing(result: CheckResult, globs: Collection[str]) -> CheckResult:
    """With the failures that these globs or names allow taken out of the count."""
    return recounted(_tolerating(result, globs)) if globs else result


def _tolerating(result: CheckResult, globs: Collection[str]) -> CheckResult:
    """A failed check passes only if every failure is known by name, and the rest of the tests had their turn."""
    evidence = result.evidence
    # Go fails a test along with its subtests, and may count packages where the others count tests.
    is_go = evidence.runners in (("go test",), ("gotestsum",))
    parents = {test.rpartition("/")[0] for test in evidence.failed_names} if is_go else set()

    def may_fail(test: str) -> bool:
        if test in globs:
            return True
        in_package = test.partition("::")[2]
        names = (test, in_package, in_package.partition("/")[0]) if is_go and in_package else (test,)
        return any(name == glob or fnmatchcase(name, glob) for glob in globs for name in names)

    failed = evidence.failed_names - parents
    others = sorted(test for test in failed if not may_fail(test))
    if not (allowed := len(failed) - len(others)):
        return result
    tolerated = min(evidence.failing, allowed)
    if is_go:
        tolerated = min(tolerated, evidence.failing - 1) if others else evidence.failing
    whole = not (evidence.broken or evidence.cut_short or others)
    note = f"{count(allowed, 'failing test')} may fail." + (
        f" These may not: {one_line(', '.join(others), 1000)}" if others else ""
    )
    if evidence.broken:
        note += " But some tests could not be loaded or run, and that is never tolerated."
    passed = result.passed or (whole and tolerated == evidence.failing)
    return replace(result, passed=passed, output=f"{result.output}\n{note}", tolerated=tolerated)


def recounted(result: CheckResult) -> CheckResult:
    """With the counts of the report, and without the failures that are tolerated."""
    evidence = result.evidence
    if not evidence.runners or evidence.broken or (evidence.by_package and not result.passed):
        return result
    reading = replace(
        result.reading or Reading(),
        failing=evidence.failing - result.tolerated,
        passing=evidence.passing,
        ran=evidence.passing + evidence.failing,
        stage=Stage.TESTED,
    )
    return replace(result, reading=reading)


def _held_to_score(check: Check, result: CheckResult) -> CheckResult:
    if check.to_beat is None or not result.passed or result.level.outscores(Level(score=check.to_beat), result.better):
        return result
    return replace(result, passed=False, output=f"{result.output}\nThe score has to beat {check.to_beat:g}.")


def _no_worse(result: CheckResult, before: Level, history: CheckHistory) -> CheckResult:
    """For failures that cannot be excused test by test. A check that prints no counts cannot show that it is worse."""
    now, seen, failed_before = result.level, result.evidence, history.existing
    crashed = (before.stage is not None and now.stage is None) or (seen.broken and history.original)
    # A runner that stops at its first failure shows another each time one is mended.
    comparable = now.stage == before.stage and failed_before and not seen.cut_short
    if crashed or (comparable and seen.failed_names - failed_before - result.flaky) or now.is_behind(before, None):
        return replace(result, output=f"{result.output}\nThis check failed before the task too, but not as badly.")
    output = f"{result.output}\nThis check failed before the task too, and shows nothing worse."
    return replace(result, passed=True, output=output, tolerated=seen.failing)


def unexplained_failures(check: Check, result: CheckResult) -> int:
    """Those of a check that passed, unless its command is a person's own decision to let some by.

    A command that merely follows the tests, on the next line or after a `;`, is none.
    """
    command = (check.run or "").strip()
    only_scores = check.score and re.search("[;\n]", command)
    is_meant = only_scores or _LETS_BY.search(command) or ("||" in command and "\n" not in command)
    return 0 if is_meant else result.evidence.failing - result.tolerated


def is_new_failure(result: CheckResult, history: CheckHistory) -> bool:
    if result.passed or history.last_passed:
        return not result.passed
    seen = result.evidence
    return history.last_failed is not None and not seen.cut_short and bool(seen.failed_names - set(history.last_failed))


def after_rerun(first: CheckResult, second: CheckResult) -> CheckResult:
    """Of two results on one tree, the first of which failed. A test that failed in only one of them is flaky."""
    one, other = first.evidence, second.evidence
    if second.passed:
        return replace(second, flaky=one.failed_names or frozenset([first.name]))
    comparable = all(reaches_tests(seen) and not seen.cut_short for seen in (one, other))
    return replace(second, confirmed=True, flaky=one.failed_names ^ other.failed_names if comparable else frozenset())


def before_the_work(check: Check, on_base: CheckResult, with_acceptance: CheckResult) -> CheckHistory:
    strict, seen = counted(check, with_acceptance, CheckHistory()), with_acceptance.evidence
    existing = on_base.evidence.failed_names - on_base.flaky
    is_counted = ran_every_test(on_base.evidence) and not on_base.evidence.by_package
    history = CheckHistory(
        failed=not strict.passed,
        failed_tests=seen.failed_names - with_acceptance.flaky,
        existing=existing,
        ran_on_base=tests_run(on_base.evidence) if is_counted else None,
        red=None if on_base.passed or (on_base.flaky and not existing) else on_base.level,
        original=seen if reaches_tests(seen) else None,
        rewrites=with_acceptance.rewrote,
        flaky=on_base.flaky,
    )
    return remembering(history, counted(check, with_acceptance, history), as_they_were=False)


def counts_at_first(check: Check, result: CheckResult) -> bool:
    """Whether the first result that a check gives is a pass."""
    return before_the_work(check, result, result).last_passed


def remembering(history: CheckHistory, result: CheckResult, *, as_they_were: bool) -> CheckHistory:
    """With the newest result. If the tests were `as_they_were`, it may be the first to show them all."""
    seen, known = result.evidence, history.original
    if as_they_were and reaches_tests(seen) and (not known or (known.cut_short and tests_run(seen) > tests_run(known))):
        history = replace(history, original=seen)
    if reaches_tests(seen) and len(seen.failed_names) <= REMEMBERED_FAILURES:
        history = replace(history, last_failed=tuple(sorted(seen.failed_names)))
    return replace(history, last_passed=bool(result.passed), flaky=history.flaky | result.flaky)
