"""Following the log that a program keeps of its own session."""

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
        self._offset = 0

    def find(self, pattern: str) -> None:
        if self._path is None:
            with suppress(OSError, ValueError):
                self._path = max(self._folder.glob(pattern), default=None)

    def new_records(self) -> Iterator[Fields]:
        """The records written since the last call that hold one of the markers."""
        if self._path is None:
            return
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline(_LONGEST_RECORD)).endswith(b"\n") or len(line) == _LONGEST_RECORD:
                self._offset += len(line)
                if any(marker in line for marker in self._markers):
                    yield Fields.parse(line)
