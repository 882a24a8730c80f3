"""A plan's branch: landing tasks on it, following whoever else has moved it, and letting it go.

A plan is a serial merge queue, and its branch's only writer. The branch moves only from the very commit that a task
was checked on.
"""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from supervisor.engine import at_rest, branch_steps, landing, stopping, storage
from supervisor.engine.delivery import deliver_as
from supervisor.engine.driver import Conditions, Transition
from supervisor.engine.judging import benches
from supervisor.engine.landing import Returned
from supervisor.engine.open_run import OpenRun
from supervisor.engine.places import plan_file_of
from supervisor.engine.state import Advancing, Met, RunState, with_run
from supervisor.errors import ConflictError, SetupError
from supervisor.git.committing import Tip, commit_tree, require_movable, size_of_change
from supervisor.git.reverting import standing_commits
from supervisor.git.trees import Trees
from supervisor.goal.checks import Check
from supervisor.judge import leniency
from supervisor.judge.checking import Ask, rerun_alone
from supervisor.judge.results import CheckHistory
from supervisor.judge.verdict import Verdict, about_flaky
from supervisor.model.run import ENDED, Status, WaitingFor
from supervisor.model.task import Task, TaskStatus
from supervisor.plans import machine
from supervisor.plans.children import proving_checks
from supervisor.plans.files import parse_plan, tick, ticked
from supervisor.plans.machine import SoFar
from supervisor.store import transitions
from supervisor.store.runs import find_run
from supervisor.store.tasks import refreshed
from supervisor.store.tasks import standing as standing_tasks


def tip_of(opened: OpenRun) -> Tip:
    name = opened.worktree.branch.name
    if not (tip := opened.branches.tip(name)):
        last = opened.state.run.commit or opened.worktree.branch.base
        raise SetupError(f"The plan's branch is gone. Make it again: git branch {shlex.quote(name)} {last[:12]}")
    return tip


def tasks_now(opened: OpenRun) -> tuple[Task, ...]:
    return opened.read(lambda store: refreshed(store, opened.state.run, opened.state.tasks))


def with_tick(opened: OpenRun, task: RunState, tree: str) -> str:
    """It is made before the check, so that the tree that lands is the tree that was checked."""
    trees, assignment = opened.place.checkpoints, task.assignment
    for path in plan_file_of(task) if task.is_task else ():
        if assignment and (data := trees.read(tree, path)):
            marked = tick(data, Path(path), assignment.tag, assignment.task_id, assignment.title)
            return trees.with_files(tree, {path: marked}) if marked != data else tree
    return tree


def with_plan_filed(opened: OpenRun, tip: Tip) -> Tip:
    """Commit the plan's file as it was read, if the branch has it otherwise, so that a tick changes nothing else."""
    state, plan, git = opened.state, opened.state.plan, opened.worktree.outside
    if not (plan and plan.file and plan.blob and state.branch) or plan.blob == plan.filed_blob:
        return tip
    data = git.raw("cat-file", "blob", plan.blob)
    landed = {task.id for task in state.tasks if task.status is TaskStatus.LANDED}
    data = ticked(data, parse_plan(data, Path(plan.file), plan.tag), landed) if landed else data
    tree = Trees(git).with_files(tip.tree, {plan.file: data})
    if tree == tip.tree:
        return tip
    require_movable(state.branch.name, tip, state.branch)
    made = commit_tree(git, tree, tip.commit, f"Record the plan in {plan.file}\n", signed=opened.commit_settings.signed)
    moved = opened.branches.move(state.branch.name, tip.commit, made)
    return Tip(made, tree) if moved else with_plan_filed(opened, tip_of(opened))


def land(opened: OpenRun, tip: Tip, task: Task) -> None:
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


def follow_the_branch(opened: OpenRun, tip: Tip) -> None:
    undone = undone_at(opened, tip)
    for task in (task for task in opened.state.tasks if task.key in undone and task.status is TaskStatus.LANDED):
        opened.log.info("task_dropped", task=task.id, title=task.title, reason="its commit is no longer on the branch")
    gone = {task.id for task in opened.state.tasks if task.key in undone}
    for task in opened.state.tasks:  # one that has begun on their work could never go on
        if task.child and task.child.status not in ENDED and gone.intersection(task.after):
            stopping.stop(opened.store, find_run(opened.store, task.child.id), Status.CANCELLED)
    opened.apply(machine.followed, tasks_now(opened), tip.commit, undone)


