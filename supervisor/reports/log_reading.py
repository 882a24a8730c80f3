"""Reading a run's log, and putting its events into words."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

from supervisor.model.text import one_line

Event = dict[str, Any]

TRANSCRIPT = frozenset({"output", "lines_skipped", "said", "tool_call", "tool_result"})
"""The events that are the agent's doings, and not ours."""

_WORDING = {
    "iteration_started": "iteration {iteration}: working: {agent}",
    "iteration_ended": "iteration {iteration}: {outcome}: {action}",
    "check_started": "{check} started",
    "check_ended": "{check} {verdict}",
    "output": "  | {line}",
    "lines_skipped": "  | [… {lines_skipped} lines skipped …]",
    "said": "  | {text}",
    "tool_call": "  > {tool} {input}",
    "tool_result": "  < {output}",
    "waiting": "waiting until {until}: {reason}",
    "sandbox_denied": "the sandbox did not let a command {action}: {remedy}",
    "escalated": "escalated: {trigger}",
    "task_started": "started: {title}",
    "task_landed": "landed: {title}",
    "task_parked": "parked: {title}: {reason}",
    "task_dropped": "dropped: {title}",
    "task_tried": "tried: {title}: {outcome}",
    "goal_written": "wrote {file}, with the sandbox {sandbox}",
    "not_worked": "{reason}",
    "following": "{reason}",
    "agent_changed": "{trigger}: {agent} takes over",
}
_LONG_EVENT = 3200
_UNSAID = {"timestamp", "level", "event", "run_id", "parent_id", "child_id", "task"}


def log_files(folder: Path) -> tuple[Path, Path]:
    """The older one, and the one being written."""
    return folder / "log.1.jsonl", folder / "log.jsonl"


def in_words(event: Event) -> str:
    """One plain line, without its time."""
    name = event["event"]
    wording = _WORDING.get(name, name.replace("_", " ").replace("{", "{{").replace("}", "}}"))
    values = {
        key: one_line(str(value), 500) for key, value in event.items() if key not in _UNSAID and value is not None
    }
    rest = "".join(f"  {key}={value}" for key, value in values.items() if f"{{{key}}}" not in wording)
    level = "" if event["level"] == "info" else f"{event['level']}: "
    task = f"[{one_line(str(event['task']), 40)}] " if "task" in event else ""
    return task + level + wording.format_map(_Blank({"check": "check"} | values)) + rest


def as_line(event: Event) -> str:
    moment = datetime.fromisoformat(event["timestamp"]).astimezone()
    return f"{moment:%H:%M:%S} {event.get('run_id') or 'daemon'}  {in_words(event)}"


class _Blank(dict[str, str]):
    def __missing__(self, key: str) -> str:
        return ""


def read_log(folder: Path, while_: Callable[[], bool] = lambda: False, poll: float = 0.2) -> Iterator[Event]:
    """The events so far, and then new ones for as long as `while_()` holds."""
    older, path = log_files(folder)
    with suppress(FileNotFoundError), older.open("rb") as file:
        yield from _events(file)
    while not path.exists() and while_():
        time.sleep(poll)
    while path.exists():
        with path.open("rb") as file:
            while True:
                live, rotated = while_(), _is_rotated(file, path)
                yield from _events(file)
                if rotated:
                    break
                if not live:
                    return
                time.sleep(poll)


def latest_events(folder: Path, number: int) -> list[Event]:
    """Without reading the rest."""
    lines: list[bytes] = []
    with suppress(OSError), log_files(folder)[1].open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - number * _LONG_EVENT))
        lines = file.read().splitlines()
    events = []
    for line in lines[-number:]:
        with suppress(ValueError):  # the first or the last line may be partial
            events.append(json.loads(line))
    return events


def _is_rotated(file: BinaryIO, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return not os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _events(file: BinaryIO) -> Iterator[Event]:
    while line := file.readline():
        if not line.endswith(b"\n"):
            file.seek(-len(line), os.SEEK_CUR)
            return
        with suppress(ValueError):  # a line that a full disk cut short
            yield json.loads(line)
