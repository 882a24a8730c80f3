"""What sends work back to its agent although its checks pass."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from posixpath import basename, dirname

from supervisor.git.leaks import Gate
from supervisor.git.trees import LINK, Trees
from supervisor.git.worktree import LARGE_FILE
from supervisor.judge.roles import Role, is_code, is_manifest, role_of
from supervisor.model.text import listed
from supervisor.process.secrets import is_env_file

NOTHING_CHANGED = "The task has changed nothing, so it is not done. If there is nothing to do, say so after BLOCKED:"
_MARKERS = (re.compile(rb"^<{7} ", re.MULTILINE), re.compile(rb"^>{7} ", re.MULTILINE))


def digest_of(file: Path) -> str:
    return hashlib.sha256(_content(file)).hexdigest()


def conflicts(folder: Path, trees: Trees, old: str, new: str, known: Mapping[str, str], *, merging: bool) -> str:
    """`known` has the conflicts of our own merge. `merging` says that the agent has left one of its own half done."""

    def is_marked(path: str) -> bool:
        found = [bool(marker.search(_content(folder / path))) for marker in _MARKERS]
        is_conflict = any(found) if path in known or merging else all(found) and role_of(path) is not Role.TEST
        return is_conflict and not _MARKERS[0].search(trees.read(old, path) or b"")

    if marked := list(filter(is_marked, trees.changed(old, new))):
        return f"There are still conflict markers in {listed(marked)}. Resolve them, and keep the work of both sides."
    if untouched := [path for path, digest in known.items() if digest == digest_of(folder / path)]:
        return (
            f"The conflict in {listed(untouched)} is not resolved: only one side's version is there. Write the version "
            "that serves both. If there can be none, say so after BLOCKED:"
        )
    return ""


def secrets(gate: Gate, old: str, new: str, *, in_place: bool = False) -> str:
    """In place, an env file is where a secret belongs."""
    found = gate.with_masks().in_tree(old, new)
    if not (leaks := [leak for leak in found if not (in_place and is_env_file(basename(leak.path)))]):
        return ""
    return (
        f"The work cannot be taken, because it holds a secret, or the mask for one, at {gate.places(leaks)}. "
        "Take it out, and have the code read it from the environment. A key for a test must have `dummy` in it, or "
        "be made when the test runs."
    )


def nested_repositories(paths: Collection[str]) -> str:
    if not paths:
        return ""
    return (
        f"The work cannot be committed, because {', '.join(paths)} is a git repository of its own. Undo your "
        "changes in a submodule. From a repository that you made or cloned, remove the .git folder."
    )


def links_into(worktrees: Path, trees: Trees, old: str, new: str) -> str:
    """A bench follows such a link to the agent's own files, which go with its worktree."""
    links = [path for path, (_, entry) in trees.entries(old, new).items() if entry and entry.mode == LINK]
    targets = trees.read_many(new, links) if links else {}
    if not (found := [path for path in links if Path(os.fsdecode(targets[path] or b"")).is_relative_to(worktrees)]):
        return ""
    return f"These links lead into a worktree, which will go: {listed(found)}. Link to the work by a relative path."


def large_new_files(folder: Path, trees: Trees, old: str, new: str) -> list[str]:
    def is_large(path: str) -> bool:
        with suppress(OSError):
            return (folder / path).lstat().st_size > LARGE_FILE
        return False

    return [path for path, (before, _) in trees.entries(old, new).items() if not before and is_large(path)]


def about_large_files(paths: list[str]) -> str:
    return (
        f"These new files are over {LARGE_FILE // 10**6} MB, and would be in the history for good: {listed(paths)}. "
        "Remove or ignore them. If they belong there, say so, and end as before."
    )


def ignored_source(ignored: Iterable[str], work: Collection[str]) -> list[str]:
    """Code that an ignore rule has caught by chance: its folder is among other code, and not where a build writes.

    A rule that picks single files out of a folder means to.
    """
    homes = set(map(dirname, filter(is_code, work))) - {"", *map(dirname, filter(is_manifest, work))}
    folders = set(map(dirname, work))
    return [
        path for path in ignored if is_code(path) and dirname(path) not in folders and dirname(dirname(path)) in homes
    ]


def about_ignored_source(paths: list[str]) -> str:
    return (
        f"Git ignores these new files, so no commit would hold them: {listed(paths)}. If they are part of the work, "
        "move them or change the ignore rule. If they are not, say so, and end as before."
    )


def about_left_out(paths: list[str]) -> str:
    return (
        "The check runs in a fresh checkout of your work, with only what the setup builds. Nothing that you change in "
        "what git ignores, or in an installed package, counts there."
        + (f" It lacks these files of yours, which no commit would hold: {listed(paths)}." if paths else "")
    )


def _content(file: Path) -> bytes:
    with suppress(OSError):
        if file.is_file() and not file.is_symlink():
            with file.open("rb") as opened:
                return opened.read(LARGE_FILE)
    return b""
