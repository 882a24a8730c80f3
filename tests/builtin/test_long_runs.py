"""Many steps and large results, against a server that refuses what a provider would."""

import json
import shutil

import pytest

from supervisor.conversation import Message
from supervisor.model.run import Status
from tests.builtin.scripted import (
    DONE,
    GOAL,
    answered_by,
    having,
    page_tool,
    paging,
    results_of,
    run_script,
    stored_view_of,
)
from tests.harness import ScriptedClock, escalation_of, messages_of, work
from tests.model_server import FORMATS, Fail, ModelServer, Say, shell
from tests.support import NO_SHORTCUTS, ROOT

both_formats = pytest.mark.parametrize("wire", FORMATS)
PAGES = having(page_tool())


@both_formats
def test_a_long_run_keeps_the_goal_and_the_prompt_cache(project, wire):
    steps = 2000 if NO_SHORTCUTS else 400
    agent, server = {"context_window": 32_000}, {"limit": 32_000, "keep": False}
    run, model = run_script(project, paging(steps), wire, agent=agent, server=server, make_agent=PAGES)

    print(f"{wire}: {model.reuse:.1%} repeated, largest request {model.largest:,} bytes")
    assert run.status is Status.SUCCEEDED
    assert (model.answered, model.overflows) == (steps + 1, [])
    assert model.reuse >= 0.88
    assert model.largest < 50_000
    assert (run.tokens_used, run.estimated) == (model.tokens, False)


@pytest.mark.parametrize("window", range(2, 10))
def test_small_windows_and_parallel_calls_make_no_invalid_request(project, window):
    agent = {"conversation_manager": {"params": {"window_size": window}}}
    script = paging(60, calls=lambda step: 3 if step % 4 == 0 else 1)
    run, model = run_script(project, script, FORMATS[window % 2], agent=agent, make_agent=PAGES)

    assert (run.status, model.answered) == (Status.SUCCEEDED, 61)
    assert max(len(request.turns) for request in model.requests) <= max(window, 3)


@both_formats
@pytest.mark.parametrize(
    "large", ["word " * 80_000, json.dumps([{"id": n} for n in range(29_500)])], ids=["text", "json"]
)
def test_a_400_kb_result_causes_no_refusal_and_is_stored_whole(project, wire, large):
    tool = page_tool(lambda number: large if number == 150 else f"{number} " * 500)
    agent, server = {"context_window": 32_000}, {"limit": 32_000}
    run, model = run_script(project, paging(20), wire, agent=agent, server=server, make_agent=having(tool))

    assert (run.status, model.overflows) == (Status.SUCCEEDED, [])
    assert results_of(run)[15].content == large
    assert "chars removed" in model.requests[16].results[0]


@both_formats
def test_the_view_is_the_same_bytes_after_every_restart(project, wire):
    """Each request is first refused as the run is paused, and then made again by a new agent, from the store."""
    agent = {
        "context_window": 6000,
        "conversation_manager": {"params": {"window_size": 16}},
        "context": {"clear_tool_results": {"trigger": 3000, "keep_last": 2, "min_chars": 3000}},
    }
    pausing = []

    def script(request):
        step, again = divmod(request.number, 2)
        if not again:
            pausing.append(True)
            return Fail(429, headers={"Retry-After": "1"})
        calls = [("page", {"number": step * 10 + place}) for place in range(1 + step % 2)]
        return Say(f"Step {step}", calls, reasoning=f"thought {step}") if step < 14 else DONE

    tool, clock = page_tool(lambda number: f"é {number} " * (100 + number * 37 % 900)), ScriptedClock()
    with ModelServer(script) as model:
        project.goal(agent=model.agent(wire, **agent))
        for _ in range(16):
            pausing.clear()
            run = work(project, clock, having(tool), stop=lambda: Status.PAUSED if pausing else None)

    assert (run.status, run.iterations, model.invalid) == (Status.SUCCEEDED, 1, [])
    bodies = [request.body for request in model.requests]
    assert bodies[::2] == bodies[1::2]
    assert model.requests[-1].turns[-2].reasoning == ["thought 13"]
    for reduction in (b"Result cleared", b"chars removed", b"were dropped"):
        assert any(reduction in body for body in bodies)


def test_going_on_after_a_long_history_reads_only_its_end(project, monkeypatch):
    asked, read = [], []
    agent = answered_by(lambda _: asked.append(1) or DONE, page_tool())
    busy = answered_by(lambda _: asked.append(1) or [("page", {"number": len(asked)})], page_tool())
    project.goal(agent={"model": "default"})
    work(project, make_agent=busy, stop=lambda: Status.PAUSED if len(asked) >= 600 else None)
    from_dict = Message.from_dict
    monkeypatch.setattr(Message, "from_dict", lambda data: read.append(1) or from_dict(data))

    assert work(project, make_agent=agent).status is Status.SUCCEEDED
    assert 0 < len(read) < 350


@both_formats
def test_an_overflow_teaches_the_real_limit(project, wire):
    run, model = run_script(project, paging(60), wire, server={"limit": 6000}, make_agent=PAGES)

    assert (run.status, len(model.overflows)) == (Status.SUCCEEDED, 1)
    assert stored_view_of(run).context_window == 6000


def test_a_tokenizer_far_denser_than_the_estimate_causes_no_overflow(project):
    agent, server = {"context_window": 16_000}, {"limit": 16_000, "bytes_per_token": 1.5}
    run, model = run_script(project, paging(40), agent=agent, server=server, make_agent=PAGES)

    assert (run.status, model.overflows) == (Status.SUCCEEDED, [])


