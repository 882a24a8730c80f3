"""The four kinds of agent that a goal can name, and the MCP servers of the built-in one."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from supervisor.goal.managers import Context, ManagerSpec
from supervisor.goal.mistakes import REPORTED_ELSEWHERE, Mistake, closest, described, unknown
from supervisor.goal.section import Section, Source, source_of, squashed
from supervisor.goal.values import (
    Arguments,
    Command,
    Duration,
    Environment,
    Headers,
    Limit,
    Names,
    OrEmpty,
    Positive,
    Price,
    Setting,
    Text,
    Tokens,
    WebAddress,
    also,
    filled,
    one_of,
)
from supervisor.model.text import one_line

Preset = Literal["claude", "codex", "gemini", "opencode"]
PRESETS: tuple[str, ...] = get_args(Preset)
TOOLS = ("shell", "read_file", "write_file", "edit_file", "read_result")

_TIMEOUT = "The longest that one iteration of the agent may take."
_IDLE_TIMEOUT = "The longest that the agent may stay silent."


class Prices(Section):
    input: Price = Field(description="US dollars for a million input tokens.")
    cached_input: Price | None = Field(None, description="The same for cached input. By default, as `input`.")
    cache_write: Price | None = Field(None, description="The same for cache writes. By default, 1.25 times `input`.")
    output: Price = Field(description="US dollars for a million output tokens.")


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a kind of agent can do. The rest of supervisor asks this, and never which kind it is."""

    module: str
    """Where it is implemented, under `supervisor.agents`. That has a `make_agent` and a `check_setup`."""
    resumes: bool = False
    """After a wait, a pause or a crash it takes up the same iteration where it was."""
    reports_usage: bool = True
    """Its tokens and their cost are known without any help from the user."""
    logs_own_words: bool = False
    """Its output is logged as it comes, so its reply need not be logged again."""
    has_view: bool = False
    """We choose what its model is sent, and can show that."""
    runs_here: bool = False
    """Its model is called from our own process, so only its tools are in the sandbox. Its module has `keys_of`."""


class _Agent(Section):
    can: ClassVar[Capabilities]

    # Its key in `agents:`. It is stored, never typed.
    name: str | None = None
    timeout: Limit[Duration] = Field(3600.0, description=_TIMEOUT)
    idle_timeout: Limit[Duration] = Field(900.0, description=_IDLE_TIMEOUT)
    env: Environment = Field({}, description="Variables to add to the agent's environment.")

    @classmethod
    def keys_to_type(cls) -> list[str]:
        common = [key for key in _Agent.model_fields if key != "name"]
        return [key for key in cls.model_fields if key not in _Agent.model_fields] + common


class CommandSpec(_Agent):
    can = Capabilities(module="command", reports_usage=False, logs_own_words=True)
    advice: ClassVar = {
        "args": "Put the arguments in `command`",
        "preset": "An agent has a `command` or a `preset`, not both",
        "model": "An agent with a `command` has no `model`. Name it in the command, or use a `preset`",
    }

    command: Command = Field(description="A shell command, run in the workspace with the briefing on stdin.")
    idle_timeout: Limit[Duration] = Field(None, description=_IDLE_TIMEOUT)

    @property
    def label(self) -> str:
        return self.name or one_line(self.command, 60)


_Session = Annotated[
    Literal["fresh", "resume"],
    one_of("value", ("fresh", "resume")),
    Field(description="`resume` continues the agent's own conversation from one iteration to the next."),
]


class PresetSpec(_Agent):
    can = Capabilities(module="programs.agent")

    preset: Annotated[Preset, one_of("preset", PRESETS)] = Field(description="The coding agent to run.")
    model: Text | None = Field(None, description="A model's name, as that agent knows it.")
    args: Arguments = Field((), description="More arguments for its command line.")
    session: _Session = "fresh"
    prices: Prices | None = Field(None, description="The model's prices, where they are not the published ones.")

    @property
    def label(self) -> str:
        return self.name or self.preset

    @property
    def session_key(self) -> str | None:
        """Under which a run keeps the session to continue."""
        return f"session:{self.preset}:{self.label}" if self.session == "resume" else None


