"""Presets inside a whole run, with its database, its waits and its escalations."""

from datetime import timedelta

import pytest

from supervisor.model.run import Status
from supervisor.store.database import Store
from supervisor.store.notifications import undelivered
from tests.harness import ScriptedClock, attempts_of, escalation_of, messages_of, work
from tests.presets.bench import HANG, NOON, Program, recording
from tests.presets.scripts import fails, runs, says


@pytest.fixture
def install(project, monkeypatch):
    def install(name):
        program = Program(project.root, name)
        monkeypatch.setenv("PATH", program.search_path)
        return program

    return install


def test_a_usage_limit_waits_for_its_reset_across_a_restart_and_uses_no_iteration(project, install):
    claude, launched_at = install("claude"), {}
    resets = [NOON + timedelta(seconds=10 * number) for number in range(1, 5)]
    for reset in resets:
        limit = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": reset.timestamp()}}
        claude.will([limit, *recording("claude", "usage_limit")[-1:]], then="exit 1")
    claude.will_replay("success", then="touch done")
    project.goal(agent="claude", check="test -f done", breaker={"max_iterations": 1, "stagnation": 2})

    class Watched(ScriptedClock):
        def now(self):
            launched_at.setdefault(claude.launches, self.moment)
            return self.moment

        def sleep(self, seconds):
            if self.moment == resets[0]:
                waiting.append(project.look("runs", "show", "last"))
            self.moment += timedelta(seconds=1)

    clock, waiting = Watched(NOON), []
    in_the_second_wait = resets[0] + timedelta(seconds=3)
    run = work(project, clock, stop=lambda: Status.INTERRUPTED if clock.moment == in_the_second_wait else None)
    assert (run.status, claude.launches) == (Status.INTERRUPTED, 2)
    assert [(shown["status"], shown["waiting_until"][:19]) for shown in waiting] == [("waiting", "2026-12-25T12:00:20")]

    run = work(project, clock)
    assert (run.status, run.iterations, run.tokens_used) == (Status.SUCCEEDED, 1, 3450)
    assert [launched_at[launch] for launch in range(1, 6)] == [NOON, *resets]
    assert [attempt["outcome"] for attempt in attempts_of(run)] == ["success"]


def test_a_limit_whose_reset_keeps_moving_is_told_once_and_then_escalates(project, install):
    gemini = install("gemini")
    for _ in range(5):
        gemini.will(fails("gemini", "Quota exceeded for metric: requests. Please retry in 1200s."), then="exit 1")
    project.goal(agent="gemini", check="false", notify={"command": "true"})

    run = work(project, ScriptedClock())

    assert (run.trigger, run.iterations, gemini.launches) == ("environment", 0, 5)
    assert "Quota exceeded" in escalation_of(run).reason
    with Store() as store:
        assert [notification.event["event"] for notification in undelivered(store)] == ["waiting", "escalated"]


def test_an_expired_login_that_exits_0_escalates_once_and_resumes_with_its_budget(project, install):
    claude = install("claude")
    claude.will_replay("success").will_replay("http401", then="exit 0").will_replay("success", then="touch done")
    project.goal(agent="claude", check="test -f done", breaker={"max_iterations": 2, "token_budget": 7000})

    run = work(project)
    assert (run.status, run.trigger, run.iterations, run.tokens_used) == (Status.ESCALATED, "environment", 1, 3450)
    assert "claude auth login" in escalation_of(run).reason
    assert claude.launches == 2

    run = work(project)
    assert (run.status, run.iterations, run.tokens_used, run.estimated) == (Status.SUCCEEDED, 2, 6900, False)


def test_an_expired_login_is_no_success_where_the_agent_decides(project, install):
    install("codex").will(says("codex", "DONE") + fails("codex", "unexpected status 401 Unauthorized"))
    project.goal(agent="codex")
    assert work(project).trigger == "environment"


def test_a_budget_stops_a_program_that_has_told_nothing(project, install):
    steps = [line for step in range(30) for line in runs("gemini", f"cat {step}.txt", "words " * 500)]
    install("gemini").will(steps, then=HANG)
    project.goal(agent="gemini", check="false", breaker={"token_budget": 20_000})
    run = work(project)
    assert (run.trigger, run.iterations, run.estimated) == ("token-budget", 1, True)
    assert run.tokens_used >= 20_000
    assert len(messages_of(run)) > 10
