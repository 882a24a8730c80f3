"""A small process that stands between the supervisor and each child, and ends all that the child starts.

It does so when the child exits, when the supervisor asks, and when its lifeline to the supervisor closes, as it does
after kill -9. It holds the workspace's lock until then, so the next owner never meets the last one's processes.
While the supervisor is suspended, as by Ctrl-Z, nobody holds the child to its limits, so the keeper suspends that too.

It keeps one child at a time, and then waits for the next. It imports nothing from outside the standard library.
"""

import marshal
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress

from supervisor.process.system import ancestors, become_keeper, family, is_suspended, join_lock

Streams = tuple[int, int, int]

# From SIGTERM to SIGKILL: for a child that is asked to stop, and for what an exit or a dead supervisor leaves behind.
GRACE_SECONDS = 2.0
_STRAY_GRACE_SECONDS = 0.2

_MOST_FILES = 6
_MOST_SWEEPS = 50
_PAUSE_SECONDS = 0.005
_OWNER_POLL_SECONDS = 0.1
_SUSPENSION_POLL_SECONDS = 0.5
NOT_EXECUTABLE, NOT_FOUND = 126, 127


def launcher(entry: str, *arguments: object) -> list[str]:
    """The command line of a keeper that calls `entry`, a function of this module, with `arguments` as strings."""
    # -I and -S keep it from the workspace's modules and from site-packages, so it is told where this package is.
    code = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import {entry}; {entry}(*sys.argv[2:])"
    return [sys.executable, "-I", "-S", "-c", code, __file__.rsplit("/", 3)[0], *map(str, arguments)]


def owners() -> set[int]:
    """The parent of each keeper that this process is under. A child cannot leave its keeper by detaching."""
    return {parent for parent, command in ancestors() if __name__.encode() in command}


def serve() -> None:
    """Take orders on stdin. Each is open files: a lifeline, the child's folder and three streams, and any lock."""
    orders, keeper = socket.socket(fileno=0), _Keeper(os.getppid())
    while not keeper.has_strays and (fds := socket.recv_fds(orders, 1, _MOST_FILES)[1]):
        for fd in fds:
            os.set_inheritable(fd, False)
        orders.send(b"+")
        lifeline, folder, stdin, stdout, stderr, *locks = fds
        # The command is not in our own arguments, where an agent's `pkill -f` would find it.
        with socket.socket(fileno=lifeline) as line:
            size = int.from_bytes(line.recv(8, socket.MSG_WAITALL))
            argv, env = marshal.loads(line.recv(size, socket.MSG_WAITALL))
            exit_code = keeper.keep(argv, env, lifeline, folder, (stdin, stdout, stderr))
            for lock in locks:
                os.close(lock)
            with suppress(ConnectionError):
                line.send(bytes([exit_code]))