class AcpSpec(_Agent):
    can = Capabilities(module="programs.agent", reports_usage=False)
    advice: ClassVar = {
        "args": "Put the arguments in `acp`",
        "model": "Name the model in the `acp` command, or in that agent's own settings",
        "command": "Write the command itself as the value of `acp`",
        "preset": "An agent has `acp` or a `preset`, not both",
    }

    acp: Command = Field(description="A shell command that starts an agent which speaks the Agent Client Protocol.")
    session: _Session = "fresh"
    prices: Prices | None = Field(None, description="The model's prices, for an agent that reports no cost.")

    @property
    def label(self) -> str:
        return self.name or one_line(self.acp, 60)

    @property
    def session_key(self) -> str | None:
        return f"session:acp:{self.label}" if self.session == "resume" else None


ProgramSpec = PresetSpec | AcpSpec
"""A program whose steps we can follow."""


def _mcp_server(name: str, info: ValidationInfo) -> str:
    if (source := source_of(info)) and name not in source.mcp_servers:
        raise ValueError(unknown("entry of `mcp_servers` called", name, source.mcp_servers))
    return name


def _delegate(name: str, info: ValidationInfo) -> str:
    if source := source_of(info):
        if name not in source.agents:
            raise ValueError(unknown("entry of `agents` called", name, source.agents))
        if name in TOOLS:
            raise ValueError(f"a delegate is called as a tool, and there is a tool `{name}` already. Rename the agent")
    return check_tool_name(name)


def check_tool_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) or "___" in name:
        raise ValueError(
            "this name becomes part of a tool's name, so it takes up to 64 ASCII letters, digits, - and _, with no ___"
        )
    return name


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


_Tool = Annotated[str, one_of("tool", TOOLS), Field(json_schema_extra={"enum": list(TOOLS)})]


class BuiltinSpec(_Agent):
    can = Capabilities(module="builtin.agent", resumes=True, has_view=True, runs_here=True)
    advice: ClassVar = {
        "name": "Write `preset` for a coding agent, `command` for a program or `model` for the built-in agent",
        "mcp_servers": "Define servers at the top of the file, and list their names here under `mcp`",
        "args": "It goes with `preset`",
        "session": "It goes with `preset`",
        "run": "Did you mean `command`?",
        "cmd": "Did you mean `command`?",
    }

    model: Text = Field("default", description="provider:name, or `default` for $SUPERVISOR_MODEL.")
    timeout: Limit[Duration] = Field(3600.0, description=_TIMEOUT)
    system_prompt: Text | None = Field(None, description="Instructions that the model gets with every request.")
    description: Text | None = Field(None, description="What this agent is for, told to those that delegate to it.")
    base_url: WebAddress | None = Field(None, description="The address of the model's server.")
    api_key: Setting | None = Field(None, description="The provider's key. Write ${VAR} to keep it out of the record.")
    context_window: Positive[Tokens] | None = Field(None, description="In tokens. By default, the published size.")
    max_tokens: Positive[Tokens] | None = Field(None, description="The most tokens of one reply.")
    prices: Prices | None = Field(None, description="The model's prices, where they are not the published ones.")
    tools: Annotated[Names[_Tool], AfterValidator(_distinct)] | None = Field(
        None, description="Which of our tools it has. By default, all."
    )
    mcp: Annotated[Names[Annotated[Text, AfterValidator(_mcp_server)]], AfterValidator(_distinct)] = Field(
        (), description="Keys of `mcp_servers` whose tools it has."
    )
    delegates: Annotated[Names[Annotated[Text, AfterValidator(_delegate)]], AfterValidator(_distinct)] = Field(
        (), description="Keys of `agents` that it may call as tools."
    )
    conversation_manager: ManagerSpec = Field(default_factory=ManagerSpec, description="What keeps the view in bounds.")
    context: OrEmpty[Context] = Field(
        default_factory=Context, description="What happens to large and old tool results."
    )

    @property
    def label(self) -> str:
        return self.name or self.model


AgentSpec = CommandSpec | PresetSpec | AcpSpec | BuiltinSpec


