"""What passes between a daemon and its relay, over one socket for each connection to a model.

The daemon sends a `ModelSetup`, and then one request at a time. The relay sends each one's `Answer` or exception, and
until then a None every few seconds, to show that it is alive.
"""

import json
import pickle
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from supervisor.agents.builtin.model import Request
from supervisor.agents.builtin.tools import Declaration
from supervisor.conversation.messages import Message

T = TypeVar("T")

BEAT_SECONDS = 5
LENGTH = struct.Struct("!Q")
NOTHING_YET = Request("", (), ())


def framed(value: object) -> bytes:
    """Pickle is safe here, as both ends are ours and the socket has no address."""
    data = pickle.dumps(value)
    return LENGTH.pack(len(data)) + data


def abridged(request: Request, last: Request) -> str:
    """Most of a request is the same objects as the last, and those are sent as their places in it.

    It is JSON, because a custom manager may have put values of its own types into a message.
    """
    tools = _places_or(lambda tool: [tool.name, tool.description, tool.parameters], request.tools, last.tools)
    return json.dumps([request.system, tools, _places_or(Message.to_dict, request.messages, last.messages)])


def unabridged(text: str, last: Request) -> Request:
    system, tools, messages = json.loads(text)
    return Request(
        system,
        [last.tools[tool] if isinstance(tool, int) else Declaration(*tool) for tool in tools],
        [last.messages[message] if isinstance(message, int) else Message.from_dict(message) for message in messages],
    )


def _places_or(whole: Callable[[T], Any], items: Sequence[T], known: Sequence[T]) -> list[Any]:
    places = {id(item): place for place, item in enumerate(known)}
    return [places[id(item)] if id(item) in places else whole(item) for item in items]
