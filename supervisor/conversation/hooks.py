"""The moments at which a manager can act."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from supervisor.conversation.messages import Message
from supervisor.conversation.sizes import estimate_tokens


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
