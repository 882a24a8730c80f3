"""The effects of a run on a branch: making its worktree, committing, delivering, and putting the worktree away."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import TypeVar

from supervisor.engine import events, outside, storage
from supervisor.engine.executors import executor_of
from supervisor.engine.open_run import OpenRun
from supervisor.engine.state import Phase, RunState
from supervisor.errors import SetupError, SupervisorError
from supervisor.forge import delivery
from supervisor.forge.model import Request
from supervisor.git.committing import TRAILER, Refused, Rewritten, commit_tree, size_of_change
from supervisor.git.editable import require_worktree_tested
from supervisor.git.replica import Replica
from supervisor.git.worktree import Worktree
from supervisor.goal.branch import DeliverCommand
from supervisor.judge.commands import StoppedError, run_setup
from supervisor.model.run import Run
from supervisor.process.executor import Executor
from supervisor.reports.delivery import check_commands, commit_message, pull_request_text, title
from supervisor.store.database import Store

E = TypeVar("E")
StepFunction = Callable[[OpenRun], E]


def worktree_of(opened: OpenRun) -> Worktree:
    return storage.worktree_of(opened.store, opened.state, opened.executor, opened.stop_wanted)


def stoppable(step: StepFunction[E]) -> StepFunction[E]:
    """A command that was ended by a pause or a signal has not failed."""

    @wraps(step)
    def perform(opened: OpenRun) -> E:
        try:
            return step(opened)
        except SetupError:
            if opened.stop_wanted():
                raise StoppedError from None
            raise

    return perform


@stoppable
def set_up(opened: OpenRun) -> events.SetUp:
    """In a worktree, the files that the setup leaves behind are no part of the work."""
    if worktree := opened.state.branch and opened.goal.setup and worktree_of(opened):
        worktree.snapshot()
    run_setup(opened.executor, opened.goal, opened.stop_wanted)
    if worktree:
        worktree.note_furnishings()
    return events.SetUp()


def in_worktree(check: StepFunction[E]) -> StepFunction[E]:
    """The check gets all that `copy` and the setup made, and the files that it leaves are no part of the work."""

    @stoppable
    def perform(opened: OpenRun) -> E:
        if not opened.state.branch:
            return check(opened)
        worktree = worktree_of(opened)
        if worktree.has_lost_furnishings:
            _furnish_again(opened, worktree)
        tree = worktree.snapshot()
        event = check(opened)
        worktree.note_byproducts()
        if not isinstance(event, events.Checked):
            return event
        # After the check, since a runner such as uv makes the worktree's virtualenv only then.
        if _may_test_elsewhere(opened.state, event):
            require_worktree_tested(opened.executor, worktree.outside, check_commands(opened.state.progress))
        folder, byproducts = opened.workspace.path, worktree.byproducts
        work = tuple(name for name in event.all_files if folder / name not in byproducts)
        return replace(event, tree=tree, all_files=work)

    return perform


def _furnish_again(opened: OpenRun, worktree: Worktree) -> None:
    opened.log.info("setting_up_again", reason="files that `copy` or the setup made are gone")
    goal = opened.state.goal
    worktree.snapshot()
    worktree.copy_in(goal.workspace, goal.branch.copied if goal.branch else ())
    run_setup(opened.executor, opened.goal, opened.stop_wanted)
    worktree.note_furnishings()


def _may_test_elsewhere(state: RunState, checked: events.Checked) -> bool:
    if state.merging.rebased and state.phase is Phase.FIRST_CHECK and not state.goal.setup:
        return False  # only tracked files have changed since it was last asked, and other tasks wait for this one
    return bool(checked.verdict.passed or not state.checkpoints.start)


@stoppable
def make_worktree(opened: OpenRun) -> events.WorktreeMade:
    goal, worktree = opened.state.goal, worktree_of(opened)
    worktree.make(goal.workspace, goal.branch.copied if goal.branch else ())
    opened.log.info("worktree_made", branch=worktree.branch.name, base=worktree.branch.base[:12])
    return events.WorktreeMade()


@stoppable
def commit(opened: OpenRun) -> events.Committed | events.CommitRefused | events.FilesRewritten:
    tree = verified_tree(worktree_of(opened))
    return commit_files(opened, tree) if tree else events.FilesRewritten()


def verified_tree(worktree: Worktree) -> str | None:
    """None if the files must be checked again."""
    branch, present = worktree.branch, worktree.snapshot()
    # A check that formats the files gets to pass on the result. One that always changes them has its changes undone.
    return None if branch.tree and present != branch.tree and not branch.rechecks else branch.tree or present


def commit_files(opened: OpenRun, tree: str) -> events.Committed | events.CommitRefused | events.FilesRewritten:
    state, worktree = opened.state, worktree_of(opened)
    branch = worktree.branch
    message = opened.mask(commit_message(state.progress, own_subject=bool(branch.refusals)))
    match commit_tree(worktree, tree, message, state.run.id, state.run.commit):
        case Refused(reason):
            opened.log.info("commit_refused", reason=reason)
            return events.CommitRefused(opened.mask(reason))
        case Rewritten():
            opened.log.info("checking_again", reason="a hook changed the files")
            return events.FilesRewritten()
        case made:
            size = size_of_change(worktree.git, branch.base, made)
            opened.log.info("committed", branch=branch.name, commit=made[:12], change=size)
            return events.Committed(made, size)


@stoppable
def deliver(opened: OpenRun) -> events.Delivered:
    return deliver_as(opened, opened.state)


def deliver_as(opened: OpenRun, state: RunState, *, draft: bool = False) -> events.Delivered:
    """With the user's logins, and so outside any sandbox."""
    worktree = worktree_of(opened)
    run, how, git = state.progress.run, state.goal.deliver, worktree.outside
    address = run.pull_request
    is_pushed = opened.replica and run.commit and _push_fenced(opened.replica, worktree, run.commit)
    if isinstance(how, DeliverCommand):
        # The worktree's own environment puts its programs first, and those are the agent's.
        env = git.executor.env if state.goal.sandbox else storage.environment_of(state)
        executor = Executor(opened.workspace.path, env, opened.mask, git.executor.lock)
        delivery.run_command(executor, how.command, json.dumps(run.to_dict()), git)
    elif how and run.commit and not is_pushed:
        delivery.push(git, worktree.branch, run.commit)
    if how == "pull-request":
        request = Request(title(run), opened.mask(pull_request_text(state.progress)), draft)
        address = delivery.open_pull_request(git, worktree.branch, request)
    opened.log.info("delivered", branch=run.branch, **{"pull_request": address} if address else {})
    return events.Delivered(address)


