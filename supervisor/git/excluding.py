"""Keeping a file of ours out of the commits of the repository that it is in."""

import os
import re
from contextlib import suppress
from pathlib import Path

from supervisor.git.repository import is_seen_by_git


def would_be_committed(file: Path) -> bool:
    """By `git add -A`: it is tracked, or no rule ignores it."""
    return bool(top := _top_of(file)) and is_seen_by_git(str(top), str(file))


def exclude_from_git(file: Path) -> None:
    """Through the clone's own list of exclusions, which is not itself committed."""
    if not (top := _top_of(file)):
        return
    line = "/" + re.sub(r"([][*?\\ ])", r"\\\1", file.relative_to(top).as_posix())
    with suppress(OSError):
        exclusions = Path(os.path.realpath(_shared_git_folder(top)), "info", "exclude")
        if os.path.realpath(exclusions) != str(exclusions):  # an agent's link may lead to any file of the user's
            return
        exclusions.parent.mkdir(exist_ok=True)
        with exclusions.open("a+", errors="surrogateescape") as lines:
            lines.seek(0)
            if line not in lines.read().splitlines():
                lines.write(f"\n# supervisor's view of its runs\n{line}\n")


def _top_of(file: Path) -> Path | None:
    return next((folder for folder in file.parents if (folder / ".git").exists()), None)


def _shared_git_folder(top: Path) -> Path:
    """In a worktree or a submodule, `.git` is a file that names the real folder."""
    git = top / ".git"
    if git.is_file():
        git = top / git.read_text().removeprefix("gitdir:").strip()
    return git / (git / "commondir").read_text().strip() if (git / "commondir").exists() else git
