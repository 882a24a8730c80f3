"""Our side of a running command: the keeper that has it, the lifeline to that, and the command's pipes."""

import atexit
import marshal
import math
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import Literal

from supervisor.errors import SetupError
from supervisor.process.confinement import Confined
from supervisor.process.keeper import GRACE_SECONDS, end_family, launcher
from supervisor.process.lock import Lock
from supervisor.process.masking import Masker
from supervisor.process.output import Output

Ending = Literal["exited", "timeout", "idle", "stopped"]
Input = str | Callable[[], str | None]
"""All of a child's stdin, or a function that is asked for more several times a second, and gives None at the end."""

# All that our own interpreter may need in order to start.
_LOADER_NAMES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")

_MOST_IDLE_KEEPERS = 4
_POLL_SECONDS = 0.1
_SUSPENDED_SECONDS = 2.0  # a poll that returns so late has sat through a Ctrl-Z
_KEEPER_PATIENCE_SECONDS = GRACE_SECONDS + 30
_CHUNK = 4096  # small, because no timeout is noticed while the callbacks work through its lines
_LARGEST_PIPE = 1 << 20


class Child:
    def __init__(self, folder: Path, lock: Lock | None, output: Output, errors: Output | None) -> None:
        """With no `errors`, they are merged into the `output`."""
        try:
            with ExitStack() as ours, ExitStack() as theirs:
                self._lifeline, far_end = socket.socketpair()
                ours.enter_context(self._lifeline)
                theirs.enter_context(far_end)
                theirs.callback(os.close, entered := _opened(folder))
                stdin, self._stdin = _pipe(theirs, ours)
                from_stdout, stdout = _pipe(ours, theirs)
                from_stderr, stderr = _pipe(ours, theirs) if errors else (from_stdout, stdout)
                fds = [far_end.fileno(), entered, stdin.fileno(), stdout.fileno(), stderr.fileno()]
                self._keeper = _Keeper.given([*fds, lock.fd] if lock and lock.fd >= 0 else fds)
                self._open = ours.pop_all()
        except OSError as error:
            raise SetupError(f"Cannot start a process: {error}. Check this machine's memory and limits.") from error
        self._readers = {from_stdout.fileno(): output, from_stderr.fileno(): errors or output}
        self._inodes = tuple(os.fstat(fd).st_ino for fd in self._readers)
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
        self._on_revoke = lock.on_revoke if lock else set()

    def start(self, command: Confined, stdin: Input) -> None:
        env = {encoded(name): encoded(value) for name, value in command.env.items()}
        request = marshal.dumps(([encoded(word) for word in command.argv], env))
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
        self._keeper.signal(signal.SIGCONT)
        with suppress(OSError):
            self._lifeline.send(b".")
        deadline = time.monotonic() + _KEEPER_PATIENCE_SECONDS
        while not self._gone and time.monotonic() < deadline:
            self._pump(_POLL_SECONDS)
        if self._exit_code is None:
            # Something killed the keeper, or keeps it from its work.
            end_family(self._keeper.process.pid, 0, self._inodes)
            self._keeper.signal(signal.SIGKILL)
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
            self._open.close()
        self._keeper.rest()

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

    def _pump(self, seconds: float) -> None:
        asked = time.monotonic()
        events = self._poller.poll(1000 * max(0, min(seconds, _POLL_SECONDS)))
        if (waited := time.monotonic() - asked) > _SUSPENDED_SECONDS:
            self._suspended += waited
        if not events:
            self._keeper.signal(signal.SIGCONT)  # in case the agent has stopped its parent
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


class _Keeper:
    """Starting one takes ten times as long as a short command, so a few stay for the next."""

    def __init__(self) -> None:
        self._orders, far_end = socket.socketpair()
        with far_end:
            self.process = subprocess.Popen(
                launcher("serve"),
                cwd="/",
                env={name: os.environ[name] for name in _LOADER_NAMES if name in os.environ},
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # no terminal to ask on, and none to send it Ctrl-C
            )

    @classmethod
    def given(cls, fds: Sequence[int]) -> "_Keeper":
        """One that has taken these files. An idle one may have been killed since its last command."""
        with suppress(IndexError):
            while not (keeper := _idle.pop())._takes(fds):
                keeper.dismiss()
            return keeper
        if not (keeper := cls())._takes(fds):
            keeper.dismiss()
            raise OSError("its keeper died")
        return keeper

    def _takes(self, fds: Sequence[int]) -> bool:
        self.signal(signal.SIGCONT)
        with suppress(ConnectionError):
            socket.send_fds(self._orders, [b"+"], fds)
            return bool(self._orders.recv(1))
        return False

    def signal(self, number: int) -> None:
        # Its id stays its own until `dismiss` has waited for it.
        with suppress(ProcessLookupError):
            os.kill(self.process.pid, number)

    def rest(self) -> None:
        if len(_idle) < _MOST_IDLE_KEEPERS:
            _idle.append(self)
        else:
            self.dismiss()

    def dismiss(self) -> None:
        """Only while it has no child."""
        self._orders.close()
        self.process.kill()
        self.process.wait()


_idle: list[_Keeper] = []
os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def _dismiss_idle_keepers() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().dismiss()


def _opened(folder: Path) -> int:
    try:
        return os.open(f"{folder}/.", os.O_RDONLY)  # with the dot, it must be a folder that we may enter
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise SetupError(cannot_enter(folder, error)) from error


def cannot_enter(folder: Path, error: OSError) -> str:
    return f"Cannot enter the workspace {folder}: {error.strerror}. Put the folder back, then resume."


def _pipe(reading: ExitStack, writing: ExitStack) -> tuple[FileIO, FileIO]:
    """Each end is closed with its stack."""
    source, sink = os.pipe()
    return reading.enter_context(FileIO(source)), writing.enter_context(FileIO(sink, "w"))


def encoded(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:  # the locale cannot spell it, or a model sent half a surrogate pair
        return text.encode(errors="replace")
