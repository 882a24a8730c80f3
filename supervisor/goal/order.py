"""The order of a plan's tasks, wherever they are written."""

import heapq
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import NamedTuple

from supervisor.goal.mistakes import closest
from supervisor.model.task import Task
from supervisor.model.text import one_line

MAX_TASKS = 5_000
_UNKNOWN_SHOWN = 10


class Link(NamedTuple):
    id: str
    after: tuple[str, ...]


def order_mistakes(tasks: Sequence[Link | Task]) -> Iterator[tuple[int, str]]:
    """Why these tasks cannot be put in order, each with the index of the task to mend."""
    if len(tasks) > MAX_TASKS:
        yield MAX_TASKS, f"this passes the limit of {MAX_TASKS:,} tasks. Split the plan"
        return
    indexes: dict[str, int] = {}
    for index, task in enumerate(tasks):
        if indexes.setdefault(task.id, index) != index:
            yield index, f"an earlier task has the id `{one_line(task.id, 60)}` too. Give each its own"
    if len(indexes) < len(tasks):
        return
    unknown = ((index, name) for index, task in enumerate(tasks) for name in task.after if name not in indexes)
    for index, name in islice(unknown, _UNKNOWN_SHOWN):
        guess = closest(name, indexes.keys() - {tasks[index].id})
        advice = f"Did you mean `{guess}`?" if guess else f"The ids are {one_line(', '.join(indexes), 200)}"
        yield index, f"this comes after `{one_line(name, 60)}`, and no task has that id. {advice}"
    try:
        TopologicalSorter({task.id: task.after for task in tasks}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        named = one_line(" after ".join(cycle), 300)
        yield min(indexes[name] for name in cycle), f"these tasks form a cycle: {named}. Remove one of the links"


def in_order(tasks: Sequence[Task]) -> list[Task]:
    """As given, except that no task is ahead of one that it comes after."""
    indexes = {task.id: index for index, task in enumerate(tasks)}
    sorter = TopologicalSorter({index: [indexes[name] for name in task.after] for index, task in enumerate(tasks)})
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(first := heapq.heappop(ready))
        ordered.append(tasks[first])
    return ordered
