"""Every call that only Linux has, each with its fallback for macOS.

Each keeper imports this, so what it does not always need is imported where it is used.
"""

import fcntl
import os
import struct
import sys

LINUX = sys.platform == "linux"

_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36

# A claim locks the first byte of its file. Guests, which cannot inherit the claim, share the second.
_CLAIM, _GUESTS = 0, 1


def become_keeper() -> bool:
    """Adopt every descendant that loses its parent. False where the system cannot do that."""
    if not LINUX:
        return False
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_NAME, b"keeper", 0, 0, 0)  # out of the way of an agent's `killall python`
    return bool(prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def family(leader: int, pipes: tuple[int, ...] = ()) -> set[int]:
    """The live processes in `leader`'s session or writing to one of `pipes` (inodes), and all that descend from them.

    The leader itself is left out.
    """
    processes = _processes_from_proc() if LINUX else _processes_from_ps()
    found = {pid for pid, (_, session) in processes.items() if session == leader or _writes_to(pid, pipes)}
    while children := {pid for pid, (parent, _) in processes.items() if parent in found} - found:
        found |= children
    return found - {leader}


def ancestors() -> list[tuple[int, bytes]]:
    """For each process that this one descends from: its parent's id, and its own command line."""
    processes = _processes_from_proc() if LINUX else _processes_from_ps()
    found, pid = [], os.getppid()
    while pid in processes:
        parent, _ = processes.pop(pid)
        found.append((parent, _command_line(pid)))
        pid = parent
    return found


def _command_line(pid: int) -> bytes:
    if not LINUX:
        return _ps("-ww", "-p", str(pid), "-o", "command=")
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return file.read()
    except OSError:
        return b""


def is_suspended(pid: int) -> bool:
    state = _stat(pid) if LINUX else _ps("-p", str(pid), "-o", "stat=").split()
    return bool(state) and state[0].startswith(b"T")


def _stat(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on, or none if the process has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return file.read().rpartition(b") ")[2].split()
    except OSError:
        return []


def _ps(*arguments: str) -> bytes:
    import subprocess

    return subprocess.run(["/bin/ps", *arguments], capture_output=True, check=False).stdout


def _processes_from_proc() -> dict[int, tuple[int, int]]:
    """The parent and the session of each live process."""
    processes = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        fields = _stat(int(name))
        # A process whose first thread has ended looks like a zombie, while its other threads work on.
        if fields and (fields[0] != b"Z" or int(fields[17]) > 1):
            processes[int(name)] = (int(fields[1]), int(fields[3]))
    return processes


def _processes_from_ps() -> dict[int, tuple[int, int]]:
    processes = {}
    for pid, parent, state in map(bytes.split, _ps("-A", "-o", "pid=,ppid=,stat=").splitlines()):
        try:
            if not state.startswith(b"Z"):
                processes[int(pid)] = (int(parent), os.getsid(int(pid)))
        except OSError:
            continue
    return processes


def _writes_to(pid: int, pipes: tuple[int, ...]) -> bool:
    if not (LINUX and pipes):
        return False
    try:
        outputs = {os.readlink(f"/proc/{pid}/fd/{fd}") for fd in (1, 2)}
    except OSError:
        return False
    return any(f"pipe:[{inode}]" in outputs for inode in pipes)


def claim_lock(fd: int) -> bool:
    """Lock the open file, unless it has a holder or a guest. The lock lasts until every copy of `fd` is closed."""
    try:
        if LINUX:
            _lock_bytes(fd, fcntl.F_OFD_SETLK, fcntl.F_WRLCK, _CLAIM, 2)
            _lock_bytes(fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, _GUESTS, 1)
        else:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def join_lock(fd: int) -> None:
    """Keep the next claim out for as long as `fd` is open. macOS has no way to."""
    if LINUX:
        _lock_bytes(fd, fcntl.F_OFD_SETLKW, fcntl.F_RDLCK, _GUESTS, 1)


def is_locked(fd: int) -> bool:
    """Only asks, because taking the lock for a moment could make a real claim fail."""
    if LINUX:
        return _lock_bytes(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, _CLAIM, 2) != fcntl.F_UNLCK
    # The BSDs keep both kinds of lock in one table, so F_GETLK sees an flock.
    answer = fcntl.fcntl(fd, fcntl.F_GETLK, struct.pack("qqihh", 0, 0, 0, fcntl.F_WRLCK, 0))
    return bool(struct.unpack("qqihh", answer)[3] != fcntl.F_UNLCK)


def _lock_bytes(fd: int, command: int, kind: int, start: int, length: int) -> int:
    answer = fcntl.fcntl(fd, command, struct.pack("hhqqi4x", kind, 0, start, length, 0))
    return int(struct.unpack("hhqqi4x", answer)[0])
