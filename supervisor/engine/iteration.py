"""What a run offers its agent during one iteration: the `Iteration` of the agents' protocol."""

import json
import re
import zlib
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from typing import Any

from supervisor.agents import factory
from supervisor.agents.protocol import Reply
from supervisor.conversation.messages import Message, Text, ToolCall, ToolResult
from supervisor.conversation.structure import OUTCOME_UNKNOWN
from supervisor.engine.executors import for_agent
from supervisor.engine.open_run import OpenRun
from supervisor.engine.state import with_iteration, with_loop
from supervisor.engine.storage import agent_key
from supervisor.goal.agents import AgentSpec
from supervisor.ledger.guard import LoopGuard
from supervisor.model.spend import NOTHING, Spend
from supervisor.model.text import clip, one_line, plain
from supervisor.process.executor import Executor
from supervisor.store.records import fetch_messages, load_state, read_guidance, read_messages

REMEMBERED_RESULTS = 500
RESULT_LIMIT = 16_000
LOOKED_BACK = 200
"""Messages: more than any one step of an agent has."""


class LiveIteration:
    read_only = False

    def __init__(self, opened: OpenRun, spec: AgentSpec, briefing: Message, executor: Executor | None = None) -> None:
        self._opened = opened
        self._spec = spec
        state = opened.state
        self.run_id = state.run.id
        self.number = state.run.iterations + 1
        self.briefing = briefing
        ours = {"SUPERVISOR_RUN_ID": self.run_id, "SUPERVISOR_ITERATION": str(self.number)}
        ours |= {"SUPERVISOR_TASK_ID": state.assignment.task_id} if state.assignment else {}
        ours |= {"SUPERVISOR_PLAN": str(state.draft_file)} if state.planning else {}
        self.scratch = opened.workspace.records / "scratch"
        self.scratch.mkdir(exist_ok=True)
        readable = (self.scratch, opened.workspace.records / "output")
        self.executor = for_agent(executor or opened.executor, spec, opened.goal, readable).with_env(ours)
        self.log = opened.log
        self.provisional = NOTHING
        self.answered = False
        """Whether the provider has given a reply."""
        self._charged = NOTHING  # the provisional spend that is in the stored totals
        self._estimated = state.run.estimated
        self._seen = dict.fromkeys(state.seen_results)

    def append(
        self, message: Message, spend: Spend = NOTHING, *, history: str = "", state: Mapping[str, Any] | None = None
    ) -> Message:
        opened = self._opened
        with opened.mutex:
            self.answered |= message.role == "assistant"
            if self._has_new_results(message) and not opened.state.iteration.new_results:
                opened.state = with_iteration(opened.state, new_results=True)
            changes = self._changes(spend, state)
            if opened.state.run.crashes and any(not result.is_error for result in message.results):
                changes["crashes"] = 0  # it is getting somewhere between them
            stored = opened.append(message, history, **changes)
            self._log(stored, history)
        return stored

    def save(self, state: Mapping[str, Any] | None = None, spend: Spend = NOTHING) -> None:
        with self._opened.mutex:
            self._opened.commit(**self._changes(spend, state))

    def load(self, key: str) -> Any:
        return self._opened.read(lambda store: load_state(store, self.run_id, agent_key(key)))

    def messages(self, *, history: str = "", after: int = 0) -> list[Message]:
        return self._opened.read(
            lambda store: [stored.message for stored in read_messages(store, self.run_id, history=history, after=after)]
        )

    def fetch(self, seqs: Iterable[int]) -> list[Message]:
        wanted = list(seqs)
        return self._opened.read(lambda store: fetch_messages(store, self.run_id, wanted))

    def halted(self) -> bool:
        with self._opened.mutex:
            return bool(self._opened.stop_wanted() or self._opened.is_over_budget(self._unstored))

    def deliver_guidance(self) -> Message | None:
        opened = self._opened
        with opened.mutex:
            given, last = opened.state.loop.guidance_given, opened.state.run.last_guidance
            if given == last:
                return None
            words = opened.read(lambda store: read_guidance(store, self.run_id, given, last))
            opened.state = with_loop(opened.state, guidance_given=last)
            return self.append(Message.user("\n\n".join(["Guidance from the person who runs this goal:", *words])))

    def new_guard(self) -> LoopGuard | None:
        guard = self._opened.goal.breaker.guard
        return LoopGuard(ignore_tools=guard.ignore_tools) if guard else None

    def now(self) -> datetime:
        return self._opened.clock.now()

    def masked(self, reply: Reply) -> Reply:
        """Fit to be stored."""
        text, action, reason = (
            clip(plain(self.executor.mask(said)), RESULT_LIMIT) for said in (reply.text, reply.action, reply.reason)
        )
        return replace(reply, text=text, action=action, reason=reason)

    def close(self) -> None:
        """Charge what is still provisional."""
        if self._seen:
            self._opened.state = replace(self._opened.state, seen_results=tuple(self._seen))
        if self.provisional != self._charged:
            self.save()

    @property
    def _unstored(self) -> Spend:
        return Spend(self.provisional.tokens - self._charged.tokens, self.provisional.cost_usd - self._charged.cost_usd)

    def _changes(self, spend: Spend, state: Mapping[str, Any] | None) -> dict[str, Any]:
        total, self._charged = spend + self._unstored, self.provisional
        self._estimated |= spend.estimated
        return {
            "spend": replace(total, agent=self._opened.mask(spend.agent or self._spec.label)),
            "estimated": self._estimated or self.provisional != NOTHING,
            "rows": {agent_key(key): value for key, value in (state or {}).items()},
        }

    def _has_new_results(self, message: Message) -> bool:
        """Only a run with no check needs to know."""
        if self._opened.goal.check:
            return False
        new = {zlib.crc32(ascii(result.content).encode()) for result in message.results} - self._seen.keys()
        self._seen |= dict.fromkeys(new)
        while len(self._seen) > REMEMBERED_RESULTS:
            del self._seen[next(iter(self._seen))]
        return bool(new)

    def _log(self, message: Message, history: str) -> None:
        log = self.log.bind(delegate=history) if history else self.log
        logged_already = self._spec.can.logs_own_words
        for part in message.parts:
            if isinstance(part, ToolCall):
                log.info("tool_call", tool=part.name, input=_glimpse(json.dumps(part.input, ensure_ascii=False)))
            elif isinstance(part, ToolResult):
                log.info("tool_result", output=_glimpse(str(part.content)), **{"failed": True} if part.is_error else {})
            elif isinstance(part, Text) and message.role == "assistant" and not logged_already:
                log.info("said", text=one_line(part.text, 500))


