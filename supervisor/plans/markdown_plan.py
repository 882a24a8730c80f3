"""Plans in Markdown: a checklist, `### Task N:` sections, spec-kit's phases, and Kiro's numbered lists."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from textwrap import dedent
from typing import Any

from supervisor.goal.mistakes import closest
from supervisor.goal.plan import TESTS
from supervisor.model.task import Task, TaskStatus
from supervisor.plans.left_out import CRITERIA, OVER_TASKS, OVER_THE_LIST, UNWANTED, miswritten, set_apart, unboxed
from supervisor.plans.outline import Box, Heading, Outline
from supervisor.plans.written import Entry, Group, LeftOut, UnreadableError, Written

_ID = r"[A-Z]+-?\d+(?:[.-]\d+)*[a-z]?"
_NUMBER = r"\s+\#?(?P<id>\d[\w.]*?|(?-i:[A-Z])[\d.]*?)"
_TITLE = r"[*_]*(?:\s*\([^)]*\))?(?:\s*[:\uff1a]|\.?\s+[-\u2013\u2014]|\.\s|\.?$)[*_]*\s*(?P<title>.*)"
_TASK_HEADING = re.compile(rf"\W*(?P<word>Task|Iteration){_NUMBER}{_TITLE}", re.IGNORECASE)
_PART_HEADINGS = (
    re.compile(rf"\W*(?P<word>Step|Phase|Stage|Milestone|(?:User )?Story){_NUMBER}{_TITLE}", re.IGNORECASE),
    re.compile(rf"\W*(?P<word>)(?P<id>{_ID}){_TITLE}"),
)
_NUMBERED_HEADING = re.compile(rf"\W*(?P<word>)(?P<id>\d[\d.]*?){_TITLE}")
_SAID_DONE = re.compile(r"^(?:[✅✓✔]|~~)|[✅✓✔]\W*$|(?:[(\[✅]|\s[-\u2013\u2014])\s*(?i:done|completed?)\W*$")
_STRUCK = re.compile(r"[*_\d. ]*~~[^~]+~~[*_.]*\s*(?:$|[(\u2013\u2014]|- )")
_PHASE_HEADING = re.compile(r"\W*Phase\s+\w", re.IGNORECASE)
_LEADING_ID = re.compile(rf"[*_`\[]*(T\d{{2,}}[\w.-]*?|{_ID}(?=[*_`]*[:\]]))[*_`\]:.]*(?:\s+|$)")
_LEADING_NUMBER = re.compile(r"[*_]*(\d+(?:\.\d+)+[a-z]?|\d+[a-z]?(?=\\?\.))\\?\.?[*_]*\s+")
_LEADING_TAGS = re.compile(r"(?:[*`]*\[\w+\][*`]*\s*)*")
_REQUIREMENTS = re.compile(r"\s*(?:[-*+]\s+)?[_*]Requirements?:")
_DEPENDS = re.compile(r"\bdepends on:?((?:(?:[\s,&+/\u2013-]|and|through|to)*T\d+[a-z]?\b)+)", re.IGNORECASE)
_ID_OR_RANGE = re.compile(r"(T\d+[a-z]?)(?:\s*(?:[\u2013-]|through|to)\s*(T\d+[a-z]?))?")
# In lower case only: "Check: that the page loads" is prose, and must not be run.
_KEY = re.compile(r"\s*(?:[-*+]\s+)?(id|check|after|agent|race|tests):\s+(\S.*)")
_ONLY_THE_REST = "Only its open boxes are left to do."
_OPTIONAL = "marked as optional, by a * after the box"


@dataclass(frozen=True)
class _Item:
    """The part of the file that is one task."""

    lines: Sequence[int]
    id: str | None
    title: str
    to_tick: Sequence[Box]
    status: TaskStatus
    why_dropped: str = ""
    setting: str = ""
    """What its agent is told of where it stands."""
    default_id: str = ""
    said_done: bool = False
    """By its heading alone, which is less sure than a tick."""


def read_markdown(text: str, *, in_kiros_folder: bool = False) -> Written:
    outline = Outline(text)
    unwanted, criteria = set_apart(outline, UNWANTED), set_apart(outline, CRITERIA)
    for box in outline.boxes:
        if box.lines.start in criteria and _is_written_as_a_task(outline, box):
            criteria.difference_update(box.lines)
    headings = [heading for heading in outline.headings if heading.line not in unwanted]
    wanted = [box for box in outline.boxes if box.lines.start not in unwanted]
    work, groups, phases = [box for box in wanted if box.lines.start not in criteria], list[Group](), None
    items = _sections(outline, _called(headings, _TASK_HEADING), unwanted)
    if not (items or work):  # beside boxes, steps and lists may as well be background, rules or a bug report
        items = _in_prose(outline, headings, unwanted, criteria)
    boxes = work or wanted
    outside = "outside the sections that are this plan's tasks" if items else "listed as a criterion"
    if not items and _is_numbered(boxes, is_kiros := in_kiros_folder or _has_kiros_marks(outline)):
        items, groups = _numbered_list(outline, boxes, is_kiros)
    elif not items:
        items = _checklist(outline, boxes)
        if any(re.match(r"T\d", item.id or "") for item in items):
            phases = [lines for _, lines in outline.sections(h for h in headings if _PHASE_HEADING.match(h.text))]
    if phases:  # spec-kit's files end with lists for a person to tick
        items = [item for item in items if item.id or any(item.lines[0] in phase for phase in phases)]
        outside = "outside the phases, and with no id such as T001"
    tasks = _with_names_resolved([_task(outline, item, number) for number, item in enumerate(items, 1)])
    if phases is not None:
        starts = [phase.start for phase in phases]
        tasks = list(_in_phases(tasks, [bisect_right(starts, item.lines[0]) for item in items]))
    elif not any("after" in _keys(outline, item.lines) for item in items):
        tasks = [replace(task, stage=stage) for stage, task in enumerate(tasks)]
    taken = {line for item in items for line in item.lines}
    if stray := outline.tests.keys() - taken - unwanted:
        raise UnreadableError(min(stray) + 1, "this test belongs to no task. Put it under one, indented like its text")
    context = "\n".join(line for number, line in enumerate(outline.lines) if number not in taken)
    return Written(
        [_entry(outline, item, task) for task, item in zip(tasks, items, strict=True)],
        re.sub(r"\n{3,}", "\n\n", context).strip(),
        _left_out(outline, items, groups, outside, unwanted, criteria),
        groups,
    )


# The kinds of plan


def _is_written_as_a_task(outline: Outline, box: Box) -> bool:
    return not box.nested and bool(re.match(r"\W*T\d", box.text) or _keys(outline, box.lines))


def _lines_under(outline: Outline, words: re.Pattern[str]) -> set[int]:
    return {line for _, lines in outline.sections(_called(outline.headings, words)) for line in lines[1:]}


def _called(headings: Iterable[Heading], pattern: re.Pattern[str]) -> dict[Heading, re.Match[str]]:
    return {heading: found for heading in headings if (found := pattern.match(heading.text))}


def _in_prose(outline: Outline, headings: list[Heading], unwanted: set[int], criteria: set[int]) -> list[_Item]:
    """Steps, phases, stories, or a list under `Tasks`."""
    steps, stories = (_called(headings, pattern) for pattern in _PART_HEADINGS)
    # A bare number may be any document's chapter, unless it stands under `Tasks`.
    over_tasks, over_list = _lines_under(outline, OVER_TASKS), _lines_under(outline, OVER_THE_LIST)
    numbered = _called((heading for heading in headings if heading.line in over_tasks), _NUMBERED_HEADING)
    items = _sections(outline, steps or stories or numbered, unwanted)
    return items or _plain_list(outline, over_list - unwanted - criteria)


def _plain_list(outline: Outline, lines: set[int]) -> list[_Item]:
    listed, items = [item for item in outline.items if item.lines.start in lines], []
    for item in [item for item in listed if item.numbered] or listed:
        status = TaskStatus.DONE if (done := bool(_SAID_DONE.search(item.text))) else TaskStatus.TODO
        items.append(_Item(item.lines, None, item.text, [], status, said_done=done))
    return items


def _sections(outline: Outline, named: dict[Heading, re.Match[str]], unwanted: set[int]) -> list[_Item]:
    sections, items, taken = dict(outline.sections(named)), [], set[int]()
    # Where such sections hold each other, as iterations hold tasks, the third level has the tasks.
    for heading in sorted(named, key=lambda heading: (heading.level != 3, heading.level)):
        if taken.isdisjoint(lines := sections[heading]):
            taken.update(lines)
            items.append((heading, [box for box in outline.boxes_in(lines) if box.lines.start not in unwanted]))
    if outline.boxes and not any(boxes or named[heading]["word"].lower() != "iteration" for heading, boxes in items):
        return []  # a checklist, with a log of what each iteration did
    summary: dict[str, list[Box]] = {}
    for box in outline.boxes:  # a list of the tasks may stand apart from their sections
        if box.lines.start not in taken and (found := _TASK_HEADING.match(box.text)):
            summary.setdefault(found["id"], []).append(box)
    return [
        _section(named[heading], sections[heading], boxes, summary.get(named[heading]["id"], []))
        for heading, boxes in sorted(items, key=lambda item: item[0].line)
    ]


def _section(heading: re.Match[str], lines: range, boxes: list[Box], summary: list[Box]) -> _Item:
    said_done = not (boxes or summary) and bool(_SAID_DONE.search(heading.string))
    statuses = {_status(box) for box in boxes or summary} or {TaskStatus.DONE if said_done else TaskStatus.TODO}
    status = next(status for status in (TaskStatus.TODO, TaskStatus.DONE, TaskStatus.DROPPED) if status in statuses)
    to_tick = [box for box in (*boxes, *summary) if _status(box) is TaskStatus.TODO]
    title = heading["title"].strip("*_ ") or heading.string
    return _Item(lines, heading["id"], title, to_tick, status, _why_dropped(boxes or summary), said_done=said_done)


def _checklist(outline: Outline, boxes: list[Box]) -> list[_Item]:
    items = []
    for box in (box for box in boxes if not box.nested):
        named, (status, to_tick) = _LEADING_ID.match(box.text), _with_details(box, outline.boxes_in(box.lines)[1:])
        title = box.text[named.end() :] if named else box.text
        setting = _ONLY_THE_REST if box.is_ticked and to_tick else _under(outline, box)
        items.append(_Item(box.lines, named and named[1], title, to_tick, status, _why_dropped([box]), setting))
    return items


def _status(box: Box, *, dash_drops: bool = True) -> TaskStatus:
    is_dropped = (dash_drops and box.mark.text == "-") or _STRUCK.match(box.text)
    return TaskStatus.DONE if box.is_ticked else TaskStatus.DROPPED if is_dropped else TaskStatus.TODO


def _why_dropped(boxes: list[Box]) -> str:
    return "struck through" if any(_STRUCK.match(box.text) for box in boxes) else "marked [-]"


def _with_details(box: Box, details: list[Box], *, dash_drops: bool = True) -> tuple[TaskStatus, list[Box]]:
    """How it stands, and what to tick. Its tick speaks for the boxes under it, unless they are ticked one by one."""
    counted = [box, *details] if any(each.is_ticked for each in details) else [box]
    to_tick = [each for each in counted if _status(each, dash_drops=dash_drops) is TaskStatus.TODO]
    status = TaskStatus.TODO if box.is_ticked and to_tick else _status(box, dash_drops=dash_drops)
    return status, to_tick if status is TaskStatus.TODO else []


def _under(outline: Outline, box: Box) -> str:
    heading = outline.heading_above(box.lines.start)
    return f"It stands under: {heading.text}" if heading and heading.text else ""


def _has_kiros_marks(outline: Outline) -> bool:
    return any(box.optional for box in outline.boxes) or any(map(_REQUIREMENTS.match, outline.lines))


def _is_numbered(boxes: list[Box], is_kiros: bool) -> bool:
    """Whether the numbers say more than the places in a checklist would."""
    found = [_LEADING_NUMBER.match(box.text) for box in boxes if not box.nested]
    numbers = [number[1] for number in found if number]
    return 2 * len(numbers) > len(found) and (is_kiros or any("." in number for number in numbers))


def _numbered_list(outline: Outline, boxes: list[Box], is_kiros: bool) -> tuple[list[_Item], list[Group]]:
    """`1.1` and `1.2` are the tasks, indented or not. The `1.` over them is one only if it says more than its title."""
    numbers, parents = _subtasks(boxes)
    own_lines: dict[Box, list[int]] = {box: [] for box in numbers}
    innermost = {line: box for box in numbers for line in box.lines}
    for line, box in innermost.items():
        own_lines[box].append(line)
    items, ids, over = [], set(), set(parents.values())
    headings: dict[Box, set[str]] = {}
    for place, (box, number) in enumerate(numbers.items(), 1):
        lines, above = own_lines[box], list(_ancestors(box, parents))
        said = (outline.lines[line] for line in lines[1:])
        if box in over and not any(text.strip() and not _REQUIREMENTS.match(text) for text in said):
            headings[box] = set()
            continue
        # To Kiro, [-] is a task in progress.
        dashed = any(_status(each, dash_drops=not is_kiros) is TaskStatus.DROPPED for each in (box, *above))
        why = (
            _OPTIONAL if any(each.optional for each in (box, *above)) else _why_dropped([box, *above]) if dashed else ""
        )
        details = [each for each in outline.boxes_in(box.lines)[1:] if innermost[each.lines.start] is box]
        status, to_tick = _with_details(box, details, dash_drops=not is_kiros)
        if why and status is TaskStatus.TODO:
            status, to_tick = TaskStatus.DROPPED, []
        setting = [f"It is part of: {each.text}" for each in above] or [_under(outline, box)]
        setting += ["Its subtasks are tasks of their own."] if box in over else []
        name = number[1] if number and number[1] not in ids else None
        title = box.text[number.end() :] if number else box.text
        items.append(_Item(lines, name, title, to_tick, status, why, "\n".join(setting), f"item-{place}"))
        ids.add(name)
        for heading in headings.keys() & above if to_tick else ():
            headings[heading].add(_keys(outline, lines).get("id") or name or f"item-{place}")
    open_headings = ((box, tasks) for box, tasks in headings.items() if not box.is_ticked)
    return items, [Group(frozenset(tasks), box.mark._replace(text="x")) for box, tasks in open_headings]


def _subtasks(boxes: list[Box]) -> tuple[dict[Box, re.Match[str] | None], dict[Box, Box]]:
    """The boxes that are more than another's detail, each with its number, and the box that each belongs to."""
    numbers: dict[Box, re.Match[str] | None] = {}
    parents: dict[Box, Box] = {}
    latest: dict[str, Box] = {}
    outermost = None
    for box in boxes:
        found = _LEADING_NUMBER.match(box.text)
        number = found[1] if found else ""
        if box.nested and "." not in number:
            continue
        outermost = outermost if box.nested else box
        parent = latest.get(number.rpartition(".")[0]) if "." in number else None
        if parent := parent or (outermost if box.nested else None):
            parents[box] = parent
        numbers[box], latest[number] = found, box
    return numbers, parents


