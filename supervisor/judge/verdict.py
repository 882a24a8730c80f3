"""From results to a verdict and its evidence. Pure.

               the old tests            the new tests
the old code   `Results.before`         `Results.on_old_code`
the new code   `Results.old_tests`      `Results.passed`
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from supervisor.judge.old_tests import OldTests, Pass, is_explained, mentions
from supervisor.judge.results import Change, CheckHistory, CheckResult, ran_every_test, tests_run
from supervisor.judge.roles import files_named_in, is_code
from supervisor.model.evidence import Evidence, Grade, evidence
from supervisor.model.text import count, listed
from supervisor.output.excerpts import excerpt


@dataclass(frozen=True)
class Undo:
    """Files to put back as a tree has them."""

    checkpoint: str
    paths: tuple[str, ...] | None = None
    """None for all of them."""
    only_tests: bool = False
    """A source file that holds its own tests keeps its code."""


@dataclass(frozen=True)
class Swap:
    """For the length of one check, some test files are not as the agent left them. Stored first, in case of a crash."""

    saved: str
    standing_in: str | None
    """None for a review of format 0002, whose every change goes."""
    paths: tuple[str, ...]


@dataclass(frozen=True)
class Verdict:
    results: tuple[CheckResult, ...] = ()
    tampering: str = ""
    """Why the results cannot be believed."""
    undo: Undo | None = None
    """What would undo the tampering."""
    objection: str = ""
    """Why work that passes its checks goes back to its agent all the same."""
    evidence: Evidence | None = None
    """Once a pass would end the run. With tampering, it names the tests."""
    notes: tuple[str, ...] = field(default=())
    """What else a person should know of the work."""

    @property
    def passed(self) -> bool | None:
        """None when no check ran, or when none failed and some have not run."""
        outcomes = {result.passed for result in self.results}
        return False if False in outcomes else True if outcomes == {True} else None

    @property
    def output(self) -> str:
        """Of the checks that failed or, if none did, of all."""
        shown = [result for result in self.results if result.passed is (self.passed is not False)]
        if len(self.results) == 1:
            return self.results[0].output
        return "\n\n".join(f"[{r.name}: {'passed' if r.passed else 'failed'}]\n{r.output}".strip() for r in shown)

    @property
    def failure(self) -> str:
        return self.output if self.passed is False else self.objection


@dataclass(frozen=True)
class Results:
    """The four results of one check."""

    before: CheckHistory
    passed: Pass
    old_tests: OldTests
    on_old_code: CheckResult | None = None
    loosened: frozenset[str] = frozenset()
    """A linter of the check passes only with the agent's edit of these files."""

    @property
    def name(self) -> str:
        return self.passed.result.name

    @property
    def flaky(self) -> frozenset[str]:
        results = (self.passed.result, self.old_tests.result, self.on_old_code)
        return self.before.flaky.union(*(result.flaky for result in results if result))


def tampering_in(results: Results, title: str) -> str:
    """Where the old tests decide: why this pass does not hold."""
    passed, old = results.passed, results.old_tests
    if old.blamed:
        reason = f"{title} passed, but fails with these files as they were: {listed(sorted(old.blamed))}."
        return f"{reason}\n{excerpt(old.result.output, 1500)}"
    missing = passed.belied_by(old.result) or passed.missing_from(old.result)
    return missing and f"{title} passed, but {missing}."


def evidence_of(checks: Sequence[Results], change: Change) -> Evidence:
    """The grade that the tests alone give. A reviewer's approval raises `unproved` to `reviewed`."""
    broken = [test for results in checks for test in _broken(results)]
    removed = change.removed_tests or [test for results in checks for test in _no_longer_run(results)]
    yours = [test for results in checks if not _marks_its_own_work(results, change) for test in _mended(results)]
    agents = [test for results in checks for test in _needing_the_change(results, change)]
    if broken or removed or not (yours or agents):
        return evidence(Grade.UNPROVED, [*yours, *agents], broken, removed)
    return evidence(Grade.PROVED, yours) if yours else evidence(Grade.TESTED, agents)


def about_flaky(tests: Iterable[str]) -> tuple[str, ...]:
    """The note that names them, if there are any."""
    names = sorted(set(tests))
    return (f"Flaky, and so neither proof nor fault: {listed(names)}.",) if names else ()


