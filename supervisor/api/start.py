"""The policy of starting: a new run, or going on with the one that a goal file has."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from supervisor.api import control, pools
from supervisor.api.goals import GoalSource, file_of, read_goal
from supervisor.api.preflight import Finding, require_workable, start_findings
from supervisor.engine import answers, at_rest, storage
from supervisor.engine.open_run import Worker
from supervisor.engine.secrets import masker_for, masker_of
from supervisor.engine.state import RunState
from supervisor.engine.steps import briefing_text
from supervisor.engine.storage import first_state
from supervisor.errors import ConflictError, GoalChangedError, StorageError, StorageLostError, SupervisorError
from supervisor.git.branches import choose_branch, uncommitted_work
from supervisor.git.command import Git
from supervisor.goal.branch import BranchSpec
from supervisor.goal.detect import in_repository
from supervisor.goal.load import Overrides, included_file
from supervisor.goal.model import Goal
from supervisor.model.home import worktrees_folder
from supervisor.model.run import FOR_THE_DAEMON, STOPPED, UNFINISHED, Run, Status
from supervisor.planner.steps import PlannerRunner
from supervisor.plans.definition import has_changed, plan_of, with_plan
from supervisor.process.environment import current_path, environment
from supervisor.process.masking import Masker
from supervisor.reports.log import make_logger
from supervisor.store import transitions
from supervisor.store.daemons import daemon_is_up
from supervisor.store.database import Store
from supervisor.store.liveness import busy, holding
from supervisor.store.runs import latest_run, revision_of, unfinished_run

Warn = Callable[[Finding], object]


def checked_goal(source: GoalSource, overrides: Overrides | None, warn: Warn | None, *, detach: bool) -> Goal:
    return checked(read_goal(source, overrides), file_of(source), warn, detach=detach)


def checked(goal: Goal, goal_file: Path | None, warn: Warn | None, *, detach: bool) -> Goal:
    """Raises if it could never work. Nothing has been changed yet, so `warn` may raise too."""
    require_workable(goal, environment(current_path()))
    if warn:
        for finding in start_findings(goal, goal_file, detach=detach):
            warn(finding)
    return goal


def first_of(
    store: Store, source: GoalSource, overrides: Overrides | None, warn: Warn | None, *, detach: bool
) -> RunState:
    """The state that a new run of this goal would have, before it is given a place to work."""
    goal = checked_goal(source, overrides, warn, detach=detach)
    pools.require_pool(store, goal)
    first = first_state(goal, file_of(source), current_path(), store.host, detached=detach)
    return replace(first, overrides=masker_for(goal)(dict(overrides or {})))


def start(store: Store, first: RunState, worker: Worker, *, detach: bool, new: bool) -> Run:
    goal = first.goal
    if goal.issues:
        raise SupervisorError(
            "This goal stands for the labelled issues. Hand it to the daemon with `supervisor schedules add`, "
            "or work one now with `supervisor start --issue N`."
        )
    log = make_logger(Masker(), worker.listener)
    if new:
        plan_of(goal)  # a plan that cannot be read must not cost the run that it would replace
    if last := first.run.goal_file and unfinished_run(store, first.run.goal_file):
        require_at_rest(store, last)
        if not new:
            return continue_run(store, last, goal, worker, detach=detach)
        control.cancel(store, last)
        log.info("run_replaced", run_id=last.id, was=last.status)
    elif not new and first.run.goal_file:
        done = latest_run(store, [Status.SUCCEEDED], goal_file=first.run.goal_file)
        if done and _unfinished_revision(store, done) and not _what_changed(storage.load(store, done), goal):
            require_no_revision(store, done, "or work the goal again with --new")
    first = with_plan(on_branch(store, first))
    return queue_and_work(store, first.run, lambda: submit(store, first), worker, detach=detach)


def first_briefing(goal: Goal) -> str:
    return briefing_text(first_state(goal, None, current_path(), host=""), masker_for(goal))


def submit(store: Store, state: RunState) -> Run:
    state = pools.hand_over(store, with_plan(_with_uncommitted_work(on_branch(store, state))))
    return transitions.create(store, state.run, storage.changed_rows(state))


def queue_and_work(store: Store, run: Run, queue: Callable[[], Run], worker: Worker, *, detach: bool) -> Run:
    """Here, the workspace is taken before `queue` changes anything, so a refusal leaves all as it was."""
    if detach:
        return queue()
    if run.pool:
        return pools.queue_and_follow(store, run, queue, worker)
    with holding(store, run.workspace, run.id) as lock:
        run = queue()
        try:
            return PlannerRunner(store, worker).work(run.id, lock)
        except StorageError as error:
            raise StorageLostError(
                f"{error}\nRun {run.id} has stopped, and all that it had stored is kept.", run
            ) from error


def require_at_rest(store: Store, run: Run) -> None:
    if run.pid:
        raise busy(run)
    if run.detached and run.status in FOR_THE_DAEMON and daemon_is_up(store, run.worked_by):
        raise busy(run, "the daemon will take it up in its turn")


def _unfinished_revision(store: Store, run: Run) -> Run | None:
    revision = revision_of(store, run) if run.branch else None
    return revision if revision and revision.status in UNFINISHED else None


def require_no_revision(store: Store, run: Run, otherwise: str) -> None:
    if revision := _unfinished_revision(store, run):
        stands = f"Run {revision.id} revises run {run.id} already, and is {revision.status}."
        way_on = f" Go on with `supervisor runs resume {revision.id}`, {otherwise}."
        raise ConflictError(stands + (way_on if revision.status in STOPPED else ""))


def continue_run(store: Store, run: Run, goal: Goal, worker: Worker, *, detach: bool) -> Run:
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
    # As it is: past a cap, it finishes its check and escalates.
    as_it_is = answers.Resumed(pid=None if detach else os.getpid(), path=path_with_ours(store, state))
    return queue_and_work(
        store, run, lambda: at_rest.apply(store, state, answers.resumed, as_it_is).run, worker, detach=detach
    )


def _what_changed(state: RunState, new: Goal) -> str | None:
    """The file's name."""
    old, goal_file = state.goal, Path(state.run.goal_file or "")
    if not old.unwritten:  # an older format did not record which keys were left out
        new = new.model_copy(update={"unwritten": ()})
    if old == new:
        return new.plan.file.name if new.plan and new.plan.file and has_changed(state.tasks, new) else None
    only_the_text = old.model_copy(update={"goal": new.goal}) == new
    return ((only_the_text and included_file(goal_file)) or goal_file).name


