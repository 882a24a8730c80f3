"""A task of a plan, as a plain value that every layer shares."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class TaskStatus(StrEnum):
    TODO = "todo"
    RUNNING = "running"
    LANDED = "landed"
    DONE = "done"
    """Ticked before the plan began."""
    PARKED = "parked"
    WAITING = "waiting"
    """On a parked task."""
    DROPPED = "dropped"


FINISHED = frozenset({TaskStatus.LANDED, TaskStatus.DONE})
SETTLED = FINISHED | {TaskStatus.DROPPED}
"""Nothing more is to be done about a task in one of these."""


@dataclass(frozen=True, kw_only=True)
class Task:
    id: str
    title: str
    text: str = ""
    """All that its agent is told of it."""
    after: tuple[str, ...] = ()
    """The tasks that must land before it starts."""
    stage: int = 0
    """It starts once no task of an earlier stage is running or ready. Unlike `after`, a parked one does not hold it."""
    numbered: bool = False
    """Its id is only its place in the plan, which changes when a task is added above it."""
    keys: dict[str, Any] = field(default_factory=dict)
    """Its own `check`, `agent` or `race`, as in a goal file."""
    status: TaskStatus = TaskStatus.TODO
    run_id: str | None = None
    commit: str | None = None
    """The one that landed it."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "title": self.title,
            "after": list(self.after),
            "run_id": self.run_id,
            "status": self.status,
            "commit": self.commit,
        }