def not_run(checks: Sequence[Results]) -> list[str]:
    """The checks that were excused without having run their tests. Tests that did not run vouch for nothing."""
    passes = [results.passed for results in checks if results.passed.check.no_worse]
    another_ran = any(ran_every_test(passed.result.evidence) for passed in passes)
    excused = [
        passed.result.name
        for passed in passes
        if passed.result.excused and not ran_every_test(passed.result.evidence)
        if passed.runs_tests or not another_ran
    ]
    return sorted({*excused, *(results.name for results in checks if results.passed.stopped_at_a_failure)})


def _broken(results: Results) -> list[str]:
    """An old test that passes only as the agent has rewritten it, whether or not it passed before."""
    old = results.old_tests
    names = old.result.evidence.failed_names - results.passed.result.evidence.failed_names - results.flaky
    return (sorted(names) or [results.name]) if old.blamed else [results.name] * bool(results.loosened)


def _no_longer_run(results: Results) -> list[str]:
    passed, old, change = results.passed, results.old_tests.result, results.passed.change
    if (missing := passed.missing_from(passed.result)) and passed.original:
        gone = passed.original.passed_names - passed.result.evidence.passed_names
        return sorted(gone) or [f"{results.name}: {missing}"]
    skipped = passed.result.evidence.skipped - old.evidence.skipped
    is_hidden = skipped > 0 and (change.skipping if change.new_tests else change.tests) and ran_every_test(old.evidence)
    return [f"{results.name}: {count(skipped, 'more test')} skipped"] if is_hidden else []


def _marks_its_own_work(results: Results, change: Change) -> bool:
    """A script of the agent's is tested by what is asked of its output, and not by its own exit code or score."""
    command = results.passed.command
    if results.passed.check.score and change.callers:
        return True
    return bool(files_named_in(command) & change.new_callers) and not re.search(r"[|&;<>$\n]", command)


def _mended(results: Results) -> list[str]:
    """Your tests that failed before, and pass now as you wrote them."""
    before, old = results.before, results.old_tests.result
    if results.old_tests.blamed or not before.failed or results.passed.asked_for:
        return []
    is_green = old.passed and not old.excused
    if not before.failed_tests:
        return [results.name] if is_green and _is_a_test_of_yours(results) else []
    names = before.failed_tests - old.evidence.failed_names - results.flaky
    if before.ran_on_base is not None and tests_run(old.evidence) <= before.ran_on_base:
        names &= before.existing  # an acceptance test that loads at last may still be skipped, or left out
    return sorted(names) if is_green or ran_every_test(old.evidence) else []


def _is_a_test_of_yours(results: Results) -> bool:
    """Of a check that failed before, and named no test."""
    before, passed, change = results.before, results.passed, results.passed.change
    has_counts = bool(results.old_tests.result.evidence.runners)
    if results.name in results.flaky:
        return False
    if passed.check.no_worse and before.red:  # any task may mend the plan's lint, which says nothing of that task
        return passed.runs_tests and not has_counts
    # Tests that the agent has written into source files cannot be taken out, and may be the only ones.
    stayed = (change.inline | {test.partition("::")[0] for test in change.new_tests}) & (change.code - change.tests)
    return not (stayed and has_counts and not before.original)


def _needing_the_change(results: Results, change: Change) -> list[str]:
    """The agent's tests that fail on the old code. One that cannot be collected or compiled there has failed."""
    old, new = results.on_old_code, results.passed.result
    if old is None or (new.excused and not ran_every_test(new.evidence)):
        return []
    seen, ran = old.evidence, new.evidence
    failed = seen.failed_names - ran.failed_names - results.flaky
    if failed and not seen.broken:
        return sorted(test for test in failed if old.confirmed or is_explained(test, change))
    all_ran = ran_every_test(seen) and seen.failing <= ran.failing and not results.passed.has_unread_runner(seen)
    if all_ran or (old.passed and (new.excused or not old.excused)):
        # Whatever else has failed, no test has. But those inside new code were not there to be run.
        return _written_in(change.inline, change) if tests_run(seen) < tests_run(ran) else []
    named = {path for path in change.written if mentions(" ".join(failed) or old.output, path)}
    if ran.runners and not (seen.runners or seen.broken or named) and old.reading:
        return []  # something before the tests objects, and not to them
    return _written_in(named, change) or _written_in(change.written, change)


def _written_in(paths: Collection[str], change: Change) -> list[str]:
    """The new tests in these files or, if their source shows none, the files, and data only where there is no code."""
    tests = [test for test in change.new_tests if test.partition("::")[0] in paths]
    return sorted(tests or [*filter(is_code, paths)] or paths)
