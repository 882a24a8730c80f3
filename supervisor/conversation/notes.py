"""Notes in place of calls to tools that the agent doesn't have. A model would try to copy such calls."""

from collections.abc import Callable
from dataclasses import replace

from supervisor.conversation.messages import Message, Text, ToolCall, ToolResult
from supervisor.conversation.sizes import as_json
from supervisor.conversation.structure import Unit, from_history

_SHOWN = 500
_SHOWN_OF_DELEGATES_TASK = 2000


def noted(exchange: Unit, unavailable: Callable[[ToolCall], bool]) -> Unit:
    """The exchange with each unavailable call and its result told as text, ahead of the calls that stay."""
    reply, *answers = exchange
    gone = [call for call in reply.calls if unavailable(call)]
    if not gone:
        return exchange
    results = {result.id: result for piece in answers if from_history(piece) for result in piece.results}
    notes = [Text(_note(call, results.get(call.id))) for call in gone]
    staying = [call for call in reply.calls if call not in gone]
    # Providers tie reasoning to the calls that followed it, and refuse it once they are gone.
    before = [part for part in reply.parts if isinstance(part, Text) or (staying and not isinstance(part, ToolCall))]
    seqs = [piece.seq for piece in exchange if piece.seq is not None]
    span = (min(seqs), max(seqs)) if seqs else None
    ids = {call.id for call in gone}
    rewritten = replace(reply, parts=(*before, *notes, *staying), kind="noted", span=span)
    return [rewritten, *(piece for answer in answers if not (piece := _without(answer, ids)).empty)]


def _without(answer: Message, ids: set[str]) -> Message:
    parts = tuple(part for part in answer.parts if not (isinstance(part, ToolResult) and part.id in ids))
    return answer if parts == answer.parts else replace(answer, parts=parts, kind="edited")


def _note(call: ToolCall, result: ToolResult | None) -> str:
    limit = _SHOWN_OF_DELEGATES_TASK if call.kind == "delegate" else _SHOWN
    asked = as_json(call.input)
    if len(asked) > limit:
        asked = asked[:limit] + "…"
    if result is None:
        returned = "no result"
    elif call.kind == "delegate":
        returned = result.content
    elif len(returned := result.whole) > _SHOWN:
        returned = f"{returned[:_SHOWN]}… [{len(returned):,} characters in full]"
    return f"Earlier step ({call.name}, a tool you don't have): asked {asked}; returned {returned}"
