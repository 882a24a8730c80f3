"""A view in its stored form: the `seq` of each message, and only what the history cannot give."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from supervisor.conversation.messages import Message, ToolResult
from supervisor.conversation.results import cleared, cut, with_results

Fetch = Callable[[Iterable[int]], Sequence[Message]]
Reference = int | list[Any] | dict[str, Any]
"""A `seq`; a result's `seq` with its characters kept at each end, or "cleared"; or a whole piece."""


def reference_to(piece: Message) -> Reference:
    if piece.kind == "goal":
        return {"seq": piece.seq, "kind": "goal"}
    if piece.seq is None or piece.kind not in (None, "notice"):
        return piece.to_dict()
    for result in piece.results:
        if result.cleared or result.kept is not None:
            return [piece.seq, "cleared" if result.cleared else result.kept]
    return piece.seq


def resolved(references: Sequence[Reference], fetch: Fetch, *, goal: str, readable: bool) -> list[Message]:
    seqs = [item if isinstance(item, int) else item[0] for item in references if not isinstance(item, dict)]
    history = {message.seq: with_pointer(message) if readable else message for message in fetch(seqs)}
    pieces: list[Message] = []
    tools: dict[str, str] = {}
    for item in references:
        if isinstance(item, dict):
            piece = restated(goal, item["seq"]) if item.get("kind") == "goal" else Message.from_dict(item)
        elif isinstance(item, int):
            piece = history[item]
        else:
            piece = _shrunk(history[item[0]], item[1], tools)
        tools |= {call.id: call.name for call in piece.calls}
        pieces.append(piece)
    return pieces


def _shrunk(piece: Message, how: int | str, tools: Mapping[str, str]) -> Message:
    def shrink(result: ToolResult) -> ToolResult:
        return cut(result, how) if isinstance(how, int) else cleared(result, tools[result.id])

    return with_results([piece], shrink)[0]


def restated(goal: str, seq: int | None) -> Message:
    return replace(Message.user(f"The goal:\n\n{goal}"), seq=seq, kind="goal")


def with_pointer(piece: Message) -> Message:
    """With results that, once cut or cleared, say where they can be read whole."""
    return with_results([piece], lambda result: replace(result, seq=piece.seq))[0] if piece.results else piece


def adopted(piece: Message, earlier: Mapping[int | None, Message]) -> Message:
    """A piece from a manager, marked if a reference could no longer give it back."""
    if piece.seq is None:
        return piece if piece.kind else replace(piece, kind="added")
    before = earlier.get(piece.seq)
    if piece is before or piece.kind not in (None, "notice", "goal") or (before and _is_cut_of(before, piece)):
        return piece
    return replace(piece, kind="edited")


def _is_cut_of(before: Message, piece: Message) -> bool:
    kept = piece.results[0].kept if piece.results else None
    expected = before if kept is None else _shrunk(before, kept, {})
    return (piece.role, piece.parts) == (expected.role, expected.parts)
