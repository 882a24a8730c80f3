"""The folder that a run works in, with what the run keeps about it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from supervisor.git.checkpoints import Checkpoints
from supervisor.git.protection import Protection


@dataclass(frozen=True)
class Workspace:
    path: Path
    records: Path
    """The run's own folder, which is elsewhere."""
    own_files: Sequence[Path] = ()
    """What supervisor writes in the workspace, which is never the agent's work."""
    protect: Sequence[str] = ()

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.records / "checkpoints", self.path, self.own_files, self.protect)

    def with_nothing_hidden(self) -> "Workspace":
        """Its checkpoints also hold the files that ignore rules newer than the run would hide."""
        return replace(self, protect=[*self.protect, "*"])

    @cached_property
    def protection(self) -> Protection:
        return Protection(self.records / "protection", self.path, self.protect, self.own_files)
