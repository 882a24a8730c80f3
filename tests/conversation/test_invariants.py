"""Every manager keeps the rules of a view, over random histories, windows and pins."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor.conversation import (
    ContextWindowOverflowError,
    Message,
    NullConversationManager,
    SlidingWindowConversationManager,
    SummarizingConversationManager,
    estimate_tokens,
)
from supervisor.conversation.results import Clearing
from supervisor.conversation.structure import from_history, split
from tests.conversation.histories import GOAL, Session, assert_valid, call_ids, exchange, texts


def failing(_):
    raise RuntimeError("no summary today")


shared = {
    "should_truncate_results": st.booleans(),
    "compression_threshold": st.sampled_from([0.3, 0.7, 1]),
    "reduce_to": st.sampled_from([0.2, 0.5, 1]),
    "pin_first": st.integers(0, 6),
}
managers = st.one_of(
    st.builds(partial, st.just(SlidingWindowConversationManager), window_size=st.integers(0, 14), **shared),
    st.builds(
        partial,
        st.just(SummarizingConversationManager),
        summarize=st.sampled_from([lambda old: f"{len(old)} things happened", failing]),
        preserve_recent_messages=st.integers(0, 6),
        summary_ratio=st.sampled_from([0.1, 0.3, 0.8]),
        **shared,
    ),
    st.just(NullConversationManager),
)
outputs = st.sampled_from(["ok", "x" * 401, "é" * 1600, '{"id": 7, "rows": "' + "r" * 3000 + '"}', "y" * 30_000])
events = st.lists(
    st.one_of(
        st.lists(outputs, min_size=1, max_size=3),
        st.lists(outputs, min_size=1, max_size=1),
        st.sampled_from(["briefing", "guidance", "open call", "empty reply", "foreign", "overflow"]),
    ),
    min_size=4,
    max_size=25,
)


def happen(session, number, event):
    """Returns a text that must now be sent, if there is one."""
    if isinstance(event, list):
        reply, *results = exchange(number, *event)
        counted = estimate_tokens([*session.view.messages, reply]) * (2 + number % 3) // 2
        session.add(replace(reply, context_tokens=counted), *reversed(results))
        return None
    if event == "overflow":
        before = estimate_tokens(session.view.messages)
        with suppress(ContextWindowOverflowError):
            session.view.shrink(None, None)
            assert estimate_tokens(session.view.messages) < before
        return None
    if event == "guidance":
        session.add(Message.user(f"Guidance {number}."))
        return f"Guidance {number}."
    before = {
        "briefing": [Message.assistant("Done, I think")],
        "open call": exchange(number, "a", "b")[:2],
        "empty reply": [Message("assistant", ())],
        "foreign": exchange(number, "z" * 900, tool="Bash", kind=None),
    }[event]
    session.add(*before).brief(f"{GOAL}. Briefing {number}.")
    if event == "foreign":
        session.view = session.restarted()
        session.view.begin(len(session.history))
    return f"Briefing {number}."


@settings(max_examples=150)
@given(managers, events, st.sampled_from([600, 3000, 20_000]), st.sampled_from([None, Clearing(500, keep_last=1)]))
def test_every_view_is_valid_stable_and_the_same_after_a_restart(make_manager, events, window, clearing):
    session = Session(make_manager, context_window=window, clearing=clearing, tools=("shell", "read_result")).brief()
    session.send()
    newest_text, newest_calls = GOAL, []
    for number, event in enumerate(events):
        newest_text = happen(session, number, event) or newest_text
        if isinstance(event, list) or event == "open call":
            newest_calls = [f"{number}-0"]
        history = list(session.history)

        sent = session.send()

        assert_valid(sent)
        assert newest_text in texts(sent)
        assert set(newest_calls) <= set(call_ids(sent))
        assert session.history == history
        assert session.restarted().prepare() == sent
        assert session.send() == sent


@settings(max_examples=100)
@given(managers, st.lists(st.lists(outputs, min_size=1, max_size=3), min_size=3, max_size=20))
def test_pins_stay_and_all_that_goes_is_counted(make_manager, steps):
    session = Session(make_manager, context_window=3000).brief()
    for number, step in enumerate(steps):
        sent = session.add(*exchange(number, *step)).send()

        manager = session.view.manager
        kept = [piece.seq for piece in split(sent) if from_history(piece)]
        assert set(range(1, min(manager.pin_first, len(session.history)) + 1)) <= set(kept)
        assert manager.removed_message_count == len(session.history) - len(kept)
        assert manager.removed_message_count == sum(piece.stands_for for piece in split(sent))
