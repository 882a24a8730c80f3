"""Noticing that an agent has to stop, from wherever it is waiting."""

import math
import time
from collections.abc import Callable
from typing import Self

from supervisor.agents.protocol import Ending, Reply
from supervisor.model.text import duration

POLL_SECONDS = 0.4


class Stop(BaseException):
    """Ends the agent's part of the iteration. It is no `Exception`, so a manager's or a tool's handler misses it."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class Watch:
    """`halted` and the limits on time. The monotonic clock stands still while the machine is suspended."""

    def __init__(
        self, halted: Callable[[], bool], timeout: float | None, idle_timeout: float | None, used: float = 0
    ) -> None:
        self.idle_timeout = idle_timeout
        self._halted = halted
        self._timeout = math.inf if timeout is None else timeout
        self._started = time.monotonic() - used

    @property
    def used(self) -> float:
        return time.monotonic() - self._started

    def due(self) -> bool:
        return self._halted() or self.used >= self._timeout

    def check(self) -> None:
        if self._halted():
            raise Stop(Reply(Ending.HALTED))
        if self.used >= self._timeout:
            raise Stop(Reply(Ending.TIMED_OUT, reason=f"The agent reached its timeout of {duration(self._timeout)}."))

    def check_request(self, silence: float) -> None:
        """A `check` for a wait on a model that has sent nothing for so many seconds."""
        self.check()
        if self.idle_timeout is not None and silence >= self.idle_timeout:
            reason = f"The model was silent for {duration(self.idle_timeout)}, its idle_timeout."
            raise Stop(Reply(Ending.TIMED_OUT, reason=reason))

    def or_when(self, condition: Callable[[], bool]) -> Self:
        return type(self)(lambda: condition() or self._halted(), self._timeout, self.idle_timeout, self.used)
