"""From an earlier reading of a plan to a later one: which task is which.

Landed work must never be done again unasked, and new work must never pass for done. Where the file does not show which
of the two a task is, the person is asked.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches

from supervisor.goal.mistakes import GoalError
from supervisor.model.task import SETTLED, Plan, Task, TaskStatus, unused_id
from supervisor.model.text import one_line

_A_NUMBER = re.compile(r"[A-Z]*-?\d[\d.]*[a-z]?")
"""Such as 2, 1.3, T014 or US-007, which people and their tools hand out again when they add a task."""
_ALIKE, _MISSPELT = 0.6, 0.75
_MOST_CORRECTIONS = 2


def carried_over(standing: Sequence[Task], new: Plan) -> Plan:
    """`new`, in which each task that has a run keeps it. Raises `GoalError` if a task may be one that has landed."""
    revisions, standing = [old for old in standing if old.revises], [old for old in standing if not old.revises]
    was, left = _paired(standing, new.tasks)
    _require_told_apart(standing, new.tasks, was)
    tasks, remarks = [], list(new.remarks)
    for task in new.tasks:
        old = was.get(task.id)
        landed = old and old.status is TaskStatus.LANDED
        # A person's tick ends a task that had begun.
        keeps_its_run = (
            old and (old.child or old.status is TaskStatus.DROPPED) and (landed or task.status is TaskStatus.TODO)
        )
        tasks.append(replace(task, key=old.key) if old and keeps_its_run else task)
        if old and landed and task.status is TaskStatus.TODO and (old.text, old.own) != (task.text, task.own):
            remarks.append(
                f'Task {one_line(task.id)} has been edited since it landed as "{old.title}", and is not worked again. '
                "For more work on it, add another task."
            )
    ids = {task.id for task in tasks}
    history = [
        replace(old, id=f"{old.id} (was)" if old.id in ids else old.id, numbered=False, after=(), stage=0, child=None)
        for old in left
        if old.status is TaskStatus.LANDED
    ]
    keys = {old.id: old.key for old in (*standing, *revisions)}
    return replace(new, tasks=_with_revisions([*history, *tasks], revisions, keys), remarks=tuple(remarks))


def _with_revisions(tasks: list[Task], revisions: Sequence[Task], keys: dict[str, str]) -> tuple[Task, ...]:
    """Each stays after the task that it changes, whose id may be another now. `keys` are by the earlier ids."""
    for old in revisions:
        after = tuple(task.id for task in tasks if task.key in map(keys.get, old.after))
        tasks.append(replace(old, id=unused_id(tasks, old.id), after=after, status=TaskStatus.TODO, child=None))
    return tuple(tasks)


def is_same_task(task: Task, title: str) -> bool:
    """Whether `task` is the one that had its id and this title. A number alone does not say."""
    return _has_a_name(task) or _says_the_same(task.title, title)


def _paired(standing: Sequence[Task], tasks: Sequence[Task]) -> tuple[dict[str, Task], list[Task]]:
    """What each of `tasks` was, by its id, and the earlier tasks that are gone. The surest signs are asked first."""
    left, was = {old.key: old for old in standing}, dict[str, Task]()
    for finds in (_same_name, _same_title, _respelt, _same_id, _reworded):
        for task in tasks:
            if task.id not in was and (old := finds(task, list(left.values()))):
                was[task.id] = left.pop(old.key)
    return was, list(left.values())


def _same_name(task: Task, candidates: Sequence[Task]) -> Task | None:
    return _same_id(task, candidates) if _has_a_name(task) else None


def _same_id(task: Task, candidates: Sequence[Task]) -> Task | None:
    """An id decides, except that a dropped task is asked for again by rewording it."""
    same = (old for old in candidates if old.id == task.id and not (old.numbered or task.numbered))
    return next((old for old in same if old.status is not TaskStatus.DROPPED), None)


def _same_title(task: Task, candidates: Sequence[Task]) -> Task | None:
    same = [old for old in candidates if old.title == task.title]
    same.sort(key=lambda old: task.status is TaskStatus.TODO and old.status is TaskStatus.DONE)
    if task.numbered:
        return next(iter(same), None)
    return next((old for old in same if old.id == task.id), None) or (same[0] if len(same) == 1 else None)


def _respelt(task: Task, candidates: Sequence[Task]) -> Task | None:
    """A landed task whose title has had words added, taken out or corrected, and none exchanged for another."""
    landed = (old for old in candidates if old.status is TaskStatus.LANDED)
    unnamed = (old for old in landed if not (_has_a_name(old) and _has_a_name(task)))
    if not (same := {old.title: old for old in unnamed if _says_the_same(old.title, task.title)}):
        return None
    # It may be more like a task that has not landed.
    [likest] = get_close_matches(task.title, [old.title for old in candidates], n=1, cutoff=0)
    return same.get(likest)


def _reworded(task: Task, candidates: Sequence[Task]) -> Task | None:
    """A task that has begun and not landed keeps its work through any rewording that leaves it recognisable."""
    begun = {old.title: old for old in candidates if old.child and old.status not in SETTLED}
    titles = get_close_matches(task.title, begun, n=1, cutoff=_ALIKE) if task.numbered else []
    return begun[titles[0]] if titles else None


def _has_a_name(task: Task) -> bool:
    return not (task.numbered or _A_NUMBER.fullmatch(task.id))


def _says_the_same(one: str, other: str) -> bool:
    fewer, more = sorted((re.findall(r"\w+", title.lower()) for title in (one, other)), key=len)
    lost, gained = set(fewer) - set(more), set(more) - set(fewer)
    if not fewer or 3 * len(fewer) < 2 * len(more) or len(lost) > _MOST_CORRECTIONS:
        return False
    return all(word.isalpha() and get_close_matches(word, gained, cutoff=_MISSPELT) for word in lost)


def _require_told_apart(standing: Sequence[Task], tasks: Sequence[Task], was: dict[str, Task]) -> None:
    """With no ids, a new task in the place of a landed one may be that one in other words."""
    keys = {old.key for old in was.values()}
    gone: dict[str, list[Task]] = {}
    for place, old in _unpaired(standing, {old.id: old.key for old in standing if old.key in keys}):
        if old.numbered and old.status is TaskStatus.LANDED:
            gone.setdefault(place, []).append(old)
    added = list(_unpaired(tasks, {name: old.key for name, old in was.items()}))
    ticked = Counter(place for place, task in added if task.status is TaskStatus.DONE)
    for place, task in added:
        if task.numbered and task.status is TaskStatus.TODO and len(gone.get(place, ())) > ticked[place]:
            raise GoalError(
                f'The plan now has "{task.title}" where it had "{gone[place][0].title}", which has landed. '
                "If they are the same task, put the old title back. If this is new work, give it an id."
            )


def _unpaired(tasks: Sequence[Task], keys: dict[str, str]) -> Iterator[tuple[str, Task]]:
    """Each with its place: the key of the last task above it that both readings have."""
    place = ""
    for task in tasks:
        place = keys.get(task.id, place)
        if task.id not in keys:
            yield place, task
