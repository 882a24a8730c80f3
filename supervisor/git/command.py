"""Running git. Hooks, filters, signing and credentials are its job, so it runs as any child of a run does."""

import ast
import os
import re
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from supervisor.errors import SetupError
from supervisor.model.text import clip, duration
from supervisor.process.executor import Executor, Finished
from supervisor.process.lock import Lock
from supervisor.process.masking import Masker

TIMEOUT = 3600
"""Seconds. A hook may run a whole test suite."""
_OUTPUT_LIMIT = 100_000_000
# Set when we are started from a hook or an alias, and they would point every command at the user's own index.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# Nobody is there to answer a prompt, and looking at a checkout must not write to its index.
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true", "GIT_OPTIONAL_LOCKS": "0"}
# These take a moment and leave no process behind, so they need no keeper, which would cost ten times as much.
_QUICK = frozenset({
    "add", "branch", "cat-file", "check-ref-format", "commit-tree", "config", "diff-index", "diff-tree",
    "for-each-ref", "hash-object", "log", "ls-files", "ls-tree", "merge-base", "read-tree", "remote", "reset",
    "rev-list", "rev-parse", "symbolic-ref", "update-index", "update-ref", "var", "write-tree",
})  # fmt: skip
_HALF_MADE_WORKTREE = re.compile(r"failed to read .*/worktrees/.*/commondir")
"""Git says this if it lists the worktrees just as another run is making one."""


class GitError(SetupError):
    """Git could not do what was asked, and says why."""


@dataclass(frozen=True)
class Git:
    executor: Executor
    stop: Callable[[], object] = lambda: None
    options: tuple[str, ...] = ()
    """What goes before each command's name."""

    @classmethod
    def at(
        cls,
        folder: Path | str,
        env: Mapping[str, str],
        stop: Callable[[], object] = lambda: None,
        lock: Lock | None = None,
    ) -> Self:
        """For a folder of the user's own, with their logins, and outside any sandbox."""
        return cls(Executor(Path(folder), without_git_location(env), Masker(), lock), stop)

    def with_env(self, **variables: str) -> Self:
        return replace(self, executor=self.executor.with_env(variables))

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        """What the command prints. Raises `GitError` if it fails."""
        finished = self.attempt(*arguments, stdin=stdin)
        if not finished.ok:
            raise self.error(arguments[0], finished)
        return finished.output.rstrip("\n")

    def ask(self, *arguments: str) -> str | None:
        """What the command prints, or None where its answer is no."""
        finished = self.attempt(*arguments)
        return finished.output.rstrip("\n") if finished.ok else None

    def attempt(self, *arguments: str, stdin: str = "") -> Finished:
        """The output is not masked, since it holds ids and paths. What reaches a log or a page is masked there."""
        for _ in range(3):
            finished = self._run(arguments, stdin)
            if finished.ok or not _HALF_MADE_WORKTREE.search(finished.errors):
                break
        return finished

    def _run(self, arguments: tuple[str, ...], stdin: str) -> Finished:
        executor = replace(self.executor, mask=Masker()).with_env(_UNATTENDED)
        argv = ["git", "-c", "core.quotePath=true", *self.options, *arguments]
        # `-u` writes files, which a filter may have to download.
        if arguments[0] in _QUICK and "-u" not in arguments and not executor.sandbox:
            with suppress(OSError):  # the executor meets it too, and says what is missing
                return _quickly(argv, executor, stdin)
        finished = executor.run(
            argv, stdin=stdin, merge=False, limit=_OUTPUT_LIMIT, timeout=TIMEOUT, stop=lambda: bool(self.stop())
        )
        if finished.ending != "exited":
            raise GitError(f"`git {arguments[0]}` was stopped after {duration(finished.seconds)}.")
        if finished.exit_code == 127:
            raise GitError("A run on a branch needs git. Install it, or add its folder to the PATH.")
        return finished

    def error(self, command: str, finished: Finished) -> GitError:
        return GitError(f"`git {command}` failed in {self.executor.cwd}.\n{all_output(finished)}".strip())

    def commit_of(self, name: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def tip(self, branch: str) -> str | None:
        return self.commit_of(f"refs/heads/{branch}")

    def checkout_of(self, branch: str) -> str:
        """The folder in which `branch` is checked out, if there is one."""
        return self("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}")

    def tree_of(self, commit: str) -> str:
        return self("rev-parse", f"{commit}^{{tree}}")

    def is_ancestor(self, older: str, newer: str) -> bool:
        return older == newer or self.ask("merge-base", "--is-ancestor", older, newer) is not None


def _quickly(argv: list[str], executor: Executor, stdin: str) -> Finished:
    """It holds the run's lock, so that after a kill the next owner waits for it. A file monitor would keep it."""
    done = subprocess.run(
        [argv[0], "-c", "core.fsmonitor=false", *argv[1:]],
        input=stdin,
        pass_fds=[executor.lock.fd] if executor.lock else [],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
        start_new_session=True,
        cwd=executor.cwd,
        env=executor.child_env,
    )
    return Finished("exited", done.returncode, done.stdout, done.stderr, size=0, seconds=0)


def without_git_location(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _LOCATING}


def all_output(finished: Finished) -> str:
    return clip(f"{finished.output}\n{finished.errors}".strip(), 8000)


def unquoted(path: str) -> str:
    """A path as git prints it: in the quotes of C, if it has any unusual character."""
    return os.fsdecode(ast.literal_eval(f"b{path}")) if path.startswith('"') else path
