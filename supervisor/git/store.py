"""A run's own git directory, and saving a folder's files in it as a tree."""

import errno
import hashlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from supervisor.git.command import Git, GitError
from supervisor.git.durable import make_folder, sync, write_durably
from supervisor.git.listing import REPLACED, Stat, stat_of
from supervisor.git.trees import EXECUTABLE, FILE, LINK, CheckpointError, Content, Trees

MAX_FILE_BYTES = 10_000_000
PLACEHOLDER = b"[supervisor did not save this file: "
"""Starts what stands in for the content of a file that is not saved, so that a change to it still shows."""

_MAX_HASHED_BYTES = 250_000_000
_FEWEST_IN_A_PACK = 20
_MOST_UNINDEXED = 100
_GIT_TICK_NS = 2_000_000_000
_GONE = f"0 {'0' * 40}"
# No ref points to a checkpoint, so `git gc` has to be told to leave them.
_CONFIG = b"[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\npreciousObjects = true\n"
# Files are saved byte for byte and under any name, whatever the workspace's attributes say. Threads cost more CPU.
_ATTRIBUTES = b"* -text -eol -ident -filter !working-tree-encoding\n"
_SETTINGS = (
    "core.protectNTFS=false", "core.protectHFS=false", "core.compression=1", "core.preloadIndex=false",
    "index.threads=1",
)  # fmt: skip


