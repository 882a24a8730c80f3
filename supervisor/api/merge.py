"""Merging a run's branch into the user's checkout: all of it, or nothing."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from supervisor.api.pools import as_submitted
from supervisor.engine import storage
from supervisor.engine.state import RunState
from supervisor.git.branches import BranchError, fetch_branch
from supervisor.git.command import Git, GitError
from supervisor.git.committing import Settings, commit_tree
from supervisor.git.merging import is_merged
from supervisor.git.reverting import undone_but_held
from supervisor.model.branch import Branch
from supervisor.model.run import Run, Status
from supervisor.model.task import Plan
from supervisor.model.text import one_line
from supervisor.process.environment import current_path, environment
from supervisor.reports.evidence import before_merging
from supervisor.store.database import Store
from supervisor.store.liveness import holding
from supervisor.store.runs import revision_of, runs_on_branch

_CONFLICTS = 1
"""The exit code of `git merge-tree`."""


@dataclass(frozen=True)
class Merged:
    branch: str
    into: str
    commit: str
    """Where the checkout now stands."""
    changed: bool
    """False if it had the work already."""
    remarks: list[str]
    """What of the work is unproved or failing, and what of a plan is not in it."""


def merge(store: Store, run: Run, *, dry_run: bool = False) -> Merged:
    """With `dry_run`, it finds every refusal that does not depend on the checkout's files."""
    state = storage.load(store, run)
    work = _work_shown(state)
    if not Path(run.project).is_dir():
        raise BranchError(
            f"Run {run.id} was started for {run.project}, which is not here. Merge {run.branch} with git."
        )
    branch = as_submitted(state).branch
    assert branch
    git = Git.at(branch.repository, environment(current_path()))
    if not (into := git.ask("symbolic-ref", "--quiet", "--short", "HEAD")):
        raise BranchError(f"{run.project} is on no branch. Switch to the one that is to get the work.")
    if not git.commit_of(work) and not dry_run:
        fetch_branch(git, branch)
    held = undone_but_held(git, work) if git.commit_of(work) else None
    earlier = _revised_by(store, state)
    if is_new := bool(held) or not is_merged(git, work):
        _require_green(state)
        _require_its_start([state, *earlier][-1].branch, git, run, into)
    remarks = _remarks(state)
    for each in earlier:
        if each.run.commit and not (git.commit_of(each.run.commit) and is_merged(git, each.run.commit)):
            remarks += [f"From run {each.run.id}: {remark}" for remark in _remarks(each)]
    tip = git.tip(branch.name) or work
    has_moved = git.commit_of(work) and tip != work and not git.is_ancestor(tip, "HEAD")
    if has_moved and (is_new or not is_merged(git, tip)):
        raise BranchError(_why_not_as_shown(store, run))
    if is_new and not dry_run:
        with holding(store, run.project) as lock:
            git = Git.at(branch.repository, environment(current_path()), lock=lock)
            try:
                _merge(git, state.plan, _merged_from(git, held, work, branch) if held else work, branch.name, into)
            finally:  # whatever a hook has left running shares the lock
                fcntl.flock(lock.fd, fcntl.LOCK_UN)
    return Merged(branch.name, into, git("rev-parse", "HEAD"), is_new, remarks)


def _revised_by(store: Store, state: RunState) -> list[RunState]:
    """The runs whose work this one has gone on with, newest first, back to the one that made the branch."""
    line = [state]
    for run in runs_on_branch(store, state.run):
        if run.id != state.run.id and (branch := line[-1].branch) and branch.inherited:
            line.append(storage.load(store, run))
    return line[1:]


def _remarks(state: RunState) -> list[str]:
    """A plan that has succeeded may still be red: a person has accepted it, or dropped the task that mended it."""
    remarks = before_merging(state.progress.run)
    if not (state.goal.plan and state.run.status is Status.SUCCEEDED):
        return remarks
    if state.failure:
        return [state.failure, *remarks]
    return ["You accepted the plan as it was, so its check may fail.", *remarks] if state.loop.accepted else remarks


def _work_shown(state: RunState) -> str:
    """The commit that the run's page is about."""
    run = state.run
    if state.is_task:
        raise BranchError(f"Run {run.id} is a task, whose work lands on its plan's branch. Merge {run.parent_id}.")
    at_work = state.goal.plan and run.status is not Status.SUCCEEDED and any(task.commit for task in state.tasks)
    if state.branch and (work := (at_work and state.branch.head) or run.commit):
        return work
    why = "has no branch" if not run.branch else f"is {run.status}, with nothing verified on {run.branch}"
    raise BranchError(f"Run {run.id} {why}, so there is nothing to merge.")


