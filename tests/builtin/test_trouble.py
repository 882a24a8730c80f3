"""Trouble that is not the agent's: refusals, spent quotas, overflows in disguise and streams that break."""

import threading
from itertools import islice

import pytest

from supervisor.model.run import Status
from supervisor.store.database import Store
from supervisor.store.notifications import undelivered
from tests.builtin.scripted import DONE, having, page_tool, paging, run_script
from tests.harness import ScriptedClock, attempts_of, escalation_of, work
from tests.model_server import FORMATS, Canned, Fail, ModelServer, Say, shell
from tests.support import PATIENCE

both_formats = pytest.mark.parametrize("wire", FORMATS)
PAGES = having(page_tool())


@both_formats
@pytest.mark.parametrize("calls", [[], [shell("touch ran")]], ids=["words", "a call"])
def test_a_refusal_runs_nothing_and_is_paid_for_stored_and_shown(project, wire, calls):
    with ModelServer([Say(DONE, calls, refusal="That is against my rules"), DONE]) as model:
        project.goal(agent=model.agent(wire))
        run = work(project)

        assert (run.trigger, run.iterations, model.answered, run.tokens_used) == ("environment", 0, 1, model.tokens)
        assert "That is against my rules" in escalation_of(run).reason
        assert "That is against my rules" in project.run("runs", "messages", "last").stdout
        assert work(project).status is Status.SUCCEEDED

    assert (model.answered, model.invalid) == (2, [])
    assert not (project.workspace / "ran").exists()


@pytest.mark.parametrize(
    ("reason", "requests"), [("guardrail_intervened", 1), ("error", 3), ("insufficient_system_resource", 3)]
)
def test_a_compatible_servers_own_word_for_a_failure_runs_nothing(project, reason, requests):
    run, model = run_script(project, lambda _: Say(calls=[shell("touch ran")], stop_reason=reason))

    assert (run.trigger, run.iterations, model.answered) == ("environment", 0, requests)
    assert reason in escalation_of(run).reason
    assert not (project.workspace / "ran").exists()


def test_its_own_word_for_a_stop_is_no_failure(project):
    run, _ = run_script(project, [Say(DONE, stop_reason="eos")])
    assert run.status is Status.SUCCEEDED


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, {"error": {"code": "invalid_prompt", "message": "It was flagged"}}),
        (200, [{"error": {"code": 400, "status": "content_filter", "message": "It was flagged"}}]),
        (200, {"choices": [{"error": {"code": 403, "type": "moderation", "message": "It was flagged"}}]}),
        (200, {"object": "error", "type": "content_filter", "message": "It was flagged"}),
    ],
)
def test_a_blocked_prompt_escalates_at_once_with_its_own_remedy(project, status, body):
    with Canned([(status, body)]) as server:
        project.goal(agent=server.agent())
        run = work(project, ScriptedClock(speed=4000))

    assert (run.trigger, len(server.requests)) == ("environment", 1)
    assert "It was flagged. Reword the goal" in escalation_of(run).reason


@pytest.mark.parametrize(
    ("wire", "fail"),
    [
        ("anthropic", Fail(400, "You have reached your specified API usage limits.", "invalid_request_error")),
        ("anthropic", Fail(429, "The cap is reached", "enforced_spend_limit_reached")),
        ("anthropic", Fail(400, "Pay first", "billing_error")),
        ("openai", Fail(429, "The cap is reached", "project_spend_limit_exceeded")),
        ("openai", Fail(429, "The cap is reached", "organization_spend_limit_exceeded")),
        ("openai", Fail(200, "The cap is reached", "insufficient_quota")),
    ],
)
def test_a_spend_limit_escalates_at_once(project, wire, fail):
    run, model = run_script(project, [fail], wire)

    assert (run.trigger, run.iterations, model.answered) == ("environment", 0, 1)
    assert fail.message.rstrip(".") in escalation_of(run).reason
    assert "raise its limit" in escalation_of(run).reason


