"""One request to a model and its answer, in our own messages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from supervisor.agents.builtin.tools import Declaration
from supervisor.conversation.messages import Message
from supervisor.model.spend import Spend


@dataclass(frozen=True, slots=True)
class Request:
    system: str
    tools: Sequence[Declaration]
    messages: Sequence[Message]


@dataclass(frozen=True, slots=True)
class Answer:
    message: Message
    spend: Spend
    refused: bool = False
    """The model or a filter declined, so asking again would not help. The message's `failure` has their words."""


Ask = Callable[[Request, Callable[[float], None]], Answer]
"""`Client.ask`, which cannot be named here without importing the model libraries."""
