"""A run, its attempts and its escalations, as plain values that every layer shares."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo
from enum import StrEnum
from typing import Any, Self

from supervisor.model.clock import now
from supervisor.model.evidence import ChangedFiles, Evidence
from supervisor.model.task import Task


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    INTERRUPTED = "interrupted"
    ESCALATED = "escalated"
    SUCCEEDED = "succeeded"
    CANCELLED = "cancelled"


class WaitingFor(StrEnum):
    PROVIDER = "provider"
    DAILY_BUDGET = "daily-budget"
    FORGE = "forge"
    PLAN = "plan"
    """Of a task that was paused with its plan, and goes on with it."""
    LANDING = "landing"
    """Of a task whose goal is met, in its plan's queue."""


HOLDING = frozenset({Status.RUNNING, Status.WAITING})
"""A run in one of these holds its workspace against all others."""
LIVE = HOLDING | {Status.QUEUED}
"""A run in one of these is being worked, or will be with nobody's help."""
STOPPED = frozenset({Status.ESCALATED, Status.PAUSED, Status.INTERRUPTED})
"""A person can resume a run in one of these."""
ENDED = frozenset({Status.SUCCEEDED, Status.CANCELLED})
UNFINISHED = frozenset(Status) - ENDED
FOR_THE_DAEMON = LIVE | {Status.INTERRUPTED}
"""A detached run in one of these goes on with no word from a person."""

BUDGETS = ("token_budget", "cost_budget", "time_budget")
"""These bound a plan's tasks together."""
CAPS = ("max_iterations", *BUDGETS)

ANY_HOST_OF = "pool:"
"""With a pool's name after it, this stands where a host's name would."""

PLANNER = "planner"

SUSPECT_CRASHES = 2
"""Runs that were at work in this many crashes of the daemon take turns, so that only the cause gathers more."""

AT_WORK, NOT_LOOKED_AT = "waits for its run", "waits for a daemon, or `runs follow`, to look at it"
"""Two things that `Run.following` can say."""

RUN_JSON = (
    "id", "goal", "goal_file", "workspace", "host", "agent", "status", "trigger", "detached",
    "waiting_until", "waiting_for", "result", "verified", "evidence", "notes", "files", "checks", "tests_changed",
    "iterations", "tokens_used", "cost_usd", "estimated", "seconds_used", *CAPS,
    "created_at", "updated_at", "parent_id", "pool",
    "project", "branch", "commit", "change", "pull_request", "issue", "following", "looked_at",
)  # fmt: skip
ESCALATION_JSON = ("id", "run_id", "iteration", "trigger", "reason", "summary", "command", "created_at", "closed_at")


def new_id() -> str:
    return os.urandom(6).hex()


def json_of(value: object, names: tuple[str, ...]) -> dict[str, Any]:
    """The named attributes of `value`. Programs depend on these lists, so a new attribute is public only once named."""
    found = {name: getattr(value, name) for name in names}
    return {name: item.isoformat() if isinstance(item, datetime) else item for name, item in found.items()}


