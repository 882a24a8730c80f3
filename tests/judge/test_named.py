"""Lists of checks, with `final`, `passes`, `tolerate` and `report`."""

import subprocess

import pytest

from supervisor.goal.load import GoalError, goal_from
from tests.harness import escalation_of, work
from tests.judge.till import FILES, FIX, UNITTEST, by_iteration, outcome, set_up

LEGACY = {"tests/test_old.py": "import unittest\nclass Old(unittest.TestCase):\n    def test_legacy(self): 1 / 0\n"}
REPORT = {
    "run.sh": """
        grep -q '\\* 2' till.py || failure='<failure message="no tax"/>'
        [ -f quiet ] || echo "<testsuite><testcase classname='t' name='taxed'>$failure</testcase></testsuite>" > out.xml
    """
}


def countdown(name):
    return f'n=$(cat {name}); [ $n = 0 ] || {{ seq -f "a.py:%g:1: E1 bad" $n; echo "Found $n errors."; false; }}'


def test_a_final_check_waits_for_the_others_and_each_is_shown_by_name(project):
    checks = [{"name": "e2e", "run": "echo >> ../e2e", "final": True}, {"name": "unit", "run": UNITTEST}, "true"]
    set_up(project, "true", checks, breaker={"max_iterations": 1})
    run = work(project)
    assert run.checks == [
        {"name": "e2e", "passed": None, "failing": None, "passing": None},
        {"name": "unit", "passed": False, "failing": 1, "passing": 1},
        {"name": "check 3", "passed": True, "failing": None, "passing": None},
    ]
    assert "e2e not run; unit failed (1 failing, 1 passing)" in escalation_of(run).summary
    project.write("till.py", "total = lambda net: net * 2")
    assert (work(project, caps={"max_iterations": 2}).verified, len(project.lines("e2e"))) == (True, 1)


def test_progress_follows_all_the_checks_together(project):
    checks = [countdown("lint"), {"run": countdown("types"), "final": True}]
    step = "for f in lint types; do n=$(cat $f); [ $n = 0 ] || { echo $((n - 1)) > $f; break; }; done"
    set_up(project, step, checks, {"lint": "2", "types": "5"}, breaker={"no_progress": 2})
    run = work(project)
    assert (run.verified, run.iterations) == (True, 7)


def test_a_check_must_pass_as_often_in_a_row_as_it_says(project):
    every_third_fails = "test -f ok && echo >> ../runs && [ $(($(wc -l < ../runs) % 3)) != 0 ]"
    assert outcome(project, "touch ok", {"run": every_third_fails, "passes": 3}) == "stagnation"


@pytest.mark.parametrize(
    ("tolerate", "agent", "expected"),
    [
        ("*legacy*", FIX, "verified"),
        ("*legacy*", "true", "stagnation"),
        ("existing", f"{FIX}; echo DONE", "verified"),
        ("existing", "sed -i 's/return net$/return 2/' till.py; echo DONE", "stagnation"),
    ],
)
def test_only_the_tolerated_tests_may_fail(project, tolerate, agent, expected):
    until = "agent" if tolerate == "existing" else "check"
    assert outcome(project, agent, {"run": UNITTEST, "tolerate": tolerate}, LEGACY, until=until) == expected


def test_the_log_counts_the_failures_that_a_pass_tolerated(project):
    set_up(project, FIX, {"run": UNITTEST, "tolerate": "*legacy*"}, LEGACY)
    events = []
    work(project, listener=events.append)
    ended = [(event["failing"], event["tolerated"]) for event in events if event["event"] == "check_ended"]
    assert ended[-1] == (0, 1)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("ok b 0.1s", "succeeded"),
        ("--- FAIL: TestNew\nFAIL\nFAIL b 0.1s", "max-iterations"),
        ("--- FAIL: TestOld\nFAIL\nFAIL b 0.1s", "succeeded"),
        ("--- FAIL: TestOld\nthe next test called log.Fatal\nFAIL b 0.1s", "max-iterations"),
        ("FAIL b 0.1s", "max-iterations"),
    ],
)
def test_go_counts_packages_and_its_tests_are_still_tolerated_by_name(project, more, expected):
    output = f"--- FAIL: TestOld\n--- FAIL: TestOlder\n    --- FAIL: TestOlder/x\nFAIL\nFAIL a 0.1s\n{more}\n"
    check = {"run": "cat output; false", "tolerate": ["TestOld", "TestOlder/x"]}
    assert outcome(project, "true", check, {"output": output}, until="check", breaker={"max_iterations": 1}) == expected


