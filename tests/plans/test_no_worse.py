import pytest

from supervisor.goal.checks import Check
from supervisor.judge.no_worse import excused, level_of
from supervisor.judge.verdict import CheckHistory, CheckResult
from supervisor.output.reader import read_check, read_tests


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
    history = CheckHistory(existing=first.evidence.failed_names, red=level_of(first))
    assert excused(check, failed(after), history, first=False).passed is passes
    assert not excused(check, failed(after), CheckHistory(existing=frozenset()), first=False).passed
