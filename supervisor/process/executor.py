"""Runs a command in the workspace: bounded in time and in output, masked, and with nothing left behind."""

import marshal
import math
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from supervisor.errors import SetupError
from supervisor.process.confinement import Access, Confined, Sandbox
from supervisor.process.files import Files
from supervisor.process.keeper import GRACE_SECONDS, end_family, launcher
from supervisor.process.lock import Lock
from supervisor.process.masking import Masker
from supervisor.process.output import Output

Ending = Literal["exited", "timeout", "idle", "stopped"]
Input = str | Callable[[], str | None]
"""All of a child's stdin, or a function that is asked for more several times a second, and gives None at the end."""

# With these a child could speak to systemd in our name, answer its own escalation, or page a person.
_PRIVATE_NAMES = ("NOTIFY_SOCKET", "SUPERVISOR_WEB_TOKEN", "SUPERVISOR_DATABASE_URL")
_PRIVATE_PREFIXES = ("WATCHDOG_", "SUPERVISOR_NOTIFY", "SUPERVISOR_TELEGRAM_")
# All that our own interpreter may need in order to start.
_LOADER_NAMES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")

_POLL_SECONDS = 0.1
_SUSPENDED_SECONDS = 2.0  # a poll that returns so late has sat through a Ctrl-Z
_KEEPER_PATIENCE_SECONDS = GRACE_SECONDS + 30
_CHUNK = 4096  # small, because no timeout is noticed while the callbacks work through its lines
_LARGEST_PIPE = 1 << 20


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

            with closing(_Child(self, output, None if merge else errors)) as child:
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