def test_an_existing_failure_does_not_excuse_its_namesake_in_another_package(project):
    failed = "--- FAIL: TestParse\nFAIL\nFAIL {} 0.1s\n".format
    files = {"output": failed("shop/a") + "ok shop/b 0.1s\n", "later": failed("shop/a") + failed("shop/b")}
    check = [{"run": "cat output; false", "tolerate": ["existing"]}, "cmp -s output later"]
    assert outcome(project, "cp later output", check, files, breaker={"max_iterations": 1}) == "max-iterations"


def test_a_report_beats_the_exit_code_and_a_stale_one_is_no_pass(project):
    check = {"run": "sh run.sh", "report": "out.xml"}
    set_up(project, by_iteration(f"{FIX}; touch quiet", "rm quiet"), check, REPORT)
    run = work(project)
    assert (run.verified, run.iterations, run.checks[0]["passing"]) == (True, 2, 1)


def test_a_pass_with_no_report_at_the_start_is_the_goals_fault(project):
    assert outcome(project, "true", {"run": "true", "report": "out.xml"}) == "environment"


def test_counts_come_from_the_whole_output(project):
    noise = "seq -f 'line %g' 20000"
    set_up(project, "true", f"{noise}; {UNITTEST} 2>&1; {noise}; false", breaker={"max_iterations": 1})
    assert work(project).checks == [{"name": "check", "passed": False, "failing": 1, "passing": 1}]


@pytest.mark.parametrize("notes", [None, "My notes\n"])
def test_our_state_file_changes_no_verdict_and_enters_no_commit(project, notes):
    subprocess.run(["git", "init", "-q", project.workspace], check=True)
    set_up(project, "touch ok; git add -A", "test -f ok && ! grep -qs 'Loop state' *.md", {"STATE.md": notes})
    assert work(project).verified
    staged = subprocess.run(["git", "-C", project.workspace, "ls-files"], capture_output=True, text=True, check=True)
    assert ("STATE.md" in staged.stdout.split(), set(FILES) <= set(staged.stdout.split())) == (bool(notes), True)
    assert (project.workspace / "STATE.md").read_text().startswith(notes or "<!--")


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ([{"name": "a", "run": "x"}, {"name": "a", "run": "y"}], "called `a` too"),
        ({"run": "x", "review": "y"}, "not both"),
        ({"review": "y", "report": "a.xml"}, "goes with `run`"),
        ({"run": "x", "agent": "codex"}, "only a `review`"),
        ({"review": "y", "agent": "cladue"}, "claude"),
        ({"run": "x", "report": "../a.xml"}, "leaves the workspace"),
    ],
)
def test_a_faulty_check_is_explained(tmp_path, check, said):
    with pytest.raises(GoalError, match=said):
        goal_from({"goal": "g", "agent": "claude", "check": check}, tmp_path)


def test_our_part_of_a_tracked_state_file_enters_no_commit(project):
    commit = "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm work"
    set_up(project, f"{FIX}; echo Learnt >> STATE.md; {commit}", files={"STATE.md": "Notes\n"})
    subprocess.run(f"git init -q && {commit}", shell=True, cwd=project.workspace, check=True)
    assert work(project).verified
    assert subprocess.check_output(["git", "show", "HEAD:STATE.md"], cwd=project.workspace) == b"Notes\nLearnt\n"
    assert (project.workspace / "STATE.md").read_text().startswith("Notes\nLearnt\n\n<!-- supervisor:begin")
