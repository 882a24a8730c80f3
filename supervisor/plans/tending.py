"""The steps of a run whose work its children do. Each is short and safe to repeat, and knows the runs only by id."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Protocol

from supervisor.engine import branch_steps, events, outside, stopping, storage
from supervisor.engine.open_run import OpenRun
from supervisor.engine.state import RunState
from supervisor.errors import SetupError
from supervisor.git.committing import size_of_change
from supervisor.judge.commands import StoppedError
from supervisor.ledger.breaker import check_caps
from supervisor.model.run import Status
from supervisor.model.task import SETTLED, Task, TaskStatus, with_consequences
from supervisor.plans import landing
from supervisor.plans.children import assignment_of, child_goal, child_state
from supervisor.plans.definition import plan_of
from supervisor.plans.files import parse_plan, ticked
from supervisor.plans.schedule import next_tasks, parked_in_a_row
from supervisor.store import family
from supervisor.store.records import read_attempts, read_guidance
from supervisor.store.runs import find_run
from supervisor.store.tasks import refreshed

LONGEST_STEP = 10
"""Seconds for which a step watches its children before it returns with no news."""
SHORTEST_WAIT = timedelta(seconds=10)
"""A plan whose tasks all wait for longer than this waits too, and uses none of its time budget."""


class Crew(Protocol):
    """Whoever works the children: threads of this process, or a daemon."""

    def start(self, child: RunState) -> None: ...

    def go_on_with(self, child: RunState, parent: RunState) -> None: ...

    def wait(self) -> None:
        """Until a child may have come to rest, and for a moment at most."""


def tend(crew: Crew, opened: OpenRun) -> events.Event:
    """Start the tasks whose turn has come, or else watch for one to come to rest."""
    assert opened.state.plan
    if not opened.state.plan.in_force:
        return _put_in_force(opened)
    if opened.state.position.accepted:
        _stop_children(crew, opened, Status.CANCELLED)
    # While tasks work, the branch is held, or an agent could switch to it and commit there what nothing has checked.
    worktree = branch_steps.worktree_of(opened)
    if not worktree.outside.checkout_of(worktree.branch.name):
        worktree.hold_branch()
    deadline = time.monotonic() + LONGEST_STEP
    while not opened.stop_wanted():
        state = replace(opened.state, tasks=_refreshed(opened, opened.state.tasks))
        running = [task for task in state.tasks if task.status is TaskStatus.RUNNING]
        if winner := _winner(opened, state.tasks):
            return _end_race(crew, opened, winner)
        if due := _due(opened, state):
            _log_news(opened, state.tasks)
            _launch(crew, opened, state, due)
            return events.Tended(_refreshed(opened, state.tasks))
        if _log_news(opened, state.tasks):
            return events.Tended(state.tasks)
        if not running:
            return _come_to_rest(opened)
        if waiting := _all_waiting(opened, running):
            return events.Tended(state.tasks, waiting.child)
        if time.monotonic() > deadline:
            stopping.settle_orphans(opened.store)
            return events.Tended(state.tasks)
        crew.wait()
    raise StoppedError


def stop_tasks(crew: Crew, opened: OpenRun) -> events.TasksStopped:
    """A signal to end the process reaches its children by itself, and leaves other processes' to go on."""
    status = opened.stop_wanted() or opened.held_by_parent() or Status.INTERRUPTED
    if status is not Status.INTERRUPTED:
        _stop_children(crew, opened, status)
    return events.TasksStopped(status, _refreshed(opened, opened.state.tasks))


def _stop_children(crew: Crew, opened: OpenRun, status: Status) -> None:
    stopping.stop_children(opened.store, opened.state.run, status)
    deadline = time.monotonic() + LONGEST_STEP
    while any(run.pid for run in family.unfinished_children(opened.store, opened.state.run.id)):
        if time.monotonic() > deadline:  # the request stands, and the child's owner will meet it
            return
        crew.wait()
    # One of them may have escalated or paused just before the request reached it.
    stopping.stop_children(opened.store, opened.state.run, status)


def _refreshed(opened: OpenRun, tasks: Sequence[Task]) -> tuple[Task, ...]:
    return opened.read(lambda store: refreshed(store, opened.state.run, tasks))


