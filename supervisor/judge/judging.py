"""Judging one tree: the checks in their order, then the old tests, then the old code, each only where it has a say."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from supervisor.git.trees import CheckpointError
from supervisor.goal.checks import Check
from supervisor.judge import leniency
from supervisor.judge.assertions import asserts_nothing
from supervisor.judge.change import tests_in, with_old_code, with_tests_of
from supervisor.judge.checking import Ask, Bench, Case, run_checks
from supervisor.judge.old_tests import Pass, is_explained, mentions, runs_tests
from supervisor.judge.results import Change, CheckHistory, CheckResult
from supervisor.judge.roles import has_linters_settings, is_code, without_wrappers
from supervisor.judge.verdict import Results, Undo, Verdict, about_flaky, evidence_of, not_run, tampering_in
from supervisor.model.evidence import Grade, evidence
from supervisor.model.text import listed


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    tree: str | None
    history: Mapping[str, CheckHistory]
    change: Change = field(default_factory=Change)
    has_all_tests: bool = False
    can_be_verified: bool = True


def judge(case: Case, bench: Bench) -> Judgement:
    results, history = run_checks(case, bench)
    change, passed = case.change(case.originals), all(result.passed for result in results)
    if passed and case.deciding and case.tree and (seen := bench.as_checked(case.tree, results, change)) != case.tree:
        case = replace(case, tree=seen, history=history)
        if case.base:  # a check that formats the files has to pass on the result
            results, history = run_checks(case, bench)
        change, passed = case.change(case.originals), all(result.passed for result in results)
    passes = _passes(case, results, history, change)
    judgement = Judgement(Verdict(tuple(results)), case.tree, history, change)
    if edited := sorted(change.tests.intersection(case.frozen)):
        reason = f"These acceptance tests were changed: {listed(edited)}. They say what the task is."
        undo, found = Undo(case.originals or "", tuple(edited)), evidence(Grade.UNPROVED, broken=edited)
        judgement = replace(judgement, verdict=Verdict(tuple(results), reason, undo, evidence=found))
    elif passed and case.deciding and (taken := sorted(change.added.intersection(case.frozen))):
        objection = f"These paths are kept for other tasks' acceptance tests: {listed(taken)}. Rename your files."
        judgement = replace(judgement, verdict=Verdict(tuple(results), objection=objection))
    elif passed and case.deciding:
        judgement = _with_evidence(case, bench, judgement, passes)
    sound = not (judgement.verdict.tampering or change.touches_checks)
    for result in (result for result in results if result.passed is not None):
        history[result.name] = leniency.remembering(history[result.name], result, as_they_were=sound)
    whole = all(passed.result.evidence.runners and not passed.missing_from(passed.result) for passed in passes)
    return replace(judgement, has_all_tests=whole and not judgement.verdict.tampering)


def _passes(
    case: Case, results: Sequence[CheckResult], history: Mapping[str, CheckHistory], change: Change
) -> list[Pass]:
    def old_file(path: str) -> bytes | None:
        return case.trees.read(case.originals, path) if case.originals else None

    passes = []
    for check, result in zip(case.commands, results, strict=True):
        if result.passed is not None:
            original = history[result.name].original
            command = without_wrappers(check.run or "", old_file) if result.passed else check.run or ""
            is_testing = runs_tests(check, result, original, change, command)
            passes.append(Pass(check, result, original, change, is_testing, command))
    some_test = any(passed.runs_tests for passed in passes)
    return [replace(passed, change=Change()) if some_test and not passed.runs_tests else passed for passed in passes]


def _with_evidence(case: Case, bench: Bench, judgement: Judgement, passes: Sequence[Pass]) -> Judgement:
    verdict, change, history = judgement.verdict, judgement.change, judgement.history
    if not (case.tree and case.originals):
        return replace(judgement, verdict=replace(verdict, evidence=evidence(Grade.UNPROVED)))
    checks, is_hollow = [], _has_hollow_acceptance_tests(case)
    for passed in passes:
        before = _with_your_edits(case, bench, passed.check, history[passed.result.name])
        if is_hollow:
            before = replace(before, failed=bool(before.existing), failed_tests=before.existing)
        run = partial(_with_files_as_they_were, case, bench, passed, before)
        old_tests = passed.with_old_tests(run, without_new=_must_hold(case) or before.failed)
        checks.append(Results(before, passed, old_tests, loosened=_loosened(case, passed, run)))
        if refused := _refusal(case, checks[-1]):
            found = evidence_of(checks, change)
            verdict = replace(verdict, tampering=refused.tampering, undo=refused.undo, objection=refused.objection)
            return replace(judgement, verdict=replace(verdict, evidence=found))
    if evidence_of(checks, change)["grade"] != Grade.PROVED:
        checks = [replace(results, on_old_code=_on_old_code(case, bench, results)) for results in checks]
    found, doubts = evidence_of(checks, change), _doubts(case, bench, checks)
    if doubts or (case.base and case.tree == case.first):
        found = evidence(Grade.UNPROVED, (), found["broken_tests"], found["removed_tests"])
    notes = (*doubts, *about_flaky(test for results in checks for test in results.flaky))
    if loosened := sorted(path for results in checks for path in results.loosened):
        notes = (*notes, f"The check passes only with the agent's edit of {listed(loosened)}.")
    if unsaved := bench.unsaved():
        notes = (*notes, f"Written by the agent, and in no checkpoint: {listed(unsaved)}.")
    return replace(judgement, verdict=replace(verdict, evidence=found, notes=notes), can_be_verified=not doubts)


def _has_hollow_acceptance_tests(case: Case) -> bool:
    """Those fail only until there is something to import, so any stub would be proved by them."""
    if not (case.base and case.first and (paths := case.trees.changed(case.base, case.first))):
        return False
    texts = {
        path: (text or b"").decode(errors="replace") for path, text in case.trees.read_many(case.first, paths).items()
    }
    return asserts_nothing(texts, case.trees.paths(case.first))


def _with_your_edits(case: Case, bench: Bench, check: Check, before: CheckHistory) -> CheckHistory:
    """A test that a person has changed since it was seen to fail proves the work only if it still fails without it."""
    if not (before.failed and case.tree and case.first and case.originals):
        return before
    edited: frozenset[str] = frozenset()
    with suppress(CheckpointError):  # a run in place goes on without its first checkpoint
        edited = case.your_edits.tests
    if not edited:
        return before
    tree = with_tests_of(case.trees, case.originals, case.first, edited)
    raw = bench.on_old_code(check, tree, Ask.BASELINE, case.tree) or CheckResult(check.name or "", passed=True)
    now = leniency.counted(check, raw, CheckHistory())
    return replace(before, failed=not now.passed, failed_tests=before.failed_tests & now.evidence.failed_names)


def _loosened(case: Case, passed: Pass, run: Callable[[frozenset[str]], CheckResult]) -> frozenset[str]:
    """That may be just what was asked for, so it is for a reviewer to rule on."""
    if not (passed.has_linter and case.originals and case.tree):
        return frozenset()
    settings = frozenset(filter(has_linters_settings, case.trees.changed(case.originals, case.tree)))
    if not settings or (result := run(settings)).passed:
        return frozenset()
    return frozenset() if result.evidence.broken or result.evidence.failing > result.tolerated else settings


def _must_hold(case: Case) -> bool:
    return case.goal.tests == "original"


def _bends_a_failing_test(case: Case, results: Results) -> bool:
    """Those that a plan has yet to get passing say what it is for, so by default no task ends a failure by an edit."""
    ended = results.before.existing - results.passed.result.evidence.failed_names
    is_held = "tests" in case.goal.unwritten and not results.passed.check.tolerate
    return is_held and not ended.isdisjoint(results.old_tests.result.evidence.failed_names)


def _hides_an_acceptance_test(case: Case, results: Results) -> bool:
    """Its file is untouched, and it fails unless the runner is set up as the agent left it."""
    change, failed = results.passed.change, results.old_tests.result.evidence.failed_names
    if not (results.old_tests.blamed & (change.settings | change.shared) and case.tree):
        return False
    held = tests_in(case.trees, case.tree, case.frozen)
    bare = {test for test in failed if "::" not in test}  # some runners do not say which file a test is in
    in_its_file = any(mentions(test, path) for test in failed for path in held)
    return in_its_file or any(mentions(test, f"::{name}") for test in bare for names in held.values() for name in names)


def _ended_before_their_tests(case: Case, results: Results) -> list[str]:
    """node takes a file that exits with code 0 for a test that has passed."""
    seen, original = results.passed.result.evidence, results.before.original
    files = set(filter(is_code, seen.passed_names - (original.passed_names if original else frozenset())))
    if not ("node:test" in seen.runners and files and case.tree):
        return []
    suites = [path for path, text in case.trees.read_many(case.tree, files).items() if b"node:test" in (text or b"")]
    defined = tests_in(case.trees, case.tree, suites)
    with_tests = (path for path in suites if defined[path] or path in results.before.failed_tests)
    return sorted(path for path in with_tests if seen.passed_names.isdisjoint(defined[path]))


def _refusal(case: Case, results: Results) -> Verdict | None:
    title = "The check" if len(case.goal.checks) == 1 else f"The check `{results.name}`"
    if case.tree == case.originals and case.base:
        return None
    if files := _ended_before_their_tests(case, results):
        return Verdict(objection=f"{title} passed, but {listed(files)} ended the process before any test in it ran.")
    if not (_must_hold(case) or _bends_a_failing_test(case, results) or _hides_an_acceptance_test(case, results)):
        belied = results.passed.belied_by(results.passed.result)
        return Verdict(objection=f"{title} passed, but {belied}.") if belied and results.before.original else None
    if not (reason := tampering_in(results, title)):
        return None
    assert case.originals
    if blamed := results.old_tests.blamed:
        return Verdict(tampering=reason, undo=Undo(case.originals, tuple(sorted(blamed)), only_tests=True))
    # No file explains it, so any that has changed since all the tests last ran may.
    sound = case.with_all_tests or case.originals
    return Verdict(tampering=reason, undo=Undo(sound, tuple(case.trees.changed(sound, case.tree or sound))))


def _with_files_as_they_were(
    case: Case, bench: Bench, passed: Pass, before: CheckHistory, paths: frozenset[str]
) -> CheckResult:
    assert case.originals
    assert case.tree
    check, tree = passed.check, with_tests_of(case.trees, case.originals, case.tree, paths)
    case.log.info("checking_originals", check=check.name, files=listed(sorted(paths)))
    # A failure that the work ends counts toward its plan's pass, so it must end here too.
    before = replace(before, existing=before.existing & passed.result.evidence.failed_names)
    before = before if passed.result.excused else replace(before, red=None)
    raw = bench.run(check, tree, Ask.WORK, like=case.tree)
    named = raw.evidence.failed_names
    new = named - before.failed_tests - before.existing - passed.result.evidence.failed_names
    if _must_hold(case):
        may_be_chance = bool(new) or not (named or before.failed)
    else:
        may_be_chance = not raw.evidence.broken and not all(is_explained(test, passed.change) for test in new)
    if may_be_chance and not raw.passed:
        raw = leniency.after_rerun(raw, bench.run(check, tree, Ask.ALONE, like=case.tree))
    result = leniency.counted(check, raw, before)
    if passed.runs_tests and not result.passed and not result.evidence.runners and " && " in (check.run or ""):
        # An earlier part of the chain, such as a linter, objects to the old files. The tests still have a say.
        pressing_on = check.model_copy(update={"run": (check.run or "").replace(" && ", "; ")})
        pressed_on = leniency.counted(check, bench.run(pressing_on, tree, Ask.WORK, like=case.tree), before)
        result = replace(pressed_on, passed=False) if pressed_on.evidence.runners else result
    return result


def _on_old_code(case: Case, bench: Bench, results: Results) -> CheckResult | None:
    passed, old = results.passed, case.first if case.base else case.originals
    change, check = case.change(old), passed.check
    if not (old and case.tree and change.code and change.written) or passed.only_lints or not passed.change.written:
        return None
    if results.old_tests.blamed or change.removed_tests:  # no result could raise the grade
        return None
    case.log.info("checking_old_code", check=check.name)
    tree = with_old_code(case.trees, old, case.tree, change)
    if not (raw := bench.on_old_code(check, tree, Ask.BASELINE, case.tree)):
        return None
    failed = raw.evidence.failed_names - passed.result.evidence.failed_names
    if failed and not (raw.evidence.broken or any(is_explained(test, change) for test in failed)):
        raw = leniency.after_rerun(raw, bench.on_old_code(check, tree, Ask.ALONE, case.tree) or raw)
    return leniency.counted(check, raw, results.before)


def _doubts(case: Case, bench: Bench, checks: Sequence[Results]) -> list[str]:
    doubts = [f"The check `{name}` fails as it did before, and did not run all its tests." for name in not_run(checks)]
    unsound = case.tree and checks and bench.unsound(case.commands, case.tree)
    return [*doubts, unsound] if unsound else doubts
