"""All that is known of a run between two commits, so that any process can take it up or describe it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypedDict, Unpack

from supervisor.agents.protocol import Reply
from supervisor.goal.agents import AgentSpec
from supervisor.goal.model import Goal
from supervisor.judge.verdict import Baseline, CheckHistory, Swap, Undo
from supervisor.ledger.breaker import BreakerConfig, Totals
from supervisor.ledger.progress import Level
from supervisor.ledger.tally import Tally
from supervisor.model.branch import Branch
from supervisor.model.run import CAPS, Run, Status
from supervisor.model.spend import NOTHING, Spend
from supervisor.model.task import Assignment, Plan, Task, with_consequences
from supervisor.reports.progress import Progress


class Phase(StrEnum):
    SETUP = "setup"
    FIRST_CHECK = "first-check"
    """Before the first iteration, and again after a person has had the run."""
    BRIEFING = "briefing"
    AGENT = "agent"
    CHECK = "check"
    TASKS = "tasks"
    """Its children do the work."""
    REBASE = "rebase"
    """The plan's branch has moved, and a task's worktree is to hold that branch as it stands."""
    REAPPLY = "reapply"
    COMMIT = "commit"
    """The goal is met, and the work is to go on the run's branch."""
    DELIVER = "deliver"
    CLOSE = "close"
    """All that is left is to remove the worktree."""


@dataclass(frozen=True)
class Position:
    """Where the loop is. Committed before each effect, so that a crash repeats no paid work."""

    phase: Phase = Phase.SETUP
    fallbacks_used: int = 0
    guidance_given: int = 0
    signed_off: bool = False
    """The goal was met, so a passing check meets it again with no new word from the agent."""
    in_ledger: Spend = NOTHING
    """The spend that attempts account for. The rest goes to the next one."""
    swap: Swap | None = None
    """While it is set, the workspace may not be as the agent left it."""
    revert: Undo | None = None
    """What is to be put back before the next iteration."""
    tamperings: int = 0
    """How many have been reverted."""
    accepted: bool = False
    """A person has taken the work as it is."""
    tasks_over: bool = False
    moved: bool = False
    """The worktree has been made again on another host, and the setup has yet to run there."""
    answered_at: datetime | None = None
    """When a person last answered an escalation."""


@dataclass(frozen=True)
class IterationState:
    """The iteration in hand."""

    briefing_seq: int | None = None
    reply: Reply | None = None
    new_results: bool = False
    """Whether a tool has returned something new. Where there is no check, that counts as change."""
    waits: int = 0
    """How often in a row the provider has turned the agent away."""
    waited: float = 0
    """The seconds of those waits that count toward giving up."""
    relaunches: int = 0
    """After a launch that did some work before its provider stopped it."""


@dataclass(frozen=True)
class CheckpointIds:
    start: str | None = None
    """Before the first iteration, with what others have changed since."""
    first: str | None = None
    """`start` as it was taken, if others have changed it."""
    before: str | None = None
    after: str | None = None
    """Before and after the agent's part of the iteration in hand."""
    latest: str | None = None
    """The run's work so far."""
    left: str | None = None
    """The workspace as the last step left it, with the check's own output. None while a step may be changing it."""
    best: str | None = None
    best_level: Level | None = None
    """The best workspace since a person last had the run, and what it measured."""


@dataclass(frozen=True)
class Merging:
    """Work that is laid over other files than it was made on: a task's after its branch has moved, or a race's."""

    carried: str | None = None
    """The commit that holds it, until it is in the worktree again."""
    conflicts: tuple[str, ...] = ()
    rebased: bool = False
    """The branch has moved, and no agent has worked since."""
    changes_accepted: bool = False
    """A person has accepted what it does to tests and protected files."""


