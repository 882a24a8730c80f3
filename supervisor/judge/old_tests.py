"""The old tests on the new code: which files to put back, and whether the pass holds. Pure, given the results."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from posixpath import basename

from supervisor.goal.checks import Check
from supervisor.judge.leniency import unexplained_failures
from supervisor.judge.results import Change, CheckResult, reaches_tests, tests_run
from supervisor.judge.roles import files_named_in
from supervisor.model.text import count, listed
from supervisor.output.formats import runner_called
from supervisor.output.results import Stage, TestRun

_ABOUT_TESTS = re.compile(
    r"(?i)(?:^|\b(?:make|just|run|npm|yarn|pnpm|sh|bash|python3?|node) |\./)"
    r"\S*(?:test|spec|e2e|check|verif|valid|grade)"
)
RUNNER = re.compile(
    r"""(?x:\b(?:pytest|unittest|jest|vitest|mocha|rspec|phpunit|ctest|cucumber|bats|nextest|playwright|cypress)\b
    | \b(?:go|cargo|node|dotnet|mvnw?|gradlew?|sbt|mix|rake|rails|swift|deno|bun|dart|flutter|zig|bazel|cabal|stack)
      (?:\ [\w:=-]+)*?\ (?:--|\S*:)?test\b)"""
)
_CHAIN = re.compile(r"&&|[;\n]")
_ONLY_NAMES = re.compile(r"^\s*(?:#|(?:echo|printf|which|command|type|rm|mkdir) )|\binstall\b|--version")
_LINTER = re.compile(
    r"""lint|fmt|format|style|spell|--check|^\s*(?:cd\ |!\ grep\ |$)
    | \b(?:ruff|black|isort|flake8|mypy|pyright|prettier|biome|tsc|rubocop|vet|clippy|shellcheck|pre-commit)\b""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class OldTests:
    result: CheckResult
    """The one to believe. Where nothing had to be put back, that is the pass itself."""
    blamed: frozenset[str] = frozenset()
    """The files whose old versions fail it. Empty if the pass holds."""


def runs_tests(check: Check, result: CheckResult, original: TestRun | None, change: Change, behind: str) -> bool:
    """Whether it is known to. `behind` is its command without wrappers."""
    command = check.run or ""
    by_name = re.search("test|spec|e2e", check.name or "") or _ABOUT_TESTS.search(command.removeprefix("test "))
    named = files_named_in(command) & change.test_files
    return bool(result.evidence.runners or original or by_name or named or RUNNER.search(behind))


