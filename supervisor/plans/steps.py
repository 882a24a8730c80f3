"""The steps of a run whose work its children do. Each is safe to repeat, and knows the children only by id."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from supervisor.engine import answers, at_rest, loop, stopping, storage
from supervisor.engine.driver import Transition
from supervisor.engine.judging import benches, examine, with_every_check
from supervisor.engine.loop import Findings
from supervisor.engine.open_run import OpenRun
from supervisor.engine.reviewing import reviewed
from supervisor.engine.state import RunState
from supervisor.git.committing import Tip, commit_tree
from supervisor.judge.checking import Case, run_checks
from supervisor.judge.commands import StoppedError
from supervisor.judge.results import CheckHistory
from supervisor.judge.review import NoVerdictYetError
from supervisor.judge.verdict import Verdict, about_flaky
from supervisor.ledger.breaker import check_caps
from supervisor.model.run import Status
from supervisor.model.task import Task, TaskStatus
from supervisor.plans import machine
from supervisor.plans.assignment import assignment_of
from supervisor.plans.branch import (
    come_to_rest,
    follow_the_branch,
    land,
    proofs_at,
    save_worktree,
    tasks_now,
    tip_of,
    with_plan_filed,
)
from supervisor.plans.children import child_goal, child_state
from supervisor.plans.definition import plan_of
from supervisor.plans.machine import Land, Pick, Rest, Start
from supervisor.store import family
from supervisor.store.records import read_guidance
from supervisor.store.runs import find_run

LONGEST_STEP = 10
"""Seconds for which a step watches its children before it returns with no news."""


class Crew(Protocol):
    """Whoever works the children: threads of this process, or a daemon."""

    def start(self, child: RunState) -> None: ...

    def go_on_with(self, child: RunState, parent: RunState) -> None: ...

    def wait(self) -> None:
        """Until a child may have come to rest, and for a moment at most."""

    def is_wanted(self, opened: OpenRun) -> bool:
        """Whether a person has asked something of the plan."""


# Opening


def open_plan(opened: OpenRun) -> None:
    """When the plan begins, and after a person has had it."""
    state = opened.state
    assert state.plan
    assert state.branch
    if not state.plan.in_force:
        _put_in_force(opened)
    if not state.goal.plan:
        opened.apply(machine.race_opened, examine(opened))
        return
    if opened.replica and not any(task.commit for task in state.tasks):
        opened.replica.move(state.branch.name, None, state.branch.base)  # unless it is there already
    tip = with_plan_filed(opened, tip_of(opened))
    # Each task is held to all the checks, so what even a `final` one shows before it must be known.
    each = [check.model_copy(update={"final": False, "no_worse": True}) for check in opened.goal.checks if check.run]
    goal = opened.goal.model_copy(update={"check": tuple(each)})
    case = Case(goal, opened.place.checkpoints, opened.log, tip.tree, tip.tree, tip.tree)
    history = {} if state.loop.accepted else run_checks(case, benches(opened, goal, tip.commit, [tip.tree]))[1]
    opened.apply(machine.opened, history, tip.commit)


def _put_in_force(opened: OpenRun) -> None:
    state, store = opened.state, opened.store
    tasks = {task.key: task for task in state.tasks}
    if state.plan and any(task.child for task in state.tasks):  # those of the first reading were told at the start
        for remark in state.plan.remarks:
            opened.log.warning("not_worked", reason=remark)
    for run in family.unfinished_children(store, state.run.id):
        if not (task := tasks.get(run.task_key or "")):
            stopping.stop(store, run, Status.CANCELLED)
        elif not run.pid:
            _reassign(opened, storage.load(store, run), task)


def _reassign(opened: OpenRun, child: RunState, task: Task) -> None:
    """A task that was reworded, or given another agent or check, has had its answer."""
    goal = child_goal(opened.state, task, proofs_at(opened, tip_of(opened)) if task.mends else ())
    assignment = assignment_of(opened.state, task, _guidance(opened))
    new_tests = bool(assignment and child.assignment and assignment.acceptance != child.assignment.acceptance)
    child = at_rest.apply(opened.store, child, answers.reassigned, assignment)
    if goal != child.goal or new_tests:
        plan = plan_of(goal) if goal.race != child.goal.race or (new_tests and child.has_tasks) else None
        answer = answers.Resumed(None, child.path, at_rest.answered(opened.store, child.run), for_parent=True)
        at_rest.apply(opened.store, child, answers.resumed, replace(answer, reloaded=goal, agent=goal.agent, plan=plan))


# Dispatching


def dispatch(crew: Crew, opened: OpenRun) -> Transition | None:
    """Make the plan's next move, or else watch until there is one."""
    if opened.state.loop.accepted:
        _stop_children(crew, opened, Status.CANCELLED)
    deadline = time.monotonic() + LONGEST_STEP
    while True:
        tasks, before = tasks_now(opened), opened.state.tasks
        # In this order: a task may have left its place for a request or a spend that the plan has not yet polled.
        if opened.stop_wanted(fresh=True):
            raise StoppedError
        state = replace(opened.state, tasks=tasks)
        move = machine.next_move(state, opened.clock.now(), may_spend=_may_spend(opened, state))
        if (
            _log_news(opened, before, tasks)
            or not isinstance(move, machine.Watch)
            or move.until
            or time.monotonic() > deadline
            or crew.is_wanted(opened)
        ):
            opened.apply(machine.dispatched, tasks, move if isinstance(move, machine.Watch) else None)
            return _make(crew, opened, move)
        crew.wait()