@dataclass(frozen=True)
class News:
    """What the next briefing tells the agent of the last iteration."""

    broke: tuple[str, ...] = ()
    mended: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class RunState:
    run: Run
    goal: Goal
    agent: AgentSpec
    """The one that has the run now."""
    path: str
    """The submitter's PATH."""
    position: Position = field(default_factory=Position)
    iteration: IterationState = field(default_factory=IterationState)
    checkpoints: CheckpointIds = field(default_factory=CheckpointIds)
    baseline: Baseline = field(default_factory=Baseline)
    tally: Tally = field(default_factory=Tally)
    failure: str = ""
    """How the last check, or the last agent, failed."""
    handover: str = ""
    """The summary that the next briefing carries, after an escalation or a change of agent."""
    seen_results: tuple[int, ...] = ()
    """Digests of the latest tool results, by which a new one is known."""
    branch: Branch | None = None
    uncommitted: str = ""
    """With no branch, the files in which the user had uncommitted work at the start."""
    overrides: dict[str, str | bool] = field(default_factory=dict)
    """Keys that were given beside the goal file, and that still override it when it is read again."""
    checks: Mapping[str, CheckHistory] = field(default_factory=dict)
    news: News = field(default_factory=News)
    files_changed: tuple[str, ...] = ()
    """By the whole run, as of its last check."""
    plan: Plan | None = None
    tasks: tuple[Task, ...] = ()
    """The plan's, with their runs as last seen. They are read, and never stored."""
    assignment: Assignment | None = None
    merging: Merging = field(default_factory=Merging)

    @property
    def has_tasks_left(self) -> bool:
        return bool(self.plan) and not self.position.tasks_over

    @property
    def phase(self) -> Phase:
        return self.position.phase

    @property
    def spent(self) -> Spend:
        return Spend(self.run.tokens_used, self.run.cost_usd)

    @property
    def has_unrecorded_work(self) -> bool:
        return not self.has_tasks_left and (bool(self.iteration.briefing_seq) or self.spent != self.position.in_ledger)

    @property
    def totals(self) -> Totals:
        return Totals(self.run.iterations, self.run.tokens_used, self.run.cost_usd, self.run.seconds_used)

    @property
    def goal_in_force(self) -> Goal:
        """With the run's own workspace, the agent that has it now, and the caps as `resume` has left them."""
        breaker = self.goal.breaker.model_copy(update={cap: getattr(self.run, cap) for cap in CAPS})
        return self.goal.model_copy(
            update={"workspace": Path(self.run.workspace), "agent": self.agent, "breaker": breaker}
        )

    @property
    def breaker(self) -> BreakerConfig:
        return BreakerConfig(**self.goal_in_force.breaker.model_dump(exclude={"guard"}))

    @property
    def progress(self) -> Progress:
        run = self.run.with_tasks(with_consequences(self.tasks)) if self.tasks else self.run
        in_iteration, undo = self.phase in (Phase.AGENT, Phase.CHECK), self.baseline.undo
        tampered = (undo.paths or ()) if undo else ()
        return Progress(run, self.goal, self.tally, self.failure, in_iteration, self.files_changed, tampered)


Fields = ParamSpec("Fields")


def _with_part(name: str, _: Callable[Fields, object]) -> Callable[Concatenate[RunState, Fields], RunState]:
    """Changes some fields of one part. It borrows the part's signature, so that its calls are type-checked."""

    def change(state: RunState, /, *_: Any, **changes: Any) -> RunState:
        return replace(state, **{name: replace(getattr(state, name), **changes)})

    return change


with_position = _with_part("position", Position)
with_iteration = _with_part("iteration", IterationState)
with_checkpoints = _with_part("checkpoints", CheckpointIds)
with_merging = _with_part("merging", Merging)
with_baseline = _with_part("baseline", Baseline)


def with_branch(state: RunState, **changes: Any) -> RunState:
    return replace(state, branch=replace(state.branch, **changes)) if state.branch else state


def with_phase(state: RunState, phase: Phase) -> RunState:
    return with_position(state, phase=phase)


class _RunChanges(TypedDict, total=False):
    status: Status
    agent: str
    pid: int | None
    crashes: int
    waiting_until: datetime | None
    waiting_for: str | None
    result: str | None
    verified: bool
    iterations: int
    trend: list[float | None]
    checks: list[dict[str, Any]]
    tests_changed: list[str]
    seconds_used: float
    branch: str | None
    commit: str | None
    change: str | None
    pull_request: str | None


def with_run(state: RunState, **changes: Unpack[_RunChanges]) -> RunState:
    return replace(state, run=replace(state.run, **changes))
