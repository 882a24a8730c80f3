"""How an iteration ends, waits and goes on."""

import socket
import threading
from datetime import timedelta
from types import SimpleNamespace

import pytest

from supervisor.model.run import Status
from tests.builtin.scripted import DONE, GOAL, answered_by, having, page_tool, results_of, run_script, stored_view_of
from tests.harness import ScriptedClock, attempts_of, escalation_of, messages_of, work
from tests.model_server import FORMATS, Fail, ModelServer, Say, shell
from tests.support import PATIENCE, alive, wait_for

both_formats = pytest.mark.parametrize("wire", FORMATS)
POLL = Say(calls=[("page", {"number": 1})])


def pause_when(condition):
    return lambda: Status.PAUSED if condition() else None


@both_formats
def test_usage_and_cost_are_exact_and_the_key_is_sent(project, wire, monkeypatch):
    monkeypatch.setenv("MY_KEY", "key-for-the-test")
    agent = {"prices": {"input": 2, "cached_input": 1, "output": 2}, "api_key": "${MY_KEY}"}
    run, model = run_script(project, [Say(DONE, cached=100)], wire, agent=agent)

    assert (run.result, run.tokens_used, run.estimated) == (DONE, model.tokens, False)
    assert run.cost_usd == pytest.approx((2 * model.tokens - 100) / 1e6)
    assert any("key-for-the-test" in value for value in model.requests[0].headers.values())


def test_anthropic_is_asked_to_cache(project):
    _, model = run_script(project, [DONE], "anthropic")
    assert b"cache_control" in model.requests[0].body


def test_usage_that_the_server_leaves_out_is_marked_as_an_estimate(project):
    run, model = run_script(project, [Say(DONE, usage=False)])

    assert run.estimated
    assert run.tokens_used == pytest.approx(model.tokens, rel=0.3)


def test_a_budget_stops_the_next_paid_call(project):
    run, model = run_script(project, [POLL], goal={"breaker": {"token_budget": 10}}, make_agent=having(page_tool()))

    assert (run.trigger, model.answered) == ("token-budget", 1)
    assert results_of(run)[0].content.startswith("Not run")


def test_the_reply_that_finishes_is_kept_though_it_reaches_the_budget(project):
    run, _ = run_script(project, [DONE], goal={"breaker": {"token_budget": 10}})
    assert run.status is Status.SUCCEEDED


@both_formats
def test_a_busy_provider_is_waited_for_and_uses_no_iteration(project, wire):
    clock, times = ScriptedClock(), []
    answers = [Fail(429, headers={"Retry-After": "120"}), Fail(529), DONE]
    run, _ = run_script(project, lambda r: times.append(clock.now()) or answers[r.number], wire, clock=clock)

    assert (run.status, run.iterations, len(times)) == (Status.SUCCEEDED, 1, 3)
    assert timedelta(seconds=120) <= times[1] - times[0] <= timedelta(seconds=125)
    assert times[2] > times[1], "the SDK has made no retry of its own"


def test_a_server_that_is_down_is_waited_for_and_named(project):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        project.goal(agent={"model": "openai-chat:any", "base_url": f"http://{address}/v1"})
        run = work(project, ScriptedClock(speed=4000))

    assert (run.trigger, run.iterations) == ("environment", 0)
    assert address in escalation_of(run).reason


@both_formats
@pytest.mark.parametrize(
    ("fail", "remedy"),
    [
        (Fail(401, "bad key"), "Check the key"),
        (Fail(429, "no money", "insufficient_quota"), "Add credit"),
        (Fail(404, "no such model"), "`model`"),
    ],
)
def test_what_a_person_must_mend_escalates_at_once(project, wire, fail, remedy):
    run, model = run_script(project, [fail], wire)

    assert (run.trigger, run.iterations, model.answered) == ("environment", 0, 1)
    assert fail.message in escalation_of(run).reason
    assert remedy in escalation_of(run).reason


