"""Putting the original tests in place for the length of a check, and the agent's files back after it."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from supervisor.git.checkpoints import Workspace
from supervisor.judge.inline import stand_ins
from supervisor.judge.subject import Subject
from supervisor.judge.verdict import Swap
from supervisor.model.text import listed


@contextmanager
def swapped(subject: Subject, originals: str | None = None, paths: Collection[str] | None = None) -> Iterator[None]:
    """With `paths` as `originals` has them. With no paths, whatever is changed meanwhile is discarded."""
    swap = Swap(subject.workspace.checkpoints.take(), originals, None if paths is None else tuple(sorted(paths)))
    subject.record_swap(swap)
    try:
        if originals and paths:
            put_back(subject.workspace, originals, paths, keep_code=True)
        yield
    finally:
        if swap.paths is None:
            discard_since(subject.workspace, swap.saved, subject.log)
        else:
            put_back(subject.workspace, swap.saved, swap.paths)
        subject.record_swap(None)


def discard_since(workspace: Workspace, checkpoint: str, log: FilteringBoundLogger) -> None:
    """A person's edits look like a reviewer's, so the log says what goes, and which checkpoint has it."""
    now = workspace.checkpoints.take()
    if paths := workspace.checkpoints.changed(checkpoint, now):
        log.warning("discarded", files=listed(paths), saved_checkpoint=now)
        put_back(workspace, checkpoint, paths)


def put_back(workspace: Workspace, originals: str, paths: Collection[str] | None, *, keep_code: bool = False) -> None:
    """With `keep_code`, a source file that holds its own tests gets back only those. No `paths` means all."""
    checkpoints = workspace.checkpoints
    now = checkpoints.take()
    paths = checkpoints.changed(originals, now) if paths is None else paths
    mixed = stand_ins(checkpoints, originals, now) if keep_code else {}
    mixed = {path: mixed[path] for path in paths if path in mixed and not (workspace.path / path).is_symlink()}
    with _as_new_files(workspace.path, paths):
        checkpoints.restore(originals, only=(set(paths) - mixed.keys()).__contains__)
        for path, text in mixed.items():
            (workspace.path / path).write_bytes(text)


def undo_swap(workspace: Workspace, swap: Swap) -> None:
    """Take the original tests out again, after a crash. A file that a person has edited since is theirs, and stays."""
    if not (swap.originals and swap.paths):
        return
    checkpoints, originals = workspace.checkpoints, swap.originals
    now, mixed = checkpoints.take(), stand_ins(checkpoints, originals, swap.saved)

    def stands_in(path: str) -> bool:
        stand_in = mixed.get(path) or checkpoints.read(originals, path)
        return checkpoints.read(now, path) in (stand_in, None, b"")

    put_back(workspace, swap.saved, tuple(filter(stands_in, swap.paths)))


@contextmanager
def _as_new_files(root: Path, paths: Collection[str]) -> Iterator[None]:
    """Python takes a file of the same size, written in the same second, for the one that it has compiled already."""
    before = {}
    for path in paths:
        with suppress(OSError):
            before[root / path] = int((root / path).lstat().st_mtime)
    yield
    for file, second in before.items():
        with suppress(OSError):
            if int(file.lstat().st_mtime) <= second:
                os.utime(file, (second + 1, second + 1), follow_symlinks=False)
