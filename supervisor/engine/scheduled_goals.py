"""An agent must not change what a schedule checks. A goal file that changes under one holds its schedule."""

import hashlib
from pathlib import Path

from supervisor.model.run import Run
from supervisor.store.database import Store
from supervisor.store.schedules import StoredSchedule, list_schedules, update_schedule


def note_goal_files(store: Store, run: Run) -> None:
    """Before an agent works. What has changed until now is a person's."""
    for schedule in _within_reach(store, run):
        if (digest := _digest(schedule)) != schedule.digest:
            update_schedule(store, schedule, digest=digest)


def hold_changed_schedules(store: Store, run: Run) -> None:
    for schedule in _within_reach(store, run):
        if schedule.digest and schedule.digest != _digest(schedule):
            update_schedule(store, schedule, held_by=run.id)


def _within_reach(store: Store, run: Run) -> list[StoredSchedule]:
    ours = (schedule for schedule in list_schedules(store) if schedule.host == run.host and not schedule.held_by)
    return [s for s in ours if s.goal_file == run.goal_file or Path(s.goal_file).is_relative_to(run.workspace)]


def _digest(schedule: StoredSchedule) -> str:
    path = Path(schedule.goal_file)
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "absent"
    except OSError:
        return "unreadable"