def _make(crew: Crew, opened: OpenRun, move: Start | Land | Pick | Rest | machine.Watch) -> Transition | None:
    state = opened.state
    assert state.branch
    has_branch = state.goal.plan and not isinstance(move, machine.Watch)
    tip = tip_of(opened) if has_branch else Tip(state.branch.base, state.trees.base or "")
    match move:
        case _ if has_branch and tip.commit != state.branch.head:
            follow_the_branch(opened, tip)
        case Start(tasks):
            _launch(crew, opened, tip, tasks)
        case Land(task):
            land(opened, tip, task)
        case Pick(task):
            _end_race(crew, opened, task)
        case Rest():
            return opened.apply(machine.rested, come_to_rest(opened, tip) if has_branch else None)
        case _:
            stopping.settle_orphans(opened.store)
            opened.show()
    return None


def _may_spend(opened: OpenRun, state: RunState) -> bool:
    if not (check_caps(state.totals, state.breaker).escalate or opened.held_by_parent()):
        return True
    # Those at work halt by themselves. One that waits for its provider would hold the page back for hours.
    for task in state.tasks:
        if task.child and task.child.status == Status.WAITING:
            stopping.stop(opened.store, find_run(opened.store, task.child.id), Status.PAUSED, by_parent=True)
    return False


def _launch(crew: Crew, opened: OpenRun, tip: Tip, due: Sequence[Task]) -> None:
    store, state = opened.store, opened.state
    # While tasks work, the branch is held, or an agent could switch to it and commit there what nothing has checked.
    if state.goal.plan and state.branch and not tip.checked_out_in:
        save_worktree(opened)
        opened.worktree.attach(state.branch.name)
    taken = {task.child.workspace for task in state.tasks if task.child and task.child.status != Status.SUCCEEDED}
    for task in due:
        opened.log.info("task_started", task=task.id, title=task.title)
        if task.run_id:
            crew.go_on_with(storage.load(store, find_run(store, task.run_id)), state)
        else:
            goal = child_goal(state, task, proofs_at(opened, tip) if task.mends else ())
            child = child_state(store.home, state, task, goal, tip, _guidance(opened), taken)
            taken.add(child.run.workspace)
            crew.start(child)
    opened.apply(machine.dispatched, tasks_now(opened))
    opened.show()