def undone_at(opened: OpenRun, tip: Tip) -> list[str]:
    """The keys of the tasks that are out of the plan at this tip. A run whose commit was made anew learns its id."""
    state, store, undone = opened.state, opened.store, []
    assert state.plan
    standing = standing_at(opened, tip)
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


def standing_at(opened: OpenRun, tip: Tip) -> dict[str, str]:
    return standing_commits(opened.worktree.outside, opened.worktree.branch.base, tip.commit, lists_of(opened))


def lists_of(opened: OpenRun) -> list[str]:
    """The plan's file, whose ticks are no task's work."""
    return [plan.file] if (plan := opened.state.plan) and plan.file else []


def commit_among(standing: Mapping[str, str], task: Task) -> str | None:
    child = task.child
    return standing.get(child.commit) or standing.get(child.id) if child and child.commit else None


def so_far_at(opened: OpenRun, tip: Tip) -> SoFar:
    worktree, first = opened.worktree, opened.state.trees.first or tip.tree
    names = opened.mask(tuple(opened.place.checkpoints.changed(first, tip.tree)[:1000]))
    return SoFar(tip.commit, tip.tree, size_of_change(worktree.outside, worktree.branch.base, tip.commit), names)


def proofs_at(opened: OpenRun, tip: Tip) -> list[Check]:
    return proving_checks(opened.state, opened.worktree.outside, tip.commit)


def _failure_at(opened: OpenRun, tip: Tip) -> str:
    """A person may merge a plan that rests. Its own checks may fail there as they did before it, and no worse."""
    state, bench = opened.state, benches(opened, opened.goal, tip.commit, [tip.tree])
    shared = opened.goal.checks if state.goal.plan and state.goal.plan.check == "each" else ()
    lenient = [check.model_copy(update={"no_worse": True}) for check in shared if check.run]
    for check in (*lenient, *proofs_at(opened, tip)):
        history, raw = state.checks.get(check.name or "", CheckHistory()), bench.run(check, tip.tree, Ask.BASELINE)
        if not (leniency.counted(check, raw, history).passed or raw.confirmed):
            raw = rerun_alone(bench, check, tip.tree, raw)
        if not (result := leniency.counted(check, raw, history)).passed:
            return opened.mask(f"`{check.run}` fails on the plan's branch.\n{Verdict((result,)).failure}")
    return ""


def save_worktree(opened: OpenRun) -> None:
    """What a person has left there while the plan rested. At work its files are only out of date."""
    worktree = opened.worktree
    name = f"{worktree.branch.name}-unfinished-{opened.state.run.id}"
    if worktree.exists and not worktree.checked_out and worktree.save("Left in a plan's worktree", name):
        opened.log.warning("worktree_saved", reason=f"What was left in the plan's own worktree is on {name}.")


def come_to_rest(opened: OpenRun, tip: Tip) -> SoFar:
    """The worktree lets go of the branch, so that a person can check it out, and what has landed is delivered."""
    state, worktree = opened.state, opened.worktree
    save_worktree(opened)
    if opened.replica:
        worktree.attach(worktree.branch.name, tip.commit)
    worktree.put(tip.tree, tip.commit, staged=True, detached=True)
    so_far = so_far_at(opened, tip)
    if machine.is_over(state) or not any(task.commit for task in state.tasks):
        return so_far
    so_far = replace(so_far, failure=_failure_at(opened, tip))
    if not state.goal.deliver:
        return so_far
    try:
        address = deliver_as(opened, machine.with_what_has_landed(state, so_far), draft=True)
    except SetupError as error:  # the page about the tasks is still due
        if opened.stop_wanted():
            raise
        return replace(so_far, undelivered=opened.mask(str(error)))
    return replace(so_far, pull_request=address)