def read_agent(value: object, agents: Mapping[str, AgentSpec], source: Source | None) -> AgentSpec:
    """The agent that `value` names or describes. A key of `agents` comes before a preset of the same name."""
    if isinstance(value, AgentSpec):
        return value
    if isinstance(value, dict):
        return _kind_of(value).model_validate(value, context=source)
    if not isinstance(value, str):
        raise ValueError(f"expected an agent's name or its keys, but found {described(value)}")
    name = filled(value)
    if name in agents:
        return agents[name]
    if source and name in source.agents:
        raise ValueError(REPORTED_ELSEWHERE)
    if name.lower() in PRESETS:
        return PresetSpec.model_validate({"preset": name})
    choices = dict.fromkeys([*(source.agents if source else agents), *PRESETS])
    form = "model" if re.fullmatch(r"[\w-]+:\S+|default", name) else "command"
    raise ValueError(f"{unknown('agent', name, choices)}. For a {form}, write {{{form}: {one_line(name, 60)}}}")


def _kind_of(data: dict[Any, Any]) -> type[AgentSpec]:
    """A misspelt `command` or `preset` counts too, so that the mistake is the spelling and not every other key."""
    keys = {squashed(key) for key in data}
    if "acp" in keys:
        return AcpSpec
    if not keys & {"command", "preset", "model"}:
        keys = {closest(key, ("command", "preset")) or key for key in keys}
    return CommandSpec if "command" in keys else PresetSpec if "preset" in keys else BuiltinSpec


def _entry(value: object, info: ValidationInfo) -> AgentSpec:
    """An entry of `agents:`. It may name a preset, but not another entry."""
    return read_agent(value, {}, None if isinstance(value, str) else source_of(info))


Entry = Annotated[AgentSpec, BeforeValidator(_entry), also({"enum": list(PRESETS)})]


def _named(value: object, info: ValidationInfo) -> object:
    """A key of `agents` stays a name, which only the whole goal can resolve."""
    source = source_of(info)
    is_key = isinstance(value, str) and (value in source.agents if source else value.lower() not in PRESETS)
    return value if is_key else read_agent(value, {}, source)


NamedAgent = Annotated[AgentSpec | str, BeforeValidator(_named), also({"examples": list(PRESETS), "type": "string"})]


def delegation_mistakes(spec: AgentSpec, agents: Mapping[str, AgentSpec]) -> Iterator[Mistake]:
    for index, name in enumerate(spec.delegates if isinstance(spec, BuiltinSpec) else ()):
        if name in agents and not isinstance(agents[name], BuiltinSpec):
            yield Mistake(("delegates", index), f"only a built-in agent can be a delegate. Give `{name}` a `model`")
        elif spec.name and (way_back := _way(name, spec.name, agents)):
            circle = " → ".join([spec.name, *way_back])
            yield Mistake(("delegates", index), f"delegates go round in a circle: {circle}. Remove one of these")


def _way(start: str, end: str, agents: Mapping[str, AgentSpec]) -> list[str] | None:
    """The shortest chain of delegates from `start` to `end`."""
    ways, seen = [[start]], {start}
    for way in ways:
        if way[-1] == end:
            return way
        further = [name for name in getattr(agents.get(way[-1]), "delegates", ()) if name not in seen]
        seen.update(further)
        ways.extend([*way, name] for name in further)
    return None


class McpServer(Section):
    command: Command | None = Field(None, description="The program of a server that speaks on stdin and stdout.")
    args: Arguments = Field((), description="Its arguments.")
    env: Environment = Field({}, description="Variables to add to its environment.")
    url: WebAddress | None = Field(None, description="The address of a server that speaks HTTP.")
    headers: Headers = Field({}, description="Headers to send to that address.")
    timeout: Limit[Duration] = Field(300.0, description="The longest that one call of a tool may take.")

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Mistake]:
        if (data.get("command") is None) == (data.get("url") is None):
            yield Mistake(("url" if data.get("url") else "command",), "a server needs one of `command` and `url`")
            return
        for key, partner in (("args", "command"), ("env", "command"), ("headers", "url")):
            if data.get(key) and not data.get(partner):
                yield Mistake((key,), f"`{key}` goes with `{partner}`, which this server has not. Remove it")
