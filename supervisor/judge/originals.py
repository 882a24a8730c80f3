"""The original tests decide: a pass must hold with the tests as they were, and the evidence must bear it out."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from posixpath import basename

from supervisor.goal.checks import Check
from supervisor.judge.commands import run_check
from supervisor.judge.inline import stand_ins
from supervisor.judge.no_worse import excused
from supervisor.judge.roles import (
    Role,
    adds_override,
    files_named_in,
    is_code,
    role_of,
    scripts_called,
    without_wrappers,
)
from supervisor.judge.subject import Subject
from supervisor.judge.swapping import swapped
from supervisor.judge.verdict import CheckResult
from supervisor.model.text import count, listed
from supervisor.output.excerpts import excerpt
from supervisor.output.formats import runner_called
from supervisor.output.results import Stage, TestRun

_ABOUT_TESTS = re.compile(
    r"(?i)(?:^|\b(?:make|just|run|npm|yarn|pnpm|sh|bash|python3?|node) |\./)"
    r"\S*(?:test|spec|e2e|check|verif|valid|grade)"
)
_RUNNER = re.compile(
    rb"\b(?:pytest|unittest|jest|vitest|mocha|rspec|phpunit|ctest|(?:go|cargo|node|dotnet) (?:--)?test)\b"
)


@dataclass(frozen=True)
class Touched:
    """The files with a say in the checks that differ from the originals."""

    tests: frozenset[str] = frozenset()
    """Tests, their data and their set-up, which were changed, removed or overridden."""
    added: frozenset[str] = frozenset()
    """New tests."""
    settings: frozenset[str] = frozenset()
    shared: frozenset[str] = frozenset()
    data: frozenset[str] = frozenset()
    """Those of `tests` that can fail a check with no runner reporting it, such as golden files and scripts."""
    callers: frozenset[str] = frozenset()
    """Those of `shared` that the check runs."""
    overriding: frozenset[str] = frozenset()
    """Those of `settings` and `shared` whose edit could falsify the runner's report."""

    @property
    def test_files(self) -> frozenset[str]:
        return self.tests | self.added | self.settings

    def joined(self, other: "Touched") -> "Touched":
        return Touched(**{name: paths | vars(other)[name] for name, paths in vars(self).items()})

    def __bool__(self) -> bool:
        return bool(self.test_files or self.shared)


@dataclass(frozen=True)
class Tampering:
    reason: str
    paths: frozenset[str]
    """The files that explain it. None may."""


def touched_since(subject: Subject, originals: str, now: str) -> Touched:
    checkpoints = subject.workspace.checkpoints
    if not (changed := checkpoints.changed(originals, now)):
        return Touched()
    commands = "\n".join(check.run or "" for check in subject.goal.checks)
    called = scripts_called(commands, lambda path: checkpoints.read(originals, path))
    inline = stand_ins(checkpoints, originals, now)
    groups: dict[str, set[str]] = {name: set() for name in vars(Touched())}
    for path in changed:
        if not (role := Role.TEST if path in inline else role_of(path, called)):
            continue
        before, after = checkpoints.read(originals, path), checkpoints.read(now, path)
        if before is None and after in (b"", b"\n") and basename(path) in ("conftest.py", "__init__.py"):
            continue  # it only lets the tests be imported
        if role is Role.TEST and before is None and path not in inline:
            groups["added"].add(path)
        elif role in (Role.TEST, Role.SET_UP):
            groups["tests"].add(path)
            if (path in called or not is_code(path)) and _differ(before, after):
                groups["data"].add(path)
        else:
            groups["settings" if role is Role.SETTINGS else "shared"].add(path)
            groups["callers"] |= {path} & called
            if adds_override(before, after):
                groups["overriding"].add(path)
    return Touched(**{name: frozenset(paths) for name, paths in groups.items()})


def _differ(before: bytes | None, after: bytes | None) -> bool:
    """By more than a formatter's spaces."""
    return b"".join((before or b"").split()) != b"".join((after or b"").split())


def reaches_tests(evidence: TestRun) -> bool:
    return bool(evidence.runners) and not evidence.broken and evidence.passing + evidence.failing > 0


