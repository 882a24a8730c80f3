"""What a preset makes of its program's output."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from supervisor.conversation.messages import Reasoning, Text, ToolCall


@dataclass(frozen=True, slots=True)
class Session:
    id: str
    model: str = ""


@dataclass(frozen=True, slots=True)
class ToolEnded:
    """How a tool call ended."""

    id: str
    content: str
    is_error: bool = False
    hidden: Literal["input", "output"] | None = None
    """What the program leaves out of its report, so that calls which look alike may not be."""


@dataclass(frozen=True, slots=True)
class Refused:
    """The program's permissions or its sandbox did not let this tool call run."""

    id: str


Activity = Text | Reasoning | ToolCall | ToolEnded


@dataclass(frozen=True, slots=True)
class Delegated:
    """The activity of one of the program's own subagents."""

    name: str
    activity: Activity


@dataclass(frozen=True, slots=True)
class Usage:
    input: int = 0
    """Includes `cached` and `cache_write`."""
    cached: int = 0
    cache_write: int = 0
    output: int = 0
    """Includes reasoning."""

    @property
    def tokens(self) -> int:
        return self.input + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return self._plus(other, 1)

    def __sub__(self, other: "Usage") -> "Usage":
        return self._plus(other, -1)

    def _plus(self, other: "Usage", sign: int) -> "Usage":
        return Usage(
            self.input + sign * other.input,
            self.cached + sign * other.cached,
            self.cache_write + sign * other.cache_write,
            self.output + sign * other.output,
        )


@dataclass(frozen=True, slots=True)
class FinalUsage:
    """The exact figures of one model request or, in a `Total`, of one model."""

    usage: Usage
    model: str = ""
    cost_usd: float | None = None


@dataclass(frozen=True, slots=True)
class PartialUsage:
    """A request whose figures are not final. A later one with the same `id` replaces it, and so does a `Total`."""

    id: str
    usage: Usage
    model: str = ""


@dataclass(frozen=True, slots=True)
class Total:
    """The program's own account, which replaces all that was counted since its last one."""

    models: tuple[FinalUsage, ...]
    of_session: bool = False
    """It is a running total, which includes the session's earlier launches."""


@dataclass(frozen=True, slots=True)
class ContextSize:
    """How full the model's context is, which is about what the latest request took."""

    tokens: int


@dataclass(frozen=True, slots=True)
class SessionCost:
    """A running total, which may include the session's earlier launches."""

    usd: float


@dataclass(frozen=True, slots=True)
class Unreported:
    """Something is spending that the program leaves out of its figures, so they are only an estimate."""


@dataclass(frozen=True, slots=True)
class Failure:
    """An error that the program itself reports. Never the words of its model or of a tool."""

    message: str
    status: int = 0
    """The provider's HTTP status, where it is known."""
    retry_at: datetime | None = None
    retrying: bool = False
    final: bool = False
    """It is the program's result: nothing is to follow."""


@dataclass(frozen=True, slots=True)
class Progress:
    """The provider is answering, though there is nothing to store yet."""


@dataclass(frozen=True, slots=True)
class Finish:
    text: str = ""
    """The last words, where the program repeats them."""


Spending = FinalUsage | PartialUsage | Total | ContextSize | SessionCost | Unreported
Event = Session | Activity | Refused | Delegated | Spending | Failure | Progress | Finish
