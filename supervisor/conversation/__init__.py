"""Messages, and the managers that decide which of them a model is sent."""

from supervisor.conversation.hooks import BeforeModelCallEvent, HookRegistry, MessageAddedEvent
from supervisor.conversation.managers import (
    ContextWindowOverflowError,
    ConversationManager,
    NullConversationManager,
    SlidingWindowConversationManager,
    SummarizingConversationManager,
)
from supervisor.conversation.messages import Message, Reasoning, Text, ToolCall, ToolResult
from supervisor.conversation.sizes import estimate_tokens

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
