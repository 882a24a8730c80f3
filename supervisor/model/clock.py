"""Time, as a value that can be handed in."""

import time
from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)


def local(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


class Clock:
    def now(self) -> datetime:
        return now()

    def working_seconds(self) -> float:
        """Stands still while the machine is suspended."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
