"""Saves the workspace's files, in a git directory of our own, so that any iteration can be shown or brought back."""

import json
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, Self

from supervisor.git.command import Git
from supervisor.git.durable import write_durably
from supervisor.git.listing import Lister, Listing, RuleBook, Stat
from supervisor.git.protection import Globs, Protection
from supervisor.git.repository import with_folders
from supervisor.git.restoring import Authors, RestorePlan, Restorer, decide
from supervisor.git.store import PLACEHOLDER, Store, create_repository, files_among, share_objects
from supervisor.git.trees import CheckpointError, Trees, explained, in_order

Undo = dict[str, int | None]
"""The paths that a restore changed, with the permissions that they had. None where there was nothing, or a link."""


@dataclass(frozen=True)
class Workspace:
    """The folder that a run works in, with what the run keeps about it."""

    path: Path
    records: Path
    """The run's own folder, which is elsewhere."""
    own_files: Sequence[Path] = ()
    """What supervisor writes in the workspace, which is never the agent's work."""
    protect: Sequence[str] = ()

    @cached_property
    def checkpoints(self) -> "Checkpoints":
        return Checkpoints(self.records / "checkpoints", self.path, self.own_files, self.protect)

    def with_nothing_hidden(self) -> "Workspace":
        """Its checkpoints also hold the files that ignore rules newer than the run would hide."""
        return replace(self, protect=[*self.protect, "*"])

    @cached_property
    def protection(self) -> Protection:
        return Protection(self.records / "protection", self.path, self.protect, self.own_files)


class OwnWork(NamedTuple):
    """What tells a run's changes from other people's."""

    left: str
    """The workspace as the run last left it."""
    since: int | None
    """The iteration that a restore goes back to. None if it undoes an earlier restore."""
    began: float
    """When the run was made, as a timestamp."""


@dataclass(frozen=True)
class Scope:
    """What a restore must know of a checkpoint, and a tree cannot hold: what it could see, and permissions."""

    root: str
    rules: dict[str, str]
    protect: list[str]
    usual: int = 0o644
    """The permissions of most files."""
    unusual: dict[str, int] = field(default_factory=dict)
    """Those of the other files and folders."""
    empty_folders: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, listing: Listing, stats: Mapping[str, Stat], protect: list[str]) -> Self:
        counts = Counter(map(attrgetter("mode"), stats.values()))
        usual = next((mode & 0o666 for mode, _ in counts.most_common() if stat.S_ISREG(mode)), 0o644)
        expected = {stat.S_IFREG | usual, stat.S_IFREG | _with_execute(usual), stat.S_IFDIR | _with_execute(usual)}
        files = {} if counts.keys() <= expected else stats
        modes = {path: status.mode for path, status in files.items() if status.mode not in expected}
        modes |= {path: mode for path, mode in listing.folder_modes.items() if mode not in expected}
        unusual = {path: mode & 0o777 for path, mode in modes.items() if not stat.S_ISLNK(mode)}
        return cls(listing.rules.root, listing.rules.folders, protect, usual, unusual, sorted(listing.empty_folders))

    @property
    def book(self) -> RuleBook:
        return RuleBook(self.root, self.rules)


