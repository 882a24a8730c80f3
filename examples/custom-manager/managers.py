"""A conversation manager that thinks in steps: the last few stay, and fewer when the window is filling up."""

from supervisor.conversation import (
    BeforeModelCallEvent,
    ContextWindowOverflowError,
    ConversationManager,
    HookRegistry,
    Message,
    estimate_tokens,
)


class RecentSteps(ConversationManager):
    def __init__(self, steps: int = 8) -> None:
        self.steps = steps

    def register_hooks(self, registry: HookRegistry) -> None:
        registry.add_callback(BeforeModelCallEvent, self.before_call)

    def apply_management(self, messages: list[Message]) -> None:
        # Waiting for twice as many lets most requests start like the one before, which a prompt cache needs.
        if count_steps(messages) >= 2 * self.steps:
            self.drop_oldest(messages, until=lambda view: count_steps(view) <= self.steps)

    def before_call(self, event: BeforeModelCallEvent) -> None:
        if event.projected_input_tokens > 0.8 * event.context_window:
            room = event.room(0.4)
            self.drop_oldest(event.messages, until=lambda view: estimate_tokens(view) <= room)

    def reduce_context(self, messages: list[Message], error: Exception | None = None) -> None:
        refused = estimate_tokens(messages)
        self.drop_oldest(messages, until=lambda view: estimate_tokens(view) <= refused // 2)
        if estimate_tokens(messages) >= refused:
            raise ContextWindowOverflowError("only protected messages are left") from error


def count_steps(messages: list[Message]) -> int:
    return sum(bool(message.calls) for message in messages)
