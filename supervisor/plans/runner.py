"""The engine's runner, with the steps that plans, races and their children add to it."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from supervisor.engine import branch_steps, events, outside, storage
from supervisor.engine.events import Event, Step
from supervisor.engine.open_run import POLL_SECONDS, OpenRun, Worker
from supervisor.engine.runner import Advanced, Runner
from supervisor.engine.state import RunState
from supervisor.engine.steps import STEPS
from supervisor.errors import BusyError, ConflictError, SupervisorError
from supervisor.ledger.breaker import Trigger
from supervisor.model.run import Run, Status
from supervisor.plans import landing, tending
from supervisor.process.lock import Lock
from supervisor.store import family, transitions
from supervisor.store.database import Store
from supervisor.store.liveness import holding


class PlanRunner(Runner):
    """Works any run. The children of a run that is the daemon's are queued for it, and others get a thread here."""

    def __init__(self, store: Store, worker: Worker) -> None:
        super().__init__(store, replace(worker, signalled=lambda: worker.signalled() or self._leaving))
        self._leaving: Status | None = None
        self._threads: list[threading.Thread] = []
        self._faults: list[BaseException] = []
        self._released = threading.Event()
        ours: dict[Step, Callable[[OpenRun], Event]] = {
            Step.TEND: partial(tending.tend, self),
            Step.STOP_TASKS: partial(tending.stop_tasks, self),
            Step.BRIEF: _brief,
            Step.INSPECT: _inspect,
            Step.COMMIT: landing.commit,
            Step.LAND: landing.land,
            Step.REBASE: landing.rebase,
            Step.REAPPLY: landing.reapply,
        }
        self.steps = STEPS | {step: branch_steps.stoppable(effect) for step, effect in ours.items()}

    def advance(self, run_id: str, lock: Lock | None = None) -> Advanced:
        run = super().advance(run_id, lock).run
        # A task that was answered just as its plan came to rest: whoever answered saw the plan still at work.
        if run.trigger == Trigger.TASKS_PARKED and _has_queued_child(self.store, run) and (lock or run.detached):
            state = storage.load(self.store, run)
            resumed = events.Resumed(None if run.detached else os.getpid(), state.path)
            with suppress(ConflictError):
                run = outside.apply(self.store, state, resumed).run
        return Advanced(run)

    def work(self, run_id: str, lock: Lock | None = None) -> Run:
        try:
            return super().work(run_id, lock)
        finally:
            if self._threads:  # no child outlives the call that works its plan
                self._leaving = Status.INTERRUPTED
                while self._threads:
                    self._threads.pop().join()
                self._leaving = None

    def release(self, run_id: str) -> None:
        super().release(run_id)
        self._released.set()

    # The plan's crew

    def start(self, child: RunState) -> None:
        self._hand_on(child.run, lambda: transitions.create(self.store, child.run, storage.changed_rows(child)))

    def go_on_with(self, child: RunState, parent: RunState) -> None:
        resumed = events.Resumed(None if parent.run.detached else os.getpid(), parent.path)
        try:
            run = replace(child.run, detached=parent.run.detached)
            self._hand_on(run, lambda: outside.apply(self.store, child, resumed))
        except (BusyError, ConflictError):  # a person or the daemon got there first
            self.wait()

    def wait(self) -> None:
        if self._faults:
            raise SupervisorError(f"A task could not be worked: {self._faults.pop()}")
        self._released.wait(POLL_SECONDS)
        self._released.clear()

    def _hand_on(self, run: Run, queue: Callable[[], object]) -> None:
        if run.detached:
            queue()
            self.worker.queued()
            return
        # The lock comes first, since a run that has a process and no lock is taken for an orphan.
        with ExitStack() as held:
            lock = held.enter_context(holding(self.store, run.workspace, run.id))
            queue()
            thread = threading.Thread(target=self._work_child, args=(run.id, lock, held.pop_all()), daemon=True)
        thread.start()
        self._threads.append(thread)

    def _work_child(self, run_id: str, lock: Lock, held: ExitStack) -> None:
        try:
            with held, suppress(ConflictError):
                super().work(run_id, lock)
        except BaseException as error:
            self._faults.append(error)


def _has_queued_child(store: Store, run: Run) -> bool:
    return any(child.status is Status.QUEUED for child in family.unfinished_children(store, run.id))


def _brief(opened: OpenRun) -> Event:
    opened.end_turn()  # others land while this task's agent works
    return STEPS[Step.BRIEF](opened)


def _inspect(opened: OpenRun) -> Event:
    if opened.state.checkpoints.start:
        landing.restore_plan_file(opened)
    return STEPS[Step.INSPECT](opened)
