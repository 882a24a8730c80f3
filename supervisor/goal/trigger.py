"""An APScheduler trigger for a cron line. Its own counts weekdays from Monday, and skips days as clocks change."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from apscheduler.triggers.base import BaseTrigger
from cronsim import CronSim
from dateutil.tz import datetime_exists, tzlocal


class CronTrigger(BaseTrigger):  # type: ignore[misc]
    def __init__(self, expression: str, timezone: str | None) -> None:
        """`expression` is as cronsim takes it. Without a `timezone`, the clocks are this machine's."""
        self._expression = expression
        self._zone = ZoneInfo(timezone) if timezone else tzlocal()

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        """The first tick strictly after `now`, in UTC."""
        ticks = CronSim(self._expression, now.astimezone(self._zone))
        tick = next(tick for tick in ticks if tick.astimezone(UTC) > now)  # in a repeated hour, the first has passed
        if not datetime_exists(tick):  # cronsim has offered a midnight that the clocks skip
            return self.get_next_fire_time(None, tick.astimezone(UTC) - timedelta(seconds=1))
        return tick.astimezone(UTC)
