"""Stopping a run, and taking it up again."""

import signal
import sqlite3
from contextlib import closing

import pytest

from supervisor import Supervisor
from supervisor.model.run import SUSPECT_CRASHES, Status
from supervisor.store import transitions
from supervisor.store.runs import find_run
from supervisor.store.tables import runs, state
from tests.harness import work
from tests.support import Project, alive, wait_for


def test_the_best_iteration_outlasts_a_resume(project):
    failing = "n=$(cat n); echo $n failed, $((20 - n)) passed in 0.1s; false"
    project.write("n", "12")
    step = "echo 9 1 10 8 | cut -d' ' -f$SUPERVISOR_ITERATION > n"
    project.goal(agent={"command": step}, check=failing, breaker={"max_iterations": 3})
    work(project)
    run = work(project, caps={"max_iterations": 4})
    with Supervisor() as supervisor:
        supervisor.restore(run.id, "best")
    assert (project.workspace / "n").read_text() == "1\n"


def test_a_cancel_that_arrives_as_the_process_shuts_down_holds(project):
    project.goal(agent={"command": "echo >> ../began; sleep 99"})

    def cancel_unseen_and_stop():
        if project.lines("began"):
            with Supervisor() as supervisor:
                if (run := find_run(supervisor.store, "last")).pid and not run.requested:
                    transitions.request(supervisor.store, run, Status.CANCELLED)
            return "interrupted"
        return None

    assert work(project, stop=cancel_unseen_and_stop).status == "cancelled"


def test_a_reloaded_setup_runs_if_it_has_changed(project):
    keys = {"agent": {"command": "echo 'BLOCKED: why?'"}, "check": "false"}
    for setup in ("one", "one", "two"):
        project.goal(setup=f"echo {setup} >> ../setups", **keys)
        work(project, **{"reload": True} if project.lines("setups") else {})
    assert project.lines("setups") == ["one", "two"]


@pytest.mark.parametrize("first", ["outer", "inner"])
def test_nested_workspaces_exclude_each_other_and_neighbours_do_not(project, first):
    inner, neighbour = Project(project.workspace, "inner"), Project(project.root, "workspace-2")
    one, other = (project, inner) if first == "outer" else (inner, project)
    one.goal(agent={"command": f"echo >> {project.root}/began; sleep 99"})
    for each in (other, neighbour):
        each.goal(agent={"command": "echo DONE"}, check="true")
    process = one.spawn("start")
    project.wait_for_lines("began")
    assert "one run at a time" in other.run("start", exits=1).stderr
    neighbour.run("start")
    process.terminate()
    process.wait()


def test_ctrl_c_does_not_wait_for_a_database_that_is_away(project):
    project.goal(agent={"command": "echo $$ >> ../began; sleep 999"})
    process = project.spawn("start")
    [agent] = project.wait_for_lines("began")
    with closing(sqlite3.connect(project.home / "supervisor.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        process.send_signal(signal.SIGINT)
        assert process.wait(50) == 1  # under the minute for which a command waits for its turn
    assert "all that it had stored is kept" in process.output.read_text()
    wait_for(lambda: not alive(agent))


def test_a_run_with_damaged_state_reaches_the_inbox_and_can_be_cancelled(project):
    project.goal(agent={"command": "true"}, check="false")
    with Supervisor() as supervisor:
        run = supervisor.start(project.workspace / "goal.yaml", detach=True)
        with supervisor.store.writing() as db:
            db.execute(state.update().where(state.c.key == "position").values(value={"phase": "nonsense"}))
        project.spawn("daemon")
        assert supervisor.wait(run.id).trigger == "environment"
    assert "is damaged" in project.run("runs", "show", run.id).stdout
    assert project.json("runs", "cancel", run.id)["status"] == "cancelled"


def test_a_run_that_is_held_back_says_so(project):
    with Supervisor() as supervisor:
        supervisor.start(project.goal(agent={"command": "true"}), detach=True)
        with supervisor.store.writing() as db:
            db.execute(runs.update().values(status="interrupted", crashes=SUSPECT_CRASHES))
    assert "held back" in project.run("runs", "show", "last").stdout


def test_a_changed_goal_is_blamed_on_the_file_that_holds_it(project):
    project.write("PROMPT.md", "One thing")
    project.write("goal.yaml", "goal_file: PROMPT.md\nagent: {command: 'true'}")
    work(project, stop=lambda: "paused")
    project.write("PROMPT.md", "Another")
    assert "PROMPT.md has changed" in project.run("start", exits=1).stderr


def test_turning_the_reviewer_off_is_a_change_of_the_goal(project):
    keys = {"agent": {"command": "echo 'BLOCKED: why?'"}, "check": "false"}
    project.goal(**keys)
    project.run("start", exits=2)
    project.goal(**keys, reviewer="none")
    assert "has changed" in project.run("start", exits=2).stderr
