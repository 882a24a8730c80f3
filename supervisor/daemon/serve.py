"""The daemon's loop: it gives each run and each tick a thread, and does nothing slow itself."""

import os
import resource
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

from supervisor.api import Supervisor, following, polling
from supervisor.api.schedules import tick
from supervisor.daemon import systemd
from supervisor.engine.budget import DailyBudget, is_ready
from supervisor.engine.open_run import Worker
from supervisor.engine.stopping import settle_orphans
from supervisor.errors import BusyError, ConflictError, SupervisorError, require_extra
from supervisor.model.run import SUSPECT_CRASHES, Run, Status
from supervisor.planner.steps import PlannerRunner
from supervisor.process.lock import Lock
from supervisor.process.masking import Masker
from supervisor.reports.by_telegram import telegram_settings
from supervisor.reports.log import Listener, make_logger
from supervisor.reports.log_reading import TRANSCRIPT, Event
from supervisor.reports.notifier import Notifier
from supervisor.store.daemons import HEARTBEAT, anything_to_do, beat, daemon_lock_path
from supervisor.store.following import followed_runs
from supervisor.store.liveness import holding
from supervisor.store.runs import daemon_runs
from supervisor.store.schedules import StoredSchedule, list_schedules

if TYPE_CHECKING:
    from supervisor.pool.member import Member

ROUND_SECONDS = 0.4
DRAIN_SECONDS = 15
RETRY_SECONDS = 5
FILES_FOR_A_RUN = 64
"""Enough for its parallel calls, each with its pipes, and its MCP servers."""


