"""Following the log that a program keeps of its own session."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from supervisor.agents.presets.fields import Fields

_LONGEST_RECORD = 4_000_000


class SessionLog:
    """Codex and Gemini CLI print their usage only at the end, but log each request's at once.

    These files are no promise of theirs, so one that is absent or unreadable is simply empty.
    """

    def __init__(self, folder: Path, markers: tuple[bytes, ...]) -> None:
        self._folder = folder
        self._markers = markers
        self._path: Path | None = None
        self._subagents = ""
        self._offsets: Counter[Path] = Counter()

    def find(self, pattern: str, subagents: str = "") -> None:
        """`subagents` is the pattern of their logs, from the folder of the session's own."""
        self._subagents = subagents
        if self._path is None:
            with suppress(OSError, ValueError):
                self._path = max(self._folder.glob(pattern), default=None)

    def new_records(self) -> Iterator[Fields]:
        """The records written since the last call that hold one of the markers."""
        if self._path is None:
            return
        yield from self._read_on(self._path)
        with suppress(OSError, ValueError):
            for path in self._path.parent.glob(self._subagents) if self._subagents else ():
                yield from self._read_on(path)

    def _read_on(self, path: Path) -> Iterator[Fields]:
        with suppress(OSError), path.open("rb") as file:
            file.seek(self._offsets[path])
            while (line := file.readline(_LONGEST_RECORD)).endswith(b"\n") or len(line) == _LONGEST_RECORD:
                self._offsets[path] += len(line)
                if any(marker in line for marker in self._markers):
                    yield Fields.parse(line)