def test_polling_that_advances_is_no_loop(project):
    progress = iter(range(1, 13))
    tool = page_tool(lambda _: f"{next(progress)}/12")
    run, _ = run_script(project, [*[POLL] * 12, DONE], make_agent=having(tool))

    assert run.status is Status.SUCCEEDED
    assert not any(result.warned for result in results_of(run))


@pytest.mark.parametrize("restarts", [False, True])
def test_polling_that_never_changes_is_warned_then_stopped(project, restarts):
    tools = having(page_tool(lambda _: "1/12"))
    with ModelServer([*[POLL] * 12, DONE]) as model:
        project.goal(agent=model.agent(), breaker={"max_iterations": 1})
        for steps in range(1, 5) if restarts else ():
            calls = []
            counting = having(page_tool(lambda _, calls=calls: calls.append(1) or "1/12"))
            assert work(project, make_agent=counting, stop=pause_when(calls.__len__)).status is Status.PAUSED
            assert model.answered == steps
        run = work(project, make_agent=tools)

    assert model.answered == 5
    assert ["Warning" in request.results[0] for request in model.requests[1:]] == [False, False, True, True]
    [attempt] = attempts_of(run)
    assert attempt["outcome"] == "failure"
    assert "same" in attempt["error"]


def test_a_call_cut_off_by_a_crash_gets_one_result_and_is_not_run_again(project):
    started = project.workspace / "lines"
    hung = threading.Event()

    def script(request):
        if request.number == 1:
            hung.wait(PATIENCE)
        return DONE if request.number else Say(calls=[shell("echo $$ >> lines; sleep 600")])

    with ModelServer(script) as model:
        project.goal(agent=model.agent())
        for reached in (lambda: started.exists() and started.read_text(), lambda: model.answered == 2):
            process = project.spawn("start", "goal.yaml")
            wait_for(reached)
            process.kill()
            process.wait()
            wait_for(lambda: not alive(started.read_text()))
        hung.set()
        run = work(project)

    [result] = results_of(run)
    assert (run.status, run.iterations, model.invalid) == (Status.SUCCEEDED, 1, [])
    assert result.is_error
    assert "outcome is unknown" in result.content
    assert len(started.read_text().splitlines()) == 1


class Crash(BaseException):
    pass


def test_a_final_reply_that_was_stored_is_not_paid_for_again(project):
    def dying(spec, goal):
        agent = having()(spec, goal)
        finish = agent.work

        def finish_and_die(iteration):
            finish(iteration)
            raise Crash

        agent.work = finish_and_die
        return agent

    with ModelServer([DONE]) as model:
        project.goal(agent=model.agent())
        with pytest.raises(Crash):
            work(project, make_agent=dying)
        run = work(project)

    assert (run.status, model.answered) == (Status.SUCCEEDED, 1)


def test_a_pause_ends_a_request_in_flight(project):
    released = threading.Event()
    with ModelServer(lambda _: released.wait(PATIENCE) and DONE) as model:
        project.goal(agent=model.agent())
        run = work(project, stop=pause_when(lambda: model.answered))
        assert (run.status, run.tokens_used) == (Status.PAUSED, 0)
        released.set()
        assert work(project).status is Status.SUCCEEDED


def test_a_pause_ends_the_tools_in_flight_and_answers_every_call(project):
    pids = [project.workspace / name for name in "ab"]
    calls = [*(shell(f"echo $$ > {pid}; sleep 600") for pid in pids), ("write_file", {"path": "late", "content": ""})]
    stop = pause_when(lambda: all(pid.exists() and pid.read_text() for pid in pids))
    run, _ = run_script(project, [Say(calls=calls)], stop=stop)

    assert run.status is Status.PAUSED
    assert not any(alive(pid.read_text()) for pid in pids)
    assert [result.is_error for result in results_of(run)] == [True] * 3
    assert not (project.workspace / "late").exists()


@pytest.mark.parametrize("limit", ["timeout", "idle_timeout"])
def test_a_model_that_never_answers_times_out(project, limit):
    released = threading.Event()
    run, _ = run_script(project, lambda _: released.wait(PATIENCE) and DONE, agent={limit: "0.3s"})
    released.set()

    assert limit in attempts_of(run)[0]["error"]


