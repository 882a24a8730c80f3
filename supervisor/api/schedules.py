"""Schedules, and what happens when one is due."""

import os
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from supervisor.api.branch_schedules import from_newest, open_request, trial_benches
from supervisor.api.doctor import require_workable
from supervisor.api.goals import located, read_goal
from supervisor.api.starting import submit
from supervisor.engine.executors import passing_executor
from supervisor.engine.open_run import Worker
from supervisor.engine.runner import Runner
from supervisor.engine.state import Checking, RunState, with_phase
from supervisor.engine.stopping import settle_orphans
from supervisor.engine.storage import first_state
from supervisor.errors import BusyError, ConflictError, ScheduleNotFoundError, SetupError, StorageError, SupervisorError
from supervisor.goal.model import Goal
from supervisor.goal.schedule import Schedule
from supervisor.judge.commands import StoppedError, run_check, run_setup
from supervisor.judge.judging import Ask
from supervisor.judge.leniency import counts_at_first
from supervisor.model.run import Status
from supervisor.model.text import one_line
from supervisor.process.environment import current_path, environment
from supervisor.reports import state_file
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
    if goal.until == "check" and any(check.run for check in goal.checks):
        with suppress(SetupError):  # the run meets a fault of the set-up too, and hands it to a person
            if _passes_on_a_bench(store, state, due, worker) if state.branch else _passes(store, state, worker):
                return "nothing to do: the check passes"
            # What the setup built on a bench, or in this sandbox's private home, goes with it.
            state = state if state.branch or goal.sandbox else with_phase(state, Checking())
    # A pass that comes now is no reason to pay an agent either.
    state = replace(state, goal=state.goal.model_copy(update={"unwritten": tuple(set(goal.unwritten) - {"until"})}))
    return f"started run {submit(store, state).id}"


def _passes_on_a_bench(store: Store, state: RunState, due: StoredSchedule, worker: Worker) -> bool:
    with trial_benches(store, state, due.id, worker.signalled) as benches:
        results = (
            (check, benches.run(check, benches.untouched[0], Ask.AGAIN)) for check in state.goal.checks if check.run
        )
        return all(counts_at_first(check, result) for check, result in results)


def _passes(store: Store, state: RunState, worker: Worker) -> bool:
    goal = state.goal
    with (
        holding(store, state.run.workspace, wait=0) as lock,
        passing_executor(store.home, goal, environment(state.path), lock) as executor,
    ):
        run_setup(executor, goal, worker.signalled)
        with state_file.hidden(goal.state_file, executor.cwd):
            commands = (check for check in goal.checks if check.run)
            return all(counts_at_first(check, run_check(executor, check, worker.signalled)) for check in commands)
