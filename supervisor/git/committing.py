"""Committing the very tree that was verified, with the repository's own hooks."""

from dataclasses import dataclass

from supervisor.git.command import Git, all_output
from supervisor.git.worktree import Worktree

TRAILER = "Supervisor-Run"
_REFUSED_BY_A_HOOK = 1
"""The exit code of `git commit`. Where git itself fails, as when it cannot sign, that is 128."""


@dataclass(frozen=True)
class Refused:
    """The agent has more to do before this can be committed."""

    reason: str


@dataclass(frozen=True)
class Rewritten:
    """The files are no longer those that were verified."""


def commit_tree(
    worktree: Worktree, tree: str, message: str, run_id: str, known: str | None
) -> str | Refused | Rewritten:
    """Put `tree` on the branch, after the agent's own commits. Safe to repeat after a crash.

    `known` is a commit of this run's that has been recorded already, and so may have been pushed.
    """
    git, ref = worktree.git, f"refs/heads/{worktree.branch.name}"
    if nested := worktree.nested_work(tree):
        return Refused(
            f"The work cannot be committed, because {', '.join(nested)} is a git repository of its own. Undo your "
            "changes in a submodule. From a repository that you made or cloned, remove the .git folder."
        )
    parent = _parent(worktree, run_id, known)
    if worktree.has_furnishings(parent):  # the history that is pushed must hold no `.env` and no virtualenv
        parent = known or worktree.branch.base
    git("update-ref", ref, parent)
    git("symbolic-ref", "HEAD", ref)
    worktree.stage(tree)
    if parent in (worktree.branch.base, known) and git.tree_of(parent) == tree:
        return parent
    # Where the agent has committed everything, this commit is empty, and is there to say what was verified.
    signed = f"{message.strip()}\n\n{TRAILER}: {run_id}\n"
    finished = git.attempt("commit", "--quiet", "--allow-empty", "--cleanup=whitespace", "--file=-", stdin=signed)
    if finished.exit_code not in (0, _REFUSED_BY_A_HOOK):
        raise git.error("commit", finished)
    if worktree.snapshot() != tree or (finished.ok and git.tree_of(ref) != tree):
        git("update-ref", ref, parent)
        return Rewritten()
    if not finished.ok:
        return Refused(
            "The check passed, but a hook of the repository refused the commit. Mend what it asks for. If that is the "
            f"commit's message, put a line `Subject: ...` in your reply.\n\n{all_output(finished)}"
        )
    return git("rev-parse", ref)


def origin_of(worktree: Worktree, tree: str, apart_from: str | None) -> str:
    """The commit that the work in `tree` was done on. After a hard reset or a switch, that is older than the base.

    A soft reset or an amendment moves HEAD too, and keeps the files. So it is whichever of the two they are closer to,
    `apart_from` a file that the agent has no say in.
    """
    git, base = worktree.git, worktree.branch.base
    fork = git.ask("merge-base", base, "HEAD") or base
    paths = ("--", f":(exclude,literal){apart_from}") if apart_from else ()
    return base if fork == base else min(base, fork, key=lambda commit: sum(_counts(git, commit, tree, *paths)))


def size_of_change(git: Git, base: str, commit: str) -> str:
    """Such as "3 files, +40 -2"."""
    files, added, removed = _counts(git, "--find-renames", base, commit)
    return f"{files:,} file{'' if files == 1 else 's'}, +{added:,} -{removed:,}"


def _counts(git: Git, *arguments: str) -> tuple[int, int, int]:
    rows = [line.split("\t") for line in git("diff-tree", "-r", "--numstat", *arguments).splitlines()]
    added, removed = (sum(int(row[column]) for row in rows if row[column] != "-") for column in (0, 1))
    return len(rows), added, removed


def _parent(worktree: Worktree, run_id: str, known: str | None) -> str:
    """The newest commit that builds on the run's start, wherever the agent has left the branch and HEAD."""
    git, parent = worktree.git, known or worktree.branch.base
    start = parent
    for candidate in (git.tip(worktree.branch.name), git.commit_of("HEAD")):
        if candidate and git.is_ancestor(parent, candidate):
            parent = candidate
    if parent != start and git("log", "-1", f"--format=%(trailers:key={TRAILER},valueonly)", parent).strip() == run_id:
        return git("rev-parse", f"{parent}^")  # our own, made just before a crash
    return parent
