"""A plan and its tasks, as plain values that every layer shares. The entrants of a race are tasks too."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from itertools import count
from typing import Any

from supervisor.model.evidence import ChangedFiles, Evidence
from supervisor.model.spend import Spend
from supervisor.model.text import without_sign_off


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
class Child:
    """What a plan shows of the run that works a task."""

    id: str
    status: str
    agent: str
    iterations: int
    spend: Spend
    started_at: datetime
    updated_at: datetime
    workspace: str = ""
    waiting_until: datetime | None = None
    waiting_for: str | None = None
    branch: str | None = None
    commit: str | None = None
    change: str | None = None
    verified: bool = False
    evidence: Evidence | None = field(default=None, compare=False)
    notes: tuple[str, ...] = ()
    files: ChangedFiles = field(default_factory=ChangedFiles, compare=False)
    result: str | None = None
    score: float | None = None
    trigger: str | None = None
    reason: str = ""
    """Why it is parked."""
    command: str = ""
    """What to run to go on with it."""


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
    key: str = ""
    """What its run knows it by. It stays the same when the plan is read again."""
    own: dict[str, Any] = field(default_factory=dict)
    """Its own `check`, `agent`, `race`, `tests` or `acceptance`, as in a goal file."""
    agent: str | None = None
    """The label of its own agent."""
    mends: bool = False
    """It was added because the plan's check failed when all the others had landed."""
    revises: bool = False
    """A person has asked for it, to change the task that it comes after. The plan's file does not have it."""
    status: TaskStatus = TaskStatus.TODO
    child: Child | None = None

    @property
    def run_id(self) -> str | None:
        return self.child.id if self.child else None

    @property
    def commit(self) -> str | None:
        return self.child.commit if self.child and self.status is TaskStatus.LANDED else None

    @property
    def evidence(self) -> Evidence | None:
        return self.child.evidence if self.child and self.status is TaskStatus.LANDED else None

    def to_dict(self) -> dict[str, Any]:
        landed = self.child if self.status is TaskStatus.LANDED else None
        return {
            "id": self.id,
            "title": self.title,
            "after": list(self.after),
            "run_id": self.run_id,
            "status": self.status.value,
            "commit": self.commit,
            "evidence": self.evidence,
            "change": landed.change if landed else None,
            "files": landed.files if landed else {},
            "summary": without_sign_off(landed.result or "") if landed else None,
            "notes": list(landed.notes) if landed else [],
        }


@dataclass(frozen=True)
class Plan:
    """What was asked for. How each task stands is read from its run, so that the two can never disagree."""

    tasks: tuple[Task, ...]
    """No task is ahead of one that it comes after."""
    context: str = ""
    """What the plan's file says beside its tasks."""
    file: str | None = None
    """From the top of the repository. None where git does not keep it, and so nothing is ticked."""
    blob: str | None = None
    """The git object with that file as it was read."""
    filed_blob: str | None = None
    """The one that was last put on the plan's branch."""
    tag: str | None = None
    in_force: bool = False
    """Whether the branch and the tasks' runs have been brought into line with this reading of the plan."""
    remarks: tuple[str, ...] = ()
    """For a person: what its file seems to ask for that will not be worked, and why."""
    undone: tuple[str, ...] = ()
    """The keys of the tasks that a person has dropped, or whose work has been taken off the branch."""
    taken_out: tuple[str, ...] = ()
    """Those of them that a person has dropped with `drop`, and that the plan therefore no longer sets out to do."""
    winner: str | None = None
    """The key of the entrant that has won a race."""
    scores_to_beat: dict[str, float] = field(default_factory=dict)
    """In a race whose checks passed at first, by their names."""


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """What a child run knows of the task that it works."""

    task_id: str
    title: str
    briefing: str
    """What its agent is told of the plan."""
    onto: str | None = None
    """The branch that it lands on. An entrant of a race has none: the race takes its work."""
    file: str | None = None
    """The plan's file, from the top of the repository."""
    tag: str | None = None
    acceptance: dict[str, str] = field(default_factory=dict)
    """Its own acceptance tests, by their paths in the workspace."""
    frozen: tuple[str, ...] = ()
    """The paths of all the plan's."""


def with_consequences(tasks: Iterable[Task]) -> tuple[Task, ...]:
    """A task that has not started waits behind a parked one, and is dropped with one that is dropped."""
    held = {TaskStatus.DROPPED: set[str](), TaskStatus.WAITING: set[str]()}
    shown = []
    for task in tasks:
        if task.status is TaskStatus.TODO and task.after and not task.child:
            status = next((status for status, ids in held.items() if not ids.isdisjoint(task.after)), None)
            task = replace(task, status=status) if status else task
        if task.status is TaskStatus.DROPPED:
            held[TaskStatus.DROPPED].add(task.id)
        elif task.status in (TaskStatus.PARKED, TaskStatus.WAITING):
            held[TaskStatus.WAITING].add(task.id)
        shown.append(task)
    return tuple(shown)


def dependents(tasks: Sequence[Task], task_id: str) -> list[Task]:
    """The tasks that come after this one, directly or not."""
    ahead, found = {task_id}, []
    for task in tasks:
        if task.status is not TaskStatus.DONE and not ahead.isdisjoint(task.after):
            ahead.add(task.id)
            found.append(task)
    return found


def behind(tasks: Sequence[Task], task_id: str) -> list[Task]:
    """Those of them that wait on it."""
    return [task for task in dependents(tasks, task_id) if task.status is TaskStatus.WAITING]


def status_in_words(status: TaskStatus) -> str:
    return {TaskStatus.TODO: "to do", TaskStatus.DONE: "done before"}.get(status, status)


def tally_of(tasks: Iterable[Task]) -> str:
    """Such as "6 landed, 1 parked, 1 waiting"."""
    counts = Counter(task.status for task in tasks)
    order = sorted(TaskStatus, key=lambda status: status is not TaskStatus.LANDED)
    return ", ".join(f"{counts[status]:,} {status_in_words(status)}" for status in order if counts[status])


def unused_id(tasks: Sequence[Task], wanted: str) -> str:
    ids = {task.id for task in tasks}
    return next(name for n in count(1) if (name := wanted + (f"-{n}" if n > 1 else "")) not in ids)


def mending_task(tasks: Sequence[Task]) -> Task:
    name = unused_id(tasks, "final-check")
    title = "Make the plan's check pass"
    text = f"{title}\n\nNo other task of the plan is left, and the check fails on the result."
    return Task(id=name, key=f"{name}-{len(tasks)}", title=title, text=text, mends=True)
