"""The other wire formats: a call, a restart, and the provider's opaque reasoning back as it came."""

import json

import pytest

from supervisor.model.run import Status
from tests.builtin.scripted import DONE, having, page_tool
from tests.harness import ScriptedClock, escalation_of, work
from tests.model_server import Canned

SIGNATURE = "c2lnbmVkIGJ5IHRoZSBwcm92aWRlcg=="
ARGUMENTS = {"number": 1}


def responses(calling):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "page", "arguments": json.dumps(ARGUMENTS)}
    text = [{"type": "output_text", "text": DONE, "annotations": []}]
    said = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": text}
    usage = {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000}
    reply = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5", "output": []}
    output = [thought, call] if calling else [said]
    events = [{"type": "response.created", "response": reply | {"status": "in_progress"}}]
    for index, item in enumerate(output):
        events.append({"type": "response.output_item.added", "output_index": index, "item": item})
        if item is said:
            place = {"item_id": "msg_1", "output_index": index, "content_index": 0}
            events.append({"type": "response.output_text.delta", "delta": DONE} | place)
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    whole = reply | {"status": "completed", "output": output, "usage": usage}
    return (*events, {"type": "response.completed", "response": whole})


def gemini(calling, reason="STOP"):
    call = {"functionCall": {"name": "page", "args": ARGUMENTS}, "thoughtSignature": SIGNATURE}
    content = {"role": "model", "parts": [call if calling else {"text": DONE}]}
    usage = {"promptTokenCount": 900, "candidatesTokenCount": 60, "thoughtsTokenCount": 40, "totalTokenCount": 1000}
    candidate = {"content": content, "finishReason": reason}
    return ({"candidates": [candidate], "usageMetadata": usage, "modelVersion": "g"},)


def converse(calling):
    thought = {"reasoningContent": {"reasoningText": {"text": "hm", "signature": SIGNATURE}}}
    call = {"toolUse": {"toolUseId": "c1", "name": "page", "input": ARGUMENTS}}
    return {
        "output": {"message": {"role": "assistant", "content": [thought, call] if calling else [{"text": DONE}]}},
        "stopReason": "tool_use" if calling else "end_turn",
        "usage": {"inputTokens": 900, "outputTokens": 100, "totalTokens": 1000},
    }


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
@pytest.mark.parametrize(
    ("model", "reply"),
    [
        ("openai:gpt-5", responses),
        ("google:gemini-3-pro-preview", gemini),
        ("bedrock:us.anthropic.claude-sonnet-4-6", converse),
    ],
)
def test_reasoning_goes_back_unchanged_after_a_wait_and_a_restart(project, model, reply):
    clock, times = ScriptedClock(), []
    busy = 503, {"error": {"code": 503, "message": "busy"}, "message": "busy"}
    with Canned([(200, reply(True)), busy, (200, reply(False))]) as server:
        agent = {"model": model, "base_url": server.url, "api_key": "dummy-key", "env": {"AWS_REGION": "eu-west-1"}}
        project.goal(agent=agent)
        tools = having(page_tool(lambda _: times.append(1) or "the page"))
        paused = work(project, clock, tools, stop=lambda: Status.PAUSED if len(server.requests) == 2 else None)
        assert (paused.status, len(server.requests)) == (Status.PAUSED, 2)
        run = work(project, clock, tools)

    assert (run.status, run.tokens_used, run.estimated, times) == (Status.SUCCEEDED, 2000, False, [1])
    assert run.cost_usd > 0
    _, (_, before), (headers, after) = server.requests
    assert before == after
    assert SIGNATURE in after
    assert "the page" in after
    assert any("dummy-key" in value for value in headers.values())


@pytest.mark.parametrize("wire", ["openai", "anthropic"])
@pytest.mark.parametrize("nonsense", ["a web page", {"unexpected": True}], ids=["text", "json"])
def test_an_address_that_is_no_models_server_ends_in_an_escalation_that_names_it(project, wire, nonsense):
    with Canned([(200, nonsense)]) as server:
        project.goal(agent=server.agent(wire))
        run = work(project, ScriptedClock(speed=4000))

    assert (run.trigger, run.iterations) == ("environment", 0)
    assert server.url.removeprefix("http://") in escalation_of(run).reason


def with_gemini(project, *replies):
    ran = []
    with Canned([(200, reply) for reply in replies]) as server:
        project.goal(agent={"model": "google:gemini-3-pro-preview", "base_url": server.url, "api_key": "dummy-key"})
        run = work(project, make_agent=having(page_tool(lambda _: ran.append(1) or "the page")))
    return run, len(server.requests), len(ran)


def test_a_malformed_call_is_not_run_and_is_tried_again(project):
    bare = ({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]},)
    run, asked, ran = with_gemini(project, gemini(True, "MALFORMED_FUNCTION_CALL"), bare, gemini(True), gemini(False))

    assert (run.status, run.iterations, asked, ran) == (Status.SUCCEEDED, 1, 4, 1)


@pytest.mark.parametrize(
    ("reply", "words", "requests"),
    [
        (gemini(True, "MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL", 3),
        (gemini(True, "SAFETY"), "SAFETY", 1),
        (gemini(True, "OTHER"), "OTHER", 3),
        (({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}},), "PROHIBITED_CONTENT", 1),
    ],
)
def test_what_gemini_will_not_or_cannot_write_escalates_in_its_words(project, reply, words, requests):
    run, asked, ran = with_gemini(project, reply)

    assert (run.trigger, run.iterations, asked, ran) == ("environment", 0, requests, 0)
    assert words in escalation_of(run).reason
