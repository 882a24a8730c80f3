"""What we ask of the user's own repositories. We write nothing there but a line that excludes a file of ours."""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from supervisor.git.command import Git, GitError
from supervisor.process.programs import path_outside

_LARGEST_RULES = 1 << 20


class Repository:
    """One that holds the `workspace`, or is inside it. If it is broken, it tracks and excludes nothing."""

    def __init__(self, top: Path, workspace: str) -> None:
        self.top, self._workspace = top, workspace
        self._tracked: tuple[object, set[str]] = (None, set())

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        top = next((top for top in (folder, *folder.parents) if os.path.lexists(top / ".git")), None)
        return cls(top, f"{folder}/") if top else None

    def tracked(self) -> set[str]:
        """Its files and their folders, by their paths within the workspace. Git is asked when its index has changed."""
        try:
            index = (self._git_dir / "index").stat()
        except OSError:
            return set()
        if self._tracked[0] != (version := (index.st_ino, index.st_ctime_ns, index.st_size)):
            top, names = f"{self.top}/".replace("//", "/"), with_folders(self._ask("ls-files", "-z").split("\0"))
            self._tracked = (version, {(top + name).removeprefix(self._workspace) for name in names})
        return self._tracked[1]

    def excludes(self) -> str:
        return read_rules(self._common_dir / "info" / "exclude")

    def user_excludes(self) -> str:
        configured = self._ask("config", "--path", "--get", "core.excludesFile")
        settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111 (never raises)
        return read_rules(self.top / configured if configured else Path(settings, "git", "ignore"))

    def object_folder(self) -> Path | None:
        """Where it keeps its objects, if their ids are of the kind that checkpoints have."""
        return self._common_dir / "objects" if self._ask("rev-parse", "--show-object-format") == "sha1" else None

    def would_commit(self, file: Path) -> bool:
        """By `git add -A`: it is tracked, or no rule ignores it."""
        path = f":(literal){file.relative_to(self.top)}"
        return bool(self._ask("ls-files", "--cached", "--others", "--exclude-standard", "--", path))

    def exclude(self, file: Path) -> None:
        """Through the clone's own list of exclusions, which is not itself committed."""
        line = "/" + re.sub(r"([][*?\\ ])", r"\\\1", file.relative_to(self.top).as_posix())
        with suppress(OSError):
            exclusions = Path(os.path.realpath(self._common_dir), "info", "exclude")
            if os.path.realpath(exclusions) != str(exclusions):  # an agent's link may lead to any file of the user's
                return
            exclusions.parent.mkdir(exist_ok=True)
            with exclusions.open("a+", errors="surrogateescape") as lines:
                lines.seek(0)
                if line not in lines.read().splitlines():
                    lines.write(f"\n# supervisor's view of its runs\n{line}\n")

    @property
    def _git_dir(self) -> Path:
        """`.git` is the directory, or in a submodule or a linked work tree a file that points to it."""
        pointer = read_rules(self.top / ".git")
        return self.top / (pointer.removeprefix("gitdir:").strip() if pointer.startswith("gitdir:") else ".git")

    @property
    def _common_dir(self) -> Path:
        return self._git_dir / read_rules(self._git_dir / "commondir").strip()

    def _ask(self, *arguments: str) -> str:
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env["PATH"] = path_outside(min(self.top, Path(self._workspace)), env.get("PATH", ""))
        git = Git.at(self.top, env).with_options(f"--git-dir={self._git_dir}", "--work-tree=.")
        with suppress(GitError):
            return git.ask(*arguments) or ""
        return ""


def with_folders(paths: Iterable[str]) -> set[str]:
    """These relative paths, and every folder on the way to them."""
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def read_rules(path: str | Path) -> str:
    """The text of an ignore file. Like git, this takes one that cannot be read for an empty one."""
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            is_file = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            return os.fsdecode(file.read(_LARGEST_RULES).removeprefix(b"\xef\xbb\xbf")) if is_file else ""
    except OSError:
        return ""
