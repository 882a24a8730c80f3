"""The machine's vocabulary: the steps that it asks for, the events that it is told of, and what it has committed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto

from supervisor.agents.protocol import Reply
from supervisor.engine.state import CheckpointIds, Position, RunState
from supervisor.goal.agents import AgentSpec
from supervisor.goal.model import Goal
from supervisor.judge.verdict import Baseline, CheckHistory, Swap, Verdict
from supervisor.ledger.breaker import Trigger
from supervisor.model.branch import Branch
from supervisor.model.run import Status, StoredAttempt
from supervisor.model.task import Assignment, Child, Plan, Task


class Step(Enum):
    """An effect for the runner to carry out. Each answers with an event, or else with `Stopped` or `Failed`."""

    SET_UP = auto()
    BRIEF = auto()
    RUN_AGENT = auto()
    INSPECT = auto()
    CHECK = auto()
    UNDO_SWAP = auto()
    REVERT = auto()
    CATCH_UP = auto()
    WRAP_UP = auto()
    MAKE_WORKTREE = auto()
    COMMIT = auto()
    DELIVER = auto()
    REMOVE_WORKTREE = auto()
    # The `plans` package carries these out.
    TEND = auto()
    STOP_TASKS = auto()
    REBASE = auto()
    REAPPLY = auto()
    LAND = auto()


@dataclass(frozen=True)
class Conditions:
    """What the machine may know of the world outside the run."""

    now: datetime
    signalled: Status | None = None
    """The status to leave the run in, once this process has been told to stop."""
    daily_budget_spent: str | None = None
    """Why nothing more may be spent today."""
    held: Status | None = None
    """The status to leave a child in before it spends more: its plan has stopped, or has used up a budget."""


# What the runner reports. A `checkpoint` is the workspace as the step left it, if one could be taken.


@dataclass(frozen=True)
class Claimed:
    """A process has become the run's owner."""


@dataclass(frozen=True)
class Continued:
    """The owner is ready for the next iteration."""


@dataclass(frozen=True)
class SetUp:
    pass


@dataclass(frozen=True)
class Briefed:
    text: str
    checkpoint: str
    guidance_given: int


@dataclass(frozen=True)
class AgentReplied:
    reply: Reply
    answered: bool
    """Whether the provider gave any reply during this launch."""
    checkpoint: str | None


@dataclass(frozen=True)
class Inspected:
    """The workspace has been looked at, and the check can begin."""

    checkpoint: str | None
    baseline: Baseline


@dataclass(frozen=True)
class Checked:
    verdict: Verdict
    baseline: Baseline
    files: list[str]
    """What the iteration changed."""
    checkpoint: str | None
    tree: str | None = None
    """On a branch, the files that the check was given."""
    history: Mapping[str, CheckHistory] = field(default_factory=dict)
    all_files: tuple[str, ...] = ()
    tests_changed: tuple[str, ...] = ()
    """What the whole run has changed, and which of that is tests."""


@dataclass(frozen=True)
class Swapping:
    """In the middle of a check: files are about to be swapped or, with None, are back."""

    swap: Swap | None


@dataclass(frozen=True)
class SwapUndone:
    pass


@dataclass(frozen=True)
class WorktreeMade:
    pass


@dataclass(frozen=True)
class Committed:
    commit: str
    change: str


@dataclass(frozen=True)
class CommitRefused:
    reason: str


@dataclass(frozen=True)
class FilesRewritten:
    """Since they passed: by a hook, by the check itself or by a person."""


@dataclass(frozen=True)
class Delivered:
    pull_request: str | None


@dataclass(frozen=True)
class WorktreeRemoved:
    """Or left where it is, if its work could not be put on a branch."""

    empty: bool = False
    """The branch had no commit of its own, and has gone too."""
    note: str = ""


@dataclass(frozen=True)
class ReviewerBusy:
    reply: Reply


@dataclass(frozen=True)
class Reverted:
    files: list[str]
    checkpoint: str


@dataclass(frozen=True)
class CaughtUp:
    """What others changed while the run rested has been laid over all that its agent is compared with."""

    checkpoints: CheckpointIds
    baseline: Baseline
    position: Position
    tests_changed: bool = False


@dataclass(frozen=True)
class WrappedUp:
    """The work of a run that is being cancelled has been saved."""

    files: list[str]
    checkpoint: str | None
    worktree: WorktreeRemoved | None = None


@dataclass(frozen=True)
class Stopped:
    """A person or a signal cut the step short."""

    checkpoint: str | None


