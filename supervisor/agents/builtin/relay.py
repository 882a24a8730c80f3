"""Requests made in a second process, so that a daemon with many runs has a second core for them.

The relay stores nothing and holds no lock. Its death is an outage to the runs, and it ends when the daemon does.
"""

import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from supervisor.agents.builtin.faults import Cause, Fault, ProviderError
from supervisor.agents.builtin.model import Answer, Connection, ModelSetup, Request
from supervisor.agents.builtin.relay_wire import LENGTH, NOTHING_YET, abridged, framed
from supervisor.agents.builtin.watch import POLL_SECONDS

T = TypeVar("T")

HUNG_SECONDS = 60


class Relay:
    """Starts its process when it is first needed, and again if that has died. Threads may share it."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def connect(self, setup: ModelSetup) -> Connection:
        return _RelayedConnection(self._open_line, setup)

    def close(self) -> None:
        if self._running:
            (process, lifeline), self._running = self._running, None
            lifeline.close()
            process.kill()
            process.wait()

    def _open_line(self, check: Callable[[], None]) -> "_Line":
        with self._turn:
            if not self._running or self._running[0].poll() is not None:
                self.close()
                self._running = _start()
            process, lifeline = self._running[0], self._running[1].dup()  # another thread may close it
        ours, theirs = socket.socketpair()
        line = _Line(ours, process)
        with theirs, lifeline:
            try:
                line.patiently(partial(socket.send_fds, lifeline, [b"+"], [theirs.fileno()]), check)
            except BaseException:
                line.close()
                raise
        return line


def _start() -> tuple[subprocess.Popen[bytes], socket.socket]:
    lifeline, far_end = socket.socketpair()
    with far_end:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "supervisor.agents.builtin.relay_process"],
            stdin=far_end.fileno(),
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # or Ctrl-C would end it before the daemon had stopped its runs
        )
    lifeline.settimeout(POLL_SECONDS)
    return process, lifeline


class _Line:
    """A socket to the relay. No wait on it keeps a run from its `check`, or outlasts a relay that hangs."""

    def __init__(self, end: socket.socket, process: subprocess.Popen[bytes]) -> None:
        end.settimeout(POLL_SECONDS)
        self._socket = end
        self._process = process
        self._unread = bytearray()

    def send(self, value: object, check: Callable[[], None]) -> None:
        unsent = memoryview(framed(value))
        while unsent:
            unsent = unsent[self.patiently(partial(self._socket.send, unsent), check) :]

    def receive(self, check: Callable[[], None]) -> Any:
        [length] = LENGTH.unpack(self._read(LENGTH.size, check))
        return pickle.loads(self._read(length, check))

    def close(self) -> None:
        self._socket.close()

    def patiently(self, action: Callable[[], T], check: Callable[[], None]) -> T:
        # Counted in polls, so that time for which this process was stopped too is not held against the relay.
        waited = 0.0
        while waited < HUNG_SECONDS:
            try:
                return action()
            except TimeoutError:
                waited += POLL_SECONDS
                check()
        self._process.kill()
        self._process.wait()
        raise ConnectionAbortedError

    def _read(self, size: int, check: Callable[[], None]) -> bytearray:
        while len(self._unread) < size:
            if not (piece := self.patiently(partial(self._socket.recv, 65536), check)):
                raise ConnectionResetError
            self._unread += piece
        data, self._unread = self._unread[:size], self._unread[size:]
        return data


class _RelayedConnection:
    def __init__(self, open_line: Callable[[Callable[[], None]], _Line], setup: ModelSetup) -> None:
        self._open_line = open_line
        self._setup = setup
        self._line: _Line | None = None
        self._last = NOTHING_YET

    def ask(self, request: Request, check: Callable[[], None]) -> Answer:
        try:
            outcome = self._exchange(request, check)
        except BaseException as error:
            self.close()  # which cancels the request
            if isinstance(error, ConnectionError):
                raise ProviderError(Fault(Cause.BUSY, "the daemon's relay process died or hung")) from error
            raise
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        if self._line:
            self._line.close()
        self._line, self._last = None, NOTHING_YET

    def _exchange(self, request: Request, check: Callable[[], None]) -> Answer | Exception:
        if not self._line:
            self._line = self._open_line(check)
            self._line.send(self._setup, check)
        self._line.send(abridged(request, self._last), check)
        self._last = Request(request.system, tuple(request.tools), tuple(request.messages))
        outcome: Answer | Exception | None = None
        while outcome is None:
            outcome = self._line.receive(check)
        return outcome
