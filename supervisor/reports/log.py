"""A run's log: structlog's events as JSON lines, in a file of bounded size."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from supervisor.clock import now
from supervisor.process.masking import Masker
from supervisor.reports.log_reading import Event, log_files
from supervisor.text import clip

Listener = Callable[[Event], None]

FILE_LIMIT = 4_000_000
VALUE_LIMIT = 2000
OUTPUT_BURST, OUTPUT_PER_SECOND = 500, 20


def make_logger(mask: Masker, *listeners: Listener | None, **context: Any) -> FilteringBoundLogger:
    def finish(_: Any, level: str, event: EventDict) -> tuple[tuple[Event], dict[str, Any]]:
        # Masked before it is cut, or a cut could leave half a secret.
        values = {key: clip(v, VALUE_LIMIT) if isinstance(v, str) else v for key, v in mask(dict(event)).items()}
        return ({"timestamp": now().isoformat(timespec="milliseconds"), "level": level} | values,), {}

    logger = structlog.wrap_logger(
        _Fanout([listener for listener in listeners if listener]),
        processors=[_OutputThrottle(), structlog.processors.format_exc_info, finish],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
    )
    return cast(FilteringBoundLogger, logger.bind(**context))


class _Fanout:
    def __init__(self, listeners: list[Listener]) -> None:
        self.listeners = listeners

    def info(self, event: Event) -> None:
        for listener in self.listeners:
            with suppress(OSError):  # a full disk or a closed terminal must not stop the run
                listener(event)

    warning = error = exception = info


class _OutputThrottle:
    """Keeps an agent that prints without end from flooding the terminal, and from pushing the rest out of the log."""

    def __init__(self) -> None:
        self.allowance, self.at, self.skipped = float(OUTPUT_BURST), time.monotonic(), 0

    def __call__(self, _: Any, level: str, event: EventDict) -> EventDict:
        if event["event"] == "output":
            before, self.at = self.at, time.monotonic()
            self.allowance = min(OUTPUT_BURST, self.allowance + (self.at - before) * OUTPUT_PER_SECOND)
            if self.allowance < 1:
                self.skipped += 1
                raise structlog.DropEvent
            self.allowance -= 1
        if self.skipped:
            event["lines_skipped"], self.skipped = self.skipped, 0
        return event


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