@pytest.mark.parametrize(
    ("wire", "overflow"),
    [
        ("openai", Fail(400, "Please reduce the length of the messages or completion.", "invalid_request_error")),
        ("openai", Fail(200, "Too much", "context_length_exceeded")),
        ("anthropic", Fail(200, "prompt is too long", "invalid_request_error")),
        ("anthropic", Say("I was", [shell("touch ran")], stop_reason="model_context_window_exceeded")),
        ("openai", Say("I was", [shell("touch ran")], stop_reason="model_length")),
    ],
)
def test_an_overflow_of_any_shape_shrinks_the_view(project, wire, overflow):
    def script(request):
        return overflow if request.number == 10 else paging(11)(request)

    run, model = run_script(project, script, wire, make_agent=PAGES)

    assert (run.status, run.tokens_used) == (Status.SUCCEEDED, model.tokens)
    assert len(model.requests[11].body) < 0.7 * len(model.requests[10].body)
    assert not (project.workspace / "ran").exists()


@pytest.mark.parametrize(
    ("wire", "code"), [("openai", "502"), ("openai", "rate_limit_exceeded"), ("anthropic", "overloaded_error")]
)
def test_a_200_that_holds_an_outage_is_waited_out(project, wire, code):
    run, model = run_script(project, [Fail(200, "Not now", code), DONE], wire, clock=ScriptedClock())
    assert (run.status, run.iterations, model.answered) == (Status.SUCCEEDED, 1, 2)


def test_a_429_that_always_says_to_try_again_is_told_of_once_and_then_escalates(project):
    fail = Fail(429, "Quota exceeded, limit: 5. Please retry in 57s.")
    run, model = run_script(project, [fail], goal={"notify": [{"command": "true"}]}, clock=ScriptedClock(speed=400))

    assert (run.trigger, run.iterations) == ("environment", 0)
    assert 60 <= model.answered <= 66
    assert "limit: 5" in escalation_of(run).reason
    with Store() as store:
        assert [notification.event["event"] for notification in undelivered(store)] == ["waiting", "escalated"]


def streamed(project, wire, stream, script, **agent):
    with ModelServer(script) as model:
        model.stream = lambda events: stream(events, model.answered)
        project.goal(agent=model.agent(wire, **agent), breaker={"max_iterations": 1})
        return work(project, ScriptedClock()), model


def test_a_reply_that_keeps_coming_is_not_silent(project):
    def slowly(events, _):
        for event in events:
            threading.Event().wait(0.2)
            yield event

    reply = Say(calls=[shell(f"touch {number}") for number in range(6)])
    run, _ = streamed(project, "openai", lambda e, n: slowly(e, n) if n == 1 else e, [reply, DONE], idle_timeout="2s")
    assert run.status is Status.SUCCEEDED


def test_a_reply_that_stalls_is_silent(project):
    released = threading.Event()

    def stalling(events, _):
        yield from islice(events, 2)
        released.wait(PATIENCE)

    run, _ = streamed(project, "openai", stalling, [DONE], idle_timeout="0.3s")
    released.set()
    assert "idle_timeout" in attempts_of(run)[0]["error"]


@both_formats
@pytest.mark.parametrize("error", [[], [{"type": "error", "error": {"type": "overloaded_error", "message": "Full"}}]])
def test_a_stream_that_breaks_off_runs_nothing_and_is_charged_as_an_estimate(project, wire, error):
    def breaking(events, number):
        return iter([*list(events)[:-2], *error]) if number == 1 else events

    run, model = streamed(project, wire, breaking, [Say(calls=[shell("touch ran")]), DONE])

    assert (run.status, run.iterations, run.estimated) == (Status.SUCCEEDED, 1, True)
    assert run.tokens_used == pytest.approx(model.tokens, rel=0.25)
    assert not (project.workspace / "ran").exists()


@pytest.mark.parametrize("refusals", [[], [(400, {"error": {"message": "You must be verified to stream this model"}})]])
def test_a_server_that_does_not_stream_is_paid_once(project, refusals):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": DONE}}
    reply = {"id": "1", "object": "chat.completion", "created": 1, "model": "any", "choices": [choice]}
    with Canned([*refusals, (200, reply)]) as server:
        project.goal(agent=server.agent())
        run = work(project)

    assert (run.status, len(server.requests)) == (Status.SUCCEEDED, len(refusals) + 1)


def test_cache_writes_that_a_provider_reports_are_charged_at_their_price(project):
    agent = {"prices": {"input": 1, "cache_write": 3, "output": 1}}
    run, model = run_script(project, [Say(DONE, written_to_cache=100)], "anthropic", agent=agent)
    assert run.cost_usd == pytest.approx((model.tokens + 200) / 1e6)