@dataclass(frozen=True, kw_only=True)
class Run:
    id: str = field(default_factory=new_id)
    goal: str
    goal_file: str | None
    """None for a goal that was given as a value."""
    workspace: str
    project: str = ""
    """The folder that it was started for. With no branch, that is its workspace."""
    branch: str | None = None
    commit: str | None = None
    change: str | None = None
    """The size of what was committed, in words."""
    pull_request: str | None = None
    issue: str | None = None
    """The address of the one that it is to resolve."""
    following: str | None = None
    """In words, what its issue or its pull request waits for, or why that is followed no more."""
    looked_at: datetime | None = None
    """When the forge last answered about it."""
    follow_key: str | None = None
    """Set while it is followed. No two runs have the same, and a revision takes it over."""
    follow_stamp: str | None = None
    """While the forge's stamps give this one, there is no news."""
    host: str
    """Where its files are. For a pool's run that no host has taken yet, `pool:NAME`."""
    pool: str | None = None
    origin: str | None = None
    """The host that submitted it to its pool."""
    announced_at: datetime | None = None
    """When its pool's Temporal was last told of it. None if that has not happened since it was queued."""
    agent: str
    kind: str | None = None
    """`plan` or `race`, for a run whose work its children do, or `planner` for one that writes a plan."""
    parent_id: str | None = None
    """The plan or the race that this run works for. The parent's tokens and cost include this run's."""
    task_key: str | None = None
    """Which of its parent's tasks it works."""
    status: Status = Status.QUEUED
    trigger: str | None = None
    detached: bool = False
    """Whether it is the daemon's to work."""
    waiting_until: datetime | None = None
    waiting_for: str | None = None
    result: str | None = None
    verified: bool = False
    evidence: Evidence | None = None
    notes: list[str] = field(default_factory=list)
    """What else a person should know of the work, such as its flaky tests."""
    files: ChangedFiles = field(default_factory=ChangedFiles)
    checks: list[dict[str, Any]] = field(default_factory=list)
    """How each last went: its `name`, whether it `passed` (None if its turn did not come), `failing` and `passing`."""
    tests_changed: list[str] = field(default_factory=list)
    trend: list[float | None] = field(default_factory=list)
    iterations: int = 0
    tokens_used: int = 0
    cost_usd: float = 0.0
    estimated: bool = False
    seconds_used: float = 0.0
    max_iterations: int | None = None
    token_budget: int | None = None
    cost_budget: float | None = None
    time_budget: float | None = None
    epoch: int = 0
    commits: int = 0
    pid: int | None = None
    """Of the process that has it. The daemon lets go of a run that waits."""
    crashes: int = 0
    """How often its process has died since it last got anywhere."""
    last_seq: int = 0
    requested: str | None = None
    """The status that a person has asked its process to leave it in."""
    last_guidance: int = 0
    created_at: datetime = field(default_factory=now)
    updated_at: datetime = field(default_factory=now)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` and notifications show."""
        return json_of(self, RUN_JSON)

    @property
    def has_children(self) -> bool:
        return self.kind not in (None, PLANNER)

    @property
    def on_forge(self) -> str:
        """As in `issue 4, request 7: merged`."""
        addresses = {"issue": self.issue, "request": self.pull_request}
        numbers = ", ".join(f"{name} {address.rpartition('/')[2]}" for name, address in addresses.items() if address)
        return numbers + (f": {self.following}" if numbers and self.following else "")

    @property
    def worked_by(self) -> str:
        """Whose daemon would work it: its host's, or any of its pool's."""
        return f"{ANY_HOST_OF}{self.pool}" if self.pool else self.host

    @property
    def submitter(self) -> str:
        """The host that has its project and its goal file."""
        return self.origin or self.host

    def is_in_reach_of(self, host: str) -> bool:
        """Whether that host can get at its log and its checkpoints."""
        return bool(self.pool) or self.host == host

    @property
    def zone(self) -> tzinfo | None:
        """That of the daily budget's day. It is the local one, but a pool's hosts must agree on it."""
        return UTC if self.pool else None

    @property
    def tasks(self) -> tuple[Task, ...]:
        return ()

    def with_tasks(self, tasks: tuple[Task, ...]) -> "Run":
        """With none, it is again only what its row holds."""
        row = {name: value for name, value in vars(self).items() if name != "tasks"}
        return RunWithTasks(**row, tasks=tasks) if tasks else Run(**row)

    def at_rest(self, status: Status) -> Self:
        """With no process working it. Only a run that may go on by itself remembers what it was waiting for."""
        rested = replace(self, status=status, trigger=None, requested=None, pid=None)
        over = status in ENDED or status is Status.ESCALATED
        return replace(rested, waiting_until=None, waiting_for=None) if over else rested

    def for_pool(self, pool: str, origin: str | None) -> Self:
        """As a new run that any of its hosts may take."""
        return replace(self, pool=pool, origin=origin, host=f"{ANY_HOST_OF}{pool}")

    def with_caps(self, caps: Mapping[str, Any]) -> Self:
        return replace(self, **caps)

    def changes_since(self, earlier: "Run") -> dict[str, Any]:
        before = vars(earlier)
        return {name: value for name, value in vars(self).items() if value != before[name]}


@dataclass(frozen=True, kw_only=True)
class RunWithTasks(Run):
    """A plan or a race, as it is shown."""

    tasks: tuple[Task, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"tasks": [task.to_dict() for task in self.tasks]}


@dataclass(frozen=True, kw_only=True)
class Escalation:
    id: str = field(default_factory=new_id)
    run_id: str
    iteration: int
    trigger: str
    reason: str
    summary: str
    """The page for a person, in Markdown."""
    command: str
    """What to run to go on."""
    created_at: datetime = field(default_factory=now)
    closed_at: datetime | None = None

    def to_dict(self) -> dict[str, Any]:
        return json_of(self, ESCALATION_JSON)


def with_escalation(run: Run, escalation: Escalation | None) -> dict[str, Any]:
    """The JSON of one run by itself, with the escalation that it has open."""
    return run.to_dict() | {"escalation": escalation and escalation.to_dict()}


@dataclass(frozen=True)
class StoredAttempt:
    iteration: int
    checkpoint_before: str | None
    checkpoint: str | None
    """The workspace as the agent left it."""
    check_passed: bool | None
    body: dict[str, Any]
    """The attempt, in the ledger's format."""
