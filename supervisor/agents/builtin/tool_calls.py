"""Answering a reply's tool calls: in parallel where that is safe, each result stored as it comes, under the guard."""

import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import replace
from itertools import groupby

from supervisor.agents.builtin.history import History
from supervisor.agents.builtin.tools import Caller, Tool, result_of
from supervisor.agents.builtin.watch import Stop, Watch
from supervisor.agents.protocol import Ending, Reply
from supervisor.conversation.messages import Message, ToolCall, ToolResult
from supervisor.conversation.structure import OUTCOME_UNKNOWN, paired
from supervisor.ledger.guard import Verdict
from supervisor.process.executor import Executor

_MOST_AT_ONCE = 8
_REPLAYED = 240  # messages: more than the guard remembers
_WARNING = "\n\n[Warning from the supervisor] "
_ADVICE = ". Do something different, or you will be stopped."
_NOT_RUN = "Not run: the agent was stopped first. Call it again if you still need it."
_INTERRUPTED = f"The agent was stopped. {OUTCOME_UNKNOWN}"
_CUT_OFF = "Not run: your reply was cut off at its token limit. Send less at a time, such as a long file in parts."


class ToolCalls:
    def __init__(self, history: History, tools: Mapping[str, Tool], executor: Executor, watch: Watch) -> None:
        self._history = history
        self._tools = tools
        self._executor = executor
        self._watch = watch
        self._guard = history.iteration.new_guard()

    def answer(self, reply: Message, calls: Sequence[ToolCall]) -> None:
        """`reply` is as stored. `calls` are as the model made them, in case a mask has changed their arguments."""
        if why := _not_to_be_run(reply):
            self._settle(reply, {}, [ToolResult(call.id, why, is_error=True) for call in calls], [])
        else:
            self._settle(reply, {}, [], calls)

    def take_up(self, start: int) -> None:
        """Go on from where a wait, a pause or a crash left the work that began after message `start`."""
        history = self._history
        recent = history.after(max(start, history.view.seen - _REPLAYED)) if history.view.seen > start else []
        verdict = Verdict()
        for first, *answers in paired(recent):
            verdict = Verdict()
            if answers and all(answer.seq for answer in answers):
                verdict = self._observe(first, {result.id: result for piece in answers for result in piece.results})
        _obey(verdict)

        for reply, *answers in [unit for unit in paired(history.view.pending) if unit[0].role == "assistant"][-1:]:
            known = {result.id: result for piece in answers if piece.seq for result in piece.results}
            left = [call for call in reply.calls if call.id not in known]
            # A delegate has its own history, so it can go on safely. Any other call may have had its effect.
            ours = (reply.seq or 0) > start and not _not_to_be_run(reply)
            resumed = [call for call in left if ours and call.kind == "delegate"]
            why = _not_to_be_run(reply) or OUTCOME_UNKNOWN
            unknown = [ToolResult(call.id, why, is_error=True) for call in left if call not in resumed]
            self._settle(reply, known, unknown, resumed)

    def _settle(
        self, reply: Message, known: dict[str, ToolResult], given: list[ToolResult], to_run: Sequence[ToolCall]
    ) -> None:
        verdict = Verdict()
        with closing(self._results(reply, given, to_run)) as results:
            for result in results:
                known[result.id] = result
                # The guard sees a step once it is whole, in the order of its calls, whichever finished first.
                if len(known) == len(reply.calls):
                    verdict = self._observe(reply, known)
                if verdict.warn:
                    result = replace(result, content=result.content + _WARNING + verdict.reason + _ADVICE, warned=True)
                    self._history.iteration.log.warning("guard_warning", reason=verdict.reason)
                self._history.append(Message("user", (result,)))
        _obey(verdict)

    def _observe(self, reply: Message, results: Mapping[str, ToolResult]) -> Verdict:
        worst = Verdict()
        if self._guard is None:
            return worst
        for call in reply.calls:
            result = results[call.id]
            output = result.content.rpartition(_WARNING)[0] if result.warned else result.content
            verdict = self._guard.observe(tool=call.name, input=call.input, output=output, is_error=result.is_error)
            worst = verdict if verdict.stop or (verdict.warn and not worst.stop) else worst
        return worst

    def _results(
        self, reply: Message, given: list[ToolResult], calls: Sequence[ToolCall]
    ) -> Generator[ToolResult, None, None]:
        yield from given
        stops: list[Stop] = []
        for group in self._groups(calls):
            if stops:
                yield from (ToolResult(call.id, _NOT_RUN, is_error=True) for call in group)
                continue
            with closing(self._run_together(reply, group)) as ended:
                for result in ended:
                    if isinstance(result, Stop):
                        stops.append(result)
                    else:
                        yield result
        if stops:
            raise stops[0]

    def _groups(self, calls: Sequence[ToolCall]) -> Iterator[list[ToolCall]]:
        for alone, run in groupby(calls, lambda call: call.name in self._tools and self._tools[call.name].alone):
            group = list(run)
            yield from ([call] for call in group) if alone else [group]

    def _run_together(self, reply: Message, group: list[ToolCall]) -> Generator[ToolResult | Stop, None, None]:
        if len(group) == 1:
            yield self._run_one(reply, group[0], self._watch)
            return
        abandoned = threading.Event()
        watch = self._watch.or_when(abandoned.is_set)
        with ThreadPoolExecutor(_MOST_AT_ONCE, "tool") as pool:
            try:
                for future in as_completed([pool.submit(self._run_one, reply, call, watch) for call in group]):
                    yield future.result()
            finally:
                abandoned.set()  # if storing a result failed, the other calls must end before we go

    def _run_one(self, reply: Message, call: ToolCall, watch: Watch) -> ToolResult | Stop:
        """A `Stop` is a delegate that can go on later. Its call stays open until then."""
        if watch.due() and call.kind != "delegate":
            return ToolResult(call.id, _NOT_RUN, is_error=True)
        number = [other.id for other in reply.calls].index(call.id) + 1
        place = f"{reply.seq}.{number}" if len(reply.calls) > 1 else str(reply.seq)
        try:
            return result_of(call, self._tools, Caller(self._history.iteration, self._executor, watch, place))
        except Stop as stop:
            if call.kind == "delegate" and stop.reply.ending is not Ending.TIMED_OUT:
                return stop
            return ToolResult(call.id, _INTERRUPTED, is_error=True)


def _not_to_be_run(reply: Message) -> str | None:
    """Why none of its calls may run, if so."""
    if reply.failure:
        return f"Not run: {reply.failure}"
    return _CUT_OFF if reply.cut_off else None


def _obey(verdict: Verdict) -> None:
    if verdict.stop:
        raise Stop(Reply(Ending.LOOPING, reason=verdict.reason))
