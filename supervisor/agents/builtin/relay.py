"""Requests made in a second process, so that a daemon with many runs has a second core for them.

The relay stores nothing and holds no lock. Its death is an outage to the runs, and it ends when the daemon does.
Each connection to it is a socket that carries a `ModelSetup`, and then one request and its outcome at a time.
"""

import pickle
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from supervisor.agents.builtin.faults import Cause, Fault, ProviderError
from supervisor.agents.builtin.model import Answer, Connection, ModelSetup, Request
from supervisor.agents.builtin.tools import Declaration
from supervisor.agents.builtin.watch import POLL_SECONDS

T = TypeVar("T")

LENGTH = struct.Struct("!Q")
NOTHING_YET = Request("", (), ())


def framed(value: object) -> bytes:
    """Pickle is safe here, as both ends are ours and the socket has no address."""
    data = pickle.dumps(value)
    return LENGTH.pack(len(data)) + data


class Relay:
    """Starts its process when it is first needed, and again if that has died. Threads may share it."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def connect(self, setup: ModelSetup) -> Connection:
        return _RelayedConnection(self._open_socket, setup)

    def close(self) -> None:
        if self._running:
            (process, lifeline), self._running = self._running, None
            lifeline.close()
            process.kill()
            process.wait()

    def _open_socket(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs, self._turn:
            if not self._running or self._running[0].poll() is not None:
                self.close()
                self._running = _start()
            socket.send_fds(self._running[1], [b"+"], [theirs.fileno()])
        ours.settimeout(POLL_SECONDS)
        return ours


def _start() -> tuple[subprocess.Popen[bytes], socket.socket]:
    lifeline, far_end = socket.socketpair()
    with far_end:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "supervisor.agents.builtin.relay_process"],
            stdin=far_end.fileno(),
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # or Ctrl-C would end it before the daemon had stopped its runs
        )
    return process, lifeline


class _RelayedConnection:
    def __init__(self, open_socket: Callable[[], socket.socket], setup: ModelSetup) -> None:
        self._open_socket = open_socket
        self._setup = setup
        self._socket: socket.socket | None = None
        self._last = NOTHING_YET

    def ask(self, request: Request, check: Callable[[], None]) -> Answer:
        try:
            outcome = self._exchange(request, check)
        except BaseException:
            self.close()  # which cancels the request
            raise
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._last = None, NOTHING_YET

    def _exchange(self, request: Request, check: Callable[[], None]) -> Answer | Exception:
        tools = _abridged(request.tools, self._last.tools, lambda t: Declaration(t.name, t.description, t.parameters))
        messages = _abridged(request.messages, self._last.messages, lambda message: message)
        self._last = Request(request.system, tuple(request.tools), tuple(request.messages))
        try:
            if not self._socket:
                self._socket = self._open_socket()
                _send(self._socket, self._setup, check)
            _send(self._socket, (request.system, tools, messages), check)
            outcome: Answer | Exception = _receive(self._socket, check)
        except ConnectionError as error:
            raise ProviderError(Fault(Cause.BUSY, "the daemon's relay process ended before the answer came")) from error
        return outcome


def _abridged(items: Sequence[T], known: Sequence[T], whole: Callable[[T], T]) -> list[T | int]:
    """Most of a request is the same objects as last time. Those are sent as their places in that one."""
    places = {id(item): place for place, item in enumerate(known)}
    return [places[id(item)] if id(item) in places else whole(item) for item in items]


def unabridged(items: Sequence[T | int], known: Sequence[T]) -> list[T]:
    return [known[item] if isinstance(item, int) else item for item in items]


def _send(to: socket.socket, value: object, check: Callable[[], None]) -> None:
    unsent = memoryview(framed(value))
    while unsent:
        try:
            unsent = unsent[to.send(unsent) :]
        except TimeoutError:
            check()


def _receive(source: socket.socket, check: Callable[[], None]) -> Any:
    data = bytearray()
    while len(data) < LENGTH.size or len(data) < LENGTH.size + LENGTH.unpack_from(data)[0]:
        try:
            if not (piece := source.recv(65536)):
                raise ConnectionResetError
            data += piece
        except TimeoutError:
            check()
    return pickle.loads(data[LENGTH.size :])
