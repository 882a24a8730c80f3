"""A run's log: structlog's events as JSON lines, in a file of bounded size."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from supervisor.model.clock import now
from supervisor.model.text import clip
from supervisor.process.masking import Masker
from supervisor.reports.log_reading import Event, log_files

Listener = Callable[[Event], None]

FILE_LIMIT = 4_000_000
VALUE_LIMIT = 2000
OUTPUT_BURST, OUTPUT_PER_SECOND = 500, 20
HELD_LINES, HOLD_SECONDS = 10, 1


def make_logger(mask: Masker, *listeners: Listener | None, **context: Any) -> FilteringBoundLogger:
    def write(event: Event) -> None:
        # Masked before it is cut, or a cut could leave half a secret.
        values = {key: clip(mask(v), VALUE_LIMIT) if isinstance(v, str) else mask(v) for key, v in event.items()}
        stamped = {"timestamp": now().isoformat(timespec="milliseconds")} | values
        for listener in filter(None, listeners):
            with suppress(OSError):  # a full disk or a closed terminal must not stop the run
                listener(stamped)

    def with_level(_: Any, level: str, event: EventDict) -> tuple[tuple[Event], dict[str, Any]]:
        return ({"level": level, **event},), {}

    logger = structlog.wrap_logger(
        _OutputThrottle(write),
        processors=[structlog.processors.format_exc_info, with_level],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
    )
    return cast(FilteringBoundLogger, logger.bind(**context))


class _OutputThrottle:
    """Keeps an agent that prints without end from flooding the terminal, and from pushing the rest out of the log.

    Of a flood, the newest lines are written a moment later, after a note of the gap: the agent may then fall silent.
    """

    def __init__(self, write: Listener) -> None:
        self._write = write
        self._allowance, self._at = float(OUTPUT_BURST), time.monotonic()
        self._held: deque[Event] = deque(maxlen=HELD_LINES)
        self._skipped = 0
        self._mutex = threading.RLock()

    def info(self, event: Event) -> None:
        with self._mutex:
            if event["event"] == "output" and (self._held or not self._take_allowance()):
                self._hold(event)
            else:
                self._release()
                self._write(event)

    warning = error = exception = info

    def _take_allowance(self) -> bool:
        before, self._at = self._at, time.monotonic()
        self._allowance = min(OUTPUT_BURST, self._allowance + (self._at - before) * OUTPUT_PER_SECOND)
        allowed = self._allowance >= 1
        self._allowance -= allowed
        return allowed

    def _hold(self, event: Event) -> None:
        if not self._held:
            timer = threading.Timer(HOLD_SECONDS, self._release)
            timer.daemon = True
            timer.start()
        self._skipped += len(self._held) == HELD_LINES
        self._held.append(event)

    def _release(self) -> None:
        with self._mutex:
            if self._skipped:
                context = {key: value for key, value in self._held[0].items() if key != "line"}
                self._write(context | {"event": "lines_skipped", "lines_skipped": self._skipped})
            self._allowance -= len(self._held)
            self._skipped = 0
            while self._held:
                self._write(self._held.popleft())


class LogFile:
    """A listener that keeps the newest events, in two files of at most `FILE_LIMIT` bytes."""

    def __init__(self, folder: Path) -> None:
        self.older, self.path = log_files(folder)
        self.file: BinaryIO | None = None

    def __call__(self, event: Event) -> None:
        if self.file and self.file.tell() > FILE_LIMIT:
            self.close()
            self.path.replace(self.older)
        self.file = self.file or self.path.open("ab", buffering=0)
        self.file.write(json.dumps(event, separators=(",", ":"), default=str).encode() + b"\n")

    def close(self) -> None:
        if self.file:
            self.file.close()
        self.file = None
