"""Taking commits off a branch: which of them still stand, and a new tip without some. No branch moves here."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from supervisor.git.branches import BranchError
from supervisor.git.checkouts import Checkout
from supervisor.git.command import Git
from supervisor.git.committing import TRAILER, commit_tree
from supervisor.git.merging import is_changelog, is_merged, merge
from supervisor.model.text import listed

_LOG = ("--topo-order", "--no-show-signature", "--no-notes", "--no-color")
_PATCH = ("-p", "-U0", "-M", "--text", "--full-index", "--no-ext-diff", "--no-textconv", "--no-relative")
_File = frozenset[str]
"""The words of a patch's header, which are the same for a rename and for its undoing."""


class CommitConflictError(BranchError):
    def __init__(self, what: str, paths: Sequence[str]) -> None:
        super().__init__(f"{what} conflicts in {listed(paths)}.")
        self.paths = paths


class _Edit(NamedTuple):
    """What one commit does to one file."""

    before: set[str]
    """Each content that the file has had until then."""
    after: str
    lines: Counter[str]
    """Below zero for those that it removes."""
    written: set[str]
    """The lines that the commit adds to any file."""

    def undoes(self, older: "_Edit") -> bool:
        """It puts the file back, or takes the older lines back. To reword them or to move them is neither."""
        added, removed = +older.lines, -older.lines
        if added and added.keys() <= self.written:
            return False
        is_taken_back = added <= -self.lines and removed <= +self.lines and (removed or (added and not +self.lines))
        return bool(is_taken_back) or (self.after in older.before and (self.after != older.after or not self.after))


def standing_commits(git: Git, base: str, tip: str, lists: Collection[str] = ()) -> dict[str, str]:
    """Those that have not been reverted, newest first: each by its own id, and by those of the runs that it names.

    A revert says so, or it is no run's commit and undoes each file, though perhaps not the `lists` or a changelog.
    """
    messages = dict(entry.split(" ", 1) for entry in git.names("log", *_LOG, "--format=%H %B", f"{base}..{tip}"))
    runs = {commit: re.findall(rf"{TRAILER}: (\w+)", message) for commit, message in messages.items()}
    edits = {} if all(list(runs.values())[:-1]) else _edits(git, base, tip, lists)
    by_hand: dict[_File, list[_Edit]] = defaultdict(list)
    reverted: set[str] = set()
    standing: dict[str, str] = {}
    for commit, message in messages.items():
        own = edits.get(commit, {})
        left = {file: edit for file, edit in own.items() if not _take_back(edit, by_hand[file])}
        if commit in reverted or (own and not left):  # a revert that was itself reverted counts for nothing
            continue
        reverted.update(re.findall(r"This reverts commit ([0-9a-f]+)", message))
        for name in (commit, *runs[commit]):
            standing.setdefault(name, commit)
        for file, edit in () if runs[commit] else left.items():
            by_hand[file].append(edit)
    return standing


def _take_back(edit: _Edit, later: Sequence[_Edit]) -> bool:
    """If one of them undoes it. That one is left with the rest of its lines, which may undo more."""
    if undoing := next((each for each in later if each.undoes(edit)), None):
        undoing.lines.update(edit.lines)
    return bool(undoing)


def _edits(git: Git, base: str, tip: str, lists: Collection[str]) -> dict[str, dict[_File, _Edit]]:
    form = ("--first-parent", "--reverse", "--format=commit %H", "--src-prefix=/", "--dst-prefix=/")
    paths = (":/", *(f":(top,literal,exclude){path}" for path in lists))
    log = git.raw("log", *_LOG, *_PATCH, *form, f"{base}..{tip}", "--", *paths).decode(errors="replace")
    had: dict[_File, set[str]] = defaultdict(set)
    edits: dict[str, dict[_File, _Edit]] = defaultdict(dict)
    for entry in f"\n{log}".split("\ncommit ")[1:]:
        commit, *patches = entry.split("\ndiff --git ")
        written: set[str] = set()
        for patch in [patch for patch in patches if not is_changelog(patch.partition("\n")[0])] or patches:
            file, hunks = frozenset(patch.partition("\n")[0].split()), patch.partition("\n@@ ")[2]
            # Blank lines and lone brackets are everywhere, and tell nothing.
            lines = Counter(re.findall(r"\n\+(?=.*\w)(.*)", hunks))
            lines.subtract(re.findall(r"\n-(?=.*\w)(.*)", hunks))
            written.update(+lines)
            old, new = ids.groups() if (ids := re.search(r"\nindex (\w+)\.\.(\w+)", patch)) else ("", "")
            edits[commit.strip()][file] = _Edit({old, *had[file]}, new, lines, written)
            had[file] |= {old} - {""}
    return edits


def undone_but_held(git: Git, work: str) -> str | None:
    """A commit under `work` that HEAD has as other commits, as after a squash, with work that was reverted later.

    To git, that work was never added, so a plain merge would not take it away.
    """
    commits = git("rev-list", "--topo-order", f"HEAD..{work}").split()
    standing = standing_commits(git, "HEAD", work)
    undone = set(commits).difference(standing)
    since = commits[: max(map(commits.index, undone), default=-1) + 1]
    holds = {commit: len(undone.intersection(standing_commits(git, "HEAD", commit))) for commit in since}
    fullest_first = sorted(filter(holds.__getitem__, since), key=holds.__getitem__, reverse=True)
    return next((commit for commit in fullest_first if is_merged(git, commit)), None)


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
        raise CommitConflictError(what, left)
    return bench.git("write-tree")
