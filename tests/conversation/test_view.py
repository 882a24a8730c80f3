import json
from dataclasses import replace
from functools import partial

import pytest

from supervisor.conversation import (
    BeforeModelCallEvent,
    ConversationManager,
    Message,
    MessageAddedEvent,
    NullConversationManager,
    Reasoning,
    SlidingWindowConversationManager,
    Text,
    ToolCall,
    ToolResult,
    estimate_tokens,
)
from supervisor.conversation.results import Clearing, cleared
from supervisor.errors import SetupError
from tests.conversation.histories import GOAL, Session, assert_valid, call_ids, contents, exchange, texts, tool_loop

CLEARED = "Result cleared (shell): call it again to see it."


def session_of(*messages, manager=ConversationManager, **setting):
    return Session(manager, **setting).brief().add(*messages)


def test_a_steps_results_are_capped_largest_first():
    sent = session_of(*exchange(0, "s" * 300, "a" * 50_000 + "z" * 50_000), context_window=4000).send()

    small, large = contents(sent)
    assert small == "s" * 300
    assert (large[:1500], large[-1500:]) == ("a" * 1500, "z" * 1500)
    assert 995 <= estimate_tokens(sent[-1:]) - 4 <= 1000


def test_the_null_manager_caps_only_when_the_goal_says_so():
    step = exchange(0, "x" * 9000)
    assert contents(session_of(*step, manager=NullConversationManager, context_window=400).send()) == ["x" * 9000]
    assert len(contents(session_of(*step, manager=NullConversationManager, max_result_tokens=200).send())[0]) < 800


def test_clearing_spares_recent_short_kept_and_delegated_results():
    steps = [
        *exchange(0, "x" * 1500, "x" * 1499),
        *exchange(1, "k" * 2000, tool="schema"),
        *exchange(2, "d" * 2000, tool="helper", kind="delegate"),
        *exchange(3, "n" * 2000),
    ]
    clearing = Clearing(100, keep_last=1, keep_tools=["schema"])
    sent = session_of(*steps, clearing=clearing, tools=("shell", "schema", "helper")).send()

    assert contents(sent) == [CLEARED, "x" * 1499, "k" * 2000, "d" * 2000, "n" * 2000]


def test_clearing_starts_strictly_above_the_trigger():
    history = tool_loop(5, "x" * 4000)
    size = estimate_tokens(history)
    assert CLEARED not in contents(session_of(*history[1:], clearing=Clearing(size)).send())
    assert contents(session_of(*history[1:], clearing=Clearing(size - 1)).send()).count(CLEARED) == 2


def test_the_boundary_of_clearing_moves_in_batches():
    session = session_of(clearing=Clearing(1000, keep_last=2, clear_at_least=2000))
    counts = [contents(session.add(*exchange(step, "x" * 2000)).send()).count(CLEARED) for step in range(16)]

    assert sorted(set(counts)) == [0, 5, 10]
    assert counts == sorted(counts)


def test_a_result_that_echoes_a_placeholder_is_cleared_like_any_other():
    sent = session_of(*exchange(0, CLEARED * 40), *exchange(1, "new"), clearing=Clearing(10, keep_last=1)).send()
    assert contents(sent)[0] == CLEARED


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ('{"id": 1, "rows": [{"userId": "u"}, {"userId": "u"}], "runID": 2.5}', ", id=1, userId=u, runID=2.5"),
        ('{"ids": [1, 2], "valid": true, "id": null, "Identity": 3, "grid": {"id": 4}}', ", id=4"),
        ('Found two:\n{"id": 1}\n[{"id": 2}]', ", id=1, id=2"),
        ('{"id": 1} is what I found', ""),
        (json.dumps({"id": "a\nb" + "c" * 100}), ", id=ab" + "c" * 62),
        (json.dumps([{"id": n} for n in range(30)]), "".join(f", id={n}" for n in range(10))),
        ("[" * 5000, ""),
    ],
    ids=range(7),
)
def test_a_placeholder_keeps_the_ids(content, ids):
    assert (
        cleared(ToolResult("1", content), "query").content == f"Result cleared (query{ids}): call it again to see it."
    )


def test_with_the_tool_to_read_them_shrunk_results_say_where_they_are():
    steps = [*exchange(0, "x" * 2000), *exchange(1, "y" * 9000)]
    session = session_of(
        *steps, clearing=Clearing(10, keep_last=1), max_result_tokens=900, tools=("shell", "read_result")
    )

    old, new = contents(session.send())
    assert "read_result(seq=3)" in old
    assert "read_result(seq=5)" in new


def test_a_takeover_turns_calls_to_missing_tools_into_notes():
    calls = (
        ToolCall("1", "shell", {"command": "ls"}, kind="plain"),
        ToolCall("2", "db___query", {"sql": "s" * 600}, kind="mcp"),
        ToolCall("3", "helper", {"task": "t" * 600}, kind="delegate"),
        ToolCall("4", "gone", {}, kind="plain"),
    )
    results = [Message("user", (ToolResult(id_, id_ * 12_345),)) for id_ in "123"]
    sent = session_of(Message("assistant", calls), *results, Message.user("Your turn")).send()

    assert_valid(sent)
    query, helper, gone, shell = sent[1].parts
    asked = ('{"sql": "' + "s" * 600)[:500]
    assert query.text == (
        f"Earlier step (db___query, a tool you don't have): asked {asked}…; "
        f"returned {'2' * 500}… [12,345 characters in full]"
    )
    assert helper.text.endswith(f'{"t" * 600}"}}; returned {"3" * 12_345}')
    assert gone.text.endswith("asked {}; returned no result")
    assert shell == calls[0]