class Checkpoints(Trees):
    """The checkpoints of one run. A checkpoint's id is its fingerprint: equal files give an equal id.

    Files that `protect` covers are saved even when the agent hides them, or when they were ignored all along.
    """

    def __init__(
        self, directory: Path, workspace: Path, own_files: Sequence[Path] = (), protect: Sequence[str] = ()
    ) -> None:
        self._directory = directory.absolute()
        super().__init__(Git.isolated(self._directory, workspace))
        self._workspace, self._own_files = workspace, [*own_files, directory]
        self._lister = Lister(workspace, self._own_files)
        self._root = Path(self._lister.root)
        self._store = Store(self._directory, self._lister.root)
        self._protect = list(protect)
        self._globs = Globs(protect, str(workspace))
        self.authors_file = self._directory / "authors.json"
        self._latest = ""

    def take(self) -> str:
        """Save what is there. It is on disk when this returns."""
        if not (os.access(self._root, os.R_OK | os.X_OK) and self._root.is_dir()):
            raise CheckpointError(f"The workspace {self._root} is gone or unreadable. Put it back, then resume.")
        with explained("take a checkpoint", self._directory):
            return self._save(self._now())

    def read_many(self, tree: str, paths: Iterable[str]) -> dict[str, bytes | None]:
        """None also for a file that was too large or unreadable to save."""
        found = super().read_many(tree, paths)
        return {path: None if data and data.startswith(PLACEHOLDER) else data for path, data in found.items()}

    def drop_index(self) -> None:
        """Free the room that makes the next checkpoint quick, which is about 100 bytes a file. Safe at any time."""
        self._store.drop_index()

    def ignored_since(self, moment: float) -> list[str]:
        """The files that today's rules ignore, and that were made or changed after this timestamp."""
        with explained("list the ignored files", self._root):
            # A lister of its own, so that ours does not remember all of node_modules.
            everything = Lister(self._workspace, self._own_files).by(RuleBook(self._lister.root, {}))
            ignored = files_among(self._lister.root, everything.files - self._lister.now().files)
        return in_order(path for path, status in ignored.items() if status.changed_ns > moment * 1e9)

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
    ) -> Iterator[tuple[RestorePlan, Callable[[], None]]]:
        """What a restore would do, and the function that does it. Until that is called, no file changes.

        With `own`, it undoes only the run's changes: a file goes back no further than another's last version of it.
        """
        with explained("restore the checkpoint", self._directory):
            target, now, authors = self.files(checkpoint), self._now(), Authors.load(self.authors_file)
            theirs = authors.others_since(checkpoint, own.since) if own else {}
            then = self._scope(checkpoint) or self._scope("first") or Scope.of(now, {}, self._protect)
            undo: Undo = self._read(f"undo/{checkpoint}")
            # A file is known to be new only if the checkpoint would have seen it, so this goes by its own rules.
            seen = self._lister.by(then.book, also=[*target, *filter(theirs.get, theirs), *undo])
            known = seen.files | Globs(then.protect, str(self._workspace)).files(self._lister, self._first(then.book))
            now = now._replace(files=now.files | known, folder_modes=now.folder_modes | seen.folder_modes)
            saved = self._save(now)
            present, stats = self.files(saved), dict(self._store.stats)
            decision = decide(
                target,
                {path: present[path] for path in known & present.keys()},
                self.files(own.left) if own else present,
                theirs,
                restored=authors.restored,
                older={path for path, status in stats.items() if own and status.modified_ns < own.began * 1e9},
                only=only,
            )
            restorer = Restorer(self, self._root, self._directory / "aside", stats, present, decision)
            plan = restorer.plan(saved)

        def carry_out() -> None:
            modes = now.folder_modes | {path: stats[path].mode for path in stats.keys() & with_folders(plan.changed)}
            had = {path: _permissions(modes.get(path)) for path in with_folders(plan.changed)}
            with explained("restore the checkpoint", self._directory):
                restorer.set_aside(plan)
                self._write(f"undo/{saved}", self._read(f"undo/{saved}") | had)
                with self._updating_authors() as latest:
                    old, new = ({path: files.get(path) for path in plan.changed} for files in (present, decision.write))
                    latest.add_restore(saved, old, new)
            with explained(f"finish the restore (what was there is saved as {saved})", self._root):
                restorer.carry_out(plan, partial(_permissions_for, then, undo, had), set(then.empty_folders))

        yield RestorePlan(saved, *map(in_order, (plan.write, plan.remove, plan.left, plan.kept))), carry_out

    def note_rest(self, iterations: int, left: str, now: str) -> None:
        """Record that what differs between these checkpoints was changed by others."""
        with explained("take a checkpoint", self._directory), self._updating_authors() as authors:
            authors.add_rest(iterations, {path: change.new for path, change in self.entries(left, now).items()})

    @contextmanager
    def _writing(self) -> Iterator[Git]:
        with explained("take a checkpoint", self._directory), self._store.writing() as git:
            yield git

    @contextmanager
    def _updating_authors(self) -> Iterator[Authors]:
        authors = Authors.load(self.authors_file)
        yield authors
        authors.store(self.authors_file)

    def _now(self) -> Listing:
        listing = self._lister.now()
        hidden = self._globs and self._globs.files(self._lister, self._first(listing.rules)) - listing.files
        return listing._replace(files=listing.files | hidden) if hidden else listing

    def _first(self, otherwise: RuleBook) -> RuleBook:
        """The ignore rules by which `Protection` sees its files."""
        return first.book if (first := self._scope("first")) else otherwise

    def _save(self, listing: Listing) -> str:
        if create_repository(self._directory):
            self._latest = ""  # the directory may have been removed
            if self._lister.repository and (lender := self._lister.repository.object_folder()):
                share_objects(lender, self._directory)
        if (checkpoint := self._store.save(listing.files)) != self._latest:
            # A scope seldom changes, so a later checkpoint has one of its own only if it differs from the first.
            scope = Scope.of(listing, self._store.stats, self._protect)
            if (first := self._scope("first")) is None:
                self._write("scopes/first", vars(scope))
            if scope != first and not self._scope(checkpoint):
                self._write(f"scopes/{checkpoint}", vars(scope))
            self._latest = checkpoint
        return checkpoint

    def _scope(self, name: str) -> Scope | None:
        stored = self._read(f"scopes/{name}")
        return Scope(stored.pop("root", f"{self._workspace}/"), **stored) if stored else None

    def _read(self, record: str) -> dict[str, Any]:
        file = self._directory / f"{record}.json"
        return json.loads(file.read_bytes()) if file.exists() else {}

    def _write(self, record: str, content: dict[str, Any]) -> None:
        write_durably(self._directory / f"{record}.json", json.dumps(content).encode())


def _permissions(mode: int | None) -> int | None:
    return None if mode is None or stat.S_ISLNK(mode) else mode & 0o777


def _permissions_for(then: Scope, undo: Undo, now: Undo, path: str, is_executable: bool) -> int:
    """An undo brings back exactly what there was. Any other restore gives no more than the path has now."""
    if (exact := undo.get(path)) is not None:
        return exact
    recorded = then.unusual.get(path, then.usual)
    if path not in then.unusual or bool(recorded & stat.S_IXUSR) != is_executable:
        recorded = _with_execute(recorded) if is_executable else recorded & 0o666
    return recorded & _with_execute(now.get(path) or 0o777)


def _with_execute(permissions: int) -> int:
    """Whoever may read may also execute."""
    return permissions | (permissions & 0o444) >> 2
