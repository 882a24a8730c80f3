"""Messages, and the managers that decide which of them a model is sent."""

from supervisor.conversation.managers import (
    BeforeModelCallEvent,
    ContextWindowOverflowError,
    ConversationManager,
    HookRegistry,
    MessageAddedEvent,
    NullConversationManager,
    SlidingWindowConversationManager,
    SummarizingConversationManager,
)
from supervisor.conversation.messages import Message, Reasoning, Text, ToolCall, ToolResult, estimate_tokens

__all__ = [
    "BeforeModelCallEvent",
    "ContextWindowOverflowError",
    "ConversationManager",
    "HookRegistry",
    "Message",
    "MessageAddedEvent",
    "NullConversationManager",
    "Reasoning",
    "SlidingWindowConversationManager",
    "SummarizingConversationManager",
    "Text",
    "ToolCall",
    "ToolResult",
    "estimate_tokens",
]
