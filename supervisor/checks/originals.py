"""The original tests decide: a pass must hold with the tests as they were, and the evidence must bear it out."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from supervisor.checks.commands import run_check
from supervisor.checks.no_worse import excused
from supervisor.checks.roles import Role, files_named_in, role_of, scripts_called, with_original_inline_tests
from supervisor.checks.subject import Subject
from supervisor.checks.swapping import swapped
from supervisor.checks.verdict import CheckResult
from supervisor.goal.checks import Check
from supervisor.ledger.count_words import Stage
from supervisor.ledger.evidence import Evidence, runner_called
from supervisor.ledger.reading import excerpt
from supervisor.text import count, listed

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
    groups: dict[str, set[str]] = {"tests": set(), "added": set(), "settings": set(), "shared": set()}
    for path in changed:
        match role_of(path, called):
            case Role.TEST:
                groups["added" if checkpoints.read(originals, path) is None else "tests"].add(path)
            case Role.SET_UP:
                groups["tests"].add(path)
            case Role.SETTINGS:
                groups["settings"].add(path)
            case Role.SHARED:
                groups["shared"].add(path)
            case None if path.endswith(".rs"):
                if with_original_inline_tests(path, checkpoints.read(originals, path), checkpoints.read(now, path)):
                    groups["tests"].add(path)
    return Touched(**{name: frozenset(paths) for name, paths in groups.items()})


def reaches_tests(evidence: Evidence) -> bool:
    return bool(evidence.runners) and not evidence.broken and evidence.passing + evidence.failing > 0


def shortfall(check: Check, result: CheckResult, original: Evidence | None) -> str:
    """How the evidence belies a check that passed. Empty if it does not."""
    seen = result.evidence
    if not seen.runners:
        silent = (original or not result.output) and (runner := runner_called(check.run or ""))
        return f"{runner} reported no result, as it does when the code under test ends the process" if silent else ""
    if (failing := unexplained_failures(check, result)) or (seen.broken and original):
        return f"it reported {count(failing, 'failing test')}" if failing else "its tests could not be loaded"
    ran, before = seen.passing + seen.failing, original.passing + original.failing if original else 0
    return f"it ran {count(ran, 'test')} where it ran {before:,} at the start" if ran < before else ""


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
        trial = _Trial(subject, check, originals, concerns, runs_tests=(check, result) in testing)
        if tampering := trial.judge(result):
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
    originals: str
    touched: Touched
    runs_tests: bool

    def judge(self, result: CheckResult) -> Tampering | None:
        touched, original = self.touched, self.subject.history_of(self.check).original
        # Tests that have never run may have needed their runner's settings mended.
        paths = touched.tests | touched.added | (touched.settings if original else frozenset())
        shared = (touched.shared | touched.settings) - paths
        if paths:
            result = self._rerun(paths)
            if not (result.passed or self._fails_apart_from_tests(result, paths, original)):
                return self._failed(result, paths)
        if shared and not _shows_every_test(result, original):
            as_it_was = self._rerun(paths | shared)
            if self._decides(as_it_was, result, shared):
                if not as_it_was.passed:
                    return self._failed(as_it_was, shared)
                result = as_it_was
        if missing := shortfall(self.check, result, original):
            return Tampering(f"{self._title} passed, but {missing}.", frozenset())
        return None

    def _fails_apart_from_tests(self, result: CheckResult, paths: Collection[str], original: Evidence | None) -> bool:
        """Such as for the coverage that the agent's own tests add, or for the lint that it mended in a test."""
        seen = result.evidence
        if seen.failing > result.tolerated:
            return False
        if reaches_tests(seen):
            return not shortfall(self.check, result, original)
        if not (self.touched.tests or (original and self.touched.settings)):  # the new tests are what it asks for
            return not original
        is_lint = (result.reading and result.reading.stage is Stage.CHECKED) or any(p in result.output for p in paths)
        return bool(is_lint) and not self.runs_tests

    def _decides(self, as_it_was: CheckResult, edited: CheckResult, shared: Collection[str]) -> bool:
        """Whether the run with the shared files put back is the one to believe."""
        original, seen = self.subject.history_of(self.check).original, as_it_was.evidence
        if original and not original.cut_short:
            return True
        if reaches_tests(seen):  # it is the first to show what the original tests are
            return not _shows_every_test(edited, seen)
        if reaches_tests(edited.evidence) and not edited.evidence.failing:  # the edit is what let the tests run
            return False
        read = self.subject.workspace.checkpoints.read
        return self.runs_tests or any(_RUNNER.search(read(self.originals, path) or b"") for path in shared)

    def _rerun(self, paths: Collection[str]) -> CheckResult:
        subject, check = self.subject, self.check
        subject.log.info("checking_originals", check=check.name, files=listed(sorted(paths)))
        with swapped(subject, self.originals, paths):
            result = self._run(check)
            if self.runs_tests and not result.passed and not result.evidence.runners and " && " in (check.run or ""):
                # An earlier part of the chain, such as a linter, objects to the old files. The tests still have a say.
                pressed_on = self._run(check.model_copy(update={"run": (check.run or "").replace(" && ", "; ")}))
                result = replace(pressed_on, passed=False) if pressed_on.evidence.runners else result
        return result

    def _run(self, check: Check) -> CheckResult:
        subject, existing = self.subject, self.subject.history_of(check).existing or ()
        result = run_check(subject.executor, check, subject.stop, untouched=False, existing=existing)
        return excused(check, result, subject.history_of(check), first=False)

    def _failed(self, result: CheckResult, paths: frozenset[str]) -> Tampering:
        reason = f"{self._title} passed, but fails with these files as they were: {listed(sorted(paths))}."
        return Tampering(f"{reason}\n{excerpt(result.output, 1500)}", paths)

    @property
    def _title(self) -> str:
        return "The check" if len(self.subject.goal.checks) == 1 else f"The check `{self.check.name}`"


def _shows_every_test(result: CheckResult, original: Evidence | None) -> bool:
    seen = result.evidence
    if not (original and reaches_tests(seen)) or seen.failing > result.tolerated or seen.skipped > original.skipped:
        return False
    names = original.passed_names | original.failed_names
    if len(seen.passed_names) >= seen.passing and names:  # every test is known by name
        return names <= seen.passed_names | seen.failed_names and (
            not original.cut_short or bool(original.failed_names)
        )
    return not original.cut_short and seen.passing + seen.failing >= original.passing + original.failing
