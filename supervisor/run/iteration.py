"""What a run offers its agent during one iteration: the `Iteration` of the agents' protocol."""

import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from supervisor.conversation.messages import Message, Text, ToolCall, ToolResult
from supervisor.conversation.structure import OUTCOME_UNKNOWN
from supervisor.goal.agents import CommandSpec
from supervisor.goal.variables import expand_all
from supervisor.ledger.guard import LoopGuard
from supervisor.run.work import Work
from supervisor.spend import NOTHING, Spend
from supervisor.store.database import patiently
from supervisor.store.records import StoredMessage, fetch_messages, load_state, read_guidance, read_messages
from supervisor.text import one_line

REMEMBERED_RESULTS = 500
LOOKED_BACK = 200
"""Messages: more than any one step has."""


def store_message(work: Work, message: Message, history: str = "", **changes: Any) -> Message:
    stored = replace(message.masked(work.mask), seq=work.run.last_seq + 1)
    work.commit(message=StoredMessage(stored, history, work.run.iterations + 1), **changes)
    return stored


def answer_open_calls(work: Work) -> None:
    """For an iteration that ends with its agent cut off, and so with nobody else to answer them."""
    after = max(0, work.run.last_seq - LOOKED_BACK)
    unanswered: dict[str, ToolCall] = {}
    for stored in patiently(lambda: list(read_messages(work.store, work.run.id, history="", after=after))):
        unanswered |= {call.id: call for call in stored.message.calls}
        for result in stored.message.results:
            unanswered.pop(result.id, None)
    if unanswered:
        store_message(
            work, Message("user", tuple(ToolResult(id_, OUTCOME_UNKNOWN, is_error=True) for id_ in unanswered))
        )


class LiveIteration:
    def __init__(self, work: Work) -> None:
        self._work = work
        self.run_id = work.run.id
        self.number = work.run.iterations + 1
        [self.briefing] = self.fetch([work.standing.position.briefing_seq or 0])
        ours = {"SUPERVISOR_RUN_ID": self.run_id, "SUPERVISOR_ITERATION": str(self.number)}
        self.executor = work.executor.with_env(expand_all(work.standing.agent.env, work.executor.env) | ours)
        self.scratch = work.folder
        self.log = work.log
        self.provisional = NOTHING
        self.answered = False
        """Whether the provider has given a reply."""
        self._charged = NOTHING  # the provisional spend that is in the stored totals
        self._estimated = work.run.estimated
        self._seen = dict.fromkeys(work.standing.seen_results)

    def append(
        self, message: Message, spend: Spend = NOTHING, *, history: str = "", state: Mapping[str, Any] | None = None
    ) -> Message:
        with self._work.turn:
            self._notice(message)
            changes = self._changes(spend, state)
            if self._work.run.crashes and any(isinstance(p, ToolResult) and not p.is_error for p in message.parts):
                changes["crashes"] = 0  # it is getting somewhere between them
            stored = store_message(self._work, message, history, **changes)
            self._log(stored, history)
        return stored

    def save(self, state: Mapping[str, Any] | None = None, spend: Spend = NOTHING) -> None:
        with self._work.turn:
            self._work.commit(**self._changes(spend, state))

    def load(self, key: str) -> Any:
        return patiently(lambda: load_state(self._work.store, self.run_id, agent_key(key)))

    def messages(self, *, history: str = "", after: int = 0) -> list[Message]:
        store = self._work.store
        return patiently(lambda: [m.message for m in read_messages(store, self.run_id, history=history, after=after)])

    def fetch(self, seqs: Iterable[int]) -> list[Message]:
        wanted = list(seqs)
        return patiently(lambda: fetch_messages(self._work.store, self.run_id, wanted))

    def halted(self) -> bool:
        work = self._work
        with work.turn:
            return bool(work.asked_to_stop() or work.check_caps(self._unstored).escalate or work.daily_budget_reached())

    def deliver_guidance(self) -> Message | None:
        work = self._work
        with work.turn:
            given, last = work.standing.position.guidance_given, work.run.last_guidance
            if given == last:
                return None
            words = patiently(lambda: read_guidance(work.store, self.run_id, given, last))
            work.standing.move(guidance_given=last)
            return self.append(Message.user("\n\n".join(["Guidance from the person who runs this goal:", *words])))

    def new_guard(self) -> LoopGuard | None:
        guard = self._work.goal.breaker.guard
        return LoopGuard(ignore_tools=guard.ignore_tools) if guard else None

    def now(self) -> datetime:
        return self._work.clock.now()

    def close(self) -> None:
        """Charge what is still provisional."""
        self._work.standing.seen_results = tuple(self._seen) or self._work.standing.seen_results
        if self.provisional != self._charged:
            self.save()

    @property
    def _unstored(self) -> Spend:
        return Spend(self.provisional.tokens - self._charged.tokens, self.provisional.cost_usd - self._charged.cost_usd)

    def _changes(self, spend: Spend, state: Mapping[str, Any] | None) -> dict[str, Any]:
        total, self._charged = spend + self._unstored, self.provisional
        self._estimated |= spend.estimated
        return {
            "spend": total,
            "estimated": self._estimated or self.provisional != NOTHING,
            "state": {agent_key(key): value for key, value in (state or {}).items()},
        }

    def _notice(self, message: Message) -> None:
        self.answered |= message.role == "assistant"
        if self._work.goal.check:
            return
        for part in message.parts:
            if isinstance(part, ToolResult) and (digest := zlib.crc32(ascii(part.content).encode())) not in self._seen:
                self._seen[digest] = None
                if len(self._seen) > REMEMBERED_RESULTS:
                    del self._seen[next(iter(self._seen))]
                if not self._work.standing.position.learnt:
                    self._work.standing.move(learnt=True)

    def _log(self, message: Message, history: str) -> None:
        log = self.log.bind(delegate=history) if history else self.log
        for part in message.parts:
            if isinstance(part, ToolCall):
                log.info("tool_call", tool=part.name, input=_glimpse(json.dumps(part.input, ensure_ascii=False)))
            elif isinstance(part, ToolResult):
                log.info("tool_result", output=_glimpse(str(part.content)), **{"failed": True} if part.is_error else {})
            elif isinstance(part, Text) and message.role == "assistant" and not self._printed_already:
                log.info("said", text=one_line(part.text, 500))

    @property
    def _printed_already(self) -> bool:
        """A command's words were logged line by line, as its output."""
        return isinstance(self._work.standing.agent, CommandSpec)


def _glimpse(text: str) -> str:
    return one_line(text[:200], 100)


def agent_key(key: str) -> str:
    """Keeps an agent's state apart from the run's own."""
    return f"agent:{key}"
