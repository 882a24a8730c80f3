"""The one way to run git. Hooks, filters and credentials are its job, so it runs as any child of a run does."""

import ast
import os
import re
import subprocess
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

from supervisor.errors import SetupError
from supervisor.model.text import clip, duration
from supervisor.process.child import cannot_enter, encoded
from supervisor.process.confinement import Confined
from supervisor.process.executor import Executor, Finished
from supervisor.process.lock import Lock
from supervisor.process.masking import Masker
from supervisor.process.programs import path_outside

LEAST_VERSION = (2, 34)
TIMEOUT = 3600
"""Seconds. A hook may run a whole test suite."""
_OUTPUT_LIMIT = 100_000_000
# Set when we are started from a hook or an alias, and they would point every command at the user's own index.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# Nobody is there to answer a prompt, and looking at a checkout must not write to its index.
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true", "GIT_OPTIONAL_LOCKS": "0"}
# These take a moment and leave no process behind, so they need no keeper, which would double their cost.
_QUICK = frozenset({
    "add", "branch", "cat-file", "check-ignore", "check-ref-format", "commit-tree", "config", "diff-index",
    "diff-tree", "for-each-ref", "grep", "hash-object", "log", "ls-files", "ls-tree", "merge-base", "read-tree",
    "remote", "reset", "rev-list", "rev-parse", "symbolic-ref", "update-index", "update-ref", "var", "version",
    "write-tree",
})  # fmt: skip
_HALF_MADE_WORKTREE = re.compile(r"failed to read .*/worktrees/.*/commondir")
"""Git says this if it lists the worktrees just as another run is making one."""
_INSTALL = "Install git {}.{} or newer, and put it first on the PATH.".format(*LEAST_VERSION)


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

    @classmethod
    def isolated(cls, git_dir: Path, workspace: Path | str) -> Self:
        """For a git directory of our own. It has none of the user's settings, and is no program of the workspace's."""
        env = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "XDG_", "HOME"))}
        path = path_outside(workspace, env.get("PATH", ""))
        env |= {"PATH": path, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
        return cls.at("/", env).with_options(f"--git-dir={git_dir}")

    def with_env(self, **variables: str) -> Self:
        return replace(self, executor=self.executor.with_env(variables))

    def with_options(self, *options: str) -> Self:
        return replace(self, options=(*self.options, *options))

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

    def raw(self, *arguments: str, stdin: bytes = b"", into: IO[bytes] | None = None) -> bytes:
        """What a short command prints, byte for byte and however long, unless that goes `into` an open file."""
        exit_code, output, errors = self._run_directly(arguments, stdin, into)
        if exit_code:
            raise self.error(arguments[0], Finished("exited", exit_code, "", errors, size=0, seconds=0))
        return output

    def names(self, command: str, *arguments: str, stdin: Iterable[str] = ()) -> list[str]:
        """What a short command lists with `-z`. Any name passes unharmed, in and out, as `os.fsdecode` spells it."""
        given = os.fsencode("".join(f"{name}\0" for name in stdin))
        return os.fsdecode(self.raw(command, "-z", *arguments, stdin=given)).split("\0")[:-1]

    def _run(self, arguments: tuple[str, ...], stdin: str) -> Finished:
        # `-u` writes files, which a filter may have to download.
        if arguments[0] in _QUICK and "-u" not in arguments and not self.executor.sandbox:
            exit_code, output, errors = self._run_directly(arguments, encoded(stdin))
            return Finished("exited", exit_code, os.fsdecode(output), errors, size=0, seconds=0)
        finished = self._unattended.run(
            self._argv(arguments),
            stdin=stdin,
            merge=False,
            limit=_OUTPUT_LIMIT,
            timeout=TIMEOUT,
            stop=lambda: bool(self.stop()),
        )
        if finished.ending != "exited":
            raise GitError(f"`git {arguments[0]}` was stopped after {duration(finished.seconds)}.")
        if finished.exit_code == 127:
            raise GitError(f"Git is not installed. {_INSTALL}")
        return finished

    def _run_directly(
        self, arguments: tuple[str, ...], stdin: bytes, into: IO[bytes] | None = None
    ) -> tuple[int, bytes, str]:
        """It holds the run's lock, so that after a kill the next owner waits for it. A file monitor would keep it."""
        executor, argv = self._unattended, self._argv(("-c", "core.fsmonitor=false", *arguments))
        confined = executor.for_library(argv) if executor.sandbox else nullcontext(Confined(argv, executor.child_env))
        with confined as command, _start(command, executor, into) as process:
            try:
                output, errors = process.communicate(stdin, TIMEOUT)
            except subprocess.TimeoutExpired:
                raise GitError(f"`git {arguments[0]}` was stopped after {duration(TIMEOUT)}.") from None
            finally:
                process.kill()
        return process.returncode, output or b"", errors.decode(errors="replace")

    @property
    def _unattended(self) -> Executor:
        return replace(self.executor, mask=Masker()).with_env(_UNATTENDED)

    def _argv(self, arguments: tuple[str, ...]) -> list[str]:
        return ["git", "-c", "core.quotePath=true", *self.options, *arguments]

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


class _Process(subprocess.Popen[bytes]):
    def wait(self, timeout: float | None = None) -> int:
        """Git closes its output as it exits. To wait with a timeout is to poll, which would slow every command."""
        return super().wait()


def _start(command: Confined, executor: Executor, into: IO[bytes] | None) -> _Process:
    try:
        return _Process(
            command.argv,
            stdin=subprocess.PIPE,
            stdout=into or subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[executor.lock.fd] if executor.lock and executor.lock.fd >= 0 else [],
            start_new_session=True,
            cwd=executor.cwd,
            env=command.env,
        )
    except OSError as error:
        if error.filename == executor.cwd:
            problem = cannot_enter(executor.cwd, error)
        elif error.filename:
            problem = f"Git is not installed. {_INSTALL}"
        else:
            problem = f"Cannot start git: {error}. Check this machine's memory and limits."
        raise GitError(problem) from error


def require_git(env: Mapping[str, str]) -> str:
    """Its version. Raises `GitError`, with the remedy, if git is missing or too old."""
    version = Git.at("/", env).ask("version") or "a git that does not run"
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < LEAST_VERSION:
        raise GitError(f"This machine has {version}. {_INSTALL}")
    return version


def without_git_location(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _LOCATING}


def all_output(finished: Finished) -> str:
    return clip(printable(f"{finished.output}\n{finished.errors}".strip()), 8000)


def printable(path: str) -> str:
    """A path as text that can be stored: bytes that are not UTF-8 become escapes."""
    return os.fsencode(path).decode(errors="backslashreplace")


def unquoted(path: str) -> str:
    """A path as git prints it: in the quotes of C, if it has any unusual character."""
    return os.fsdecode(ast.literal_eval(f"b{path}")) if path.startswith('"') else path
