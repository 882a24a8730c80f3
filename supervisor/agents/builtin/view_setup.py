"""From what a goal says about an agent's view to its manager and its setting."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from supervisor.agents.builtin.endpoint import Endpoint
from supervisor.agents.builtin.imports import importing
from supervisor.agents.prices import context_window_of
from supervisor.conversation.managers import (
    ConversationManager,
    NullConversationManager,
    SlidingWindowConversationManager,
    SummarizingConversationManager,
)
from supervisor.conversation.results import Clearing
from supervisor.conversation.view import Setting, digest
from supervisor.errors import SetupError
from supervisor.goal.agents import BuiltinSpec
from supervisor.goal.managers import ManagerSpec

UNKNOWN_WINDOW = 32_000
OUR_MANAGERS: dict[str, type[ConversationManager]] = {
    "sliding_window": SlidingWindowConversationManager,
    "summarizing": SummarizingConversationManager,
    "none": NullConversationManager,
}


def make_manager(spec: ManagerSpec) -> ConversationManager:
    try:
        kind = OUR_MANAGERS.get(spec.type) or _load(spec.type)
        if not (isinstance(kind, type) and issubclass(kind, ConversationManager)):
            raise TypeError("it must be a subclass of supervisor.conversation.ConversationManager")
        return kind(**spec.params)
    except (Exception, SystemExit) as error:
        raise SetupError(
            f"Cannot use the conversation manager {spec.type}: {type(error).__name__}: {error}. "
            "Mend the class, or the goal's `conversation_manager`."
        ) from error


def _load(name: str) -> object:
    place, _, attribute = name.rpartition(":")
    with importing:
        module = _run_file(place) if place.endswith(".py") else importlib.import_module(place)
    if not hasattr(module, attribute):
        raise LookupError(f"{place} defines no {attribute}")
    return getattr(module, attribute)


def _run_file(path: str) -> ModuleType:
    """Afresh each time, so that a daemon sees a mended file; and without leaving a __pycache__ in the workspace."""
    module = ModuleType(f"supervisor_manager_{digest(path)}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    return module


def known_window(spec: BuiltinSpec, endpoint: Endpoint) -> int | None:
    with importing:
        return spec.context_window or context_window_of(endpoint.model, endpoint.base_url)


def unknown_window_warning(endpoint: Endpoint) -> str:
    return (
        f"The context window of {endpoint.model} is not known, so {UNKNOWN_WINDOW:,} tokens are assumed. "
        "Set the agent's `context_window` to use all of it."
    )


def setting_of(spec: BuiltinSpec, goal: str, tools: Iterable[str], overhead: int, model: str, window: int) -> Setting:
    clearing = spec.context.clear_tool_results
    return Setting(
        goal,
        tuple(tools),
        window,
        overhead,
        agent=identity_of(spec),
        model=model,
        max_result_tokens=spec.context.max_result_tokens,
        clearing=Clearing(**clearing.model_dump()) if clearing else None,
    )


def identity_of(spec: BuiltinSpec) -> str:
    return digest(spec.model_dump_json(exclude={"env", "api_key", "timeout", "idle_timeout", "prices"}))
