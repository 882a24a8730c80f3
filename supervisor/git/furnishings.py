"""What `copy` and the setup put in a worktree, beside the files of its commit."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from supervisor.errors import SetupError
from supervisor.git.listing import NEVER_LISTED


def matches(project: Path, globs: Sequence[str]) -> list[Path]:
    found = {glob: list(project.glob(glob)) for glob in globs}
    if missing := [glob for glob, paths in found.items() if not paths]:
        raise SetupError(
            f"`copy` names {missing[0]}, which is not in {project}. Put it there, or take it off the list."
        )
    return [path for paths in found.values() for path in paths]


def copy_missing(sources: Sequence[Path], checkout: Path, worktree: Path) -> None:
    """A file that is there stays as it is, and nothing is written through a link that leads out of the worktree."""
    for source in sources:
        inside = source.rglob("*") if source.is_dir() and not source.is_symlink() else [source]
        for file in (path for path in inside if path.is_symlink() or path.is_file()):
            target = worktree / file.relative_to(checkout)
            if not os.path.lexists(target) and target.parent.resolve().is_relative_to(worktree.resolve()):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, target, follow_symlinks=False)


def landmarks(paths: Iterable[Path]) -> Iterator[Path]:
    """One file for each of these files and folders, by which to tell later that it is gone. Caches have none."""
    for path in (path for path in paths if path.name not in NEVER_LISTED):
        if path.is_symlink() or not path.is_dir():
            yield path
        elif first := next((Path(top, min(names)) for top, _, names in os.walk(path) if names), None):
            yield first
