"""The managers that keep a view within its limits, and the moments at which they can act."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from supervisor.conversation.messages import Message, estimate_tokens
from supervisor.conversation.results import KEPT, cut, squeezed, with_results
from supervisor.conversation.structure import (
    Unit,
    exchanges,
    from_history,
    pinned,
    protected,
    split,
    units_of,
    view_of,
)


@dataclass(frozen=True, slots=True)
class MessageAddedEvent:
    """`message` has joined the view. Calls and their results join together, so `messages` is always valid."""

    message: Message
    messages: list[Message]


@dataclass(frozen=True, slots=True)
class BeforeModelCallEvent:
    """`messages` is about to be sent. Change it in place."""

    messages: list[Message]
    projected_input_tokens: int
    context_window: int
    overhead_tokens: int = 0
    """The estimate of the system prompt and the tools' schemas."""
    measured: bool = False
    """Whether the projection starts from the provider's last count. Otherwise all of it is an estimate."""

    def room(self, share: float) -> int:
        """What `estimate_tokens(messages)` must come down to, for the request to take this share of the window."""
        estimate = estimate_tokens(self.messages) + self.overhead_tokens
        scale = estimate / max(1, self.projected_input_tokens)
        return int(share * self.context_window * scale) - self.overhead_tokens


_Event = TypeVar("_Event", MessageAddedEvent, BeforeModelCallEvent)


class HookRegistry:
    def __init__(self) -> None:
        self._callbacks: dict[type, list[Callable[[Any], object]]] = {MessageAddedEvent: [], BeforeModelCallEvent: []}

    def add_callback(self, event_type: type[_Event], callback: Callable[[_Event], object]) -> None:
        if event_type not in self._callbacks:
            raise TypeError(f"{event_type!r} is neither MessageAddedEvent nor BeforeModelCallEvent")
        self._callbacks[event_type].append(callback)

    def invoke_callbacks(self, event: MessageAddedEvent | BeforeModelCallEvent) -> None:
        for callback in self._callbacks[type(event)]:
            callback(event)


Summarize = Callable[[list[Message]], str]


class ContextWindowOverflowError(Exception):
    """A request is too large for the model. From `reduce_context`: and nothing more can go."""

    def __init__(self, message: str = "the request is too large for the model", *, room: int | None = None) -> None:
        super().__init__(message)
        self.room = room
        """The most that `estimate_tokens(messages)` may be, where that is known."""


class ConversationManager:
    """Decides which messages a model is sent. Each method gets the view as a list, and changes it in place.

    This base class never reduces.
    """

    removed_message_count = 0
    """How many messages of the history have left the view."""
    pin_first = 0
    should_truncate_results = True
    """Whether a step's oversized results are cut before the manager sees them."""
    summarize: Summarize | None = None
    """Has the agent's model summarise some messages. It is set before the first step, and its calls are paid for."""
    summarization_system_prompt: str | None = None
    """What `summarize` tells the model to do, in place of our own instructions."""
    remark: str | None = None
    """Set it to have a line written to the run's log."""

    def register_hooks(self, registry: HookRegistry) -> None:
        """Add callbacks for `MessageAddedEvent` and `BeforeModelCallEvent`."""

    def apply_management(self, messages: list[Message]) -> None:
        """Called once messages have been added, before each model call."""

    def reduce_context(self, messages: list[Message], error: Exception | None = None) -> None:
        """The provider refused `messages` as too large. Make them smaller, or raise `ContextWindowOverflowError`."""
        raise ContextWindowOverflowError(f"{type(self).__name__} does not reduce the view") from error

    def drop_oldest(self, messages: list[Message], until: Callable[[list[Message]], bool]) -> None:
        """Drop the oldest unprotected messages, exchanges whole, until `until(view)` holds or none is left."""
        if until(messages):
            return
        units = units_of(messages)
        kept = protected(units, self.pin_first)
        order = [index for index, unit in enumerate(units) if index not in kept and unit[0].kind != "dropped"]
        order.sort(key=lambda index: units[index][0].kind == "summary")  # it was paid for, so it goes last
        if not order:
            return
        count = 1 + bisect_left(range(1, len(order)), True, key=lambda count: until(_without(units, order[:count])))
        # Not in front of a reply whose question has gone.
        while count < len(order) and order[count] == order[count - 1] + 1 and _is_plain_reply(units[order[count]]):
            count += 1
        messages[:] = _without(units, order[:count])
        self.removed_message_count += sum(from_history(piece) for index in order[:count] for piece in units[index])


