"""Plans in JSON: Ralph's `prd.json` and Task Master's `tasks.json`."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from supervisor.goal.mistakes import unknown
from supervisor.model.task import Task, TaskStatus
from supervisor.plans.written import Edit, Entry, LeftOut, UnreadableError, Written

_LISTS = ("userStories", "tasks", "stories", "features")
_AFTER = ("dependsOn", "dependencies", "depends_on", "blockedBy", "blocked_by", "after")
_BOOKKEEPING = {"id", "title", "priority", "passes", "status", "branchName", "updatedAt", "metadata", *_AFTER}
_DONE_FLAGS = ("passes", "done", "completed")
_PRIORITIES = {"critical": 0, "high": 1, "medium": 2, "low": 3}
_STATUSES = {
    **dict.fromkeys(("done", "completed", "complete"), TaskStatus.DONE),
    **dict.fromkeys(("deferred", "cancelled", "canceled", "skipped"), TaskStatus.DROPPED),
}
_BETWEEN = re.compile(r"[\s,:\ufeff]*")
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class _Node:
    """A value with its place in the text, so that a tick changes no other byte."""

    text: str
    start: int
    end: int
    value: Any

    @classmethod
    def at(cls, text: str, index: int) -> "_Node":
        start = next(_BETWEEN.finditer(text, index)).end()
        value, end = _DECODER.raw_decode(text, start)
        return cls(text, start, end, value)

    def items(self) -> Iterator["_Node"]:
        """Of an object, its keys and values in turn."""
        index = self.start + 1
        while next(_BETWEEN.finditer(self.text, index)).end() < self.end - 1:
            yield (item := _Node.at(self.text, index))
            index = item.end

    def members(self) -> dict[str, "_Node"]:
        items = self.items()
        return {key.value: next(items) for key in items} if isinstance(self.value, dict) else {}


def read_json(text: str, tag: str | None) -> Written:
    try:
        _DECODER.decode(text.replace("\ufeff", " ", 1))
    except json.JSONDecodeError as error:
        raise UnreadableError(
            error.lineno, f"this is not JSON ({error.msg}), which has no comments, fences or trailing commas"
        ) from None
    except (RecursionError, ValueError):
        raise UnreadableError(1, "this JSON is nested too deeply, or has too long a number. Simplify it") from None
    root = _Node.at(text, 0)
    holder = _tagged(root, tag)
    listed = _task_list(holder)
    breaks = [found.start() for found in re.finditer(r"\r\n?|\n", text)]

    def line_of(node: _Node) -> int:
        return bisect_right(breaks, node.start) + 1

    nodes = list(listed.items()) if listed else []
    entries = [_entry(node, number, line_of(node)) for number, node in enumerate(nodes, 1)]
    entries = _without_subtasks([entries[i] for i in sorted(range(len(nodes)), key=lambda i: _priority(nodes[i]))])
    # Tools write an empty list of dependencies for every task, so that says nothing. `after` is our own key.
    if not any(entry.task.after for entry in entries) and not any("after" in node.value for node in nodes):
        entries = [replace(entry, task=replace(entry.task, stage=stage)) for stage, entry in enumerate(entries)]
    left_out = [
        LeftOut(line_of(node), title, why)
        for other, why in _other_lists(root, holder, listed)
        for node in other.items()
        if (title := _title(node.value)) and _status(node.value) is TaskStatus.TODO
    ]
    context = _in_words({key: node.value for key, node in holder.members().items() if key not in _LISTS})
    return Written(entries, context, left_out)


def _other_lists(root: _Node, holder: _Node, chosen: _Node | None) -> Iterator[tuple[_Node, str]]:
    """Each with why it is not the plan."""
    for key, node in holder.members().items():
        if key in _LISTS and isinstance(node.value, list) and node != chosen:
            yield node, f"under `{key}`, and a file has only one list of tasks"
    for tag, node in root.members().items() if holder is not root else ():
        if isinstance(node.value, dict) and node != holder and (listed := _task_list(node)):
            yield listed, f"under another tag, `{tag}`"


def _task_list(holder: _Node) -> _Node | None:
    members = holder.members()
    return next((node for node in [holder, *map(members.get, _LISTS)] if node and isinstance(node.value, list)), None)


def _tagged(root: _Node, tag: str | None) -> _Node:
    """Task Master keeps several lists in one file, each under a tag."""
    tags = {name: node for name, node in root.members().items() if isinstance(node.value, dict) and _task_list(node)}
    if _task_list(root) or not tags:
        return root
    if tag and tag not in tags:
        raise UnreadableError(1, unknown("tag", tag, tags))
    filled = [name for name, node in tags.items() if (listed := _task_list(node)) and listed.value] or list(tags)
    if not (tag or "master" in filled or len(filled) == 1):
        example = f"plan: {{file: ..., tag: {filled[0]}}}"
        raise UnreadableError(1, f"this has tasks under the tags {', '.join(filled)}. Choose one: {example}")
    return tags[tag or ("master" if "master" in filled else filled[0])]


def _entry(node: _Node, number: int, line: int) -> Entry:
    fields = node.value
    if not (title := _title(fields)):
        raise UnreadableError(line, "a task is an object with a `title` or a `description`. Give this one")
    after: Any = next(filter(None, map(fields.get, _AFTER)), [])
    task = Task(
        id=str(number if fields.get("id") is None else fields["id"]),
        numbered=fields.get("id") is None,
        title=title,
        text=f"{fields.get('title') or ''}\n\n{_in_words(fields)}".strip(),
        after=tuple(str(name) for name in (after if isinstance(after, list) else [after]) if name not in ("", None)),
        status=_status(fields),
    )
    tick = () if task.status is TaskStatus.DONE else (_tick(node),)
    return Entry(task, line, tick, why_dropped=f"marked as {fields.get('status')}")


def _title(fields: Any) -> str:
    names = ("title", "name", "description") if isinstance(fields, dict) else ()
    return str(next((fields[name] for name in names if fields.get(name)), ""))


def _status(fields: dict[str, Any]) -> TaskStatus:
    said = _STATUSES.get(str(fields.get("status")).lower(), TaskStatus.TODO)
    return TaskStatus.DONE if any(fields.get(key) in (True, "true") for key in _DONE_FLAGS) else said


def _tick(node: _Node) -> Edit:
    members = node.members()
    for key, done in (("passes", "true"), ("status", '"done"'), ("done", "true"), ("completed", "true")):
        if key in members:
            return Edit(members[key].start, members[key].end, done)
    return Edit(node.start + 1, node.start + 1, '"passes": true, ')


def _priority(node: _Node) -> float:
    priority = str(node.value.get("priority")).lower()
    number = re.fullmatch(r"p?(-?\d+(?:\.\d+)?)", priority)
    return float(number[1]) if number else _PRIORITIES.get(priority, float("inf"))


def _without_subtasks(entries: list[Entry]) -> list[Entry]:
    """A task is worked whole, so to come after subtask 3.2 is to come after task 3."""
    ids = {entry.task.id for entry in entries}

    def resolved(task: Task) -> Task:
        whole = {name: name.partition(".")[0] for name in task.after if name not in ids}
        after = (whole[name] if whole.get(name) in ids else name for name in task.after if whole.get(name) != task.id)
        return replace(task, after=tuple(dict.fromkeys(after)))

    return [replace(entry, task=resolved(entry.task)) for entry in entries]


def _in_words(fields: dict[str, Any]) -> str:
    """Whatever the fields say of the work, under their own names."""
    said = {key: value for key, value in fields.items() if value and key not in _BOOKKEEPING}
    return "\n\n".join(
        f"{key}:" + ("".join(f"\n- {_item(item)}" for item in value) if isinstance(value, list) else f" {value}")
        for key, value in said.items()
    )


def _item(item: object) -> str:
    if not isinstance(item, dict):
        return str(item)
    return "; ".join(f"{key}: {value}" for key, value in item.items() if value).replace("\n", "\n  ")