def _due(opened: OpenRun, state: RunState) -> list[Task]:
    if check_caps(state.totals, state.breaker).escalate or opened.held_by_parent():
        # Those at work halt by themselves. One that waits for its provider would hold the page back for hours.
        for task in state.tasks:
            if task.child and task.child.status == Status.WAITING:
                stopping.stop(opened.store, find_run(opened.store, task.child.id), Status.PAUSED, by_parent=True)
        return []
    if state.position.accepted:
        return []
    if not state.goal.plan:
        return [task for task in state.tasks if task.status is TaskStatus.TODO]
    due = next_tasks(state.tasks, state.goal.parallel, state.run.agent)
    stuck = due and parked_in_a_row(state.tasks, state.position.answered_at)
    return [task for task in due if task.child or not stuck]


def _launch(crew: Crew, opened: OpenRun, state: RunState, due: Sequence[Task]) -> None:
    store, worktree = opened.store, branch_steps.worktree_of(opened)
    base = landing.tip_of(opened, worktree.branch.name) if state.goal.plan else worktree.branch.base
    for task in due:
        if task.run_id:
            crew.go_on_with(storage.load(store, find_run(store, task.run_id)), state)
        else:
            crew.start(child_state(store.home, state, task, base, _guidance(opened)))
        opened.log.info("task_started", task=task.id, title=task.title)


def _guidance(opened: OpenRun) -> list[str]:
    run = opened.state.run
    return opened.read(lambda store: read_guidance(store, run.id, 0, run.last_guidance)) if run.last_guidance else []


def _log_news(opened: OpenRun, tasks: Sequence[Task]) -> bool:
    news = [new for old, new in zip(opened.state.tasks, tasks, strict=True) if old.status is not new.status]
    for task in news:
        if task.child and task.status in (TaskStatus.LANDED, TaskStatus.PARKED, TaskStatus.DROPPED):
            about = {"commit": task.commit and task.commit[:8], "reason": task.child.reason or None}
            opened.log.info(f"task_{task.status}", task=task.id, title=task.title, child_id=task.run_id, **about)
    return bool(news)


def _all_waiting(opened: OpenRun, running: Sequence[Task]) -> Task | None:
    """The first to go on."""
    soon = opened.clock.now() + SHORTEST_WAIT
    untils = [task.child.waiting_until for task in running if task.child and task.child.status == Status.WAITING]
    times = [until for until in untils if until and until > soon]
    return running[times.index(min(times))] if len(times) == len(running) else None


def _come_to_rest(opened: OpenRun) -> events.TasksRested:
    """Bring the plan's own worktree up to date, for its diff and its last check, and deliver what has landed."""
    state, worktree = opened.state, branch_steps.worktree_of(opened)
    if not state.goal.plan:
        return events.TasksRested()
    tip, base = _check_out_tip(opened), worktree.branch.base
    rested = events.TasksRested(tip, size_of_change(worktree.git, base, tip), opened.workspace.checkpoints.take())
    rested = replace(rested, too_many_parked=bool(next_tasks(state.tasks, 1)))
    is_over = state.position.accepted or all(task.status in SETTLED for task in with_consequences(state.tasks))
    if is_over or not state.goal.deliver or not any(task.commit for task in state.tasks):
        return rested
    try:
        so_far = replace(state, run=replace(state.run, commit=tip, change=rested.change))
        return replace(rested, pull_request=branch_steps.deliver_as(opened, so_far, draft=True).pull_request)
    except SetupError as error:  # the page about the tasks is still due
        if opened.stop_wanted():
            raise
        return replace(rested, undelivered=opened.mask(str(error)))


def _check_out_tip(opened: OpenRun) -> str:
    """Detached, so that a person can check the branch out while the plan is at rest."""
    worktree = branch_steps.worktree_of(opened)
    tip = landing.tip_of(opened, worktree.branch.name)
    if opened.replica:
        worktree.point_at(tip)
    worktree.check_out(tip)
    return tip