class NullConversationManager(ConversationManager):
    """Sends everything, and passes an overflow up."""

    should_truncate_results = False


class _Reducing(ConversationManager):
    """Once a request passes a share of the window, shrinks it well below that, so that a prompt cache stays useful."""

    def __init__(
        self, should_truncate_results: bool, compression_threshold: float, pin_first: int, reduce_to: float
    ) -> None:
        _require_share(compression_threshold=compression_threshold, reduce_to=reduce_to)
        _require_count(pin_first=pin_first)
        self.should_truncate_results = should_truncate_results
        self.compression_threshold = compression_threshold
        self.pin_first = pin_first
        self.reduce_to = reduce_to

    def register_hooks(self, registry: HookRegistry) -> None:
        registry.add_callback(BeforeModelCallEvent, self._before_model_call)

    def reduce_context(self, messages: list[Message], error: Exception | None = None) -> None:
        refused = estimate_tokens(messages)
        room = getattr(error, "room", None)
        limit = refused - 1 if room is None else min(room, refused - 1)
        target = int(limit * self.reduce_to)
        self._reduce(messages, target, tolerable=target)
        if estimate_tokens(messages) > limit and self.should_truncate_results:
            self._squeeze_newest(messages, target)
        if estimate_tokens(messages) >= refused:
            raise ContextWindowOverflowError("only protected messages are left") from error

    def _before_model_call(self, event: BeforeModelCallEvent) -> None:
        if event.projected_input_tokens <= self.compression_threshold * event.context_window:
            return
        tolerable = event.room(self.compression_threshold)
        self._reduce(event.messages, event.room(self.compression_threshold * self.reduce_to), tolerable)
        if estimate_tokens(event.messages) > tolerable:
            self.remark = "The view is above its threshold, but nothing more can go. It is sent as it is."

    def _reduce(self, messages: list[Message], target: int, tolerable: int) -> None:
        """Aim at `target` tokens. A manager whose reductions come in fixed sizes may settle for `tolerable`."""
        if self.should_truncate_results:
            self._truncate_oldest(messages, target)
        self.drop_oldest(messages, until=lambda view: estimate_tokens(view) <= target)

    def _truncate_oldest(self, messages: list[Message], target: int) -> None:
        excess = estimate_tokens(messages) - target
        units = units_of(messages)
        pins = pinned(units, self.pin_first)
        for index in exchanges(units)[:-1]:
            if excess > 0 and index not in pins:
                shorter = with_results(units[index], lambda result: cut(result, KEPT))
                excess -= estimate_tokens(units[index]) - estimate_tokens(shorter)
                units[index] = shorter
        messages[:] = view_of(units)

    def _squeeze_newest(self, messages: list[Message], target: int) -> None:
        units = units_of(messages)
        for index in set(exchanges(units)[-1:]) - pinned(units, self.pin_first):
            others = estimate_tokens(messages) - estimate_tokens(units[index])
            units[index] = squeezed(units[index], target - others)
        messages[:] = view_of(units)


class SlidingWindowConversationManager(_Reducing):
    """Keeps the goal and the newest messages. Above the threshold it cuts old results before it drops any."""

    def __init__(
        self,
        window_size: int = 40,
        should_truncate_results: bool = True,
        *,
        compression_threshold: float = 0.7,
        pin_first: int = 0,
        reduce_to: float = 0.5,
    ) -> None:
        super().__init__(should_truncate_results, compression_threshold, pin_first, reduce_to)
        _require_count(window_size=window_size)
        self.window_size = window_size

    def apply_management(self, messages: list[Message]) -> None:
        if len(messages) > self.window_size:
            self.drop_oldest(messages, until=lambda view: len(view) <= self.window_size * self.reduce_to)


