"""The engine's runner, with the steps that plans, races and their children add to it."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from supervisor.engine import answers, at_rest, storage
from supervisor.engine.driver import Step, Transition
from supervisor.engine.judging import judge_work
from supervisor.engine.open_run import POLL_SECONDS, OpenRun, Worker
from supervisor.engine.runner import Runner
from supervisor.engine.state import Advancing, Briefing, Checking, Dispatching, Judging, JudgingTip, RunState
from supervisor.engine.steps import StepFunction
from supervisor.errors import BusyError, ConflictError, SupervisorError
from supervisor.ledger.breaker import Trigger
from supervisor.model.run import Run, Status
from supervisor.plans import branch, dropping, machine, steps
from supervisor.process.lock import Lock
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.liveness import holding


def _work_on_a_conflict(work: StepFunction, opened: OpenRun) -> Transition | None:
    decided = work(opened)
    opened.apply(answers.heeded)
    return decided


class PlanRunner(Runner):
    """Works any run. The children of a run that is the daemon's are queued for it, and others get a thread here."""

    def __init__(self, store: Store, worker: Worker) -> None:
        super().__init__(store, replace(worker, signalled=lambda: worker.signalled() or self._leaving))
        self._leaving: Status | None = None
        self._threads: list[threading.Thread] = []
        self._faults: list[BaseException] = []
        self._released = threading.Event()

    def step_for(self, state: RunState, step: Step) -> StepFunction:
        if step is Step.STOP_TASKS:
            return partial(steps.stop_tasks, self)
        ours: dict[type, StepFunction] = dict.fromkeys((Checking, Judging), partial(judge_work, tick=branch.with_tick))
        if answers.has_words_on_a_conflict(state):
            ours[Briefing] = partial(_work_on_a_conflict, super().step_for(state, step))
        if state.has_tasks:
            ours = {
                Checking: steps.open_plan,
                Dispatching: self._dispatch,
                Advancing: branch.advance,
                JudgingTip: steps.judge_tip,
            }
        return (step is Step.PHASE and ours.get(type(state.phase))) or super().step_for(state, step)

    def _dispatch(self, opened: OpenRun) -> Transition | None:
        dropping.serve(opened)
        return steps.dispatch(self, opened)

    def is_wanted(self, opened: OpenRun) -> bool:
        return bool(dropping.request_to(opened))

    def work(self, run_id: str, lock: Lock | None = None) -> Run:
        try:
            run = self._work_one(run_id, lock)
            # A task that was answered just as its plan came to rest: whoever answered saw the plan still at work.
            while run.trigger == Trigger.TASKS_PARKED and (lock or run.detached):
                if not machine.has_answered_task((state := storage.load(self.store, run)).tasks):
                    break
                answer = answers.Resumed(None if run.detached else os.getpid(), state.path)
                run = at_rest.apply(self.store, state, answers.resumed, answer).run
                run = run if run.detached else self._work_one(run_id, lock)
            return run
        finally:
            if self._threads:  # no child outlives the call that works its plan
                self._leaving = Status.INTERRUPTED
                while self._threads:
                    self._threads.pop().join()
                self._leaving = None

    def _work_one(self, run_id: str, lock: Lock | None) -> Run:
        try:
            return super().work(run_id, lock)
        finally:
            self._released.set()

    # The plan's crew

    def start(self, child: RunState) -> None:
        self._hand_on(child.run, lambda: transitions.create(self.store, child.run, storage.changed_rows(child)))

    def go_on_with(self, child: RunState, parent: RunState) -> None:
        answer = answers.Resumed(None if parent.run.detached else os.getpid(), parent.path)
        try:
            run = replace(child.run, detached=parent.run.detached)
            self._hand_on(run, lambda: at_rest.apply(self.store, child, answers.resumed, answer))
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
                self._work_one(run_id, lock)
        except BaseException as error:
            self._faults.append(error)
