import json
import os
import signal
import socket
from datetime import timedelta
from resource import RLIMIT_NOFILE, setrlimit

import psutil

from supervisor.api.answers import Answer, prepare
from supervisor.api.control import pause
from supervisor.engine.budget import DailyBudget
from supervisor.engine.driver import MOST_CRASHES
from supervisor.model.run import SUSPECT_CRASHES
from supervisor.store import tables
from supervisor.store.daemons import daemon_is_up
from supervisor.store.notifications import undelivered
from supervisor.store.runs import get_run
from tests.harness import ScriptedClock, detach, escalation_of, wait_until
from tests.support import PATIENCE, Project, alive, wait_for

WAITS_FOR_GO = "echo $$ >> ../launches; until [ -f ../go ]; do sleep 0.05; done; touch ok"


def goal_in(tmp_path, name, command, **keys):
    project = Project(tmp_path, name)
    project.goal(**{"agent": {"command": command}, "check": "test -f ok"} | keys)
    return project


def start_daemon(project, *arguments, **options):
    daemon = project.spawn("daemon", *arguments, **options)
    wait_for(lambda: "daemon started" in daemon.output.read_text() or daemon.poll() is not None, "the daemon")
    return daemon


def test_runs_work_side_by_side_up_to_the_limit_and_a_waiting_one_holds_no_slot(tmp_path, project, store, serve):
    waiting = detach(store, goal_in(tmp_path, "busy", "exit 75"))
    runs = [detach(store, goal_in(tmp_path, name, WAITS_FOR_GO)) for name in "abc"]
    serve(max_runs=2, clock=ScriptedClock())
    project.wait_for_lines("launches", 2)
    assert [get_run(store, run.id).status for run in (waiting, *runs)] == ["waiting", "running", "running", "queued"]
    (tmp_path / "go").touch()
    for run in runs:
        wait_until(store, run, "succeeded")
    assert pause(store, get_run(store, waiting.id)).status == "paused"


def test_many_slots_get_as_many_open_files_as_the_system_allows(project):
    daemon = start_daemon(project, "--max-runs", 200, preexec_fn=lambda: setrlimit(RLIMIT_NOFILE, (256, 1000)))
    assert psutil.Process(daemon.pid).rlimit(RLIMIT_NOFILE) == (1000, 1000)


def test_runs_of_one_workspace_take_turns(project, store, serve):
    project.goal(agent={"command": f"{WAITS_FOR_GO}; echo DONE"})
    first = detach(store, project)
    second = detach(store, project, project.write("other.yaml", (project.workspace / "goal.yaml").read_text()))
    later = detach(store, goal_in(project.root, "elsewhere", "touch ok"))
    serve()
    wait_until(store, later, "succeeded")
    assert [get_run(store, run.id).status for run in (first, second)] == ["running", "queued"]
    (project.root / "go").touch()
    wait_until(store, second, "succeeded")


def test_one_runs_fault_harms_no_other(tmp_path, store, serve):
    homeless = goal_in(tmp_path, "homeless", "true")
    broken = detach(store, homeless)
    (homeless.workspace / "goal.yaml").unlink()
    homeless.workspace.rmdir()
    sound = detach(store, goal_in(tmp_path, "sound", "touch ok"))
    serve()
    assert wait_until(store, broken, "escalated").trigger == "environment"
    wait_until(store, sound, "succeeded")


def test_an_answer_is_picked_up(project, store, serve):
    project.goal(agent={"command": "grep -q magic && touch ok || echo 'BLOCKED: the word?'"}, check="test -f ok")
    serve()
    run = wait_until(store, detach(store, project), "escalated")
    assert "--detach" in escalation_of(run).command
    prepare(store, run, Answer("magic"), detach=True)()
    assert wait_until(store, run, "succeeded").iterations == 2


def test_the_daily_budget_holds_all_runs_until_tomorrow_with_one_notification(
    tmp_path, project, store, serve, monkeypatch
):
    monkeypatch.setenv("SUPERVISOR_NOTIFY_COMMAND", f"cat >> {tmp_path}/told")
    spend = """date +%N > n; echo '{"costUsd": 1}'; [ $SUPERVISOR_ITERATION -lt 3 ] || touch ok"""
    runs = [detach(store, goal_in(tmp_path, name, spend)) for name in "ab"]
    clock = ScriptedClock()
    serve(max_runs=1, daily_budget=DailyBudget(cost_usd=2), clock=clock)
    waiting = [wait_until(store, run, "waiting") for run in runs]
    assert [run.cost_usd for run in waiting] == [2, 0]
    assert waiting[0].waiting_until.astimezone().date() == clock.now().astimezone().date() + timedelta(days=1)
    wait_for(lambda: not undelivered(store))
    assert [json.loads(line)["event"] for line in project.lines("told")] == ["daily-budget"]

    clock.moment = waiting[0].waiting_until
    wait_until(store, runs[0], "succeeded")
    wait_for(lambda: (run := get_run(store, runs[1].id)).cost_usd == 1 and run.status == "waiting")
    serve(daily_budget=DailyBudget(cost_usd=100), clock=clock)
    wait_until(store, runs[1], "succeeded")


