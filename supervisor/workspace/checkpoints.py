"""Saves the workspace's files, in a git directory of our own, so that any iteration can be shown or brought back."""

import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from supervisor.errors import SupervisorError
from supervisor.process.executor import Executor
from supervisor.process.masking import Masker
from supervisor.text import one_line
from supervisor.workspace.durable import write_durably
from supervisor.workspace.listing import Files, IdentityCache, Lister, RuleBook, printable
from supervisor.workspace.objects import Objects
from supervisor.workspace.patterns import Globs
from supervisor.workspace.repository import with_folders
from supervisor.workspace.restoring import put_back
from supervisor.workspace.trees import Entry, Tree, differences, is_placeholder, load_tree, save_file, save_tree

MAX_DIFF_CHARACTERS = 2_000_000
_DIFF_TIMEOUT_SECONDS = 120
_FIRST = "first"


class CheckpointError(SupervisorError):
    """A checkpoint, or the record of the protected files, cannot be written or read."""


class _Scope(NamedTuple):
    """What decided which files a checkpoint holds."""

    rules: RuleBook
    protect: list[str]


class Checkpoints:
    """The checkpoints of one run. A checkpoint's id is its fingerprint: equal files give an equal id.

    Files that `protect` covers are saved even when the agent hides them, or when they were ignored all along.
    """

    def __init__(
        self, directory: Path, workspace: Path, own_files: Sequence[Path] = (), protect: Sequence[str] = ()
    ) -> None:
        self._directory = directory.absolute()
        self._lister = Lister(workspace, [*own_files, directory])
        self._root = Path(self._lister.root)
        self._workspace = str(workspace)
        self._protect = list(protect)
        self._objects = Objects(self._directory)
        self._cache = IdentityCache[Entry]()
        self._latest: tuple[Tree, bytes] | None = None

    @property
    def missing(self) -> str | None:
        """What does not work on this machine, and the remedy."""
        if shutil.which("git"):
            return None
        return (
            "git is not installed, so `supervisor runs diff` does not work, and checkpoints leave out ignored files "
            "that your repository tracks. Install git to get both."
        )

    def take(self) -> str:
        """Save what is there. It is on disk when this returns."""
        if not (os.access(self._root, os.R_OK | os.X_OK) and self._root.is_dir()):
            raise CheckpointError(f"The workspace {self._root} is gone or unreadable. Put it back, then resume.")
        with explained("take a checkpoint", self._directory):
            return self._save(*self._now())[1].hex()

    def changed(self, before: str, after: str) -> list[str]:
        """The paths of the files that were added, modified or deleted, in order."""
        if before == after:
            return []
        with explained("compare checkpoints", self._directory):
            old, new = differences(self._objects, self._known(before), self._known(after))
        return [printable(path) for path in sorted(old.keys() | new.keys())]

    def paths(self, checkpoint: str) -> list[str]:
        """The path of each file, in order."""
        return sorted(map(printable, self._files(checkpoint)))

    def read(self, checkpoint: str, path: str) -> bytes | None:
        """A file's content, or a link's target. None if it is not there, or was too large or unreadable to save."""
        entry = {printable(name): entry for name, entry in self._files(checkpoint).items()}.get(path)
        with explained("read the checkpoint", self._directory):
            content = entry and self._objects.read(entry.object_id)
        return None if content is None or is_placeholder(content) else content

    def overlay(self, base: str, source: str, paths: Iterable[str]) -> str:
        """A new checkpoint: `base`, with these files as they are in `source`. The workspace is not touched."""
        chosen = set(paths)
        taken = {path: entry for path, entry in self._files(source).items() if printable(path) in chosen}
        in_the_way = with_folders(list(taken))
        kept = {
            path: entry
            for path, entry in self._files(base).items()
            if printable(path) not in chosen and path not in in_the_way and not with_folders([path]) & taken.keys()
        }
        with explained("take a checkpoint", self._directory), self._objects.new_pack() as pack:
            return save_tree(pack, kept | taken).hex()

    def _files(self, checkpoint: str) -> Tree:
        with explained("read the checkpoint", self._directory):
            return load_tree(self._objects, self._known(checkpoint))

    def diff(self, before: str, after: str, *, stat: bool = False) -> str:
        """A patch, or with `stat` a line for each file. It is not masked."""
        if self.missing:
            raise CheckpointError(self.missing)
        with explained("compare checkpoints", self._directory):
            trees = [self._known(checkpoint).hex() for checkpoint in (before, after)]
        # With no HOME, git finds none of the user's settings or attributes.
        env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
        form = "--stat=100" if stat else "--patch"
        command = ["git", "--git-dir=.", "-c", "core.quotePath=false", "diff-tree", "-r", "-M", form, *trees]
        executor = Executor(self._directory, env, Masker())
        finished = executor.run(command, merge=False, limit=MAX_DIFF_CHARACTERS, timeout=_DIFF_TIMEOUT_SECONDS)
        if not finished.ok:
            cause = one_line(finished.errors) or "it took too long"
            raise CheckpointError(f"git could not compare the checkpoints in {self._directory}: {cause}")
        return finished.output

    def restore(
        self,
        checkpoint: str,
        on_left: Callable[[str], None] | None = None,
        *,
        only: Callable[[str], bool] | None = None,
    ) -> str:
        """Put the workspace back, or `only` some paths, and return a checkpoint of what was there.

        `on_left` gets each path that still differs, because that checkpoint or the restored one could not save it.
        """
        with explained("restore the checkpoint", self._directory):
            wanted = load_tree(self._objects, self._known(checkpoint))
            self._root.mkdir(parents=True, exist_ok=True)
            files, scope = self._now()
            # By the checkpoint's own rules: what a later .gitignore hides goes, and what it lays bare stays.
            then = self._stored_scope(checkpoint) or self._stored_scope(_FIRST) or scope
            removable = self._lister.by(then.rules, also=wanted) | self._protected_files(then)
            present, before = self._save(files | removable, scope)
        with explained(f"finish the restore (what was there is saved as {before.hex()})", self._directory):
            wanted = {path: entry for path, entry in wanted.items() if not only or only(path)}
            left = put_back(self._objects, self._root, present, wanted, set(filter(only, removable)))
        for path in left:
            if on_left:
                on_left(printable(path))
        return before.hex()

    def _now(self) -> tuple[Files, _Scope]:
        files, rules = self._lister.now()
        scope = _Scope(rules, self._protect)
        return files | self._protected_files(scope), scope

    def _protected_files(self, scope: _Scope) -> Files:
        """By the first ignore rules, as `Protection` sees them."""
        if not scope.protect:
            return {}
        first = self._stored_scope(_FIRST) or scope
        return self._lister.by(first.rules, only=Globs(scope.protect, self._workspace))

    def _save(self, files: Files, scope: _Scope) -> tuple[Tree, bytes]:
        try:
            with self._objects.new_pack() as pack:
                if self._latest and self._latest[1] not in self._objects:  # the directory was removed
                    self._forget()
                tree = self._cache.identify(
                    files, lambda path, status: save_file(pack, self._lister.root + path, status)
                )
                if not self._latest or self._latest[0] != tree:
                    self._latest = (tree, save_tree(pack, tree))
                if self._latest[1] not in self._objects:
                    self._store_scope(self._latest[1].hex(), scope)
        except BaseException:
            self._forget()
            raise
        return self._latest

    def _forget(self) -> None:
        """The cache stands for content that is on disk, and that is in doubt."""
        self._cache, self._latest = IdentityCache[Entry](), None

    def _store_scope(self, checkpoint: str, scope: _Scope) -> None:
        """It seldom changes, so a checkpoint has a file of its own only if its scope differs from the first."""
        first = self._stored_scope(_FIRST)
        if scope != first:
            write_durably(self._scope_path(checkpoint if first else _FIRST), json.dumps(scope._asdict()).encode())

    def _stored_scope(self, name: str) -> _Scope | None:
        path = self._scope_path(name)
        return _Scope(**json.loads(path.read_bytes())) if path.exists() else None

    def _scope_path(self, name: str) -> Path:
        return self._directory / "scopes" / f"{name}.json"

    def _known(self, checkpoint: str) -> bytes:
        if not re.fullmatch(r"[0-9a-f]{40}", checkpoint) or not self._objects.has(bytes.fromhex(checkpoint)):
            raise CheckpointError(f"There is no checkpoint {one_line(checkpoint, 40)} in {self._directory}.")
        return bytes.fromhex(checkpoint)


@contextmanager
def explained(action: str, directory: Path) -> Iterator[None]:
    """Turn trouble with the disk, or with what we keep in `directory`, into a CheckpointError."""
    try:
        yield
    except OSError as error:
        place = printable(os.fsdecode(error.filename or directory))
        raise CheckpointError(
            f"Cannot {action}: {error.strerror} ({place}). Check free space and permissions there, then try again."
        ) from error
    except (KeyError, ValueError, zlib.error) as error:
        raise CheckpointError(
            f"Cannot {action}: the files in {directory} are damaged. Put them back from a backup, or start a new run."
        ) from error