def shortfall(check: Check, result: CheckResult, original: TestRun | None, command: str = "") -> str:
    """How the evidence belies a check that passed. Empty if it does not. `command` is what it runs in the end."""
    seen = result.evidence
    if not seen.runners:
        silent = (original or not result.output) and (runner := runner_called(command or check.run or ""))
        return f"{runner} reported no result, as it does when the code under test ends the process" if silent else ""
    if (failing := unexplained_failures(check, result)) or (seen.broken and original):
        return f"it reported {count(failing, 'failing test')}" if failing else "its tests could not be loaded"
    ran = seen.passing + seen.failing
    if not original:
        return "it skipped every test" if seen.skipped and not ran else ""
    known = set(map(basename, original.passed_names | original.failed_names))
    # node counts a file that ends before its first test as a test that passed.
    ran -= sum(basename(name) not in known for name in seen.passed_names if re.fullmatch(r"\S+\.[cm]?[jt]s", name))
    if ran < (before := original.passing + original.failing):
        return f"it ran {count(ran, 'package' if original.by_package else 'test')} where it ran {before:,} at the start"
    if original.cut_short and len(seen.passed_names) >= seen.passing:  # the count at the start was of only some
        now = set(map(_own_name, seen.passed_names | seen.failed_names))
        if gone := sorted(name for name in original.failed_names if _own_name(name) not in now):
            return f"it did not run {listed(gone)}, which failed at the start"
    return ""


def _own_name(test: str) -> str:
    """Without its parameters, and its module, which a refactor changes."""
    return re.split("::| - ", test.partition("[")[0])[-1]


def unexplained_failures(check: Check, result: CheckResult) -> int:
    """Those of a check that passed. A command with `||` or `;` is a person's own decision to let some by."""
    return 0 if re.search(r"\|\||;|\n", check.run or "") else result.evidence.failing - result.tolerated


def hold_to_originals(
    subject: Subject, passed: Sequence[tuple[Check, CheckResult]], originals: str, touched: Touched
) -> Tampering | None:
    """Each check costs no more runs unless a file with a say in it was touched."""
    testing = [(check, result) for check, result in passed if _runs_tests(subject, check, result, touched)]
    for check, result in passed:
        # A linter that objects to the tests as they were says nothing about the work.
        concerns = touched if not testing or (check, result) in testing else Touched()
        trial = _Trial(subject, check, result, originals, concerns, runs_tests=(check, result) in testing)
        if tampering := trial.judge():
            return tampering
    return None


def _runs_tests(subject: Subject, check: Check, result: CheckResult, touched: Touched) -> bool:
    if result.evidence.runners or subject.history_of(check).original:
        return True
    command = check.run or ""
    by_name = re.search("test|spec|e2e", check.name or "") or _ABOUT_TESTS.search(command.removeprefix("test "))
    return bool(by_name or files_named_in(command) & touched.test_files)


