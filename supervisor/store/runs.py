"""A run as it is stored, and the ways to find one."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from sqlalchemy import ColumnElement, Row, func, or_, select

from supervisor.clock import now
from supervisor.errors import SupervisorError
from supervisor.store.database import Store, new_id
from supervisor.store.tables import runs
from supervisor.text import one_line


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    INTERRUPTED = "interrupted"
    ESCALATED = "escalated"
    SUCCEEDED = "succeeded"
    CANCELLED = "cancelled"


HOLDING = frozenset({Status.RUNNING, Status.WAITING})
"""A run in one of these holds its workspace against all others."""
ENDED = frozenset({Status.SUCCEEDED, Status.CANCELLED})
UNFINISHED = frozenset(Status) - ENDED
FOR_THE_DAEMON = HOLDING | {Status.QUEUED, Status.INTERRUPTED}
"""A detached run in one of these goes on with no word from a person."""

CAPS = ("max_iterations", "token_budget", "cost_budget", "time_budget")
_PRIVATE = {"epoch", "commits", "pid", "crashes", "last_seq", "requested", "last_guidance", "trend"}


@dataclass(frozen=True, kw_only=True)
class Run:
    id: str = field(default_factory=new_id)
    goal: str
    goal_file: str
    workspace: str
    host: str
    agent: str
    status: Status = Status.QUEUED
    trigger: str | None = None
    detached: bool = False
    """Whether it is the daemon's to work."""
    waiting_until: datetime | None = None
    waiting_for: str | None = None
    result: str | None = None
    verified: bool = False
    trend: list[float] = field(default_factory=list)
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
    last_guidance: int = 0
    created_at: datetime = field(default_factory=now)
    updated_at: datetime = field(default_factory=now)

    @classmethod
    def from_row(cls, row: Row[Any]) -> Self:
        columns: dict[str, Any] = row._asdict() | {"status": Status(row.status)}
        return cls(**columns)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` and notifications show."""
        return to_public({name: value for name, value in vars(self).items() if name not in _PRIVATE})


def to_public(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value.isoformat() if isinstance(value, datetime) else value for name, value in values.items()}


def get_run(store: Store, run_id: str) -> Run | None:
    return next(iter(select_runs(store, runs.c.id == run_id)), None)


def find_run(store: Store, name: str) -> Run:
    """The run that a person means by an id, a unique prefix or `last`."""
    if name == "last":
        found = select_runs(store, runs.c.host == store.host, limit=1)
        if not found:
            raise SupervisorError("There are no runs yet. Start one: supervisor start goal.yaml")
        return found[0]
    found = select_runs(store, runs.c.id.startswith(name.lower(), autoescape=True), limit=5) if name.isalnum() else []
    if not found:
        raise SupervisorError(f"No run has the id '{one_line(name, 40)}'. List them: supervisor runs")
    if len(found) > 1:
        raise SupervisorError(f"'{name}' could be {' or '.join(run.id for run in found)}. Give more of the id.")
    return found[0]


def unfinished_run(store: Store, goal_file: str) -> Run | None:
    return next(iter(runs_here(store, UNFINISHED, runs.c.goal_file == goal_file)), None)


def holder_of(store: Store, workspace: str) -> Run | None:
    return next(iter(runs_here(store, HOLDING, runs.c.workspace == workspace)), None)


def daemon_runs(store: Store, in_hand: Collection[str] = ()) -> list[Run]:
    """This host's runs that are its daemon's to work, now or later. Of those `in_hand`, only such as have crashed."""
    wanted = runs.c.id.not_in(list(in_hand)) | (runs.c.crashes > 0)
    return runs_here(store, FOR_THE_DAEMON, runs.c.detached, wanted)


def runs_here(store: Store, statuses: Collection[Status], *conditions: ColumnElement[bool]) -> list[Run]:
    return select_runs(store, runs.c.host == store.host, runs.c.status.in_(statuses), *conditions)


def list_runs(
    store: Store, statuses: Collection[Status] = (), *, search: str = "", limit: int | None = None, offset: int = 0
) -> list[Run]:
    conditions: list[ColumnElement[bool]] = [runs.c.status.in_(statuses)] if statuses else []
    if search:
        columns = (runs.c.id, runs.c.goal, runs.c.workspace, runs.c.agent)
        conditions.append(or_(*(column.icontains(search, autoescape=True) for column in columns)))
    return select_runs(store, *conditions, limit=limit, offset=offset)


def count_by_status(store: Store) -> dict[Status, int]:
    with store.reading() as db:
        counts = dict(db.execute(select(runs.c.status, func.count()).group_by(runs.c.status)).all())
    return {status: counts.get(status, 0) for status in Status}


def select_runs(store: Store, *conditions: ColumnElement[bool], limit: int | None = None, offset: int = 0) -> list[Run]:
    """Newest first."""
    query = select(runs).where(*conditions).order_by(runs.c.created_at.desc()).limit(limit).offset(offset or None)
    with store.reading() as db:
        return [Run.from_row(row) for row in db.execute(query)]
