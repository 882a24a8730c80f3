"""A program's output: its JSON, read leniently, and the events that are made of it."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from supervisor.conversation.messages import Reasoning, Text, ToolCall

_LARGEST = 10**14


@dataclass(frozen=True, slots=True)
class Fields:
    """A JSON value in which whatever is missing, or has the wrong type, reads as empty."""

    value: Any = None

    @classmethod
    def parse(cls, line: str | bytes) -> "Fields":
        """The object on this line. Anything else is empty."""
        try:
            value = json.loads(line)
        except (ValueError, RecursionError):
            return cls()
        return cls(value if isinstance(value, dict) else None)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> "Fields":
        return Fields(self.value.get(key) if isinstance(self.value, dict) else None)

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def number(self) -> float | None:
        """A quantity, so never negative."""
        return self.value if type(self.value) in (int, float) and 0 <= self.value < _LARGEST else None

    @property
    def count(self) -> int:
        return int(self.number or 0)

    @property
    def items(self) -> list["Fields"]:
        return [Fields(item) for item in self.value] if isinstance(self.value, list) else []

    @property
    def mapping(self) -> dict[str, Any]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def entries(self) -> list[tuple[str, "Fields"]]:
        return [(key, Fields(item)) for key, item in self.mapping.items()]

    @property
    def prose(self) -> str:
        """A tool's content, which is a string or a list of blocks. A block that is not text is only named."""
        return self.text or "\n".join(block["text"].text or f"[{block['type'].text}]" for block in self.items)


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