def test_a_call_answered_in_the_last_message_becomes_a_note_only_later_and_a_typo_never():
    session = session_of(*exchange(0, "old", tool="gone"))
    assert call_ids(session.send()) == ["0-0"]

    session.add(*exchange(1, "no such tool", tool="shel"), *exchange(2, "ok"))
    assert call_ids(session.send()) == ["1-0", "2-0"]
    assert call_ids(session.restarted().prepare()) == ["1-0", "2-0"]
    assert call_ids(session.restarted(agent="another").prepare()) == ["2-0"]


def test_another_programs_untidy_history_becomes_a_valid_view():
    def call(id_):
        return Message("assistant", (Reasoning("hm"), ToolCall(id_, "shell", {"n": id_})))

    def results(*ids):
        return Message("user", tuple(ToolResult(id_, f"out {id_}") for id_ in ids))

    history = [results("orphan"), call("a"), call("b"), results("b", "a"), Message.assistant(" "), call("a")]
    sent = session_of(*history, Message.user("Go on")).send()

    assert_valid(sent)
    assert [part.text.split("; ")[1] for part in sent[1].parts] == [
        f"returned {what}" for what in ("out a", "out b", "no result")
    ]


def test_a_result_stored_after_the_next_briefing_still_follows_its_call():
    reply, result = exchange(0, "late")
    sent = session_of(reply).brief("Again").add(result).send()

    assert sent[-1].parts == (ToolResult("0-0", "late"), Text("Again"))


def test_the_current_briefing_and_its_guidance_are_kept_until_the_next():
    session = session_of(Message.assistant("Done"), manager=partial(SlidingWindowConversationManager, 2))
    session.brief("Second").add(*exchange(0, "ok"), Message.user("Use tabs"), *exchange(1, "ok"), Message.user("Hurry"))
    assert all(text in texts(session.send()) for text in ("Second", "Use tabs", "Hurry"))

    sent = session.add(Message.assistant("Done")).brief("Third").send()
    assert not any(text in texts(sent) for text in ("Second", "Use tabs", "Hurry"))


def test_a_changed_goal_replaces_the_first_briefing():
    session = session_of(*exchange(0, "ok"))
    session.send()
    session.add(Message.user("Make the migration"))
    session.setting = replace(session.setting, goal="Make the migration")
    session.view = session.restarted()
    session.view.begin(4)

    sent = session.send()
    assert sent[0].text == "The goal:\n\nMake the migration"
    assert session.restarted().prepare() == sent


def test_the_stored_view_is_small():
    session = session_of(manager=SlidingWindowConversationManager, context_window=8000)
    for step in range(200):
        session.add(*exchange(step, "x" * 5000)).send()

    assert len(session.record) < 900


class Spy(ConversationManager):
    def register_hooks(self, registry):
        self.events = []
        registry.add_callback(MessageAddedEvent, lambda event: self.events.append(event.message.seq))
        registry.add_callback(BeforeModelCallEvent, self.events.append)

    def apply_management(self, messages):
        self.events.append("managed")


def test_hooks_run_in_order_with_the_providers_count():
    session = session_of(manager=Spy, overhead=100)
    session.send()
    reply, result = exchange(0, "x" * 400)
    session.add(replace(reply, context_tokens=777), result).send()

    one, managed, first, two, three, _, second = session.view.manager.events
    assert (one, managed, two, three) == (1, "managed", 2, 3)
    assert (first.projected_input_tokens, first.measured) == (100 + estimate_tokens(Message.user(GOAL)), False)
    assert (second.projected_input_tokens, second.measured, second.context_window) == (777 + 112, True, 100_000)


def test_a_count_far_below_the_estimate_is_not_believed():
    reply, result = exchange(1, "ok")
    session = session_of(*exchange(0, "x" * 40_000))
    session.send()
    session.add(replace(reply, context_tokens=2048), result).send()

    assert session.view.projected > 10_000


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda view: [], "it is empty"),
        (lambda view: view[-1:], "has lost its call"),
        (lambda view: view[:-1], "start and end with a user message"),
        (lambda view: [view[0], *view[2:]], "has lost its call"),
        (lambda view: [Message.user("Carry on"), *view[1:]], "the goal is missing"),
        (lambda view: view[:-2], "message 6 is protected"),
        (lambda view: 1 / 0, "ZeroDivisionError"),
        (lambda view: ["text"], "failed"),
    ],
)
def test_a_custom_managers_breach_names_its_class(change, complaint):
    class Careless(ConversationManager):
        def apply_management(self, messages):
            messages[:] = change(messages)

    with pytest.raises(SetupError, match=f"Careless.*{complaint}"):
        session_of(*tool_loop(3)[1:], manager=Careless).send()


def test_a_custom_managers_own_edits_survive_a_restart():
    class Editor(ConversationManager):
        def apply_management(self, messages):
            if len(messages) == 5:
                first, second = messages[2].parts
                edited = replace(messages[2], parts=(replace(first, content="edited"), second))
                return [messages[0], Message.user("A hint"), messages[1], edited, *messages[3:]]
            return None

    session = session_of(*exchange(0, "a", "b"), *exchange(1, "c"), manager=Editor)
    session.send()
    sent = session.add(*exchange(2, "d")).send()

    assert contents(sent) == ["edited", "b", "c", "d"]
    assert "A hint" in sent[0].text
    assert session.restarted().prepare() == sent
