"""An ACP agent's updates, as the events that a launch records."""

import json
from collections.abc import Iterator

from supervisor.agents.presets.events import ContextSize, Event, Progress, SessionCost, ToolEnded, Usage
from supervisor.agents.presets.fields import Fields
from supervisor.conversation.messages import Reasoning, Text, ToolCall

_LONGEST_TEXT = 1_000_000


class Updates:
    """Text arrives in chunks, and a tool call as a series of changes. Both are passed on whole."""

    def __init__(self) -> None:
        self._text = ""
        self._kind: type[Text | Reasoning] = Text
        self._calls: dict[str, Fields] = {}
        self._ended: set[str] = set()

    def read(self, update: Fields) -> Iterator[Event]:
        if tokens := update["_meta"]["usage"]["totalTokens"].count:  # Qwen Code's, for each request
            yield ContextSize(tokens)
        match update["sessionUpdate"].text:
            case "agent_message_chunk":
                yield from self._chunk(Text, update)
            case "agent_thought_chunk":
                yield from self._chunk(Reasoning, update)
            case "tool_call":
                self._ended.discard(update["toolCallId"].text)  # some models give every call the same id
                yield from self._tool(update)
            case "tool_call_update" if update["toolCallId"].text not in self._ended:
                yield from self._tool(update)
            case "usage_update":
                yield ContextSize(update["used"].count)
                if update["cost"]["currency"].text == "USD" and (amount := update["cost"]["amount"].number):
                    yield SessionCost(amount)

    def merge(self, change: Fields) -> Fields:
        """The whole of a tool call, with this change to it."""
        call_id = change["toolCallId"].text
        fields = self._calls.get(call_id, Fields()).entries + change.entries
        self._calls[call_id] = Fields({key: field.value for key, field in fields if field})
        return self._calls[call_id]

    def begin(self, call: Fields) -> Iterator[Event]:
        yield from self._flush_text()
        name = call["name"].text or call["kind"].text or "tool"
        diffs = [block.value for block in call["content"].items if block["type"].text == "diff"]
        given = call["rawInput"].value or {"title": call["title"].text} | ({"changes": diffs} if diffs else {})
        yield ToolCall(call["toolCallId"].text, name, given)

    def flush(self) -> Iterator[Event]:
        """All that has been held back."""
        yield from self._flush_text()
        while self._calls:
            yield from self.begin(self._calls.pop(next(iter(self._calls))))

    def _chunk(self, kind: type[Text | Reasoning], update: Fields) -> Iterator[Event]:
        if kind is not self._kind or len(self._text) > _LONGEST_TEXT:
            yield from self._flush_text()
        self._kind, self._text = kind, self._text + update["content"]["text"].text
        yield Progress()

    def _flush_text(self) -> Iterator[Event]:
        text, self._text = self._text, ""
        yield self._kind(text)

    def _tool(self, change: Fields) -> Iterator[Event]:
        call = self.merge(change)
        call_id, status = call["toolCallId"].text, call["status"].text
        # While it is pending, its input may still be on the way.
        yield from self._flush_text() if status in ("", "pending") else self.begin(call)
        if status in ("completed", "failed"):
            del self._calls[call_id]
            self._ended.add(call_id)
            output = _output(call)
            shown = output or call["kind"].text in ("execute", "edit")
            yield ToolEnded(call_id, output, status == "failed", None if shown else "output")


def turn_usage(result: Fields) -> Usage:
    """What the agent says at a turn's end, which may be nothing, or only its last request."""
    if not (usage := result["usage"]):
        counts = result["_meta"]["quota"]["token_count"]  # Gemini CLI's
        return Usage(counts["input_tokens"].count, output=counts["output_tokens"].count)
    # Agents differ in whether `inputTokens` includes the cached ones, so the total decides.
    output = usage["outputTokens"].count
    sent = max(usage["inputTokens"].count, usage["totalTokens"].count - output)
    return Usage(sent, usage["cachedReadTokens"].count, usage["cachedWriteTokens"].count, output)


def _output(call: Fields) -> str:
    texts = (block["content"]["text"].text for block in call["content"].items)
    raw = call["rawOutput"]
    if raw.text and call["kind"].text == "execute":
        return raw.text  # its content may add a process id, and then no two results would look alike to the guard
    return "\n".join(filter(None, texts)) or raw.text or (json.dumps(raw.value, ensure_ascii=False) if raw else "")
