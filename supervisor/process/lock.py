"""The lock that says a workspace is being worked. The system frees it when its last holder dies."""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from supervisor.errors import SupervisorError
from supervisor.process.system import claim_lock, is_locked

_RETRY_SECONDS = 0.01


class Lock:
    def __init__(self, path: Path, fd: int) -> None:
        self.path = path
        self.fd = fd
        self.on_revoke: set[Callable[[], None]] = set()

    @classmethod
    def acquire(cls, path: Path, wait: float = 0) -> Self | None:
        """The lock, or None if another still holds it after `wait` seconds."""
        deadline = time.monotonic() + wait
        fd = -1
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            while not claim_lock(fd):
                if time.monotonic() >= deadline:
                    return None
                time.sleep(_RETRY_SECONDS)
            return cls(path, os.dup(fd))
        except OSError as error:
            raise SupervisorError(
                f"Cannot lock {path}: {error.strerror}. $SUPERVISOR_HOME must be a writable folder on a local disk."
            ) from error
        finally:
            if fd >= 0:
                os.close(fd)

    def revoke(self) -> None:
        """End the commands that run under this lock now, even if the threads that watch them are stuck."""
        for end in self.on_revoke.copy():
            end()

    def release(self) -> None:
        """Let go. A keeper that still guards children holds on until they are dead."""
        # The file stays: were it removed, two processes could each lock a file of that name.
        if self.fd >= 0:
            fd, self.fd = self.fd, -1
            os.close(fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def is_held(path: Path) -> bool:
    """Whether any process holds the lock, this one included."""
    try:
        with path.open("rb", buffering=0) as file:
            return is_locked(file.fileno())
    except FileNotFoundError:
        return False


def workspace_lock_path(home: Path, workspace: Path) -> Path:
    """One file for a folder, by whichever path it is reached."""
    digest = hashlib.sha256(os.fsencode(os.path.realpath(workspace))).hexdigest()
    return home / "locks" / f"{digest[:32]}.lock"


@contextmanager
def subtree_lock(home: Path, workspace: Path) -> Iterator[bool]:
    """Whether we now have the folder to ourselves: nobody else has it, a folder that it is in, or one inside it."""
    folder = Path(os.path.realpath(workspace))
    (home / "locks").mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as held:

        def take(path: Path, kind: int) -> bool:
            file = held.enter_context(workspace_lock_path(home, path).with_suffix(".tree").open("ab", buffering=0))
            try:
                fcntl.flock(file, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

        yield take(folder, fcntl.LOCK_EX) and all(take(parent, fcntl.LOCK_SH) for parent in folder.parents)
