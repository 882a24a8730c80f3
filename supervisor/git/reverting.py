"""Taking commits off a branch: which of them still stand, and a new tip without some. No branch moves here."""

import re
from collections.abc import Collection, Sequence

from supervisor.git.branches import BranchError
from supervisor.git.checkouts import Checkout
from supervisor.git.command import Git
from supervisor.git.committing import TRAILER, commit_tree
from supervisor.git.merging import is_changelog, merge
from supervisor.model.text import listed


def standing_commits(git: Git, base: str, tip: str) -> dict[str, str]:
    """Those that have not been reverted, newest first: each by its own id, and by those of the runs that it names."""
    reverted: set[str] = set()
    standing: dict[str, str] = {}
    for entry in git.names("log", "--no-show-signature", "--format=%H %B", f"{base}..{tip}"):
        if (commit := entry.partition(" ")[0]) not in reverted:  # a revert that was itself reverted counts for nothing
            reverted.update(re.findall(r"This reverts commit ([0-9a-f]+)", entry))
            for name in (commit, *re.findall(rf"{TRAILER}: (\w+)", entry)):
                standing.setdefault(name, commit)
    return standing


def with_reverts(bench: Checkout, tip: str, commits: Sequence[str], lists: Collection[str], *, signed: bool) -> str:
    """`commits` are newest first. In the files of `lists`, such as a plan's, neighbouring lines do not conflict."""
    git = bench.outside
    for commit in commits:
        subject = _field(git, commit, "%s")
        tree = _applied(bench, tip, commit_tree(git, f"{commit}^", commit, "Undone"), lists, f'Undoing "{subject}"')
        tip = commit_tree(git, tree, tip, f'Revert "{subject}"\n\nThis reverts commit {commit}.\n', signed=signed)
    return tip


def rewritten(bench: Checkout, tip: str, commits: Sequence[str], lists: Collection[str], *, signed: bool) -> str:
    """The same, as if they had never been made. The later commits keep their messages and their authors."""
    git, new = bench.outside, bench.outside("rev-parse", f"{commits[-1]}^")
    for commit in git("rev-list", "--reverse", f"{new}..{tip}").split():
        if commit not in commits:
            name, email, date, subject, message = _field(git, commit, "%an%n%ae%n%aI%n%s%n%B").split("\n", 4)
            tree = _applied(bench, new, commit, lists, f'Without it, "{subject}"')
            author = git.with_env(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_AUTHOR_DATE=date)
            new = commit_tree(author, tree, new, f"{message}\n", signed=signed)
    return new


def _field(git: Git, commit: str, form: str) -> str:
    return git("log", "-1", "--no-show-signature", f"--format={form}", commit)


def _applied(bench: Checkout, onto: str, commit: str, lists: Collection[str], what: str) -> str:
    bench.write_files(bench.git, onto)
    if left := merge(bench, commit, lambda path: path in lists or is_changelog(path)):
        raise BranchError(f"{what} conflicts in {listed(left)}.")
    return bench.git("write-tree")
