"""Our own message type, the same for every agent and provider, and the estimate of its tokens."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Protocol, Self

MESSAGE_TOKENS = 4
TOOL_PART_TOKENS = 8

as_json = json.JSONEncoder(ensure_ascii=False).encode

Role = Literal["user", "assistant"]
ToolKind = Literal["plain", "mcp", "delegate"]
Kind = Literal[
    "notice",  # the step loop's own words to the model; the only kind that a history holds
    "goal",  # the current goal, in place of a first briefing that is out of date
    "dropped",  # says how many messages went
    "summary",
    "noted",  # a reply whose calls have become notes
    "unanswered",  # stands in for a result that was never stored
    "edited",  # differs from the history's message by more than cut or cleared results
    "added",  # by a custom manager
]
_UNSTORED = {"stored": False}


class _Sized(Protocol):
    @property
    def tokens(self) -> int: ...


def text_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return max(1, (size + 3) // 4)


def estimate_tokens(content: str | _Sized | Iterable[_Sized]) -> int:
    """About how many tokens a text, a message or some messages take: one for every four bytes, and their framing."""
    if isinstance(content, str):
        return text_tokens(content)
    if isinstance(content, Iterable):
        return sum([message.tokens for message in content])
    return content.tokens


@dataclass(frozen=True, slots=True)
class Text:
    type: ClassVar[str] = "text"
    text: str
    opaque: Mapping[str, Any] | None = None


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
    _: KW_ONLY
    kind: ToolKind | None = None
    """None when another program made the call, with tools of its own."""
    opaque: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class ToolResult:
    type: ClassVar[str] = "tool_result"
    id: str
    content: str
    is_error: bool = False
    _: KW_ONLY
    warned: bool = False
    """Its content ends with the guard's warning."""

    # The rest are set only in a view. They are flags, because a tool may echo any text.
    kept: int | None = None
    """How many characters are left at each end, once it is cut."""
    cleared: bool = False
    seq: int | None = None
    """Where the model can read it whole, if it has the tool for that."""
    original: str | None = field(default=None, repr=False, compare=False, metadata=_UNSTORED)

    @property
    def whole(self) -> str:
        return self.content if self.original is None else self.original


Part = Text | Reasoning | ToolCall | ToolResult


@dataclass(frozen=True)
class Message:
    role: Role
    parts: tuple[Part, ...]
    _: KW_ONLY
    seq: int | None = None
    """Its place in the run's history; None until it is stored."""
    kind: Kind | None = None
    context_tokens: int | None = None
    """Of a reply: the provider's count of the request and the reply together."""
    cut_off: bool = False
    """Of a reply: it reached its token limit."""
    opaque: Mapping[str, Any] | None = None

    # These four are set only in a view.
    stands_for: int = 0
    """How many messages of the history a note or a summary replaces."""
    span: tuple[int, int] | None = None
    """The first and last `seq` of what a summary or a `noted` reply tells of."""
    pinned: bool = field(default=False, metadata=_UNSTORED)
    pieces: tuple["Message", ...] = field(default=(), repr=False, compare=False, metadata=_UNSTORED)
    """The neighbours that were merged into it, if any were."""

    failure: str | None = None
    """Of a reply that was refused or came out malformed: what the provider said of it."""

    @classmethod
    def user(cls, text: str) -> Self:
        return cls("user", (Text(text),))

    @classmethod
    def assistant(cls, text: str) -> Self:
        return cls("assistant", (Text(text),))

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, Text))

    @cached_property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolCall))

    @cached_property
    def results(self) -> tuple[ToolResult, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolResult))

    @cached_property
    def tokens(self) -> int:
        """An estimate of what it adds to a request."""
        return MESSAGE_TOKENS + sum(map(part_tokens, self.parts))

    @cached_property
    def empty(self) -> bool:
        """It says nothing that a provider would accept as a message."""
        return not (self.calls or self.results or self.text.strip())

    def to_dict(self) -> dict[str, Any]:
        parts = [{"type": part.type} | _stored(part) for part in self.parts]
        return {"seq": self.seq} | _stored(self) | {"parts": parts}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        values = _known(Message, data)
        values["parts"] = tuple(_PARTS[part["type"]](**_known(_PARTS[part["type"]], part)) for part in data["parts"])
        if values.get("span"):
            values["span"] = tuple(values["span"])
        return cls(**values)

    def masked(self, mask: Callable[[Any], Any]) -> Self:
        """A copy with `mask` applied to all that it says. Signed reasoning is exempt: a change would void it."""
        parts = tuple(_masked(part, mask) for part in self.parts)
        return self if parts == self.parts else replace(self, parts=parts)


def part_tokens(part: Part) -> int:
    match part:
        case ToolCall():
            return TOOL_PART_TOKENS + text_tokens(part.name + as_json(part.input))
        case ToolResult():
            return TOOL_PART_TOKENS + text_tokens(part.content)
    return text_tokens(part.text)


def storable(value: Any, depth: int = 30) -> Any:
    """A text or JSON value without what a request or a database refuses, or nesting that would exhaust a stack."""
    if isinstance(value, str):  # half a surrogate pair, as JavaScript programs leave where they cut a string
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, dict):
        return {storable(key): storable(item, depth - 1) for key, item in value.items()} if depth else "…"
    if isinstance(value, list):
        return [storable(item, depth - 1) for item in value] if depth else "…"
    return value


def _masked(part: Part, mask: Callable[[Any], Any]) -> Part:
    if isinstance(part, Reasoning) and part.opaque and part.opaque.keys() & {"signature", "provider_details"}:
        return part
    name = "input" if isinstance(part, ToolCall) else "content" if isinstance(part, ToolResult) else "text"
    value = getattr(part, name)
    masked = mask(value)
    return part if masked == value else replace(part, **{name: masked})


_PARTS: dict[str, type[Part]] = {kind.type: kind for kind in (Text, Reasoning, ToolCall, ToolResult)}
_DEFAULTS: dict[type, dict[str, Any]] = {
    kind: {field.name: field.default for field in fields(kind) if field.metadata != _UNSTORED}
    for kind in (*_PARTS.values(), Message)
}


def _stored(value: Part | Message) -> dict[str, Any]:
    return {
        name: item
        for name, default in _DEFAULTS[type(value)].items()
        if (item := getattr(value, name)) != default or default is MISSING
    }


def _known(kind: type, data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in data.items() if name in _DEFAULTS[kind]}