def _push_fenced(replica: Replica, worktree: Worktree, commit: str) -> bool:
    """A host that has lost the run gets no further than this. False if the remote's branch has others' commits."""
    there = replica.tip(worktree.branch.name)
    if there is None or worktree.outside.is_ancestor(there, commit):
        return replica.move(worktree.branch.name, there, commit) or _push_fenced(replica, worktree, commit)
    replica.fence()
    return False


def remove_worktree(opened: OpenRun) -> events.WorktreeRemoved:
    removed = put_away(opened.state, storage.worktree_of(opened.store, opened.state, opened.executor))
    if removed.note:
        opened.log.warning("worktree_closed", reason=removed.note)
    return removed


def put_away(state: RunState, worktree: Worktree) -> events.WorktreeRemoved:
    """It cannot fail: a worktree whose work cannot be put on a branch stays where it is."""
    try:
        return _put_away(state, worktree)
    except (SupervisorError, OSError) as error:
        return events.WorktreeRemoved(note=f"The worktree stays. {error}")


def _put_away(state: RunState, worktree: Worktree) -> events.WorktreeRemoved:
    run, branch, git = state.run, worktree.branch, worktree.outside
    if not branch.made:  # a branch of that name may be somebody else's
        worktree.remove()
        return events.WorktreeRemoved(empty=not branch.inherited)
    # The tip of a branch that has had a success stays that success.
    name = f"{branch.name}-unfinished-{run.id}" if run.commit or branch.inherited or state.goal.plan else branch.name
    # Tasks land on a plan's branch while its worktree holds it, so the files there are only out of date.
    outdated = state.goal.plan and state.phase is Phase.TASKS and worktree.holds_branch
    message = f"Unfinished: {title(run)}\n\nNot verified.\n\n{TRAILER}: {run.id}\n"
    saved = not outdated and worktree.save(message, name)
    tip = git.tip(branch.name)
    if branch.inherited and not run.commit and tip and tip != branch.base and worktree.path.exists():
        git("update-ref", f"refs/heads/{name}", git.tip(name) or tip)
        git("update-ref", f"refs/heads/{branch.name}", branch.base)
        saved = True
    worktree.remove()
    empty = tip == branch.base and not branch.inherited and not any(task.commit for task in state.tasks)
    if empty or run.branch not in (None, branch.name):  # the latter is a task's, whose commit is on its plan's branch
        worktree.discard()
    return events.WorktreeRemoved(empty, f"What was left in the worktree is on the branch {name}." if saved else "")


def remove_worktree_at_rest(store: Store, state: RunState) -> Run:
    """Of a run that has ended. If its work cannot be put on a branch, it stays."""
    if not (state.branch and state.run.host == store.host):
        return state.run
    return outside.apply(store, state, put_away(state, worktree_at_rest(store, state))).run


def worktree_at_rest(store: Store, state: RunState) -> Worktree:
    return storage.worktree_of(store, state, executor_of(store.home, state))


def place_in_words(state: RunState) -> str:
    """What the agent must know of the folder that it is in."""
    if state.branch:
        return (
            f"You work in a git worktree of your own, on the branch {state.branch.name}. "
            "Do not leave, reset or push it. Do not use git stash, which other people share. "
            "Your work is committed for you when it is done, with your last reply as the commit's text."
        )
    if state.uncommitted:
        return (
            f"A person had uncommitted work here before you began: {state.uncommitted}. Leave it alone, unless the "
            "goal needs it changed. Never discard it, as git checkout, restore, reset, clean and stash would."
        )
    return ""
