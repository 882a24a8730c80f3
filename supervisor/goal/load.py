"""goal.yaml to a Goal."""

from pathlib import Path

from pydantic import ValidationError

from supervisor.goal.document import parse
from supervisor.goal.mistakes import GoalError, mistakes_in
from supervisor.goal.model import Goal
from supervisor.goal.section import Source, value_of

__all__ = ["GoalError", "load_goal"]


def load_goal(path: Path) -> Goal:
    data = parse(path.read_text())
    names = [tuple(value_of(data, key) or ()) for key in ("agents", "mcp_servers")]
    try:
        return Goal.model_validate(data, context=Source(path.absolute().parent.resolve(), *names))
    except ValidationError as error:
        raise GoalError("\n".join(f"{path}: {mistake}" for mistake in mistakes_in(error))) from None
