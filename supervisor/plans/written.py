"""A plan as its file has it, whatever the format."""

from dataclasses import dataclass
from typing import NamedTuple

from supervisor.model.task import Task


class Edit(NamedTuple):
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Entry:
    task: Task
    line: int
    tick: tuple[Edit, ...]
    """What marks the task as done in the file's text."""


@dataclass(frozen=True)
class Written:
    entries: list[Entry]
    context: str = ""
    """What the file says beside its tasks."""


class UnreadableError(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message
