from dataclasses import replace

import pytest

from supervisor.conversation import (
    BeforeModelCallEvent,
    ContextWindowOverflowError,
    HookRegistry,
    Message,
    NullConversationManager,
    SlidingWindowConversationManager,
    SummarizingConversationManager,
    ToolCall,
    ToolResult,
    estimate_tokens,
)
from tests.conversation.histories import GOAL, assert_valid, call_ids, contents, exchange, texts, tool_loop


def before_call(manager, messages, window, projected=None):
    registry = HookRegistry()
    manager.register_hooks(registry)
    registry.invoke_callbacks(BeforeModelCallEvent(messages, projected or estimate_tokens(messages), window))


def test_the_estimate_counts_bytes_and_framing():
    assert [estimate_tokens(text) for text in ("", "abcd", "abcde", "éééé")] == [1, 1, 2, 2]
    assert estimate_tokens([Message.user("abcd"), Message("user", (ToolResult("1", "abcd"),))]) == (4 + 1) + (4 + 8 + 1)


@pytest.mark.parametrize(
    "params", [{"window_size": -1}, {"compression_threshold": 0}, {"compression_threshold": 1.1}, {"pin_first": -1}]
)
def test_a_bad_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        SlidingWindowConversationManager(**params)


def test_a_full_window_shrinks_to_half_and_says_how_many_went():
    manager, messages = SlidingWindowConversationManager(), tool_loop(19)
    manager.apply_management(messages)
    assert messages == tool_loop(19)

    messages += exchange(19, "ok")
    manager.apply_management(messages)

    assert_valid(messages)
    assert call_ids(messages) == [f"{step}-0" for step in range(11, 20)]
    assert messages[0].text == f"{GOAL}\n[22 earlier messages were dropped to save space.]"
    assert manager.removed_message_count == 22


def test_a_window_of_nothing_keeps_the_protected_messages():
    messages = [
        *tool_loop(3),
        Message.assistant("Done?"),
        Message.user("Not yet"),
        *exchange(3, "a"),
        *exchange(4, "b"),
    ]
    SlidingWindowConversationManager(window_size=0, pin_first=2).apply_management(messages)

    assert_valid(messages)
    assert call_ids(messages) == ["0-0", "4-0"]
    assert "Not yet" in texts(messages)


def test_a_cut_never_leaves_a_reply_without_its_question():
    messages = [Message.user(GOAL)]
    for turn in range(6):
        messages += [Message.assistant(f"answer {turn}"), Message.user(f"question {turn + 1}")]
    SlidingWindowConversationManager(window_size=10).apply_management(messages)

    assert [message.parts[-1].text for message in messages][:2] == ["question 4", "answer 4"]


def test_above_the_threshold_old_results_are_cut_first_and_only_as_many_as_needed():
    messages = tool_loop(4, "a" * 2000 + "z" * 2000)
    before_call(SlidingWindowConversationManager(reduce_to=0.8), messages, window=5000)

    short = "a" * 200 + "...\n\n... [truncated: 3600 chars removed] ...\n\n..." + "z" * 200
    assert contents(messages) == [short, short, *["a" * 2000 + "z" * 2000] * 2]


def test_results_that_are_pinned_or_would_grow_are_not_cut():
    messages = [*tool_loop(1, "p" * 3000), *exchange(1, "s" * 401, "b" * 9000), *exchange(2, "new")]
    before_call(SlidingWindowConversationManager(pin_first=2, reduce_to=1), messages, window=2000)

    assert [len(content) for content in contents(messages)] == [3000, 401, 449, 3]


def test_with_truncation_off_messages_are_only_dropped():
    messages = tool_loop(6, "x" * 4000)
    before_call(SlidingWindowConversationManager(should_truncate_results=False), messages, window=8000)

    assert contents(messages) == ["x" * 4000] * 2


