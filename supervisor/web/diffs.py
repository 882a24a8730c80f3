"""A run's changes, by file and marked by line."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import dropwhile, groupby
from urllib.parse import urlencode

from supervisor.api import Supervisor
from supervisor.api.changes import Diff
from supervisor.errors import SupervisorError
from supervisor.git.trees import MAX_DIFF_CHARACTERS, FileChange
from supervisor.model.run import Run

BYTES_A_FILE = 30_000
"""Among others. A file that is asked for by itself gets far more."""
_BYTES_ON_A_CARD = 3000
_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


@dataclass(frozen=True)
class FileDiff:
    change: FileChange
    stretches: list[tuple[str, str]]
    """Neighbouring lines of one kind, with that kind."""

    @property
    def names(self) -> list[str]:
        return [name for name in (self.change.renamed_from, self.change.path) if name]

    @property
    def query(self) -> str:
        """Which asks for this file alone."""
        return urlencode({"file": self.names}, doseq=True)


@dataclass(frozen=True)
class Changes:
    files: list[FileDiff] = field(default_factory=list)
    chosen: bool = False
    """Whether these are only the files that were asked for."""
    problem: str = ""
    """Why there is no patch, such as that the run's files are on another host."""


def changes_of(supervisor: Supervisor, run: Run, iteration: int | None, paths: Sequence[str]) -> Changes:
    per_file = MAX_DIFF_CHARACTERS if paths else BYTES_A_FILE
    return _changes(lambda: supervisor.diff(run.id, iteration, paths=paths, per_file=per_file), chosen=bool(paths))


@lru_cache(maxsize=128)
def tampering_of(supervisor: Supervisor, run_id: str, commits: int) -> Changes:
    """It stays the same until the run next `commits`, so an inbox that updates asks git only once."""
    return _changes(lambda: supervisor.tampering_diff(run_id, per_file=_BYTES_ON_A_CARD))


def _changes(read: Callable[[], Diff], *, chosen: bool = False) -> Changes:
    try:
        return Changes([FileDiff(change, _stretches(change.patch)) for change in read().changes], chosen)
    except SupervisorError as error:
        return Changes(problem=str(error))


def _stretches(patch: str) -> list[tuple[str, str]]:
    _, *lines = patch.removesuffix("\n").split("\n")
    body = list(dropwhile(lambda line: not line.startswith("@@"), lines))
    notes = [line for line in lines[: len(lines) - len(body)] if not line.startswith(("index ", "--- ", "+++ "))]
    marked = [("hunk", note) for note in notes] + [(_KINDS.get(line[:1], "same"), line) for line in body]
    return [(kind, "\n".join(line for _, line in group)) for kind, group in groupby(marked, lambda pair: pair[0])]
