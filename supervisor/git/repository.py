"""What we ask of the user's own git repositories. We only ever read them."""

import os
import stat
import subprocess
from collections.abc import Iterable
from pathlib import Path

from supervisor.process.programs import path_outside

_TIMEOUT_SECONDS = 60
_LARGEST_RULES = 1 << 20


class TrackedFiles:
    """Knows what each repository tracks, and asks git again only when an index has changed."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._known: dict[str, tuple[tuple[int, ...], frozenset[str]]] = {}

    def of(self, top: str) -> frozenset[str]:
        """The files that the repository at `top` tracks, and their folders, by their paths within the root."""
        try:
            index = (_git_directory(top) / "index").stat()
        except OSError:
            return frozenset()
        version = (index.st_ino, index.st_ctime_ns, index.st_size)
        if top not in self._known or self._known[top][0] != version:
            names = _ask_git(top, "ls-files", "-z", workspace=self._root).split("\0")
            self._known[top] = (
                version,
                frozenset((top + name).removeprefix(self._root) for name in with_folders(names)),
            )
        return self._known[top][1]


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


def repository_excludes(top: str) -> str:
    directory = _git_directory(top)
    shared = read_rules(directory / "commondir").strip()  # set in a linked work tree
    return read_rules(directory / shared / "info" / "exclude")


def user_excludes(top: str) -> str:
    configured = _ask_git(top, "config", "--path", "--get", "core.excludesFile").removesuffix("\n")
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111 (never raises)
    return read_rules(Path(top, configured) if configured else Path(settings, "git", "ignore"))


def object_folder(top: str) -> Path | None:
    """Where the repository keeps its objects, if their ids are of the kind that checkpoints have."""
    kind, _, folder = _ask_git(top, "rev-parse", "--show-object-format", "--git-path", "objects").partition("\n")
    return Path(top, folder.removesuffix("\n")) if kind == "sha1" else None


def is_seen_by_git(top: str, file: str) -> bool:
    listing = (
        "ls-files",
        "--cached",
        "--others",
        "--exclude-standard",
        "--",
        f":(literal){os.path.relpath(file, top)}",
    )
    return bool(_ask_git(top, *listing))


def _git_directory(top: str) -> Path:
    """`.git` is the directory, or in a submodule or a linked work tree a file that points to it."""
    pointer = read_rules(Path(top, ".git"))
    return Path(top, pointer.removeprefix("gitdir:").strip() if pointer.startswith("gitdir:") else ".git")


def _ask_git(top: str, *arguments: str, workspace: str = "") -> str:
    """What git prints; nothing if it fails or is not installed. Give the `workspace` if `top` may be inside it."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env["PATH"] = path_outside(workspace or top, env.get("PATH", ""))
    command = ["git", f"--git-dir={_git_directory(top)}", "--work-tree=.", "-c", "core.fsmonitor=false", *arguments]
    try:
        answer = subprocess.run(
            command,
            cwd=top,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            start_new_session=True,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return os.fsdecode(answer.stdout)
