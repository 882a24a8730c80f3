"""A run in the hands of the process that owns it: its state, and the one way in which that is stored."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property
from typing import Any, TypeVar

from supervisor.agents import factory
from supervisor.agents.protocol import Agent
from supervisor.conversation.messages import Message
from supervisor.engine import storage
from supervisor.engine.budget import Budget
from supervisor.engine.driver import Conditions, Decide, Facts, Transition
from supervisor.engine.executors import executor_of
from supervisor.engine.places import place_of
from supervisor.engine.replicating import publish
from supervisor.engine.state import Rebasing, RunState, with_branch, with_run
from supervisor.engine.writes import log_transition, writes_of
from supervisor.errors import SupervisorError, UnavailableError
from supervisor.git.checkouts import remove_folder
from supervisor.git.committing import LocalBranches, Settings
from supervisor.git.replica import Replica
from supervisor.git.worktree import Worktree
from supervisor.goal.agents import AgentSpec
from supervisor.goal.model import Goal
from supervisor.ledger.breaker import Totals, check_caps
from supervisor.model.clock import Clock
from supervisor.model.run import BUDGETS, ENDED, FOR_THE_DAEMON, Escalation, Run, Status
from supervisor.model.spend import NOTHING, Spend
from supervisor.process.environment import require_variables
from supervisor.process.lock import Lock
from supervisor.process.sandbox.denials import Denial
from supervisor.reports import state_file
from supervisor.reports.log import Listener, LogFile, make_logger
from supervisor.reports.totals import reached_caps
from supervisor.store.database import Store, patiently
from supervisor.store.family import ancestors
from supervisor.store.owner import Owner, RequestArrivedError
from supervisor.store.records import StoredMessage, forget_results, recall, remember
from supervisor.store.spend import notify_once, spent_on

T = TypeVar("T")

POLL_SECONDS = 0.25
MOST_DENIALS = 200


@dataclass(frozen=True)
class Worker:
    """What a process brings to the runs that it works: a terminal, a program or the daemon."""

    signalled: Callable[[], Status | None] = lambda: None
    """The status to leave its runs in, once it has been told to stop."""
    listener: Listener | None = None
    daily_budget: Budget | None = None
    clock: Clock = field(default_factory=Clock)
    queued: Callable[[], object] = lambda: None
    """Told when a run has queued another for the daemon."""
    poll_seconds: float = POLL_SECONDS
    replica: Replica | None = None
    """Of the one run that a pool's host works with this."""


