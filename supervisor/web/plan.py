"""One page of a plan's tasks, as a graph and as a timeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from supervisor.model.clock import now
from supervisor.model.task import FINISHED, Task, TaskStatus
from supervisor.web.graph import Graph, graph_of

TASKS_A_PAGE = 100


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