def _ancestors(box: Box, parents: dict[Box, Box]) -> Iterator[Box]:
    while box in parents:
        yield (box := parents[box])


def _left_out(
    outline: Outline, items: list[_Item], groups: list[Group], outside: str, unwanted: set[int], criteria: set[int]
) -> list[LeftOut]:
    """Whatever looks like work to do, and is neither a task nor a part of one that is still to do."""
    taken = {line for item in items for line in item.lines}
    done = {line for item in items if item.status is TaskStatus.DONE for line in item.lines}
    marks = {group.tick.start for group in groups} | {box.mark.start for item in items for box in item.to_tick}
    found = [LeftOut(item.lines[0] + 1, item.title, "done, by its heading") for item in items if item.said_done]
    for box in (box for box in outline.boxes if not (box.is_ticked or box.mark.start in marks)):
        line = box.lines.start
        if line not in taken or line in unwanted or (line in done and _status(box) is TaskStatus.TODO):
            found.append(LeftOut(line + 1, box.text, "under a task that is ticked" if line in done else outside))
    found += miswritten(outline, taken, {item.id for item in items})
    found += unboxed(outline, [item.lines[0] for item in items], taken, unwanted | criteria)
    once = {each.line: each for each in reversed(found)}.values()
    return sorted(
        each._replace(why="set aside as out of scope") if each.line - 1 in unwanted else each for each in once
    )


