"""Schedules, and what happens when one is due."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from supervisor.api.doctor import sandbox_fault
from supervisor.api.goals import located, read_goal
from supervisor.api.issues import take_issues
from supervisor.api.polling import INTERVAL, Poller
from supervisor.api.preflight import Finding, daemon_warnings, require_workable
from supervisor.api.start import Warn, checked_goal, on_branch_from, submit
from supervisor.engine.executors import executor_of, passing_executor
from supervisor.engine.open_run import Worker
from supervisor.engine.places import in_shared_checkout, worktree_of
from supervisor.engine.runner import Runner
from supervisor.engine.state import Checking, RunState, with_phase
from supervisor.engine.stopping import settle_orphans
from supervisor.engine.storage import first_state
from supervisor.errors import BusyError, ConflictError, ScheduleNotFoundError, SetupError, StorageError, SupervisorError
from supervisor.forge.model import ForgeError
from supervisor.forge.programs import forge_of
from supervisor.git.branches import newest
from supervisor.git.checkouts import Checkout, remove_folder
from supervisor.git.command import Git
from supervisor.git.trees import Trees
from supervisor.goal.model import Goal
from supervisor.goal.schedule import Schedule
from supervisor.judge.benches import Benches
from supervisor.judge.checking import Ask
from supervisor.judge.commands import StoppedError, run_check, run_setup
from supervisor.judge.leniency import counts_at_first
from supervisor.model.home import run_folder
from supervisor.model.run import Status
from supervisor.model.text import one_line
from supervisor.process.environment import current_path, environment
from supervisor.process.lock import Lock
from supervisor.reports import state_file
from supervisor.reports.notifications import of_schedule
from supervisor.store.database import Store
from supervisor.store.liveness import holding
from supervisor.store.notifications import add_notifications
from supervisor.store.runs import latest_request, unfinished_run
from supervisor.store.schedules import StoredSchedule, list_schedules, remove_schedule, save_schedule, update_schedule


def add(store: Store, goal_file: str | os.PathLike[str], now: datetime, warn: Warn = lambda _: None) -> StoredSchedule:
    goal = checked_goal(goal_file, None, warn, detach=True)
    schedule = _schedule_of(goal, located(goal_file))
    if goal.issues and goal.sandbox and (fault := sandbox_fault(goal)):  # or each issue would escalate
        raise SetupError(fault)
    doubts = [Finding("daemon", "warning", warning) for warning in daemon_warnings(store, goal, store.host)]
    try:
        if goal.issues:
            forge_of(goal, current_path())
    except ForgeError as error:  # the daemon may have a login that this shell lacks
        doubts.append(Finding("forge", "warning", str(error)))
    for finding in doubts:
        warn(finding)
    new = StoredSchedule(
        host=store.host,
        goal_file=str(located(goal_file)),
        schedule=schedule.model_dump(mode="json"),
        path=current_path(),
        next_at=now if goal.issues and not goal.schedule else schedule.next_after(now),
        label=goal.issues.label if goal.issues else None,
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


def tick(poller: Poller, due: StoredSchedule) -> str | None:
    """Act on a schedule that is due. Returns what came of it, or None if it is still due."""
    store, worker, now = poller.store, poller.worker, poller.worker.clock.now()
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
        result = take_issues(poller, goal, due) if goal.issues else _act(store, due, goal, worker)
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
    if goal.issues and not goal.schedule:
        return Schedule(every=INTERVAL.total_seconds())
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
    last = latest_request(store, due.goal_file) if goal.branch else None
    if last and last.branch and (request := forge_of(goal, due.path).find(last.branch)):
        return f"no new run: {request.url} is open"
    state = _from_newest(store, state)
    if goal.until == "check" and any(check.run for check in goal.checks):
        with suppress(SetupError):  # the run meets a fault of the set-up too, and hands it to a person
            stop = worker.signalled
            if _passes_on_a_bench(store, state, due.id, stop) if state.branch else _passes(store, state, stop):
                return "nothing to do: the check passes"
            # What the setup built on a bench, or in this sandbox's private home, goes with it.
            state = state if state.branch or goal.sandbox else with_phase(state, Checking())
    # A pass that comes now is no reason to pay an agent either.
    state = replace(state, goal=state.goal.model_copy(update={"unwritten": tuple(set(goal.unwritten) - {"until"})}))
    return f"started run {submit(store, state).id}"


def _passes(store: Store, state: RunState, stop: Callable[[], object]) -> bool:
    goal = state.goal
    with (
        holding(store, state.run.workspace, wait=0) as lock,
        passing_executor(store.home, goal, environment(state.path), lock) as executor,
    ):
        run_setup(executor, goal, stop)
        with state_file.hidden(goal.state_file, executor.cwd):
            return all(counts_at_first(check, run_check(executor, check, stop)) for check in goal.checks if check.run)


def _from_newest(store: Store, first: RunState) -> RunState:
    """Nobody may have pulled since the last tick, whose branch may still have the name that the goal gives."""
    if not (spec := first.goal.branch):
        return first
    git = Git.at(first.goal.workspace, environment(first.path))
    name = f"{spec.name}-{first.run.id}" if spec.name and git.tip(spec.name) else spec.name
    placed = on_branch_from(store, first, name, newest(git, spec.start))
    return replace(placed, goal=first.goal)


def _passes_on_a_bench(store: Store, first: RunState, schedule_id: str, stop: Callable[[], object]) -> bool:
    """The bench has the schedule's id, so a crash leaves only one."""
    assert first.branch
    goal, base, folder, opened = first.goal, first.branch.base, run_folder(store.home, schedule_id), []

    def open_bench(number: int, lock: Lock) -> Checkout:
        there = in_shared_checkout(first, f"bench{number}", schedule_id)
        opened.append(worktree_of(store.home, there, executor_of(store.home, there, lock), stop))
        return opened[-1]

    git = Git.at(first.branch.repository, environment(first.path))
    trees, tree = Trees(git, os.path.relpath(goal.workspace, first.branch.repository)), git.tree_of(base)
    try:
        benches = Benches(goal, trees, None, folder, open_bench, stop, goal.workspace, base, [tree])
        return all(counts_at_first(check, benches.run(check, tree, Ask.AGAIN)) for check in goal.checks if check.run)
    finally:
        for bench in opened:
            bench.remove()
        remove_folder(folder)
