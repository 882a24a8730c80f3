"""Acceptance tests: files that a plan gives whole, and that are written into its tasks' worktrees."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from supervisor.engine.secrets import masker_for
from supervisor.git.command import Git, GitError
from supervisor.goal.model import Goal
from supervisor.judge.roles import Role, role_of
from supervisor.model.text import one_line
from supervisor.process.masking import Masker


class AcceptanceTests:
    """Those of one plan, by task. A path is from the workspace, with no link on it."""

    def __init__(self, goal: Goal, written: Iterable[str]) -> None:
        """`written` has the paths that will be added, so that git is asked about them all at once."""
        self._goal = goal
        self._workspace = Path(os.path.realpath(goal.workspace))
        self._texts: dict[str, str] = {}
        self._by_task: dict[str, dict[str, str]] = {}
        self._ignored, self._committed = set[str](), set[str]()
        paths = []
        for path in written:
            with suppress(ValueError):
                paths.append(f"./{self._located(path)}")
        if paths:
            git, start = Git.at(self._workspace, os.environ), goal.branch.start if goal.branch else "HEAD"
            with suppress(GitError):  # none is ignored, or there is no repository, which a start says
                self._ignored = set(map(os.path.normpath, git.names("check-ignore", "--stdin", stdin=paths)))
            with suppress(GitError):
                self._committed = set(git.names("ls-tree", "--name-only", "--end-of-options", start, *paths))

    def of(self, task: str) -> dict[str, str]:
        return self._by_task.get(task, {})

    def add(self, task: str, written: str, text: str, *, to_do: bool) -> None:
        """Raises `ValueError`, with what to mend."""
        path = self._located(written)
        if self._texts.setdefault(path, text) != text:
            raise ValueError(f"the plan gives {path} twice, with different text. Give this test another path")
        if to_do and self._would_overwrite(path, text):
            raise ValueError(f"this would overwrite {path}, which is different. Give the test another path")
        if to_do and path in self._ignored:
            raise ValueError(f"git ignores {path}, so no commit would hold it. Give the test another path")
        if to_do and self._mask.spans(text):
            raise ValueError(
                f"{path} holds a secret, or the mask for one, so no commit may hold it. A key for a test must have "
                "`dummy` in it, or be made when the test runs"
            )
        self._by_task.setdefault(task, {})[path] = text

    @cached_property
    def _mask(self) -> Masker:
        return masker_for(self._goal).with_its_mask()

    def _located(self, written: str) -> str:
        if not written or "\\" in written or written.endswith("/") or not written.isprintable():
            raise ValueError("a test needs the path of a file, with / between its folders, such as tests/test_total.py")
        named = one_line(written)
        found = Path(os.path.realpath(self._workspace / written))
        if written.startswith(("/", "~")) or not found.is_relative_to(self._workspace):
            raise ValueError(f"{named} leads out of the project. Write a path from the workspace that stays in it")
        path = found.relative_to(self._workspace)
        if ".git" in map(str.lower, (*path.parts, *Path(written).parts)):
            raise ValueError(f"{named} leads into .git, which is git's own. Put the test with the project's others")
        if any(os.path.lexists(self._workspace / folder / ".git") for folder in path.parents[:-1]):
            raise ValueError(f"{named} leads into another repository. Put the test with the project's others")
        if role_of(str(path)) is not Role.TEST:
            advice = "Name it as your runner does, such as tests/test_total.py or total.test.ts"
            raise ValueError(f"{one_line(str(path))} is not a test, by its path. {advice}")
        return str(path)

    def _would_overwrite(self, path: str, text: str) -> bool:
        try:
            there = (self._workspace / path).read_bytes()
        except FileNotFoundError:
            return path in self._committed  # a worktree has it, though this checkout does not
        except OSError:  # a folder is there, or a file is where a folder must be
            return True
        return there.replace(b"\r\n", b"\n") != text.encode().replace(b"\r\n", b"\n")  # git may check it out so
