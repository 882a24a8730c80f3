"""Histories for tests of the view, and the rules that every view must keep, checked without the product's help."""

import json
from dataclasses import replace
from itertools import pairwise

from supervisor.conversation import Message, ToolCall, ToolResult
from supervisor.conversation.view import Setting, View

GOAL = "Make the migration pass"


def exchange(name, *outputs, tool="shell", kind="plain", arguments=None):
    """A reply with one call for each output, then each result as a message, as the step loop stores them."""
    ids = [f"{name}-{place}" for place in range(len(outputs))]
    reply = Message("assistant", tuple(ToolCall(id_, tool, arguments or {"n": name}, kind=kind) for id_ in ids))
    return [reply, *(Message("user", (ToolResult(id_, output),)) for id_, output in zip(ids, outputs, strict=True))]


def tool_loop(steps, output="ok"):
    return [Message.user(GOAL), *(message for step in range(steps) for message in exchange(step, output))]


def texts(view):
    return "\n".join(message.text for message in view)


def contents(view):
    return [result.content for message in view for result in message.results]


def call_ids(view):
    return [call.id for message in view for call in message.calls]


def assert_valid(view, goal=GOAL):
    assert view[0].role == view[-1].role == "user"
    assert goal in view[0].text
    assert not view[0].results
    for message, following in pairwise(view):
        assert message.role != following.role
        assert following.parts
        assert sorted(call.id for call in message.calls) == sorted(result.id for result in following.results)
        assert following.parts[: len(following.results)] == following.results


class Session:
    """A history with its view, stored as a run stores them."""

    def __init__(self, make_manager, **setting):
        self.make_manager = make_manager
        self.setting = Setting(**{"goal": GOAL, "tools": ("shell",), "context_window": 100_000} | setting)
        self.view = View(self.setting, make_manager())
        self.history, self.record = [], None

    def add(self, *messages):
        for message in messages:
            self.history.append(replace(message, seq=len(self.history) + 1))
            self.view.add(self.history[-1:])
        return self

    def brief(self, text=GOAL):
        self.add(Message.user(text)).view.begin(len(self.history))
        return self

    def send(self):
        sent = list(self.view.prepare())
        if self.view.unsaved:
            self.record, self.view.unsaved = json.dumps(self.view.record()), False
        return sent

    def restarted(self, **changes):
        stored = [Message.from_dict(json.loads(json.dumps(message.to_dict()))) for message in self.history]
        view = View(replace(self.setting, **changes), self.make_manager())
        if self.record:
            view.restore(json.loads(self.record), lambda seqs: [stored[seq - 1] for seq in seqs])
        view.add(stored[view.seen :])
        return view
