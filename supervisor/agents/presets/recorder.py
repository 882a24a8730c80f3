"""A program's activity, as our messages and as the guard sees it."""

import json
import math
from collections.abc import Callable
from typing import Any

from supervisor.agents.presets.events import Activity, ToolEnded
from supervisor.agents.presets.tool_health import ToolHealth
from supervisor.conversation.messages import Message, Part, Reasoning, Text, ToolCall, ToolResult
from supervisor.ledger.guard import LoopGuard, Verdict
from supervisor.model.text import clip, one_line

LONGEST_PART = 64_000
_DEEPEST_INPUT = 30


class Recorder:
    """Records one conversation: the program's own, or that of a subagent."""

    def __init__(self, guard: LoopGuard | None, mask: Callable[[Any], Any], tools: ToolHealth) -> None:
        self.last_words = ""
        """What it has said since its last tool call."""
        self.verdict: Verdict | None = None
        """The guard's, on the latest activity."""
        self._guard = guard
        self._mask = mask
        self._tools = tools
        self._open: dict[str, ToolCall] = {}
        self._results = 0
        self._shown_results = 0

    def add(self, activity: Activity) -> list[Message]:
        """The messages to store for `activity`."""
        self.verdict = None
        match activity:
            case Text() | Reasoning() if not activity.text.strip():
                return []
            case Text():
                self.last_words = self.bounded(activity.text)
                return _said(Text(self.last_words))
            case Reasoning():
                return _said(Reasoning(self.bounded(activity.text)))
            case ToolCall():
                return self._call(activity)
            case ToolEnded():
                # Every result needs its call, or another agent could not take over this history.
                return self._call(ToolCall(activity.id, "", {})) + self._answer(activity)

    def close(self) -> list[Message]:
        """Results for the calls that the program never answered."""
        unknown = "The program ended before it reported this call's result, so the outcome is unknown."
        results = tuple(ToolResult(_id(call_id), unknown, is_error=True) for call_id in self._open)
        for call in self._open.values():
            self._tools.note(call, "", is_error=False)
        self._open.clear()
        return [Message("user", results)] if results else []

    def bounded(self, text: str) -> str:
        # Masked first: a secret may have been escaped or split in the raw lines, and a cut must not split it again.
        return _valid_unicode(clip(self._mask(text), LONGEST_PART))

    def _call(self, call: ToolCall) -> list[Message]:
        if call.id in self._open:
            return []
        call = ToolCall(call.id, one_line(call.name) or "unknown", _storable(call.input or {}, _DEEPEST_INPUT))
        self._open[call.id] = call
        self.last_words = ""
        stored = call.input
        if len(json.dumps(stored)) > LONGEST_PART:
            stored = {"cut": clip(json.dumps(self._mask(stored), ensure_ascii=False), LONGEST_PART)}
        return _said(ToolCall(_id(call.id), call.name, stored))

    def _answer(self, outcome: ToolEnded) -> list[Message]:
        call, content = self._open.pop(outcome.id), self.bounded(outcome.content)
        self._tools.note(call, content, is_error=outcome.is_error)
        self._results += 1
        self._shown_results += outcome.hidden != "output"
        if self._guard:
            # A call whose input is hidden is taken for a new one. A hidden output is taken to be what it was
            # last time, unless some other call has run since and may have changed it.
            self.verdict = self._guard.observe(
                tool=call.name,
                input=[call.input, self._results] if outcome.hidden == "input" else call.input,
                output=f"after {self._shown_results} calls" if outcome.hidden == "output" else content,
                is_error=outcome.is_error,
            )
        return [Message("user", (ToolResult(_id(outcome.id), content, outcome.is_error),))]


def _said(part: Part) -> list[Message]:
    return [Message("assistant", (part,))]


def _id(call_id: str) -> str:
    return one_line(call_id) or "unknown"


def _valid_unicode(text: str) -> str:
    """JavaScript programs can cut a string in the middle of a surrogate pair."""
    return text.encode(errors="replace").decode()


def _storable(value: Any, depth: int) -> Any:
    """`value` without nesting that would exhaust a stack, or a number or character that a database would refuse."""
    if isinstance(value, str):
        return _valid_unicode(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, dict):
        return {_valid_unicode(key): _storable(item, depth - 1) for key, item in value.items()} if depth else "…"
    if isinstance(value, list):
        return [_storable(item, depth - 1) for item in value] if depth else "…"
    return value
