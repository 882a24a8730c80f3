"""Saves the workspace's files, in a git directory of our own, so that any iteration can be shown or brought back."""

import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dulwich.errors import ApplyDeltaError, ChecksumMismatch, FileFormatException
from dulwich.objects import ObjectID
from dulwich.objects import Tree as GitTree

from supervisor.git.authors import Authors
from supervisor.git.blobs import PLACEHOLDER, Entry, Tree, differing_paths, load_tree, save_file, save_tree
from supervisor.git.command import Git
from supervisor.git.listing import Files, IdentityCache, Lister, Listing, RuleBook, modified_at, printable
from supervisor.git.objects import Objects, create_repository, open_objects
from supervisor.git.patterns import Globs
from supervisor.git.repository import object_folder, with_folders
from supervisor.git.restoring import Plan, Restorer
from supervisor.git.scopes import Scope, Scopes, permissions_for, permissions_in
from supervisor.git.trees import CheckpointError, Trees
from supervisor.model.text import one_line

_DAMAGE = (KeyError, ValueError, AssertionError, zlib.error, ApplyDeltaError, ChecksumMismatch, FileFormatException)


class OwnWork(NamedTuple):
    """What tells a run's changes from other people's."""

    left: str
    """The workspace as the run last left it."""
    since: int | None
    """The iteration that a restore goes back to. None if it undoes an earlier restore."""
    began: float
    """When the run was made, as a timestamp."""