def _put_in_force(opened: OpenRun) -> events.PlanInForce:
    """When the plan begins, and after a person has changed it."""
    state, store = opened.state, opened.store
    start = state.checkpoints.start or opened.workspace.checkpoints.take()
    tasks = {task.key: task for task in state.tasks}
    if state.plan and any(task.child for task in state.tasks):  # those of the first reading were told at the start
        for remark in state.plan.remarks:
            opened.log.warning("not_worked", reason=remark)
    for run in family.unfinished_children(store, state.run.id):
        if not (task := tasks.get(run.task_key or "")):
            stopping.stop(store, run, Status.CANCELLED)
        elif not run.pid:
            _reassign(opened, storage.load(store, run), task)
    if state.goal.plan and state.branch:
        if opened.replica and not any(task.commit for task in state.tasks):
            opened.replica.move(state.branch.name, None, state.branch.base)  # unless it is there already
        _file_plan(opened)
    return events.PlanInForce(start)


def _reassign(opened: OpenRun, child: RunState, task: Task) -> None:
    """A task that was reworded, or given another agent or check, has had its answer."""
    goal, assignment = child_goal(opened.state, task), assignment_of(opened.state, task, _guidance(opened))
    child = outside.apply(opened.store, child, events.Reassigned(assignment))
    if goal != child.goal:
        plan = plan_of(goal) if goal.race != child.goal.race else None
        resumed = events.Resumed(None, child.path, outside.answered(opened.store, child.run), for_parent=True)
        outside.apply(opened.store, child, replace(resumed, reloaded=goal, agent=goal.agent, plan=plan))


def _file_plan(opened: OpenRun) -> None:
    """Commit the plan's file as it was read, if the branch has it otherwise, so that a tick changes nothing else."""
    plan, worktree = opened.state.plan, branch_steps.worktree_of(opened)
    git, tip = worktree.git, _check_out_tip(opened)
    if not (plan and plan.file and plan.blob) or plan.blob == plan.filed_blob:
        return
    file = worktree.path / plan.file
    git("update-index", "--add", "--cacheinfo", "100644", plan.blob, plan.file)
    git("checkout-index", "--force", "--", plan.file)
    landed = {task.id for task in opened.state.tasks if task.status is TaskStatus.LANDED}
    file.write_bytes(ticked(data := file.read_bytes(), parse_plan(data, file, plan.tag), landed))
    git("update-index", "--", plan.file)
    if git("write-tree") != git.tree_of(tip):
        git("commit", "--quiet", "--no-verify", "--file=-", stdin=f"Record the plan in {plan.file}")
        if not landing.move_branch(opened, worktree.branch.name, tip, git("rev-parse", "HEAD")):
            _file_plan(opened)


def _winner(opened: OpenRun, tasks: Sequence[Task]) -> Task | None:
    """Of a race."""
    goal = opened.state.goal
    finished = {} if goal.plan else {task.child: task for task in tasks if task.child and task.status == "landed"}
    if not finished:
        return None
    in_order = sorted(finished, key=lambda child: child.updated_at)
    if not (score := next((check.score for check in goal.checks if check.score), None)):
        return finished[in_order[0]]
    if any(task.status is TaskStatus.RUNNING for task in tasks) or _due(
        opened, replace(opened.state, tasks=tuple(tasks))
    ):
        return None

    def merit(run_id: str, iterations: int) -> float:
        last = read_attempts(opened.store, run_id, iterations)
        found = last[-1].body.get("score") if last else None
        return float("-inf") if found is None else found if score.better == "higher" else -found

    return finished[max(in_order, key=lambda child: merit(child.id, child.iterations))]


def _end_race(crew: Crew, opened: OpenRun, winner: Task) -> events.RaceWon:
    """The race takes the winner's work, and with it its agent, in case there is more to do."""
    _stop_children(crew, opened, Status.CANCELLED)
    worktree = branch_steps.worktree_of(opened)
    won, base = storage.load(opened.store, find_run(opened.store, winner.run_id or "")), worktree.branch.base
    if opened.replica and won.run.commit:
        opened.replica.obtain(won.run.commit)
    carried = landing.set_aside(worktree.git, worktree.git.tree_of(won.run.commit or base), base)
    accepted = bool(won.goal.checks) and not won.run.verified
    opened.log.info("race_won", agent=won.run.agent, child_id=won.run.id)
    return events.RaceWon(
        _refreshed(opened, opened.state.tasks),
        carried,
        won.agent,
        won.run.result,
        accepted,
        won.merging.changes_accepted,
    )