class SummarizingConversationManager(_Reducing):
    """Replaces the oldest messages with a summary. When that fails or is not enough, it cuts and drops."""

    def __init__(
        self,
        summary_ratio: float = 0.3,
        preserve_recent_messages: int = 10,
        *,
        summarize: Summarize | None = None,
        should_truncate_results: bool = True,
        compression_threshold: float = 0.7,
        pin_first: int = 0,
        reduce_to: float = 0.5,
        summarization_system_prompt: str | None = None,
    ) -> None:
        super().__init__(should_truncate_results, compression_threshold, pin_first, reduce_to)
        _require_count(preserve_recent_messages=preserve_recent_messages)
        self.summary_ratio = min(0.8, max(0.1, summary_ratio))
        self.preserve_recent_messages = preserve_recent_messages
        self.summarize = summarize
        self.summarization_system_prompt = summarization_system_prompt

    def _reduce(self, messages: list[Message], target: int, tolerable: int) -> None:
        try:
            self._summarize_oldest(messages)
        except Exception as error:
            self.remark = f"Summarising failed, so old messages are cut or dropped instead: {error}"
        if estimate_tokens(messages) > tolerable:
            super()._reduce(messages, target, tolerable)

    def _summarize_oldest(self, messages: list[Message]) -> None:
        units = units_of(messages)
        chosen = self._oldest(messages, units)
        old = [piece for index in chosen for piece in units[index]]
        count = sum(map(from_history, old))
        if not count:
            return
        if self.summarize is None:
            raise ValueError("no `summarize` function was given")
        if not (text := self.summarize(old).strip()):
            raise ValueError("the summary was empty")
        seqs = [seq for piece in old for seq in piece.span or (piece.seq,) if seq is not None]
        summary = replace(
            Message.user(f"Summary of the earlier conversation:\n\n{text}"),
            kind="summary",
            stands_for=_stood_for(old),
            span=(min(seqs), max(seqs)) if seqs else None,
        )
        if summary.tokens >= estimate_tokens(old):
            raise ValueError("the summary was no shorter than the messages")
        messages[:] = _replaced(units, chosen, summary)
        self.removed_message_count += count

    def _oldest(self, messages: list[Message], units: list[Unit]) -> list[int]:
        """The unprotected units that start within the oldest messages, and any earlier summary."""
        spare = len(messages) - self.preserve_recent_messages
        count = min(max(1, int(len(messages) * self.summary_ratio)), spare)
        kept, chosen = protected(units, self.pin_first), []
        starts = [place for place, message in enumerate(messages) for _ in split([message])]
        first, pieces = None, 0
        for index, unit in enumerate(units):
            place, pieces = starts[pieces], pieces + len(unit)
            if index in kept:
                continue
            if first is None and from_history(unit[0]):
                first = place  # the count starts behind the pins, or enough of them would leave nothing to summarise
            if unit[0].kind == "summary" or (place < spare and (first is None or place < first + count)):
                chosen.append(index)
        return chosen


def _without(units: Sequence[Unit], gone: Collection[int]) -> list[Message]:
    """The view with one note in place of these units and of any earlier note."""
    gone = {*gone, *(index for index, unit in enumerate(units) if unit[0].kind == "dropped")}
    count = _stood_for([piece for index in gone for piece in units[index]])
    text = f"[{count} earlier message{' was' if count == 1 else 's were'} dropped to save space.]"
    return _replaced(units, gone, replace(Message.user(text), kind="dropped", stands_for=count))


def _replaced(units: Sequence[Unit], gone: Collection[int], note: Message) -> list[Message]:
    last = max(gone)
    return view_of(
        [note] if index == last else unit for index, unit in enumerate(units) if index == last or index not in gone
    )


def _stood_for(pieces: Sequence[Message]) -> int:
    return sum(piece.stands_for or from_history(piece) for piece in pieces)


def _is_plain_reply(unit: Unit) -> bool:
    return unit[0].role == "assistant" and not unit[0].calls and unit[0].kind != "noted"


def _require_share(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value <= 1:
            raise ValueError(f"{name} must be above 0 and at most 1, not {value!r}")


def _require_count(**values: int) -> None:
    for name, value in values.items():
        if type(value) is not int or value < 0:
            raise ValueError(f"{name} must be a whole number, 0 or more, not {value!r}")
