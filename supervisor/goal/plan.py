"""The keys of a plan, and the order of its tasks wherever they are written."""

import heapq
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from supervisor.goal.agents import NamedAgent
from supervisor.goal.checks import Checks
from supervisor.goal.mistakes import Mistake, closest, described, refusal
from supervisor.goal.section import Section, source_of
from supervisor.goal.values import Names, OrEmpty, Text, filled, one_of
from supervisor.model.task import Task
from supervisor.model.text import one_line

RACE = "In place of `agent`: agents that each make an attempt. The first that is verified wins."
TESTS = ("original", "editable")

MAX_TASKS = 5_000
_UNKNOWN_SHOWN = 10


def two_or_more(agents: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(agents) == 1:
        raise ValueError("a race takes two agents or more. The same one may be listed twice")
    return agents


def _file_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected the test's text, but found {described(value)}. Write `|`, and the text under it")
    return str(value)


class TaskSpec(Section):
    shorthand = "goal"
    advice: ClassVar = dict.fromkeys(("title", "task", "prompt", "description"), "Did you mean `goal`?") | (
        dict.fromkeys(("depends_on", "dependencies", "needs", "requires"), "Did you mean `after`?")
    )

    id: Text | None = Field(None, description="What `after` calls it. By default, its place in the list.")
    goal: Text = Field(description="What its agent is to achieve.")
    check: Checks = Field(None, description="Passes when the task is done. Without one, its agent says when.")
    after: Names[Text] = Field((), description="The ids of the tasks that must land before it starts.")
    agent: NamedAgent | None = Field(None, description="By default, the plan's.")
    race: Annotated[Names[NamedAgent], AfterValidator(two_or_more)] = Field((), description=RACE)
    tests: Annotated[Literal["original", "editable"], one_of("value", TESTS)] | None = Field(
        None, description="In place of the plan's `tests`."
    )
    acceptance: OrEmpty[dict[str, Annotated[str, BeforeValidator(_file_text)]]] = Field(
        {}, description="Tests that the task must pass: the text of each, by its path in the workspace."
    )

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Mistake]:
        if data.get("race") and data.get("agent") is not None:
            yield Mistake(("race",), "this takes the place of `agent`. Remove one of them")


def _file(value: object, info: ValidationInfo) -> object:
    source = source_of(info)
    return source.locate(value if isinstance(value, Path) else filled(value)) if source else value


class PlanSpec(Section):
    shorthand = "file"

    file: Annotated[Path, BeforeValidator(_file)] | None = Field(
        None, description="A Markdown checklist, or a ralphex, spec-kit, Ralph or Task Master file."
    )
    tag: Text | None = Field(None, description="Which list of a Task Master file.")
    tasks: tuple[TaskSpec, ...] = Field((), description="In place of `file`: the tasks.")
    check: Annotated[Literal["each", "end"], one_of("value", ("each", "end"))] = Field(
        "each", description="`end`: the goal's check is asked only when the last task has landed."
    )

    @classmethod
    def spelt_out(cls, value: object) -> object:
        return {"tasks": value} if isinstance(value, list | tuple) else super().spelt_out(value)

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Mistake]:
        if data.get("file") is None and not data.get("tasks"):
            yield Mistake((), "there are no tasks. Name the plan's file, or list them")
        elif data.get("file") is not None and data.get("tasks"):
            yield Mistake(("tasks",), "a plan has a `file` or `tasks`, not both. Remove one")

    @field_validator("tasks")
    @classmethod
    def _in_some_order(cls, tasks: tuple[TaskSpec, ...], info: ValidationInfo) -> tuple[TaskSpec, ...]:
        links = [Link(task.id or str(number), task.after) for number, task in enumerate(tasks, 1)]
        if source_of(info) and (found := [Mistake((index,), message) for index, message in order_mistakes(links)]):
            raise refusal(found)
        return tasks


class Link(NamedTuple):
    id: str
    after: tuple[str, ...]


def order_mistakes(tasks: Sequence[Link | Task]) -> Iterator[tuple[int, str]]:
    """Why these tasks cannot be put in order, each with the index of the task to mend."""
    if len(tasks) > MAX_TASKS:
        yield MAX_TASKS, f"this passes the limit of {MAX_TASKS:,} tasks. Split the plan"
        return
    indexes: dict[str, int] = {}
    for index, task in enumerate(tasks):
        if indexes.setdefault(task.id, index) != index:
            yield index, f"an earlier task has the id `{one_line(task.id, 60)}` too. Give each its own"
    if len(indexes) < len(tasks):
        return
    unknown = ((index, name) for index, task in enumerate(tasks) for name in task.after if name not in indexes)
    for index, name in islice(unknown, _UNKNOWN_SHOWN):
        guess = closest(name, indexes.keys() - {tasks[index].id})
        advice = f"Did you mean `{guess}`?" if guess else f"The ids are {one_line(', '.join(indexes), 200)}"
        yield index, f"this comes after `{one_line(name, 60)}`, and no task has that id. {advice}"
    try:
        TopologicalSorter({task.id: task.after for task in tasks}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        named = one_line(" after ".join(cycle), 300)
        yield min(indexes[name] for name in cycle), f"these tasks form a cycle: {named}. Remove one of the links"


def in_order(tasks: Sequence[Task]) -> list[Task]:
    """As given, except that no task is ahead of one that it comes after."""
    indexes = {task.id: index for index, task in enumerate(tasks)}
    sorter = TopologicalSorter({index: [indexes[name] for name in task.after] for index, task in enumerate(tasks)})
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(first := heapq.heappop(ready))
        ordered.append(tasks[first])
    return ordered
