"""One model at work on one history: the run's own, or that of one call of a delegate."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from supervisor.agents.builtin.asking import Asking
from supervisor.agents.builtin.calls import Calls
from supervisor.agents.builtin.endpoint import endpoint_of
from supervisor.agents.builtin.history import History
from supervisor.agents.builtin.imports import importing
from supervisor.agents.builtin.loop import take_steps
from supervisor.agents.builtin.request import Ask
from supervisor.agents.builtin.tools import Tool
from supervisor.agents.builtin.view_setup import (
    UNKNOWN_WINDOW,
    known_window,
    make_manager,
    setting_of,
    unknown_window_warning,
)
from supervisor.agents.builtin.watch import Watch
from supervisor.agents.protocol import Iteration, Reply
from supervisor.conversation.messages import Message
from supervisor.conversation.sizes import estimate_tokens
from supervisor.conversation.view import View
from supervisor.goal.agents import BuiltinSpec
from supervisor.process.executor import Executor

SYSTEM_PROMPT = (
    "You work on the user's task in a workspace, with the tools that you are given. Nobody is watching, so don't ask "
    "for confirmation. Check your work. A reply without a tool call ends your turn: make it a short report."
)


class Worker:
    """Keeps its connection and its view from one iteration to the next."""

    def __init__(self, spec: BuiltinSpec, history: str = "") -> None:
        self._spec = spec
        self._send: Ask | None = None
        self._history = history
        self._model_name = spec.model
        self._window = spec.context_window or UNKNOWN_WINDOW
        self._view: View | None = None
        self._resources = ExitStack()

    def work(self, iteration: Iteration, executor: Executor, watch: Watch, tools: Sequence[Tool], goal: str) -> Reply:
        send = self._send = self._send or self._connect(iteration, executor)
        instructions = dict.fromkeys(tool.instructions for tool in tools if tool.instructions)
        system = executor.mask("\n\n".join([self._spec.system_prompt or SYSTEM_PROMPT, *instructions]))
        by_name = {tool.name: tool for tool in tools}
        overhead = estimate_tokens(system) + estimate_tokens(tools)
        setting = setting_of(self._spec, executor.mask(goal), by_name, overhead, self._model_name, self._window)

        # If anything below raises, the view may be ahead of the store, and the next call starts from the store.
        view, self._view = self._view, None
        if view is None or view.setting != setting:
            view = View(setting, make_manager(self._spec.conversation_manager))
        history = History(iteration, view, self._history)
        if not self._history:
            view.begin(iteration.briefing.seq or 0)
        elif not view.seen:
            history.append(Message.user(goal))
        start = 0 if self._history else iteration.briefing.seq or 0
        asking = Asking(history, send, system, by_name, watch)
        reply = take_steps(history, asking, Calls(history, by_name, executor, watch), start)
        self._view = view
        return reply

    def close(self) -> None:
        self._resources.close()

    def _connect(self, iteration: Iteration, executor: Executor) -> Ask:
        endpoint = endpoint_of(self._spec, executor.env)
        known = known_window(self._spec, endpoint)
        self._model_name, self._window = endpoint.model, known or UNKNOWN_WINDOW
        if known is None:
            iteration.log.warning("unknown_window", reason=unknown_window_warning(endpoint))
        with importing:
            from supervisor.agents.builtin.client import Client

            client = Client(self._spec, endpoint, self._window, executor.env)
        return self._resources.enter_context(closing(client)).ask
