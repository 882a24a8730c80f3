"""One agent's stored history and its view: how that is set up, kept, and shown to a person."""

import importlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from types import ModuleType
from typing import Any

from supervisor.agents.builtin.default_tools import default_tools
from supervisor.agents.builtin.endpoint import Endpoint, importing
from supervisor.agents.prices import context_window_of
from supervisor.agents.protocol import Iteration
from supervisor.conversation.managers import (
    ConversationManager,
    NullConversationManager,
    SlidingWindowConversationManager,
    SummarizingConversationManager,
)
from supervisor.conversation.messages import Message, estimate_tokens
from supervisor.conversation.references import Fetch
from supervisor.conversation.results import Clearing
from supervisor.conversation.structure import split
from supervisor.conversation.view import Setting, View, digest
from supervisor.errors import SetupError
from supervisor.goal.agents import BuiltinSpec
from supervisor.goal.managers import ManagerSpec
from supervisor.goal.model import Goal
from supervisor.model.spend import NOTHING, Spend

SYSTEM_PROMPT = (
    "You work on the user's task in a workspace, with the tools that you are given. Nobody is watching, so don't ask "
    "for confirmation. Check your work. A reply without a tool call ends your turn: make it a short report."
)
UNKNOWN_WINDOW = 32_000
OUR_MANAGERS: dict[str, type[ConversationManager]] = {
    "sliding_window": SlidingWindowConversationManager,
    "summarizing": SummarizingConversationManager,
    "none": NullConversationManager,
}


def view_key(name: str = "") -> str:
    return f"builtin.view.{name}" if name else "builtin.view"


class History:
    """Whatever is stored through it reaches the view as it was stored: masked, and with its `seq`."""

    def __init__(self, iteration: Iteration, view: View, name: str = "") -> None:
        self.iteration = iteration
        self.view = view
        self.name = name
        if not view.seen and (record := iteration.load(view_key(name))):
            view.restore(record, iteration.fetch)
        view.add(iteration.messages(history=name, after=view.seen))

    def append(self, message: Message, spend: Spend = NOTHING) -> Message:
        """A reduced view goes into the same commit. Until then it needs no saving, as it can be made again."""
        stored = self.iteration.append(message, spend, history=self.name, state=self._unsaved())
        self.view.add([stored])
        return stored

    def save_view(self, spend: Spend = NOTHING) -> None:
        """For a reduction that cannot be made again for nothing."""
        if (state := self._unsaved()) or spend != NOTHING:
            self.iteration.save(state, spend)

    def take_guidance(self) -> None:
        while not self.name and (guidance := self.iteration.deliver_guidance()):
            self.view.add([guidance])

    def after(self, seq: int) -> list[Message]:
        return self.iteration.messages(history=self.name, after=seq)

    def _unsaved(self) -> Mapping[str, Any] | None:
        if not self.view.unsaved or self.view.pending:
            return None
        self.view.unsaved = False
        return {view_key(self.name): self.view.record()}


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


class Fate(StrEnum):
    DROPPED = "dropped"
    SUMMARIZED = "summarized"
    CUT = "cut"
    CLEARED = "cleared"
    NOTED = "noted"
    """A call to a tool that the agent doesn't have, or its result: told in a note."""
    EDITED = "edited"


@dataclass(frozen=True, slots=True)
class StoredView:
    messages: list[Message]
    """As they would be sent. Neighbours are merged, and our own notes have no `seq`."""
    fates: dict[int, Fate]
    """By `seq`, for each message of the history that is not sent whole."""
    tokens: int
    """Projected, with the system prompt and the tools."""
    context_window: int
    removed_message_count: int
    caveat: str = ""
    """Why the real request may differ."""


def stored_view(
    spec: BuiltinSpec, goal: Goal, record: Mapping[str, Any] | None, history: Sequence[Message], fetch: Fetch
) -> StoredView:
    """What the model would be sent next, from the store alone: no key, server, payment or write.

    `history` holds every message since `record`, and any earlier ones whose fate is wanted.
    """
    manager, caveat = _harmless_manager(spec)
    view = View(_setting(spec, goal, record, history), manager)
    if record:
        view.restore(record, fetch)
    if history:
        view.add([message for message in history if (message.seq or 0) > view.seen])
        view.prepare()
    if manager.remark and spec.conversation_manager.type == "summarizing":
        caveat = "A summary is due, and is paid for at the next step. This shows the view as it would be without one."
    fates = _fates(history, split(view.messages))
    return StoredView(view.messages, fates, view.projected, view.window, manager.removed_message_count, caveat)


def _harmless_manager(spec: BuiltinSpec) -> tuple[ConversationManager, str]:
    if spec.conversation_manager.type in OUR_MANAGERS:
        return make_manager(spec.conversation_manager), ""
    return ConversationManager(), "The custom manager is not run here, so its next reduction is not shown."


def _setting(spec: BuiltinSpec, goal: Goal, record: Mapping[str, Any] | None, history: Sequence[Message]) -> Setting:
    if record and (made_for := record["made_for"])["agent"] == identity_of(spec):
        return setting_of(spec, goal.goal, made_for["tools"], made_for["overhead"], made_for["model"], record["window"])
    # This agent has not worked on the run yet, and only its servers could list their tools.
    own = default_tools(spec.tools)
    called = {call.name for message in history for call in message.calls}
    served = sorted(name for name in called if name.partition("___")[0] in spec.mcp)
    overhead = estimate_tokens(spec.system_prompt or SYSTEM_PROMPT) + estimate_tokens(own)
    window = spec.context_window or context_window_of(spec.model) or UNKNOWN_WINDOW
    names = [*(tool.name for tool in own), *served, *spec.delegates]
    return setting_of(spec, goal.goal, names, overhead, spec.model, window)


def _fates(history: Sequence[Message], pieces: Sequence[Message]) -> dict[int, Fate]:
    sent = {piece.seq: piece for piece in pieces}
    spans = [(piece.span, piece.kind) for piece in pieces if piece.span]
    fates = {}
    for message in history:
        seq = message.seq or 0
        if seq in sent:
            fate = _fate_of(sent[seq])
        else:
            told = {kind for (first, last), kind in spans if first <= seq <= last}
            fate = Fate.NOTED if "noted" in told else Fate.SUMMARIZED if told else Fate.DROPPED
        if fate:
            fates[seq] = fate
    return fates


def _fate_of(piece: Message) -> Fate | None:
    if any(result.cleared for result in piece.results):
        return Fate.CLEARED
    if any(result.kept is not None for result in piece.results):
        return Fate.CUT
    return Fate.NOTED if piece.kind == "noted" else Fate.EDITED if piece.kind in ("edited", "goal") else None
