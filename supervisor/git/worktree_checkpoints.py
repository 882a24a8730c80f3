"""On a branch, a checkpoint is a tree of the user's repository: the very value that is checked and committed."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from supervisor.git.checkpoints import OwnWork
from supervisor.git.command import Git
from supervisor.git.durable import sync, write_durably
from supervisor.git.restoring import Authors, RestorePlan, decide
from supervisor.git.trees import Entry, Trees, explained, in_order
from supervisor.git.worktree import Worktree

_FOLDER = 0o40000
_NO_OBJECT = ("000000", "160000")


class WorktreeCheckpoints(Trees):
    """No ref names these trees, so what is new in each is linked into the run's own `store`, safe from `git gc`."""

    def __init__(self, worktree: Worktree, store: Path, prefix: str) -> None:
        super().__init__(worktree.outside, prefix)
        self.worktree, self._store, self.prefix = worktree, store, prefix
        self._shared = Path(worktree.branch.git_dir, "objects")
        self._kept: set[str] = set()

    def take(self) -> str:
        tree = self.worktree.snapshot().tree
        if tree not in self._kept:
            with explained("take a checkpoint", self._store):
                self._keep(tree)
            self._kept.add(tree)
        return tree

    def stored(self, *, whole: bool = False) -> Trees:
        """For reading, also once the worktree has gone. What is built on it never reaches the user's repository."""
        return Trees(self._store_git(), "" if whole else self.prefix)

    def peek(self) -> str:
        """The files as they are while an agent works. It is only for `stored`, and disturbs nothing."""
        live, git = self.worktree, self._store_git()
        glimpse = Worktree(live.branch, live.records, git, git, live.ours)
        glimpse.git = replace(git, executor=replace(git.executor, cwd=live.path)).with_options("--work-tree=.")
        glimpse.index = self._store / f"index-{os.urandom(6).hex()}"
        try:
            with suppress(FileNotFoundError):
                shutil.copy2(live.index, glimpse.index)
            return glimpse.snapshot().tree
        finally:
            glimpse.index.unlink(missing_ok=True)

    def rooted(self, tree: str, within: str | None = None) -> str:
        """One of format 0002 holds only the workspace. This puts it at its place `within` a tree, or the base."""
        if self.prefix == "." or self.stored().files(tree, ["."]):
            return tree
        git = self._store_git()
        return Trees(git).with_entries(
            within or git.tree_of(self.worktree.branch.base), {self.prefix: Entry(_FOLDER, tree)}
        )

    def recover(self) -> None:
        """Give the repository back whatever `git gc` has taken."""
        for file in (self._store / "objects").glob("*/*"):
            if file.parent.name != "info":
                _share(file, self._shared / file.parent.name / file.name)

    def restore(self, checkpoint: str, *, only: Callable[[str], bool] | None = None) -> None:
        with self.restoring(checkpoint, only) as (_, carry_out):
            carry_out()

    @contextmanager
    def restoring(
        self, checkpoint: str, only: Callable[[str], bool] | None = None, own: OwnWork | None = None
    ) -> Iterator[tuple[RestorePlan, Callable[[], None]]]:
        """As `Checkpoints.restoring`."""
        present = self.take()
        target, left = (self.rooted(tree, present) for tree in (checkpoint, own.left if own else present))
        self.recover()
        authors, before = Authors.load(self.authors_file), self.files(present)
        theirs = authors.others_since(checkpoint, own.since) if own else {}
        write, remove, kept = decide(
            self.files(target), before, self.files(left), theirs, restored=authors.restored, only=only
        )

        def carry_out() -> None:
            written = {**write, **dict.fromkeys(remove)}
            authors.add_restore(present, {path: before.get(path) for path in written}, written)
            authors.store(self.authors_file)
            self.worktree.put_files(self.with_entries(present, written))

        yield RestorePlan(present, in_order(write), in_order(remove), [], in_order(kept)), carry_out

    def note_rest(self, iterations: int, left: str, now: str) -> None:
        """Record that what differs between these trees was changed by others."""
        authors = Authors.load(self.authors_file)
        authors.add_rest(iterations, {path: new for path, (_, new) in self.entries(left, now).items()})
        authors.store(self.authors_file)

    @property
    def authors_file(self) -> Path:
        return self._store / "authors.json"

    def _store_git(self) -> Git:
        alternates, wanted = self._store / "objects/info/alternates", os.fsencode(self._shared) + b"\n"
        if not (self._store / "HEAD").exists():
            kind = "sha1" if len(self.worktree.branch.base) == 40 else "sha256"
            (self._store / "refs").mkdir(mode=0o700, parents=True, exist_ok=True)
            config = f"[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectFormat = {kind}\n"
            write_durably(self._store / "config", f"{config}preciousObjects = true\n".encode())
            write_durably(self._store / "HEAD", b"ref: refs/heads/none\n")
        if not alternates.exists() or alternates.read_bytes() != wanted:
            write_durably(alternates, wanted)
        return Git.isolated(self._store, self.worktree.path)

    def _keep(self, tree: str) -> None:
        """And sync it, which git does not."""
        self._store_git()
        fields = self.worktree.outside.names("diff-tree", "-r", "-t", "--no-renames", self.worktree.branch.base, tree)
        new = [about.split()[3] for about in fields[::2] if about.split()[1] not in _NO_OBJECT]
        linked = [Path(name[:2], name[2:]) for name in (tree, *new)]
        linked = [name for name in linked if _share(self._shared / name, self._store / "objects" / name)]
        for name in (*linked, *{name.parent for name in linked}):
            sync(self._store / "objects" / name)


def _share(source: Path, target: Path) -> bool:
    """By a hard link, or across disks by a copy. False if there is nothing to do."""
    if target.exists() or not source.exists():
        return False
    target.parent.mkdir(exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        write_durably(target, source.read_bytes())
    return True
