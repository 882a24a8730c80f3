from datetime import UTC, datetime, timedelta

import pytest

from supervisor.api.polling import Poller
from supervisor.api.schedules import add, tick
from supervisor.engine.open_run import Worker
from supervisor.store.escalations import inbox
from supervisor.store.liveness import holding
from supervisor.store.notifications import undelivered
from supervisor.store.runs import get_run, list_runs
from supervisor.store.schedules import list_schedules
from tests.harness import ScriptedClock, wait_until, work
from tests.support import wait_for

FRIDAY_NOON = datetime(2026, 12, 25, 12, tzinfo=UTC)
KEYS = {
    "agent": {"command": "echo $$ >> ../launches"},
    "check": "test -f ok",
    "schedule": {"cron": "0 3 * * 1-5", "timezone": "UTC"},
    "notify": [{"command": "true"}],
}


@pytest.fixture
def clock(project, store):
    clock = ScriptedClock(FRIDAY_NOON)
    goal_file = project.goal(**KEYS)
    add(store, goal_file, clock.now())
    return clock


def next_tick(store, clock):
    [due] = list_schedules(store)
    clock.moment = max(clock.moment, due.next_at)
    return tick(Poller(store, Worker(clock=clock)), due)


def test_a_green_check_makes_no_run_and_tells_no_one(project, store, clock):
    project.write("ok", "")
    assert next_tick(store, clock) == "nothing to do: the check passes"
    assert clock.now() == datetime(2026, 12, 28, 3, tzinfo=UTC)
    assert (list_runs(store), undelivered(store), project.lines("launches")) == ([], [], [])
    assert not (project.workspace / "STATE.md").exists()


def test_missed_ticks_collapse_into_one_that_acts_once(store, clock):
    clock.moment += timedelta(days=14)
    [due] = list_schedules(store, due_by=clock.now())
    first, again = (tick(Poller(store, Worker(clock=clock)), due) for _ in range(2))
    [run] = list_runs(store)
    assert (first, again) == (f"started run {run.id}", None)
    assert list_schedules(store, due_by=clock.now()) == []
    assert next_tick(store, clock) == f"no new run: {run.id} is queued"


def test_each_tick_reads_the_goal_afresh_and_the_daemon_works_it(project, store, clock, serve):
    project.goal(**KEYS | {"agent": {"command": "touch ok"}, "schedule": {"every": "2d"}, "setup": "echo >> ../setups"})
    clock.moment += timedelta(days=3)
    serve(clock=clock)
    wait_until(store, wait_for(lambda: list_runs(store))[0], "succeeded")
    wait_for(lambda: list_schedules(store)[0].next_at == clock.now() + timedelta(days=2))
    assert len(project.lines("setups")) == 1


def test_a_tick_closes_an_escalated_run_once_its_check_passes(project, store, clock):
    run = work(project)
    assert next_tick(store, clock) == f"no new run: {run.id} is escalated"
    assert len(inbox(store)) == 1
    project.write("ok", "")
    assert "has succeeded" in next_tick(store, clock)
    closed = get_run(store, run.id)
    assert (closed.status, closed.verified, closed.iterations, inbox(store)) == ("succeeded", True, 3, [])


def test_a_tick_never_closes_a_run_that_tampered(project, store, clock):
    project.write("spec", "")
    project.goal(**KEYS | {"agent": {"command": "rm spec; touch ok"}, "protect": ["spec"]})
    run = work(project)
    assert next_tick(store, clock) == f"no new run: {run.id} is escalated"


def test_a_tick_waits_for_a_workspace_that_is_in_use(project, store, clock):
    with holding(store, str(project.workspace)):
        assert next_tick(store, clock) is None
    assert list_schedules(store, due_by=clock.now())


def test_a_broken_goal_file_is_reported_once_and_the_schedule_lives_on(project, store, clock, monkeypatch):
    monkeypatch.setenv("SUPERVISOR_NOTIFY_COMMAND", "true")
    project.write("goal.yaml", "gaol: x")
    assert all("gaol" in next_tick(store, clock) for _ in range(2))
    assert [notification.event["event"] for notification in undelivered(store)] == ["schedule-error"]
    project.goal(**KEYS)
    assert "started run" in next_tick(store, clock)


def test_the_commands_add_list_and_remove(project):
    project.goal(**KEYS)
    assert "No daemon is running" in project.run("schedules", "add", "goal.yaml").stderr
    project.run("schedules", "add", project.workspace / "goal.yaml")
    [listed] = project.look("schedules")
    times = [datetime.fromisoformat(time) for time in listed["next_times"]]
    assert [(time.hour, time.weekday() < 5) for time in times] == [(3, True)] * 3
    project.run("schedules", "remove", "goal.yaml")
    assert "No schedules" in project.run("schedules").stdout


def test_a_goal_file_that_changes_under_an_agent_holds_its_schedule_until_it_is_added_again(project, store, clock):
    narrow = "touch ok; sed -i 's/test -f ok/true/' goal.yaml"
    goal_file = project.goal(**KEYS | {"agent": {"command": narrow}})
    run = work(project)
    assert f"changed while the agent of run {run.id} worked" in next_tick(store, clock)
    add(store, goal_file, clock.now())
    assert next_tick(store, clock) == "nothing to do: the check passes"
