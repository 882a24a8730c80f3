"""Reading a cron line, and when it is next due. One that has no sure meaning is refused."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    words: str = ""

    def in_numbers(self, text: str) -> str:
        return ",".join(map(self._term, text.split(",")))

    def _term(self, term: str) -> str:
        match = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([0-9]{1,4}))?", term, re.ASCII)
        if not match:
            raise ValueError(f"cron has no {self.name} `{term}`. Write a number, a range, a list or a step such as */5")
        start, end, step = match.groups()
        if start and step and not end:
            raise ValueError(f"crons disagree on `{term}`. Write {start}-{self.high}/{step}")
        first, last = (self._value(start), self._value(end or start)) if start else (self.low, self.high)
        if self.name == "weekday" and last == 0 < first:  # Sunday is 7 too, as in fri-sun
            last = 7
        if first > last:
            raise ValueError(f"the range `{term}` runs backwards. Write {first}-{self.high},{self.low}-{last}")
        if step and not 0 < int(step) <= self.high + 1 - self.low:
            raise ValueError(f"the step in `{term}` does not fit the {self.name}s. For an interval, use {{every: 90m}}")
        return f"{first}-{last}/{step or 1}" if start else term  # a leading * has a meaning of its own

    def _value(self, text: str) -> int:
        for number, word in enumerate(self.words.split(), self.low):
            if len(text) >= 3 and word.startswith(text):
                return number
        if not re.fullmatch("[0-9]{1,4}", text) or not self.low <= int(text) <= self.high:
            raise ValueError(f"cron has no {self.name} `{text}`. They go from {self.low} to {self.high}")
        return int(text)


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day", 1, 31),
    _Field("month", 1, 12, _MONTHS),
    _Field("weekday", 0, 7, _WEEKDAYS),
)


def read_cron(line: str) -> str:
    """The line with numbers for its names, as cronsim takes it. Raises ValueError with the cause."""
    fields = _NICKNAMES.get(line.lower(), line.lower()).split()
    if line.startswith("@") and len(fields) == 1:
        raise ValueError(f"`{line}` is no time. The choices are {', '.join(_NICKNAMES)}")
    if len(fields) != len(_FIELDS):
        raise ValueError(
            f"`{line}` is not a cron line, which has five fields: minute, hour, day, month and weekday. "
            'Write one such as "0 3 * * 1-5", or {every: 15m}'
        )
    expression = " ".join(field.in_numbers(text) for field, text in zip(_FIELDS, fields, strict=True))
    try:
        CronSim(expression, datetime.now(UTC))
    except CronSimError:  # each field is valid by now, so they contradict each other
        raise ValueError(f"`{line}` never comes, because no month in it has a day {fields[2]}") from None
    return expression


def next_tick(expression: str, timezone: str | None, now: datetime) -> datetime:
    """The first strictly after `now`, in UTC. Without a `timezone`, the clocks are this machine's."""
    from dateutil.tz import datetime_exists, tzlocal

    ticks = CronSim(expression, now.astimezone(ZoneInfo(timezone) if timezone else tzlocal()))
    tick = next(tick for tick in ticks if tick.astimezone(UTC) > now)  # in a repeated hour, the first has passed
    if not datetime_exists(tick):  # cronsim has offered a midnight that the clocks skip
        return next_tick(expression, timezone, tick.astimezone(UTC) - timedelta(seconds=1))
    return tick.astimezone(UTC)
