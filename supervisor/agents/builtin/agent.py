"""Puts a built-in agent together from its goal: its tools, its MCP servers and its delegates."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from supervisor.agents.builtin.default_tools import default_tools, reading_tools
from supervisor.agents.builtin.endpoint import endpoint_of, importing
from supervisor.agents.builtin.history import known_window, make_manager, unknown_window_warning, view_key
from supervisor.agents.builtin.loop import Worker
from supervisor.agents.builtin.tools import Caller, Tool, ToolError, schema
from supervisor.agents.builtin.watch import Stop, Watch
from supervisor.agents.prices import cost_of
from supervisor.agents.protocol import Ending, Iteration, Reply
from supervisor.errors import SetupError, SupervisorError, require_extra
from supervisor.goal.agents import BuiltinSpec
from supervisor.goal.model import Goal
from supervisor.goal.values import expand_all

if TYPE_CHECKING:
    from supervisor.agents.builtin.mcp_servers import Servers

_SECONDS_KEY = "builtin.seconds"
_TO_BE_CONTINUED = (Ending.HALTED, Ending.BUSY, Ending.ENVIRONMENT)


class BuiltinAgent:
    def __init__(self, spec: BuiltinSpec, goal: Goal) -> None:
        self._spec = spec
        self._goal = goal
        self._worker = Worker(spec)
        self._servers: Servers | None = None

    def work(self, iteration: Iteration) -> Reply:
        number, used = iteration.load(_SECONDS_KEY) or (0, 0)
        timeout = self._spec.timeout
        watch = Watch(iteration.halted, timeout, self._spec.idle_timeout, used if number == iteration.number else 0)
        try:
            with ExitStack() as stack:
                names = {name for spec in _team(self._spec, self._goal) for name in spec.mcp}
                if names and not iteration.read_only:
                    require_extra("mcp", "mcp", "An MCP server")
                    with importing:
                        from supervisor.agents.builtin.mcp_servers import Servers

                    specs = {name: self._goal.mcp_servers[name] for name in names}
                    self._servers = stack.enter_context(Servers(specs, iteration.executor, iteration.number))
                tools = self._tools_of(self._spec, iteration, watch)
                reply = self._worker.work(iteration, iteration.executor, watch, tools, self._goal.goal)
        except Stop as stop:
            reply = stop.reply
        if timeout is not None and reply.ending in _TO_BE_CONTINUED:
            iteration.save({_SECONDS_KEY: [iteration.number, watch.used]})
        return reply

    def close(self) -> None:
        self._worker.close()

    def _tools_of(self, spec: BuiltinSpec, iteration: Iteration, watch: Watch) -> list[Tool]:
        """A reader has no MCP server, since nothing holds one to reading. Its delegates are readers too."""
        tools = reading_tools(spec.tools) if iteration.read_only else default_tools(spec.tools)
        for name in () if iteration.read_only else spec.mcp:
            assert self._servers
            tools += self._servers.tools_of(name, watch)
        for name, delegate in _delegates(spec, self._goal):
            about = delegate.description or f"Hand a task to the agent `{name}`."
            about += " It sees only `task`, so say all that it needs. Its last reply is the result."
            run = partial(self._delegate, name, delegate)
            tools.append(Tool(name, about, schema("task", task="string"), run, "delegate"))
        return tools

    def _tools_of_delegate(self, spec: BuiltinSpec, iteration: Iteration, watch: Watch) -> list[Tool]:
        """Its caller is at work already, and may get by without it."""
        try:
            return self._tools_of(spec, iteration, watch)
        except SetupError as error:
            raise ToolError(str(error)) from error

    def _delegate(self, name: str, spec: BuiltinSpec, arguments: dict[str, Any], caller: Caller) -> str:
        """Each call has a history of its own, named after the call, so that it can go on after a wait or a crash."""
        if not (task := arguments["task"]).strip():
            raise ToolError("`task` is empty. Say what is to be done.")
        history = f"{name}-{caller.place}"
        executor = caller.executor.with_env(expand_all(spec.env, caller.executor.env))
        watch = Watch(caller.watch.due, spec.timeout, spec.idle_timeout)
        with closing(Worker(spec, history)) as worker:
            try:
                tools = self._tools_of_delegate(spec, caller.iteration, watch)
                reply = worker.work(caller.iteration, executor, watch, tools, task)
            except Stop as stop:
                reply = stop.reply
        if reply.ending in _TO_BE_CONTINUED:
            caller.watch.check()
            raise Stop(reply)
        caller.iteration.save({view_key(history): None})
        if reply.ending is not Ending.FINISHED:
            raise ToolError(f"The agent `{name}` did not finish. {reply.reason}")
        return reply.text


make_agent = BuiltinAgent


def check_setup(spec: BuiltinSpec, goal: Goal, env: Mapping[str, str]) -> None:
    """Raise if the agent or a delegate lacks a key, an extra, a program, a price or its manager. Calls no model."""
    endpoint = endpoint_of(spec, env)
    if goal.breaker.cost_budget is not None and (
        cost_of(endpoint.model, input=1, output=1, prices=spec.prices, base_url=endpoint.base_url) is None
    ):
        raise SupervisorError(
            f"The goal has a cost_budget, but the price of {endpoint.model} is not known. Give the agent "
            "`prices: {input: ..., output: ...}`, in dollars a million tokens, or use a token_budget."
        )
    make_manager(spec.conversation_manager)
    for name in spec.mcp:
        _check_server(name, goal, env)
    for _, delegate in _delegates(spec, goal):
        check_setup(delegate, goal, {**env, **expand_all(delegate.env, env)})


def keys_of(spec: BuiltinSpec, goal: Goal, env: Mapping[str, str]) -> tuple[str, ...]:
    """Of its model, and of its delegates'."""
    keys = [key] if (key := endpoint_of(spec, env).api_key) else []
    for _, delegate in _delegates(spec, goal):
        keys += keys_of(delegate, goal, {**env, **expand_all(delegate.env, env)})
    return tuple(keys)


def unknown_windows(spec: BuiltinSpec, goal: Goal, env: Mapping[str, str]) -> Iterator[str]:
    """A warning for each model of the agent and its delegates whose context window has to be guessed."""
    for member in _team(spec, goal):
        with suppress(SupervisorError):  # `check_setup` reports it
            endpoint = endpoint_of(member, {**env, **expand_all(member.env, env)})
            if not known_window(member, endpoint):
                yield unknown_window_warning(endpoint)


def _check_server(name: str, goal: Goal, env: Mapping[str, str]) -> None:
    require_extra("mcp", "mcp", f"The MCP server `{name}`")
    server = goal.mcp_servers[name]
    expand_all({"": server.url or "", **server.headers}, env)
    path = {**env, **expand_all(server.env, env)}.get("PATH", "")
    # A program in the workspace may be one that `setup` is still to make.
    if (
        server.command
        and "/" not in server.command
        and not goal.is_wrapped
        and not shutil.which(server.command, path=path)
    ):
        raise SetupError(
            f"The MCP server `{name}` needs the program `{server.command}`, which is not on the PATH ({path}). "
            "Install it. `command` is the program alone, and its arguments go in `args`."
        )


def _delegates(spec: BuiltinSpec, goal: Goal) -> Iterator[tuple[str, BuiltinSpec]]:
    for name in spec.delegates:
        delegate = goal.agents[name]
        assert isinstance(delegate, BuiltinSpec)
        yield name, delegate


def _team(spec: BuiltinSpec, goal: Goal) -> Iterator[BuiltinSpec]:
    yield spec
    for _, delegate in _delegates(spec, goal):
        yield from _team(delegate, goal)