class Daemon:
    def __init__(
        self,
        supervisor: Supervisor,
        *,
        max_runs: int,
        daily_budget: DailyBudget | None = None,
        listener: Listener | None = None,
        pool: str | None = None,
    ) -> None:
        self.supervisor = supervisor
        self.store = supervisor.store
        self.max_runs = max_runs
        self.log = make_logger(Masker.for_environment(os.environ), listener)
        self.notifier = Notifier(self.store, self.log)
        self.worker = Worker(
            signalled=lambda: Status.INTERRUPTED if self._stopping else None,
            listener=listener and _without_transcript(listener),
            daily_budget=daily_budget,
            clock=supervisor.clock,
            queued=lambda: self._wake.set(),
        )
        self._runner = PlannerRunner(self.store, self.worker)
        self._poller = polling.Poller(self.store, self.worker)
        self._next_look = 0.0
        self._stopping = False
        self._wake = threading.Event()
        self._tasks: dict[str, threading.Thread] = {}
        self._parents: set[str] = set()
        """Plans and races take no slot, or their children might never get one. Nor does a look at a forge."""
        self._not_before: dict[str, float] = {}
        self._held_back: set[str] = set()
        self._next_beat = 0.0
        self._storage_error: str | None = None
        self._member = self._join(pool, daily_budget) if pool else None

    def stop(self) -> None:
        """Safe in a signal handler, which is why it takes no lock."""
        self._stopping = True

    def serve(self, on_ready: Callable[[], None] = lambda: None) -> None:
        if not (lock := Lock.acquire(daemon_lock_path(self.store), wait=1)):
            raise SupervisorError(f"A daemon is already running on {self.store.home}. One is enough: see --max-runs.")
        with lock, self._hearing_chat(), self._member.serving() if self._member else nullcontext():
            _allow_open_files(FILES_FOR_A_RUN * self.max_runs)
            self._beat()
            on_ready()
            systemd.notify("READY=1")
            self.log.info("daemon_started", pid=os.getpid(), max_runs=self.max_runs, database=self.store.backend.name)
            watchdog = systemd.watchdog_interval()
            while not self._stopping:
                self._round()
                if watchdog:
                    systemd.notify("WATCHDOG=1")
                self._wake.wait(min(ROUND_SECONDS, watchdog or ROUND_SECONDS))
                self._wake.clear()
            self._drain()

    def _join(self, pool: str, budget: DailyBudget | None) -> "Member":
        require_extra("temporalio", "temporal", "A pool's host")
        from supervisor.pool.member import Member
        from supervisor.pool.slots import Slots

        return Member(self.store, pool, Slots(self.max_runs, self._slots_in_use), self.worker, budget, self.log)

    def _slots_in_use(self) -> int:
        """By this host's own runs and ticks."""
        return len(self._tasks.keys() - self._parents)

    def _hearing_chat(self) -> AbstractContextManager[None]:
        if not (settings := telegram_settings()):
            return nullcontext()
        from supervisor.daemon.telegram import TelegramListener

        return TelegramListener(self.supervisor, settings, self.log).listening()

    def _round(self) -> None:
        self._tasks = {key: task for key, task in self._tasks.items() if task.is_alive()}
        try:
            self._beat()
            self._follow()
            if anything_to_do(self.store, self.worker.clock.now()):
                self._take_runs()
                self._fire_schedules()
                self.notifier.send_due()
        except (SupervisorError, OSError) as error:
            if str(error) != self._storage_error:
                self.log.error("storage_failed", reason=str(error))
            self._storage_error = str(error)
        else:
            if self._storage_error:
                self.log.info("storage_recovered")
            self._storage_error = None

    def _beat(self) -> None:
        if time.monotonic() >= self._next_beat:
            beat(self.store, os.environ)
            self._next_beat = time.monotonic() + HEARTBEAT.total_seconds()

    def _follow(self) -> None:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + polling.INTERVAL.total_seconds()
            for project in {run.project for run in followed_runs(self.store)}:
                self._parents.add(project)
                if self._has_slot_for(project):
                    self._spawn(project, partial(following.look, self._poller, project))

    def _take_runs(self) -> None:
        runs = daemon_runs(self.store, self._tasks)
        if any(run.pid and run.id not in self._tasks for run in runs):
            settle_orphans(self.store)
            runs = daemon_runs(self.store, self._tasks)
        now = self.worker.clock.now()
        # After repeated crashes such runs go one at a time, so that only the cause gathers more.
        suspects = {run.id for run in runs if run.crashes >= SUSPECT_CRASHES and not run.has_children}
        # Work that has begun goes ahead of work that has not.
        for run in sorted(runs, key=lambda run: (run.status is Status.QUEUED, run.crashes, run.created_at)):
            if run.has_children:
                self._parents.add(run.id)
            if (
                run.pid
                or not self._has_slot_for(run.id)
                or not is_ready(self.store, run, now, self.worker.daily_budget)
            ):
                continue
            if run.id in suspects and (ahead := suspects & self._tasks.keys()):
                self._hold_back(run, min(ahead))
            else:
                self._take(run)

    def _hold_back(self, run: Run, ahead: str) -> None:
        if run.id not in self._held_back:
            self._held_back.add(run.id)
            reason = f"It and run {ahead} were both at work in the last {SUSPECT_CRASHES} crashes, so they take turns."
            self.log.warning("run_held_back", run_id=run.id, reason=reason)

    def _take(self, run: Run) -> None:
        hold = ExitStack()
        try:
            lock = hold.enter_context(holding(self.store, run.workspace, run.id, wait=0))
        except BusyError:
            return

        def work() -> None:
            with hold:
                self._runner.work(run.id, lock)

        self._spawn(run.id, work)

    def _fire_schedules(self) -> None:
        for due in list_schedules(self.store, due_by=self.worker.clock.now()):
            if due.label:
                self._parents.add(due.id)
            if self._has_slot_for(due.id):
                self._spawn(due.id, partial(self._tick, due))

    def _tick(self, due: StoredSchedule) -> None:
        if result := tick(self._poller, due):
            if not (due.label and result == due.last_result):  # a standing goal's come every minute
                self.log.info("tick", goal_file=due.goal_file, result=result)
        else:
            self._back_off(due.id)

    def _has_slot_for(self, key: str) -> bool:
        rested = self._not_before.get(key, 0) <= time.monotonic()
        pooled = self._member.slots.taken if self._member else 0
        has_room = key in self._parents or self._slots_in_use() + pooled < self.max_runs
        return rested and key not in self._tasks and has_room

    def _back_off(self, key: str) -> None:
        self._not_before[key] = time.monotonic() + RETRY_SECONDS

    def _spawn(self, key: str, action: Callable[[], object]) -> None:
        def contained() -> None:
            try:
                action()
            except ConflictError as error:
                self.log.info("task_overtaken", task=key, reason=str(error))
            except BaseException:  # even a `sys.exit` in somebody's conversation manager harms no other run
                self.log.exception("task_failed", task=key)
                self._back_off(key)
            self._wake.set()

        self._tasks[key] = threading.Thread(target=contained, name=key, daemon=True)
        self._tasks[key].start()

    def _drain(self) -> None:
        """Each run sees the stop, ends its children and is left interrupted. What is still going dies with us."""
        systemd.notify("STOPPING=1")
        deadline = time.monotonic() + DRAIN_SECONDS
        for task in self._tasks.values():
            task.join(max(0, deadline - time.monotonic()))
        self.notifier.join(min(deadline, time.monotonic() + 2))
        self.log.info("daemon_stopped")


def _allow_open_files(count: int) -> None:
    """No further than that, because agents inherit the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        with suppress(ValueError, OSError):  # macOS has a ceiling below its hard limit
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (count if hard == resource.RLIM_INFINITY else min(count, hard), hard)
            )


def _without_transcript(listener: Listener) -> Listener:
    """That is in each run's own log."""

    def listen(event: Event) -> None:
        if event["event"] not in TRANSCRIPT:
            listener(event)

    return listen
