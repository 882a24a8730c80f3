"""Puts a checkpoint's files back. It plans first, and removes or overwrites nothing that it could not bring back."""

import io
import os
import shutil
import stat
from collections.abc import Callable, Collection, Container
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from supervisor.git.blobs import EXECUTABLE, LINK, Entry, Tree, content_of, open_file
from supervisor.git.durable import draft_in, publish, sync_folder
from supervisor.git.listing import RESTORE_DRAFT, Files, is_unwritten
from supervisor.git.objects import Objects
from supervisor.git.repository import with_folders


@dataclass(frozen=True)
class Plan:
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
    """Turns the files `present`, which have just been saved, into those `wanted`.

    A file that is too large for a checkpoint is copied to the folder `aside` before it goes, and comes back from there.
    """

    def __init__(self, objects: Objects, root: Path, aside: Path, listed: Files, present: Tree, wanted: Tree) -> None:
        self._objects, self._root, self._aside = objects, root, aside
        self._listed, self._present, self._wanted = listed, present, wanted
        self._places = {entry.object_id: path for path, entry in present.items()}

    def plan(self, saved: str, chosen: set[str], kept: set[str]) -> Plan:
        """This reads every object that is needed, so damage comes to light before the first change."""
        possible = {path for path in chosen if self._has(self._present.get(path)) and self._has(self._wanted.get(path))}
        remove = possible - self._wanted.keys()
        write = {path for path in possible - remove if path in self._present or self._has_room(path, remove)}
        write -= {path for path in write if not write.isdisjoint(with_folders([path]) - {path})}
        return Plan(saved, sorted(write), sorted(remove), sorted(chosen - write - remove), sorted(kept))

    def set_aside(self, plan: Plan) -> None:
        for path in plan.changed:
            for entry in filter(None, (self._present.get(path), self._wanted.get(path))):
                if not self._is_stored(entry):
                    source = self._root / self._places[entry.object_id]
                    with open_file(str(source)) as large, draft_in(self._aside) as draft:
                        shutil.copyfileobj(large, draft)
                        publish(draft, self._copy_of(entry))
                    sync_folder(self._aside)

    def carry_out(self, plan: Plan, permissions: Callable[[str, bool], int], empty_folders: Container[str]) -> None:
        """`permissions` gets a path, and whether it is to be executable. The `empty_folders` stay."""
        self._root.mkdir(parents=True, exist_ok=True)
        for path in map(Path, filter(self._is_as_saved, plan.remove)):
            (self._root / path).unlink(missing_ok=True)
            with suppress(OSError):  # up to the first folder that is not empty
                for folder in takewhile(lambda folder: str(folder) not in empty_folders, path.parents[:-1]):
                    (self._root / folder).rmdir()
        for name in filter(self._is_as_saved, plan.write):
            for folder in reversed(Path(name).parents[:-1]):
                if not os.path.lexists(self._root / folder):
                    (self._root / folder).mkdir(0o700)
                    (self._root / folder).chmod(permissions(str(folder), True) | 0o700)
            entry = self._wanted[name]
            self._write(self._root / name, entry, permissions(name, entry.mode == EXECUTABLE))

    def _is_as_saved(self, path: str) -> bool:
        """An editor may have written it since."""
        try:
            status = (self._root / path).lstat()
        except (FileNotFoundError, NotADirectoryError):
            return True
        return stat.S_ISDIR(status.st_mode) or is_unwritten(status, self._listed.get(path, ()))

    def _has(self, entry: Entry | None) -> bool:
        """Whether its content is stored, or can be set aside from wherever it is now."""
        if entry is None or self._is_stored(entry):
            return True
        place = self._places.get(entry.object_id)
        return place is not None and os.access(self._root / place, os.R_OK, effective_ids=True)

    def _is_stored(self, entry: Entry) -> bool:
        return content_of(self._objects, entry) is not None or self._copy_of(entry).exists()

    def _has_room(self, path: str, removed: Collection[str]) -> bool:
        """Whether a new file can go there, once the files in `removed` have gone."""
        for place in (*map(str, reversed(Path(path).parents[:-1])), path):
            if place in removed or not os.path.lexists(self._root / place):
                return True
            if not stat.S_ISDIR((self._root / place).lstat().st_mode):
                return False
        inside = (item for item in (self._root / path).rglob("*") if not stat.S_ISDIR(item.lstat().st_mode))
        return all(str(item.relative_to(self._root)) in removed for item in inside)

    def _write(self, path: Path, entry: Entry, permissions: int) -> None:
        """A whole new file replaces the old: nothing is half written, or written through a link, hard or symbolic."""
        content, draft = content_of(self._objects, entry), path.with_name(RESTORE_DRAFT)
        draft.unlink(missing_ok=True)
        try:
            if content is not None and entry.mode == LINK:
                draft.symlink_to(os.fsdecode(content))
            else:
                with (
                    self._copy_of(entry).open("rb") if content is None else io.BytesIO(content) as source,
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

    def _copy_of(self, entry: Entry) -> Path:
        return self._aside / entry.object_id.decode()
