"""Schedules, and what happens when one is due."""

from datetime import datetime
from pathlib import Path

from supervisor.errors import SetupError, SupervisorError
from supervisor.goal.model import Goal
from supervisor.goal.schedule import Schedule
from supervisor.process.executor import Executor
from supervisor.run import events
from supervisor.run.checking import StoppedError, run_check, run_setup
from supervisor.run.doctor import require_workable
from supervisor.run.environment import environment, masker_for
from supervisor.run.loop import close_if_met
from supervisor.run.standing import Phase
from supervisor.run.starting import BusyError, holding, new_standing, read_goal, submit
from supervisor.run.work import Surroundings
from supervisor.store.database import Store
from supervisor.store.errors import ConflictError, StorageError
from supervisor.store.liveness import mark_orphans
from supervisor.store.notifications import add_notifications
from supervisor.store.runs import Status, unfinished_run
from supervisor.store.schedules import StoredSchedule, save_schedule, update_schedule
from supervisor.text import one_line


def add_schedule(store: Store, goal: Goal, goal_file: Path, path: str, now: datetime) -> StoredSchedule:
    schedule = _schedule_of(goal, goal_file)
    require_workable(new_standing(goal, goal_file, path, store.host), environment(path))
    new = StoredSchedule(
        host=store.host,
        goal_file=str(goal_file),
        schedule=schedule.model_dump(mode="json"),
        path=path,
        next_at=schedule.next_after(now),
    )
    return save_schedule(store, new)


def tick(store: Store, due: StoredSchedule, surroundings: Surroundings) -> str | None:
    """Act on a schedule that is due. Returns what came of it, or None if it is still due."""
    now = surroundings.clock.now()
    # The tick is used up before it acts, so no restart can act on it twice. Counting from now collapses missed ones.
    next_at = Schedule.model_validate(due.schedule).next_after(now)
    if not (taken := update_schedule(store, due, next_at=next_at)):
        return None
    changes: dict[str, object] = {}
    try:
        goal = read_goal(Path(due.goal_file))
        schedule = _schedule_of(goal, Path(due.goal_file))
        changes = {"schedule": schedule.model_dump(mode="json"), "next_at": schedule.next_after(now)}
        result = _act(store, due, goal, surroundings)
    except (BusyError, StoppedError):
        update_schedule(store, taken, next_at=due.next_at)
        return None
    except ConflictError:
        result = "no new run: a person got there first"
    except StorageError:
        raise
    except SupervisorError as error:
        result = f"error: {one_line(str(error), 500)}"
        if result != due.last_result:
            with store.writing() as db:
                add_notifications(db, events.of_schedule(store, due.goal_file, str(error)))
    update_schedule(store, taken, last_at=now, last_result=result, **changes)
    return result


def _schedule_of(goal: Goal, goal_file: Path) -> Schedule:
    if not goal.schedule:
        raise SupervisorError(f'{goal_file} has no `schedule`. Add one, such as: schedule: "0 3 * * 1-5"')
    return goal.schedule


def _act(store: Store, due: StoredSchedule, goal: Goal, surroundings: Surroundings) -> str:
    mark_orphans(store, wait=False)
    if last := unfinished_run(store, due.goal_file):
        if last.status is Status.ESCALATED and goal.until == "check":
            with holding(store, last.workspace, wait=0) as lock:
                if close_if_met(store, last, lock, surroundings):
                    return f"the check passes, so run {last.id} has succeeded"
        return f"no new run: {last.id} is {last.status}"
    standing = new_standing(goal, Path(due.goal_file), due.path, store.host, detached=True)
    require_workable(standing, environment(due.path))
    if goal.check and goal.until == "check":
        with holding(store, str(goal.workspace), wait=0) as lock:
            executor = Executor(goal.workspace, environment(due.path), masker_for(goal), lock)
            try:
                run_setup(executor, goal, surroundings.stop)
                standing.move(phase=Phase.FIRST_CHECK)
                if run_check(executor, goal.check, surroundings.stop).passed:
                    return "the check passes"
            except SetupError:
                pass  # the run meets it too, and hands it to a person
    return f"started run {submit(store, standing).id}"
