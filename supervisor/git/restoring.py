"""Going back to a tree: whose each change is, what to undo, and undoing it with nothing lost."""

import io
import json
import os
import shutil
import stat
from collections.abc import Callable, Collection, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

from supervisor.git.command import printable
from supervisor.git.durable import draft_in, publish, sync, write_durably
from supervisor.git.listing import RESTORE_DRAFT, Stat, stat_of
from supervisor.git.repository import with_folders
from supervisor.git.store import PLACEHOLDER, open_file
from supervisor.git.trees import EXECUTABLE, LINK, Entry, Trees

Files = Mapping[str, Entry]
Versions = dict[str, Entry | None]
"""By path. None for a file that went."""


@dataclass
class Authors:
    """Which versions of the files are not the run's: those that were written while it rested."""

    rests: list[tuple[int, Versions]] = field(default_factory=list)
    """In order: how many iterations the run had had, and what others changed before it went on."""
    rests_before: dict[str, int] = field(default_factory=dict)
    """For each checkpoint that a restore began from."""
    last_restore: Versions = field(default_factory=dict)
    """What it set out to write. It may have been cut short."""
    earlier_restores: Versions = field(default_factory=dict)
    """What they wrote, and the last one set out to replace."""

    @classmethod
    def load(cls, file: Path) -> Self:
        if not file.exists():
            return cls()
        stored = json.loads(file.read_bytes())
        rests = [(iterations, _versions(changed)) for iterations, changed in stored["rests"]]
        restores = (_versions(stored[name]) for name in ("last_restore", "earlier_restores"))
        return cls(rests, stored["rests_before"], *restores)

    def store(self, file: Path) -> None:
        write_durably(file, json.dumps(vars(self)).encode())

    def add_rest(self, iterations: int, changed: Versions) -> None:
        theirs = {path: entry for path, entry in changed.items() if not self.restored(path, entry)}
        self.rests.append((iterations, theirs))

    def add_restore(self, saved: str, replaced: Versions, written: Versions) -> None:
        self.rests_before[saved] = len(self.rests)
        ours = {path: entry for path, entry in replaced.items() if self.restored(path, entry)}
        self.earlier_restores, self.last_restore = ours, written

    def restored(self, path: str, entry: Entry | None) -> bool:
        return any(path in wrote and wrote[path] == entry for wrote in (self.last_restore, self.earlier_restores))

    def others_since(self, checkpoint: str, iteration: int | None) -> Versions:
        """The newest version of each file that others have changed since an iteration, or else since a restore."""
        rests = self.rests[self.rests_before.get(checkpoint, 0) :] if iteration is None else self.rests
        later = (changed for iterations, changed in rests if iterations >= (iteration or 0))
        return {path: entry for changed in later for path, entry in changed.items()}


class Decision(NamedTuple):
    write: dict[str, Entry]
    remove: set[str]
    kept: set[str]
    """Differ from the target too, but are not known to be the run's."""


def decide(
    target: Files,
    present: Files,
    left: Files,
    theirs: Versions,
    *,
    restored: Callable[[str, Entry | None], bool] = lambda path, entry: False,
    older: Container[str] = (),
    only: Callable[[str], bool] | None = None,
) -> Decision:
    """What a restore is to do with each path, or `only` some. A file goes back no further than `theirs` has it.

    `left` is as the run left the files, `theirs` is what others have changed since the target, and `restored` knows
    what earlier restores wrote. To undo everybody's changes, give `present` for `left`, and nothing for `theirs`.
    Files that are `older` than the run may look new and yet be the only copy, as after `mv .env .env.old`.
    """
    wanted = {**target, **{path: entry for path, entry in theirs.items() if entry}}
    coming_back = {entry.id for entry in wanted.values()}

    def is_to_change(path: str) -> bool:
        entry = present.get(path)
        if entry and path in older and path not in wanted and entry.id not in coming_back:
            return False
        is_ours = entry == left.get(path) or restored(path, entry)
        # A file that seemed to go while the run rested may only have been hidden by a new ignore rule.
        return entry != wanted.get(path) and is_ours and theirs.get(path, True) is not None

    differing = {path for path in {*wanted, *present} if not present.get(path) == wanted.get(path) == target.get(path)}
    asked = {path for path in differing if not only or only(printable(path))}
    chosen = set(filter(is_to_change, asked))
    kept = {path for path in asked - chosen if present.get(path) != target.get(path)}
    return Decision({path: wanted[path] for path in chosen & wanted.keys()}, chosen - wanted.keys(), kept)


@dataclass(frozen=True)
class RestorePlan:
    saved: str
    """The checkpoint of what is there, which undoes the restore."""
    write: list[str]
    remove: list[str]
    left: list[str]
    """Cannot be put back: no copy was saved, none can be saved now, or something else is in the way."""
    kept: list[str]
    """Differ too, but are not known to be the run's."""

    @property
    def changed(self) -> list[str]:
        return sorted([*self.write, *self.remove])


