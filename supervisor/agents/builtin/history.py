"""One agent's stored history, and the view that follows it."""

from collections.abc import Mapping
from typing import Any

from supervisor.agents.protocol import Iteration
from supervisor.conversation.messages import Message
from supervisor.conversation.view import View
from supervisor.model.spend import NOTHING, Spend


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