@dataclass(frozen=True)
class Failed:
    """The step could not be done, through no fault of the agent's."""

    reason: str
    checkpoint: str | None


# Of a plan or a race, and of its children.


@dataclass(frozen=True)
class PlanInForce:
    start: str
    """The checkpoint from before any task."""


@dataclass(frozen=True)
class Tended:
    tasks: tuple[Task, ...]
    waits_for: Child | None = None
    """The first to go on, if all those that have begun are waiting."""


@dataclass(frozen=True)
class TasksRested:
    """None is at work, and none can start."""

    tip: str | None = None
    change: str | None = None
    checkpoint: str | None = None
    pull_request: str | None = None
    undelivered: str = ""
    """Why what has landed could not be delivered."""
    too_many_parked: bool = False


@dataclass(frozen=True)
class TasksStopped:
    status: Status
    tasks: tuple[Task, ...]


@dataclass(frozen=True)
class RaceWon:
    tasks: tuple[Task, ...]
    carried: str
    agent: AgentSpec
    result: str | None
    accepted: bool
    changes_accepted: bool
    """What a person has granted the winner holds for the race too."""


@dataclass(frozen=True)
class BranchMoved:
    """Since the task's work was checked, another has landed."""

    tip: str
    carried: str


@dataclass(frozen=True)
class Rebased:
    pass


@dataclass(frozen=True)
class Reapplied:
    start: str
    checkpoint: str
    """Without the work that was carried over, and with it."""
    conflicts: tuple[str, ...]


@dataclass(frozen=True)
class Landed:
    branch: str


# What people and schedules do to a run that nobody is working.


@dataclass(frozen=True)
class Resumed:
    pid: int | None
    """Of the process that will work it. None hands it to the daemon."""
    path: str
    answered: tuple[Trigger, str] | None = None
    """The trigger and the reason of the escalation that this answers."""
    caps: Mapping[str, float | None] = field(default_factory=dict)
    reloaded: Goal | None = None
    agent: AgentSpec | None = None
    accept_changes: bool = False
    accept: bool = False
    """Take the work as it is, with no more checks."""
    plan: Plan | None = None
    """As it has been read again."""
    for_parent: bool = False
    """Its plan is to take it up, when it has a place for it."""


@dataclass(frozen=True)
class Paused:
    by_parent: bool = False


@dataclass(frozen=True)
class Reassigned:
    assignment: Assignment | None


@dataclass(frozen=True)
class Displaced:
    """Its process has died, and another run is about to work on the same files."""

    checkpoint: str


@dataclass(frozen=True)
class Placed:
    """A host of its pool has the run's files, and is about to claim it."""

    host: str
    workspace: str
    branch: Branch | None
    path: str


@dataclass(frozen=True)
class Restored:
    """A person has put files back."""

    checkpoint: str


@dataclass(frozen=True)
class Revisited:
    """A schedule looks whether an escalated run's check passes by now. No agent is paid, and nobody is asked again."""


Event = (
    Claimed | Continued | SetUp | Briefed | AgentReplied | Inspected | Checked | WrappedUp | Stopped | Failed
    | WorktreeMade | Committed | CommitRefused | FilesRewritten | Delivered | WorktreeRemoved
    | Swapping | SwapUndone | ReviewerBusy | Reverted | CaughtUp
    | PlanInForce | Tended | TasksRested | TasksStopped | RaceWon | BranchMoved | Rebased | Reapplied | Landed
    | Reassigned | Resumed | Paused | Displaced | Placed | Restored | Revisited
)  # fmt: skip


# What a transition stores beside the state, and tells people of.


@dataclass(frozen=True)
class Briefing:
    text: str


@dataclass(frozen=True)
class Escalated:
    trigger: Trigger
    reason: str


@dataclass(frozen=True)
class Waiting:
    reason: str
    notify: bool


@dataclass(frozen=True)
class HandedOver:
    trigger: Trigger


@dataclass(frozen=True)
class Undone:
    files: list[str]


@dataclass(frozen=True)
class Rested:
    """The run has succeeded, or is paused, interrupted or cancelled."""


Record = Briefing | StoredAttempt | Escalated | Waiting | HandedOver | Undone | Rested


@dataclass(frozen=True)
class Transition:
    state: RunState
    records: tuple[Record, ...] = ()
    """Committed with the state, in one transaction."""
    next: Step | None = None
    """None at the end of an iteration, and once the run waits or rests."""

    def after(self, *earlier: Record) -> "Transition":
        return Transition(self.state, (*earlier, *self.records), self.next)
