"""Works runs: asks the machine what is next, does it, and tells the machine what came of it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto

from supervisor.engine import events, storage
from supervisor.engine.catching_up import note_crashed_runs
from supervisor.engine.open_run import POLL_SECONDS, OpenRun, Worker
from supervisor.engine.steps import STEPS, perform
from supervisor.errors import ConflictError, DamagedStateError
from supervisor.ledger.breaker import Trigger
from supervisor.model.run import FOR_THE_DAEMON, Escalation, Run, Status
from supervisor.process.lock import Lock
from supervisor.reports import page, state_file
from supervisor.reports.notifications import Audience
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.liveness import holding
from supervisor.store.runs import find_run


class Next(Enum):
    GO_ON = auto()
    WAIT = auto()
    ENDED = auto()
    """Until a person resumes it, if they can."""


@dataclass(frozen=True)
class Advanced:
    run: Run

    @property
    def next(self) -> Next:
        return {Status.RUNNING: Next.GO_ON, Status.WAITING: Next.WAIT}.get(self.run.status, Next.ENDED)

    @property
    def until(self) -> datetime | None:
        return self.run.waiting_until if self.next is Next.WAIT else None


class Runner:
    """A run stays open, with its lock and its agent, while it is ours. Threads may share one runner."""

    def __init__(self, store: Store, worker: Worker) -> None:
        self.store = store
        self.worker = worker
        self.steps = STEPS
        self._open: dict[str, tuple[OpenRun, ExitStack]] = {}

    def advance(self, run_id: str, lock: Lock | None = None) -> Advanced:
        """Work one iteration, from wherever the run is. It takes the workspace's lock, unless the caller has it."""
        try:
            opened = self._open[run_id][0] if run_id in self._open else self._claim(run_id, lock)
        except DamagedStateError as error:
            return Advanced(escalate_damaged(self.store, error))
        try:
            if opened.state.run.pid:
                self._follow(opened, events.Continued())
        except BaseException:
            self.release(run_id)
            raise
        if not opened.state.run.pid:
            self.release(run_id)
        return Advanced(opened.state.run)

    def work(self, run_id: str, lock: Lock | None = None) -> Run:
        """Advance the run until it comes to rest. The daemon's run also returns when it waits, to give up its slot."""
        try:
            while (advanced := self.advance(run_id, lock)).run.pid:
                if advanced.until:
                    _sleep_until(self._open[run_id][0], advanced.until)
            return advanced.run
        finally:
            self.release(run_id)

    def release(self, run_id: str) -> None:
        if held := self._open.pop(run_id, None):
            held[1].close()

    def close_if_met(self, run: Run, lock: Lock) -> bool:
        """Check an escalated run's workspace, and end the run if it passes."""
        with self._opened(transitions.change(self.store, run, run), lock) as opened:
            if opened.state.checkpoints.left:
                opened.apply(STEPS[events.Step.CATCH_UP](opened))
            step = opened.apply(events.Revisited())
            while step:
                step = opened.apply(STEPS[step](opened))
            return opened.state.run.status is Status.SUCCEEDED

    def _follow(self, opened: OpenRun, event: events.Event) -> None:
        step = opened.apply(event)
        while step:
            step = opened.apply(perform(self.steps[step], opened))

    def _claim(self, run_id: str, lock: Lock | None) -> OpenRun:
        with ExitStack() as held:
            lock = lock or held.enter_context(holding(self.store, find_run(self.store, run_id).workspace, run_id))
            run = find_run(self.store, run_id)
            elsewhere = run.pool and not (self.worker.replica and run.host == self.store.host)
            if run.status not in FOR_THE_DAEMON or (run.pid and run.pid != os.getpid()) or elsewhere:
                raise ConflictError(f"Run {run.id} is {run.status}, and is not ours to work.")
            note_crashed_runs(self.store, run)
            opened = held.enter_context(self._opened(transitions.claim(self.store, run), lock))
            opened.log.info("run_started", workspace=run.workspace, agent=run.agent)
            state_file.remove_leftovers(opened.goal.state_file)
            self._follow(opened, events.Claimed())
            self._open[run_id] = opened, held.pop_all()
        return opened

    @contextmanager
    def _opened(self, run: Run, lock: Lock) -> Iterator[OpenRun]:
        with closing(OpenRun(self.store, storage.load(self.store, run), lock, self.worker)) as opened:
            yield opened


def escalate_damaged(store: Store, error: DamagedStateError) -> Run:
    """The machine has no state to work on, and the run must still reach the inbox."""
    run = replace(error.run.at_rest(Status.ESCALATED), trigger=Trigger.ENVIRONMENT)
    escalation = Escalation(
        run_id=run.id,
        iteration=run.iterations,
        trigger=Trigger.ENVIRONMENT,
        reason=str(error),
        summary=page.damaged_page(run, str(error)),
        command=f"supervisor runs cancel {run.id}",
    )
    told = Audience(store).of_escalation(run, escalation)
    return transitions.change(store, error.run, run, escalation=escalation, notifications=told)


def _sleep_until(opened: OpenRun, until: datetime) -> None:
    while not opened.stop_wanted() and (left := (until - opened.clock.now()).total_seconds()) > 0:
        opened.clock.sleep(min(left, POLL_SECONDS))