class Store:
    """Git's index tells which files have changed. It is only ever replaced whole, so processes share no lock.

    Writing an index costs as much as checking every file, so a few changes go straight into the last tree.
    """

    def __init__(self, directory: Path, root: str) -> None:
        self._directory, self._root, self._index = directory, root, directory / "index"
        settings = (word for setting in _SETTINGS for word in ("-c", setting))
        self._git = Git.isolated(directory, root).with_options(*settings)
        self.stats: dict[str, Stat] = {}
        """Of each file in the last tree, from just before it was read."""
        self._tree = ""
        self._paths: frozenset[str] = frozenset()
        self._unindexed: dict[str, int] = {}
        """The files in which that tree differs from the index, with a hash of what it has."""
        self._recent: set[str] = set()
        """Git goes by whole seconds, so it may miss another change to these."""
        self._checksum: bytes | None = None
        """Of the index that all this describes."""

    def save(self, paths: frozenset[str]) -> str:
        """The id of a tree with those of these files that are there. It is on disk when this returns."""
        try:
            return self._save(paths)
        except (GitError, CheckpointError):  # the index is only a cache, and may be what is damaged
            self.drop_index()
            return self._save(paths)

    def drop_index(self) -> None:
        with suppress(OSError):
            self._index.unlink()

    @contextmanager
    def writing(self) -> Iterator[Git]:
        """What this git writes joins the store only once it is synced, so a power cut leaves no torn object there."""
        with tempfile.TemporaryDirectory(prefix="tmp_", dir=self._directory) as written:
            git = self._git.with_env(GIT_OBJECT_DIRECTORY=written)
            Path(written, "info").mkdir()
            Path(written, "info/alternates").write_text("../objects\n")
            yield git
            self._take_objects(git, Path(written))

    def _save(self, paths: frozenset[str]) -> str:
        began, checksum, self._checksum = time.time_ns(), self._checksum, None
        changed = self._changed(paths) if checksum is not None else set()
        if checksum != _checksum(self._index):  # this is our first, or another process has replaced it
            changed, checksum = self._index_anew(paths, None)
        elif self._is_little(changed):
            self._edit_tree(changed, paths)
        else:
            changed, checksum = self._index_anew(paths, changed)
        looked_at = (self._recent | changed) & self.stats.keys()
        self._recent = {path for path in looked_at if self.stats[path].changed_ns > began - _GIT_TICK_NS}
        self._checksum, self._paths = checksum, paths
        return self._tree

    def _changed(self, paths: frozenset[str]) -> set[str]:
        """What may differ from the last tree. Git also reports each placeholder, whose file is often as it was."""
        reported = {*self._at_root(self._git).names("diff-files", "--name-only"), *self._unindexed}
        now = files_among(self._root, (reported | self._recent) & paths)
        changed = {path for path in reported | self._recent if now.get(path) != self.stats.get(path)}
        if paths is not self._paths or len(paths) != len(self.stats):
            changed |= paths.symmetric_difference(self.stats)
        return changed | (reported & self._recent)

    def _is_little(self, changed: set[str]) -> bool:
        if len(changed | self._unindexed.keys()) > _MOST_UNINDEXED:
            return False
        return sum(status.size for status in files_among(self._root, changed).values()) <= MAX_FILE_BYTES

    def _edit_tree(self, changed: set[str], paths: frozenset[str]) -> None:
        found = self._look_again(changed, paths)
        contents = {path: _content(self._root + path, found[path]) if path in found else None for path in changed}
        if news := {path: new for path, new in contents.items() if self._unindexed.get(path) != hash(new)}:
            with self.writing() as git:
                self._tree = Trees(git).with_entries(self._tree, news)
            self._unindexed |= {path: hash(new) for path, new in news.items()}

    def _index_anew(self, paths: frozenset[str], changed: set[str] | None) -> tuple[set[str], bytes]:
        """Bring a copy of the index up to date. Returns the files that were read, and its checksum."""
        with tempfile.TemporaryDirectory(prefix="tmp_", dir=self._directory) as scratch:
            index = Path(scratch, "index")
            with suppress(FileNotFoundError):
                shutil.copy2(self._index, index)
            with self.writing() as writer:
                git = self._at_root(writer).with_env(GIT_INDEX_FILE=str(index))
                changed = self._meet(git, index, paths) if changed is None else changed | self._unindexed.keys()
                _set_entries(git, dict.fromkeys(changed, _GONE))
                self._add(git, self._look_again(changed, paths))
                self._tree, self._unindexed = git("write-tree"), {}
            if (checksum := _checksum(index)) != _checksum(self._index):
                sync(index)
                index.replace(self._index)
        return changed, checksum

    def _meet(self, git: Git, index: Path, paths: frozenset[str]) -> set[str]:
        """What may differ from an index that we did not write. What changed about then is read again, to be sure."""
        if not (attributes := self._directory / "info/attributes").exists():
            write_durably(attributes, _ATTRIBUTES)
        indexed = set(git.names("ls-files"))
        self.stats = files_among(self._root, indexed)
        doubtful = index.stat().st_mtime_ns - _GIT_TICK_NS if indexed else 0
        recent = {path for path, status in self.stats.items() if status.changed_ns > doubtful}
        return {*git.names("diff-files", "--name-only")} | recent | (indexed ^ paths)

    def _look_again(self, changed: set[str], paths: frozenset[str]) -> dict[str, Stat]:
        found = files_among(self._root, changed & paths)
        for path in changed - found.keys():
            self.stats.pop(path, None)
        self.stats |= found
        return found

    def _add(self, git: Git, found: dict[str, Stat]) -> None:
        by_git = {path for path, status in found.items() if _can_be_saved(self._root + path, status)}
        while by_git:
            try:
                git.names("update-index", "--add", "--remove", "--stdin", stdin=sorted(by_git))
                break
            except GitError:  # it gives up on a file that is written while it reads
                steady = {path for path, status in files_among(self._root, by_git).items() if status == found[path]}
                if steady == by_git:
                    raise
                by_git = steady
        entries = {}
        for path in found.keys() - by_git:
            if content := _content(self._root + path, found[path]):
                name = git.raw("hash-object", "-w", "--stdin", stdin=content.data).decode().strip()
                entries[path] = f"{content.mode:o} {name}"
        _set_entries(git, entries)

    def _at_root(self, git: Git) -> Git:
        """A workspace that is gone is like an empty one."""
        root = self._root if os.path.isdir(self._root) else f"{self._directory}/refs"  # noqa: PTH112 (never raises)
        return git.with_options("-C", root, "--work-tree=.")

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


def _content(path: str, status: Stat) -> Content | None:
    """What is saved for a file. None if it has gone."""
    version = f"inode {status.inode}, written at {status.modified_ns} ns"
    try:
        if mode_of(status) == LINK:
            return Content(LINK, link_target(path))
        if status.size <= MAX_FILE_BYTES:
            with open_file(path) as file:
                return Content(mode_of(status), file.read())
        if status.size <= _MAX_HASHED_BYTES:
            version = f"SHA-256 {digest_of(path)}"
    except PermissionError:
        pass
    except OSError as error:
        if error.errno not in REPLACED:
            raise
        return None
    return Content(mode_of(status), PLACEHOLDER + f"{status.size:,} bytes, {version}]\n".encode())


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