def test_refusals_are_retried_three_times_each_smaller(project):
    def script(request):
        return paging(19)(request) if request.number < 18 else Fail(400, "Input is too long")

    run, model = run_script(project, script, make_agent=PAGES)

    sizes = [len(request.body) for request in model.requests[18:]]
    assert (run.trigger, run.iterations, len(sizes)) == ("context-overflow", 0, 4)
    assert sizes == sorted(set(sizes), reverse=True)


@pytest.mark.parametrize(("manager", "limit"), [("none", 3000), ("sliding_window", 300)])
def test_a_view_that_cannot_shrink_escalates_with_the_sizes(project, manager, limit):
    agent = {"conversation_manager": manager}
    run, model = run_script(project, paging(9), agent=agent, server={"limit": limit}, make_agent=PAGES)

    assert (run.trigger, len(model.overflows)) == ("context-overflow", 1)
    assert f"{model.overflows[0]:,} tokens" in escalation_of(run).reason
    assert f"takes {limit:,}" in escalation_of(run).reason


def summarising(summary):
    """40,000 tokens of history, half of it in one message."""
    steps = iter(range(41))

    def script(request):
        assert GOAL in request.text
        if not request.tools:
            return summary
        step = next(steps)
        return Say(calls=[("page", {"number": step})]) if step < 40 else DONE

    return script, having(page_tool(lambda number: f"{number:03} " * (20_000 if number == 7 else 500)))


@pytest.mark.parametrize("window", [8000, 200_000])
def test_summaries_fit_their_own_request_and_are_paid_for(project, window):
    script, tools = summarising("It read many pages.")
    agent = {"conversation_manager": {"type": "summarizing", "params": {"preserve_recent_messages": 2}}}
    agent["context_window"] = window
    run, model = run_script(project, script, agent=agent, server={"limit": 8000}, make_agent=tools)

    assert (run.status, run.tokens_used) == (Status.SUCCEEDED, model.tokens)
    assert "It read many pages." in model.requests[-1].text
    view = stored_view_of(run)
    assert "It read many pages." in view.messages[0].text
    assert view.fates[2] == "summarized"


def test_a_summary_is_asked_for_in_the_goals_words_and_a_refused_one_is_not_used(project):
    script, tools = summarising(Say("I would rather not", refusal="No"))
    params = {"preserve_recent_messages": 2, "summarization_system_prompt": "Sum up in French."}
    agent = {"conversation_manager": {"type": "summarizing", "params": params}}
    run, model = run_script(project, script, agent=agent, server={"limit": 8000}, make_agent=tools)

    assert (run.status, run.tokens_used) == (Status.SUCCEEDED, model.tokens)
    assert {request.system for request in model.requests if not request.tools} == {"Sum up in French."}
    assert not any("rather not" in request.text for request in model.requests)


def test_when_summarising_always_fails_the_run_goes_on_and_says_so(project):
    script, tools = summarising(Fail(500, "the summariser is down"))
    agent = {"conversation_manager": {"type": "summarizing", "params": {"preserve_recent_messages": 2}}}
    run, _ = run_script(project, script, agent=agent, server={"limit": 8000}, make_agent=tools)

    assert run.status is Status.SUCCEEDED
    assert "Summarising failed" in project.run("runs", "logs", "last").stdout


def test_the_stored_view_tells_each_messages_fate(project):
    agent = {
        "conversation_manager": {"params": {"window_size": 10, "reduce_to": 1}},
        "context": {"max_result_tokens": 300, "clear_tool_results": {"trigger": 100, "keep_last": 2, "min_chars": 900}},
    }
    run, model = run_script(project, paging(6), agent=agent, make_agent=PAGES)

    view = stored_view_of(run)
    dropped = dict.fromkeys(range(2, 6), "dropped")
    assert view.fates == dropped | {7: "cleared", 9: "cleared", 11: "cut", 13: "cut"}
    assert view.removed_message_count == 4
    sent = [text for turn in model.requests[-1].turns for _, text in turn.results]
    assert [result.content for message in view.messages for result in message.results] == sent
    assert len(messages_of(run)) == 14


def test_the_example_manager_works_from_its_file(project, monkeypatch):
    shutil.copytree(ROOT / "examples/custom-manager", project.workspace, dirs_exist_ok=True)
    with ModelServer([*(Say(calls=[shell(f"seq {last} > numbers.txt")]) for last in range(11, 21)), "Done"]) as model:
        monkeypatch.setenv("SUPERVISOR_MODEL", "openai-chat:scripted")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
        run = work(project)

    assert (run.status, model.invalid) == (Status.SUCCEEDED, [])
    assert [len(request.turns) // 2 for request in model.requests] == [0, 1, 2, 3, 4, 5, 6, 7, 4, 5, 6]
    assert "custom manager" in stored_view_of(run).caveat


def test_another_providers_call_ids_are_made_legal_for_anthropic(project):
    run_script(project, [Say(calls=[shell("true")], call_id="functions.shell:0"), "BLOCKED: who next?"])
    _, model = run_script(project, [DONE], "anthropic", goal={"breaker": {"max_iterations": 2}}, reload=True)
    [call] = [call for turn in model.requests[0].turns for call in turn.calls]
    assert call[0].replace("_", "").isalnum()
