"""Schedules, and what happens when one is due."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from supervisor.api.branch_schedules import from_newest, open_request, trial_worktree
from supervisor.api.doctor import require_workable
from supervisor.api.goals import located, read_goal
from supervisor.api.starting import submit
from supervisor.engine import events, outside
from supervisor.engine.executors import passing_executor
from supervisor.engine.open_run import Worker
from supervisor.engine.runner import Runner
from supervisor.engine.state import RunState
from supervisor.engine.stopping import settle_orphans
from supervisor.engine.storage import first_state
from supervisor.errors import BusyError, ConflictError, ScheduleNotFoundError, SetupError, StorageError, SupervisorError
from supervisor.git.editable import require_worktree_tested
from supervisor.git.worktree import Worktree
from supervisor.goal.model import Goal
from supervisor.goal.schedule import Schedule
from supervisor.judge.commands import StoppedError, run_check, run_setup
from supervisor.model.run import Status
from supervisor.model.text import one_line
from supervisor.process.environment import current_path, environment
from supervisor.process.executor import Executor
from supervisor.reports import state_file
from supervisor.reports.delivery import check_commands
from supervisor.reports.notifications import of_schedule
from supervisor.store.database import Store
from supervisor.store.liveness import holding
from supervisor.store.notifications import add_notifications
from supervisor.store.runs import unfinished_run
from supervisor.store.schedules import StoredSchedule, list_schedules, remove_schedule, save_schedule, update_schedule


def add(store: Store, goal_file: str | os.PathLike[str], now: datetime) -> StoredSchedule:
    goal, path = read_goal(goal_file), current_path()
    schedule = _schedule_of(goal, located(goal_file))
    require_workable(goal, environment(path))
    new = StoredSchedule(
        host=store.host,
        goal_file=str(located(goal_file)),
        schedule=schedule.model_dump(mode="json"),
        path=path,
        next_at=schedule.next_after(now),
    )
    return save_schedule(store, new)


def remove(store: Store, name: str) -> StoredSchedule:
    here = (store.host, str(located(name)))
    found = [s for s in list_schedules(store) if (name and s.id.startswith(name)) or (s.host, s.goal_file) == here]
    if len(found) != 1:
        how_many = "Several schedules match" if found else "No schedule matches"
        raise ScheduleNotFoundError(f"{how_many} '{one_line(name)}'.")
    remove_schedule(store, found[0])
    return found[0]


def tick(store: Store, due: StoredSchedule, worker: Worker) -> str | None:
    """Act on a schedule that is due. Returns what came of it, or None if it is still due."""
    now = worker.clock.now()
    # The tick is used up before it acts, so no restart can act on it twice. Counting from now collapses missed ones.
    next_at = Schedule.model_validate(due.schedule).next_after(now)
    if not (taken := update_schedule(store, due, next_at=next_at)):
        return None
    changes: dict[str, object] = {}
    try:
        if due.held_by:
            raise SupervisorError(
                f"{due.goal_file} was changed while the agent of run {due.held_by} worked, so its schedule is held. "
                "Look the file over, then add the schedule again."
            )
        goal = read_goal(Path(due.goal_file))
        schedule = _schedule_of(goal, Path(due.goal_file))
        changes = {"schedule": schedule.model_dump(mode="json"), "next_at": schedule.next_after(now)}
        result = _act(store, due, goal, worker)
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
                add_notifications(db, of_schedule(store, due.goal_file, str(error)))
    update_schedule(store, taken, last_at=now, last_result=result, **changes)
    return result


def _schedule_of(goal: Goal, goal_file: Path) -> Schedule:
    if not goal.schedule:
        raise SupervisorError(f'{goal_file} has no `schedule`. Add one, such as: schedule: "0 3 * * 1-5"')
    return goal.schedule


def _act(store: Store, due: StoredSchedule, goal: Goal, worker: Worker) -> str:
    settle_orphans(store)
    if last := unfinished_run(store, due.goal_file):
        if last.status is Status.ESCALATED and goal.until == "check" and not last.branch:
            with holding(store, last.workspace, wait=0) as lock:
                if Runner(store, worker).close_if_met(last, lock):
                    return f"the check passes, so run {last.id} has succeeded"
        return f"no new run: {last.id} is {last.status}"
    state = first_state(goal, Path(due.goal_file), due.path, store.host, detached=True)
    require_workable(goal, environment(due.path))
    if address := open_request(store, state):
        return f"no new run: {address} is open"
    state = from_newest(store, state)
    commands = [check for check in goal.checks if check.run]
    if commands and goal.until == "check":
        # The run meets a fault of the set-up too, and hands it to a person.
        with suppress(SetupError), _place_to_check(store, state, due) as (executor, worktree):
            run_setup(executor, goal, worker.signalled)
            # What the setup built in a trial worktree, or in this sandbox's private home, goes with it.
            state = state if worktree or goal.sandbox else outside.preview(state, events.SetUp())
            with state_file.hidden(goal.state_file, executor.cwd):
                passed = all(run_check(executor, check, worker.signalled).passed for check in commands)
            if passed:
                if worktree:
                    require_worktree_tested(executor, worktree.outside, check_commands(state.progress))
                return "the check passes"
    return f"started run {submit(store, state).id}"


@contextmanager
def _place_to_check(store: Store, state: RunState, due: StoredSchedule) -> Iterator[tuple[Executor, Worktree | None]]:
    if state.branch:
        with trial_worktree(store, state, due.id) as worktree:
            yield worktree.inside.executor, worktree
    else:
        with (
            holding(store, state.run.workspace, wait=0) as lock,
            passing_executor(store.home, state.goal, environment(due.path), lock) as executor,
        ):
            yield executor, None