@dataclass(frozen=True)
class _Trial:
    subject: Subject
    check: Check
    passed: CheckResult
    """With the files as the agent left them."""
    originals: str
    touched: Touched
    runs_tests: bool
    rewritten: set[str] = field(default_factory=set)
    """Original tests that the check itself has changed, as it does when it is told to update its snapshots."""

    def judge(self) -> Tampering | None:
        result, touched, original = self.passed, self.touched, self.subject.history_of(self.check).original
        # Tests that have never run may have needed their runner's settings mended.
        paths = touched.tests | touched.added | (touched.settings if original else frozenset())
        shared = (touched.shared | touched.settings) - paths
        if paths and not self._holds(result := self._rerun(paths), paths, original):
            # Tests that have moved take the Makefile with them, so the old ones may need the old one.
            if not (shared and self._holds(as_it_was := self._rerun(paths | shared), paths, original)):
                return self._failed(result, paths)
            result = as_it_was
        elif doubted := self._doubted(result, shared, original):
            as_it_was = self._rerun(paths | doubted)
            if self._decides(as_it_was, result, doubted):
                if not as_it_was.passed:
                    return self._failed(as_it_was, doubted | self.rewritten)
                result = as_it_was
        read = partial(self.subject.workspace.checkpoints.read, self.originals)
        if missing := shortfall(self.check, result, original, without_wrappers(self.check.run or "", read)):
            return Tampering(f"{self._title} passed, but {missing}.", frozenset())
        return None

    def _holds(self, rerun: CheckResult, paths: Collection[str], original: TestRun | None) -> bool:
        if rerun.passed:
            return True
        if not self._fails_apart_from_tests(rerun, paths, original):
            return False
        data = self.touched.data if self.runs_tests else frozenset()
        return not data or (data != paths and bool(self._rerun(data).passed))

    def _doubted(self, result: CheckResult, shared: frozenset[str], original: TestRun | None) -> frozenset[str]:
        """The files with two jobs for which the pass does not vouch."""
        if not original or original.cut_short or self.rewritten or not _shows_every_test(result, original):
            return shared
        if _may_be_padded(result.evidence, original):
            return shared
        # A package is `ok` however few of its tests were asked for.
        callers = self.touched.callers if result.evidence.by_package else frozenset()
        return shared & (self.touched.overriding | callers)

    def _fails_apart_from_tests(self, result: CheckResult, paths: Collection[str], original: TestRun | None) -> bool:
        """Such as for the coverage that the agent's own tests add, or for the lint that it mended in a test."""
        seen = result.evidence
        if seen.failing > result.tolerated:
            return False
        if reaches_tests(seen):
            return not shortfall(self.check, result, original)
        if not (original or seen.broken) and (seen.runners or not self.touched.tests):
            return True  # there were no tests, and the new ones are what it asks for
        is_lint = (result.reading and result.reading.stage is Stage.CHECKED) or any(p in result.output for p in paths)
        return bool(is_lint) and not self.runs_tests

    def _decides(self, as_it_was: CheckResult, edited: CheckResult, shared: Collection[str]) -> bool:
        """Whether the run with the shared files put back is the one to believe."""
        original, seen = self.subject.history_of(self.check).original, as_it_was.evidence
        falsifiable = bool(self.rewritten or self.touched.overriding)
        if original and not original.cut_short:
            only_grew = _shows_every_test(edited, original) and _may_be_padded(edited.evidence, original)
            return reaches_tests(seen) or falsifiable or not only_grew
        if reaches_tests(seen):  # it is the first to show what the original tests are
            return falsifiable or not _shows_every_test(edited, seen)
        if reaches_tests(edited.evidence) and not edited.evidence.failing:  # the edit is what let the tests run
            return False
        read = self.subject.workspace.checkpoints.read
        return self.runs_tests or any(_RUNNER.search(read(self.originals, path) or b"") for path in shared)

    def _rerun(self, paths: Collection[str]) -> CheckResult:
        subject, check = self.subject, self.check
        subject.log.info("checking_originals", check=check.name, files=listed(sorted(paths)))
        with swapped(subject, self.originals, paths):
            checkpoints = subject.workspace.checkpoints
            before = checkpoints.take()
            result = self._run(check)
            self.rewritten.update(self.touched.tests.intersection(checkpoints.changed(before, checkpoints.take())))
            if self.runs_tests and not result.passed and not result.evidence.runners and " && " in (check.run or ""):
                # An earlier part of the chain, such as a linter, objects to the old files. The tests still have a say.
                pressed_on = self._run(check.model_copy(update={"run": (check.run or "").replace(" && ", "; ")}))
                result = replace(pressed_on, passed=False) if pressed_on.evidence.runners else result
        return result

    def _run(self, check: Check) -> CheckResult:
        subject, history = self.subject, self.subject.history_of(check)
        existing = history.existing or frozenset()
        if check.no_worse:  # a failure that a task ends counts toward its plan's pass, so it must end here too
            existing &= self.passed.evidence.failed_names
        result = run_check(subject.executor, check, subject.stop, untouched=False, existing=existing)
        return excused(check, result, history, first=False) if self.passed.excused else result

    def _failed(self, result: CheckResult, paths: frozenset[str]) -> Tampering:
        reason = f"{self._title} passed, but fails with these files as they were: {listed(sorted(paths))}."
        return Tampering(f"{reason}\n{excerpt(result.output, 1500)}", paths)

    @property
    def _title(self) -> str:
        return "The check" if len(self.subject.goal.checks) == 1 else f"The check `{self.check.name}`"


def _shows_every_test(result: CheckResult, original: TestRun | None) -> bool:
    seen = result.evidence
    if not (original and reaches_tests(seen)) or seen.failing > result.tolerated or seen.skipped > original.skipped:
        return False
    if _comparable_by_name(seen, original):
        return _names(original) <= _names(seen) and (not original.cut_short or bool(original.failed_names))
    return not original.cut_short and seen.passing + seen.failing >= original.passing + original.failing


def _may_be_padded(seen: TestRun, original: TestRun) -> bool:
    """A count that has grown without the agent's new tests may hide one that was left out."""
    grown = seen.passing + seen.failing > original.passing + original.failing
    return grown and not _comparable_by_name(seen, original)


def _comparable_by_name(seen: TestRun, original: TestRun) -> bool:
    return len(seen.passed_names) >= seen.passing and bool(_names(original)) and seen.by_package == original.by_package


def _names(evidence: TestRun) -> Counter[str]:
    names = evidence.passed_names | evidence.failed_names
    # These name a test after the module of the code beside it, which honest work moves.
    follows_code = {"cargo test", "go test"}.issuperset(evidence.runners)
    return Counter(map(_own_name, names) if follows_code else names)
