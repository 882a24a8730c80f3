"""A workspace's files as git trees, and back."""

import errno
import hashlib
import os
import stat
from io import FileIO
from typing import NamedTuple

from dulwich.diff_tree import tree_changes
from dulwich.object_store import commit_tree_changes, iter_tree_contents
from dulwich.objects import Blob, ObjectID
from dulwich.objects import Tree as GitTree

from supervisor.git.objects import Objects
from supervisor.git.repository import with_folders

FILE, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000

MAX_FILE_BYTES = 10_000_000
_MAX_HASHED_BYTES = 250_000_000

# Stands in for the content of a file that is not saved, so that a change to it still shows.
PLACEHOLDER = b"[supervisor did not save this file: "


class Entry(NamedTuple):
    mode: int
    object_id: ObjectID


Tree = dict[str, Entry]  # by path within the workspace


def save_file(objects: Objects, path: str, status: os.stat_result) -> Entry:
    blob = Blob.from_string(link_target(path) if mode_of(status) == LINK else _content(path, status))
    objects.add_object(blob)
    return Entry(mode_of(status), blob.id)


def save_tree(objects: Objects, tree: Tree, base: tuple[str, Tree] | None = None) -> str:
    """Returns its id. With `base`, an id and its files, only the folders that differ from that are built."""
    base_id, old = base or (None, {})
    added = {path: entry for path, entry in tree.items() if old.get(path) != entry}
    # A file that takes a folder's place has already removed all that was in it.
    removed = [path for path in old.keys() - tree.keys() if added.keys().isdisjoint(with_folders([path]))]
    changes: list[tuple[bytes, int | None, ObjectID | None]] = [(os.fsencode(path), None, None) for path in removed]
    changes += [(os.fsencode(path), entry.mode, entry.object_id) for path, entry in added.items()]
    return commit_tree_changes(objects, ObjectID(base_id.encode()) if base_id else GitTree(), changes).decode()


def load_tree(objects: Objects, root: ObjectID) -> Tree:
    return {os.fsdecode(path): Entry(mode, sha) for path, mode, sha in iter_tree_contents(objects, root)}


def differing_paths(objects: Objects, old: ObjectID, new: ObjectID) -> set[str]:
    sides = (side for change in tree_changes(objects, old, new) for side in (change.old, change.new))
    return {os.fsdecode(side.path) for side in sides if side}


def content_of(objects: Objects, entry: Entry) -> bytes | None:
    """None for a file that was too large or unreadable to be saved."""
    content = objects[entry.object_id].as_raw_string()
    return None if content.startswith(PLACEHOLDER) else content


def mode_of(status: os.stat_result) -> int:
    if stat.S_ISLNK(status.st_mode):
        return LINK
    return EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE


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


def _content(path: str, status: os.stat_result) -> bytes:
    version = f"inode {status.st_ino}, written at {status.st_mtime_ns} ns"
    try:
        if status.st_size <= MAX_FILE_BYTES:
            with open_file(path) as file:
                return file.read()
        if status.st_size <= _MAX_HASHED_BYTES:
            version = f"SHA-256 {digest_of(path)}"
    except PermissionError:
        pass
    return PLACEHOLDER + f"{status.st_size:,} bytes, {version}]\n".encode()
