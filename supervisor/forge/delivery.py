"""A branch on a forge: pushing it, opening its request, and bringing others' commits into it.

Each part looks before it acts, so a crash anywhere repeats nothing.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from supervisor.errors import SetupError
from supervisor.forge.interface import Forge
from supervisor.forge.model import OutageError, Request
from supervisor.forge.text import with_our_part, without_mentions
from supervisor.git.command import Git, GitError
from supervisor.git.committing import commit_tree
from supervisor.model.branch import Branch

_OUT_OF_REACH = re.compile(
    r"^(?:fatal: unable to (?:access|connect)|error: RPC failed|ssh: |kex_exchange_identification)"
    r".*(?:resolve|connect(?! tunnel)|timed out|Empty reply|error: (?:5\d\d|429))",
    re.MULTILINE | re.IGNORECASE,
)


@contextmanager
def reaching_remote() -> Iterator[None]:
    """Git meets a forge's outage before its API does."""
    try:
        yield
    except GitError as error:
        if _OUT_OF_REACH.search(str(error)):
            raise OutageError(str(error)) from error
        raise


@reaching_remote()
def push(git: Git, branch: Branch, commit: str) -> None:
    """Never by force, and with no tag, which no gate has read. `git` is in the user's repository."""
    remote, ref = branch.remote or "origin", f"refs/heads/{branch.name}"
    there = git("ls-remote", remote, ref).partition("\t")[0]
    if there and git.is_ancestor(commit, there):
        return
    finished = git.attempt("push", "--porcelain", "--no-follow-tags", remote, f"{commit}:{ref}")
    if "[rejected]" in finished.output:
        raise SetupError(
            f"{remote} has commits on {branch.name} that are not this run's, so nothing was pushed. The work is on "
            "your local branch of that name. Rename or delete the remote one, or else merge the two yourself."
        )
    if not finished.ok:
        raise git.error("push", finished)


def open_pull_request(forge: Forge, branch: Branch, request: Request) -> str:
    """Open the pushed branch's request, or bring the one that it has up to date. Returns its address."""
    opened = forge.find(branch.name)
    # Each run on the branch has a part of its own, known by where the run began, so the text covers them all.
    text = with_our_part(opened.text if opened else "", branch.base[:12], request.text)
    if opened:
        forge.update(opened, text, ready=opened.draft and not request.draft)
        return opened.url
    # A request against a branch that was never pushed goes to the default one.
    target = branch.target if branch.target and base_tip(forge, branch.target) else forge.base.default_branch
    return forge.create(branch.name, target, Request(without_mentions(request.title), text, request.draft)).url


@reaching_remote()
def fetch_tip(git: Git, remote: str, branch: str) -> str | None:
    """The latest commit of a remote's branch, which is here afterwards. No local branch moves."""
    ref = f"refs/heads/{branch}"
    tip = git("ls-remote", "--", remote, ref).partition("\t")[0]
    if tip and not git.commit_of(tip):
        git("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--refmap=", "--", remote, ref)
    return tip or None


def base_tip(forge: Forge, branch: str) -> str | None:
    """The same, of a branch that requests can go to."""
    return fetch_tip(forge.client.git, forge.base_remote, branch)


def conflicts(git: Git, ours: str, theirs: str, forge_says: bool | None) -> bool:
    """No forge heeds `merge=union`. Before 2.38, git cannot try a merge without a checkout."""
    trial = git.with_options("-c", "merge.union.driver=false").attempt("merge-tree", "--write-tree", ours, theirs)
    return bool(trial.exit_code if trial.exit_code in (0, 1) else forge_says)


def prepare_merge(git: Git, ours: str, theirs: str) -> tuple[str, str]:
    """A base that has both as parents but only their files, and a commit that holds all of our change.

    Laying the one over the other is the merge. So it is judged as any work is: our change, against their files.
    """
    base = commit_tree(git, theirs, [ours, theirs], f"Merge {theirs[:12]}, and keep only its files\n")
    return base, commit_tree(git, ours, [git("merge-base", ours, theirs)], "Work that is being merged")
