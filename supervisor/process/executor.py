"""Runs a command in the workspace: bounded in time and in output, masked, and with nothing left behind."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from supervisor.process.child import Child, Ending, Input
from supervisor.process.confinement import Access, Confined, Sandbox
from supervisor.process.files import Files
from supervisor.process.keeper import launcher
from supervisor.process.lock import Lock
from supervisor.process.masking import Masker
from supervisor.process.output import Output

# With these a child could speak to systemd in our name, answer its own escalation, or page a person.
_PRIVATE_NAMES = ("NOTIFY_SOCKET", "SUPERVISOR_WEB_TOKEN", "SUPERVISOR_DATABASE_URL")
_PRIVATE_PREFIXES = ("WATCHDOG_", "SUPERVISOR_NOTIFY", "SUPERVISOR_TELEGRAM_")


@dataclass(frozen=True)
class Finished:
    ending: Ending
    exit_code: int  # 128 + N after signal N
    output: str  # head and tail; holds stderr too if that was merged
    errors: str  # stderr, if it was not
    size: int  # bytes written in all
    seconds: float

    @property
    def ok(self) -> bool:
        return self.ending == "exited" and self.exit_code == 0


@dataclass(frozen=True)
class Executor:
    """Where and how a run's commands are run."""

    cwd: Path
    env: Mapping[str, str] = field(repr=False)
    mask: Masker
    lock: Lock | None = None
    sandbox: Sandbox | None = None
    access: Access = field(default_factory=Access, repr=False)
    """What the sandbox, if there is one, lets these commands use."""

    def with_env(self, extra: Mapping[str, str]) -> Self:
        """An executor with more variables, which pass into the sandbox, and whose secrets it masks too."""
        access = self.access | Access(variables=tuple(extra))
        return replace(self, env={**self.env, **extra}, mask=self.mask.including(extra), access=access)

    def granted(self, access: Access) -> Self:
        """An executor whose commands may use this too."""
        return replace(self, access=self.access | access)

    @property
    def child_env(self) -> dict[str, str]:
        """The environment that a child gets, unless a sandbox narrows it."""
        shared = {
            name: value
            for name, value in self.env.items()
            if name not in _PRIVATE_NAMES and not name.startswith(_PRIVATE_PREFIXES)
        }
        return shared | {"PWD": str(self.cwd.absolute())}

    @property
    def files(self) -> Files:
        return self.sandbox.files(self.cwd, self.access) if self.sandbox else Files(self.cwd)

    def run(
        self,
        command: str | Sequence[str],
        *,
        stdin: Input = "",
        timeout: float | None = None,
        idle_timeout: float | None = None,
        stop: Callable[[], bool] | None = None,
        on_line: Callable[[str], None] | None = None,
        on_error_line: Callable[[str], None] | None = None,
        merge: bool = True,
        limit: int = 64_000,
        max_line: int = 64_000,
    ) -> Finished:
        """Run a line for /bin/sh, or an argv. However this returns or raises, every descendant is dead by then.

        The callbacks run on this thread, and get masked lines without their line endings.
        """
        output = Output(self.mask, limit, on_line, max_line)
        errors = Output(self.mask, limit, on_error_line, max_line)
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        # The monotonic clock stands still while the machine is suspended.
        started = time.monotonic()
        with self._confined(argv) as confined:

            def must_stop() -> bool:
                confined.poll()
                return bool(stop and stop())

            with closing(Child(self.cwd, self.lock, output, None if merge else errors)) as child:
                child.start(confined, stdin)
                ending = child.watch(started + (math.inf if timeout is None else timeout), idle_timeout, must_stop)
                exit_code = child.end()
            size, seconds = output.size + errors.size, time.monotonic() - started
            finished = Finished(ending, exit_code, output.close(), errors.close(), size, seconds)
            if ending == "exited":
                confined.exited(f"{finished.output}\n{finished.errors}")
        return finished

    def require_sandbox(self) -> None:
        """Raise `SetupError` if there is to be a sandbox, and it cannot start."""
        if self.sandbox:
            self.run(["/bin/sh", "-c", ":"])

    @contextmanager
    def for_library(self, argv: Sequence[str]) -> Iterator[Confined]:
        """A guarded and confined command, which must have ended by the end of the block."""
        with self._confined(argv) as confined:
            yield Confined(self.guarded(confined.argv), confined.env)

    def guarded(self, argv: Sequence[str]) -> list[str]:
        """`argv` for a library in this process to spawn: its whole tree ends when it does, or when we die."""
        return launcher("guard", os.getpid(), self.lock.path if self.lock else "", *argv)

    def _confined(self, argv: Sequence[str]) -> AbstractContextManager[Confined]:
        if self.sandbox:
            return self.sandbox.confine(argv, self.child_env, self.access)
        return nullcontext(Confined(argv, self.child_env))
