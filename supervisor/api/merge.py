"""Merging a run's branch into the user's checkout: all of it, or nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from supervisor.api.pools import as_submitted
from supervisor.engine import storage
from supervisor.git.branches import BranchError, fetch_branch
from supervisor.git.command import Git, all_output
from supervisor.model.run import UNFINISHED, Run
from supervisor.model.task import Plan
from supervisor.model.text import one_line
from supervisor.process.environment import current_path, environment
from supervisor.store.database import Store
from supervisor.store.liveness import holding
from supervisor.store.runs import latest_run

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


def merge(store: Store, run: Run) -> Merged:
    state = storage.load(store, run)
    branch = state.branch
    if not (branch and run.commit):
        why = "has no branch" if not run.branch else f"is {run.status}, with nothing verified on {run.branch}"
        raise BranchError(f"Run {run.id} {why}, so there is nothing to merge.")
    if not Path(run.project).is_dir():
        raise BranchError(
            f"Run {run.id} was started for {run.project}, which is not here. Merge {run.branch} with git."
        )
    branch = as_submitted(state).branch or branch
    git = Git.at(branch.repository, environment(current_path()))
    if not (into := git.ask("symbolic-ref", "--quiet", "--short", "HEAD")):
        raise BranchError(f"{run.project} is on no branch. Switch to the one that is to get the work.")
    if not git.commit_of(run.commit):
        fetch_branch(git, branch)
    # While a run works on the branch, its tip may be an agent's own commit, which nothing has checked.
    at_work = latest_run(store, UNFINISHED, project=run.project, branch=branch.name)
    tip = None if at_work else git.tip(branch.name)
    work = tip if tip and git.is_ancestor(run.commit, tip) else run.commit
    with holding(store, run.project), _making_way_for(state.plan, git):
        before = git("rev-parse", "HEAD")
        _merge(git, work, branch.name, into)
        after = git("rev-parse", "HEAD")
    return Merged(branch.name, into, after, after != before)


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


def _merge(git: Git, work: str, name: str, into: str) -> None:
    refused = f"{name} cannot be merged into {into}, and nothing was changed."
    if git.commit_of("MERGE_HEAD"):
        raise BranchError(f"{refused} Finish the merge that is under way there first.")
    trial = git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "HEAD", work)
    if trial.exit_code == _CONFLICTS:
        files = one_line(", ".join(trial.output.splitlines()[1:]), 1000)
        raise BranchError(f"{refused} Both changed {files}. To resolve that yourself: git merge {name}")
    careful = ("--commit", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
    finished = git.attempt("merge", *careful, "-m", f"Merge branch '{name}'", work)
    if not finished.ok:
        if git.commit_of("MERGE_HEAD"):  # a hook has refused it
            git("merge", "--abort")
        raise BranchError(f"{refused}\n{all_output(finished)}")
