"""Messages, for a terminal."""

import json
from collections.abc import Iterable
from itertools import groupby
from textwrap import indent
from typing import TYPE_CHECKING

from supervisor.api import StoredMessage
from supervisor.cli.output import print_json_list, say, warn
from supervisor.conversation.messages import Message, Part, Reasoning, ToolCall, ToolResult
from supervisor.model.text import plain

if TYPE_CHECKING:
    from supervisor.agents.builtin.history import StoredView


def print_history(history: Iterable[StoredMessage], as_json: bool) -> None:
    if as_json:
        print_json_list(stored.to_dict() for stored in history)
        return
    stored = None
    for stored in history:
        _print(stored.message, f"iteration {stored.iteration}" + (f", {stored.history}" if stored.history else ""))
    if stored is None:
        warn("There are no such messages.")


def print_view(view: "StoredView", as_json: bool) -> None:
    if view.caveat:
        warn(view.caveat)
    if as_json:
        print_json_list(message.to_dict() | {"fate": view.fates.get(message.seq or 0)} for message in view.messages)
        return
    for message in view.messages:
        _print(message, view.fates.get(message.seq or 0, ""))
    say(f"About {view.tokens:,} tokens, in a window of {view.context_window:,}.")
    for fate in dict.fromkeys(view.fates.values()):
        say(f"{fate.capitalize()}: {_ranges([seq for seq, its in view.fates.items() if its is fate])}")


def _ranges(seqs: list[int]) -> str:
    runs = ([seq for _, seq in run] for _, run in groupby(enumerate(seqs), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"#{run[0]}" if len(run) == 1 else f"#{run[0]} to #{run[-1]}" for run in runs)


def _print(message: Message, remark: str) -> None:
    """Indented, so that nothing in a message can pass for a heading."""
    heading = " ".join(filter(None, [f"#{message.seq}" if message.seq else "", message.role, remark and f"({remark})"]))
    say("\n".join([heading, *(indent(plain(_words(part)), "    ") for part in message.parts), ""]))


def _words(part: Part) -> str:
    match part:
        case ToolCall():
            return f"> {part.name} {json.dumps(part.input, ensure_ascii=False)}"
        case ToolResult():
            return f"< {'error: ' if part.is_error else ''}{part.content}"
        case Reasoning():
            return f"(reasoning) {part.text}"
    return part.text