def test_the_providers_count_decides_how_much_goes():
    messages = tool_loop(15, "x" * 400)
    estimate = estimate_tokens(messages)
    before_call(SlidingWindowConversationManager(), messages, window=2 * estimate, projected=3 * estimate)

    assert 3 * estimate_tokens(messages) <= 0.35 * 2 * estimate


def test_overflows_end_at_48_characters_cut_from_the_original():
    manager, messages = SlidingWindowConversationManager(), tool_loop(3, "x" * 10_000)
    sizes = []
    with pytest.raises(ContextWindowOverflowError):  # noqa: PT012
        while True:
            sizes.append(estimate_tokens(messages))
            manager.reduce_context(messages, None)

    assert sizes == sorted(set(sizes), reverse=True)
    assert contents(messages) == ["x" * 48 + "...\n\n... [truncated: 9904 chars removed] ...\n\n..." + "x" * 48]


def test_an_overflow_from_the_newest_calls_own_arguments_cuts_them():
    messages = [Message.user(GOAL), *exchange(0, "written", arguments={"path": "a.txt", "content": "x" * 80_000})]
    SlidingWindowConversationManager().reduce_context(messages, ContextWindowOverflowError(room=8000))

    assert_valid(messages)
    assert estimate_tokens(messages) <= 4000
    assert messages[1].calls[0].input["path"] == "a.txt"


def test_the_null_manager_passes_an_overflow_up():
    manager, messages = NullConversationManager(), tool_loop(50, "x" * 4000)
    manager.apply_management(messages)
    before_call(manager, messages, window=100)
    with pytest.raises(ContextWindowOverflowError):
        manager.reduce_context(messages, None)
    assert messages == tool_loop(50, "x" * 4000)


def test_a_summary_replaces_the_oldest_exchanges_and_folds_in_the_last_one():
    asked = []
    manager = SummarizingConversationManager(summarize=lambda old: asked.append(old) or f"summary {len(asked)}")
    messages = tool_loop(10, "x" * 400)
    manager.apply_management(messages)
    assert not asked

    for _ in range(2):
        before_call(manager, messages, window=int(estimate_tokens(messages) / 0.75))

    assert_valid(messages)
    assert call_ids(asked[0]) == ["0-0", "1-0", "2-0"]
    assert "summary 1" in asked[1][0].text
    assert messages[0].text == f"{GOAL}\nSummary of the earlier conversation:\n\nsummary 2"
    assert call_ids(messages) == [f"{step}-0" for step in range(5, 10)]
    assert manager.removed_message_count == 10

    before_call(manager, messages, window=int(estimate_tokens(messages) / 0.75))
    assert len(asked) == 2, "the rest is recent, and a summary is never summarised alone"
    assert "summary 2" in messages[0].text


@pytest.mark.parametrize("summarize", [lambda _: 1 / 0, lambda _: " ", lambda _: "long " * 9000, None])
def test_a_failed_summary_falls_back_to_dropping(summarize):
    manager, messages = SummarizingConversationManager(summarize=summarize), tool_loop(20, "x" * 400)
    before_call(manager, messages, window=3000)

    assert_valid(messages)
    assert estimate_tokens(messages) <= 1050
    assert manager.remark.startswith("Summarising failed")


def test_the_summary_ratio_is_clamped():
    assert [SummarizingConversationManager(ratio).summary_ratio for ratio in (0, 0.5, 1)] == [0.1, 0.5, 0.8]


def test_a_message_survives_its_stored_form():
    call = ToolCall(
        "1", "shell", {"command": "ls"}, kind="plain", opaque={"provider_details": {"thought_signature": "c2ln"}}
    )
    message = replace(Message("assistant", (call,), seq=3), context_tokens=90, cut_off=True)

    assert Message.from_dict(message.to_dict()) == message
    assert Message.user("hi").to_dict() == {"seq": None, "role": "user", "parts": [{"type": "text", "text": "hi"}]}
