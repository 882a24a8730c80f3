"""Between our messages and Pydantic AI's."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from pydantic_ai import messages as theirs
from pydantic_core import to_jsonable_python

from supervisor.conversation.messages import Message, Part, Reasoning, Text, ToolCall, storable
from supervisor.conversation.view import digest
from supervisor.model.text import one_line

_PART_FIELDS = ("id", "signature", "provider_name", "provider_details")
_EXPLANATIONS = ("finish_reason", "block_reason", "block_reason_message", "refusal_category", "refusal")
# Compatible servers have finish reasons of their own, which Pydantic AI leaves unmapped. Most only mean "stop".
_UNMAPPED: dict[theirs.FinishReason, re.Pattern[str]] = {
    "content_filter": re.compile("refus|filter|guardrail|safety|sensitive"),
    "length": re.compile("length|max_tokens"),
    "error": re.compile("error|fail|abort|malformed|insufficient|other"),
}
_REPLY_FIELDS = ("provider_name", "canonical_system", "model_name")
_DROPPED_REASONING = "input_transformations"  # without it, Anthropic refuses each request once after a reduction


class Translator:
    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._converted: dict[int, tuple[Message, theirs.ModelMessage]] = {}

    def translate(self, view: Sequence[Message]) -> list[theirs.ModelMessage]:
        """Most of a view is the same objects as last time. Holding each one keeps its `id` from being reused."""
        known, self._converted = self._converted, {}
        for index, message in enumerate(view):
            self._converted[id(message)] = known.get(id(message)) or (
                message,
                _sent(message, view[index - 1], self._id),
            )
        return [self._converted[id(message)][1] for message in view]

    def _id(self, call_id: str) -> str:
        """Another provider's ids, in an inherited history, may have characters that these two refuse."""
        if self._provider in ("anthropic", "bedrock") and _legal(call_id) != call_id:
            return f"call_{digest(call_id)}"
        return call_id


def received(response: theirs.ModelResponse) -> Message:
    usage = response.usage
    opaque = _fields(response, _REPLY_FIELDS)
    if dropped := (response.provider_details or {}).get(_DROPPED_REASONING):
        opaque["provider_details"] = {_DROPPED_REASONING: to_jsonable_python(dropped)}
    return Message(
        "assistant",
        tuple(part for part in map(_received_part, response.parts) if part),
        context_tokens=usage.input_tokens + usage.output_tokens if usage.input_tokens else None,
        cut_off=finish_reason(response) == "length",
        failure=_failure(response),
        opaque=opaque,
    )


def finish_reason(response: theirs.ModelResponse) -> theirs.FinishReason | None:
    given = str((response.provider_details or {}).get("finish_reason", "")).lower()
    return response.finish_reason or next((reason for reason, words in _UNMAPPED.items() if words.search(given)), None)


def _failure(response: theirs.ModelResponse) -> str | None:
    details, reason = response.provider_details or {}, finish_reason(response)
    if reason == "content_filter":
        what = "the reply was refused"
    elif reason == "error":
        what = "the provider could not finish the reply"
    else:
        return None
    words = ": ".join(str(details[key]) for key in _EXPLANATIONS if details.get(key)) or response.text
    return f"{what} ({one_line(storable(words or 'no reason given'), 500)})."


def _sent(message: Message, previous: Message, id_for: Callable[[str], str]) -> theirs.ModelMessage:
    if message.role == "assistant":
        parts = [sent for part in message.parts if (sent := _sent_part(part, id_for))]
        return theirs.ModelResponse(parts, **(message.opaque or {}))
    names = {call.id: _legal(call.name) for call in previous.calls}
    results = [
        theirs.ToolReturnPart(names[r.id], r.content, id_for(r.id), outcome="failed" if r.is_error else "success")
        for r in message.results
    ]
    texts = [theirs.UserPromptPart(part.text) for part in message.parts if isinstance(part, Text) and part.text.strip()]
    return theirs.ModelRequest([*results, *texts])


def _sent_part(part: Part, id_for: Callable[[str], str]) -> theirs.ModelResponsePart | None:
    match part:
        case Text() if part.text.strip():
            return theirs.TextPart(part.text, **(part.opaque or {}))
        case Reasoning() if part.opaque and "provider_name" in part.opaque:
            return theirs.ThinkingPart(part.text, **part.opaque)
        case ToolCall():
            arguments = part.input if isinstance(part.input, dict | str) else json.dumps(part.input)
            return theirs.ToolCallPart(_legal(part.name), arguments, id_for(part.id), **(part.opaque or {}))
    return None


def _received_part(part: theirs.ModelResponsePart) -> Part | None:
    opaque = _fields(part, _PART_FIELDS) or None
    match part:
        case theirs.TextPart():
            return Text(storable(part.content), opaque)
        case theirs.ThinkingPart():
            return Reasoning(storable(part.content), opaque)
        case theirs.ToolCallPart():
            return ToolCall(part.tool_call_id, storable(part.tool_name), storable(_parsed(part.args)), opaque=opaque)
    return None


def _parsed(arguments: object) -> Any:
    """Arguments that are not JSON stay text, and the model is told so."""
    try:
        return json.loads(arguments) if arguments and isinstance(arguments, str) else arguments or {}
    except (ValueError, RecursionError):
        return arguments


def _fields(value: object, names: Sequence[str]) -> dict[str, Any]:
    return {name: to_jsonable_python(item) for name in names if (item := getattr(value, name, None))}


def _legal(name: str) -> str:
    """A provider refuses a history in which the model misspelt a tool's name with characters that no name may have."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_"
