"""A goal in any of the forms that a caller may give it."""

import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from supervisor.engine.secrets import masker_for
from supervisor.errors import SupervisorError
from supervisor.goal.load import Overrides, goal_from, load_goal, overridden
from supervisor.goal.model import Goal
from supervisor.goal.section import Source
from supervisor.model.text import plain
from supervisor.plans.definition import acceptance_mistakes

GoalSource = Goal | Mapping[str, Any] | str | PathLike[str]
"""A goal, the keys of a goal file, or the path of one. Without a file, paths start at its workspace."""


def located(goal_file: str | PathLike[str]) -> Path:
    """The name by which a goal file is known, from whichever folder it was given."""
    path = Path(goal_file)
    return path.parent.resolve() / path.name


def file_of(source: GoalSource) -> Path | None:
    return None if isinstance(source, Goal | Mapping) else located(source)


def goal_given(
    goal_file: str | Path | None, keys: Mapping[str, Any] | None = None, **options: str | bool | None
) -> tuple[GoalSource, Overrides]:
    """A file or else keys, and what overrides them: those of a command's or a form's `options` that were given."""
    if goal_file and keys:
        raise SupervisorError("Give `goal_file` or `keys`, not both.")
    return goal_file or keys or {}, {key: value for key, value in options.items() if value or value == ""}


def read_goal(source: GoalSource, overrides: Overrides | None = None) -> Goal:
    """The goal as a run stores it, with no secret in its text."""
    if isinstance(source, Goal | Mapping):
        written = source.model_fields_set - {*source.unwritten, "unwritten"} if isinstance(source, Goal) else None
        keys = source if isinstance(source, Mapping) else {key: getattr(source, key) for key in written or ()}
        goal = _from_keys(overridden(keys, overrides or {}))
    else:
        goal = load_goal(located(source), overrides, acceptance_mistakes)
    for path in (file_of(source), goal.workspace):
        if plain(str(path)) != str(path):
            raise SupervisorError(f"The path {str(path)!r} has characters that cannot be stored. Rename it.")
    return goal.model_copy(update={"goal": masker_for(goal)(goal.goal)})


def _from_keys(keys: dict[str, Any]) -> Goal:
    """As if from a file in its workspace. Otherwise all the goals that a server starts would share one STATE.md."""
    given = keys.get("workspace")
    if given and isinstance(given, str | Path) and os.path.isdir(folder := Source(Path.cwd()).locate(given)):  # noqa: PTH112
        return goal_from(keys | {"workspace": folder}, folder)
    return goal_from(keys, Path.cwd())
