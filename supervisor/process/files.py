"""Reads and writes the workspace's files for an agent, and no others, wherever a name's links may lead."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

_TO_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY)  # a folder that may be entered and not listed


class FileError(Exception):
    """Its message is for the agent, whose mistake it is to mend."""


class NoSuchFileError(FileError):
    pass


@dataclass(frozen=True)
class Files:
    root: Path
    """Where relative names start."""
    permits: Callable[[Path, bool], bool] | None = None
    """A sandbox's word on a path, and on whether it may be written. Without one, only what is in `root` is allowed."""

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        with self._located(name, writing=False) as (folder, file):
            _mode_of(folder, file, name)
            with os.fdopen(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as stream:
                yield stream

    def write(self, name: str, data: bytes, modified_ns: int | None = None) -> None:
        """Make or replace a file and its folders. A crash or a full disk never leaves half of it."""
        with self._located(name, writing=True) as (folder, file):
            mode = _mode_of(folder, file, name)
            if mode is not None and not os.access(file, os.W_OK, dir_fd=folder):
                raise FileError(f"{name} is read-only.")
            draft = f".{uuid4().hex}.tmp"
            try:
                with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as new:
                    if mode is not None:
                        os.fchmod(new.fileno(), mode)
                    new.write(data)
                if modified_ns is not None:
                    os.utime(draft, ns=(modified_ns, modified_ns), dir_fd=folder, follow_symlinks=False)
                os.replace(draft, file, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)

    def remove(self, name: str) -> None:
        with suppress(NoSuchFileError), self._located(name, writing=True) as (folder, file):
            os.unlink(file, dir_fd=folder)

    @contextmanager
    def _located(self, name: str, *, writing: bool) -> Iterator[tuple[int, str]]:
        """The open folder of the file that `name` leads to, and the file's name in it."""
        try:
            root = self.root.resolve()
            path = (root / name).resolve()
            # At a loop of links, `resolve` stops following them and only tidies the rest.
            if not (self.permits or path.is_relative_to(root)) or path.resolve() != path:
                raise FileError(f"{name} leads outside the workspace, and the file tools stay inside it.")
            if self.permits and not self.permits(path, writing):
                raise FileError(f"The sandbox does not let you {'change' if writing else 'read'} {name}.")
            start = root if path.is_relative_to(root) else Path("/")
            *folders, file = path.relative_to(start).parts or (".",)
            with _descend(start, folders, make=writing) as folder:
                yield folder, file
        except FileNotFoundError as error:
            raise NoSuchFileError(f"{name}: {error.strerror}") from error
        except (OSError, ValueError, RuntimeError) as error:  # the last two: a NUL in the name, a loop of links
            raise FileError(f"{name}: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def _descend(root: Path, names: Sequence[str], *, make: bool) -> Iterator[int]:
    """Follows no link: a process of the agent's may have put one in a folder's place since the path was judged."""
    with ExitStack() as stack:
        folder = None
        for name in (str(root), *names):
            if make and folder is not None:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            folder = os.open(name, _TO_PASS_THROUGH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            stack.callback(os.close, folder)
        assert folder is not None
        yield folder


def _mode_of(folder: int, file: str, name: str) -> int | None:
    """The permissions of an ordinary file, or None if there is nothing of that name."""
    try:
        mode = os.stat(file, dir_fd=folder, follow_symlinks=False).st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise FileError(f"{name} is {'a folder' if stat.S_ISDIR(mode) else 'not an ordinary file'}.")
    return stat.S_IMODE(mode)
