"""Puts a checkpoint's files back, and removes or overwrites nothing that is not saved."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from supervisor.workspace.objects import Objects
from supervisor.workspace.trees import EXECUTABLE, LINK, Tree, is_placeholder


def put_back(objects: Objects, root: Path, present: Tree, wanted: Tree, removable: Collection[str]) -> list[str]:
    """Turn the files `present`, which have just been saved, into those `wanted`. Returns the paths left as they were.

    Of the files that are not wanted, only those in `removable` go: the checkpoint says nothing about the others.
    """

    def is_saved(tree: Tree, path: str) -> bool:
        return path not in tree or not is_placeholder(objects.read(tree[path].object_id))

    paths = {path for path in {*wanted, *removable} if present.get(path) != wanted.get(path)}
    # This reads every object that is needed, so damage comes to light before the first change.
    left = {path for path in paths if not (is_saved(present, path) and is_saved(wanted, path))}
    for path in sorted(paths - left - wanted.keys()):
        _remove(root, Path(path))
    for path in sorted((paths - left) & wanted.keys()):
        if path in present or _make_room(root, Path(path)):
            _write(root / path, wanted[path].mode, objects.read(wanted[path].object_id))
        else:
            left.add(path)
    return sorted(left)


def _remove(root: Path, path: Path) -> None:
    (root / path).unlink(missing_ok=True)
    with suppress(OSError):  # up to the first folder that is not empty
        for folder in path.parents[:-1]:
            (root / folder).rmdir()


def _make_room(root: Path, path: Path) -> bool:
    """Create the folders of a new file. False if something that was not saved is in the way."""
    for folder in (root / parent for parent in reversed(path.parents[:-1])):
        if not os.path.lexists(folder):
            folder.mkdir()
        elif not stat.S_ISDIR(folder.lstat().st_mode):
            return False
    if not (root / path).is_symlink():
        for empty, _, _ in os.walk(root / path, topdown=False):
            with suppress(OSError):
                Path(empty).rmdir()
    return not os.path.lexists(root / path)


def _write(path: Path, mode: bytes, content: bytes) -> None:
    """A new file replaces the old, so that nothing is written through a link, hard or symbolic."""
    kept = path.stat().st_mode & 0o666 if path.exists() and not path.is_symlink() else None
    path.unlink(missing_ok=True)
    if mode == LINK:
        path.symlink_to(os.fsdecode(content))
        return
    permissions = 0o666 if kept is None else kept
    if mode == EXECUTABLE:
        permissions |= (permissions & 0o444) >> 2
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions), "wb") as file:
        file.write(content)
    if kept is not None:
        path.chmod(permissions)  # whatever the umask
