"""A goal: what goal.yaml describes and a run stores. Durations are seconds and paths are absolute."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from supervisor.errors import SupervisorError
from supervisor.goal.agents import (
    PRESETS,
    AgentSpec,
    CommandSpec,
    Entry,
    McpServer,
    check_tool_name,
    delegation_mistakes,
    read_agent,
)
from supervisor.goal.branch import BranchSpec, Delivery, check_pool_name, pool_conflicts, with_pool_defaults
from supervisor.goal.checks import Check, Checks, named, no_command
from supervisor.goal.document import Document, parse
from supervisor.goal.issues import STANDING_GOAL, IssuesSpec, forge_conflicts, with_forge_defaults
from supervisor.goal.mistakes import Mistake, mistakes_in, refusal
from supervisor.goal.plan import RACE, PlanSpec, two_or_more
from supervisor.goal.sandbox import SandboxSpec
from supervisor.goal.schedule import Schedule
from supervisor.goal.section import Section, Source, source_of, squashed
from supervisor.goal.values import (
    NOTHING,
    YES,
    Command,
    Count,
    Dollars,
    Duration,
    Limit,
    Many,
    Names,
    OrEmpty,
    OrOff,
    Positive,
    Switch,
    Text,
    Tokens,
    also,
    as_text,
    check_references,
    filled,
    is_on,
    is_word,
    one_of,
    split_names,
)
from supervisor.model.run import CAPS

DEFAULT_COST_BUDGET = 100.0
_DECIDED_LATER = ("until", "tests", "reviewer", "cost_budget")
"""Keys whose default depends on what a run finds."""


class Guard(Section):
    ignore_tools: Names[Text] = Field((), description="Tools that poll, whose calls may repeat.")

    @classmethod
    def spelt_out(cls, value: object) -> object:
        return {} if is_word(value, YES) else value


class Breaker(Section):
    advice: ClassVar = {
        "budget": "Did you mean `cost_budget`, `token_budget` or `time_budget`?",
        "max_cost": "Did you mean `cost_budget`?",
        "max_tokens": "Did you mean `token_budget`?",
        "max_time": "Did you mean `time_budget`?",
        "timeout": "Did you mean `time_budget`?",
    }

    max_iterations: Limit[Count] = Field(10, description="The most iterations of a run.")
    stagnation: Limit[Count] = Field(3, description="Stop at the same failure this many times in a row.")
    oscillation: Limit[Count] = Field(2, description="Stop after this many times round a cycle.")
    no_progress: Limit[Count] = Field(5, description="Stop after this many failures in a row with no progress.")
    idle: Limit[Count] = Field(3, description="Stop after this many iterations in a row that change nothing.")
    guard: Annotated[OrOff[Guard], also({"enum": [True, *YES]})] = Field(
        default_factory=Guard, description="Stop an agent that repeats its tool calls."
    )
    token_budget: Limit[Tokens] = Field(None, description="The most tokens of a run: all input and output.")
    cost_budget: Limit[Dollars] = Field(
        None, description="The most US dollars of a run. Unless written, 100 wherever cost is known."
    )
    time_budget: Limit[Duration] = Field(None, description="The most working time of a run.")


class Briefing(Section):
    window: Positive[Count] = Field(5, description="How many recent attempts a briefing lists.")
    max_trace_lines: Positive[Count] = Field(8, description="The most lines that it shows of each failure.")


class NotifyCommand(Section):
    command: Command = Field(description="A shell command that gets the event as JSON on stdin.")


def _target(value: object) -> str | NotifyCommand:
    if isinstance(value, dict | NotifyCommand):
        return NotifyCommand.model_validate(value)
    url = check_references(filled(value))
    if not re.match(r"[A-Za-z][A-Za-z0-9+.-]*://|\$\{", url):
        raise ValueError("expected an Apprise URL, such as ntfy://topic. For a command, write {command: ...}")
    return url


def _one_line(text: str) -> str:
    if len(text.strip().splitlines()) != 1 or not text.strip("*_` \n"):
        raise ValueError("should be one line of text, such as ALL TASKS COMPLETE")
    return text.strip()


def _glob(glob: str, info: ValidationInfo) -> str:
    """Refuse a glob that cannot match in the workspace, since it would protect nothing and say nothing."""
    if not (source := source_of(info)):
        return glob
    workspace = info.data.get("workspace", source.folder)
    if re.search(r"[,;] ", glob):
        raise ValueError("this looks like several globs. Write them as a list: [tests/**, Makefile]")
    if re.search(r"\\[\w.*]", glob):
        raise ValueError(f"a glob has / between its folders. Write {PureWindowsPath(glob).as_posix()}")
    inside = re.sub(f"^(!?){re.escape(str(workspace))}/", r"\1./", glob)
    first, *rest = inside.removeprefix("!").split("/")
    # As in .gitignore, /tests is the workspace's own, if it has one.
    is_absolute = not first and bool(rest) and "*" not in rest[0] and not os.path.lexists(workspace / rest[0])
    if is_absolute or first in ("~", "..") or ".." in rest:
        raise ValueError(f"`{glob}` leaves the workspace. Write a glob relative to it, such as tests/**")
    return inside


def _path(value: object, info: ValidationInfo) -> Path:
    if source := source_of(info):
        path = source.locate(value if isinstance(value, Path) else filled(value))
        if re.search("[\ud800-\udfff]", str(path)):
            raise ValueError("a folder on this path has a name that is not UTF-8. Rename it")
        return path
    return Path(info.data.get("workspace", ""), value if isinstance(value, Path) else as_text(value)).absolute()


def _agent(value: object, info: ValidationInfo) -> AgentSpec:
    agents = info.data.get("agents", {})
    spec = read_agent(value, agents, source_of(info))
    if mistakes := list(delegation_mistakes(spec, agents)):
        raise refusal(mistakes)
    return spec


def _first_entrant(data: dict[str, Any]) -> object:
    race = split_names(data.get("race"))
    return race[0] if race and isinstance(race, list | tuple) else None


def _needing_a_branch(data: dict[str, Any]) -> Iterator[str]:
    return (key for key in ("issues", "follow", "deliver", "plan", "race") if data.get(key) and is_on(data[key]))


_Agent = Annotated[AgentSpec, BeforeValidator(_agent), also({"type": "string", "examples": list(PRESETS)})]
_Path = Annotated[Path, BeforeValidator(_path)]


class Goal(Section):
    advice: ClassVar = (
        dict.fromkeys(Breaker.model_fields, "It belongs under `breaker:`, indented")
        | dict.fromkeys(("command", "preset", "model", "env", "timeout"), "It belongs under `agent:`, indented")
        | dict.fromkeys(("prompt", "task"), "Did you mean `goal`?")
        | dict.fromkeys(("test", "checks", "verify"), "Did you mean `check`?")
        | {"score": "It belongs under `check:`, beside `run`"}
    )

    # A field's validators see those above it.
    goal: Text = Field(description="What the agent is to achieve.")
    workspace: _Path = Field(Path(), validate_default=True, description="The folder that the run works in.")
    mcp_servers: OrEmpty[dict[Annotated[str, AfterValidator(check_tool_name)], McpServer]] = Field(
        {}, description="MCP servers for built-in agents, by name."
    )
    agents: OrEmpty[dict[str, Entry]] = Field({}, description="Agents, by name.")
    agent: _Agent = Field(description="A preset, a key of `agents`, or an agent's own keys.")
    race: Annotated[Names[_Agent], AfterValidator(two_or_more)] = Field((), description=RACE)
    fallback: Many[_Agent] = Field((), description="Agents that get a stalled run, in order, before a person does.")
    reviewer: Annotated[OrOff[_Agent], also({"type": "string"})] = Field(
        None,
        description="Rules on work that your tests do not prove. By default the run's own, unless that is a command.",
    )
    check: Checks = Field(None, description="A shell command that passes when the goal is met, or a list of checks.")
    until: Annotated[Literal["check", "agent"], one_of("value", ("check", "agent"))] = Field(
        "check", description="`check`: done when the check passes. `agent`: the agent must also say DONE."
    )
    done_marker: Annotated[Text, AfterValidator(_one_line)] | None = Field(
        None, description="A line that counts as DONE when the agent says it, for a prompt with a signal of its own."
    )
    tests: Annotated[Literal["original", "editable"], one_of("value", ("original", "editable"))] | None = Field(
        "original", description="`original`: a pass must hold with the tests as they were. `editable`: it need not."
    )
    on_tampering: Annotated[Literal["escalate", "revert"], one_of("value", ("escalate", "revert"))] = Field(
        "escalate", description="`revert` puts the files back and tells the agent, twice, before it escalates."
    )
    on_regression: Annotated[Literal["keep", "revert"], one_of("value", ("keep", "revert"))] = Field(
        "keep", description="`revert` undoes an iteration that measures worse than the best so far."
    )
    setup: Annotated[Command | None, BeforeValidator(no_command)] = Field(
        None, description="A shell command that builds all that the check needs."
    )
    protect: Many[Annotated[Text, AfterValidator(_glob)]] = Field(
        (), description="Globs, relative to the workspace, that the agent must leave alone."
    )
    plan: OrOff[PlanSpec] = Field(None, description="A file of tasks, or a list of them. Each is a run of its own.")
    parallel: Positive[Count] = Field(1, description="How many of a plan's tasks are worked at once.")
    branch: OrOff[BranchSpec] = Field(None, description="Work in a worktree, and end as commits: `true`, or a name.")
    deliver: OrOff[Delivery] = Field(None, description="What becomes of the branch after a success.")
    issues: OrOff[IssuesSpec] = Field(None, description="In place of `goal`: each open issue with this label is one.")
    follow: Switch = Field(False, description="Keep the pull request mergeable: its CI, its reviews and its conflicts.")
    trust: Names[Text] = Field((), description="Bots whose comments are orders, as those of people who can push are.")
    pool: OrOff[Annotated[Text, AfterValidator(check_pool_name)]] = Field(
        None, description="The pool whose hosts work the run. It needs `branch` or `plan`."
    )
    sandbox: Annotated[OrOff[SandboxSpec], also({"enum": [True, *YES]})] = Field(
        None, description="Confine the agent, the setup, the checks and the hooks to the workspace."
    )
    breaker: OrEmpty[Breaker] = Field(default_factory=Breaker, description="When to stop and ask a person.")
    briefing: OrEmpty[Briefing] = Field(default_factory=Briefing, description="How much of the past the agent is told.")
    state_file: OrOff[_Path] = Field(
        Path("STATE.md"), validate_default=True, description="The page that shows how the run stands."
    )
    schedule: OrOff[Schedule] = Field(None, description="When the daemon starts a run, after `schedules add`.")
    notify: Many[Annotated[str | NotifyCommand, BeforeValidator(_target)]] = Field(
        (), description="Apprise URLs or commands, told of each escalation and success."
    )

    # Those of `_DECIDED_LATER` that the goal leaves out. It is stored, never typed.
    unwritten: tuple[str, ...] = ()

    @property
    def caps(self) -> dict[str, float | None]:
        """Those that a new run has."""
        caps = {cap: getattr(self.breaker, cap) for cap in CAPS}
        return caps | {"cost_budget": DEFAULT_COST_BUDGET} if "cost_budget" in self.unwritten else caps

    def with_written_budget(self) -> "Goal":
        """Without the default cost budget, which holds only where cost is known and so refuses no agent."""
        if "cost_budget" not in self.unwritten or self.breaker.cost_budget != DEFAULT_COST_BUDGET:
            return self
        return self.model_copy(update={"breaker": self.breaker.model_copy(update={"cost_budget": None})})

    def for_issue(self, text: str) -> "Goal":
        """As for a plan's task, the checks must show no failure that they did not show before it."""
        lenient = {"no_worse": True, "final": False}
        checks = tuple(check.model_copy(update=lenient) if check.run else check for check in self.checks)
        return self.model_copy(update={"goal": text, "check": checks or None, "schedule": None, "state_file": None})

    def reviewer_of_work(self, *, is_task: bool = False) -> AgentSpec | None:
        """A command may be any script, which cannot be taken to know how to review."""
        if "reviewer" not in self.unwritten:
            return self.reviewer
        return self.agent if (self.check or is_task) and not isinstance(self.agent, CommandSpec) else None

    @property
    def checks(self) -> tuple[Check, ...]:
        return named([self.check] if isinstance(self.check, Check) else self.check or ())

    @property
    def is_wrapped(self) -> bool:
        """Then its programs may be in a container, and not on this machine's PATH."""
        return bool(self.sandbox and self.sandbox.command)

    @property
    def all_agents(self) -> tuple[AgentSpec, ...]:
        reviewers = (self.reviewer_of(check) for check in self.checks if check.review)
        return (
            self.agent,
            *self.race,
            *self.fallback,
            *self.agents.values(),
            *reviewers,
            *filter(None, [self.reviewer]),
        )

    def reviewer_of(self, check: Check) -> AgentSpec:
        return self.agents[check.agent] if isinstance(check.agent, str) else check.agent or self.reviewer or self.agent

    def find_agent(self, name: str) -> AgentSpec:
        """The agent for a key of `agents`, a preset's name or an inline YAML mapping."""
        source = Source(self.workspace, tuple(self.agents), tuple(self.mcp_servers))
        is_mapping = name not in self.agents and re.match(r"\s*\{|\w+:\s", name)
        document = parse(name, "agent") if is_mapping else Document(name, [])
        try:
            spec = read_agent(document.value, self.agents, source)
            mistakes = list(delegation_mistakes(spec, self.agents))
        except ValidationError as error:
            mistakes = mistakes_in(error)
        except ValueError as error:
            mistakes = [Mistake((), str(error))]
        if mistakes := [mistake for _, mistake in document.mistakes] or mistakes:
            raise SupervisorError("\n".join(str(Mistake(("agent", *keys), message)) for keys, message in mistakes))
        return spec

    @classmethod
    def keys_to_type(cls) -> list[str]:
        """With `goal_file`, which load.py turns into `goal`."""
        return ["goal", "goal_file", *list(cls.model_fields)[1:-1]]

    @classmethod
    def completed(cls, data: dict[str, Any], source: Source | None) -> dict[str, Any]:
        written = {key for key, value in data.items() if value is not None or key == "reviewer"}
        written |= set(map(squashed, data["breaker"])) if isinstance(data.get("breaker"), dict) else set()
        written |= set(map(squashed, getattr(data.get("breaker"), "model_fields_set", ())))
        data = {"unwritten": [key for key in _DECIDED_LATER if squashed(key) not in written]} | data
        data = with_forge_defaults(data) if source else data
        if is_word(data.get("state_file"), YES):
            del data["state_file"]
        if data.get("agent") is None and (entrant := _first_entrant(data)):
            data["agent"] = entrant
        if is_on(data.get("plan")):  # each task has its own `until`, and by default the `tests` that go with it
            data = {"goal": "Work through the plan", "tests": None} | data | {"until": "agent"}
        if data.get("agent") is None and isinstance(data.get("agents"), dict) and len(data["agents"]) == 1:
            data["agent"] = next(iter(data["agents"]))
        if data.get("branch") is None and any(_needing_a_branch(data)):
            data["branch"] = True
        if data.get("until") is None:
            data["until"] = "check" if no_command(data.get("check")) not in (None, [], ()) else "agent"
        if data.get("tests") is None and not is_on(data.get("plan")):
            data["tests"] = "editable" if is_word(data["until"], ("agent",)) else "original"
        return with_pool_defaults(data)

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Mistake]:
        if "goal" not in data and not (is_on(data.get("plan")) or is_on(data.get("issues"))):
            yield Mistake(("goal",), "this key is missing. Say what the agent is to achieve, or give a `goal_file`")
        agents = list(data["agents"]) if isinstance(data.get("agents"), dict) else []
        if (entrant := _first_entrant(data)) and data.get("agent") not in (None, entrant):
            yield Mistake(("race",), "this takes the place of `agent`. Remove one of them")
        if data.get("agent") is None and not entrant and len(agents) != 1:
            choices = f"one of {', '.join(agents)}" if agents else "a preset such as claude, or {command: ...}"
            yield Mistake(("agent",), f"no agent is named. Give {choices}")
        for key in _needing_a_branch(data) if is_word(data.get("branch"), NOTHING) else ():
            yield Mistake((key,), "this needs a branch. Remove it, or write `branch: true`")
        yield from forge_conflicts(data)
        yield from pool_conflicts(data, has_branch=any(_needing_a_branch(data)))
        if not is_on(data.get("plan")) and str(data.get("parallel", 1)) != "1":
            yield Mistake(("parallel",), "this goes with a `plan`. For several attempts at one goal, write `race`")
        if is_word(data.get("until"), ("check",)) and no_command(data.get("check")) in (None, [], ()):
            yield Mistake(("until",), "`until: check` needs a `check`. Add one, or write `until: agent`")

    @field_validator("workspace")
    @classmethod
    def _find_workspace(cls, folder: Path, info: ValidationInfo) -> Path:
        if not source_of(info):
            return folder
        if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises where it may not look)
            raise ValueError(f"there is no folder {folder}. A path is relative to the goal file")
        return folder.resolve()

    @field_validator("issues")
    @classmethod
    def _in_place_of_a_goal(cls, issues: IssuesSpec | None, info: ValidationInfo) -> IssuesSpec | None:
        if issues and source_of(info) and info.data.get("goal", STANDING_GOAL) != STANDING_GOAL:
            raise ValueError("this takes the place of `goal`. Remove one of them")
        if issues and source_of(info) and (branch := info.data.get("branch")) and branch.name:
            raise ValueError("each issue has a branch of its own, so `branch` cannot name one. Remove the name")
        return issues

    @field_validator("state_file")
    @classmethod
    def _not_a_folder(cls, file: Path | None, info: ValidationInfo) -> Path | None:
        if file and source_of(info) and os.path.isdir(file):  # noqa: PTH112
            raise ValueError(f"{file} is a folder. Name a file, or write null for none")
        return file

    @field_validator("agents")
    @classmethod
    def _name_agents(cls, agents: dict[str, AgentSpec]) -> dict[str, AgentSpec]:
        named = {name: spec.model_copy(update={"name": name}) for name, spec in agents.items()}
        mistakes = [
            Mistake((name, *keys), message)
            for name, spec in named.items()
            for keys, message in delegation_mistakes(spec, named)
        ]
        if mistakes:
            raise refusal(mistakes)
        return named
