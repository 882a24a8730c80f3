"""Reading a plan's file, and ticking a task in it."""

import json
from collections import deque
from collections.abc import Collection
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

from supervisor.goal.mistakes import GoalError, Mistake
from supervisor.goal.plan import order_mistakes
from supervisor.model.task import Task, TaskStatus
from supervisor.model.text import one_line
from supervisor.plans.json_plan import read_json
from supervisor.plans.markdown_plan import read_markdown
from supervisor.plans.reloading import is_same_task
from supervisor.plans.written import UnreadableError, Written

MAX_SIZE = 5_000_000
MISTAKES_SHOWN = 20
PLANS_REMEMBERED = 16
_USUAL_PLACES = (
    "[Pp][Ll][Aa][Nn].md", "IMPLEMENTATION_PLAN.md", "*fix_plan.md", "prd.json", "scripts/ralph/prd.json",
    ".taskmaster/tasks/tasks.json", "tasks/tasks.json", "tasks.json", "specs/*/tasks.md", "docs/plans/*.md",
    "docs/superpowers/plans/*.md", ".kiro/specs/*/tasks.md", "[Tt][Aa][Ss][Kk][Ss].md", "[Tt][Oo][Dd][Oo].md",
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


class _Ticks:
    """A plan's file, cut up so that it can be known and written with any of its tasks ticked, with no more parsing."""

    def __init__(self, data: bytes, written: Written) -> None:
        encoding = _encoding(data)
        text, at = data.decode(encoding), 0
        edits = [(edit, frozenset([entry.task.id])) for entry in written.entries for edit in entry.tick]
        edits += [(group.tick, group.ids) for group in written.groups if group.ids]
        self._pieces: list[tuple[frozenset[str], bytes, bytes]] = []
        """Each stretch of the file: the tasks that tick it, and how it reads before and after."""
        for ids, together in groupby(sorted(edits, key=lambda pair: pair[0]), key=lambda pair: pair[1]):
            start, parts = at, []
            for edit, _ in together:
                parts += [text[at : edit.start], edit.text]
                at = edit.end
            self._pieces.append((ids, text[start:at].encode(encoding), "".join(parts).encode(encoding)))
        self._rest = text[at:].encode(encoding)
        self.tasks = {entry.task.id: entry.task for entry in written.entries}
        self.by_title: dict[str, list[Task]] = {}
        for task in self.tasks.values():
            self.by_title.setdefault(one_line(task.title), []).append(task)

    def ticked_in(self, data: bytes) -> set[str] | None:
        """None if `data` differs from the file in any other way."""
        done, at = set[str](), 0
        for ids, before, after in self._pieces:
            if data.startswith(after, at):
                done |= ids
                at += len(after)
            elif data.startswith(before, at):
                at += len(before)
            else:
                return None
        return done if self.with_ticks(done) == data else None

    def with_ticks(self, done: set[str]) -> bytes:
        return b"".join([*[after if ids <= done else before for ids, before, after in self._pieces], self._rest])


_recent: deque[tuple[object, _Ticks]] = deque(maxlen=PLANS_REMEMBERED)


def ticked(data: bytes, written: Written, ids: Collection[str]) -> bytes:
    """`data`, which was read as `written`, with these tasks marked as done and no other byte changed."""
    return _Ticks(data, written).with_ticks(set(ids))


def tick(data: bytes, path: Path, tag: str | None, task_id: str, title: str) -> bytes:
    """`data` with this task marked as done. It is returned as it is if it is no plan, or no longer has the task.

    A plan is parsed for its first tick, and again only after someone else has changed it.
    """
    try:
        ticks, done = _recalled(data, path, tag)
    except GoalError:
        return data
    in_place, same = ticks.tasks.get(task_id), ticks.by_title.get(one_line(title), [])
    # A person may have added tasks above it, which changes a number, or reworded it.
    moved = (task for task in same if task.status is TaskStatus.TODO and task.id not in done)
    task = in_place if in_place in same else next(moved, None)
    if not task and in_place and is_same_task(in_place, title):
        task = in_place
    return ticks.with_ticks(done | {task.id}) if task else data


def _recalled(data: bytes, path: Path, tag: str | None) -> tuple[_Ticks, set[str]]:
    """Each worktree has the file at another path, so only what decides how it is read counts."""
    reading = (_is_json(path), _is_kiros(path), tag)
    for its_reading, ticks in _recent.copy():
        if its_reading == reading and (done := ticks.ticked_in(data)) is not None:
            return ticks, done
    ticks = _Ticks(data, parse_plan(data, path, tag))
    _recent.appendleft((reading, ticks))
    return ticks, set()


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
    is_json = _is_json(path)
    written = read_json(text, tag) if is_json else read_markdown(text, in_kiros_folder=_is_kiros(path))
    if not written.entries:
        form = "a list under `userStories` or `tasks`" if is_json else "lines such as `- [ ] Add the table`"
        raise UnreadableError(1, f"there are no tasks in this file. Write them as {form}")
    return written


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _is_kiros(path: Path) -> bool:
    return ".kiro" in path.parts


def _encoding(data: bytes) -> str:
    """One that keeps a byte order mark as a character, so that the text encodes to the same bytes again."""
    found = json.detect_encoding(data).removesuffix("-sig")
    return found + ("-le" if data.startswith(b"\xff") else "-be") if found in ("utf-16", "utf-32") else found
