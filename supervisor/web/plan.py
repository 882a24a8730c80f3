"""A plan's tasks laid out as a graph and as a timeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from supervisor.clock import now
from supervisor.task import FINISHED, Task, TaskStatus, tally_of

TASKS_A_PAGE = 100
WIDTH, NODE_WIDTH, NODE_HEIGHT = 1080, 200, 48
_ACROSS, _GAP, _ROW_HEIGHT = 5, 16, 84
_MOST_LINKS = 6
"""Into one node. A task of a later phase comes after dozens, and its row says as much."""


@dataclass(frozen=True)
class Node:
    task: Task
    x: float
    y: float


@dataclass(frozen=True)
class Bar:
    task: Task
    start: float
    width: float
    """In per cent of the whole timeline."""
    seconds: float


@dataclass(frozen=True)
class PlanView:
    tally: str
    page: int
    more: bool
    tasks: Sequence[Task]
    nodes: list[Node]
    links: list[str]
    """SVG paths."""
    height: float
    bars: list[Bar]
    span: tuple[datetime, datetime] | None


def plan_view(tasks: Sequence[Task], page: int | None) -> PlanView:
    """With no `page`, the one where the work is."""
    at_work = next((index for index, task in enumerate(tasks) if task.status not in FINISHED), 0)
    page = min(page or at_work // TASKS_A_PAGE + 1, (len(tasks) - 1) // TASKS_A_PAGE + 1)
    shown = tasks[(page - 1) * TASKS_A_PAGE : page * TASKS_A_PAGE]
    nodes = _nodes(shown)
    links = [
        _link(nodes[name], node) for node in nodes.values() for name in node.task.after[-_MOST_LINKS:] if name in nodes
    ]
    height = max(node.y for node in nodes.values()) + NODE_HEIGHT + 1
    more = page * TASKS_A_PAGE < len(tasks)
    return PlanView(tally_of(tasks), page, more, shown, list(nodes.values()), links, height, *_bars(shown))


def _nodes(tasks: Sequence[Task]) -> dict[str, Node]:
    """Each is below those that it comes after. A mere order is read across, as a text is."""
    depths: dict[str, int] = {}
    levels: dict[int, list[Task]] = {}
    for task in tasks:
        depths[task.id] = max((depths[name] + 1 for name in task.after if name in depths), default=0)
        levels.setdefault(depths[task.id], []).append(task)
    rows = [level[at : at + _ACROSS] for _, level in sorted(levels.items()) for at in range(0, len(level), _ACROSS)]
    step = NODE_WIDTH + _GAP
    return {
        task.id: Node(task, (WIDTH - len(row) * step + _GAP) / 2 + across * step, 1 + down * _ROW_HEIGHT)
        for down, row in enumerate(rows)
        for across, task in enumerate(row)
    }


def _link(above: Node, below: Node) -> str:
    x1, y1, x2, y2 = above.x + NODE_WIDTH / 2, above.y + NODE_HEIGHT, below.x + NODE_WIDTH / 2, below.y
    return f"M{x1:g},{y1:g} C{x1:g},{y1 + 24:g} {x2:g},{y2 - 24:g} {x2:g},{y2:g}"


def _bars(tasks: Sequence[Task]) -> tuple[list[Bar], tuple[datetime, datetime] | None]:
    times = [
        (task, task.child.started_at, now() if task.status is TaskStatus.RUNNING else task.child.updated_at)
        for task in tasks
        if task.child
    ]
    if not times:
        return [], None
    first, last = min(start for _, start, _ in times), max(end for _, _, end in times)
    whole = max((last - first).total_seconds(), 0.001)
    bars = []
    for task, start, end in sorted(times, key=lambda timed: timed[1]):
        before, seconds = (start - first).total_seconds(), (end - start).total_seconds()
        bars.append(Bar(task, round(100 * before / whole, 2), round(max(100 * seconds / whole, 0.3), 2), seconds))
    return bars, (first, last)
