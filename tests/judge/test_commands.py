"""One run of a check that has a report and tolerates what failed before."""

import os

import pytest

from supervisor.goal.load import goal_from
from supervisor.judge.commands import run_check
from supervisor.judge.leniency import counted
from supervisor.judge.results import CheckHistory
from supervisor.process.executor import Executor
from supervisor.process.masking import Masker

LEGACY = '<testcase classname="a.test.js" name="legacy"><failure/></testcase>'
UNLOADED = '<testcase classname="Test suite failed to run" name="b.test.js"><error/></testcase>'


@pytest.mark.parametrize(
    ("script", "passed"),
    [
        ("", True),
        ("echo '  ● Test suite failed to run'", False),
        (f"[ $JEST_JUNIT_REPORT_TEST_SUITE_ERRORS = true ] && more='{UNLOADED}'", False),
        ("""more='<testcase name="b.test.js"><failure/></testcase>'""", False),
    ],
)
@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_suite_that_did_not_load_is_never_tolerated(tmp_path, script, passed, exit_code):
    run = f"""{script}\necho '<testsuite>{LEGACY}'"$more</testsuite>" > r.xml; exit {exit_code}"""
    keys = {"run": run, "report": "r.xml", "tolerate": ["existing", "*"]}
    [check] = goal_from({"goal": "g", "agent": "claude", "check": keys}, tmp_path).checks
    result = run_check(Executor(cwd=tmp_path, env={"PATH": os.defpath}, mask=Masker()), check, lambda: False)
    result = counted(check, result, CheckHistory())
    assert (result.passed, "never tolerated" in result.output) == (passed, not passed)