def path_with_ours(store: Store, state: RunState) -> str:
    """A program that was missing may have been installed in a folder that the run's PATH lacks."""
    ours = current_path().split(os.pathsep) if state.run.host == store.host else []
    return os.pathsep.join(dict.fromkeys([*state.path.split(os.pathsep), *ours]))


def on_branch(store: Store, first: RunState, *, inherited: bool = False) -> RunState:
    """A new run's first state, with the branch that its goal asks for. Raises `BranchError` with the remedy."""
    goal = first.goal
    if not goal.branch or first.branch:
        return first
    git = Git.at(goal.workspace, environment(first.path))
    branch = choose_branch(git, goal, first.run.id, worktrees_folder(store.home), inherited=inherited)
    workspace = branch.worktree / goal.workspace.relative_to(branch.repository)
    return replace(first, branch=branch, run=replace(first.run, workspace=str(workspace), branch=branch.name))


def on_branch_from(store: Store, first: RunState, name: str | None, start: str, *, inherited: bool = False) -> RunState:
    spec = (first.goal.branch or BranchSpec()).model_copy(update={"name": name, "start": start})
    return on_branch(store, replace(first, goal=first.goal.model_copy(update={"branch": spec})), inherited=inherited)


def _with_uncommitted_work(first: RunState) -> RunState:
    """A run in the user's own checkout notes what is theirs, to tell its agent."""
    if first.branch:
        return first
    folder, env = first.goal.workspace, environment(first.path)
    first = replace(first, first_commit=Git.at(folder, env).commit_of("HEAD") if in_repository(folder) else None)
    return replace(first, uncommitted=masker_of(first)(uncommitted_work(first.goal, first.run.goal_file, env)))