class _Child:
    """Our end of a keeper: the lifeline, and the pipes of the command that it runs."""

    def __init__(self, executor: Executor, output: Output, errors: Output | None) -> None:
        self._keeper, self._lifeline = _start_keeper(executor, merge=errors is None)
        pipes = ((self._keeper.stdout, output), (self._keeper.stderr, errors))
        self._readers = {pipe.fileno(): reader for pipe, reader in pipes if pipe and reader}
        self._inodes = tuple(os.fstat(fd).st_ino for fd in self._readers)
        assert self._keeper.stdin
        self._stdin = self._keeper.stdin
        self._unsent = memoryview(b"")
        self._more_input: Callable[[], str | None] = lambda: None
        self._poller = select.poll()
        for fd in (*self._readers, self._lifeline.fileno()):
            self._poller.register(fd, select.POLLIN)
        self._gone = False
        self._exit_code: int | None = None  # known only once the whole tree is dead
        self._suspended = 0.0
        self._last_heard = self._now()
        self._revoked = False
        self._on_revoke = executor.lock.on_revoke if executor.lock else set()

    def start(self, command: Confined, stdin: Input) -> None:
        env = {_encoded(name): _encoded(value) for name, value in command.env.items()}
        request = marshal.dumps(([_encoded(word) for word in command.argv], env))
        with suppress(ConnectionError):
            self._lifeline.sendall(len(request).to_bytes(8) + request)
        self._on_revoke.add(self._revoke)
        os.set_blocking(self._stdin.fileno(), False)
        if callable(stdin):
            self._more_input = stdin
        else:
            self._send(stdin)

    def watch(self, deadline: float, idle_timeout: float | None, stop: Callable[[], bool] | None) -> Ending:
        """Pass input and output until the child is gone, or has to go."""
        silence = math.inf if idle_timeout is None else idle_timeout
        while True:
            self._ask_for_input()
            self._pump(min(deadline, self._last_heard + silence) - self._now())
            now = self._now()
            if self._gone:
                return "stopped" if self._revoked else "exited"
            if now >= deadline:
                return "timeout"
            if now >= self._last_heard + silence:
                return "idle"
            if stop and stop():
                return "stopped"

    def end(self) -> int:
        """Have the keeper end the tree, read what that writes as it goes, and return the child's exit code."""
        self._signal_keeper(signal.SIGCONT)
        with suppress(OSError):
            self._lifeline.send(b".")
        deadline = time.monotonic() + _KEEPER_PATIENCE_SECONDS
        while not self._gone and time.monotonic() < deadline:
            self._pump(_POLL_SECONDS)
        if self._exit_code is None:
            # Something killed the keeper, or keeps it from its work.
            end_family(self._keeper.pid, 0, self._inodes)
            self._signal_keeper(signal.SIGKILL)
            self._exit_code = 128 + signal.SIGKILL
        # Bounded, because a process that we may not signal can write for ever.
        for _ in range(_LARGEST_PIPE // _CHUNK):
            if self._readers:
                self._pump(0)
        return self._exit_code

    def close(self) -> None:
        """After an exception the tree may still be there: end it, and discard its output."""
        self._on_revoke.discard(self._revoke)
        try:
            if self._exit_code is None:
                self._readers = dict.fromkeys(self._readers, Output(Masker(), 0, None, 0))
                self.end()
        finally:
            for stream in (self._lifeline, self._stdin, self._keeper.stdout, self._keeper.stderr):
                if stream:
                    stream.close()
        self._keeper.wait()

    def _revoke(self) -> None:
        """From any thread."""
        self._revoked = True
        with suppress(OSError):
            self._lifeline.send(b".")

    def _now(self) -> float:
        """A clock that stands still while we are suspended, as the child then is."""
        return time.monotonic() - self._suspended

    def _ask_for_input(self) -> None:
        if not (self._unsent or self._stdin.closed):
            text = self._more_input()
            if text is None:
                self._stdin.close()
            else:
                self._send(text)

    def _send(self, text: str) -> None:
        if text:
            self._unsent = memoryview(text.encode(errors="replace"))
            self._poller.register(self._stdin, select.POLLOUT)

    def _signal_keeper(self, number: int) -> None:
        # Its id stays its own until `close` has waited for it.
        with suppress(ProcessLookupError):
            os.kill(self._keeper.pid, number)

    def _pump(self, seconds: float) -> None:
        asked = time.monotonic()
        events = self._poller.poll(1000 * max(0, min(seconds, _POLL_SECONDS)))
        if (waited := time.monotonic() - asked) > _SUSPENDED_SECONDS:
            self._suspended += waited
        if not events:
            self._signal_keeper(signal.SIGCONT)  # in case the agent has stopped its parent
        for fd, _ in events:
            if fd in self._readers:
                self._read(fd)
            elif fd == self._lifeline.fileno():
                self._poller.unregister(fd)
                self._gone = True
                with suppress(ConnectionError):
                    self._exit_code = next(iter(self._lifeline.recv(1)), self._exit_code)
            else:
                self._write(fd)

    def _read(self, fd: int) -> None:
        if data := os.read(fd, _CHUNK):
            self._readers[fd].feed(data)
            self._last_heard = self._now()
        else:
            self._poller.unregister(fd)
            del self._readers[fd]

    def _write(self, fd: int) -> None:
        try:
            self._unsent = self._unsent[os.write(fd, self._unsent) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent = memoryview(b"")
        if not self._unsent:
            self._poller.unregister(fd)


def _start_keeper(executor: Executor, *, merge: bool) -> tuple[subprocess.Popen[bytes], socket.socket]:
    lifeline = None
    try:
        lifeline, far_end = socket.socketpair()
        with far_end:
            fds = (
                [far_end.fileno(), executor.lock.fd] if executor.lock and executor.lock.fd >= 0 else [far_end.fileno()]
            )
            keeper = subprocess.Popen(
                launcher("serve", *fds),
                bufsize=0,
                cwd=executor.cwd,
                env={name: os.environ[name] for name in _LOADER_NAMES if name in os.environ},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge else subprocess.PIPE,
                pass_fds=fds,
                start_new_session=True,  # no terminal to ask on, and none to send it Ctrl-C
            )
    except OSError as error:
        if lifeline:
            lifeline.close()
        if error.filename == executor.cwd:
            raise SetupError(
                f"Cannot enter the workspace {executor.cwd}: {error.strerror}. Put the folder back, then resume."
            ) from error
        raise SetupError(f"Cannot start a process: {error}. Check this machine's memory and limits.") from error
    return keeper, lifeline


def _encoded(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:  # the locale cannot spell it, or a model sent half a surrogate pair
        return text.encode(errors="replace")
