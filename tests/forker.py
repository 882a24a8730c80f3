"""The command as a real process, forked from one that has done its imports: they take longer than most tests."""

import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache

IMPORTED = (
    "supervisor.cli.app",
    "supervisor.cli.foreground",
    "supervisor.daemon.serve",
    "supervisor.api.start",
    "supervisor.agents.builtin.agent",
)


class Forked:
    """As much of a `Popen` as the tests use. Each stream is a file or a descriptor."""

    def __init__(self, args, *, cwd, env, stdin, stdout, stderr, imported=()):
        self.args, self.returncode = args, None
        self._line, far_end = socket.socketpair()
        with far_end:
            fds = [each if isinstance(each, int) else each.fileno() for each in (stdin, stdout, stderr, far_end)]
            socket.send_fds(_forker(imported)[1], [b"+"], fds)
        self._line.sendall(json.dumps([args, str(cwd), env]).encode() + b"\n")
        self.pid = self._number()

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._line], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._line:
                self.returncode = self._number()
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _number(self):
        return int(self._line.recv(12, socket.MSG_WAITALL))


@cache
def _forker(imported):
    """It ends when this process does."""
    ours, theirs = socket.socketpair()
    with theirs:
        return subprocess.Popen(
            [sys.executable, "-P", __file__, *IMPORTED, *imported], stdin=theirs, stdout=subprocess.DEVNULL
        ), ours


def _fork_on_request():
    """Returns only in a new process that is to be the command, with its arguments, folder, variables and streams."""
    orders = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while (fds := socket.recv_fds(orders, 1, 4)[1]) and os.fork():
        for fd in fds:
            os.close(fd)
    if not fds:
        os._exit(0)
    orders.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    *streams, line = fds
    with socket.socket(fileno=line) as test, test.makefile() as order:
        wanted = json.loads(order.readline())
        if pid := os.fork():  # this one stays behind, to tell how the command ended
            with suppress(OSError):
                test.sendall(b"%12d" % pid)
                test.sendall(b"%12d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    return *wanted, streams


def _become(args, cwd, env, streams):
    sys.argv = args
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
        os.close(fd)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)


if __name__ == "__main__":
    import gc

    from supervisor.cli import main

    gc.disable()
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    _become(*_fork_on_request())
    main()
