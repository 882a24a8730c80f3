"""Whether Temporal still counts this host as the one that works a run."""

import asyncio
import time
from datetime import timedelta

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.service import RPCError, RPCStatusCode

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

    def give_up(self) -> None:
        self._lost = True

    async def renew(self) -> None:
        sent = time.time()
        activity.heartbeat()  # or the SDK would time the activity out by itself
        try:
            await self._handle.heartbeat(rpc_timeout=timedelta(seconds=self._timeout / 4))
        except AsyncActivityCancelledError:
            self.give_up()
        except RPCError as error:
            self._lost |= error.status is RPCStatusCode.NOT_FOUND
        else:
            self._until = sent + TRUSTED_SHARE * self._timeout

    async def keep(self) -> None:
        while not self.is_lost():
            await asyncio.sleep(self._timeout / RENEWALS)
            await self.renew()