# One task


def _key_at(outline: Outline, line: int) -> tuple[str, str] | None:
    if line in outline.fenced or not (found := _KEY.fullmatch(outline.lines[line].rstrip())):
        return None
    key, value = found[1], re.sub(r"^`([^`]*)`$", r"\1", found[2])
    if key != "tests":
        return key, value
    if value.lower() in TESTS:
        return key, value.lower()
    if closest(value.split()[0], TESTS):
        raise UnreadableError(line + 1, f"`tests:` takes one word. Write {' or '.join(TESTS)}")
    return None  # it says which tests to write


def _keys(outline: Outline, lines: Sequence[int]) -> dict[str, str]:
    keys: dict[str, str] = {}
    for line in lines[1:]:
        if found := _key_at(outline, line):
            if found[0] in keys:
                raise UnreadableError(line + 1, f"this task has `{found[0]}:` twice. Keep one")
            keys[found[0]] = found[1]
    return keys


def _task(outline: Outline, item: _Item, number: int) -> Task:
    keys: dict[str, Any] = _keys(outline, item.lines)
    prose = (line for line in item.lines[1:] if line not in outline.test_lines and not _key_at(outline, line))
    detail = dedent("\n".join(outline.lines[line] for line in prose)).strip()
    if not (item.title or detail):
        raise UnreadableError(item.lines[0] + 1, "this task has no text. Say what is to be done, or remove it")
    name, after = keys.pop("id", item.id), _names(keys.pop("after", ""))
    if "race" in keys:
        keys["race"] = list(_names(keys["race"]))
    return Task(
        id=name or item.default_id or str(number),
        numbered=not name,
        title=item.title or detail.partition("\n")[0],
        text="\n\n".join(filter(None, [item.title, detail, item.setting])),
        after=after,
        own=keys,
        status=item.status,
    )


def _entry(outline: Outline, item: _Item, task: Task) -> Entry:
    tick = tuple(box.mark._replace(text="x") for box in item.to_tick)
    tests = tuple(outline.tests[line] for line in item.lines if line in outline.tests)
    return Entry(task, item.lines[0] + 1, tick, tests, item.why_dropped)


def _names(listed: str) -> tuple[str, ...]:
    names = (name.strip(" \t`[]") for name in listed.split(","))
    return tuple(name for name in names if name and name.lower() != "none")


# The order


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
