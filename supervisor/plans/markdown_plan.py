"""Plans in Markdown: a checklist, ralphex's `### Task N:` sections, and spec-kit's phases."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from textwrap import dedent
from typing import Any

from markdown_it import MarkdownIt

from supervisor.model.task import Task, TaskStatus
from supervisor.model.text import ESCAPES, plain
from supervisor.plans.written import Edit, Entry, UnreadableError, Written

_BOX = re.compile(r"\[(\s*|\s*[xX✓✔]\s*|[-~/])\](?:\s+|$|(?![(\[:]))")
_TASK_HEADING = re.compile(
    r"\W*(?:Task|Iteration)\s+#?(\d[\w.]*?)[*_]*(?:\s*[:\uff1a]|\.?\s+[-\u2013\u2014]|\.\s|\.?$)[*_]*\s*(.*)",
    re.IGNORECASE,
)
_PHASE_HEADING = re.compile(r"\W*Phase\s+\w", re.IGNORECASE)
_ID = r"[A-Z]+-?\d+(?:[.-]\d+)*[a-z]?"
_LEADING_ID = re.compile(rf"[*_`\[]*(T\d{{2,}}[\w.-]*?|{_ID}(?=[*_`]*[:\]]))[*_`\]:.]*(?:\s+|$)")
_LEADING_TAGS = re.compile(r"(?:[*`]*\[\w+\][*`]*\s*)*")
_DEPENDS = re.compile(r"\bdepends on:?((?:(?:[\s,&+/\u2013-]|and|through|to)*T\d+[a-z]?\b)+)", re.IGNORECASE)
_ID_OR_RANGE = re.compile(r"(T\d+[a-z]?)(?:\s*(?:[\u2013-]|through|to)\s*(T\d+[a-z]?))?")
# In lower case only: "Check: that the page loads" is prose, and must not be run.
_KEY = re.compile(r"\s*(?:[-*+]\s+)?(id|check|after|agent|race):\s+(\S.*)")


@dataclass(frozen=True)
class _Box:
    lines: range
    """Its list item, with all that is indented under it."""
    text: str
    mark: Edit
    nested: bool

    @property
    def status(self) -> TaskStatus:
        if self.mark.text == "-":
            return TaskStatus.DROPPED
        return TaskStatus.TODO if self.mark.text.strip() in ("", "~", "/") else TaskStatus.DONE


@dataclass(frozen=True)
class _Heading:
    line: int
    level: int
    text: str


@dataclass(frozen=True)
class _Item:
    """The part of the file that is one task."""

    lines: range
    id: str | None
    title: str
    boxes: list[_Box]
    heading: str = ""


class _Outline:
    """The headings and boxes of a document. Those in code, comments and quotations are only text."""

    def __init__(self, text: str) -> None:
        ended = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)
        starts = [0, *accumulate(map(len, ended))]
        # Copied text may have no-break spaces or colour codes, after which Markdown sees no heading and no item.
        self.lines = [plain(line).rstrip("\n").lstrip("\ufeff").replace("\xa0", " ") for line in ended]
        self.headings: list[_Heading] = []
        self.boxes: list[_Box] = []
        self._literal: set[int] = set()
        tokens = MarkdownIt().disable("inline").parse("\n".join(self.lines))
        quoted = outer_end = 0
        for index, token in enumerate(tokens):
            quoted += token.nesting * (token.tag == "blockquote")
            if quoted or not token.map:
                continue
            lines = range(*token.map)
            if token.type in ("fence", "html_block"):
                self._literal.update(lines)
            elif token.type == "heading_open" and not token.level:
                self.headings.append(_Heading(lines.start, int(token.tag[1]), tokens[index + 1].content))
            elif token.type == "list_item_open" and tokens[index + 1].type in ("paragraph_open", "heading_open"):
                words = tokens[index + 2]
                if words.map and (box := _BOX.match(words.content.partition("\n")[0])):
                    start, end = (starts[words.map[0]] + at for at in _inside_brackets(ended[words.map[0]]))
                    mark = Edit(start, end, box[1])
                    self.boxes.append(_Box(lines, box.string[box.end() :].strip(), mark, lines.start < outer_end))
                    outer_end = max(outer_end, lines.stop)

    def sections(self, headings: Iterable[_Heading]) -> Iterator[tuple[_Heading, range]]:
        """Each with its lines, down to the next heading that is not under it."""
        for heading in headings:
            later = range(bisect_right(self.headings, heading.line, key=lambda other: other.line), len(self.headings))
            ends = (self.headings[index].line for index in later if self.headings[index].level <= heading.level)
            yield heading, range(heading.line, next(ends, len(self.lines)))

    def boxes_in(self, lines: range) -> list[_Box]:
        first, last = (
            bisect_left(self.boxes, end, key=lambda box: box.lines.start) for end in (lines.start, lines.stop)
        )
        return self.boxes[first:last]

    def key_at(self, line: int) -> re.Match[str] | None:
        return None if line in self._literal else _KEY.fullmatch(self.lines[line].rstrip())

    def heading_above(self, line: int) -> str:
        index = bisect_left(self.headings, line, key=lambda heading: heading.line)
        return self.headings[index - 1].text if index else ""


def _inside_brackets(line: str) -> tuple[int, int]:
    """Where the first pair's contents begin and end. The bracket of a colour code does not count."""
    blanked = ESCAPES.sub(lambda code: " " * len(code[0]), line)
    return blanked.index("[") + 1, blanked.index("]")


