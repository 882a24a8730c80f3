"""Our own message type, the same for every agent and provider."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, ClassVar, Literal, Self

Role = Literal["user", "assistant"]


@dataclass(frozen=True, slots=True)
class Text:
    type: ClassVar[str] = "text"
    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    type: ClassVar[str] = "reasoning"
    text: str
    opaque: Mapping[str, Any] | None = None
    """What the provider wants back byte for byte, such as its signature."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    type: ClassVar[str] = "tool_call"
    id: str
    name: str
    input: Any


@dataclass(frozen=True, slots=True)
class ToolResult:
    type: ClassVar[str] = "tool_result"
    id: str
    content: str
    is_error: bool = False


Part = Text | Reasoning | ToolCall | ToolResult
_PARTS: dict[str, type[Part]] = {kind.type: kind for kind in (Text, Reasoning, ToolCall, ToolResult)}
_DEFAULTS = {kind: [(field.name, field.default) for field in fields(kind)] for kind in _PARTS.values()}


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    parts: tuple[Part, ...]
    seq: int | None = None
    """Its place in the run's history; None until it is stored."""

    @classmethod
    def user(cls, text: str) -> Self:
        return cls("user", (Text(text),))

    @classmethod
    def assistant(cls, text: str) -> Self:
        return cls("assistant", (Text(text),))

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, Text))

    def to_dict(self) -> dict[str, Any]:
        return {"seq": self.seq, "role": self.role, "parts": [_part_to_dict(part) for part in self.parts]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(data["role"], tuple(map(_part_from_dict, data["parts"])), data.get("seq"))

    def masked(self, mask: Callable[[Any], Any]) -> Self:
        """A copy with `mask` applied to all that it says. Signed reasoning is exempt: a change would void it."""
        return replace(self, parts=tuple(_masked(part, mask) for part in self.parts))


def _masked(part: Part, mask: Callable[[Any], Any]) -> Part:
    match part:
        case ToolCall():
            return replace(part, input=mask(part.input))
        case ToolResult():
            return replace(part, content=mask(part.content))
        case Reasoning() if part.opaque:
            return part
    return replace(part, text=mask(part.text))


def _part_to_dict(part: Part) -> dict[str, Any]:
    values = ((name, getattr(part, name), default) for name, default in _DEFAULTS[type(part)])
    return {"type": part.type} | {
        name: value for name, value, default in values if default is MISSING or value != default
    }


def _part_from_dict(data: Mapping[str, Any]) -> Part:
    return _PARTS[data["type"]](**{name: value for name, value in data.items() if name != "type"})
