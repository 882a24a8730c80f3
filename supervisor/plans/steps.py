"""The steps of a run whose work its children do. Each is safe to repeat, and knows the children only by id.

A plan is a serial merge queue, and its branch's only writer. The branch moves only from the very commit that a task
was checked on.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from supervisor.engine import answers, at_rest, branch_steps, landing, loop, stopping, storage
from supervisor.engine.delivery import deliver_as
from supervisor.engine.driver import Conditions, Transition
from supervisor.engine.judging import benches, examine, with_every_check
from supervisor.engine.landing import Returned
from supervisor.engine.loop import Findings
from supervisor.engine.open_run import OpenRun
from supervisor.engine.places import plan_file_of
from supervisor.engine.reviewing import reviewed
from supervisor.engine.state import Advancing, Met, RunState, with_run
from supervisor.errors import ConflictError, SetupError
from supervisor.git.committing import Tip, commit_tree, require_movable, size_of_change
from supervisor.git.reverting import standing_commits
from supervisor.git.trees import Trees
from supervisor.judge.commands import StoppedError
from supervisor.judge.judging import Case, run_checks
from supervisor.judge.results import CheckHistory
from supervisor.judge.review import NoVerdictYetError
from supervisor.judge.verdict import Verdict, about_flaky
from supervisor.ledger.breaker import check_caps
from supervisor.model.run import ENDED, Status, WaitingFor
from supervisor.model.task import Task, TaskStatus
from supervisor.plans import machine
from supervisor.plans.children import acceptance_checks, assignment_of, child_goal, child_state
from supervisor.plans.definition import plan_of
from supervisor.plans.files import parse_plan, tick, ticked
from supervisor.plans.machine import Land, Pick, Rest, SoFar, Start
from supervisor.store import family, transitions
from supervisor.store.records import read_guidance
from supervisor.store.runs import find_run
from supervisor.store.tasks import refreshed
from supervisor.store.tasks import standing as standing_tasks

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


def with_tick(opened: OpenRun, task: RunState, tree: str) -> str:
    """It is made before the check, so that the tree that lands is the tree that was checked."""
    trees, assignment = opened.place.checkpoints, task.assignment
    for path in plan_file_of(task) if task.is_task else ():
        if assignment and (data := trees.read(tree, path)):
            marked = tick(data, Path(path), assignment.tag, assignment.task_id, assignment.title)
            return trees.with_files(tree, {path: marked}) if marked != data else tree
    return tree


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
    tip = _with_plan_filed(opened, tip_of(opened))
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
    goal, assignment = child_goal(opened.state, task), assignment_of(opened.state, task, _guidance(opened))
    new_tests = bool(assignment and child.assignment and assignment.acceptance != child.assignment.acceptance)
    child = at_rest.apply(opened.store, child, answers.reassigned, assignment)
    if goal != child.goal or new_tests:
        plan = plan_of(goal) if goal.race != child.goal.race or (new_tests and child.has_tasks) else None
        answer = answers.Resumed(None, child.path, at_rest.answered(opened.store, child.run), for_parent=True)
        at_rest.apply(opened.store, child, answers.resumed, replace(answer, reloaded=goal, agent=goal.agent, plan=plan))


def _with_plan_filed(opened: OpenRun, tip: Tip) -> Tip:
    """Commit the plan's file as it was read, if the branch has it otherwise, so that a tick changes nothing else."""
    state, plan, git = opened.state, opened.state.plan, opened.worktree.outside
    if not (plan and plan.file and plan.blob and state.branch) or plan.blob == plan.filed_blob:
        return tip
    data, landed = (
        git.raw("cat-file", "blob", plan.blob),
        {task.id for task in state.tasks if task.status is TaskStatus.LANDED},
    )
    data = ticked(data, parse_plan(data, Path(plan.file), plan.tag), landed) if landed else data
    tree = Trees(git).with_files(tip.tree, {plan.file: data})
    if tree == tip.tree:
        return tip
    require_movable(state.branch.name, tip, state.branch)
    made = commit_tree(git, tree, tip.commit, f"Record the plan in {plan.file}\n", signed=opened.commit_settings.signed)
    return (
        Tip(made, tree)
        if opened.branches.move(state.branch.name, tip.commit, made)
        else _with_plan_filed(opened, tip_of(opened))
    )


# Dispatching


def dispatch(crew: Crew, opened: OpenRun) -> None:
    """Make the plan's next move, or else watch until there is one."""
    if opened.state.loop.accepted:
        _stop_children(crew, opened, Status.CANCELLED)
    deadline = time.monotonic() + LONGEST_STEP
    while not opened.stop_wanted():
        tasks, before = tasks_now(opened), opened.state.tasks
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
    raise StoppedError


