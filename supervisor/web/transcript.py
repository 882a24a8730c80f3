"""A run's history, with each tool call beside its result, and its log. Another host's log may be out of reach."""

import json
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from supervisor.api import StoredMessage, Supervisor
from supervisor.conversation.messages import Reasoning, Text, ToolCall, ToolResult
from supervisor.model.run import Run
from supervisor.reports.log_reading import in_words

WINDOW = 60
"""Messages to a page."""
PRINTED_LINES = 300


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


def entries_of(supervisor: Supervisor, run: Run, first: int) -> list[Entry]:
    shown = list(supervisor.messages(run.id, history=None, after=first - 1, limit=WINDOW))
    fates = supervisor.fates(run.id, [stored.message for stored in shown if not stored.history])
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


def _arguments(given: object) -> dict[str, str]:
    """Text is shown as it is, so that a command or a file's content keeps its lines."""
    named = given if isinstance(given, dict) else {"input": given}
    return {name: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for name, v in named.items()}


def latest_lines(supervisor: Supervisor, run: Run, number: int) -> list[str]:
    events = supervisor.logs(run.id, last=number) if run.is_in_reach_of(supervisor.host) else ()
    return [in_words(event) for event in events]


def denials_of(supervisor: Supervisor, run: Run) -> dict[str, str]:
    """What the sandbox did not let the run's commands do, each with its remedy."""
    events = supervisor.logs(run.id) if run.is_in_reach_of(supervisor.host) else ()
    return {event["action"]: event["remedy"] for event in events if event["event"] == "sandbox_denied"}


def printed_in(supervisor: Supervisor, run: Run, iteration: int) -> list[str]:
    """The last lines that the agent's program printed in one iteration, on stdout or stderr."""
    lines: deque[str] = deque(maxlen=PRINTED_LINES)
    current = None
    for event in supervisor.logs(run.id) if run.is_in_reach_of(supervisor.host) else ():
        if event["event"] == "iteration_started":
            if (current := event["iteration"]) > iteration:
                break
        elif current == iteration and event["event"] in ("output", "lines_skipped"):
            lines.append(event["line"] if "line" in event else in_words(event).removeprefix("  | "))
    return list(lines)
