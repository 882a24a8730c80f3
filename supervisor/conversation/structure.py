"""The shape that every view must have.

A view's message may be merged from several **pieces**: messages of the history, and our own notes. A **unit** is what
is kept or dropped whole: the pieces of one exchange, or any other piece alone.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, islice, pairwise

from supervisor.conversation.messages import Message, Text, ToolResult

Unit = list[Message]

OUTCOME_UNKNOWN = (
    "This call was interrupted, and its outcome is unknown: it may have run fully, in part or not at all. "
    "Check its effects before you repeat it."
)
_NOT_FROM_HISTORY = ("dropped", "summary", "unanswered", "added")


def from_history(piece: Message) -> bool:
    return piece.kind not in _NOT_FROM_HISTORY


def is_plain_user(piece: Message) -> bool:
    return piece.role == "user" and from_history(piece) and any(isinstance(part, Text) for part in piece.parts)


def merge(messages: Iterable[Message]) -> list[Message]:
    """Without empty messages, and with neighbours of one role made one, results first."""
    runs = groupby((message for message in messages if not message.empty), key=lambda message: message.role)
    return [_merged(list(run)) for _, run in runs]


def _merged(neighbours: list[Message]) -> Message:
    if len(neighbours) == 1 and len(neighbours[0].parts) == 1:
        return neighbours[0]
    pieces = sorted(map(_results_first, split(neighbours)), key=lambda piece: not piece.results)
    if len(pieces) == 1:
        return pieces[0]
    parts = tuple(part for piece in pieces for part in piece.parts)
    pinned = any(piece.pinned for piece in pieces)
    return _results_first(replace(pieces[0], parts=parts, pinned=pinned, pieces=tuple(pieces)))


def _results_first(message: Message) -> Message:
    results = message.results
    if message.parts[: len(results)] == results:
        return message
    others = (part for part in message.parts if not isinstance(part, ToolResult))
    return replace(message, parts=(*results, *others), pieces=())


def split(messages: Iterable[Message]) -> list[Message]:
    """The reverse of `merge`."""
    return [piece for message in messages for piece in (_pieces(message) if message.pieces else (message,))]


def _pieces(message: Message) -> list[Message]:
    # A custom manager may have changed the merged message's parts.
    if len(message.parts) != sum(len(piece.parts) for piece in message.pieces):
        return [replace(message, pieces=())]
    parts = iter(message.parts)
    shares = ((piece, tuple(islice(parts, len(piece.parts)))) for piece in message.pieces)
    return [piece if share == piece.parts else replace(piece, parts=share) for piece, share in shares]


def units_of(messages: Iterable[Message]) -> list[Unit]:
    units: list[Unit] = []
    for piece in split(messages):
        if piece.results and units and units[-1][0].calls:
            units[-1].append(piece)
        else:
            units.append([piece])
    return units


def view_of(units: Iterable[Unit]) -> list[Message]:
    return merge(piece for unit in units for piece in unit)


def exchanges(units: Sequence[Unit]) -> list[int]:
    return [index for index, unit in enumerate(units) if unit[0].calls]


def pinned(units: Sequence[Unit], pin_first: int) -> set[int]:
    """The units that hold a pinned piece, or one of the first `pin_first` messages of the history."""
    pieces = [(index, piece) for index, unit in enumerate(units) for piece in unit if from_history(piece)]
    return {index for place, (index, piece) in enumerate(pieces) if piece.pinned or place < pin_first}


def protected(units: Sequence[Unit], pin_first: int) -> set[int]:
    """The goal, the pinned units, the newest plain user message, the newest exchange and the end."""
    if not units:
        return set()
    plain = [index for index, unit in enumerate(units) if any(map(is_plain_user, unit))]
    real = [index for index, unit in enumerate(units) if from_history(unit[0])]
    return {0, *plain[:1], *plain[-1:], *exchanges(units)[-1:], *real[-1:], *pinned(units, pin_first)}


def paired(history: Iterable[Message]) -> list[Unit]:
    """Messages of a history as units, each call followed by one result.

    A history need not be in that order: a briefing may follow an open call, and other programs report calls and
    results as they please. A result with no call is left out, and a call with no result gets a stand-in.
    """
    slots: list[tuple[Message, list[Message | None]]] = []
    waiting: dict[str, tuple[list[Message | None], int]] = {}
    for message in history:
        for result in message.results:
            if result.id in waiting:
                answers, place = waiting.pop(result.id)
                whole = len(message.parts) == 1 and message.role == "user"
                answers[place] = message if whole else Message("user", (result,), seq=message.seq, kind="edited")
        rest = message
        if message.results:
            others = tuple(part for part in message.parts if not isinstance(part, ToolResult))
            rest = Message(message.role, others, seq=message.seq, kind="edited")
        if not rest.empty:
            slots.append((rest, [None] * len(rest.calls)))
            waiting |= {call.id: (slots[-1][1], place) for place, call in enumerate(rest.calls)}
    return [
        [message, *(answer or _unanswered(call.id) for call, answer in zip(message.calls, answers, strict=True))]
        for message, answers in slots
    ]


def _unanswered(call_id: str) -> Message:
    return Message("user", (ToolResult(call_id, OUTCOME_UNKNOWN, is_error=True),), kind="unanswered")


def flaw(view: Sequence[Message]) -> str | None:
    """What would make a provider refuse this merged view, if anything."""
    if not view:
        return "it is empty"
    if view[0].role != "user" or view[-1].role != "user":
        return "it must start and end with a user message"
    if view[0].results:
        return f"the result of {view[0].results[0].id} has lost its call"
    for message, following in pairwise(view):
        if message.calls if message.role == "user" else message.results:
            return "calls belong in assistant messages, and results in user messages"
        calls, results = [call.id for call in message.calls], [result.id for result in following.results]
        if sorted(calls) != sorted(results):
            return f"the calls {calls} are followed by the results {results}; keep or drop an exchange whole"
    return None


def lost(before: Sequence[Message], after: Sequence[Message], pin_first: int) -> str | None:
    """Which protected message of `before` is missing from `after`, if any."""
    units = units_of(before)
    texts = [part.text for message in after for part in message.parts if isinstance(part, Text)]
    calls = {call.id for message in after for call in message.calls}
    for index in sorted(protected(units, pin_first)):
        first = units[index][0]
        if first.calls:
            kept = calls.issuperset(call.id for call in first.calls)
        else:
            kept = all(any(part.text in text for text in texts) for part in first.parts if isinstance(part, Text))
        if not kept:
            return "the goal is missing" if index == 0 else f"message {first.seq} is protected, and is missing"
    return None