def _make(crew: Crew, opened: OpenRun, move: Start | Land | Pick | Rest | machine.Watch) -> None:
    state = opened.state
    assert state.branch
    has_branch = state.goal.plan and not isinstance(move, machine.Watch)
    tip = tip_of(opened) if has_branch else Tip(state.branch.base, state.trees.base or "")
    match move:
        case _ if has_branch and tip.commit != state.branch.head:
            _follow_the_branch(opened, tip)
        case Start(tasks):
            _launch(crew, opened, tip, tasks)
        case Land(task):
            _land(opened, tip, task)
        case Pick(task):
            _end_race(crew, opened, task)
        case Rest():
            opened.apply(machine.rested, _come_to_rest(opened, tip) if has_branch else None)
        case _:
            stopping.settle_orphans(opened.store)
            opened.show()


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
        opened.worktree.attach(state.branch.name)
    taken = {task.child.workspace for task in state.tasks if task.child and task.child.status != Status.SUCCEEDED}
    for task in due:
        opened.log.info("task_started", task=task.id, title=task.title)
        if task.run_id:
            crew.go_on_with(storage.load(store, find_run(store, task.run_id)), state)
        else:
            child = child_state(store.home, state, task, tip, _guidance(opened), taken)
            taken.add(child.run.workspace)
            crew.start(child)
    opened.apply(machine.dispatched, tasks_now(opened))
    opened.show()


def _land(opened: OpenRun, tip: Tip, task: Task) -> None:
    store, branch = opened.store, opened.worktree.branch
    child, git = storage.load(store, find_run(store, task.run_id or "")), opened.worktree.outside
    if child.run.waiting_for != WaitingFor.LANDING or not isinstance(child.stage, Met):
        return None  # a person has just had it
    is_dropped = opened.state.plan and task.key in opened.state.plan.undone
    if is_dropped or any(other.id in task.after and other.status is TaskStatus.DROPPED for other in opened.state.tasks):
        stopping.stop(store, child.run, Status.CANCELLED)
        return None
    require_movable(branch.name, tip, branch)
    opened.branches.obtain(child.run.id)
    if child.run.commit and git.is_ancestor(child.run.commit, tip.commit):  # in format 0002, a task landed itself
        return _mark_landed(opened, child.run.id, child.run.commit, child.run.change)
    made = branch_steps.commit_onto(opened, child, tip, tip.commit, with_tick)
    try:
        if isinstance(made, Returned):
            at_rest.apply(store, child, _returned, made)
        elif made.id == tip.commit:
            _mark_landed(opened, child.run.id, None, None)
        else:
            notes = about_flaky(made.flaky)
            if notes or find_run(store, child.run.id).epoch != child.run.epoch:  # this fails if a person has had it
                at_rest.apply(
                    store, child, lambda state, _: Transition(with_run(state, notes=[*state.run.notes, *notes]))
                )
            opened.apply(landing.committed, tip.commit, made.id, child.run.id)
    except ConflictError:
        if opened.state.run.epoch != find_run(store, opened.state.run.id).epoch:
            raise


def _returned(state: RunState, conditions: Conditions, why: Returned) -> Transition:
    """It has a place again as soon as the plan has one to give."""
    return landing.returned(replace(state, run=replace(state.run, announced_at=None)), conditions, why)


def advance(opened: OpenRun) -> None:
    phase, branch, git = opened.state.phase, opened.worktree.branch, opened.worktree.outside
    assert isinstance(phase, Advancing)
    own_branch = find_run(opened.store, phase.task_run or "").branch
    moved = opened.branches.move(
        branch.name, phase.old, phase.new, dropping=own_branch if own_branch != branch.name else None
    )
    if moved or git.is_ancestor(phase.new, tip_of(opened).commit):  # after a crash, it may be there already
        _mark_landed(opened, phase.task_run or "", phase.new, size_of_change(git, phase.old, phase.new))
        opened.apply(machine.advanced, phase.new)
    else:
        opened.apply(machine.advanced, None)


def _mark_landed(opened: OpenRun, run_id: str, commit: str | None, change: str | None) -> None:
    store, name = opened.store, opened.worktree.branch.name
    while (child := storage.load(store, find_run(store, run_id))).run.branch != name or child.run.status not in ENDED:
        try:
            child = at_rest.apply(store, child, landing.landed, name, commit, change)
        except ConflictError:
            continue
        if child.branch and not child.branch.place:
            branch_steps.put_away_at_rest(store, child)
        elif child.branch and not commit:
            opened.worktree.outside("update-ref", "-d", f"refs/heads/{child.branch.name}")
        return


