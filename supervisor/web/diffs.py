"""A run's changes, by file and marked by line."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import dropwhile, groupby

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
    mark: str
    """Whether a person had a hand in it."""

    @property
    def names(self) -> list[str]:
        return [name for name in (self.change.renamed_from, self.change.path) if name]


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
        diff = read()
    except SupervisorError as error:
        return Changes(problem=str(error))
    marks = _marks(diff)
    files = [FileDiff(change, _stretches(change.patch), marks.get(change.path, "")) for change in diff.changes]
    return Changes(sorted(files, key=lambda file: file.change.path in diff.only_yours), chosen)


def marks_of(supervisor: Supervisor, run: Run) -> dict[str, str]:
    with suppress(SupervisorError):
        return _marks(supervisor.diff(run.id, stat=True))
    return {}


def _marks(diff: Diff) -> dict[str, str]:
    return dict.fromkeys(diff.yours, "also edited by you") | dict.fromkeys(diff.only_yours, "yours")


def _stretches(patch: str) -> list[tuple[str, str]]:
    _, *lines = patch.removesuffix("\n").split("\n")
    body = list(dropwhile(lambda line: not line.startswith("@@"), lines))
    notes = [line for line in lines[: len(lines) - len(body)] if not line.startswith(("index ", "--- ", "+++ "))]
    marked = [("hunk", note) for note in notes] + [(_KINDS.get(line[:1], "same"), line) for line in body]
    return [(kind, "\n".join(line for _, line in group)) for kind, group in groupby(marked, lambda pair: pair[0])]
