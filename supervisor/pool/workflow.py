"""The workflow that each of a pool's runs has while it is live. It knows the run only by its id.

A daemon of a later version must replay the histories in tests/pool/histories, so put any change of what it asks of
Temporal behind `workflow.patched`.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

ADVANCE = "advance"
SHIFTS_IN_A_HISTORY = 50
_NO_LIMIT = timedelta(days=3650)


@dataclass(frozen=True)
class Order:
    run_id: str
    queue: str
    """The one that all the pool's hosts take from."""
    timeout: float
    """Seconds of silence after which a host counts as gone."""
    host_queue: str | None = None
    """That of the host which has the run's files."""


@dataclass(frozen=True)
class ShiftEnd:
    """Of one shift: a host has advanced the run for as long as it could."""

    is_live: bool = True
    host_queue: str | None = None
    wait: float = 0
    """Seconds until the next."""


@workflow.defn(name="run", sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        """The run has been queued again."""
        self._woken = True

    @workflow.run
    async def run(self, order: Order) -> None:
        for _ in range(SHIFTS_IN_A_HISTORY):
            self._woken = False
            outcome = await _shift(order)
            if not (outcome.is_live or self._woken):
                return
            order = replace(order, host_queue=outcome.host_queue)
            if outcome.wait:
                with suppress(asyncio.TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=outcome.wait)
        workflow.continue_as_new(order)


async def _shift(order: Order) -> ShiftEnd:
    """On the run's own host. If that is silent, before the shift or during it, the next goes to any host."""
    timeout = timedelta(seconds=order.timeout)
    try:
        outcome: ShiftEnd = await workflow.execute_activity(
            ADVANCE,
            order.run_id,
            result_type=ShiftEnd,
            task_queue=order.host_queue or order.queue,
            schedule_to_start_timeout=timeout if order.host_queue else None,
            start_to_close_timeout=_NO_LIMIT,
            heartbeat_timeout=timeout,
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
    except ActivityError:
        return ShiftEnd(wait=1)
    return outcome
