"""The Python API, as a program uses it."""

import re
import threading
from contextlib import chdir

import pytest

from supervisor import Goal, Supervisor, SupervisorError, errors
from supervisor.engine.open_run import Worker
from supervisor.engine.runner import Runner
from tests.support import wait_for

ASKS_FIRST = {"command": "grep -q 'half to even' && touch ok || echo 'BLOCKED: how do I round?'"}


@pytest.fixture
def supervisor(project):
    with Supervisor() as supervisor, chdir(project.workspace):
        yield supervisor


@pytest.mark.parametrize("form", ["file", "keys", "value"])
def test_a_goal_in_any_form_is_started_answered_and_found(project, supervisor, form):
    keys = {"goal": "Round it", "agent": ASKS_FIRST, "check": "test -f ok"}
    goal = project.goal(**keys) if form == "file" else keys if form == "keys" else Goal(**keys)
    run = supervisor.start(goal)
    assert (run.status, run.workspace, bool(run.goal_file)) == ("escalated", str(project.workspace), form == "file")
    assert [(item.run_id, item.trigger) for item in supervisor.inbox()] == [(run.id, "blocked")]
    run = supervisor.resume(run.id, message="Round half to even")
    assert (run.status, run.verified, supervisor.inbox()) == ("succeeded", True, [])
    assert supervisor.runs("succeeded") == [supervisor.get("last")] == [supervisor.wait(run.id[:4])]
    assert project.look("runs", "show", run.id)["goal_file"] == run.goal_file


def test_goals_with_no_file_may_rest_side_by_side_in_a_home_of_the_programs_choice(project, tmp_path):
    keys = {"goal": "g", "agent": ASKS_FIRST, "workspace": str(project.workspace)}
    with Supervisor(tmp_path / "elsewhere") as supervisor:
        assert len({supervisor.start(keys).id for _ in range(2)}) == len(supervisor.inbox()) == 2
    assert project.look("runs") == []


def test_a_run_that_another_thread_works_is_told_paused_and_cancelled(project, supervisor):
    keys = {"goal": "g", "agent": {"command": "echo half > work; echo >> ../began; sleep 99"}}
    working = threading.Thread(target=supervisor.start, args=[keys])
    working.start()
    project.wait_for_lines("began")
    assert supervisor.diff("last").files == ["work"]  # of the live iteration
    assert supervisor.wait("last", timeout=0).status == "running"
    supervisor.tell("last", "Hurry")
    assert (supervisor.pause("last").status, supervisor.diff("last").files) == ("paused", ["work"])
    working.join()
    run = supervisor.cancel("last")
    [attempt] = supervisor.ledger("last")["attempts"]
    assert (run.status, attempt["files"], attempt["tokensUsed"]) == ("cancelled", ["work"], run.tokens_used)


def test_a_runner_needs_only_the_id(project, supervisor):
    keys = {"goal": "g", "agent": {"command": "echo >> n"}, "check": "test $(cat n | wc -l) = 2"}
    run_id, runner = supervisor.start(keys, detach=True).id, Runner(supervisor.store, Worker())
    assert runner.work(run_id).iterations == 2
    assert wait_for(lambda: supervisor.get(run_id).verified)


def test_refusals_are_typed_and_name_no_command(project, supervisor):
    goal_file = project.goal(agent={"command": "true"}, check="false", breaker={"max_iterations": 1})
    capped = supervisor.start(goal_file)
    ended = supervisor.start({"goal": "g", "agent": {"command": "true"}, "check": "true", "until": "check"})
    refusals = [
        (errors.NotFoundError, lambda: supervisor.get("nothing")),
        (errors.CapReachedError, lambda: supervisor.resume(capped.id)),
        (errors.EscalatedError, lambda: supervisor.pause(capped.id)),
        (errors.EndedError, lambda: supervisor.tell(ended.id, "more")),
        (errors.ConflictError, lambda: supervisor.resume(capped.id, escalation_id="another")),
        (errors.ScheduleNotFoundError, lambda: supervisor.remove_schedule("none")),
        (SupervisorError, lambda: supervisor.resume(capped.id, caps={"max_iterations": -1})),
        (SupervisorError, lambda: supervisor.restore(capped.id, "latest")),
        (SupervisorError, lambda: supervisor.start("missing.yaml")),
        (SupervisorError, lambda: supervisor.start({"goal": "g", "agnet": "claude"})),
        (SupervisorError, lambda: supervisor.start(Goal(goal="g", agent="claude", workspace="/no/such/folder"))),
    ]
    for kind, refused in refusals:
        with pytest.raises(kind) as refusal:
            refused()
        assert not re.search(r"supervisor \w| --\w", str(refusal.value))
