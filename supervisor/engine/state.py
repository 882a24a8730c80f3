"""All that is known of a run between two commits, so that any process can take it up or describe it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, TypedDict, Unpack

from supervisor.agents.protocol import Reply
from supervisor.goal.agents import AgentSpec
from supervisor.goal.model import Goal
from supervisor.judge.results import CheckHistory
from supervisor.judge.verdict import Swap, Undo
from supervisor.ledger.breaker import BreakerConfig, Totals
from supervisor.ledger.progress import Level
from supervisor.ledger.tally import Tally
from supervisor.model.branch import Branch
from supervisor.model.evidence import ChangedFiles, Evidence
from supervisor.model.order import Order
from supervisor.model.run import CAPS, Run, Status
from supervisor.model.spend import NOTHING, Spend
from supervisor.model.task import Assignment, Plan, Task, with_consequences
from supervisor.reports.progress import Progress

# The loop's phases. Each is committed before its effect, so that a crash repeats no paid work.


@dataclass(frozen=True)
class Checking:
    """Outside an iteration: before the first, and again after a person has had the run."""

    briefing_seq: int | None = None
    """Of an iteration that its agent can take up again afterwards."""
    name: Literal["checking"] = "checking"


@dataclass(frozen=True)
class Briefing:
    name: Literal["briefing"] = "briefing"


@dataclass(frozen=True)
class Working:
    briefing_seq: int
    name: Literal["working"] = "working"


@dataclass(frozen=True)
class Judging:
    reply: Reply
    name: Literal["judging"] = "judging"


@dataclass(frozen=True)
class Reverting:
    undo: Undo
    name: Literal["reverting"] = "reverting"


@dataclass(frozen=True)
class Rebasing:
    """The work is to be laid over another commit than it was made on."""

    onto: str
    carried: str | None = None
    """The commit that holds it meanwhile."""
    then: Checking | Judging = field(default_factory=Checking)
    name: Literal["rebasing"] = "rebasing"


@dataclass(frozen=True)
class Met:
    """On a branch. A task waits here for its plan to land it."""

    tree: str
    name: Literal["met"] = "met"


# A plan's, and a race's until it has a winner.


@dataclass(frozen=True)
class Dispatching:
    name: Literal["dispatching"] = "dispatching"


@dataclass(frozen=True)
class JudgingTip:
    name: Literal["judging-tip"] = "judging-tip"


# Those of landing.


@dataclass(frozen=True)
class Advancing:
    """The branch is to move to a commit that has passed."""

    old: str
    new: str
    task_run: str | None = None
    name: Literal["advancing"] = "advancing"


@dataclass(frozen=True)
class Delivering:
    name: Literal["delivering"] = "delivering"


@dataclass(frozen=True)
class Closing:
    """All that is left is to remove the worktrees."""

    name: Literal["closing"] = "closing"


@dataclass(frozen=True)
class Connecting:
    """The only phase of a run that stands in the inbox for a forge which cannot be asked."""

    name: Literal["connecting"] = "connecting"


Prepared = (
    Checking | Briefing | Working | Judging | Reverting | Rebasing | Met
    | Dispatching | JudgingTip | Advancing | Delivering | Closing | Connecting
)  # fmt: skip


@dataclass(frozen=True)
class Preparing:
    """The worktree and the setup."""

    then: Prepared = field(default_factory=Checking)
    name: Literal["preparing"] = "preparing"


Phase = Preparing | Prepared


@dataclass(frozen=True)
class Loop:
    """What lasts from one iteration to the next."""

    fallbacks_used: int = 0
    guidance_given: int = 0
    in_ledger: Spend = NOTHING
    """The spend that attempts account for. The rest goes to the next one."""
    answered_at: datetime | None = None
    """When a person last answered an escalation."""
    is_feature: bool = False
    """The check passed before any work, so only the agent can say when the goal is met."""
    signed_off: bool = False
    """The goal was met, so a passing check meets it again with no new word from the agent."""
    summary: str = ""
    """What the agent said when the goal was first met."""
    accepted: bool = False
    """A person has taken the work as it is."""
    by_hand: bool = False
    """A person has said that they have finished it, so whatever it lacks goes back to them and not to an agent."""
    tamperings: int = 0
    refusals: int = 0
    """By the reviewer or a hook, since a person last answered."""
    review: str = ""
    """The reviewer's last answer."""
    conflicts: Mapping[str, str] = field(default_factory=dict)
    """The files that a merge could not settle, each with a digest of how it left them."""
    asked_about: tuple[str, ...] = ()
    """Files that are large, or ignored, which the agent has had one chance to think again about."""
    left_out: tuple[str, ...] = ()
    """Files in the agent's folder that no commit would hold, and that a failing check may have needed."""
    turns: tuple[tuple[float, float | None], ...] = ()
    """In place: when agents have worked, as timestamps."""


