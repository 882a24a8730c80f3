"""What a restore must know of a checkpoint, and a git tree cannot hold: what it could see, and permissions."""

import json
import stat
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

from supervisor.git.durable import write_durably
from supervisor.git.listing import Listing, RuleBook

_FIRST = "first"

Undo = dict[str, int | None]
"""The paths that a restore changed, with the permissions that they had. None where there was nothing, or a link."""


@dataclass(frozen=True)
class Scope:
    root: str
    rules: dict[str, str]
    protect: list[str]
    usual: int = 0o644
    """The permissions of most files."""
    unusual: dict[str, int] = field(default_factory=dict)
    """Those of the other files and folders."""
    empty_folders: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, listing: Listing, protect: list[str]) -> Self:
        counts = Counter(map(itemgetter(0), listing.files.values()))
        usual = next((mode & 0o666 for mode, _ in counts.most_common() if stat.S_ISREG(mode)), 0o644)
        expected = {stat.S_IFREG | usual, stat.S_IFREG | _with_execute(usual), stat.S_IFDIR | _with_execute(usual)}
        files = {} if counts.keys() <= expected else listing.files
        modes = {path: version[0] for path, version in files.items() if version[0] not in expected}
        modes |= {path: mode for path, mode in listing.folder_modes.items() if mode not in expected}
        unusual = {path: mode & 0o777 for path, mode in modes.items() if not stat.S_ISLNK(mode)}
        return cls(listing.rules.root, listing.rules.folders, protect, usual, unusual, sorted(listing.empty_folders))

    @property
    def book(self) -> RuleBook:
        return RuleBook(self.root, self.rules)


class Scopes:
    def __init__(self, directory: Path, workspace: str) -> None:
        self._scopes = directory / "scopes"
        self._undo = directory / "undo"
        self._workspace = workspace

    def first(self) -> Scope | None:
        return self._load(_FIRST)

    def of(self, checkpoint: str) -> Scope | None:
        return self._load(checkpoint) or self.first()

    def store(self, checkpoint: str, scope: Scope) -> None:
        """It seldom changes, so a later checkpoint has a file of its own only if its scope differs from the first."""
        if (first := self.first()) is None:
            _write(self._scopes / f"{_FIRST}.json", vars(scope))
        if scope != first and not self._load(checkpoint):
            _write(self._scopes / f"{checkpoint}.json", vars(scope))

    def undo(self, saved: str) -> Undo:
        """Of the restores that began from this checkpoint."""
        return _read(self._undo / f"{saved}.json")

    def store_undo(self, saved: str, undo: Undo) -> None:
        _write(self._undo / f"{saved}.json", self.undo(saved) | undo)

    def _load(self, name: str) -> Scope | None:
        stored = _read(self._scopes / f"{name}.json")
        return Scope(stored.pop("root", self._workspace + "/"), **stored) if stored else None


def permissions_in(listing: Listing, paths: Iterable[str]) -> Undo:
    modes = {
        path: listing.files[path][0] if path in listing.files else listing.folder_modes.get(path) for path in paths
    }
    return {path: None if mode is None or stat.S_ISLNK(mode) else mode & 0o777 for path, mode in modes.items()}


def permissions_for(then: Scope, undo: Undo, now: Undo, path: str, is_executable: bool) -> int:
    """An undo brings back exactly what there was. Any other restore gives no more than the path has now."""
    if (exact := undo.get(path)) is not None:
        return exact
    recorded = then.unusual.get(path, then.usual)
    if path not in then.unusual or bool(recorded & stat.S_IXUSR) != is_executable:
        recorded = _with_execute(recorded) if is_executable else recorded & 0o666
    return recorded & _with_execute(now.get(path) or 0o777)


def _with_execute(permissions: int) -> int:
    """Whoever may read may also execute."""
    return permissions | (permissions & 0o444) >> 2


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _write(path: Path, record: dict[str, Any]) -> None:
    write_durably(path, json.dumps(record).encode())