def test_the_timeout_counts_work_across_a_pause_but_not_the_pause(project, monkeypatch):
    minutes = []
    monkeypatch.setattr("supervisor.agents.builtin.watch.time", SimpleNamespace(monotonic=lambda: 60 * sum(minutes)))
    slow = answered_by(lambda _: minutes.append(10) or [("page", {"number": len(minutes)})], page_tool())
    project.goal(agent={"model": "default", "timeout": "1h"}, breaker={"max_iterations": 1})
    work(project, make_agent=slow, stop=pause_when(lambda: len(minutes) == 4))
    minutes.append(600)

    run = work(project, make_agent=slow)

    assert (minutes.count(10), run.iterations) == (6, 1)


@both_formats
def test_a_cut_off_reply_runs_nothing_and_the_model_is_told(project, wire):
    script = [Say(calls=[shell("touch half")], cut_off=True), Say("I was saying", cut_off=True), DONE]
    run, model = run_script(project, script, wire)

    assert run.status is Status.SUCCEEDED
    assert not (project.workspace / "half").exists()
    assert "cut off" in model.requests[1].results[0]
    assert "cut off" in model.requests[2].turns[-1].texts[0]


def test_replies_that_are_always_cut_off_end_the_iteration(project):
    run, model = run_script(project, [Say(reasoning="hm", cut_off=True)])

    assert model.answered == 3
    assert "max_tokens" in attempts_of(run)[0]["error"]


@both_formats
def test_the_conversation_goes_on_across_iterations(project, wire):
    script = ["I have looked", Say(), Say(calls=[shell("touch done")]), "Made it"]
    run, model = run_script(project, script, wire, goal={"check": "test -e done", "breaker": {}})

    assert (run.status, run.iterations) == (Status.SUCCEEDED, 3)
    first, reply, briefing = model.requests[1].turns
    assert (first, reply.texts) == (model.requests[0].turns[0], ["I have looked"])
    assert GOAL in briefing.texts[0]


def test_guidance_reaches_the_next_step(project):
    def script(request):
        if request.number == 0:
            project.run("runs", "tell", "last", "Use tabs")
        return DONE if request.number else Say(calls=[shell("true")])

    _, model = run_script(project, script)
    assert "Use tabs" in model.requests[1].turns[-1].texts[0]


@both_formats
def test_a_server_that_repeats_one_call_id_still_gets_valid_requests(project, wire):
    script = [Say(calls=[shell(f"echo {step}"), shell("echo too")], call_id="same") for step in range(2)]
    run, model = run_script(project, [*script, DONE], wire)

    assert (run.status, model.requests[-1].results) == (Status.SUCCEEDED, ["1\n", "too\n"])


def test_a_reload_gives_notes_for_lost_tools_and_replaces_the_old_goal(project):
    with ModelServer([Say(calls=[shell("echo found it")]), "BLOCKED: what now?", DONE]) as model:
        project.goal(agent=model.agent())
        assert work(project).trigger == "blocked"
        project.goal(agent=model.agent("anthropic", tools=["read_file"]), goal="Write the report")
        run = work(project, reload=True)

    request = model.requests[-1]
    assert (run.status, request.tools, model.invalid) == (Status.SUCCEEDED, ["read_file"], [])
    assert request.turns[1].texts[0].startswith("Earlier step (shell, a tool you don't have)")
    assert request.turns[0].texts == ["The goal:\n\nWrite the report"]
    assert stored_view_of(run).fates == {1: "edited", 2: "noted", 3: "noted"}
    assert messages_of(run)[1].calls


def test_a_fallback_inherits_a_commands_history(project):
    with ModelServer([Say(calls=[shell("touch done")]), "Made it"]) as model:
        project.goal(agent={"command": "echo I give up"}, fallback=[model.agent()], check="test -e done")
        run = work(project)

    assert (run.status, model.invalid) == (Status.SUCCEEDED, [])
    assert "I give up" in model.requests[0].turns[1].texts[0]