def _require_green(state: RunState) -> None:
    run, plan = state.run, state.goal.plan
    is_unchecked = plan and plan.check == "end" and state.goal.checks
    if plan and run.status is not Status.SUCCEEDED and (state.failure or is_unchecked):
        why = "fails" if state.failure else "runs only at its end, and so has not run"
        raise BranchError(
            f"The check of plan {run.id} {why} on {run.branch}, so nothing was merged. "
            f"Finish the plan first. To take it all the same: git merge {run.branch}"
        )


def _require_its_start(first: Branch | None, git: Git, run: Run, into: str) -> None:
    """Or another branch's commits would come in with the work, and no page shows them."""
    if not first or first.inherited or first.target == into or not git.commit_of(first.base):
        return
    if not (git.is_ancestor(first.base, "@{upstream}") or is_merged(git, first.base)):
        raise BranchError(
            f"Run {run.id} began on commits that {into} lacks and its page does not show, so nothing was merged. "
            f"Switch to the branch that it began on. To take them too: git merge {run.branch}"
        )


def _why_not_as_shown(store: Store, run: Run) -> str:
    if revision := revision_of(store, run):
        return f"Run {revision.id} has revised this work since, so nothing was merged. See that run, and merge it."
    return (
        f"{run.branch} has changed since run {run.id} checked it, so nothing was merged. "
        f"To take it as it is now: git merge {run.branch}"
    )


@contextmanager
def _making_way_for(plan: Plan | None, git: Git) -> Iterator[None]:
    """Git merges over no uncommitted file. But a plan's file that is still as it was read is on the branch, ticked."""
    name = plan.file if plan and plan.file and git.ask("hash-object", "--", plan.file) == plan.filed_blob else None
    staged = name and git.ask("rev-parse", f":0:{name}")
    if not (plan and name) or staged == plan.filed_blob:
        yield
        return
    file, before = git.executor.cwd / name, git("rev-parse", "HEAD")
    written = file.read_bytes()
    try:
        file.unlink()
        if staged:
            git("checkout-index", "--index", "--", name)
        yield
    finally:
        if git("rev-parse", "HEAD") == before:
            file.write_bytes(written)


def _merged_from(git: Git, held: str, work: str, branch: Branch) -> str:
    """A merge commit of HEAD and `work`, made as if `held` were their common ancestor."""
    joined = commit_tree(git, "HEAD", ["HEAD", held], "Joined")
    if not (trial := git.attempt("merge-tree", "--write-tree", joined, work)).ok:
        raise BranchError(
            f"{branch.name} reverts work that was merged as other commits, and that cannot be undone cleanly here. "
            f"Nothing was changed. To do it yourself: git merge -s ours {held[:12]} && git merge {branch.name}"
        )
    message, signed = f"Merge branch '{branch.name}'\n", Settings.of(git, branch).signed
    return commit_tree(git, trial.output.strip(), ["HEAD", work], message, signed=signed)


def _merge(git: Git, plan: Plan | None, work: str, name: str, into: str) -> None:
    refused = f"{name} cannot be merged into {into}, and nothing was changed."
    trial = git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "HEAD", work)
    if trial.ok and trial.output.strip() == git.ask("write-tree") and git.commit_of("MERGE_HEAD") in (None, work):
        # A merge that was killed has staged this very result, so taking it back loses nothing.
        git("merge", "--quit")
        git("read-tree", "-m", "-u", trial.output.strip(), "HEAD")
    if git.commit_of("MERGE_HEAD"):
        raise BranchError(f"{refused} Finish the merge that is under way there first.")
    if trial.exit_code == _CONFLICTS:
        files = one_line(", ".join(trial.output.splitlines()[1:]), 1000)
        raise BranchError(f"{refused} Both changed {files}. To resolve that yourself: git merge {name}")
    careful = ("--quiet", "--commit", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
    with _making_way_for(plan, git):
        try:
            # With no keeper, git outlives a kill of this process, and so never leaves the files half written.
            git.raw("merge", *careful, "-m", f"Merge branch '{name}'", work)
        except GitError as error:
            if git.commit_of("MERGE_HEAD"):  # a hook has refused it
                git("merge", "--abort")
            raise BranchError(f"{refused}\n{error}") from None
