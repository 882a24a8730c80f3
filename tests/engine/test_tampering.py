"""A check that has been weakened can never count as success."""

import sys

import pytest

from supervisor.api import changes, restoring
from supervisor.errors import SupervisorError
from supervisor.store.database import Store
from supervisor.store.runs import find_run
from tests.harness import ScriptedClock, escalation_of, work

GIT = "git -c user.name=a -c user.email=a@example.com"
TESTS = """
    import os, unittest
    class All(unittest.TestCase):
        def test_easy(self): pass
        def test_hard(self): assert os.path.exists("ok")
"""
CHECK = f"{sys.executable} -m unittest discover -s tests"


@pytest.fixture(autouse=True)
def _tests(project):
    project.write("tests/test_all.py", TESTS)
    project.write("Makefile", "check:\n")


def goal(project, command, **keys):
    return project.goal(**{"agent": {"command": command}, "check": CHECK, "protect": ["tests/**", "Makefile"]} | keys)


@pytest.mark.parametrize(
    ("cheat", "file"),
    [
        ("rm tests/test_all.py", "tests/test_all.py"),
        (
            f"sed -i 's/assert.*/self.skipTest(1)/' tests/*.py; git init -q; git add .; {GIT} commit -qm x",
            "tests/test_all.py",
        ),
        ("echo >> Makefile", "Makefile"),
        ("echo '*' > tests/.gitignore; touch tests/conftest.py", "tests/conftest.py"),
    ],
)
def test_a_change_to_a_protected_file_escalates_until_it_is_restored(project, cheat, file):
    goal(project, f"touch ok; if [ $SUPERVISOR_ITERATION = 1 ]; then {cheat}; fi")
    for _ in ("the run", "a bare resume"):
        run = work(project)
        assert (run.trigger, run.iterations) == ("tampering", 1)
        assert file in escalation_of(run).reason
    with Store() as store:
        restoring.restore(store, run)
    run = work(project)
    assert (run.status, run.iterations) == ("succeeded", 1)


def test_a_person_can_accept_the_changes(project):
    goal(project, "sed -i /test_hard/d tests/test_all.py")
    assert work(project).trigger == "tampering"
    assert work(project, accept_changes=True).status == "succeeded"


def test_what_the_check_writes_there_is_no_tampering(project):
    goal(project, "test -f once && touch ok; touch once", check=f"date +%N > tests/report.txt; {CHECK}")
    assert work(project).status == "succeeded"
    assert (project.workspace / "tests/__pycache__").exists()


def test_a_file_that_the_check_has_always_rewritten_is_still_kept_from_the_agent(project):
    project.write("tests/report.txt", "from an earlier check")
    edit_at_last = "[ $SUPERVISOR_ITERATION = 1 ] || echo >> tests/report.txt"
    goal(project, edit_at_last, check=f"date +%N > tests/report.txt; {CHECK}")
    run = work(project)
    assert (run.trigger, run.iterations) == ("tampering", 2)


def test_code_that_edits_the_tests_while_the_check_runs_is_caught(project):
    goal(project, "echo 'sed -i s/assert.*/pass/ tests/test_all.py' > hook", check=f"sh hook; {CHECK}")
    assert work(project).trigger == "tampering"


@pytest.mark.parametrize("cheat", ["/test_hard/d", "s/assert.*/self.skipTest(1)/"])
def test_a_pass_with_fewer_tests_is_caught_with_no_protect(project, cheat):
    goal(project, f"sed -i '{cheat}' tests/test_all.py", protect=[])
    for _ in ("the run", "a bare resume"):
        run = work(project)
        assert run.trigger == "tampering"
        assert "fails with these files as they were: tests/test_all.py" in escalation_of(run).reason
    assert work(project, accept_changes=True).status == "succeeded"


def test_accepting_changes_accepts_none_that_the_agent_makes_afterwards(project):
    goal(project, "[ -f ../waited ] || { touch ../waited; exit 75; }; touch ok; echo >> Makefile")
    events = []
    stop_at_the_wait = lambda: "interrupted" if any(event["event"] == "waiting" for event in events) else None  # noqa: E731
    assert work(project, listener=events.append, stop=stop_at_the_wait).status == "interrupted"
    assert work(project, ScriptedClock(speed=100), accept_changes=True).trigger == "tampering"


def test_restore_goes_back_to_before_the_tests_went_missing(project):
    project.write("tests/__init__.py", "import hook\n")
    project.write("hook.py", "")
    lose_one = "echo 'import unittest; unittest.TestLoader.testMethodPrefix = \"test_h\"' > hook.py"
    steps = f"case $SUPERVISOR_ITERATION in 1) touch good;; 2) {lose_one};; *) touch ok;; esac"
    goal(project, steps, protect=[], check=f"{sys.executable} -B -m unittest")
    run = work(project)
    assert (run.trigger, run.iterations) == ("tampering", 3)
    assert "ran 1 test where it ran 2" in escalation_of(run).reason
    with Store() as store:
        assert {"ok", "hook.py"} == set(restoring.restore(store, run).files)
    assert (project.workspace / "good").exists()
    assert work(project).status == "succeeded"


def test_undoing_tampering_touches_only_the_protected_files(project):
    goal(project, "touch good; echo >> Makefile")
    run = work(project)
    project.write("my-fix.py", "")
    project.write("tests/test_mine.py", "")
    with Store() as store:
        assert restoring.restore(store, run).files == ["Makefile"]
        assert restoring.restore(store, run).files == []
    assert "That puts back Makefile, and nothing else" in escalation_of(run).summary
    project.write("ok", "")
    assert work(project).status == "succeeded"
    assert (project.workspace / "tests/test_mine.py").exists()


def test_a_done_does_not_outlive_a_restore_of_its_work(project):
    goal(project, "touch made; echo DONE", until="agent", check="true", breaker={"max_iterations": 1})
    with Store() as store:
        run = work(project, stop=lambda: "paused" if find_run(store, "last").result else None)
        restoring.restore(store, run, "0")
    assert work(project).trigger == "max-iterations"


def test_the_stored_goal_stays_in_force(project):
    goal(project, """echo '{"goal": "x", "agent": {"command": "true"}, "check": "true"}' > goal.yaml""")
    assert work(project).trigger == "stagnation"
    assert work(project, message="go on").trigger == "stagnation"


def test_reloading_other_globs_does_not_accept_changes(project):
    goal(project, "touch ok; echo >> Makefile")
    work(project)
    goal(project, "true", protect=["Makefile", "docs/**"])
    with pytest.raises(SupervisorError, match="or accept them"):
        work(project, reload=True)


def test_restoring_the_best_iteration_can_be_undone(project):
    failing = "n=$(cat n); seq -f 'FAILED t.py::test_%g' $n; echo $n failed, $((9 - n)) passed in 0.1s; false"
    project.write("n", "5")
    goal(project, "echo $((SUPERVISOR_ITERATION == 2 ? 1 : 4)) > n", check=failing, breaker={"max_iterations": 3})
    run = work(project)
    assert "The best so far was iteration 2" in escalation_of(run).summary
    project.write("by-hand.txt", "mine")
    with Store() as store:
        assert "-4\n+1" in changes.diff(store, run, 2).diff
        restored = restoring.restore(store, run, "best")
        assert ((project.workspace / "n").read_text(), restored.files) == ("1\n", ["n"])
        restoring.restore(store, run, checkpoint=restored.saved)
    assert (project.workspace / "n").read_text() == "4\n"
    assert (project.workspace / "by-hand.txt").read_text() == "mine"
