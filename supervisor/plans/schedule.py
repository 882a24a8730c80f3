"""Which task is next. Pure: it reads no clock, file or database. Tasks are given in the order of `in_order`."""

from collections.abc import Sequence
from dataclasses import replace

from supervisor.task import FINISHED, Task, TaskStatus


def next_tasks(tasks: Sequence[Task], parallel: int) -> list[Task]:
    """Those to start now."""
    finished = {task.id for task in tasks if task.status in FINISHED}
    running = [task for task in tasks if task.status is TaskStatus.RUNNING]
    ready = [task for task in tasks if task.status is TaskStatus.TODO and finished.issuperset(task.after)]
    stage = min((task.stage for task in (*running, *ready)), default=0)
    return [task for task in ready if task.stage == stage][: max(0, parallel - len(running))]


def with_consequences(tasks: Sequence[Task]) -> list[Task]:
    """A task that has not started waits behind a parked one, and is dropped with one that is dropped."""
    held = {TaskStatus.DROPPED: set[str](), TaskStatus.WAITING: set[str]()}
    shown = []
    for task in tasks:
        if task.status is TaskStatus.TODO and task.after:
            status = next((status for status, ids in held.items() if not ids.isdisjoint(task.after)), None)
            task = replace(task, status=status) if status else task
        if task.status is TaskStatus.DROPPED:
            held[TaskStatus.DROPPED].add(task.id)
        elif task.status in (TaskStatus.PARKED, TaskStatus.WAITING):
            held[TaskStatus.WAITING].add(task.id)
        shown.append(task)
    return shown


def behind(tasks: Sequence[Task], task_id: str) -> list[Task]:
    """The tasks that have not started, and come after this one, directly or not."""
    ahead, found = {task_id}, []
    for task in tasks:
        if task.status not in FINISHED and not task.run_id and not ahead.isdisjoint(task.after):
            ahead.add(task.id)
            found.append(task)
    return found
