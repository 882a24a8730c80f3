"""Making tool results smaller: cutting out their middle, clearing them, and telling of them in a note."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from supervisor.conversation.messages import Message, Part, Text, ToolCall, ToolResult, as_json, part_tokens
from supervisor.conversation.structure import Unit, exchanges, from_history, pinned

KEPT = 200
LEAST_KEPT = 48
READER = "read_result"

_MOST_IDS = 10
_LONGEST_ID = 64
_JSON_START = re.compile(r"^[\[{]", re.MULTILINE)
_MOST_JSON_BLOCKS = 100

_SHOWN = 500
_SHOWN_OF_DELEGATES_TASK = 2000


def truncated(text: str, kept: int) -> str:
    """`kept` characters from each end of `text`, unless that would be no shorter."""
    gap = f"...\n\n... [truncated: {len(text) - 2 * kept} chars removed] ...\n\n..."
    return text[:kept] + gap + text[len(text) - kept :] if 2 * kept + len(gap) < len(text) else text


def cut(result: ToolResult, kept: int) -> ToolResult:
    """Always from the original, so that the count of what went stays true."""
    content = truncated(result.whole, kept)
    if result.seq is not None:
        content += f"\n[{READER}(seq={result.seq}) shows what was removed.]"
    if result.cleared or len(content) >= len(result.content):
        return result
    return replace(result, content=content, kept=kept, original=result.whole)


def cleared(result: ToolResult, tool: str) -> ToolResult:
    names = ", ".join([tool, *_ids(result.whole)])
    content = f"Result cleared ({names}): call it again to see it."
    if result.seq is not None:
        content += f" If it has side effects, don't: {READER}(seq={result.seq}) has the original."
    return replace(result, content=content, kept=None, cleared=True, original=result.whole)


def with_results(unit: Unit, change: Callable[[ToolResult], ToolResult]) -> Unit:
    return _with_parts(unit, lambda part: change(part) if isinstance(part, ToolResult) else part)


def _with_parts(unit: Unit, change: Callable[[Part], Part]) -> Unit:
    changed = ((piece, tuple(map(change, piece.parts))) for piece in unit)
    return [piece if parts == piece.parts else replace(piece, parts=parts) for piece, parts in changed]


def capped(exchange: Unit, tokens: int) -> Unit:
    """With its results within `tokens`, as far as they can be. The largest are cut, each by as little as will do."""
    results = [result for piece in exchange for result in piece.results]
    if sum(map(part_tokens, results)) <= tokens:
        return exchange
    kept = _most_kept(tokens, lambda kept: sum(part_tokens(cut(result, kept)) for result in results))
    return with_results(exchange, lambda result: cut(result, kept))


def squeezed(exchange: Unit, tokens: int) -> Unit:
    """The last resort: all of it within `tokens`, even if the reply's own text and arguments must be cut too."""
    reply = exchange[0]

    def keeping(kept: int) -> Unit:
        [shorter] = _with_parts([reply], lambda part: _shortened(part, kept))
        shorter = reply if shorter is reply else replace(shorter, kind="edited")
        return [shorter, *with_results(exchange[1:], lambda result: cut(result, kept))]

    return keeping(_most_kept(tokens, lambda kept: sum(piece.tokens for piece in keeping(kept))))


def _most_kept(tokens: int, size: Callable[[int], int]) -> int:
    choices = range(LEAST_KEPT, max(LEAST_KEPT, 2 * tokens) + 1)
    return choices[max(0, bisect_left(choices, True, key=lambda kept: size(kept) > tokens) - 1)]


def _shortened(part: Part, kept: int) -> Part:
    def shorten(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shorten(item) for key, item in value.items()}
        if isinstance(value, list):
            return [shorten(item) for item in value]
        return truncated(value, kept) if isinstance(value, str) else value

    if isinstance(part, ToolCall):
        return replace(part, input=shorten(part.input))
    return replace(part, text=shorten(part.text)) if isinstance(part, Text) else part


@dataclass(frozen=True, slots=True)
class Clearing:
    trigger: int
    keep_last: int = 3
    min_chars: int = 1500
    keep_tools: Collection[str] = ()
    clear_at_least: int | None = None

    def __post_init__(self) -> None:
        if self.keep_last < 1:
            raise ValueError(f"keep_last must be at least 1, not {self.keep_last}")

    def apply(self, units: Sequence[Unit], pin_first: int, *, urgent: bool) -> list[Unit]:
        """Clear the old results. Unless `urgent`, wait until it frees enough to be worth a broken prompt cache."""
        pins = pinned(units, pin_first)
        due = {index: self._due(units[index]) for index in exchanges(units)[: -self.keep_last] if index not in pins}
        worthwhile = self.trigger // 4 if self.clear_at_least is None else self.clear_at_least
        needed = 1 if urgent else worthwhile
        # Asked on every step above the trigger, so rule it out before any result is parsed.
        if sum(part_tokens(result) for results in due.values() for result in results) < needed:
            return list(units)
        after = [_cleared(unit, due[index]) if due.get(index) else unit for index, unit in enumerate(units)]
        freed = sum(piece.tokens for unit in units for piece in unit) - sum(p.tokens for unit in after for p in unit)
        return after if freed >= needed else list(units)

    def _due(self, exchange: Unit) -> list[ToolResult]:
        spared = {call.id for call in exchange[0].calls if call.kind == "delegate" or call.name in self.keep_tools}
        return [
            result
            for piece in exchange
            for result in piece.results
            if not result.cleared and len(result.content) >= self.min_chars and result.id not in spared
        ]


def _cleared(exchange: Unit, due: list[ToolResult]) -> Unit:
    tools = {call.id: call.name for call in exchange[0].calls}
    return with_results(exchange, lambda result: cleared(result, tools[result.id]) if result in due else result)


def _ids(content: str) -> list[str]:
    """The first few `key=value` pairs that would let the model ask for the same things again."""
    pairs: dict[str, None] = {}
    for block in _json_blocks(content):
        for key, value in _walk(block):
            if key.endswith(("id", "Id", "ID")) and isinstance(value, str | int | float) and type(value) is not bool:
                pairs[f"{_brief(key)}={_brief(str(value))}"] = None
                if len(pairs) == _MOST_IDS:
                    return list(pairs)
    return list(pairs)


def _brief(text: str) -> str:
    return "".join(text.splitlines())[:_LONGEST_ID]


def _json_blocks(content: str) -> Iterator[Any]:
    """A result's blocks are joined by newlines, so a block of JSON starts a line and ends one."""
    content, end = content.strip(), 0
    for start in islice(_JSON_START.finditer(content), _MOST_JSON_BLOCKS):
        if start.start() < end:
            continue
        try:
            value, end = json.JSONDecoder().raw_decode(content, start.start())
        except (ValueError, RecursionError):
            continue
        if content[end : end + 1] in ("", "\n", "\r"):
            yield value


def _walk(value: Any) -> Iterator[tuple[str, Any]]:
    """Every key with its value, depth first in the document's order."""
    stack = [("", value)]
    while stack:
        key, value = stack.pop()
        yield key, value
        if isinstance(value, dict):
            stack.extend(reversed(value.items()))
        elif isinstance(value, list):
            stack.extend(("", item) for item in reversed(value))


def noted(exchange: Unit, unavailable: Callable[[ToolCall], bool]) -> Unit:
    """The exchange with each unavailable call and its result told as text, since a model would copy such calls."""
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
