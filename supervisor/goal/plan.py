"""The keys of a plan: its file, or its tasks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from supervisor.goal.agents import NamedAgent
from supervisor.goal.checks import Checks
from supervisor.goal.mistakes import Mistake, described, refusal
from supervisor.goal.order import Link, order_mistakes
from supervisor.goal.section import Section, source_of
from supervisor.goal.values import Names, OrEmpty, Text, filled, one_of

RACE = "In place of `agent`: agents that each make an attempt. The first that is verified wins."
TESTS = ("original", "editable")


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