def guard(owner_pid: str, lock_path: str, *argv: str) -> None:
    """Keep a child for a library, which passes on no lifeline and may kill the process that it started.

    So this process only holds the lifeline, for as long as its owner lives, and forks the real keeper.
    """
    if lock_path:
        join_lock(os.open(lock_path, os.O_RDONLY))
    if os.getppid() != int(owner_pid):
        os._exit(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signals = _signal_pipe(signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP)
    lifeline, held_end = os.pipe()
    streams = _taken_streams()
    keeper = os.fork()
    if keeper == 0:
        os.close(held_end)
        os.setsid()
        words, here = [os.fsencode(word) for word in argv], os.open(".", os.O_RDONLY)
        os._exit(_Keeper(int(owner_pid)).keep(words, dict(os.environb), lifeline, here, streams))
    for stream in streams:
        os.close(stream)
    while os.getppid() == int(owner_pid) and not _readable([signals], _OWNER_POLL_SECONDS):
        pass
    os.close(held_end)
    os._exit(_exit_code_of(os.waitpid(keeper, 0)[1]))


class _Keeper:
    def __init__(self, owner: int) -> None:
        # Nothing but its lifeline tells a keeper to stop, and least of all an agent's `kill $PPID`.
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
        self._owner, self._exits, self._adopts = owner, _signal_pipe(signal.SIGCHLD), become_keeper()
        self.has_strays = False
        """Processes that it has no right to end. They must not be taken for the next child's."""

    def keep(self, argv: list[bytes], env: dict[bytes, bytes], lifeline: int, folder: int, streams: Streams) -> int:
        """Run the child until nothing of it is left, and return its exit code."""
        child = os.fork()
        if child == 0:
            _become(argv, env, folder, streams)
        for fd in (folder, *streams):  # so the other end notices when the child closes one
            os.close(fd)

        exit_code, others, grace = None, True, _STRAY_GRACE_SECONDS
        while exit_code is None:
            ready = _readable([lifeline, self._exits], _SUSPENSION_POLL_SECONDS)
            if lifeline in ready:
                grace = GRACE_SECONDS if os.read(lifeline, 1) else grace
                break
            if ready:
                os.read(self._exits, 4096)
                exit_code, others = _reap(child)
            if exit_code is None and is_suspended(self._owner):
                _suspend_with(self._owner, lifeline)
        # A look at the list of processes can miss one that forks and exits meanwhile, but then we still have a child.
        others |= not self._adopts
        for _ in range(_MOST_SWEEPS):
            if not others:
                break
            end_family(os.getpid(), grace)
            reaped, others = _reap(child)
            exit_code, grace = exit_code if reaped is None else reaped, 0
        self.has_strays = others
        return 128 + signal.SIGKILL if exit_code is None else exit_code


def _suspend_with(owner: int, lifeline: int) -> None:
    """Keep our family stopped until `owner` goes on or dies."""
    stopped: set[int] = set()
    # One may have forked since it was listed, so look until none is new.
    while new := {pid for pid in family(os.getpid()) - stopped if _send(pid, signal.SIGSTOP)}:
        stopped |= new
    while is_suspended(owner) and not _readable([lifeline], _OWNER_POLL_SECONDS):
        pass
    for pid in family(os.getpid()):
        _send(pid, signal.SIGCONT)


def end_family(leader: int, grace: float, pipes: tuple[int, ...] = ()) -> None:
    """Send SIGTERM, and SIGKILL after `grace`, until only such processes are left as we have no right to signal."""
    deadline, pause = time.monotonic() + grace, _PAUSE_SECONDS
    # All are stopped first, or a shell could see its command die and run the next before its own signal came.
    numbers: tuple[int, ...] = (signal.SIGSTOP, signal.SIGTERM, signal.SIGCONT)
    while members := [pid for pid in family(leader, pipes) if _send(pid, 0)]:
        if time.monotonic() >= deadline:
            numbers = (signal.SIGSTOP, signal.SIGKILL)
        for number in numbers:
            for pid in members:
                _send(pid, number)
        time.sleep(pause)
        numbers, pause = (), min(2 * pause, 10 * _PAUSE_SECONDS)


def _exit_code_of(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _become(argv: list[bytes], env: dict[bytes, bytes], folder: int, streams: Streams) -> None:
    """Turn this fork into the child, or exit as a shell would."""
    exit_code, cause = NOT_FOUND, "not found"
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        os.fchdir(folder)
        os.setpgid(0, 0)  # `kill 0` must not reach the keeper
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        folders = env.get(b"PATH", b"/usr/bin:/bin").split(b":")
        for program in [argv[0]] if b"/" in argv[0] else [(each or b".") + b"/" + argv[0] for each in folders]:
            try:
                os.execve(program, argv, env)
            except (OSError, ValueError) as error:
                if isinstance(error, ValueError) or os.access(program, os.F_OK):
                    exit_code, cause = NOT_EXECUTABLE, f"cannot execute: {getattr(error, 'strerror', error)}"
        os.write(2, b"supervisor: %s: %s\n" % (argv[0], cause.encode()))
    finally:
        os._exit(exit_code)


def _reap(child: int) -> tuple[int | None, bool]:
    """Collect the dead. Returns `child`'s exit code if it is among them, and whether any children remain."""
    exit_code = None
    try:
        while (dead := os.waitpid(-1, os.WNOHANG))[0]:
            if dead[0] == child:
                exit_code = _exit_code_of(dead[1])
    except ChildProcessError:
        return exit_code, False
    return exit_code, True


def _send(pid: int, number: int) -> bool:
    """False if the process is not ours to signal, such as one started through sudo."""
    try:
        os.kill(pid, number)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return True


def _signal_pipe(*numbers: int) -> int:
    """A pipe that becomes readable when one of these signals arrives."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    return reader


def _readable(fds: list[int], seconds: float | None = None) -> list[int]:
    poller = select.poll()  # select() fails on the high numbers that a busy daemon hands down
    for fd in fds:
        poller.register(fd, select.POLLIN)
    return [fd for fd, _ in poller.poll(None if seconds is None else seconds * 1000)]


def _taken_streams() -> Streams:
    """Our standard streams, moved aside for a child."""
    streams, nothing = (os.dup(0), os.dup(1), os.dup(2)), os.open(os.devnull, os.O_RDWR)
    for number in range(3):
        os.dup2(nothing, number)
    return streams
