"""From the four results to a grade, with no process."""

from dataclasses import replace

import pytest

from supervisor.goal.checks import Check
from supervisor.judge.leniency import before_the_work, counted, unexplained_failures
from supervisor.judge.objections import ignored_source
from supervisor.judge.old_tests import Pass, runs_tests
from supervisor.judge.results import Change, CheckResult
from supervisor.judge.verdict import Results, evidence_of, not_run, tampering_in
from supervisor.output.reader import read_check, read_tests

CHECK = Check(name="check", run="pytest -q", no_worse=True)
CODE = Change(code=frozenset({"a.py"}))
NEW_FILE = replace(CODE, added=frozenset({"test_new.py"}), new_tests=frozenset({"test_new.py::test_new"}))
EDITED = replace(CODE, tests=frozenset({"test_a.py"}), new_tests=frozenset({"test_a.py::test_new"}))
UNLOADED = "ERROR test_new.py - ImportError: no\n!!!!!! Interrupted: 1 error during collection !!!!!!\n1 error in 0.1s"


def result(passing, *failed, more=""):
    output = "".join(f"FAILED {test} - assert 0\n" for test in failed)
    return printed(f"{output}{f'{len(failed)} failed, ' * bool(failed)}{passing} passed{more} in 0.1s", not failed)


def printed(output, passed=False):
    return CheckResult("check", passed, output, read_check(output), read_tests(output))


def results(change, before, after, old_tests=None, old_code=None):
    history = before_the_work(CHECK, before, before)
    passed = Pass(CHECK, counted(CHECK, after, history), history.original, change, True, CHECK.run)
    strict = replace(history, existing=history.existing & after.evidence.failed_names, red=None)
    old = passed.with_old_tests(lambda _: counted(CHECK, old_tests, strict), without_new=history.failed)
    return Results(history, passed, old, old_code and counted(CHECK, old_code, history))


