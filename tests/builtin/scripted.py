"""Runs of the built-in agent in this process, with a scripted model behind real HTTP."""

from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from supervisor.agents.builtin.agent import BuiltinAgent
from supervisor.agents.builtin.default_tools import default_tools
from supervisor.agents.builtin.model_requests import Completion
from supervisor.agents.builtin.tools import Tool, schema
from supervisor.api import Supervisor
from supervisor.conversation import Message, ToolCall
from supervisor.model.spend import NOTHING
from tests.harness import messages_of, work
from tests.model_server import ModelServer, Say

GOAL = "Make the check pass"
DONE = "All is well.\nDONE"


def page_tool(page=lambda number: f"page {number}\n" + "x" * 2000):
    """A tool that costs no process."""
    return Tool("page", "Read a page.", schema("number", number="integer"), lambda given, _: page(given["number"]))


class Altered(BuiltinAgent):
    """Works with some of its parts replaced, where real ones would take too long."""

    def __init__(self, spec, goal, tools, client=None):
        super().__init__(spec, goal)
        self.tools, self.client = tools, client

    def all_tools(self, *arguments):
        return [*default_tools(*arguments), *self.tools]

    def work(self, iteration):
        with ExitStack() as stack:
            stack.enter_context(patch("supervisor.agents.builtin.agent.default_tools", self.all_tools))
            if self.client:
                stack.enter_context(patch("supervisor.agents.builtin.client.Client", lambda *_: self.client))
            return super().work(iteration)


def having(*tools):
    return lambda spec, goal: Altered(spec, goal, tools)


def answered_by(reply, *tools):
    """An agent whose model is a function in this process, from a request to a text or to calls."""
    ids = count()

    def ask(request, check):
        said = reply(request)
        calls = () if isinstance(said, str) else tuple(ToolCall(f"call_{next(ids)}", *call) for call in said)
        return Completion(Message("assistant", calls) if calls else Message.assistant(said), NOTHING)

    client = SimpleNamespace(ask=ask, close=lambda: None)
    named = {"model": "openai-chat:scripted", "api_key": "unused"}
    return lambda spec, goal: Altered(spec.model_copy(update=named), goal, tools, client)


def paging(steps, calls=lambda step: 1):
    """A script that reads a new page in each of so many steps."""

    def script(request):
        assert GOAL in request.turns[0].texts[0]
        step = request.number
        pages = [("page", {"number": step * 10 + place}) for place in range(calls(step))]
        return Say(calls=pages) if step < steps else DONE

    return script


def run_script(project, script, wire="openai", *, agent=None, goal=None, server=None, **options):
    """Work a goal with no check to its end. Returns the run and the server."""
    with ModelServer(script, **server or {}) as model:
        project.goal(agent=model.agent(wire, **agent or {}), **{"breaker": {"max_iterations": 1}} | (goal or {}))
        run = work(project, **options)
    assert not model.invalid
    return run, model


def results_of(run, history=""):
    return [result for message in messages_of(run, history) for result in message.results]


def stored_view_of(run):
    with Supervisor() as supervisor:
        return supervisor.view(run.id)
