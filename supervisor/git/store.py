"""A run's own git directory, and saving a folder's files in it as a tree."""

import errno
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from supervisor.git.command import Git, GitError, scratch_repository
from supervisor.git.durable import make_folder, sync, write_durably
from supervisor.git.listing import REPLACED, Stat, stat_of
from supervisor.git.trees import EXECUTABLE, FILE, LINK

MAX_FILE_BYTES = 10_000_000
PLACEHOLDER = b"[supervisor did not save this file: "
"""Starts what stands in for the content of a file that is not saved, so that a change to it still shows."""

_MAX_HASHED_BYTES = 250_000_000
_FEWEST_IN_A_PACK = 20
_GIT_TICK_NS = 2_000_000_000
_GONE = f"0 {'0' * 40}"
# No ref points to a checkpoint, so `git gc` has to be told to leave them.
_CONFIG = b"[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\npreciousObjects = true\n"
# Files are saved byte for byte and under any name, whatever the workspace's attributes say. Threads cost more CPU.
_ATTRIBUTES = "* -text -eol -ident -filter !working-tree-encoding\n"
_SETTINGS = """
[core]
protectNTFS = false
protectHFS = false
preloadIndex = false
compression = 1
[index]
version = 4
threads = 1
"""


class Store:
    """Git's index knows which files have changed. Each save works on a copy of it, so processes never collide."""

    def __init__(self, directory: Path, root: str) -> None:
        self._directory, self._root = directory, root
        self.stats: dict[str, Stat] = {}
        """Of each file in the last tree, from just before it was read."""
        self._recent: set[str] = set()
        """Git goes by whole seconds, so it may miss another change to these."""
        self._tree = ""
        self._checksum: bytes | None = None
        """Of the index that all this describes."""

    def save(self, paths: Set[str]) -> str:
        """The id of a tree with those of these files that are there. It is on disk when this returns."""
        try:
            return self._save(paths)
        except GitError:  # the index is only a cache, and may be what is damaged
            (self._directory / "index").unlink(missing_ok=True)
            return self._save(paths)

    @contextmanager
    def writing(self) -> Iterator[Git]:
        """What this git writes joins the store only once it is synced, so a power cut leaves no torn object there."""
        with self._scratch() as (git, scratch):
            yield git
            self._take_objects(git, scratch / "objects")

    def _save(self, paths: Set[str]) -> str:
        with self._scratch() as (git, scratch):
            index, began = scratch / "index", time.time_ns()
            with suppress(FileNotFoundError):
                shutil.copy2(self._directory / "index", index)
            checksum = _checksum(index)
            is_known, self._checksum = checksum == self._checksum, None
            if not is_known:
                self._meet(git, index)
            changed, missed = self._changes(git, is_known=is_known)
            changed = (changed & paths) | (paths - self.stats.keys())
            dropped = missed | (self.stats.keys() - paths)
            if changed or dropped or not is_known:
                _set_entries(git, dict.fromkeys(dropped, _GONE))
                for path in dropped:
                    self.stats.pop(path, None)
                self._add(git, changed)
                self._tree = git("write-tree")
                self._take_objects(git, scratch / "objects")
                if (checksum := _checksum(index)) != _checksum(self._directory / "index"):
                    sync(index)
                    index.replace(self._directory / "index")
            looked_at = (self._recent | changed) & self.stats.keys()
            self._recent = {path for path in looked_at if self.stats[path].changed_ns > began - _GIT_TICK_NS}
            self._checksum = checksum
        return self._tree

    def _meet(self, git: Git, index: Path) -> None:
        """Start from an index that another process wrote. What changed about then is read again, to be sure."""
        indexed = git.names("ls-files")
        doubtful = index.stat().st_mtime_ns - _GIT_TICK_NS if indexed else 0
        self.stats = {path: found for path, found in self._look_at(indexed).items() if found.changed_ns < doubtful}
        self._recent = set()
        _set_entries(git, {path: _GONE for path in indexed if path not in self.stats})

    def _changes(self, git: Git, *, is_known: bool) -> tuple[set[str], set[str]]:
        """The files to read again, and those of them that git takes for unchanged."""
        reported = set(git.names("diff-files", "--name-only"))
        now = self._look_at(reported | self._recent)
        changed = {path for path in reported | self._recent if now.get(path) != self.stats.get(path)}
        # Git always reports a placeholder, since that is not what the file holds.
        changed |= reported & self._recent if is_known else reported
        return changed, changed - reported

    def _add(self, git: Git, paths: set[str]) -> None:
        found = self._look_at(paths)
        by_git = {path for path, status in found.items() if _can_be_saved(self._root + path, status)}
        while by_git:
            try:
                git.names("update-index", "--add", "--remove", "--replace", "--stdin", stdin=sorted(by_git))
                break
            except GitError:  # it gives up on a file that is written while it reads
                steady = {path for path, status in self._look_at(by_git).items() if status == found[path]}
                if steady == by_git:
                    raise
                by_git = steady
        entries = dict.fromkeys(paths - by_git, _GONE)
        for path in entries.keys() & found.keys():
            if (content := _content(self._root + path, found[path])) is None:
                del found[path]
            else:
                name = git.raw("hash-object", "-w", "--stdin", stdin=content).decode().strip()
                entries[path] = f"{mode_of(found[path]):o} {name}"
        _set_entries(git, entries)
        self.stats |= found
        for path in paths - found.keys():
            self.stats.pop(path, None)

    def _look_at(self, paths: Iterable[str]) -> dict[str, Stat]:
        return files_among(self._root, paths)

    @contextmanager
    def _scratch(self) -> Iterator[tuple[Git, Path]]:
        with scratch_repository(self._directory) as scratch:
            for name, text in (("info/attributes", _ATTRIBUTES), ("objects/info/alternates", "../../objects\n")):
                (scratch / name).parent.mkdir()
                (scratch / name).write_text(text)
            (scratch / "config").write_text(_SETTINGS)
            files = self._root if os.path.isdir(self._root) else str(scratch)  # noqa: PTH112 (never raises)
            yield Git.isolated(scratch, self._root).with_options("-C", files, "--work-tree=."), scratch

    def _take_objects(self, git: Git, written: Path) -> None:
        """A few objects get a file each. Many get a pack, which takes one sync for them all."""
        loose = list(written.glob("??/*"))
        if len(loose) >= _FEWEST_IN_A_PACK:
            ids = "".join(f"{file.parent.name}{file.name}\n" for file in loose)
            (written / "pack").mkdir(exist_ok=True)
            git.raw("pack-objects", "--quiet", "--window=0", str(written / "pack/pack"), stdin=ids.encode())
            loose = []
        for file in [*loose, *written.glob("pack/*.pack"), *written.glob("pack/*.idx")]:
            make_folder(folder := self._directory / "objects" / file.parent.name)
            sync(file)
            file.replace(folder / file.name)
            sync(folder)