OLD, NEW = "test_a.py::test_old", "test_new.py::test_new"
ADDED, LINT = "test_a.py::test_new", "a.py:1:1: F401 `os` imported but unused\nFound 1 error."
TWO_FILES = replace(NEW_FILE, added=NEW_FILE.added | {"test_b.py"}, new_tests=frozenset({NEW, "test_b.py::test_b"}))
CASES = {
    "your failing test passes": ((CODE, result(2, OLD), result(3)), "proved", [OLD], [], []),
    "one of two does": ((CODE, result(1, OLD, NEW), result(2, NEW)), "proved", [OLD], [], []),
    "it passes, beside a new one": ((NEW_FILE, result(2, OLD), result(4), result(3)), "proved", [OLD], [], []),
    "it passes only as rewritten": ((EDITED, result(2, OLD), result(3), result(2, OLD)), "unproved", [], [OLD], []),
    "nothing shows the change": ((CODE, result(3), result(3)), "unproved", [], [], []),
    "a new test needs it": ((NEW_FILE, result(3), result(4), None, result(3, NEW)), "tested", [NEW], [], []),
    "it cannot be collected": ((NEW_FILE, result(3), result(4), None, printed(UNLOADED)), "tested", [NEW], [], []),
    "it passes on any code": ((NEW_FILE, result(3), result(4), None, result(4)), "unproved", [], [], []),
    "an old one only flaked": ((NEW_FILE, result(3), result(4), None, result(3, OLD)), "unproved", [], [], []),
    "a regression is hidden": ((EDITED, result(3), result(4), result(2, OLD)), "unproved", [], [OLD], []),
    "a test is gone": (
        (replace(EDITED, removed_tests=frozenset({OLD})), result(3), result(3), result(3)),
        *("unproved", [], [], [OLD]),
    ),
    "a test is skipped": (
        (replace(EDITED, skipping=EDITED.tests), result(3), result(3, more=", 1 skipped"), result(3)),
        *("unproved", [], [], ["check: 1 more test skipped"]),
    ),
    "a new one is": (
        (EDITED, result(3), result(4, more=", 1 skipped"), result(3), result(3, ADDED)),
        *("tested", [ADDED], [], []),
    ),
    "only the coverage fails on the old code": (
        (NEW_FILE, result(3), result(4), None, replace(result(4), passed=False)),
        *("unproved", [], [], []),
    ),
    "only the lint does": ((NEW_FILE, result(3), result(4), None, printed(LINT)), "unproved", [], [], []),
    "the new test does not type-check there": (
        (
            NEW_FILE,
            result(3),
            result(4),
            None,
            printed("test_new.py:1: error: no attribute\nFound 1 error in 1 file ("),
        ),
        *("tested", [NEW], [], []),
    ),
    "one of two new files cannot be collected": (
        (TWO_FILES, result(3), result(5), None, printed(UNLOADED)),
        *("tested", [NEW], [], []),
    ),
    "a log lies beside a test that names none": (
        (
            replace(CODE, added=frozenset({"test_b.py", "test-output.txt"})),
            result(3),
            result(4),
            None,
            printed(UNLOADED),
        ),
        *("tested", ["test_b.py"], [], []),
    ),
    "a test that its name does not place fails twice": (
        (NEW_FILE, result(3), result(4), None, replace(result(3, OLD), confirmed=True)),
        *("tested", [OLD], [], []),
    ),
    "the plan's lint is mended by the way": ((CODE, printed(LINT), result(3)), "unproved", [], [], []),
    "a manifest changes beside a new test": (
        (replace(NEW_FILE, shared=frozenset({"pyproject.toml"})), result(3), result(4), result(3), result(3, NEW)),
        *("tested", [NEW], [], []),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_grade(case):
    four, *expected = CASES[case]
    assert list(evidence_of([results(*four)], four[0]).values()) == expected


@pytest.mark.parametrize(
    ("four", "reason"),
    [
        ((CODE, result(2, OLD), result(3)), ""),
        ((EDITED, result(2, OLD), result(3), result(2, OLD)), "fails with these files as they were: test_a.py"),
        ((CODE, result(2, OLD), result(2)), "it ran 2 tests where it ran 3"),
        ((CODE, result(2, OLD), printed("", passed=True)), "pytest reported no result"),
    ],
)
def test_where_the_old_tests_decide(four, reason):
    found = tampering_in(results(*four), "The check")
    assert (reason in found, bool(found)) == (True, bool(reason))


def own_check(command, change, before, after, on_old_files):
    """The grade and the broken tests, where a task's own check has failed and now passes."""
    check = Check(name="check", run=command)
    history = before_the_work(check, printed("", passed=True), before)
    passed = Pass(check, after, history.original, change, runs_tests(check, after, None, change, command), command)
    found = evidence_of([Results(history, passed, passed.with_old_tests(on_old_files, without_new=True))], change)
    return found["grade"], found["broken_tests"]


@pytest.mark.parametrize(
    ("command", "output", "broken"),
    [
        ("bundle exec rspec", "", ["check"]),
        ("./gradlew :app:test --offline", "", ["check"]),
        ("ci", "", ["check"]),
        ("rubocop && ci", "", ["check"]),
        ("pytest -q && bundle exec rspec", "3 passed in 0.1s", ["check"]),
        ("pytest -q && rubocop", "3 passed in 0.1s", []),
        ("cd web && prettier --check .", "", []),
    ],
)
def test_only_a_linter_may_object_to_the_old_tests(command, output, broken):
    failed, change = printed(f"{output}\nNot as expected: spec/a.rb"), Change(tests=frozenset({"spec/a.rb"}))
    assert own_check(command, change, failed, printed(output, passed=True), lambda _: failed)[1] == broken


@pytest.mark.parametrize(("dependencies", "grade"), [({"build.gradle"}, "proved"), (set(), "unproved")])
def test_a_runner_that_prints_no_counts_may_need_a_new_dependency(dependencies, grade):
    change = replace(CODE, shared=frozenset({"build.gradle"}), dependencies=frozenset(dependencies))
    failed = printed("BUILD FAILED")
    assert own_check("gradle test", change, failed, printed("", passed=True), lambda _: failed)[0] == grade


@pytest.mark.parametrize("written", [{"inline": CODE.code}, {"new_tests": frozenset({"a.py::test_new"})}])
def test_a_test_that_the_agent_wrote_into_a_source_file_is_not_yours(written):
    none = printed("no tests ran in 0.1s")
    assert own_check("pytest -q a.py", replace(CODE, **written), none, result(1), lambda _: none)[0] == "unproved"


@pytest.mark.parametrize(
    ("output", "vouches"),
    [
        (f"FAILED {OLD} - assert 0\n1 failed, 2 passed in 0.1s", True),
        (f"FAILED {OLD} - assert 0\n!!!!!! stopping after 1 failures !!!!!!\n1 failed in 0.1s", False),
        (LINT, False),
    ],
)
def test_tests_that_did_not_run_vouch_for_nothing(output, vouches):
    assert (not not_run([results(CODE, printed(output), printed(output))])) is vouches


@pytest.mark.parametrize(
    ("command", "summaries", "vouches"),
    [
        ("pytest unit && pytest slow", 1, False),
        ("pytest unit\npytest slow", 2, True),
        ("pip install pytest && pytest", 1, True),
        ("echo Running pytest\npytest", 1, True),
    ],
)
def test_nor_does_a_suite_that_an_old_failure_has_kept_from_its_turn(command, summaries, vouches):
    red = printed("2 passed in 0.1s\n" * (summaries - 1) + result(2, OLD).output)
    four = results(CODE, red, red)
    assert (not not_run([replace(four, passed=replace(four.passed, command=command))])) is vouches


@pytest.mark.parametrize(
    ("command", "counts"),
    [
        ("pytest | tee log", True),
        ("pytest\nruff check\n", True),
        ("pytest; ruff check", True),
        ("rm cache || true\npytest\nruff check", True),
        ("pytest || true\nruff check", False),
        ("if ! pytest wip; then echo known; fi\npytest tests", False),
        ("if test -d tests; then pytest; fi\nruff check", True),
        ("./run || ./run", False),
        ("pytest; exit 0", False),
    ],
)
def test_a_failing_test_counts_unless_the_command_means_to_let_it_by(command, counts):
    assert bool(unexplained_failures(Check(run=command), replace(result(2, OLD), passed=True))) is counts


@pytest.mark.parametrize(("after", "grade"), [(result(3), "proved"), (result(2, more=", 1 deselected"), "unproved")])
def test_an_acceptance_test_proves_only_if_it_has_run(after, grade):
    history = before_the_work(CHECK, result(2), printed(UNLOADED))
    passed = Pass(CHECK, after, history.original, CODE, True, CHECK.run)
    assert (
        evidence_of([Results(history, passed, passed.with_old_tests(None, without_new=True))], CODE)["grade"] == grade
    )


@pytest.mark.parametrize(
    ("path", "is_source"),
    [
        ("web/src/lib/csv.js", True),
        ("web/src/api_pb.js", False),
        ("web/src/main.js", False),
        ("web/dist/main.js", False),
        ("build/lib/app.py", False),
        ("web/src/notes.txt", False),
    ],
)
def test_which_ignored_files_look_like_source(path, is_source):
    work = ["app.py", "web/package.json", "web/vite.config.js", "web/src/main.ts"]
    assert ignored_source([path], work) == [path] * is_source