class Checkpoints(Trees):
    """The checkpoints of one run. A checkpoint's id is its fingerprint: equal files give an equal id.

    Files that `protect` covers are saved even when the agent hides them, or when they were ignored all along.
    Paths, given and returned, are within the workspace and `printable`.
    """

    def __init__(
        self, directory: Path, workspace: Path, own_files: Sequence[Path] = (), protect: Sequence[str] = ()
    ) -> None:
        self._directory = directory.absolute()
        super().__init__(Git.isolated(self._directory, workspace))
        self._lister = Lister(workspace, [*own_files, directory])
        self._root = Path(self._lister.root)
        self._workspace = str(workspace)
        self._protect = list(protect)
        self._globs = Globs(protect, self._workspace)
        self._scopes = Scopes(self._directory, self._workspace)
        self._authors = self._directory / "authors.json"
        self._latest: tuple[str, Tree] | None
        self._forget()

    def take(self) -> str:
        """Save what is there. It is on disk when this returns."""
        if not (os.access(self._root, os.R_OK | os.X_OK) and self._root.is_dir()):
            raise CheckpointError(f"The workspace {self._root} is gone or unreadable. Put it back, then resume.")
        with explained("take a checkpoint", self._directory):
            return self._save(self._now())[0]

    def read_many(self, tree: str, paths: Iterable[str]) -> dict[str, bytes | None]:
        """None also for a file that was too large or unreadable to save."""
        found = super().read_many(tree, paths)
        return {path: None if data and data.startswith(PLACEHOLDER) else data for path, data in found.items()}

    def overlay(self, base: str, source: str, paths: Iterable[str]) -> str:
        """A new checkpoint: `base`, with these files as they are in `source`. The workspace is not touched."""
        chosen = set(paths)
        with self._open("take a checkpoint") as objects:
            files = self._files(objects, base)
            taken = {path: entry for path, entry in self._files(objects, source).items() if printable(path) in chosen}
            in_the_way = with_folders(taken)
            kept = {path: files[path] for path in files.keys() - in_the_way if printable(path) not in chosen}
            kept = {path: entry for path, entry in kept.items() if taken.keys().isdisjoint(with_folders([path]))}
            return save_tree(objects, kept | taken, (base, files))

    def restore(
        self,
        checkpoint: str,
        on_left: Callable[[str], None] | None = None,
        *,
        only: Callable[[str], bool] | None = None,
    ) -> str:
        """Put the workspace back, or `only` some paths, and return a checkpoint of what was there.

        `on_left` gets each path that could not be put back.
        """
        with self.restoring(checkpoint, only) as (plan, carry_out):
            carry_out()
        for path in plan.left:
            if on_left:
                on_left(path)
        return plan.saved

    @contextmanager
    def restoring(
        self, checkpoint: str, only: Callable[[str], bool] | None = None, own: OwnWork | None = None
    ) -> Iterator[tuple[Plan, Callable[[], None]]]:
        """What a restore would do, and the function that does it. Until that is called, no file changes.

        With `own`, it undoes only the run's changes: a file goes back no further than another's last version of it.
        """
        with self._open("restore the checkpoint") as objects:
            target, now, authors = self._files(objects, checkpoint), self._now(), Authors.load(self._authors)
            theirs = authors.others_since(checkpoint, own.since) if own else {}
            wanted = target | {path: entry for path, entry in theirs.items() if entry}
            then = self._scopes.of(checkpoint) or Scope.of(now, self._protect)
            undo = self._scopes.undo(checkpoint)
            # A file is known to be new only if the checkpoint would have seen it, so this goes by its own rules.
            seen = self._lister.by(then.book, also=[*wanted, *undo])
            known = seen.files | self._protected_files(then.book, Globs(then.protect, self._workspace))
            now = now._replace(files=now.files | known, folder_modes=now.folder_modes | seen.folder_modes)
            saved, present = self._save(now)
            left = self._files(objects, own.left) if own else present

            def is_to_change(path: str) -> bool:
                entry = present.get(path)
                is_ours = entry == left.get(path) or authors.restored(path, entry)
                # A file that seemed to go while the run rested may only have been hidden by a new ignore rule.
                return entry != wanted.get(path) and is_ours and theirs.get(path, True) is not None

            asked = {path for path in {*wanted, *known} if not only or only(printable(path))}
            chosen = set(filter(is_to_change, asked))
            if own:
                chosen -= _moved_into_sight(now.files, present, wanted, own.began)
            kept = {path for path in asked - chosen if present.get(path) != target.get(path)}
            restorer = Restorer(objects, self._root, self._directory / "aside", now.files, present, wanted)
            plan = restorer.plan(saved, chosen, kept)

        def carry_out() -> None:
            had = permissions_in(now, with_folders(plan.changed))
            with explained("restore the checkpoint", self._directory):
                restorer.set_aside(plan)
                self._scopes.store_undo(saved, had)
                with self._updating_authors() as latest:
                    old, new = ({path: tree.get(path) for path in plan.changed} for tree in (present, wanted))
                    latest.add_restore(saved, old, new)
            with explained(f"finish the restore (what was there is saved as {saved})", self._root):
                restorer.carry_out(plan, partial(permissions_for, then, undo, had), set(then.empty_folders))

        try:
            yield Plan(saved, *map(_in_order, (plan.write, plan.remove, plan.left, plan.kept))), carry_out
        finally:
            objects.close()

    def note_rest(self, iterations: int, left: str, now: str) -> None:
        """Record that what differs between these checkpoints was changed by others."""
        with self._open("take a checkpoint") as objects, self._updating_authors() as authors:
            files = self._files(objects, now)
            changed = differing_paths(objects, self._known(objects, left), self._known(objects, now))
            authors.add_rest(iterations, {path: files.get(path) for path in changed})

    @contextmanager
    def _updating_authors(self) -> Iterator[Authors]:
        authors = Authors.load(self._authors)
        yield authors
        authors.store(self._authors)

    def _now(self) -> Listing:
        listing = self._lister.now()
        listing.files.update(self._protected_files(listing.rules, self._globs))
        return listing

    def _protected_files(self, rules: RuleBook, globs: Globs) -> Files:
        """By the first ignore rules, as `Protection` sees them."""
        if not globs:
            return {}
        first = self._scopes.first()
        return self._lister.by(first.book if first else rules, only=globs).files

    def _save(self, listing: Listing) -> tuple[str, Tree]:
        try:
            if is_first := create_repository(self._directory):
                self._forget()  # the directory may have been removed
            with open_objects(self._directory) as objects:
                if is_first and (top := self._lister.repository) and (lender := object_folder(top)):
                    objects.borrow_from(lender)
                tree = self._cache.identify(listing.files, lambda path, status: save_file(objects, path, status))
                if not self._latest or self._latest[1] != tree:
                    self._latest = (save_tree(objects, tree, self._latest), tree)
                    self._scopes.store(self._latest[0], Scope.of(listing, self._protect))
        except BaseException:
            self._forget()
            raise
        return self._latest

    def _forget(self) -> None:
        """The cache stands for content that is on disk, so it goes when that is in doubt."""
        self._cache = IdentityCache[Entry](self._lister.root)
        self._latest = None

    @contextmanager
    def _open(self, action: str) -> Iterator[Objects]:
        with explained(action, self._directory), open_objects(self._directory) as objects:
            yield objects

    def _files(self, objects: Objects, checkpoint: str) -> Tree:
        return load_tree(objects, self._known(objects, checkpoint))

    def _known(self, objects: Objects, checkpoint: str) -> ObjectID:
        name = ObjectID(os.fsencode(checkpoint))
        if not (re.fullmatch(rb"[0-9a-f]{40}", name) and name in objects and isinstance(objects[name], GitTree)):
            raise CheckpointError(f"There is no checkpoint {one_line(checkpoint, 40)} in {self._directory}.")
        return name


def _moved_into_sight(listed: Files, present: Tree, wanted: Tree, began: float) -> set[str]:
    """Files that look new, but are older than the run and may be the only copy, as after `mv .env .env.old`."""
    older = {path for path in present.keys() - wanted.keys() if modified_at(listed[path]) < began}
    coming_back = {entry.object_id for entry in wanted.values()}
    return {path for path in older if present[path].object_id not in coming_back}


def _in_order(paths: Iterable[str]) -> list[str]:
    return [printable(path) for path in sorted(paths)]


@contextmanager
def explained(action: str, directory: Path) -> Iterator[None]:
    """Turn trouble with the disk, or with what we keep in `directory`, into a CheckpointError."""
    try:
        yield
    except OSError as error:
        place = printable(os.fsdecode(error.filename or directory))
        raise CheckpointError(
            f"Cannot {action}: {error.strerror} ({place}). Check free space and permissions there, then try again."
        ) from error
    except _DAMAGE as error:
        raise CheckpointError(
            f"Cannot {action}: the files in {directory} are damaged. Put them back from a backup, or start a new run."
        ) from error
