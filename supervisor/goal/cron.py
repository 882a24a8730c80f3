"""When a cron line is next due, whatever the clocks do meanwhile."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim
from dateutil.tz import datetime_exists, tzlocal


def next_tick(expression: str, timezone: str | None, now: datetime) -> datetime:
    """The first strictly after `now`, in UTC. Without a `timezone`, the clocks are this machine's."""
    ticks = CronSim(expression, now.astimezone(ZoneInfo(timezone) if timezone else tzlocal()))
    tick = next(tick for tick in ticks if tick.astimezone(UTC) > now)  # in a repeated hour, the first has passed
    if not datetime_exists(tick):  # cronsim has offered a midnight that the clocks skip
        return next_tick(expression, timezone, tick.astimezone(UTC) - timedelta(seconds=1))
    return tick.astimezone(UTC)
