"""What git says of two checkpoints."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from supervisor.errors import SupervisorError
from supervisor.git.listing import printable
from supervisor.model.text import one_line
from supervisor.process.executor import Executor
from supervisor.process.masking import Masker
from supervisor.process.search_path import path_outside

MAX_DIFF_CHARACTERS = 2_000_000
_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class FileChange:
    path: str
    renamed_from: str | None
    added: int | None
    removed: int | None
    """Lines. None for a binary file."""
    patch: str
    """From its `diff --git` line on, in whole lines."""
    cut: bool
    """Whether the patch goes on."""


def diff_text(directory: Path, workspace: str, before: str, after: str, *, stat: bool) -> str:
    return _diff_tree(directory, workspace, "--stat=100" if stat else "--patch", before, after)


def file_changes(directory: Path, workspace: str, before: str, after: str, patch_bytes: int) -> list[FileChange]:
    """Every file, with up to `patch_bytes` of its patch while they come to less than MAX_DIFF_CHARACTERS in all."""
    with _output_of(directory, workspace, "--numstat", "-z", before, after) as output:
        fields = iter(printable(os.fsdecode(b"".join(output))).split("\0")[:-1])
    changes = []
    with _output_of(directory, workspace, "--patch", before, after) as output:
        for counts, (patch, cut) in zip(fields, _patches(output, patch_bytes), strict=True):
            *lines, path = counts.split("\t", 2)
            old_path, path = (None, path) if path else (next(fields), next(fields))
            added, removed = (None if number == "-" else int(number) for number in lines)
            changes.append(FileChange(path, old_path, added, removed, patch.decode(errors="replace"), cut))
    return changes


def _patches(lines: Iterable[bytes], limit: int) -> Iterator[tuple[bytearray, bool]]:
    header, patch, cut, room = b"", bytearray(), False, MAX_DIFF_CHARACTERS
    for line in lines:
        if line.startswith(b"diff --git ") and line != header:  # a file that became a link has its header twice
            if header:
                yield patch, cut
            header, patch, cut, room = line, bytearray(), False, room - len(patch)
        cut = cut or len(patch) + len(line) > min(limit, room)
        if not cut:
            patch += line
    if header:
        yield patch, cut


@contextmanager
def _output_of(directory: Path, workspace: str, *arguments: str) -> Iterator[Iterable[bytes]]:
    """All of it, however long."""
    with tempfile.NamedTemporaryFile() as output:
        _diff_tree(directory, workspace, f"--output={output.name}", *arguments)
        yield output


def _diff_tree(directory: Path, workspace: str, *arguments: str) -> str:
    path = path_outside(workspace, os.environ.get("PATH", ""))
    # With no HOME, git finds none of the user's settings or attributes.
    env = {"PATH": path, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
    command = ["git", "--git-dir=.", "-c", "core.quotePath=false", "diff-tree", "-r", "-M", *arguments]
    executor = Executor(directory, env, Masker())
    finished = executor.run(command, merge=False, limit=MAX_DIFF_CHARACTERS, timeout=_TIMEOUT_SECONDS)
    if not finished.ok:
        cause = one_line(finished.errors) or "it took too long"
        raise SupervisorError(f"git could not compare the checkpoints in {directory}: {cause}")
    return finished.output