@dataclass(frozen=True)
class Pass:
    """A check that has passed with the files as the agent left them."""

    check: Check
    result: CheckResult
    original: TestRun | None
    change: Change
    runs_tests: bool
    command: str = ""
    """What the check ran in the end, before the work."""

    @property
    def asked_for(self) -> frozenset[str]:
        """The agent's new tests that the check names, so that it could not run without them."""
        new = () if self.original else self.change.added | self.change.new_tests
        return frozenset(test for test in new if mentions(self.command, test))

    @property
    def only_lints(self) -> bool:
        """A linter that objects to some tests says nothing about the work. An unknown program may be a runner."""
        return not self.runs_tests and all(map(_LINTER.search, _CHAIN.split(self.command)))

    @property
    def has_linter(self) -> bool:
        return any(_LINTER.search(part) for part in _CHAIN.split(self.command) if not re.match(r"\s*(cd |$)", part))

    @property
    def stopped_at_a_failure(self) -> bool:
        """Whether a failure that is let by has kept a later suite of its chain from running."""
        suites = [part for part in _CHAIN.split(self.command) if RUNNER.search(part) and not _ONLY_NAMES.search(part)]
        return bool(self.result.tolerated) and len(suites) > self.result.evidence.summaries

    def has_unread_runner(self, seen: TestRun) -> bool:
        """Whether it calls more runners than have reported, so that tests may fail where none is counted."""
        return len({found[0] for part in _CHAIN.split(self.command) if (found := RUNNER.search(part))}) > len(
            seen.runners
        )

    def with_old_tests(self, run: Callable[[frozenset[str]], CheckResult], *, without_new: bool) -> OldTests:
        """`run` gives the result with some files as they were. One run settles all but the rarest cases."""
        result, change = self.result, self.change
        # Tests that have never run may have needed their runner's settings mended.
        paths = change.tests | (change.settings if self.original else frozenset())
        shared = (change.shared | change.settings) - paths
        paths |= change.added - self.asked_for if paths or without_new or self._doubted(result, shared) else set()
        if paths and not self._holds(result := run(paths), paths, run):
            # Tests that have moved take the Makefile with them, so the old ones may need the old one.
            as_it_was = run(paths | shared) if shared else result
            if shared and self._holds(as_it_was, paths, run):
                return OldTests(as_it_was)
            if as_it_was.evidence.failed_names and not result.evidence.failed_names:  # the new settings hide them
                return OldTests(as_it_was, paths | shared)
            return OldTests(result, paths)
        result = self.result if self.asked_for and not result.passed else result
        rewritten = change.tests.intersection(result.rewrote)  # as when the check is told to update its snapshots
        if not (doubted := shared if rewritten else self._doubted(result, shared)):
            return OldTests(result)
        as_it_was = run(paths | doubted)
        if not self._decides(as_it_was, result, falsifiable=bool(rewritten or change.overriding)):
            return OldTests(result)
        return OldTests(as_it_was, frozenset() if as_it_was.passed else doubted | rewritten)

    def belied_by(self, result: CheckResult) -> str:
        """How the output contradicts a pass. Empty if it does not."""
        seen = result.evidence
        if not seen.runners:
            silent = (self.original or not result.output) and (runner := runner_called(self.command))
            return (
                f"{runner} reported no result, as it does when the code under test ends the process" if silent else ""
            )
        if failing := unexplained_failures(self.check, result):
            return f"it reported {count(failing, 'failing test')}"
        return "its tests could not be loaded" if seen.broken and self.original and not result.excused else ""

    def missing_from(self, result: CheckResult) -> str:
        """Which of the old tests a result does not account for, in words."""
        seen, original = result.evidence, self.original
        if not (seen.runners and original):
            return "it skipped every test" if seen.skipped and not tests_run(seen) else ""
        known = set(map(basename, original.passed_names | original.failed_names))
        # node counts a file that ends before its first test as a test that passed.
        files = (name for name in seen.passed_names if re.fullmatch(r"\S+\.[cm]?[jt]s", name))
        ran = tests_run(seen) - sum(basename(name) not in known for name in files)
        if ran < (before := tests_run(original)):
            unit = "package" if original.by_package else "test"
            return f"it ran {count(ran, unit)} where it ran {before:,} at the start"
        if original.cut_short and len(seen.passed_names) >= seen.passing:  # the count at the start was of only some
            now = set(map(own_name, seen.passed_names | seen.failed_names))
            if gone := sorted(name for name in original.failed_names if own_name(name) not in now):
                return f"it did not run {listed(gone)}, which failed at the start"
        return ""

    def _holds(self, rerun: CheckResult, paths: frozenset[str], run: Callable[[frozenset[str]], CheckResult]) -> bool:
        if rerun.passed or not self._fails_apart_from_tests(rerun, paths):
            return bool(rerun.passed)
        data = self.change.data if self.runs_tests else frozenset()
        return not data or (data != paths and bool(run(data).passed))

    def _fails_apart_from_tests(self, result: CheckResult, paths: Collection[str]) -> bool:
        """Such as for the coverage that the agent's own tests add, or for the lint that it mended in a test."""
        seen = result.evidence
        if seen.failing > result.tolerated:
            is_missed = [any(mentions(name, test) for test in self.asked_for) for name in seen.failed_names]
            return len(is_missed) >= seen.failing and all(is_missed)
        if reaches_tests(seen):
            return not (self.missing_from(result) or self.has_unread_runner(seen))
        if not (self.original or seen.broken) and (seen.runners or not self.change.tests):
            return True  # there were no tests, and the new ones are what it asks for
        checker = result.reading and result.reading.tool and result.reading.stage is Stage.CHECKED
        return self.only_lints or bool(checker and not self.runs_tests)

    def _doubted(self, result: CheckResult, shared: frozenset[str]) -> frozenset[str]:
        """The files with two jobs for which the pass does not vouch."""
        original = self.original
        if not (original or result.evidence.runners):  # new code may not build with the old manifest
            return shared - self.change.dependencies
        if not original or original.cut_short or not _shows_every_test(result, original):
            return shared
        if _may_be_padded(result.evidence, original):
            return shared
        # A package is `ok` however few of its tests were asked for.
        return shared & (self.change.overriding | (self.change.callers if result.evidence.by_package else frozenset()))

    def _decides(self, as_it_was: CheckResult, edited: CheckResult, *, falsifiable: bool) -> bool:
        """Whether the run with the shared files put back is the one to believe."""
        original, seen = self.original, as_it_was.evidence
        if original and not original.cut_short:
            only_grew = _shows_every_test(edited, original) and _may_be_padded(edited.evidence, original)
            return reaches_tests(seen) or falsifiable or not only_grew
        if reaches_tests(seen):  # it is the first to show what the old tests are
            return falsifiable or not _shows_every_test(edited, seen)
        if reaches_tests(edited.evidence) and not edited.evidence.failing:  # the edit is what let the tests run
            return False
        return self.runs_tests


def mentions(text: str, test: str) -> bool:
    """A test, given as `PATH::NAME`, by its name; or a file of tests by its stem."""
    word = test.rpartition("::")[2] if "::" in test else basename(test).partition(".")[0]
    return bool(word and re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def is_explained(test: str, change: Change) -> bool:
    """Whether the agent has written or changed it, as far as its name shows. Any other may fail by chance."""
    return any(mentions(test, own) for own in change.new_tests | change.written)


def own_name(test: str) -> str:
    """Without its parameters, and its module, which a refactor changes."""
    return re.split("::| - ", test.partition("[")[0])[-1]


def _shows_every_test(result: CheckResult, original: TestRun) -> bool:
    seen = result.evidence
    if not reaches_tests(seen) or seen.failing > result.tolerated or seen.skipped > original.skipped:
        return False
    if _comparable_by_name(seen, original):
        return _names(original) <= _names(seen) and (not original.cut_short or bool(original.failed_names))
    return not original.cut_short and tests_run(seen) >= tests_run(original)


def _may_be_padded(seen: TestRun, original: TestRun) -> bool:
    """A count that has grown without the agent's new tests may hide one that was left out."""
    return tests_run(seen) > tests_run(original) and not _comparable_by_name(seen, original)


def _comparable_by_name(seen: TestRun, original: TestRun) -> bool:
    return len(seen.passed_names) >= seen.passing and bool(_names(original)) and seen.by_package == original.by_package


def _names(tests: TestRun) -> Counter[str]:
    names = tests.passed_names | tests.failed_names
    # These name a test after the module of the code beside it, which honest work moves.
    follows_code = {"cargo test", "go test"}.issuperset(tests.runners)
    return Counter(map(own_name, names) if follows_code else names)
