"""The environment that a run's children get."""

import os
from collections.abc import Mapping

from supervisor.goal.model import Goal
from supervisor.goal.values import expand, names_in, needed_by


def current_path() -> str:
    return os.environ.get("PATH", os.defpath)


def environment(path: str) -> dict[str, str]:
    """This process's, with the submitter's PATH: a service's own rarely has the agent on it."""
    return os.environ | {"PATH": path}


def variables_of(goal: Goal) -> set[str]:
    """The name in every `${VAR}` that the goal uses."""
    texts = [target for target in goal.notify if isinstance(target, str)]
    commands = [target.command for target in goal.notify if not isinstance(target, str)]
    for part in (*goal.all_agents, *goal.mcp_servers.values()):
        texts += [*part.env.values(), *getattr(part, "headers", {}).values()]
        texts += [getattr(part, key, None) or "" for key in ("base_url", "api_key", "url")]
    return set().union(*map(names_in, texts), *map(needed_by, commands))


def require_variables(goal: Goal, env: Mapping[str, str]) -> None:
    """All of them now, and not a fallback's or a notification's in the middle of the night."""
    for name in sorted(variables_of(goal)):
        expand(f"${{{name}}}", env)
