"""A plan as its file has it, whatever the format."""

from dataclasses import dataclass, field
from typing import NamedTuple

from supervisor.model.task import Task


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class AcceptanceTest(NamedTuple):
    path: str
    """As it was written."""
    text: str
    line: int = 0


@dataclass(frozen=True)
class Entry:
    task: Task
    line: int
    tick: tuple[Edit, ...]
    """What marks the task as done in the file's text."""
    acceptance: tuple[AcceptanceTest, ...] = ()
    why_dropped: str = ""


class Group(NamedTuple):
    """A box that only stands over some tasks, and is ticked with the last of them."""

    ids: frozenset[str]
    tick: Edit


class LeftOut(NamedTuple):
    """Something that looks like work to do, and will not be worked."""

    line: int
    title: str
    why: str


@dataclass(frozen=True)
class Written:
    entries: list[Entry]
    context: str = ""
    """What the file says beside its tasks."""
    left_out: list[LeftOut] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)


class UnreadableError(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message