def _glimpse(text: str) -> str:
    return one_line(text[:200], 100)


def ask_reviewer(opened: OpenRun, spec: AgentSpec, executor: Executor, prompt: str, name: str) -> Reply:
    history = f"{re.sub(r'[ :]', '_', name)}-{opened.state.run.last_seq + 1}"
    with (
        closing(
            factory.open_agent(
                spec, opened.goal_for_agents().model_copy(update={"workspace": executor.cwd}), executor.env
            )
        ) as reviewer,
        closing(_Review(opened, spec, opened.append(Message.user(prompt), history), history, executor)) as review,
    ):
        return review.masked(reviewer.work(review))


class _Review(LiveIteration):
    """Its messages have a history of their own. What it saves lasts no longer than it does."""

    read_only = True

    def __init__(self, opened: OpenRun, spec: AgentSpec, prompt: Message, history: str, executor: Executor) -> None:
        super().__init__(opened, spec, prompt, executor)
        self.executor = self.executor.with_env({"SUPERVISOR_REVIEW": "1"})
        self._history = history
        self._saved: dict[str, Any] = {}

    def append(
        self, message: Message, spend: Spend = NOTHING, *, history: str = "", state: Mapping[str, Any] | None = None
    ) -> Message:
        self._saved |= state or {}
        return super().append(message, spend, history=history or self._history)

    def save(self, state: Mapping[str, Any] | None = None, spend: Spend = NOTHING) -> None:
        self._saved |= state or {}
        super().save(spend=spend)

    def load(self, key: str) -> Any:
        return self._saved.get(key)

    def messages(self, *, history: str = "", after: int = 0) -> list[Message]:
        return super().messages(history=history or self._history, after=after)

    def deliver_guidance(self) -> None:
        """Guidance is for the agent that does the work."""


def answer_open_calls(opened: OpenRun) -> None:
    """For an iteration that ends with its agent cut off, and so with nobody else to answer them."""
    run = opened.state.run
    after = max(0, run.last_seq - LOOKED_BACK)
    unanswered: dict[str, ToolCall] = {}
    for stored in opened.read(lambda store: list(read_messages(store, run.id, history="", after=after))):
        unanswered |= {call.id: call for call in stored.message.calls}
        for result in stored.message.results:
            unanswered.pop(result.id, None)
    if unanswered:
        opened.append(Message("user", tuple(ToolResult(id_, OUTCOME_UNKNOWN, is_error=True) for id_ in unanswered)))
