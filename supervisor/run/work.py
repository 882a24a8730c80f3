"""A run in the hands of the process that works it."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from supervisor.agents import factory
from supervisor.agents.protocol import Agent
from supervisor.clock import Clock
from supervisor.goal.agents import AgentSpec
from supervisor.goal.model import Goal
from supervisor.home import run_folder
from supervisor.ledger.breaker import Decision, Totals, check_caps
from supervisor.process.executor import Executor
from supervisor.process.lock import Lock
from supervisor.run.environment import environment, masker_for, require_variables
from supervisor.run.log import Listener, LogFile, make_logger
from supervisor.run.standing import Standing
from supervisor.spend import NOTHING, Spend
from supervisor.store.daily import spent_on
from supervisor.store.database import Store, patiently
from supervisor.store.errors import UnavailableError
from supervisor.store.owner import Owner
from supervisor.store.records import StoredAttempt
from supervisor.store.runs import Run, Status
from supervisor.text import dollars
from supervisor.workspace.checkpoints import Checkpoints
from supervisor.workspace.protection import Protection

if TYPE_CHECKING:
    from supervisor.agents.builtin.model import Connect

POLL_SECONDS = 0.25


class WaitingFor(StrEnum):
    PROVIDER = "provider"
    DAILY_BUDGET = "daily-budget"


@dataclass(frozen=True)
class DailyBudget:
    tokens: float | None = None
    cost_usd: float | None = None

    def reached(self, spent: Spend) -> str | None:
        """Why nothing more may be spent today."""
        if self.tokens is not None and spent.tokens >= self.tokens:
            return f"The daily budget of {self.tokens:,.0f} tokens is spent ({spent.tokens:,} used)."
        if self.cost_usd is not None and round(spent.cost_usd, 9) >= self.cost_usd:
            return f"The daily budget of {dollars(self.cost_usd)} is spent ({dollars(spent.cost_usd)} used)."
        return None


@dataclass(frozen=True)
class Surroundings:
    """What the terminal and the daemon each bring to a run."""

    stop: Callable[[], Status | None] = lambda: None
    """The status to leave the run in, once this process has been told to stop."""
    listener: Listener | None = None
    daily_budget: DailyBudget | None = None
    clock: Clock = field(default_factory=Clock)
    connect: "Connect | None" = None
    """How a built-in agent reaches its model, if not directly."""
    make_agent: Callable[[AgentSpec, Goal], Agent] | None = None


def checkpoints_of(store: Store, standing: Standing) -> Checkpoints:
    folder = run_folder(store.home, standing.run.id) / "checkpoints"
    return Checkpoints(folder, standing.goal.workspace, _own_files(standing.goal), standing.goal.protect)


def protection_of(store: Store, standing: Standing) -> Protection:
    goal = standing.goal
    folder = run_folder(store.home, standing.run.id) / "protection"
    return Protection(folder, goal.workspace, goal.protect, _own_files(goal))


def _own_files(goal: Goal) -> list[Path]:
    return [goal.state_file] if goal.state_file else []


class Work:
    """Made from a run that was just claimed, with its workspace's lock in hand."""

    def __init__(self, store: Store, run: Run, lock: Lock, surroundings: Surroundings) -> None:
        self.store = store
        self.surroundings = surroundings
        self.clock = surroundings.clock
        self.standing = Standing.load(store, run)
        self.goal = self.standing.goal_in_force
        self.breaker = self.standing.breaker
        self.folder = run_folder(store.home, run.id)
        with suppress(OSError):  # the first checkpoint meets it again, and escalates
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.mask = masker_for(self.goal)
        self.executor = Executor(self.goal.workspace, environment(self.standing.path), self.mask, lock)
        self._log_file = LogFile(self.folder)
        self.log = make_logger(self.mask, self._log_file, surroundings.listener, run_id=run.id)
        self.attempt: StoredAttempt | None = None
        """Goes into the next commit, with its verdict."""
        self.turn = threading.RLock()
        """Held by a thread of the agent's while it uses this."""
        self._agent: tuple[AgentSpec, Agent] | None = None
        self._owner = Owner(store, run, self.clock)
        self._committed_at = self._polled_at = self.clock.working_seconds()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_agent()
        self._log_file.close()

    @property
    def run(self) -> Run:
        return self.standing.run

    @cached_property
    def checkpoints(self) -> Checkpoints:
        checkpoints = checkpoints_of(self.store, self.standing)
        if checkpoints.missing:
            self.log.warning("checkpoints_limited", reason=checkpoints.missing)
        return checkpoints

    @cached_property
    def protection(self) -> Protection:
        return protection_of(self.store, self.standing)

    def agent(self) -> Agent:
        """The one that has the run now. Raises `SetupError` if it cannot work here."""
        spec = self.standing.agent
        if self._agent is None or self._agent[0] is not spec:
            self._close_agent()
            require_variables(self.goal, self.executor.env)
            self._agent = spec, (self.surroundings.make_agent or self._make_agent)(spec, self.goal)
        return self._agent[1]

    def _make_agent(self, spec: AgentSpec, goal: Goal) -> Agent:
        factory.check_setup(spec, goal, self.executor.env)
        return factory.make_agent(spec, goal, self.surroundings.connect)

    def _close_agent(self) -> None:
        if self._agent:
            self._agent[1].close()
        self._agent = None

    def commit(self, *, state: Mapping[str, Any] | None = None, **changes: Any) -> None:
        """Store `changes`, as `Owner.commit` takes them, with all that has changed in the standing."""
        at = self.clock.working_seconds()
        if self.attempt:
            changes |= {"attempt": self.attempt, "iterations": self.attempt.iteration}
        unsaved = self.standing.unsaved()
        if "tally" in unsaved:
            changes["trend"] = list(self.standing.tally.trend)
        self._owner.commit(state=unsaved | dict(state or {}), seconds_used=self._seconds(at), **changes)
        self.standing.saved()
        self.standing.run, self.attempt, self._committed_at, self._polled_at = self._owner.run, None, at, at

    def _seconds(self, at: float) -> float:
        run = self._owner.run
        return run.seconds_used + (at - self._committed_at if run.status is Status.RUNNING else 0)

    @property
    def totals(self) -> Totals:
        """Up to this moment, and with the attempt that is about to be committed."""
        iterations = self.attempt.iteration if self.attempt else self.run.iterations
        return Totals(iterations, self.run.tokens_used, self.run.cost_usd, self._seconds(self.clock.working_seconds()))

    def asked_to_stop(self) -> Status | None:
        """The status that a person or a signal wants the run left in. Cheap enough to poll."""
        with self.turn, suppress(UnavailableError):  # a child's timeout must fire while the database is away
            at = self.clock.working_seconds()
            if at - self._polled_at >= POLL_SECONDS:
                self._polled_at = at
                self._poll(at)
        return Status(self.run.requested) if self.run.requested else self.surroundings.stop()

    def _poll(self, at: float) -> None:
        self._owner.refresh()
        self.standing.run = self._owner.run
        if self.surroundings.daily_budget:
            self._owner.spent_today = spent_on(self.store, self.today)
        # Time that was never stored would be given back by a crash.
        if self.run.status is Status.RUNNING and at - self._committed_at >= (0.5 if self.run.time_budget else 10):
            self._owner.note_time(self._seconds(at))
            self.standing.run, self._committed_at = self._owner.run, at

    def check_caps(self, unstored: Spend = NOTHING) -> Decision:
        tokens, cost = self.run.tokens_used + unstored.tokens, self.run.cost_usd + unstored.cost_usd
        return check_caps(replace(self.totals, tokens=tokens, cost_usd=cost), self.breaker)

    @property
    def today(self) -> date:
        return self.clock.now().astimezone().date()

    def daily_budget_reached(self, *, fresh: bool = False) -> str | None:
        if not (budget := self.surroundings.daily_budget):
            return None
        if fresh or self._owner.spent_today is None:
            self._owner.spent_today = patiently(lambda: spent_on(self.store, self.today))
        return budget.reached(self._owner.spent_today)
