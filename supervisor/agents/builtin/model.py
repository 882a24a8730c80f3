"""What the step loop needs of a model, in our own messages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from supervisor.agents.builtin.tools import Tool
from supervisor.conversation.messages import Message
from supervisor.spend import Spend


@dataclass(frozen=True, slots=True)
class Request:
    system: str
    tools: Sequence[Tool]
    messages: Sequence[Message]


@dataclass(frozen=True, slots=True)
class Answer:
    message: Message
    spend: Spend


class Model(Protocol):
    def ask(self, request: Request, check: Callable[[], None]) -> Answer:
        """Make one request, with no retry, or raise `ProviderError`. While waiting, call `check`, which may raise."""
