"""Which versions of a workspace's files are not its run's: those that were written while the run rested."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from dulwich.objects import ObjectID

from supervisor.git.blobs import Entry
from supervisor.git.durable import write_durably

Versions = dict[str, Entry | None]
"""By path. None for a file that went."""
_Stored = dict[str, tuple[int, str] | None]


@dataclass
class Authors:
    rests: list[tuple[int, _Stored]] = field(default_factory=list)
    """In order: how many iterations the run had had, and what others changed before it went on."""
    rests_before: dict[str, int] = field(default_factory=dict)
    """For each checkpoint that a restore began from."""
    last_restore: _Stored = field(default_factory=dict)
    """What it set out to write. It may have been cut short."""
    earlier_restores: _Stored = field(default_factory=dict)
    """What they wrote, and the last one set out to replace."""

    @classmethod
    def load(cls, file: Path) -> Self:
        return cls(**json.loads(file.read_bytes())) if file.exists() else cls()

    def store(self, file: Path) -> None:
        write_durably(file, json.dumps(vars(self)).encode())

    def add_rest(self, iterations: int, changed: Versions) -> None:
        theirs = {path: entry for path, entry in changed.items() if not self.restored(path, entry)}
        self.rests.append((iterations, _stored(theirs)))

    def add_restore(self, saved: str, replaced: Versions, written: Versions) -> None:
        self.rests_before[saved] = len(self.rests)
        ours = {path: entry for path, entry in replaced.items() if self.restored(path, entry)}
        self.earlier_restores, self.last_restore = _stored(ours), _stored(written)

    def restored(self, path: str, entry: Entry | None) -> bool:
        return any(
            path in wrote and _entry(wrote[path]) == entry for wrote in (self.last_restore, self.earlier_restores)
        )

    def others_since(self, checkpoint: str, iteration: int | None) -> Versions:
        """The newest version of each file that others have changed since an iteration, or else since a restore."""
        rests = self.rests[self.rests_before.get(checkpoint, 0) :] if iteration is None else self.rests
        later = (changed for iterations, changed in rests if iterations >= (iteration or 0))
        return {path: _entry(stored) for changed in later for path, stored in changed.items()}


def _stored(versions: Versions) -> _Stored:
    return {path: (entry.mode, entry.object_id.decode()) if entry else None for path, entry in versions.items()}


def _entry(stored: tuple[int, str] | None) -> Entry | None:
    return Entry(stored[0], ObjectID(stored[1].encode())) if stored else None