@dataclass(frozen=True)
class IterationState:
    """The iteration in hand, which may take several launches."""

    before: str | None = None
    after: str | None = None
    """The trees before and after the agent's part."""
    new_results: bool = False
    """Whether a tool has returned something new. Where there is no check, that counts as change."""
    waits: int = 0
    """How often in a row the provider has turned the agent away."""
    waited: float = 0
    """The seconds of those waits that count toward giving up."""
    relaunches: int = 0
    """After a launch that did some work before its provider stopped it."""


@dataclass(frozen=True)
class TreeIds:
    base: str | None = None
    """That of the commit which a branch's work is built on."""
    first: str | None = None
    """Before the first iteration."""
    start: str | None = None
    """The same, with what others have changed since."""
    latest: str | None = None
    """The run's work so far."""
    left: str | None = None
    """The workspace as the last step left it. None while a step may be changing it."""
    best: str | None = None
    best_level: Level | None = None
    """The best since a person last had the run, and what it measured."""


@dataclass(frozen=True)
class Standard:
    """The files that a pass is held to."""

    trusted: bool = True
    """The workspace is as a person left or accepted it, so the next check sets the standard."""
    originals: str | None = None
    """The tree that holds your tests, if that is not the run's first."""
    protected: str | None = None
    """The name of the record of the protected files."""
    checking: bool = False
    """The protected files were in order when the check began, so what is new among them since is the check's."""
    violated: bool = False
    """The last check found protected files changed."""
    untampered: str | None = None
    """The newest tree whose protected files were in order."""
    with_all_tests: str | None = None
    """The newest tree on which all your tests were seen to run."""
    undo: Undo | None = None
    """What would undo the tampering that the last check found."""
    at_issue: Evidence | None = None
    """The tests that it was about."""
    accepted: Evidence | None = None
    """Those whose change a person has accepted."""


@dataclass(frozen=True)
class News:
    """What the next briefing tells the agent of the last iteration."""

    broke: tuple[str, ...] = ()
    mended: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Planning:
    """What a planner is to write."""

    file: str
    command: str
    """The one that works the plan."""
    attended: bool = False
    """A person will answer its questions, and read its draft."""


