"""What a tool is, and how one call of it becomes a result that the model can act on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from supervisor.agents.builtin.watch import Watch
from supervisor.agents.protocol import Iteration
from supervisor.conversation.messages import ToolCall, ToolKind, ToolResult, as_json, storable, text_tokens
from supervisor.model.text import one_line
from supervisor.process.executor import Executor
from supervisor.process.files import FileError

LARGEST_RESULT = 1_000_000
"""In characters, as stored. The view has its own, smaller cap."""

_TYPES: dict[str, type] = {"string": str, "integer": int}


class ToolError(Exception):
    """Its message is the call's result."""


@dataclass(frozen=True, slots=True)
class Caller:
    iteration: Iteration
    executor: Executor
    watch: Watch
    place: str
    """Names the call within the run, and is the same after a restart."""


@dataclass(frozen=True, slots=True)
class Declaration:
    """What a model is told of a tool."""

    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON schema."""

    @property
    def tokens(self) -> int:
        return text_tokens(self.name + self.description + as_json(self.parameters))


@dataclass(frozen=True, slots=True)
class Tool(Declaration):
    run: Callable[[dict[str, Any], Caller], str]
    kind: ToolKind = "plain"
    alone: bool = False
    """Among parallel calls, it waits for those before it, and those after it wait for it."""
    instructions: str = ""
    """For the system prompt. Tools that share them have them said once."""


def schema(*required: str, **properties: str) -> dict[str, Any]:
    """A schema for arguments, each given by its JSON type."""
    types = {name: {"type": kind} for name, kind in properties.items()}
    return {"type": "object", "properties": types, "required": [*required]}


def result_of(call: ToolCall, tools: Mapping[str, Tool], caller: Caller) -> ToolResult:
    try:
        tool = _checked(call, tools)
        return ToolResult(call.id, storable(tool.run(call.input, caller)) or "(no output)")
    except (ToolError, FileError) as error:
        return ToolResult(call.id, storable(str(error)), is_error=True)


def _checked(call: ToolCall, tools: Mapping[str, Tool]) -> Tool:
    if (tool := tools.get(call.name)) is None:
        raise ToolError(f"There is no tool `{one_line(call.name, 80)}`. Yours are: {', '.join(tools) or 'none'}.")
    if mistake := _mistake(call.input, tool):
        raise ToolError(f"`{tool.name}` was not run: {mistake}. Its arguments are: {as_json(tool.parameters)}")
    return tool


def _mistake(arguments: object, tool: Tool) -> str | None:
    if not isinstance(arguments, dict):
        return "the arguments are not a valid JSON object"
    if tool.kind == "mcp":
        return None  # its server knows better
    properties, required = tool.parameters.get("properties", {}), tool.parameters.get("required", ())
    if missing := [name for name in required if arguments.get(name) is None]:
        return f"`{missing[0]}` is missing"
    for name, value in arguments.items():
        if name not in properties:
            return f"it takes no `{one_line(name, 80)}`"
        expected = properties[name].get("type")
        if value is not None and expected in _TYPES and type(value) is not _TYPES[expected]:
            return f"`{name}` must be of type {expected}"
    return None
