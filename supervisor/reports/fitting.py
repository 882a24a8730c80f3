"""A notification's text, cut to what its service takes."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from supervisor.model.text import clip


def fitted(event: dict[str, Any], fits: Callable[[str], bool], footer: str = "") -> str:
    """Its middle goes first, as its head says why the run stopped. The command, the link and `footer` always stay."""

    def text(length: int) -> str:
        summary, command = clip(event["summary"], length), event.get("command", "")
        parts = (summary, "" if command in summary else command, event.get("url"), footer)
        return "\n\n".join(filter(None, parts))

    whole = len(event["summary"])
    return text(whole - bisect_left(range(whole), True, key=lambda cut: fits(text(whole - cut))))
