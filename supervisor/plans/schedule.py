"""Which task is next. Pure: it reads no clock, file or database. Tasks are given in the order of a `Plan`."""

from collections.abc import Sequence
from datetime import datetime

from supervisor.model.run import Status
from supervisor.model.task import FINISHED, Task, TaskStatus

MOST_PARKED_IN_A_ROW = 3


def next_tasks(tasks: Sequence[Task], parallel: int, default_agent: str = "") -> list[Task]:
    """Those to start now, or to go on with.

    A task that waits for its provider leaves its place to tasks with other agents, and holds back those with its own.
    """
    finished = {task.id for task in tasks if task.status in FINISHED}
    running = [task for task in tasks if task.status is TaskStatus.RUNNING]
    ready = [task for task in tasks if task.status is TaskStatus.TODO and finished.issuperset(task.after)]
    stage = min((task.stage for task in (*running, *ready)), default=0)
    limited = [task.child.agent for task in running if task.child and task.child.status == Status.WAITING]
    wanted = [task for task in ready if task.stage == stage and (task.agent or default_agent) not in limited]
    wanted.sort(key=lambda task: not task.child)  # work that has begun goes first
    return wanted[: max(0, parallel - len(running) + len(limited))]


def parked_in_a_row(tasks: Sequence[Task], since: datetime | None) -> bool:
    """Whether so many have been parked `since` then, with none landing in between, that the next would fare no better.

    That holds where each task may build on the one before, and where no agent could work at all.
    """
    rested = [
        (task.child.updated_at, task.status, task.child.trigger)
        for task in tasks
        if task.child and task.status in (TaskStatus.LANDED, TaskStatus.PARKED)
    ]
    latest = sorted(rested, key=lambda item: item[0])[-MOST_PARKED_IN_A_ROW:]
    in_order = any(task.stage for task in tasks)
    return len(latest) == MOST_PARKED_IN_A_ROW and all(
        status is TaskStatus.PARKED and (not since or at > since) and (in_order or trigger == "environment")
        for at, status, trigger in latest
    )