def create_repository(directory: Path) -> bool:
    """Make `directory` a bare repository. False if it already is one."""
    if (directory / "HEAD").exists():
        return False
    make_folder(directory / "refs")
    make_folder(directory / "objects")
    write_durably(directory / "config", _CONFIG)
    write_durably(directory / "HEAD", b"ref: refs/heads/none\n")
    return True


def share_objects(lender: Path, directory: Path) -> None:
    """By hard links, which outlast the lender's `git gc` and its removal. Nothing is shared across disks."""
    packs = [file for index in lender.glob("pack/*.idx") for file in (index.with_suffix(".pack"), index)]
    folders = set()
    for file in [*packs, *lender.glob("[0-9a-f][0-9a-f]/[0-9a-f]*")]:
        if (folder := directory / "objects" / file.parent.name) not in folders:
            folder.mkdir(exist_ok=True)
            folders |= {folder, folder.parent}
        with suppress(OSError):
            os.link(file, folder / file.name)
    for folder in folders:
        sync(folder)


def files_among(root: str, paths: Iterable[str]) -> dict[str, Stat]:
    """Those that are files or links now."""
    found = {}
    for path in paths:
        with suppress(PermissionError):  # its folder has been closed to us
            if (status := stat_of(root + path)) and (stat.S_ISREG(status.mode) or stat.S_ISLNK(status.mode)):
                found[path] = status
    return found


def mode_of(status: Stat) -> int:
    if stat.S_ISLNK(status.mode):
        return LINK
    return EXECUTABLE if status.mode & stat.S_IXUSR else FILE


def open_file(path: str) -> FileIO:
    """Neither follows a link nor waits on a pipe, should one have taken the file's place since it was listed."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise FileNotFoundError(errno.ENOENT, "It is no longer a file", path)
    return FileIO(descriptor)


def link_target(path: str) -> bytes:
    return os.readlink(os.fsencode(path))  # noqa: PTH115 (pathlib would tidy it)


def digest_of(path: str) -> str:
    with open_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _can_be_saved(path: str, status: Stat) -> bool:
    return mode_of(status) == LINK or (status.size <= MAX_FILE_BYTES and os.access(path, os.R_OK, effective_ids=True))


def _content(path: str, status: Stat) -> bytes | None:
    """What is saved for a file. None if it has gone."""
    version = f"inode {status.inode}, written at {status.modified_ns} ns"
    try:
        if mode_of(status) == LINK:
            return link_target(path)
        if status.size <= MAX_FILE_BYTES:
            with open_file(path) as file:
                return file.read()
        if status.size <= _MAX_HASHED_BYTES:
            version = f"SHA-256 {digest_of(path)}"
    except PermissionError:
        pass
    except OSError as error:
        if error.errno not in REPLACED:
            raise
        return None
    return PLACEHOLDER + f"{status.size:,} bytes, {version}]\n".encode()


def _set_entries(git: Git, entries: dict[str, str]) -> None:
    if entries:
        lines = (f"{entry}\t{path}" for path, entry in entries.items())
        git.names("update-index", "--index-info", stdin=lines)


def _checksum(index: Path) -> bytes:
    """Git ends the file with it."""
    with suppress(OSError), index.open("rb") as file:
        file.seek(-20, os.SEEK_END)
        return file.read()
    return b""
