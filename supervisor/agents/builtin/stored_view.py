"""What a run's model would be sent next, worked out from the store alone: no key, server, payment or write."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from supervisor.agents.builtin.default_tools import default_tools
from supervisor.agents.builtin.view_setup import OUR_MANAGERS, UNKNOWN_WINDOW, identity_of, make_manager, setting_of
from supervisor.agents.builtin.worker import SYSTEM_PROMPT
from supervisor.agents.prices import context_window_of
from supervisor.conversation.managers import ConversationManager
from supervisor.conversation.messages import Message
from supervisor.conversation.references import Fetch
from supervisor.conversation.sizes import estimate_tokens
from supervisor.conversation.structure import split
from supervisor.conversation.view import Setting, View
from supervisor.goal.agents import BuiltinSpec
from supervisor.goal.model import Goal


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
    """`history` holds every message since `record`, and any earlier ones whose fate is wanted."""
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
