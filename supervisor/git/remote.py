"""The git remote through which a pool's hosts share their work, and each host's own clone of it."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from supervisor.errors import StorageError
from supervisor.git.branches import slug
from supervisor.git.command import TIMEOUT, Git, GitError
from supervisor.model.branch import Branch
from supervisor.process.lock import Lock

T = TypeVar("T")

MOST_REFUSALS = 5
"""By a remote that answers. One that is starting or stopping may answer one call and fail the next."""
LAST_SECONDS = 10
"""For a transfer, once this process has been told to stop."""
_CLONE_SETTINGS = {
    "gc.autoDetach": "false",  # a keeper would end it half-way
    "maintenance.autoDetach": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
}


class RemoteError(StorageError):
    """The remote is out of reach, or refuses. Like a fault of the database, this cannot be recorded as a step's."""


@dataclass(frozen=True)
class Remote:
    git: Git
    name: str
    patience: float = 0
    """Seconds for which a remote that is out of reach is waited for."""
    stopping: Callable[[], object] = lambda: False
    on_wait: Callable[[str], object] = lambda reason: None

    def fetch(self, *wanted: str) -> None:
        """Refspecs, or ids of commits."""
        quietly = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        self._insist(lambda git: git("fetch", *quietly, self.name, *wanted))

    def look_up(self, ref: str) -> str | None:
        return self._insist(lambda git: self._listed(git, ref).get(ref))

    def push(self, moves: Mapping[str, tuple[str | None, str]]) -> set[str]:
        """Move each ref from one commit to another: all of them, or none. Returns those that others had moved."""
        leases = [f"--force-with-lease={ref}:{old or ''}" for ref, (old, _) in moves.items()]
        refspecs = [f"{new}:{ref}" for ref, (_, new) in moves.items()]

        def attempt(git: Git) -> set[str]:
            finished = git.attempt("push", "--quiet", "--atomic", "--no-follow-tags", *leases, self.name, *refspecs)
            if finished.ok:
                return set()
            there = self._listed(git, *moves)
            if moved := {ref for ref, ends in moves.items() if there.get(ref) not in ends}:
                return moved
            raise git.error("push", finished)

        return self._insist(attempt)

    def delete(self, *patterns: str) -> None:
        def attempt(git: Git) -> None:
            if refs := self._listed(git, *patterns):
                git("push", "--quiet", "--delete", self.name, *refs)

        self._insist(attempt)

    def _listed(self, git: Git, *refs: str) -> dict[str, str]:
        return {ref: commit for commit, ref in map(str.split, git("ls-remote", self.name, *refs).splitlines())}

    def _insist(self, attempt: Callable[[Git], T]) -> T:
        began, tries, refusals = time.monotonic(), 0, 0
        git = replace(self.git, stop=lambda: self.stopping() and time.monotonic() > began + LAST_SECONDS)
        while True:
            try:
                return attempt(git)
            except GitError as error:
                tries, refusals = tries + 1, refusals + self._answers(git)
                if refusals >= MOST_REFUSALS or self.stopping() or time.monotonic() > began + self.patience:
                    raise RemoteError(f"The pool's remote `{self.name}` cannot be used. {error}") from error
                if tries == 1:
                    self.on_wait(str(error))
            time.sleep(min(tries, 5))

    def _answers(self, git: Git) -> bool:
        try:
            self._listed(git, "HEAD")
        except GitError:
            return False
        return True


def shared_address(git: Git, remote: str) -> str:
    """Its URL as another host can use it: with no login, and before this user's `insteadOf`."""
    url = git("config", "--get-all", f"remote.{remote}.url").partition("\n")[0]
    if ":" not in url:
        return os.path.normpath(git.executor.cwd / Path(url).expanduser())
    return re.sub(r"^(https?://)[^/]*@", r"\1", url)


def clone_path(home: Path, branch: Branch) -> Path:
    digest = hashlib.sha256(f"{branch.remote} {branch.url}".encode()).hexdigest()[:12]
    return home / "clones" / digest / slug(Path(branch.url or "").stem)


def open_clone(home: Path, branch: Branch, env: Mapping[str, str], lock: Lock | None = None) -> Git:
    """This host's, which is made if need be. Nothing is fetched, and nothing is ever checked out in it."""
    assert branch.url
    folder = clone_path(home, branch)
    with clone_lock(folder):
        if not folder.exists():
            draft = folder.with_suffix(".new")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(mode=0o700)
            git = Git.at(draft, env)
            git("init", "--quiet", "--initial-branch=supervisor-clone")
            git("remote", "add", "--", branch.remote or "origin", branch.url)
            for key, value in _CLONE_SETTINGS.items():
                git("config", key, value)
            draft.rename(folder)
    return Git.at(folder, env, lock=lock)


def clone_lock(folder: Path) -> Lock:
    """Two fetches cannot update one ref at once."""
    if not (lock := Lock.acquire(folder.with_suffix(".lock"), wait=TIMEOUT)):
        raise RemoteError(f"Another fetch has held {folder} for an hour. Restart this host's daemon.")
    return lock
