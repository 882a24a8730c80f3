"""Works runs: asks the driver what is next, and does it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import datetime

from supervisor.engine import answers, driver, loop, steps, storage
from supervisor.engine.driver import Step
from supervisor.engine.judging import examine
from supervisor.engine.open_run import POLL_SECONDS, OpenRun, Worker
from supervisor.engine.recovery import finish_swap, note_crashed_runs, with_a_worktree, with_others_changes
from supervisor.engine.state import RunState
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


class Runner:
    """Threads may share one."""

    def __init__(self, store: Store, worker: Worker) -> None:
        self.store = store
        self.worker = worker

    def work(self, run_id: str, lock: Lock | None = None) -> Run:
        """Until the run comes to rest. The daemon's run also returns when it waits, to give up its slot.

        It takes the workspace's lock, unless the caller has it.
        """
        try:
            with self._claimed(run_id, lock) as opened:
                decided = steps.perform(_take_up, opened) if opened.state.run.pid else None
                while opened.state.run.pid:
                    if opened.state.run.status is Status.WAITING:
                        self._sleep_until(opened, opened.state.run.waiting_until)
                    step = (decided and decided.next) or opened.apply(driver.next_step).next
                    decided = steps.perform(self.step_for(opened.state, step), opened) if step else None
                return opened.state.run
        except DamagedStateError as error:
            return escalate_damaged(self.store, error)

    def step_for(self, state: RunState, step: Step) -> steps.StepFunction:
        return steps.wrap_up if step is Step.WRAP_UP else steps.STEPS[type(state.phase)]

    def is_wanted(self, opened: OpenRun) -> bool:
        """Whether a person has asked something of the run that should not wait with it."""
        return False

    def _sleep_until(self, opened: OpenRun, until: datetime | None) -> None:
        while until and not opened.stop_wanted() and (left := (until - opened.clock.now()).total_seconds()) > 0:
            opened.clock.sleep(min(left, POLL_SECONDS))
            if self.is_wanted(opened):
                return

    def opened_at_rest(self, run: Run, lock: Lock) -> AbstractContextManager[OpenRun]:
        """As its owner, with its status as it is."""
        return self._opened(transitions.change(self.store, run, run), lock)

    def close_if_met(self, run: Run, lock: Lock) -> bool:
        """Check an escalated run's workspace, and end the run if it passes."""
        with self.opened_at_rest(run, lock) as opened:
            _recover(opened)
            opened.apply(driver.noted, answers.expecting_edits(opened.state))
            opened.apply(loop.revisited, examine(opened))
            return opened.state.run.status is Status.SUCCEEDED

    @contextmanager
    def _claimed(self, run_id: str, lock: Lock | None) -> Iterator[OpenRun]:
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
            opened.apply(driver.claimed)
            yield opened

    @contextmanager
    def _opened(self, run: Run, lock: Lock) -> Iterator[OpenRun]:
        with closing(OpenRun(self.store, storage.load(self.store, run), lock, self.worker)) as opened:
            yield opened


def _take_up(opened: OpenRun) -> None:
    opened.apply(driver.noted, with_a_worktree(opened.place, opened.state))
    _recover(opened)


def _recover(opened: OpenRun) -> None:
    opened.apply(driver.noted, with_others_changes(opened.place, finish_swap(opened.place, opened.state)))


def escalate_damaged(store: Store, error: DamagedStateError) -> Run:
    """The machines have no state to work on, and the run must still reach the inbox."""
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
