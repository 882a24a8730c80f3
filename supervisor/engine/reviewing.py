"""What a run offers a reviewer: an `Iteration` that starts fresh, and whose spend counts toward the run's."""

import re
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from supervisor.agents import factory
from supervisor.agents.protocol import Reply
from supervisor.conversation.messages import Message
from supervisor.engine.iteration import LiveIteration
from supervisor.engine.open_run import OpenRun
from supervisor.goal.agents import AgentSpec
from supervisor.model.spend import NOTHING, Spend


def ask_reviewer(opened: OpenRun, spec: AgentSpec, prompt: str, name: str) -> Reply:
    history = f"{re.sub(r'[ :]', '_', name)}-{opened.state.run.last_seq + 1}"
    with (
        closing(factory.open_agent(spec, opened.goal, opened.executor.env)) as reviewer,
        closing(_Review(opened, spec, opened.append(Message.user(prompt), history), history)) as review,
    ):
        return review.masked(reviewer.work(review))


class _Review(LiveIteration):
    """Its messages have a history of their own. What it saves lasts no longer than it does."""

    read_only = True

    def __init__(self, opened: OpenRun, spec: AgentSpec, prompt: Message, history: str) -> None:
        super().__init__(opened, spec, prompt)
        self.executor = self.executor.with_env({"SUPERVISOR_REVIEW": "1"})
        self._history = history
        self._saved: dict[str, Any] = {}

    def append(
        self, message: Message, spend: Spend = NOTHING, *, history: str = "", state: Mapping[str, Any] | None = None
    ) -> Message:
        self._saved |= state or {}
        return super().append(message, spend, history=history or self._history)

    def save(self, state: Mapping[str, Any] | None = None, spend: Spend = NOTHING) -> None:
        self._saved |= state or {}
        super().save(spend=spend)

    def load(self, key: str) -> Any:
        return self._saved.get(key)

    def messages(self, *, history: str = "", after: int = 0) -> list[Message]:
        return super().messages(history=history or self._history, after=after)

    def deliver_guidance(self) -> None:
        """Guidance is for the agent that does the work."""
