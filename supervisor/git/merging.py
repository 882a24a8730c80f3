"""Laying a commit's change over a checkout, and settling the conflicts that need nobody's judgement."""

import re
import tempfile
from collections.abc import Callable
from difflib import SequenceMatcher
from pathlib import Path

from supervisor.git.checkouts import Checkout
from supervisor.git.command import Git
from supervisor.git.committing import commit_tree

_CHANGELOG = re.compile(r"(?i)(^|/)(change_?log|changes|news|history|release[-_]?notes)(\.(md|rst|txt|adoc))?$")
_LONG_AGO = "2000-01-01T00:00:00Z"


def is_changelog(path: str) -> bool:
    return bool(_CHANGELOG.search(path))


def is_merged(git: Git, work: str, into: str = "HEAD") -> bool:
    """Also as other commits, which a forge's squash and rebase make."""
    if git.is_ancestor(work, into):
        return True
    if not (fork := git.ask("merge-base", into, work)):
        return False
    if (trial := git.attempt("merge-tree", "--write-tree", into, work)).ok:
        return trial.output.strip() == git.tree_of(into)
    # Its lines may have been edited since. With a fixed date, asking again adds no object to the repository.
    then = git.with_env(GIT_AUTHOR_DATE=_LONG_AGO, GIT_COMMITTER_DATE=_LONG_AGO)
    squashed = commit_tree(then.with_options("-c", "user.name=-", "-c", "user.email=-"), work, fork, "Squashed")
    return any("+" not in git("cherry", into, commits) for commits in (squashed, work))


def merge(checkout: Checkout, carried: str, is_a_list: Callable[[str], bool] = lambda _: False) -> list[str]:
    """The result is staged. Returns the files that conflict, from the top.

    A changelog keeps what both sides have added. In a file that `is_a_list`, neighbouring lines do not conflict.
    """
    git = checkout.git
    finished = git.attempt("-c", "rerere.enabled=false", "cherry-pick", "--no-commit", carried)
    unmerged = [] if finished.ok else git.names("diff", "--name-only", "--diff-filter=U")
    if not (finished.ok or unmerged):
        raise git.error("cherry-pick", finished)
    return [path for path in unmerged if not _settle(checkout, path, by_line=is_a_list(path))]


def _settle(checkout: Checkout, path: str, *, by_line: bool) -> bool:
    if not (by_line or is_changelog(path)):
        return False
    git, entries = checkout.outside, checkout.git.names("ls-files", "--unmerged", "--", f":(literal){path}")
    blobs = {entry.split()[2]: entry.split()[1] for entry in entries}
    base, ours, theirs = (git.raw("cat-file", "blob", blobs[stage]) if stage in blobs else b"" for stage in "123")
    if is_changelog(path) and {"2", "3"} <= blobs.keys() and _only_adds(base, ours) and _only_adds(base, theirs):
        merged: bytes | None = _union(git, base, ours, theirs)
    else:
        merged = merge_lines(base, ours, theirs) if by_line else None
    if merged is not None:
        blob = git.raw("hash-object", "-w", "--stdin", stdin=merged).decode().strip()
        checkout.git("update-index", "--add", "--cacheinfo", entries[0].split()[0], blob, path)
        checkout.git("checkout-index", "--force", "--", path)
    return merged is not None


def _only_adds(before: bytes, after: bytes) -> bool:
    lines = iter(after.splitlines())
    return b"\0" not in after and all(line in lines for line in before.splitlines())


def _union(git: Git, base: bytes, ours: bytes, theirs: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("ours", "base", "theirs")]
        for file, text in zip(files, (ours, base, theirs), strict=True):
            file.write_bytes(text)
        return git.raw("merge-file", "--union", "--stdout", *map(str, files))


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
