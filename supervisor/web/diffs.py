"""A patch, split by file and marked by line."""

import re
from dataclasses import dataclass, field
from itertools import groupby

from supervisor.api import Supervisor
from supervisor.errors import SupervisorError
from supervisor.run import Run

_KINDS = {"+": "added", "-": "removed", "@": "hunk"}


@dataclass(frozen=True)
class FileDiff:
    name: str
    added: int
    removed: int
    stretches: list[tuple[str, str]]
    """Neighbouring lines of one kind, with that kind."""
    lines: int


@dataclass(frozen=True)
class Changes:
    files: list[FileDiff] = field(default_factory=list)
    changed: int = 0
    """How many files. A patch that was cut shows fewer."""
    problem: str = ""
    """Why there is no patch, such as that the run's files are on another host."""


def changes_of(supervisor: Supervisor, run: Run, iteration: int | None = None) -> Changes:
    try:
        found = supervisor.diff(run.id, iteration)
    except SupervisorError as error:
        return Changes(problem=str(error))
    return Changes([_file(patch) for patch in re.split(r"(?m)^diff --git ", found.diff)[1:]], len(found.files))


def _file(patch: str) -> FileDiff:
    header, *lines = patch.removesuffix("\n").split("\n")
    start = next((at for at, line in enumerate(lines) if line.startswith("@@")), len(lines))
    notes = [line for line in lines[:start] if not line.startswith(("index ", "--- ", "+++ "))]
    marked = [("hunk", note) for note in notes] + [(_KINDS.get(line[:1], "same"), line) for line in lines[start:]]
    kinds = [kind for kind, _ in marked]
    stretches = [(kind, "\n".join(line for _, line in group)) for kind, group in groupby(marked, lambda pair: pair[0])]
    return FileDiff(_name(header, notes), kinds.count("added"), kinds.count("removed"), stretches, len(marked))


def _name(header: str, notes: list[str]) -> str:
    """The header is `a/NAME b/NAME`, and a name may hold spaces."""
    if moved := [note.split(" ", 2)[2] for note in notes if note.startswith(("rename from ", "rename to "))]:
        return " → ".join(moved)
    return header[len(header) // 2 + 1 :].replace("b/", "", 1)
