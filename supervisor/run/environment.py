"""The environment that a run's children get, and the secrets in it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

from supervisor.errors import SetupError
from supervisor.goal.agents import BuiltinSpec
from supervisor.goal.model import Goal
from supervisor.goal.variables import expand, variables_of
from supervisor.process.masking import Masker


def current_path() -> str:
    return os.environ.get("PATH", os.defpath)


def environment(path: str) -> dict[str, str]:
    """This process's, with the submitter's PATH: a service's own rarely has the agent on it."""
    return os.environ | {"PATH": path}


def require_variables(goal: Goal, env: Mapping[str, str]) -> None:
    """All of them now, and not a fallback's or a notification's in the middle of the night."""
    for name in sorted(variables_of(goal)):
        expand(f"${{{name}}}", env)


def masker_for(goal: Goal) -> Masker:
    """Hides this process's secrets, and whatever the goal uses as one."""
    mask = Masker.for_environment(os.environ, _credentials(goal))
    for part in (goal.agent, *goal.fallback, *goal.agents.values(), *goal.mcp_servers.values()):
        for name, value in (*part.env.items(), *getattr(part, "headers", {}).items()):
            with suppress(SetupError):
                mask = mask.including({name: expand(value, os.environ)})
    return mask


def _credentials(goal: Goal) -> Iterator[str]:
    specs = (goal.agent, *goal.fallback, *goal.agents.values())
    keys = [spec.api_key for spec in specs if isinstance(spec, BuiltinSpec) and spec.api_key]
    headers = [value for server in goal.mcp_servers.values() for value in server.headers.values() if "${" in value]
    for text in (*keys, *headers, *(target for target in goal.notify if isinstance(target, str))):
        with suppress(SetupError):
            yield expand(text, os.environ)
