"""A program's activity, as our messages and as the guard sees it."""

import json
import re
from collections.abc import Callable
from typing import Any

from supervisor.agents.programs.events import Activity, ToolEnded
from supervisor.conversation.messages import Message, Part, Reasoning, Text, ToolCall, ToolResult, storable
from supervisor.ledger.guard import LoopGuard, Verdict
from supervisor.model.text import clip, one_line

_LONGEST_COMPLAINT = 2000
_EXIT_CODE = re.compile(r"\AExit code:? \d+")

LONGEST_PART = 64_000


class ToolHealth:
    """Tools are dead when each call was refused, or failed in the same words whatever it asked for."""

    def __init__(self) -> None:
        self.refused: set[str] = set()
        """The ids of calls that were not allowed to run. A program may say so only at its end."""
        self._calls: dict[str, tuple[int, str, bool]] = {}

    def note(self, call: ToolCall, output: str, *, is_error: bool) -> None:
        asked = hash(json.dumps([call.name, call.input]))
        said = _EXIT_CODE.sub("", output[:_LONGEST_COMPLAINT]).strip()
        self._calls[call.id] = (asked, said, is_error and len(output) <= _LONGEST_COMPLAINT)

    @property
    def complaint(self) -> str | None:
        """What the tools say, if they are dead."""
        ran = [call for call_id, call in self._calls.items() if call_id not in self.refused]
        if not ran:
            return next((said or "refused" for _, said, _ in self._calls.values()), None)
        requests, answers, failed = map(set, zip(*ran, strict=True))
        if all(failed) and len(requests) > 1 and len(answers) == 1:
            return ran[0][1] or None
        return None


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
        return str(storable(clip(self._mask(text), LONGEST_PART)))

    def _call(self, call: ToolCall) -> list[Message]:
        if call.id in self._open:
            return []
        call = ToolCall(call.id, one_line(call.name) or "unknown", storable(call.input or {}))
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
