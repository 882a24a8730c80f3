"""A host's slots, which its own runs, those that come back to it and new ones from the pool all share."""

import asyncio
from collections.abc import Callable

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

_POLL_SECONDS = 0.1


class Slots(CustomSlotSupplier):
    """To Temporal's worker, it gives leave to ask for a new run only while there is room."""

    def __init__(self, limit: int, used_by_others: Callable[[], int]) -> None:
        self.limit = limit
        self.taken = 0
        self._used_by_others = used_by_others
        self._in_line = 0

    @property
    def has_room(self) -> bool:
        """For a run that is new here. Those that wait for a slot go first."""
        return self._free > self._in_line

    async def take(self, giving_up: Callable[[], object]) -> bool:
        self._in_line += 1
        try:
            while self._free <= 0:
                if giving_up():
                    return False
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._in_line -= 1
        self.taken += 1
        return True

    def give_back(self) -> None:
        self.taken -= 1

    @property
    def _free(self) -> int:
        return self.limit - self.taken - self._used_by_others()

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while True:
            await asyncio.sleep(_POLL_SECONDS)  # first, so that a run which has just come can take its slot
            if self.has_room:
                return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        return None

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        """A permit stands for no slot: the activity takes its own."""

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        pass