def _follow_the_branch(opened: OpenRun, tip: Tip) -> None:
    undone = undone_at(opened, tip)
    for task in (task for task in opened.state.tasks if task.key in undone and task.status is TaskStatus.LANDED):
        opened.log.info("task_dropped", task=task.id, title=task.title, reason="its commit is no longer on the branch")
    opened.apply(machine.followed, tasks_now(opened), tip.commit, undone)


def undone_at(opened: OpenRun, tip: Tip) -> list[str]:
    """The keys of the tasks that are out of the plan at this tip. A run whose commit was made anew learns its id."""
    state, store, undone = opened.state, opened.store, []
    assert state.plan
    standing = standing_commits(opened.worktree.outside, opened.worktree.branch.base, tip.commit)
    for task in (task for task in state.tasks if task.status is TaskStatus.LANDED or task.key in state.plan.undone):
        if not (task.child and task.child.commit):
            undone += [task.key] if task.key in state.plan.undone else []
        elif not (commit := commit_among(standing, task)):
            undone.append(task.key)
        elif commit != task.child.commit:
            run = find_run(store, task.child.id)
            transitions.change(store, run, replace(run, commit=commit))
    opened.state = replace(state, tasks=standing_tasks(store, state.run, state.plan))
    return undone


def commit_among(standing: Mapping[str, str], task: Task) -> str | None:
    child = task.child
    return standing.get(child.commit) or standing.get(child.id) if child and child.commit else None


def so_far_at(opened: OpenRun, tip: Tip) -> SoFar:
    worktree, first = opened.worktree, opened.state.trees.first or tip.tree
    names = opened.mask(tuple(opened.place.checkpoints.changed(first, tip.tree)[:1000]))
    return SoFar(tip.commit, tip.tree, size_of_change(worktree.outside, worktree.branch.base, tip.commit), names)


def save_worktree(opened: OpenRun) -> None:
    worktree = opened.worktree
    worktree.save("Left in a plan's worktree", f"{worktree.branch.name}-unfinished-{opened.state.run.id}")


def _come_to_rest(opened: OpenRun, tip: Tip) -> SoFar:
    """The worktree lets go of the branch, so that a person can check it out, and what has landed is delivered."""
    state, worktree = opened.state, opened.worktree
    if not worktree.checked_out:
        save_worktree(opened)
    if opened.replica:
        worktree.attach(worktree.branch.name, tip.commit)
    worktree.put(tip.tree, tip.commit, staged=True, detached=True)
    so_far = so_far_at(opened, tip)
    if machine.is_over(state) or not state.goal.deliver or not any(task.commit for task in state.tasks):
        return so_far
    try:
        address = deliver_as(opened, machine.with_what_has_landed(state, so_far), draft=True)
    except SetupError as error:  # the page about the tasks is still due
        if opened.stop_wanted():
            raise
        return replace(so_far, undelivered=opened.mask(str(error)))
    return replace(so_far, pull_request=address)


def judge_tip(opened: OpenRun) -> None:
    """Each task was held to the tests and the protected files, so the result has only to pass outright."""
    state, goal, trees = opened.state, opened.goal, opened.place.checkpoints
    first, tree = state.trees.first or "", state.trees.latest or tip_of(opened).tree
    found = Findings(
        Verdict(), tree, tree, history=state.checks, all_files=state.files_changed, by_kind=state.run.files
    )
    if not state.loop.accepted:
        # Each task has had to show that it makes nothing worse, so only a failure at the tip itself is new.
        history = {check.name or "": CheckHistory(last_passed=True) for check in acceptance_checks(state)} | {
            name: replace(state.checks.get(name, CheckHistory()), last_passed=False, last_failed=None)
            for name in (check.name or "" for check in goal.checks)
        }
        whole = goal.model_copy(update={"check": (*goal.checks, *acceptance_checks(state))})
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


def tip_of(opened: OpenRun) -> Tip:
    name = opened.worktree.branch.name
    if not (tip := opened.branches.tip(name)):
        raise SetupError(f"The plan's branch {name} is gone. Make it again, at the commit that it had.")
    return tip


def tasks_now(opened: OpenRun) -> tuple[Task, ...]:
    return opened.read(lambda store: refreshed(store, opened.state.run, opened.state.tasks))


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
