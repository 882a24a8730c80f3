"""What starting a goal means: a new run, or going on with the one that its file has."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from supervisor.api import control, pooling, resuming
from supervisor.api.branching import on_branch, with_uncommitted_work
from supervisor.api.doctor import require_workable
from supervisor.engine import storage
from supervisor.engine.open_run import Worker
from supervisor.engine.state import RunState
from supervisor.engine.steps import briefing_text
from supervisor.engine.storage import first_state
from supervisor.errors import GoalChangedError, StorageError, StorageLostError
from supervisor.goal.load import Overrides, included_file
from supervisor.goal.model import Goal
from supervisor.model.run import FOR_THE_DAEMON, Run, Status
from supervisor.plans.definition import has_changed, plan_of
from supervisor.plans.runner import PlanRunner
from supervisor.plans.starting import with_plan
from supervisor.process.environment import current_path, environment, masker_for
from supervisor.process.masking import Masker
from supervisor.reports.log import make_logger
from supervisor.store import transitions
from supervisor.store.daemons import daemon_is_up
from supervisor.store.database import Store
from supervisor.store.liveness import busy, holding
from supervisor.store.runs import unfinished_run


def start(
    store: Store,
    goal: Goal,
    goal_file: Path | None,
    worker: Worker,
    *,
    detach: bool,
    new: bool,
    overrides: Overrides | None = None,
) -> Run:
    first = first_state(goal, goal_file, current_path(), store.host, detached=detach)
    first = replace(first, overrides=masker_for(goal)(dict(overrides or {})))
    require_workable(goal, environment(first.path))
    pooling.require_pool(store, goal)
    log = make_logger(Masker(), worker.listener)
    if new:
        plan_of(goal)  # a plan that cannot be read must not cost the run that it would replace
    if last := _unfinished(store, goal_file):
        if not new:
            return _continue(store, last, goal, worker, detach=detach)
        control.cancel(store, last)
        log.info("run_replaced", run_id=last.id, was=last.status)
    first = with_plan(on_branch(store, first))
    return queue_and_work(store, first.run, lambda: submit(store, first), worker, detach=detach)


def first_briefing(goal: Goal) -> str:
    return briefing_text(first_state(goal, None, current_path(), host=""), masker_for(goal))


def submit(store: Store, state: RunState) -> Run:
    state = with_plan(with_uncommitted_work(on_branch(store, state)))
    state = pooling.hand_over(store, state) if state.run.pool else state
    return transitions.create(store, state.run, storage.changed_rows(state))


def queue_and_work(store: Store, run: Run, queue: Callable[[], Run], worker: Worker, *, detach: bool) -> Run:
    """Here, the workspace is taken before `queue` changes anything, so a refusal leaves all as it was."""
    if detach:
        return queue()
    if run.pool:
        return pooling.queue_and_follow(store, run, queue, worker)
    with holding(store, run.workspace, run.id) as lock:
        run = queue()
        try:
            return PlanRunner(store, worker).work(run.id, lock)
        except StorageError as error:
            raise StorageLostError(
                f"{error}\nRun {run.id} has stopped, and all that it had stored is kept.", run
            ) from error


def _unfinished(store: Store, goal_file: Path | None) -> Run | None:
    if not (goal_file and (run := unfinished_run(store, str(goal_file)))):
        return None
    if run.pid:
        raise busy(run)
    if run.detached and run.status in FOR_THE_DAEMON and daemon_is_up(store, run.worked_by):
        raise busy(run, "the daemon will take it up in its turn")
    return run


def _continue(store: Store, run: Run, goal: Goal, worker: Worker, *, detach: bool) -> Run:
    """An escalated run is left as it is: only an answer moves it."""
    log, state = make_logger(Masker(), worker.listener, run_id=run.id), storage.load(store, run)
    if file := _what_changed(state, goal):
        changed = f"{file} has changed since run {run.id} began, and that run is {run.status}."
        if run.status is not Status.ESCALATED:
            raise GoalChangedError(changed, run)
        log.warning("goal_changed", reason=changed)
    if run.status is Status.ESCALATED:
        return run
    log.info("run_continued", was=run.status)
    return queue_and_work(store, run, lambda: resuming.carry_on(store, state, detach=detach), worker, detach=detach)


def _what_changed(state: RunState, new: Goal) -> str | None:
    """The file's name."""
    old, goal_file = state.goal, Path(state.run.goal_file or "")
    new = new.model_copy(update={"unwritten": old.unwritten})
    if old == new:
        return new.plan.file.name if new.plan and new.plan.file and has_changed(state.tasks, new) else None
    only_the_text = old.model_copy(update={"goal": new.goal}) == new
    return ((only_the_text and included_file(goal_file)) or goal_file).name
