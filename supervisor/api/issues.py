"""Giving an issue its run: each labelled one for a standing goal, or one that a person names."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from supervisor.api import control
from supervisor.api.following import take_up
from supervisor.api.polling import ISSUE_STAMP_LAG, Poller
from supervisor.api.start import continue_run, on_branch_from, queue_and_work, require_at_rest, submit
from supervisor.engine import storage
from supervisor.engine.open_run import Worker
from supervisor.engine.secrets import masker_for
from supervisor.engine.state import RunState, with_branch, with_run
from supervisor.errors import ConflictError, SupervisorError
from supervisor.forge.delivery import base_tip, reaching_remote
from supervisor.forge.interface import Forge
from supervisor.forge.model import OF_THE_LOGIN, PASSING, ForgeError, Issue
from supervisor.forge.news import quoted
from supervisor.forge.programs import forge_of, number_in
from supervisor.git.branches import BranchError, newest
from supervisor.goal.model import Goal
from supervisor.model.order import Order
from supervisor.model.run import AT_WORK, UNFINISHED, Run, Status
from supervisor.model.text import count, listed, one_line, plain
from supervisor.process.environment import current_path
from supervisor.store.database import Store
from supervisor.store.following import follower_of, key_holder, keys_in_use, note_worked, unfollow, was_worked
from supervisor.store.liveness import require_host
from supervisor.store.runs import latest_run
from supervisor.store.schedules import StoredSchedule


def take_issues(poller: Poller, goal: Goal, due: StoredSchedule) -> str:
    """One tick of a standing goal. Each issue is read at once, since a later edit may make that impossible."""
    assert goal.issues
    store, left = poller.store, []
    try:
        with poller.asking(goal, due.path) as forge:
            stamps, taken = poller.labelled(forge, goal.issues.label, fresh=True), keys_in_use(store)
            start = cache(partial(_newest_start, forge, goal))
            for number, stamp in stamps.items():
                if (key := _key(forge, number)) in taken or poller.worker.signalled():
                    continue
                known, why = poller.passed_over.get(key, ("", ""))
                try:
                    if known != stamp:
                        why = _take(store, forge, goal, due, number, start)
                        if why and poller.has_stood(key, stamp, ISSUE_STAMP_LAG):
                            poller.passed_over[key] = stamp, why
                except OF_THE_LOGIN:
                    raise
                except ForgeError as error:  # one issue's fault must not hold up the others
                    why = f"could not be read: {one_line(str(error))}"
                left += [f"#{number} {why}"] if why else []
    except PASSING as error:
        return f"waits for the forge: {one_line(str(error))}"
    return count(len(stamps), "labelled issue") + (f". With no run: {listed(left, 3)}" if left else "")


def _take(store: Store, forge: Forge, goal: Goal, due: StoredSchedule, number: int, start: Callable[[], str]) -> str:
    """Returns why it gets no run, if it gets none."""
    if why := _why_no_run(store, forge, issue := forge.issue(number, goal.issues.label if goal.issues else None)):
        return why
    first = storage.first_state(goal, Path(due.goal_file), due.path, store.host, detached=True)
    with suppress(ConflictError):  # another host has just taken it
        submit(store, _for_issue(store, forge, first, issue, start()))
    return ""


def _why_no_run(store: Store, forge: Forge, issue: Issue) -> str:
    """One labelling is one order. So a stranger who reopens an issue starts nothing."""
    key, label = _key(forge, issue.number), issue.labelled
    if not (issue.is_open and issue.ordered and label):
        return "was labelled by nobody who is known to have write access"
    if was_worked(store, key, label.at):
        return "needs its label anew"
    if last := _with_open_request(store, forge, issue):
        if last.host == store.host and not follower_of(store, last.pull_request or ""):
            with suppress(ConflictError):  # it has just been given another run
                take_up(store, last, key, issue.number, label.at)
        return "has an open request"
    if not issue.withheld:
        return ""
    forge.post("issue", issue.number, f"unread-{label.at.timestamp():.0f}", f"This was not read. {issue.withheld}")
    note_worked(store, key, label.at)
    return "needs its label anew"


def start_issue(store: Store, first: RunState, number: int, worker: Worker, *, detach: bool, new: bool) -> Run:
    """`first` is that of the standing goal. It needs no label, unless only a label could vouch for its text."""
    goal = first.goal
    forge, issue = _read(goal, number)
    if last := _with_open_request(store, forge, issue):
        raise ConflictError(f"{issue.url} has the open request {last.pull_request}. Follow or revise run {last.id}.")
    last = key_holder(store, _key(forge, number))
    if last and last.status in UNFINISHED:
        require_host(store, last, "work its issue")
        require_at_rest(store, last)
        if not new:
            return continue_run(store, last, storage.load(store, last).goal, worker, detach=detach)
    # An issue that cannot be read must not cost the run that it would replace.
    first = _for_issue(store, forge, first, issue, _newest_start(forge, goal))
    if last:
        unfollow(store, control.cancel(store, last) if last.status in UNFINISHED else last, "replaced by another run")
    return queue_and_work(store, first.run, lambda: submit(store, first), worker, detach=detach)


def goal_of_issue(goal: Goal, number: int) -> Goal:
    forge, issue = _read(goal, number)
    return _goal_of(forge, goal, issue)


def _read(goal: Goal, number: int) -> tuple[Forge, Issue]:
    forge = forge_of(goal, current_path())
    issue = forge.issue(number, goal.issues.label if goal.issues else None)
    if not issue.is_open:
        raise SupervisorError(f"{issue.url} is closed. Open it again first.")
    return forge, issue


def _goal_of(forge: Forge, goal: Goal, issue: Issue) -> Goal:
    if issue.withheld:
        label = f" The label is `{goal.issues.label}`." if goal.issues else ""
        raise SupervisorError(f"{issue.url} was not read. {issue.withheld}{label}")
    said = quoted([each for each in forge.comments("issue", issue.number) if each.trusted and each.text.strip()])
    parts = (one_line(issue.title, 500), issue.text.strip(), said and f"In the comments on this issue:\n\n{said}")
    return goal.for_issue(plain(masker_for(goal)("\n\n".join(filter(None, parts)))))


def _for_issue(store: Store, forge: Forge, first: RunState, issue: Issue, start: str) -> RunState:
    goal = _goal_of(forge, first.goal, issue)
    placed = on_branch_from(store, replace(with_run(first, goal=goal.goal), goal=goal), None, start)
    order = Order(
        issue=issue.number,
        labelled_at=issue.labelled.at if issue.labelled and issue.ordered else None,
        must_change=True,
    )
    target = (placed.branch and placed.branch.target) or forge.base.default_branch
    placed = replace(with_branch(placed, target=target), goal=goal, order=order)
    return with_run(placed, issue=issue.url, follow_key=_key(forge, issue.number), following=AT_WORK)


@reaching_remote()
def _newest_start(forge: Forge, goal: Goal) -> str:
    """By default the forge's default branch, since the user's checkout may be on any, with commits of its own."""
    if goal.branch and goal.branch.start != "HEAD":
        return newest(forge.client.git, goal.branch.start)
    if not (tip := base_tip(forge, forge.base.default_branch)):
        raise BranchError(f"{forge.base.name} has no branch {forge.base.default_branch} to start from. Push one.")
    return tip


def _with_open_request(store: Store, forge: Forge, issue: Issue) -> Run | None:
    last = latest_run(store, [Status.SUCCEEDED], issue=issue.url)
    request = last and last.pull_request and forge.unless_gone(partial(forge.request, number_in(last.pull_request)))
    return last if request and request.state == "open" else None


def _key(forge: Forge, number: int) -> str:
    """A repository keeps its id when it is renamed."""
    return f"{forge.client.host}/{forge.base.id}#{number}"
