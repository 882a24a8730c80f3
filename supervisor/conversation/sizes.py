"""The token estimate. It needs no tokenizer, and a provider's own count corrects it."""

import json
from collections.abc import Iterable
from typing import Protocol

MESSAGE_TOKENS = 4
TOOL_PART_TOKENS = 8

as_json = json.JSONEncoder(ensure_ascii=False).encode


class _Sized(Protocol):
    @property
    def tokens(self) -> int: ...


def text_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return max(1, (size + 3) // 4)


def estimate_tokens(content: str | _Sized | Iterable[_Sized]) -> int:
    """About how many tokens a text, a message or some messages take: one for every four bytes, and their framing."""
    if isinstance(content, str):
        return text_tokens(content)
    if isinstance(content, Iterable):
        return sum([message.tokens for message in content])
    return content.tokens
