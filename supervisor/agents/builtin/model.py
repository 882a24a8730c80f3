"""What the step loop needs of a model, in our own messages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from supervisor.agents.builtin.endpoint import Endpoint
from supervisor.agents.builtin.tools import Declaration
from supervisor.conversation.messages import Message
from supervisor.goal.agents import Prices
from supervisor.spend import Spend


@dataclass(frozen=True, slots=True)
class Request:
    system: str
    tools: Sequence[Declaration]
    messages: Sequence[Message]


@dataclass(frozen=True, slots=True)
class Answer:
    message: Message
    spend: Spend


class Model(Protocol):
    def ask(self, request: Request, check: Callable[[], None]) -> Answer:
        """Make one request, with no retry, or raise `ProviderError`. While waiting, call `check`, which may raise."""


@dataclass(frozen=True, slots=True)
class ModelSetup:
    """All that it takes to reach a real model."""

    endpoint: Endpoint
    context_window: int
    max_tokens: int | None
    prices: Prices | None
    env: Mapping[str, str] = field(repr=False)


class Connection(Model, Protocol):
    """To a real model, for one thread at a time."""

    def close(self) -> None: ...


Connect = Callable[[ModelSetup], Connection]