@dataclass(frozen=True)
class RunState:
    run: Run
    goal: Goal
    agent: AgentSpec
    """The one that has the run now."""
    path: str
    """The submitter's PATH."""
    phase: Phase = field(default_factory=Preparing)
    loop: Loop = field(default_factory=Loop)
    iteration: IterationState = field(default_factory=IterationState)
    trees: TreeIds = field(default_factory=TreeIds)
    standard: Standard = field(default_factory=Standard)
    swap: Swap | None = None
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
    first_commit: str | None = None
    """With no branch, the commit that the user's checkout was on at the start."""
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
    planning: Planning | None = None
    order: Order | None = None

    @property
    def stage(self) -> Prepared:
        """The phase that it is in, or is being prepared for."""
        return self.phase.then if isinstance(self.phase, Preparing) else self.phase

    @property
    def has_tasks(self) -> bool:
        """Whether its children do its work. A race that has a winner goes on as any run."""
        return bool(self.plan and not self.plan.winner)

    @property
    def is_task(self) -> bool:
        """Whether a plan lands its work."""
        return bool(self.assignment and self.assignment.onto)

    @property
    def draft_file(self) -> Path:
        """A planner's. No file of the project has this name, so none is taken for a draft."""
        return Path(self.run.workspace, f"plan-{self.run.id}.md")

    @property
    def until(self) -> Literal["check", "agent"]:
        return "agent" if self.loop.is_feature else self.goal.until

    @property
    def reply(self) -> Reply | None:
        """One that awaits its check."""
        stage = self.stage.then if isinstance(self.stage, Rebasing) else self.stage
        return stage.reply if isinstance(stage, Judging) else None

    @property
    def spent(self) -> Spend:
        return Spend(self.run.tokens_used, self.run.cost_usd)

    @property
    def has_unrecorded_work(self) -> bool:
        is_briefed = self.reply or getattr(self.stage, "briefing_seq", None)
        return not self.has_tasks and (bool(is_briefed) or self.spent != self.loop.in_ledger)

    @property
    def totals(self) -> Totals:
        return Totals(self.run.iterations, self.run.tokens_used, self.run.cost_usd, self.run.seconds_used)

    @property
    def goal_in_force(self) -> Goal:
        """With the run's own workspace, the agent that has it now, and the caps as `resume` has left them."""
        breaker = self.goal.breaker.model_copy(update={cap: getattr(self.run, cap) for cap in CAPS})
        keys: dict[str, Any] = {
            "workspace": Path(self.run.workspace),
            "agent": self.agent,
            "breaker": breaker,
            "until": self.until,
        }
        if self.loop.is_feature and "tests" in self.goal.unwritten:
            keys["tests"] = "editable"
        if scores := self.plan and self.plan.scores_to_beat:
            keys["check"] = tuple(
                check.model_copy(update={"to_beat": scores.get(check.name or "")}) for check in self.goal.checks
            )
        return self.goal.model_copy(update=keys)

    @property
    def breaker(self) -> BreakerConfig:
        limits = self.goal.breaker.model_dump(exclude={"guard"})
        return BreakerConfig(**limits | {cap: getattr(self.run, cap) for cap in CAPS})

    @property
    def progress(self) -> Progress:
        run = self.run.with_tasks(with_consequences(self.tasks)) if self.tasks else self.run
        in_iteration, undo = isinstance(self.stage, Working | Judging), self.standard.undo
        tampered = (undo.paths or ()) if undo else ()
        return Progress(
            run,
            self.goal,
            self.tally,
            self.failure,
            in_iteration,
            self.files_changed,
            tampered,
            self.loop.left_out,
            self.plan,
            tuple(self.loop.conflicts),
        )


Fields = ParamSpec("Fields")


def _with_part(name: str, _: Callable[Fields, object]) -> Callable[Concatenate[RunState, Fields], RunState]:
    """Changes some fields of one part. It borrows the part's signature, so that its calls are type-checked."""

    def change(state: RunState, /, *_: Any, **changes: Any) -> RunState:
        return replace(state, **{name: replace(getattr(state, name), **changes)})

    return change


with_loop = _with_part("loop", Loop)
with_iteration = _with_part("iteration", IterationState)
with_trees = _with_part("trees", TreeIds)
with_standard = _with_part("standard", Standard)


def with_branch(state: RunState, **changes: Any) -> RunState:
    return replace(state, branch=replace(state.branch, **changes)) if state.branch else state


def with_plan(state: RunState, **changes: Any) -> RunState:
    return replace(state, plan=replace(state.plan, **changes)) if state.plan else state


def with_order(state: RunState, **changes: Any) -> RunState:
    return replace(state, order=replace(state.order, **changes)) if state.order else state


def with_phase(state: RunState, phase: Phase) -> RunState:
    return replace(state, phase=phase)


def with_stage(state: RunState, stage: Prepared) -> RunState:
    """A run that is being prepared goes on with that first."""
    return with_phase(state, Preparing(stage) if isinstance(state.phase, Preparing) else stage)


def with_remark(state: RunState, remark: str) -> RunState:
    return replace(state, news=replace(state.news, remarks=(*state.news.remarks, remark)))


class _RunChanges(TypedDict, total=False):
    status: Status
    agent: str
    pid: int | None
    detached: bool
    crashes: int
    waiting_until: datetime | None
    waiting_for: str | None
    result: str | None
    verified: bool
    evidence: Evidence | None
    notes: list[str]
    files: ChangedFiles
    iterations: int
    max_iterations: int | None
    trend: list[float | None]
    checks: list[dict[str, Any]]
    tests_changed: list[str]
    seconds_used: float
    branch: str | None
    commit: str | None
    change: str | None
    pull_request: str | None
    issue: str | None
    following: str | None
    follow_key: str | None
    follow_stamp: str | None
    goal: str


def with_run(state: RunState, **changes: Unpack[_RunChanges]) -> RunState:
    return replace(state, run=replace(state.run, **changes))