def read_markdown(text: str) -> Written:
    outline = _Outline(text)
    sections = _task_sections(outline)
    items = sections or _checklist(outline)
    phases = [lines for _, lines in outline.sections(h for h in outline.headings if _PHASE_HEADING.match(h.text))]
    is_spec_kit = not sections and any(re.match(r"T\d", item.id or "") for item in items)
    if is_spec_kit and phases:  # such files end with lists for a person to tick
        items = [item for item in items if item.id or any(item.lines.start in phase for phase in phases)]
    tasks = _with_names_resolved([_task(outline, item, number) for number, item in enumerate(items, 1)])
    if is_spec_kit:
        starts = [phase.start for phase in phases]
        tasks = list(_in_phases(tasks, [bisect_right(starts, item.lines.start) for item in items]))
    elif not any("after" in _keys(outline, item) for item in items):
        tasks = [replace(task, stage=stage) for stage, task in enumerate(tasks)]
    entries = [Entry(task, item.lines.start + 1, _tick(item)) for task, item in zip(tasks, items, strict=True)]
    taken = {line for item in items for line in item.lines}
    context = "\n".join(line for number, line in enumerate(outline.lines) if number not in taken)
    return Written(entries, re.sub(r"\n{3,}", "\n\n", context).strip())


def _task_sections(outline: _Outline) -> list[_Item]:
    named = {heading: found for heading in outline.headings if (found := _TASK_HEADING.match(heading.text))}
    levels = {heading.level for heading in named}
    level = 3 if 3 in levels else min(levels, default=0)
    items = [
        _Item(lines, named[heading][1], named[heading][2].strip("*_ ") or heading.text, outline.boxes_in(lines))
        for heading, lines in outline.sections(heading for heading in named if heading.level == level)
    ]
    return items if not outline.boxes or any(item.boxes for item in items) else []


def _checklist(outline: _Outline) -> list[_Item]:
    items = []
    for box in (box for box in outline.boxes if not box.nested):
        named = _LEADING_ID.match(box.text)
        title = box.text[named.end() :] if named else box.text
        items.append(_Item(box.lines, named and named[1], title, [box], outline.heading_above(box.lines.start)))
    return items


