"""What counts as a pass, given what failed before."""

import pytest

from supervisor.goal.checks import Check
from supervisor.judge.leniency import after_rerun, before_the_work, counted, is_new_failure
from supervisor.judge.results import CheckResult
from supervisor.output.reader import read_check, read_tests

PASSED = CheckResult("check", True, "", read_check("5 passed in 0.1s"), read_tests("5 passed in 0.1s"))


def failed(output):
    return CheckResult("check", False, output, read_check(output), read_tests(output))


def unloaded(*files):
    errors = "".join(f"ERROR {file} - ImportError: no\n" for file in files)
    return f"{errors}!!!!!! Interrupted: {len(files)} errors during collection !!!!!!\n{len(files)} errors in 0.1s"


def lint(errors):
    return "a.py:1: error: Wrong  [misc]\n" * errors + f"Found {errors} errors in 1 file (checked 1 source file)"


@pytest.mark.parametrize(
    ("before", "after", "passes"),
    [
        ("a is missing", "b is missing", True),
        (lint(3), lint(2), True),
        (lint(3), lint(3), True),
        (lint(3), lint(4), False),
        (lint(3), "Segmentation fault", False),
        (unloaded("test_a.py", "test_b.py"), unloaded("test_b.py"), True),
        (unloaded("test_a.py"), unloaded("test_a.py", "test_b.py"), False),
        (unloaded("test_a.py"), "FAILED test_a.py::test_a - assert 0\n1 failed, 4 passed in 0.1s", True),
    ],
)
def test_a_check_that_was_red_is_excused_unless_it_shows_worse(before, after, passes):
    check, first = Check(run="check", no_worse=True), failed(before)
    assert counted(check, failed(after), before_the_work(check, first, first)).passed is passes
    assert not counted(check, failed(after), before_the_work(check, PASSED, PASSED)).passed


def failing(*names):
    lines = "".join(f"FAILED t.py::{name} - assert 0\n" for name in names)
    return failed(f"{lines}{len(names)} failed, {5 - len(names)} passed in 0.1s") if names else PASSED


@pytest.mark.parametrize(
    ("on_the_tip", "again", "now", "passes"),
    [
        ("a", "a", "a", True),
        ("a", "a", "ab", False),
        ("a", "", "a", False),
        ("ab", "a", "ab", False),
        ("ab", "a", "a", True),
    ],
)
def test_only_what_fails_twice_on_the_tip_is_excused(on_the_tip, again, now, passes):
    check, tip = Check(run="check", no_worse=True), after_rerun(failing(*on_the_tip), failing(*again))
    assert counted(check, failing(*now), before_the_work(check, tip, tip)).passed is passes


@pytest.mark.parametrize(
    ("first", "second", "passes", "flaky"), [("a", "", True, "a"), ("a", "b", True, "ab"), ("ab", "a", False, "b")]
)
def test_a_test_that_both_passes_and_fails_on_one_tree_breaks_nothing(first, second, passes, flaky):
    check, result = Check(run="check"), after_rerun(failing(*first), failing(*second))
    assert counted(check, result, before_the_work(check, PASSED, PASSED)).passed is passes
    assert result.flaky == {f"t.py::{name}" for name in flaky}


@pytest.mark.parametrize(
    ("last", "now", "is_new"), [("", "a", True), ("a", "a", False), ("ab", "a", False), ("a", "b", True)]
)
def test_only_a_new_failure_is_run_again(last, now, is_new):
    assert is_new_failure(failing(*now), before_the_work(Check(run="check"), PASSED, failing(*last))) is is_new
