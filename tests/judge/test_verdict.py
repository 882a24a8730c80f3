"""From the four results to a grade, with no process."""

from dataclasses import replace

import pytest

from supervisor.goal.checks import Check
from supervisor.judge.leniency import before_the_work, counted
from supervisor.judge.old_tests import Pass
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
        (EDITED, result(3), result(3, more=", 1 skipped"), result(3)),
        *("unproved", [], [], ["check: 1 more test skipped"]),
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


@pytest.mark.parametrize(
    ("output", "vouches"),
    [
        (f"FAILED {OLD} - assert 0\n1 failed, 2 passed in 0.1s", True),
        (f"FAILED {OLD} - assert 0\n!!!!!! stopping after 1 failures !!!!!!\n1 failed in 0.1s", False),
        ("a.py:1:1: F401 `os` imported but unused\nFound 1 error.", False),
    ],
)
def test_tests_that_did_not_run_vouch_for_nothing(output, vouches):
    assert (not not_run([results(CODE, printed(output), printed(output))])) is vouches