class Restorer:
    """Carries a decision out on the files `present`, which have just been saved and had these `stats` then.

    It removes or overwrites nothing that it could not bring back. A file that is too large for a checkpoint is copied
    to the folder `aside` before it goes, and comes back from there.
    """

    def __init__(
        self, trees: Trees, root: Path, aside: Path, stats: Mapping[str, Stat], present: Files, decision: Decision
    ) -> None:
        self._trees, self._root, self._aside = trees, root, aside
        self._stats, self._present, self._decision, self._wanted = stats, present, decision, decision.write
        self._places = {entry.id: path for path, entry in present.items()}
        self._unsaved: set[str] = set()

    def plan(self, saved: str) -> RestorePlan:
        """This reads every object that is needed, so damage comes to light before the first change."""
        chosen = {*self._wanted, *self._decision.remove}
        ids = sorted({name for path in chosen for name in self._ids_at(path)})
        contents = zip(ids, self._trees.blobs(ids), strict=True)
        self._unsaved = {name for name, content in contents if content.startswith(PLACEHOLDER)}
        possible = {path for path in chosen if all(map(self._has, self._ids_at(path)))}
        remove = possible - self._wanted.keys()
        write = {path for path in possible - remove if path in self._present or self._has_room(path, remove)}
        write -= {path for path in write if not write.isdisjoint(with_folders([path]) - {path})}
        return RestorePlan(
            saved, sorted(write), sorted(remove), sorted(chosen - write - remove), sorted(self._decision.kept)
        )

    def set_aside(self, plan: RestorePlan) -> None:
        for name in (name for path in plan.changed for name in self._ids_at(path) if not self._is_stored(name)):
            with open_file(str(self._root / self._places[name])) as large, draft_in(self._aside) as draft:
                shutil.copyfileobj(large, draft)
                publish(draft, self._aside / name)
            sync(self._aside)

    def carry_out(
        self, plan: RestorePlan, permissions: Callable[[str, bool], int], empty_folders: Container[str]
    ) -> None:
        """`permissions` gets a path, and whether it is to be executable. The `empty_folders` stay."""
        self._root.mkdir(parents=True, exist_ok=True)
        for path in map(Path, filter(self._is_as_saved, plan.remove)):
            (self._root / path).unlink(missing_ok=True)
            with suppress(OSError):  # up to the first folder that is not empty
                for folder in takewhile(lambda folder: str(folder) not in empty_folders, path.parents[:-1]):
                    (self._root / folder).rmdir()
        contents = self._trees.blobs([self._wanted[name].id for name in plan.write])
        for name, content in zip(plan.write, contents, strict=True):
            if not self._is_as_saved(name):
                continue
            for folder in reversed(Path(name).parents[:-1]):
                if not os.path.lexists(self._root / folder):
                    (self._root / folder).mkdir(0o700)
                    (self._root / folder).chmod(permissions(str(folder), True) | 0o700)
            entry = self._wanted[name]
            self._write(self._root / name, entry, content, permissions(name, entry.mode == EXECUTABLE))

    def _ids_at(self, path: str) -> list[str]:
        return [entry.id for entry in (self._present.get(path), self._wanted.get(path)) if entry]

    def _is_as_saved(self, path: str) -> bool:
        """An editor may have written it since. Its ctime says nothing, since removing another link changes that."""
        now = stat_of(str(self._root / path))
        return not now or stat.S_ISDIR(now.mode) or now[2:] == self._stats.get(path, ())[2:]

    def _has(self, name: str) -> bool:
        """Whether this content is stored, or can be set aside from wherever it is now."""
        place = self._places.get(name)
        return self._is_stored(name) or (
            bool(place) and os.access(f"{self._root}/{place}", os.R_OK, effective_ids=True)
        )

    def _is_stored(self, name: str) -> bool:
        return name not in self._unsaved or (self._aside / name).exists()

    def _has_room(self, path: str, removed: Collection[str]) -> bool:
        """Whether a new file can go there, once the files in `removed` have gone."""
        for place in (*map(str, reversed(Path(path).parents[:-1])), path):
            if place in removed or not os.path.lexists(self._root / place):
                return True
            if not stat.S_ISDIR((self._root / place).lstat().st_mode):
                return False
        inside = (item for item in (self._root / path).rglob("*") if not stat.S_ISDIR(item.lstat().st_mode))
        return all(str(item.relative_to(self._root)) in removed for item in inside)

    def _write(self, path: Path, entry: Entry, content: bytes, permissions: int) -> None:
        """A whole new file replaces the old: nothing is half written, or written through a link, hard or symbolic."""
        is_aside, draft = entry.id in self._unsaved, path.with_name(RESTORE_DRAFT)
        draft.unlink(missing_ok=True)
        try:
            if not is_aside and entry.mode == LINK:
                draft.symlink_to(os.fsdecode(content))
            else:
                with (
                    (self._aside / entry.id).open("rb") if is_aside else io.BytesIO(content) as source,
                    os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions), "wb") as file,
                ):
                    os.fchmod(file.fileno(), permissions)  # whatever the umask
                    shutil.copyfileobj(source, file)
            if not path.is_symlink():
                for empty, _, _ in os.walk(path, topdown=False):
                    Path(empty).rmdir()
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _versions(stored: dict[str, Any]) -> Versions:
    return {path: entry and Entry(*entry) for path, entry in stored.items()}
