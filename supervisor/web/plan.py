"""One page of a plan's tasks: as a timeline, and as a graph in which no link runs behind a task."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean

from supervisor.model.clock import now
from supervisor.model.task import FINISHED, Task, TaskStatus

NODE_WIDTH = 0.84
"""Of a column. The rest is for the links."""
_TALLEST_COLUMN = 6
_FEWEST_COLUMNS = 3
_MOST_LINKS = 6
"""Into one task. A task of a later phase comes after dozens, and its row in the table says as much."""
TASKS_A_PAGE = 100


@dataclass(frozen=True)
class Node:
    task: Task
    column: int
    row: int


@dataclass(frozen=True)
class Link:
    before: Node
    after: Node

    @property
    def path(self) -> str:
        """In columns and rows: level as far as the last gap, and then a bend."""
        start, end = self.before.row + 0.5, self.after.row + 0.5
        right = self.after.column + (1 - NODE_WIDTH) / 2
        left, middle = right - (1 - NODE_WIDTH), self.after.column
        return f"M{self.before.column + 0.5},{start} H{left:g} C{middle},{start} {middle},{end} {right:g},{end}"


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    links: list[Link]
    columns: int
    rows: int


def graph_of(tasks: Sequence[Task]) -> Graph:
    """No task is ahead of one that it comes after."""
    before = _drawn_links(tasks)
    columns = list(_columns(tasks))
    needed_until = {name: at for at, column in enumerate(columns) for task in column for name in before[task.id]}
    nodes: dict[str, Node] = {}
    for at, column in enumerate(columns):
        crossed = {node.row for name, node in nodes.items() if needed_until.get(name, 0) > at}
        free = [row for row in range(max(map(len, columns)) + len(crossed)) if row not in crossed]
        wanted = {task.id: fmean([nodes[name].row for name in before[task.id]] or [0]) for task in column}
        for task in sorted(column, key=lambda task: wanted[task.id]):
            _, row = min((abs(row - wanted[task.id]), row) for row in free)
            free.remove(row)
            nodes[task.id] = Node(task, at, row)
    links = [Link(nodes[name], nodes[task.id]) for task in tasks for name in before[task.id]]
    rows = max(node.row for node in nodes.values()) + 1
    return Graph([nodes[task.id] for task in tasks], links, max(len(columns), _FEWEST_COLUMNS), rows)


def _drawn_links(tasks: Sequence[Task]) -> dict[str, list[str]]:
    """By task, those that it comes straight after. A link that others imply is left out."""
    ancestors: dict[str, set[str]] = {}
    drawn = {}
    for task in tasks:
        shown = [name for name in task.after if name in ancestors]
        implied = set[str]().union(*(ancestors[name] for name in shown))
        ancestors[task.id] = implied.union(shown)
        drawn[task.id] = [name for name in shown if name not in implied][-_MOST_LINKS:]
    return drawn


def _columns(tasks: Sequence[Task]) -> Iterator[list[Task]]:
    depths: dict[str, int] = {}
    levels: dict[int, list[Task]] = {}
    for task in tasks:
        depths[task.id] = max((depths[name] + 1 for name in task.after if name in depths), default=0)
        levels.setdefault(depths[task.id], []).append(task)
    for _, level in sorted(levels.items()):
        height = math.ceil(len(level) / math.ceil(len(level) / _TALLEST_COLUMN))
        yield from (level[at : at + height] for at in range(0, len(level), height))


@dataclass(frozen=True)
class Bar:
    start: float
    width: float
    """In per cent of the whole timeline."""
    seconds: float


@dataclass(frozen=True)
class PlanView:
    page: int
    more: bool
    tasks: Sequence[Task]
    graph: Graph
    bars: dict[str, Bar]
    """Of the tasks that have begun."""
    span: tuple[datetime, datetime] | None


def plan_view(tasks: Sequence[Task], page: int | None) -> PlanView:
    """With no `page`, the one where the work is."""
    at_work = next((index for index, task in enumerate(tasks) if task.status not in FINISHED), 0)
    page = min(page or at_work // TASKS_A_PAGE + 1, (len(tasks) - 1) // TASKS_A_PAGE + 1)
    shown = tasks[(page - 1) * TASKS_A_PAGE : page * TASKS_A_PAGE]
    return PlanView(page, page * TASKS_A_PAGE < len(tasks), shown, graph_of(shown), *_bars(shown))


def _bars(tasks: Sequence[Task]) -> tuple[dict[str, Bar], tuple[datetime, datetime] | None]:
    times = {
        task.id: (task.child.started_at, now() if task.status is TaskStatus.RUNNING else task.child.updated_at)
        for task in tasks
        if task.child
    }
    if not times:
        return {}, None
    first, last = min(start for start, _ in times.values()), max(end for _, end in times.values())
    whole = max((last - first).total_seconds(), 0.001)
    bars = {}
    for name, (start, end) in times.items():
        before, seconds = (start - first).total_seconds(), (end - start).total_seconds()
        bars[name] = Bar(round(100 * before / whole, 2), round(max(100 * seconds / whole, 0.5), 2), seconds)
    return bars, (first, last)
