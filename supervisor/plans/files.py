"""Reading a plan's file, and ticking a task in it."""

import json
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from pathlib import Path

from supervisor.goal.mistakes import GoalError, Mistake
from supervisor.goal.order import order_mistakes
from supervisor.model.task import TaskStatus
from supervisor.plans.json_plan import read_json
from supervisor.plans.markdown_plan import read_markdown
from supervisor.plans.written import UnreadableError, Written

MAX_SIZE = 5_000_000
MISTAKES_SHOWN = 20
_USUAL_PLACES = (
    "[Pp][Ll][Aa][Nn].md", "IMPLEMENTATION_PLAN.md", "*fix_plan.md", "prd.json", "scripts/ralph/prd.json",
    ".taskmaster/tasks/tasks.json", "tasks/tasks.json", "tasks.json", "specs/*/tasks.md", "docs/plans/*.md",
    "[Tt][Aa][Ss][Kk][Ss].md", "[Tt][Oo][Dd][Oo].md",
)  # fmt: skip


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_SIZE + 1)
    except OSError as error:
        raise GoalError(f"Cannot read the plan {path}: {error.strerror}.") from None


def parse_plan(data: bytes, path: Path, tag: str | None = None) -> Written:
    """The plan that the file at `path` would be if it held `data`. Raises `GoalError`, with the lines to mend."""
    try:
        written = _parse(data, path, tag)
    except UnreadableError as error:
        raise GoalError(f"{path}:{error.line}: {Mistake((), error.message)}") from None
    # What a finished task came after no longer matters, and old plans often name tasks that have since been removed.
    open_ids = {entry.task.id for entry in written.entries if entry.task.status is TaskStatus.TODO}
    ids = {entry.task.id for entry in written.entries}
    entries = [
        entry
        if entry.task.id in open_ids
        else replace(entry, task=replace(entry.task, after=tuple(name for name in entry.task.after if name in ids)))
        for entry in written.entries
    ]
    if mistakes := list(islice(order_mistakes([entry.task for entry in entries]), MISTAKES_SHOWN)):
        raise GoalError("\n".join(f"{path}:{entries[at].line}: {Mistake((), message)}" for at, message in mistakes))
    return replace(written, entries=entries)


def ticked(data: bytes, written: Written, ids: Collection[str]) -> bytes:
    """`data`, which was read as `written`, with these tasks marked as done and no other byte changed."""
    encoding = _encoding(data)
    text, parts, at = data.decode(encoding), [], 0
    for edit in sorted(edit for entry in written.entries if entry.task.id in ids for edit in entry.tick):
        parts += [text[at : edit.start], edit.text]
        at = edit.end
    return "".join([*parts, text[at:]]).encode(encoding)


def find_plan(folder: Path) -> Path | None:
    """A plan with work left in it, in one of the places where people and their tools keep one."""
    for path in (path for glob in _USUAL_PLACES for path in sorted(folder.glob(glob), reverse=True) if path.is_file()):
        try:
            entries = parse_plan(read_bytes(path), path).entries
        except GoalError:
            continue
        # Headings alone may be any document, and so may a list of titles, such as an editor's tasks.json.
        if any(entry.task.status is TaskStatus.TODO and entry.tick for entry in entries):
            return path
    return None


def _parse(data: bytes, path: Path, tag: str | None) -> Written:
    if len(data) > MAX_SIZE:
        raise UnreadableError(1, f"this is over the limit of {MAX_SIZE:,} bytes. Split the plan")
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableError(line, "this is neither UTF-8 nor UTF-16. Save the file as UTF-8") from None
    is_json = path.suffix.lower() == ".json"
    written = read_json(text, tag) if is_json else read_markdown(text)
    if not written.entries:
        form = "a list under `userStories` or `tasks`" if is_json else "lines such as `- [ ] Add the table`"
        raise UnreadableError(1, f"there are no tasks in this file. Write them as {form}")
    return written


def _encoding(data: bytes) -> str:
    """One that keeps a byte order mark as a character, so that the text encodes to the same bytes again."""
    found = json.detect_encoding(data).removesuffix("-sig")
    return found + ("-le" if data.startswith(b"\xff") else "-be") if found in ("utf-16", "utf-32") else found
