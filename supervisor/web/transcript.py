"""A stretch of a run's history, with each tool call beside its result and each message beside its fate."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from supervisor.agents.builtin.history import view_key
from supervisor.agents.builtin.view import stored_view
from supervisor.conversation.messages import Message, Reasoning, Text, ToolCall, ToolResult
from supervisor.goal.agents import BuiltinSpec
from supervisor.run.iteration import agent_key
from supervisor.run.standing import Standing
from supervisor.store.database import Store
from supervisor.store.records import StoredMessage, fetch_messages, load_state, read_messages
from supervisor.store.runs import Run
from supervisor.store.statistics import messages_between

WINDOW = 60
"""Messages to a page."""


@dataclass
class Call:
    """A call whose result is on the next page has none, and a result whose call is on the last has no name."""

    name: str = ""
    arguments: Mapping[str, str] = field(default_factory=dict)
    result: ToolResult | None = None
    fate: str = ""
    """Of the result."""


@dataclass(frozen=True)
class Entry:
    stored: StoredMessage
    fate: str
    parts: list[Text | Reasoning]
    calls: list[Call]


def entries_of(store: Store, run: Run, first: int) -> list[Entry]:
    shown = messages_between(store, run.id, first, first + WINDOW - 1)
    fates = _fates(store, run, [stored.message for stored in shown if not stored.history])
    unanswered: dict[tuple[str, str], Call] = {}
    entries = []
    for stored in shown:
        entry = Entry(stored, fates.get(stored.message.seq or 0, ""), [], [])
        for part in stored.message.parts:
            if isinstance(part, ToolCall):
                entry.calls.append(Call(part.name, _arguments(part.input)))
                unanswered[stored.history, part.id] = entry.calls[-1]
            elif isinstance(part, ToolResult):
                if not (call := unanswered.pop((stored.history, part.id), None)):
                    entry.calls.append(call := Call())
                call.result, call.fate = part, entry.fate
            elif part.text.strip():
                entry.parts.append(part)
        if entry.parts or entry.calls:
            entries.append(entry)
    return entries


def _fates(store: Store, run: Run, shown: list[Message]) -> Mapping[int, str]:
    """As `view_of` gives them, but without reading the history that lies between `shown` and the stored view."""
    standing = Standing.load(store, run)
    if not shown or not isinstance(standing.agent, BuiltinSpec):
        return {}
    record = load_state(store, run.id, agent_key(view_key()))
    through = record["through"] if record else 0
    history = [message for message in shown if (message.seq or 0) <= through]
    history += [stored.message for stored in read_messages(store, run.id, history="", after=through)]
    fetch = partial(fetch_messages, store, run.id)
    return stored_view(standing.agent, standing.goal, lambda _: record, lambda after: history, fetch).fates


def _arguments(given: object) -> dict[str, str]:
    """Text is shown as it is, so that a command or a file's content keeps its lines."""
    named = given if isinstance(given, dict) else {"input": given}
    return {name: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for name, v in named.items()}
