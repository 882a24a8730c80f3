"""A workspace's files as git trees, and back."""

import hashlib
import os
import re
import stat
from collections import defaultdict
from typing import BinaryIO, NamedTuple

from supervisor.workspace.objects import Objects, Pack
from supervisor.workspace.repository import with_folders

FILE, EXECUTABLE, LINK, _FOLDER = b"100644", b"100755", b"120000", b"40000"

MAX_FILE_BYTES = 10_000_000
_MAX_HASHED_BYTES = 250_000_000

# Stands in for the content of a file that is not saved, so that a change to it still shows.
_PLACEHOLDER = b"[supervisor did not save this file: "
_TREE_LINE = re.compile(rb"(\d+) ([^\0]+)\0(.{20})", re.DOTALL)


class Entry(NamedTuple):
    mode: bytes
    object_id: bytes


Tree = dict[str, Entry]  # by path within the workspace


def save_file(pack: Pack, path: str, status: os.stat_result) -> Entry:
    mode = mode_of(status)
    if mode == LINK:
        return Entry(mode, pack.add("blob", link_target(path)))
    try:
        with open_file(path) as file:
            content = file.read() if os.fstat(file.fileno()).st_size <= MAX_FILE_BYTES else None
        if content is None:
            content = _placeholder(status, digest_of(path) if status.st_size <= _MAX_HASHED_BYTES else None)
    except PermissionError:
        content = _placeholder(status, None)
    return Entry(mode, pack.add("blob", content))


def is_placeholder(content: bytes) -> bool:
    return content.startswith(_PLACEHOLDER)


def mode_of(status: os.stat_result) -> bytes:
    if stat.S_ISLNK(status.st_mode):
        return LINK
    return EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE


def open_file(path: str) -> BinaryIO:
    """Neither follows a link nor waits on a pipe, should one have taken the file's place since it was listed."""
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def link_target(path: str) -> bytes:
    return os.readlink(os.fsencode(path))  # noqa: PTH115 (pathlib would tidy it)


def digest_of(path: str) -> str:
    digest = hashlib.sha256()
    with open_file(path) as file:
        while piece := file.read(1 << 18):
            digest.update(piece)
    return digest.hexdigest()


def save_tree(pack: Pack, tree: Tree) -> bytes:
    """Returns the id of the root."""
    lines: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)  # of each folder, by their place in git's order

    def enter(path: str, entry: Entry) -> None:
        folder, _, name = path.rpartition("/")
        encoded = os.fsencode(name)
        order = encoded + b"/" if entry.mode == _FOLDER else encoded
        lines[folder][order] = b"%s %s\0%s" % (entry.mode, encoded, entry.object_id)

    def save(folder: str) -> bytes:
        return pack.add("tree", b"".join(line for _, line in sorted(lines[folder].items())))

    for path, entry in tree.items():
        enter(path, entry)
    for folder in sorted(with_folders(list(lines)), key=len, reverse=True):
        enter(folder, Entry(_FOLDER, save(folder)))
    return save("")


def load_tree(objects: Objects, root: bytes) -> Tree:
    return differences(objects, None, root)[1]


def differences(objects: Objects, old_root: bytes | None, new_root: bytes) -> tuple[Tree, Tree]:
    """The entries that only the old tree has, and those that only the new one has. Equal folders are not read."""
    sides: tuple[Tree, Tree] = ({}, {})
    pending: list[tuple[str, bytes | None, bytes | None]] = [("", old_root, new_root)]
    while pending:
        prefix, *ids = pending.pop()
        old, new = (set(_TREE_LINE.findall(objects.read(tree_id))) if tree_id else set() for tree_id in ids)
        folders: defaultdict[str, list[bytes | None]] = defaultdict(lambda: [None, None])
        for side, lines in enumerate((old - new, new - old)):
            for mode, name, object_id in lines:
                path = prefix + os.fsdecode(name)
                if mode == _FOLDER:
                    folders[path][side] = object_id
                else:
                    sides[side][path] = Entry(mode, object_id)
        pending += [(f"{path}/", old_id, new_id) for path, (old_id, new_id) in folders.items()]
    return sides


def _placeholder(status: os.stat_result, digest: str | None) -> bytes:
    version = f"SHA-256 {digest}" if digest else f"written at {status.st_mtime_ns} ns"
    return _PLACEHOLDER + f"{status.st_size:,} bytes, {version}]\n".encode()