class OpenRun:
    """Made from a run that was just claimed, with its workspace's lock in hand."""

    def __init__(self, store: Store, state: RunState, lock: Lock, worker: Worker) -> None:
        self.store = store
        self.state = self._stored = state
        self.clock = worker.clock
        self.goal = state.goal_in_force
        self.executor = executor_of(store.home, state, lock, self.note_denial)
        self.place = place_of(store.home, state, self.executor, self.stop_wanted)
        self.workspace = self.place.workspace
        with suppress(OSError):  # the first checkpoint meets it again, and escalates
            self.workspace.records.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.mask = self.executor.mask
        self._denials: list[Denial] = []
        self._log_file = LogFile(self.workspace.records)
        self.log = make_logger(self.mask, self._log_file, worker.listener, run_id=state.run.id, **_family_of(state))
        self.replica = worker.replica
        self.mutex = threading.RLock()
        """Held by a thread of the agent's while it uses this."""
        self._worker = worker
        self._breaker = state.breaker
        self._agent: tuple[AgentSpec, Agent] | None = None
        self._owner = Owner(store, state.run, self.clock, worker.signalled)
        self._committed_at = self._polled_at = self.clock.working_seconds()

    def close(self) -> None:
        self._close_agent()
        self._log_file.close()
        if self.state.run.status not in FOR_THE_DAEMON:
            self.workspace.checkpoints.drop_index()
        if self.state.run.status in ENDED and not (self.state.branch and self.workspace.path.exists()):
            for name in ("sandbox", "copy-records"):
                remove_folder(self.workspace.records / name)
            if not self.state.run.parent_id:
                with suppress(SupervisorError):
                    forget_results(self.store, self.state.run.id)

    def apply(self, decide: Decide[Facts], /, *facts: Facts.args, **named: Facts.kwargs) -> Transition:
        """Have a machine decide on these facts, and commit what it decides."""
        while True:
            at = self.clock.working_seconds()
            before = with_run(self.state, seconds_used=self._seconds(at))
            spent = self._daily_budget_spent(fresh=True)
            conditions = Conditions(self.clock.now(), self._worker.signalled(), spent, self.held_by_parent())
            transition = decide(before, conditions, *facts, **named)
            if transition.state == before and not transition.records:
                return transition
            if self.replica:  # files come before the record, so that any host can go on from what is stored
                publish(self.replica, transition.state)
            try:
                escalation = self._commit_transition(transition)
            except RequestArrivedError:  # a pause or a cancel came after the last poll, and may change the decision
                self._take_run_from_owner()
                continue
            self._follow(before)
            log_transition(transition, self.log)
            if transition.records and not self.is_running:
                self.show(escalation)
            return transition

    def _follow(self, before: RunState) -> None:
        state = self.state
        if self.place.worktree and state.branch:
            self.place.worktree.branch = state.branch
        if (
            state.agent is not before.agent
            or state.loop.is_feature != before.loop.is_feature
            or state.plan is not before.plan
        ):
            self.goal = state.goal_in_force

    @property
    def worktree(self) -> Worktree:
        assert self.place.worktree
        return self.place.worktree

    @property
    def branches(self) -> LocalBranches | Replica:
        return self.replica or LocalBranches(self.worktree.outside, self.worktree.branch)

    @cached_property
    def commit_settings(self) -> Settings:
        return Settings.of(self.worktree.outside, self.worktree.branch)

    @cached_property
    def family_id(self) -> str:
        """That of the topmost run, which keeps the benches and the results."""
        return [self.state.run, *self._ancestors()][-1].id

    def checkpoint(self) -> str:
        tree = self.place.checkpoints.take()
        if self.place.worktree and (last := self.place.worktree.last):
            self.state = with_branch(self.state, head=last.own_commit)
        return tree

    def try_checkpoint(self) -> str | None:
        """A failure must not lose what a step has done. The next step that needs a checkpoint meets it again."""
        state = self.state
        if state.has_tasks or isinstance(state.phase, Rebasing) or (state.branch and not state.branch.made):
            return state.trees.left
        with suppress(SupervisorError, OSError):
            return state.trees.start and self.checkpoint()
        return None

    def recall(self, key: str) -> tuple[Any, datetime] | None:
        return self.read(lambda store: recall(store, self.family_id, key))

    def remember(self, key: str, body: Any) -> None:
        self.read(lambda store: remember(store, self.family_id, key, body, self.clock.now()))

    def append(self, message: Message, history: str = "", **changes: Any) -> Message:
        stored = self._numbered(message, history)
        self.commit(message=stored, **changes)
        return stored.message

    def commit(self, state: RunState | None = None, *, rows: Mapping[str, Any] | None = None, **changes: Any) -> None:
        """Store all that has changed in the state, with more `rows` and `changes` as `Owner.commit` takes them."""
        state, at = state or self.state, self.clock.working_seconds()
        rows = {**storage.changed_rows(state, self._stored), **(rows or {})}
        changes["seconds_used"] = self._seconds(at)
        self._owner.commit(state=rows, **changes)
        self.state = self._stored = replace(state, run=self._owner.run)
        self._committed_at = self._polled_at = at

    def read(self, query: Callable[[Store], T]) -> T:
        return patiently(lambda: query(self.store), self._worker.signalled)

    @property
    def is_running(self) -> bool:
        return self.state.run.status is Status.RUNNING

    def stop_wanted(self, *, fresh: bool = False) -> Status | None:
        """The status that a person or a signal wants the run left in. Cheap enough to poll."""
        with self.mutex, suppress(UnavailableError):  # a child's timeout must fire while the database is away
            at = self.clock.working_seconds()
            if (fresh or at - self._polled_at >= self._worker.poll_seconds) and not self._worker.signalled():
                self._polled_at = at
                self._poll(at)
        requested = self.state.run.requested
        return Status(requested) if requested else self._worker.signalled()

    def is_over_budget(self, unstored: Spend) -> bool:
        run, seconds = self.state.run, self._seconds(self.clock.working_seconds())
        totals = Totals(0, run.tokens_used + unstored.tokens, run.cost_usd + unstored.cost_usd, seconds)
        return check_caps(totals, self._breaker).escalate or bool(
            self._daily_budget_spent() or self.held_by_parent(unstored)
        )

    def held_by_parent(self, unstored: Spend = NOTHING) -> Status | None:
        """Read afresh each time, so that tasks together overrun a budget by no more than their requests under way."""
        for run in self._ancestors():
            if Status.CANCELLED in (run.status, run.requested):
                return Status.CANCELLED
            run = replace(run, tokens_used=run.tokens_used + unstored.tokens, cost_usd=run.cost_usd + unstored.cost_usd)
            if run.requested or run.status not in FOR_THE_DAEMON or reached_caps(run).keys() & BUDGETS:
                return Status.PAUSED
        return None

    def _ancestors(self) -> list[Run]:
        run = self.state.run
        return self.read(lambda store: list(ancestors(store, run))) if run.parent_id else []

    def agent(self) -> Agent:
        """The one that has the run now. Raises `SetupError` if it cannot work here."""
        spec = self.state.agent
        if self._agent is None or self._agent[0] is not spec:
            self._close_agent()
            require_variables(self.goal, self.executor.env)
            self.executor.require_sandbox()
            self._agent = spec, factory.open_agent(spec, self.goal_for_agents(), self.executor.env)
        return self._agent[1]

    def goal_for_agents(self) -> Goal:
        """With the cost budget that a person has set, under which an agent whose price is unknown must not work."""
        top = [self.state.run, *self._ancestors()][-1]
        is_rest_of_default = self.state.order and self.state.order.is_round and "cost_budget" in self.goal.unwritten
        breaker = self.goal.breaker.model_copy(update={"cost_budget": None if is_rest_of_default else top.cost_budget})
        return self.goal.model_copy(update={"breaker": breaker}).with_written_budget()

    def _commit_transition(self, transition: Transition) -> Escalation | None:
        writes = writes_of(transition, self.store, self.mask, self.clock.now(), self._denials)
        columns = transition.state.run.changes_since(self._owner.run)
        if "agent" in columns:
            columns["agent"] = self.mask(columns["agent"])
        if writes.once_a_day:
            notify_once(self.store, self._today, writes.once_a_day)
        self.commit(
            transition.state,
            message=self._numbered(Message.user(writes.briefing)) if writes.briefing else None,
            attempt=writes.attempt,
            escalation=writes.escalation,
            notifications=writes.notifications,
            **columns,
        )
        return writes.escalation

    def note_denial(self, denial: Denial) -> None:
        if denial not in self._denials and len(self._denials) < MOST_DENIALS:
            self._denials.append(denial)
            self.log.warning("sandbox_denied", action=denial.action, remedy=denial.remedy)

    def _numbered(self, message: Message, history: str = "") -> StoredMessage:
        run = self.state.run
        return StoredMessage(replace(message.masked(self.mask), seq=run.last_seq + 1), history, run.iterations + 1)

    def show(self, escalation: Escalation | None = None) -> None:
        """STATE.md is only a view, so failing to write it does the run no harm."""
        try:
            state_file.write(self.state.progress, escalation)
        except OSError as error:
            self.log.warning("state_file_not_written", reason=str(error))

    def _seconds(self, at: float) -> float:
        run = self._owner.run
        return run.seconds_used + (at - self._committed_at if run.status is Status.RUNNING else 0)

    def _poll(self, at: float) -> None:
        try:
            self._owner.refresh()
            if self._worker.daily_budget:
                self._owner.spent_today = spent_on(self.store, self._today)
            # Time that was never stored would be given back by a crash.
            if self.is_running and at - self._committed_at >= (0.5 if self.state.run.time_budget else 10):
                self._owner.note_time(self._seconds(at))
                self._committed_at = at
        finally:
            self._take_run_from_owner()

    def _take_run_from_owner(self) -> None:
        if self.state.run is not self._owner.run:
            self.state = replace(self.state, run=self._owner.run)

    @property
    def _today(self) -> date:
        return self.clock.now().astimezone(self.state.run.zone).date()

    def _daily_budget_spent(self, *, fresh: bool = False) -> str | None:
        if not (budget := self._worker.daily_budget):
            return None
        if fresh or self._owner.spent_today is None:
            self._owner.spent_today = self.read(lambda store: spent_on(store, self._today))
        return budget.reached(self._owner.spent_today)

    def _close_agent(self) -> None:
        if self._agent:
            self._agent[1].close()
        self._agent = None


def _family_of(state: RunState) -> dict[str, str]:
    """For each line of a child's log."""
    task = {"task": state.assignment.task_id} if state.assignment else {}
    return {"parent_id": state.run.parent_id, **task} if state.run.parent_id else {}