def judge_tip(opened: OpenRun) -> None:
    """Each task was held to the tests and the protected files, so the result has only to pass outright."""
    state, goal, trees = opened.state, opened.goal, opened.place.checkpoints
    first, tree = state.trees.first or "", state.trees.latest or tip_of(opened).tree
    found = Findings(
        Verdict(), tree, tree, history=state.checks, all_files=state.files_changed, by_kind=state.run.files
    )
    if not state.loop.accepted:
        proofs = proofs_at(opened, Tip(state.run.commit or opened.worktree.branch.base, tree))
        # Each task has had to show that it makes nothing worse, so only a failure at the tip itself is new.
        history = {check.name or "": CheckHistory(last_passed=True) for check in proofs} | {
            name: replace(state.checks.get(name, CheckHistory()), last_passed=False, last_failed=None)
            for name in (check.name or "" for check in goal.checks)
        }
        whole = goal.model_copy(update={"check": (*goal.checks, *proofs)})
        case = Case(whole, trees, opened.log, tree, first, first, history=history, in_iteration=True)
        results = run_checks(case, benches(opened, goal, state.run.commit or opened.worktree.branch.base, [first]))[0]
        goal = whole if any(result.passed is False for result in results) else goal  # else a page need not list them
        notes = about_flaky(test for past in state.checks.values() for test in past.flaky)
        found = replace(found, verdict=Verdict(tuple(results), notes=notes))
        try:
            found = with_every_check(goal, found if found.verdict.passed is False else reviewed(opened, found))
        except NoVerdictYetError as error:
            opened.apply(loop.unreviewed, error.reply)
            return
    opened.apply(machine.tip_judged, found)


def _end_race(crew: Crew, opened: OpenRun, winner: Task) -> None:
    _stop_children(crew, opened, Status.CANCELLED)
    won, worktree = storage.load(opened.store, find_run(opened.store, winner.run_id or "")), opened.worktree
    opened.branches.obtain(won.run.id)
    base = worktree.branch.base
    carried = commit_tree(worktree.outside, won.run.commit or base, base, "The winner's work")
    opened.log.info("race_won", agent=won.run.agent, child_id=won.run.id)
    opened.apply(machine.picked, tasks_now(opened), winner.key, won, carried)


def stop_tasks(crew: Crew, opened: OpenRun) -> Transition:
    """A signal to end the process reaches its children by itself, and leaves other processes' to go on."""
    status = opened.stop_wanted() or opened.held_by_parent() or Status.INTERRUPTED
    if status is not Status.INTERRUPTED:
        _stop_children(crew, opened, status)
    return opened.apply(machine.tasks_stopped, tasks_now(opened), status)


def _stop_children(crew: Crew, opened: OpenRun, status: Status) -> None:
    stopping.stop_children(opened.store, opened.state.run, status)
    deadline = time.monotonic() + LONGEST_STEP
    while any(run.pid for run in family.unfinished_children(opened.store, opened.state.run.id)):
        if time.monotonic() > deadline:  # the request stands, and the child's owner will meet it
            return
        crew.wait()
    # One of them may have escalated or paused just before the request reached it.
    stopping.stop_children(opened.store, opened.state.run, status)


def _guidance(opened: OpenRun) -> list[str]:
    run = opened.state.run
    return opened.read(lambda store: read_guidance(store, run.id, 0, run.last_guidance)) if run.last_guidance else []


def _log_news(opened: OpenRun, before: Sequence[Task], now: Sequence[Task]) -> bool:
    news = [new for old, new in zip(before, now, strict=True) if old.status is not new.status]
    for task in news:
        if task.child and task.status in (TaskStatus.LANDED, TaskStatus.PARKED, TaskStatus.DROPPED):
            about = {"commit": task.commit and task.commit[:8], "reason": task.child.reason or None}
            grade = task.evidence and task.evidence["grade"]
            opened.log.info(
                f"task_{task.status}", task=task.id, title=task.title, child_id=task.run_id, **about, grade=grade
            )
    return bool(news)
