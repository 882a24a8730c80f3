"""Taking commits off a branch: which of them still stand, and a new tip without some. No branch moves here."""

import re
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher

from supervisor.git.branches import BranchError
from supervisor.git.checkouts import Checkout
from supervisor.git.command import Git
from supervisor.git.committing import CHANGELOG, TRAILER, commit_tree, merge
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
    unmerged = merge(bench, commit)
    if left := [path for path in unmerged if not ((path in lists or CHANGELOG.search(path)) and _settle(bench, path))]:
        raise BranchError(f"{what} conflicts in {listed(left)}.")
    return bench.git("write-tree")


def _settle(bench: Checkout, path: str) -> bool:
    git, entries = bench.outside, bench.git.names("ls-files", "--unmerged", "--", f":(literal){path}")
    blobs = {entry.split()[2]: entry.split()[1] for entry in entries}
    merged = merge_lines(*(git.raw("cat-file", "blob", blobs[stage]) if stage in blobs else b"" for stage in "123"))
    if merged is not None:
        blob = git.raw("hash-object", "-w", "--stdin", stdin=merged).decode().strip()
        bench.git("update-index", "--add", "--cacheinfo", entries[0].split()[0], blob, path)
    return merged is not None


def merge_lines(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Git calls edits of neighbouring lines a conflict. Here only those of the same line are one, and give None."""
    old, edits = base.splitlines(keepends=True), list[tuple[int, int, bytes]]()
    for new in (ours.splitlines(keepends=True), theirs.splitlines(keepends=True)):
        steps = SequenceMatcher(None, old, new).get_opcodes()
        edits += [(start, end, b"".join(new[low:high])) for kind, start, end, low, high in steps if kind != "equal"]
    merged, done = [], 0
    for start, end, text in sorted(dict.fromkeys(edits), key=lambda edit: edit[:2]):
        if start < done:
            return None
        merged += [*old[done:start], text]
        done = end
    return b"".join([*merged, *old[done:]])
