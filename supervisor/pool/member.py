"""A daemon's part in a pool: Temporal's workers, the activity that they run, and the host's upkeep."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from structlog.typing import FilteringBoundLogger
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import FixedSizeSlotSupplier, PollerBehaviorSimpleMaximum, WorkerTuner
from temporalio.worker import Worker as TemporalWorker

from supervisor.api.pools import forget_pruned, require_shared_database
from supervisor.api.upkeep import prune_worktrees
from supervisor.engine.budget import DailyBudget, is_ready
from supervisor.engine.open_run import Worker
from supervisor.errors import SupervisorError
from supervisor.git.branches import require_identity
from supervisor.git.command import Git
from supervisor.model.clock import now
from supervisor.model.host import PoolHost
from supervisor.model.run import FOR_THE_DAEMON, Run, Status
from supervisor.model.spend import Spend
from supervisor.pool import temporal
from supervisor.pool.logs import SharedLog
from supervisor.pool.shift import Lease, Shift
from supervisor.pool.slots import Slots
from supervisor.pool.temporal import Temporal
from supervisor.pool.workflow import ADVANCE, RunWorkflow, ShiftEnd
from supervisor.process.masking import Masker
from supervisor.reports.log import make_logger
from supervisor.reports.log_reading import Event
from supervisor.reports.notifier import Notifier
from supervisor.store import daemons
from supervisor.store.database import Store
from supervisor.store.runs import get_run

T = TypeVar("T")

ROUND_SECONDS = 0.5
RETRY_SECONDS = 2
SWEEP_SECONDS = 300
DRAIN_SECONDS = 15
LONGEST_WAIT = 60
"""Seconds. A run that waits is looked at this often, since its budget may have been raised."""
POLL_SECONDS = 1
"""How often a run looks for a pause or a cancel. With many hosts, this is most of what the database does."""
_MANY = 1000


class Member:
    def __init__(
        self,
        store: Store,
        pool: str,
        slots: Slots,
        worker: Worker,
        own_budget: DailyBudget | None,
        log: FilteringBoundLogger,
    ) -> None:
        """`worker` is the daemon's own, which says when to stop. Raises if this machine cannot be a host."""
        require_shared_database(store)
        self.server = Temporal.from_environment()
        require_identity(Git.at(store.home, os.environ))
        temporal.forget_credentials()
        temporal.log_to(log)
        self.store = store
        self.pool = pool
        self.slots = slots
        self.log = log
        self._worker = worker
        self._own_budget = self._budget = own_budget or DailyBudget()
        self._shared_log = SharedLog(store)
        self._failing: set[str] = set()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Leave the block once the daemon has been told to stop."""
        thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="pool", daemon=True)
        thread.start()
        yield
        thread.join(DRAIN_SECONDS)
        with suppress(SupervisorError):
            self._shared_log.flush()
            self._note_host(up_for=0)

    def reached(self, spent: Spend) -> str | None:
        """The pool's daily budget, as last read."""
        return self._budget.reached(spent)

    # The activity

    @activity.defn(name=ADVANCE)
    async def advance(self, run_id: str) -> ShiftEnd:
        """It raises nothing, since an error's text would be kept by Temporal."""
        lease = Lease()
        try:
            return self._outcome(await lease.held_for(partial(self._advance, run_id, lease)))
        except _NoRoomError:
            return ShiftEnd()
        except Exception as error:
            self.log.warning("run_let_go", run_id=run_id, reason=str(error))
            return ShiftEnd(wait=RETRY_SECONDS)

    async def _advance(self, run_id: str, lease: Lease) -> Run | None:
        def signalled() -> Status | None:
            return Status.INTERRUPTED if lease.is_lost() else self._worker.signalled()

        if not (run := await _in_thread(partial(get_run, self.store, run_id))):
            return None
        if await _in_thread(partial(self._is_due, run)):
            worker = replace(
                self._worker, signalled=signalled, listener=self._listen, daily_budget=self, poll_seconds=POLL_SECONDS
            )
            log = make_logger(Masker.for_environment(os.environ), self._listen, run_id=run_id)
            shift = Shift(self.store, run_id, worker, log)
            run = await (_watched(shift, lease) if run.kind else self._in_a_slot(shift, lease))
        if run.status not in FOR_THE_DAEMON:
            await _in_thread(partial(self._tell_people, run))
        return run

    def _is_due(self, run: Run) -> bool:
        self._budget = DailyBudget(*daemons.lowest_daily_budget(self.store, self.pool))
        return run.detached and run.status in FOR_THE_DAEMON and is_ready(self.store, run, now(), self)

    async def _in_a_slot(self, shift: Shift, lease: Lease) -> Run:
        """A run waits for a slot only on its own host."""
        may_wait = activity.info().task_queue != temporal.runs_queue(self.pool)
        if not ((may_wait or self.slots.has_room) and await self.slots.take(shift.worker.signalled)):
            raise _NoRoomError
        try:
            return await _watched(shift, lease)
        finally:
            self.slots.give_back()

    def _tell_people(self, run: Run) -> None:
        """Before the workflow ends, so that if this host dies first another does it."""
        self._shared_log.flush()
        if not run.parent_id:
            daemons.adopt_notifications(self.store, run)
            Notifier(self.store, self.log).flush(run.id)

    def _outcome(self, run: Run | None) -> ShiftEnd:
        if not run:
            return ShiftEnd(is_live=False)
        is_leaving = self._worker.signalled() or run.status is Status.INTERRUPTED
        until = run.waiting_until if run.status is Status.WAITING else None
        return ShiftEnd(
            is_live=run.detached and run.status in FOR_THE_DAEMON,
            host_queue=None if is_leaving else temporal.host_queue(self.pool, run.host),
            wait=min(LONGEST_WAIT, max(0, (until - now()).total_seconds())) if until else 0,
        )

    def _listen(self, event: Event) -> None:
        self._shared_log(event)
        if self._worker.listener:
            self._worker.listener(event)

    # Temporal's workers, and the upkeep beside them

    async def _serve(self) -> None:
        upkeep = [
            asyncio.create_task(self._every(ROUND_SECONDS, "log", lambda: _in_thread(self._shared_log.flush))),
            asyncio.create_task(self._every(SWEEP_SECONDS, "sweep", lambda: _in_thread(self._sweep))),
        ]
        await self._every(RETRY_SECONDS, "temporal", self._serve_connected)
        for task in upkeep:
            task.cancel()

    async def _serve_connected(self) -> None:
        """The SDK connects again by itself after an outage. This returns at a stop, and raises at a refusal."""
        client = await self.server.connect()
        await self._beat(client)
        self.log.info("pool_joined", pool=self.pool, host=self.store.host, temporal=self.server.address)
        workers = self._workers(client)
        running = [asyncio.create_task(worker.run()) for worker in workers]
        upkeep = [
            asyncio.create_task(self._every(self.server.timeout / 4, "heartbeat", lambda: self._beat(client))),
            asyncio.create_task(self._every(ROUND_SECONDS, "announcing", lambda: self._announce(client))),
        ]
        while not (self._worker.signalled() or any(task.done() for task in running)):
            await asyncio.sleep(0.1)
        for task in upkeep:
            task.cancel()
        await asyncio.gather(
            *(worker.shutdown() for worker, task in zip(workers, running, strict=True) if not task.done())
        )
        await asyncio.gather(*running)

    def _workers(self, client: Client) -> list[TemporalWorker]:
        def worker(queue: str | None, **options: Any) -> TemporalWorker:
            return TemporalWorker(
                client,
                task_queue=queue or "",
                identity=self.store.host,
                activities=[self.advance],
                activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
                graceful_shutdown_timeout=timedelta(seconds=DRAIN_SECONDS),
                **options,
            )

        few = FixedSizeSlotSupplier(10)
        new_runs = worker(
            temporal.runs_queue(self.pool),
            tuner=WorkerTuner.create_composite(
                activity_supplier=self.slots, workflow_supplier=few, local_activity_supplier=few, nexus_supplier=few
            ),
            workflows=[RunWorkflow],
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
            # No host keeps a workflow between its steps, so none is waited for when it has died. A history is short.
            max_cached_workflows=0,
            disable_eager_activity_execution=True,
        )
        others = (temporal.plans_queue(self.pool), temporal.host_queue(self.pool, self.store.host))
        return [new_runs, *(worker(queue, max_concurrent_activities=_MANY) for queue in others)]

    async def _every(self, seconds: float, name: str, action: Callable[[], Awaitable[object]]) -> None:
        """Until the daemon stops. A failure is logged once, and so is the recovery."""
        while not self._worker.signalled():
            try:
                await action()
            except Exception as error:
                if name not in self._failing:
                    self.log.error("pool_failed", part=name, reason=str(error))
                self._failing.add(name)
            else:
                if name in self._failing:
                    self.log.info("pool_recovered", part=name)
                self._failing.discard(name)
            await asyncio.sleep(0 if self._worker.signalled() else seconds)

    async def _beat(self, client: Client) -> None:
        """A host is up only while it reaches both Temporal and the database."""
        await temporal.ping(client)
        await _in_thread(lambda: self._note_host(up_for=self.server.timeout))

    def _note_host(self, up_for: float) -> None:
        host = PoolHost(
            name=self.store.host,
            pool=self.pool,
            slots=self.slots.limit,
            daily_tokens=self._own_budget.tokens,
            daily_cost_usd=self._own_budget.cost_usd,
            seen_at=now(),
            up_until=now() + timedelta(seconds=up_for),
        )
        daemons.note_host(self.store, host)
        self._budget = DailyBudget(*daemons.lowest_daily_budget(self.store, self.pool))

    async def _announce(self, client: Client) -> None:
        """A run is submitted by storing it, and the hosts tell Temporal. So no crash falls between the two."""
        for run in await _in_thread(partial(daemons.unannounced, self.store, self.pool)):
            marked = replace(run, announced_at=now())
            if await _in_thread(partial(daemons.mark_announced, self.store, run, marked.announced_at)):
                try:
                    await temporal.announce(client, run, self.server.timeout)
                except temporal.FAULTS:
                    await _in_thread(partial(daemons.mark_announced, self.store, marked, run.announced_at))
                    raise

    def _sweep(self) -> None:
        """A run that has ended on another host, or was cancelled from one, leaves its worktree here."""
        prune_worktrees(self.store)
        forget_pruned(self.store)


class _NoRoomError(Exception):
    pass


async def _watched(shift: Shift, lease: Lease) -> Run:
    """Ends the run's commands as soon as the lease is lost."""
    working = asyncio.ensure_future(_in_thread(shift.work))
    while not (working.done() or lease.is_lost()):
        await asyncio.wait([working], timeout=0.1)
    if not working.done():
        shift.log.warning("lease_lost", reason="Temporal may give the run to another host, so it stops here.")
        shift.end_commands()
    return await working


async def _in_thread(action: Callable[[], T]) -> T:
    """In one of its own, which keeps no other waiting and does not hold up the daemon's exit."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(action())
        except Exception as error:
            result.set_exception(error)
        except BaseException as error:  # such as a `sys.exit` in somebody's conversation manager
            result.set_exception(RuntimeError(repr(error)))

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