def test_sigterm_ends_the_agents_and_the_next_start_continues(project, store):
    project.goal(agent={"command": f"trap '' TERM; {WAITS_FOR_GO}"}, check="test -f ok")
    run = detach(store, project)
    daemon = start_daemon(project)
    [agent] = project.wait_for_lines("launches")
    assert "already running" in project.run("daemon", exits=1).stderr
    daemon.send_signal(signal.SIGTERM)
    assert daemon.wait() == 0
    assert not alive(agent)
    assert get_run(store, run.id).status == "interrupted"
    (project.root / "go").touch()
    start_daemon(project)
    wait_until(store, run, "succeeded")


def test_a_run_that_keeps_crashing_the_daemon_escalates_and_no_other(tmp_path, project, store):
    # The first two crashes must each catch the bystander at work, or it would sleep later, when it is worked alone.
    both_at_work = "[ $SUPERVISOR_ITERATION -gt 2 ] || [ -e ../launched-$SUPERVISOR_ITERATION ]"
    kill = "until [ -s ../daemon ]; do sleep 0.02; done; pid=$(cat ../daemon); rm ../daemon; kill -9 $pid; sleep 600"
    works = "touch ../launched-$SUPERVISOR_ITERATION; [ $SUPERVISOR_ITERATION -gt 2 ] || sleep 600; touch ok"
    culprit = detach(store, goal_in(tmp_path, "culprit", f"until {both_at_work}; do sleep 0.02; done; {kill}"))
    bystander = detach(store, goal_in(tmp_path, "bystander", works))
    for _ in range(MOST_CRASHES):
        daemon = project.spawn("daemon")
        (tmp_path / "daemon").write_text(str(daemon.pid))
        assert daemon.wait(PATIENCE) == -signal.SIGKILL
    assert [each["status"] for each in project.json("doctor", exits=None) if each["subject"] == "daemon"] == ["warning"]
    project.spawn("daemon")
    culprit = wait_until(store, culprit, "escalated")
    assert "crashed 5 times" in escalation_of(culprit).reason
    wait_until(store, bystander, "succeeded")
    prepare(store, culprit, Answer(caps={"max_iterations": MOST_CRASHES}), detach=True)()
    assert wait_until(store, culprit, "escalated").trigger == "max-iterations"  # each launch has counted


def test_a_run_that_is_held_back_after_crashes_says_why(tmp_path, project, store, serve):
    ahead, behind = (detach(store, goal_in(tmp_path, name, WAITS_FOR_GO)) for name in ("ahead", "behind"))
    with store.writing() as db:
        db.execute(tables.runs.update().values(crashes=SUSPECT_CRASHES))
    events = []
    serve(listener=events.append)
    [held] = wait_for(lambda: [event for event in events if event["event"] == "run_held_back"])
    assert (held["run_id"], ahead.id in held["reason"]) == (behind.id, True)
    assert "take it up in its turn" in project.run("start", behind.goal_file, exits=1).stderr
    (tmp_path / "go").touch()
    wait_until(store, behind, "succeeded")


def test_the_submitters_path_is_used_and_what_the_daemon_lacks_is_said(tmp_path, project, store):
    project.write("bin/my-agent", "#!/bin/sh\ntouch ok")
    shell = {"PATH": f"{project.workspace}/bin:{os.environ['PATH']}", "ONLY_HERE": "x"}
    project.goal(agent={"command": "my-agent"}, check="test -f ok")
    assert "No daemon is running" in project.run("start", "--detach", env=shell).stderr
    start_daemon(project)
    wait_for(lambda: project.look("runs", "show", "last")["status"] == "succeeded")

    project.goal(agent={"command": "my-agent", "env": {"A": "${ONLY_HERE}"}}, check="no-such-runner")
    done = project.run("start", "--detach", env=shell)
    assert "The daemon lacks ONLY_HERE" in done.stderr
    [escalation] = wait_for(lambda: project.look("inbox"))
    assert escalation["trigger"] == "environment"
    assert "no-such-runner" in escalation["reason"]
    assert shell["PATH"] in escalation["reason"]


def test_systemd_hears_ready_the_watchdog_and_stopping_and_agents_get_no_socket(project, store):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := f"\0supervisor-test-{os.getpid()}")
        systemd.settimeout(PATIENCE)
        daemon = project.spawn("daemon", env={"NOTIFY_SOCKET": f"@{address[1:]}", "WATCHDOG_USEC": "400000"})
        assert systemd.recv(99) == b"READY=1"
        assert daemon_is_up(store, store.host)
        project.goal(agent={"command": "echo ${NOTIFY_SOCKET:-none}; echo DONE"})
        assert wait_until(store, detach(store, project), "succeeded").result == "none\nDONE"
        assert [systemd.recv(99) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        daemon.terminate()
        wait_for(lambda: systemd.recv(99) == b"STOPPING=1")
        assert daemon.wait() == 0