def _keys(outline: _Outline, item: _Item) -> dict[str, str]:
    keys: dict[str, str] = {}
    for line in item.lines[1:]:
        if found := outline.key_at(line):
            if found[1] in keys:
                raise UnreadableError(line + 1, f"this task has `{found[1]}:` twice. Keep one")
            keys[found[1]] = re.sub(r"^`([^`]*)`$", r"\1", found[2])
    return keys


def _task(outline: _Outline, item: _Item, number: int) -> Task:
    keys: dict[str, Any] = _keys(outline, item)
    prose = (outline.lines[line] for line in item.lines[1:] if not outline.key_at(line))
    detail = dedent("\n".join(prose)).strip()
    if not (item.title or detail):
        raise UnreadableError(item.lines.start + 1, "this task has no text. Say what is to be done, or remove it")
    name, after = keys.pop("id", item.id), _names(keys.pop("after", ""))
    if "race" in keys:
        keys["race"] = list(_names(keys["race"]))
    statuses = {box.status for box in item.boxes} or {TaskStatus.TODO}
    return Task(
        id=name or str(number),
        numbered=not name,
        title=item.title or detail.partition("\n")[0],
        text="\n\n".join(filter(None, [item.title, detail, item.heading and f"It stands under: {item.heading}"])),
        after=after,
        own=keys,
        status=next(status for status in (TaskStatus.TODO, TaskStatus.DONE, TaskStatus.DROPPED) if status in statuses),
    )


def _names(listed: str) -> tuple[str, ...]:
    names = (name.strip(" \t`[]") for name in listed.split(","))
    return tuple(name for name in names if name and name.lower() != "none")


def _tick(item: _Item) -> tuple[Edit, ...]:
    return tuple(box.mark._replace(text="x") for box in item.boxes if box.status is TaskStatus.TODO)


def _with_names_resolved(tasks: list[Task]) -> list[Task]:
    """`after` may also call a task `Task 2`, or by its title, or by the part of that before a colon."""
    meanings: dict[str, set[str]] = {}
    for task in tasks:
        for name in (task.id, f"task {task.id}", task.title, task.title.partition(":")[0].strip("*_`")):
            meanings.setdefault(name.lower(), set()).add(task.id)
    ids = {name: min(meant) for name, meant in meanings.items() if len(meant) == 1}
    exact = {task.id for task in tasks}
    return [
        replace(task, after=tuple(name if name in exact else ids.get(name.lower(), name) for name in task.after))
        for task in tasks
    ]


def _in_phases(tasks: list[Task], phases: list[int]) -> Iterator[Task]:
    """A phase comes after the one before. Within it, neighbours that are marked [P] share a stage."""
    ids, stage = [task.id for task in tasks], 0
    before: list[str] = []
    for _, members in groupby(zip(phases, tasks, strict=True), key=lambda pair: pair[0]):
        phase, beside = [task for _, task in members], False
        for task in phase:
            tags = next(_LEADING_TAGS.finditer(task.title))
            stage += not (beside and "[P]" in tags[0])
            beside = "[P]" in tags[0]
            after = dict.fromkeys([*task.after, *(name for name in _depends_on(task, ids) if name != task.id), *before])
            yield replace(task, title=task.title[tags.end() :] or task.title, after=tuple(after), stage=stage)
        # A task that is not to be done holds nothing up, and one that is done stands for no earlier phase.
        wanted = [task for task in phase if task.status is not TaskStatus.DROPPED]
        is_open = any(task.status is TaskStatus.TODO for task in wanted)
        before = [task.id for task in wanted] + ([] if is_open else before)


def _depends_on(task: Task, ids: list[str]) -> Iterator[str]:
    for phrase in _DEPENDS.findall(task.text):
        for first, last in _ID_OR_RANGE.findall(phrase):
            is_range = first in ids and last in ids
            yield from ids[ids.index(first) : ids.index(last) + 1] if is_range else filter(None, (first, last))
