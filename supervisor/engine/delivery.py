"""The steps that hand a branch on: pushing it, opening its pull request, and answering there."""

import json
from dataclasses import replace

from supervisor.agents.protocol import Ending, Reply
from supervisor.engine import driver, landing
from supervisor.engine.branch_steps import set_up
from supervisor.engine.executors import environment_of
from supervisor.engine.open_run import OpenRun
from supervisor.engine.state import Rebasing, RunState
from supervisor.errors import SetupError
from supervisor.forge.delivery import fetch_tip, open_pull_request, prepare_merge, push
from supervisor.forge.interface import Forge
from supervisor.forge.model import PASSING, RateLimitError, Request
from supervisor.forge.programs import connect, forge_of, number_in
from supervisor.git.command import TIMEOUT, Git, all_output
from supervisor.git.committing import commit_tree
from supervisor.git.replica import Replica
from supervisor.git.worktree import Worktree
from supervisor.goal.branch import DeliverCommand
from supervisor.model.branch import Branch
from supervisor.model.run import Run, Status, WaitingFor
from supervisor.model.text import one_line
from supervisor.process.executor import Executor
from supervisor.reports.delivery import answer_comment, pull_request_text, title


def deliver(opened: OpenRun) -> driver.Transition | None:
    try:
        return _deliver(opened)
    except PASSING as error:
        retry_at = error.retry_at if isinstance(error, RateLimitError) else None
        opened.apply(
            driver.wait_for_provider, Reply(Ending.BUSY, reason=str(error), retry_at=retry_at), WaitingFor.FORGE
        )
        return None


def _deliver(opened: OpenRun) -> driver.Transition | None:
    state, git, branch = opened.state, opened.worktree.outside, opened.worktree.branch
    run, is_round = state.run, state.order and state.order.is_round
    forge = connect(git, branch.remote) if is_round else None
    number = number_in(run.pull_request) if forge and run.pull_request else 0
    if forge and forge.request(number).state != "open":  # a round must not open a second request
        return opened.apply(driver.stop, Status.CANCELLED)
    if meeting := _caught_up(git, state):
        _require_no_secret(opened.worktree, run)  # after the merge, our commit would count as the base's
        opened.log.info("checking_again", reason="someone has pushed to the branch")
        opened.apply(landing.overtaken, *meeting)
        return None
    address = deliver_as(opened, state, forge=forge)
    if forge:
        text = answer_comment(run, changed=run.commit != branch.revises)
        forge.post("request", number, f"answer-{run.id}", opened.mask(text))
    opened.apply(landing.delivered, address)
    return None


def _caught_up(git: Git, state: RunState) -> tuple[Branch, Rebasing] | None:
    """How our work is to meet what others have pushed to the branch meanwhile, if there is any."""
    branch, commit = state.branch, state.run.commit
    if not (branch and branch.revises and commit and state.goal.deliver in ("push", "pull-request")):
        return None
    theirs = fetch_tip(git, remote := branch.remote or "origin", branch.name)
    if not theirs or git.is_ancestor(theirs, commit) or git.is_ancestor(commit, theirs):
        return None
    pushed = git.ask("merge-base", "--fork-point", f"refs/remotes/{remote}/{branch.name}", branch.revises)
    if git.is_ancestor(pushed := pushed or branch.revises, theirs):
        return replace(branch, merges=(commit, theirs)), Rebasing(*prepare_merge(git, commit, theirs))
    # A merge would undo their rewrite, so only our change is carried over. It must not hold a base that they lack.
    if branch.merges and not git.is_ancestor(branch.merges[1], theirs):
        return None
    carried = commit_tree(git, commit, pushed, "Work that is being merged")
    return replace(branch, merges=None, revises=theirs), Rebasing(theirs, carried)


def reach_forge(opened: OpenRun) -> None:
    forge_of(opened.state.goal, opened.state.path, stop=opened.stop_wanted)
    opened.apply(driver.stop_alone, Status.SUCCEEDED)


def deliver_as(opened: OpenRun, state: RunState, *, draft: bool = False, forge: Forge | None = None) -> str | None:
    """With the user's logins, and so outside any sandbox. Returns the pull request's address."""
    worktree = opened.worktree
    run, how, git = state.progress.run, state.goal.deliver, worktree.outside
    address = run.pull_request
    _require_no_secret(worktree, run)
    is_pushed = opened.replica and run.commit and _push_fenced(opened.replica, worktree, run.commit)
    if isinstance(how, DeliverCommand):
        if run.commit and not state.has_tasks:
            worktree.snapshot()
            worktree.put(run.commit, run.commit, staged=True)
        set_up(opened, only_if_missing=True)
        # The worktree's own environment puts its programs first, and those are the agent's.
        env = git.executor.env if state.goal.sandbox else environment_of(state)
        executor = Executor(opened.workspace.path, env, opened.mask, git.executor.lock)
        given = json.dumps(run.to_dict())
        ended = executor.run(how.command, stdin=given, timeout=TIMEOUT, stop=lambda: bool(git.stop()))
        if not ended.ok:
            failed = f"The delivery `{one_line(how.command)}` exited with code {ended.exit_code}."
            raise SetupError(f"{failed}\n{all_output(ended)}".strip())
    elif how and run.commit and not is_pushed:
        push(git, worktree.branch, run.commit)
    if how == "pull-request":
        request = Request(opened.mask(title(run)), opened.mask(pull_request_text(state.progress, state.order)), draft)
        forge = forge or connect(git, worktree.branch.remote)
        address = open_pull_request(forge, worktree.branch, request)
    opened.log.info("delivered", branch=run.branch, **{"pull_request": address} if address else {})
    return address


def _require_no_secret(worktree: Worktree, run: Run) -> None:
    gate, branch = worktree.gate, worktree.branch
    leaks = gate.in_commits(branch.base, run.commit) if run.commit else []
    if branch.remote and run.commit and not run.pool:
        leaks += gate.not_yet_pushed(branch.base, f"refs/remotes/{branch.remote}/{branch.name}")
    remedy = f"So {run.branch} was not delivered. If that is no secret, push it yourself, and resume."
    gate.require_none(leaks, remedy)


def _push_fenced(replica: Replica, worktree: Worktree, commit: str) -> bool:
    """A host that has lost the run gets no further than this. False if the remote's branch has others' commits."""
    there = replica.tip(worktree.branch.name)
    if there is None or worktree.outside.is_ancestor(there.commit, commit):
        return replica.move(worktree.branch.name, there and there.commit, commit) or _push_fenced(
            replica, worktree, commit
        )
    replica.fence()
    return False
