"""The step loop of one model. It has no cap on steps: the guard, the budgets and the timeouts bound it."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from supervisor.agents.builtin.endpoint import endpoint_of, importing
from supervisor.agents.builtin.history import (
    SYSTEM_PROMPT,
    UNKNOWN_WINDOW,
    History,
    known_window,
    make_manager,
    setting_of,
    unknown_window_warning,
)
from supervisor.agents.builtin.model_requests import IF_REFUSED, ModelRequests, Send
from supervisor.agents.builtin.tool_calls import ToolCalls
from supervisor.agents.builtin.tools import Tool
from supervisor.agents.builtin.watch import Stop, Watch
from supervisor.agents.protocol import Ending, Iteration, Reply
from supervisor.conversation.messages import Message, Text, estimate_tokens
from supervisor.conversation.view import View
from supervisor.goal.agents import BuiltinSpec
from supervisor.process.executor import Executor

_MOST_IN_A_ROW = 3
_GO_ON = "Your reply was cut off at its token limit. Go on, more briefly."
_IF_MALFORMED = "Resume to try again, or resume with another agent."


def take_steps(history: History, requests: ModelRequests, calls: ToolCalls, start: int) -> Reply:
    """Work on what follows message `start`. Each reply is stored before its tools run, and each result after."""
    try:
        calls.take_up(start)
        unusable = 0
        while True:
            history.take_guidance()
            if last := _last_words(history):
                if not (last.cut_off or last.failure):
                    return Reply(Ending.FINISHED, last.text)
                history.append(_notice_of(last))
            completion = requests.next_reply()
            reply = history.append(completion.message, completion.spend)
            calls.answer(reply, completion.message.calls)
            unusable = unusable + 1 if reply.cut_off or reply.failure else 0
            if completion.refused or unusable >= _MOST_IN_A_ROW:
                return _give_up(history, reply, refused=completion.refused)
    except Stop as stop:
        return stop.reply


def _notice_of(reply: Message) -> Message:
    text = f"Your last reply was not used: {reply.failure}" if reply.failure else _GO_ON
    return Message("user", (Text(text),), kind="notice")


def _give_up(history: History, reply: Message, *, refused: bool) -> Reply:
    if not reply.failure:
        reason = f"{_MOST_IN_A_ROW} replies in a row were cut off at their token limit. Raise `max_tokens`."
        return Reply(Ending.CRASHED, reason=reason)
    if not reply.calls:  # or their results say it
        history.append(_notice_of(reply))
    remedy = IF_REFUSED if refused else f"That makes {_MOST_IN_A_ROW} in a row. {_IF_MALFORMED}"
    return Reply(Ending.ENVIRONMENT, reply.text, reason=f"{history.view.setting.model}: {reply.failure} {remedy}")


def _last_words(history: History) -> Message | None:
    """The newest message, if it is a reply that asks for nothing."""
    pending = history.view.pending
    return pending[-1] if pending and pending[-1].role == "assistant" else None


class Worker:
    """Keeps its connection and its view from one iteration to the next."""

    def __init__(self, spec: BuiltinSpec, history: str = "") -> None:
        self._spec = spec
        self._send: Send | None = None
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
        requests = ModelRequests(history, send, system, by_name, watch)
        reply = take_steps(history, requests, ToolCalls(history, by_name, executor, watch), start)
        self._view = view
        return reply

    def close(self) -> None:
        self._resources.close()

    def _connect(self, iteration: Iteration, executor: Executor) -> Send:
        endpoint = endpoint_of(self._spec, executor.env)
        known = known_window(self._spec, endpoint)
        self._model_name, self._window = endpoint.model, known or UNKNOWN_WINDOW
        if known is None:
            iteration.log.warning("unknown_window", reason=unknown_window_warning(endpoint))
        with importing:
            from supervisor.agents.builtin.client import Client

            client = Client(self._spec, endpoint, self._window, executor.env)
        return self._resources.enter_context(closing(client)).ask
