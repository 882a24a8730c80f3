"""Printing. Whatever an agent or a check wrote reaches the terminal as plain text."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, TextIO

from supervisor.cli.options import LogFormat
from supervisor.model.clock import now
from supervisor.model.text import dollars, duration, plain
from supervisor.reports.log_reading import Event, as_line


def say(text: str) -> None:
    print(plain(text), flush=True)


def warn(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2), flush=True)


def print_json_list(items: Iterable[Any]) -> None:
    """An item at a time, since a history may be long."""
    opening = "[\n"
    try:
        for item in items:
            print(opening + json.dumps(item), end="", flush=True)
            opening = ",\n"
    finally:
        print("[]" if opening == "[\n" else "\n]")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [headings, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def log_printer(log_format: LogFormat, stream: TextIO) -> Callable[[Event], None]:
    def print_event(event: Event) -> None:
        stream.write((json.dumps(event, default=str) if log_format is LogFormat.JSON else as_line(event)) + "\n")
        stream.flush()

    return print_event


def ago(moment: datetime) -> str:
    seconds = max(0, (now() - moment).total_seconds())
    if seconds >= 2 * 86400:
        return f"{seconds // 86400:.0f}d ago"
    return f"{duration(seconds // 60 * 60 or seconds // 1)} ago"


def spend_cells(tokens: int, cost_usd: float, *, estimated: bool = False) -> list[str]:
    """For a table's TOKENS and COST."""
    return [f"{'~' if estimated else ''}{tokens:,}", dollars(cost_usd) if cost_usd else "-"]
