"""One host's shift on a run: it takes the run over, and advances it until it waits, rests or is lost."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TypeVar

from structlog.typing import FilteringBoundLogger
from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.service import RPCError, RPCStatusCode

from supervisor.engine import answers, at_rest, driver, storage
from supervisor.engine.open_run import Worker
from supervisor.engine.replicating import placed_here, pool_remote, replica_of
from supervisor.engine.runner import escalate_damaged
from supervisor.engine.state import RunState, with_trees
from supervisor.engine.stopping import stop
from supervisor.errors import BusyError, ConflictError, DamagedStateError, SupervisorError, UnavailableError
from supervisor.git.replica import Replica
from supervisor.model.run import FOR_THE_DAEMON, Run, Status
from supervisor.plans.runner import PlanRunner
from supervisor.process.lock import Lock
from supervisor.store import transitions
from supervisor.store.database import Store, patiently
from supervisor.store.liveness import holding, orphaned
from supervisor.store.runs import find_run

T = TypeVar("T")

REMOTE_PATIENCE = 900
"""Seconds for which a run waits for a remote that is out of reach, before a person is asked."""


@dataclass
class Shift:
    store: Store
    run_id: str
    worker: Worker
    """It is signalled once this host's lease on the run is lost."""
    log: FilteringBoundLogger
    _lock: Lock | None = None

    def work(self) -> Run:
        """Raises only what another shift may mend. Anything else reaches the inbox."""
        try:
            return patiently(self._work, self.worker.signalled)
        except (BusyError, ConflictError, UnavailableError):
            raise
        except DamagedStateError as error:
            return escalate_damaged(self.store, error)
        except (SupervisorError, OSError) as error:
            return self._give_up(str(error))
        except Exception as error:
            self.log.exception("fault")
            return self._give_up(f"Supervisor met a fault: {error!r}. The trace is in the run's log.")

    def end_commands(self) -> None:
        """From another thread, since the run's own may be waiting for a database that it is cut off from."""
        if self._lock:
            self._lock.revoke()

    def _work(self) -> Run:
        state = placed_here(self.store, storage.load(self.store, find_run(self.store, self.run_id)))
        with holding(self.store, state.run.workspace, self.run_id) as self._lock:
            replica = self._replica_of(state)
            run = self._take_over(replica)
            if run.status not in FOR_THE_DAEMON:
                return run
            self._place(storage.load(self.store, run), replica)
            return PlanRunner(self.store, replace(self.worker, replica=replica)).work(run.id, self._lock)

    def _replica_of(self, state: RunState) -> Replica:
        remote = pool_remote(self.store, state, self._lock)
        patient = replace(remote, patience=REMOTE_PATIENCE, stopping=self.worker.signalled, on_wait=self._waiting)
        return replica_of(self.store, self.run_id, patient)

    def _waiting(self, reason: str) -> None:
        self.log.warning("waiting_for_remote", reason=reason)

    def _take_over(self, replica: Replica) -> Run:
        """Shut the last owner out of the database, and then out of the remote.

        Both are conditional on what was read while the lease held, so a host that wakes in here harms no later owner.
        """
        replica.fetch()
        run = self._while_ours()
        if run.status in FOR_THE_DAEMON:
            run = orphaned(self.store, run) if run.pid else transitions.change(self.store, run, run)
            replica.fence()
        return run

    def _place(self, stored: RunState, replica: Replica) -> None:
        """The run is said to be here only once its files are."""
        state = placed_here(self.store, stored)
        if stored.run.host != self.store.host and stored.branch:
            files = replica.unpack(stored.branch.base)
            if files and not stored.trees.base:
                stored = at_rest.apply(self.store, stored, driver.noted, with_trees(stored, latest=files))
            self.log.info("run_placed", host=self.store.host, was=stored.run.host)
        at_rest.apply(
            self.store, stored, answers.placed, self.store.host, state.run.workspace, state.branch, state.path
        )

    def _give_up(self, reason: str) -> Run:
        """From what is stored, since what the last step did may never have reached the remote."""
        run = self._while_ours()
        if run.status not in FOR_THE_DAEMON:
            return run
        if run.requested:
            return stop(self.store, orphaned(self.store, run), Status(run.requested))
        state = storage.load(self.store, run)
        reason = f"On {self.store.host}: {reason}"
        return at_rest.apply(self.store, state, driver.failed, reason, state.trees.left).run

    def _while_ours(self) -> Run:
        run = find_run(self.store, self.run_id)
        if self.worker.signalled():
            raise ConflictError(f"This host has let go of run {run.id}.")
        return run


TRUSTED_SHARE = 0.7
"""Of Temporal's timeout. The rest is for ending the agent, before another host may start one."""
RENEWALS = 10
"""In each timeout."""


class Lease:
    """Made in an activity. The SDK's own heartbeat never says whether it arrived, so this sends one that does."""

    def __init__(self) -> None:
        info = activity.info()
        assert info.heartbeat_timeout
        self._timeout = info.heartbeat_timeout.total_seconds()
        self._handle = activity.client().get_async_activity_handle(task_token=info.task_token)
        self._until = 0.0
        self._lost = False

    def is_lost(self) -> bool:
        """For good, once it is. By the time of day, since the monotonic clock stands still in a suspended machine."""
        self._lost |= time.time() > self._until
        return self._lost

    async def held_for(self, work: Callable[[], Awaitable[T]]) -> T:
        """The SDK may cancel the activity at any moment, even in the first renewal. `work` must still wind down."""
        holding = asyncio.create_task(self._hold(work))
        while not holding.done():
            try:
                await asyncio.wait([holding])
            except asyncio.CancelledError:
                self._lost = True
        return holding.result()

    async def _hold(self, work: Callable[[], Awaitable[T]]) -> T:
        await self._renew()
        keeping = asyncio.create_task(self._keep())
        try:
            return await work()
        finally:
            keeping.cancel()

    async def _renew(self) -> None:
        sent = time.time()
        activity.heartbeat()  # or the SDK would time the activity out by itself
        try:
            await self._handle.heartbeat(rpc_timeout=timedelta(seconds=self._timeout / 4))
        except AsyncActivityCancelledError:
            self._lost = True
        except RPCError as error:
            self._lost |= error.status is RPCStatusCode.NOT_FOUND
        else:
            self._until = sent + TRUSTED_SHARE * self._timeout

    async def _keep(self) -> None:
        while not self.is_lost():
            await asyncio.sleep(self._timeout / RENEWALS)
            await self._renew()
