"""Files that are there in whole after a power cut, or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def write_durably(path: Path, data: bytes) -> None:
    with draft_in(path.parent) as draft:
        draft.write(data)
        publish(draft, path)
    sync(path.parent)


@contextmanager
def draft_in(folder: Path) -> Iterator[IO[bytes]]:
    """A temporary file, which is removed unless it gets published."""
    make_folder(folder)
    with tempfile.NamedTemporaryFile(dir=folder, prefix="tmp_", delete=False) as draft:
        try:
            yield draft
        finally:
            Path(draft.name).unlink(missing_ok=True)


def publish(draft: IO[bytes], path: Path) -> None:
    """Give a draft its name. That name lasts once the folder is synced."""
    draft.flush()
    os.fsync(draft.fileno())
    Path(draft.name).replace(path)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


def sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
