"""What a cron line means to cron. APScheduler finds the next match, from fields that we have spelt out for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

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
_DAYS_IN_MONTH = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_SECOND = timedelta(seconds=1)


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    words: str = ""

    def values(self, text: str) -> frozenset[int]:
        return frozenset(value for term in text.split(",") for value in self._term(term))

    def _term(self, term: str) -> range:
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
        return range(first, last + 1, int(step or 1))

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


@dataclass(frozen=True)
class Cron:
    minutes: frozenset[int]
    hours: frozenset[int]
    days: frozenset[int]
    months: frozenset[int]
    weekdays: frozenset[int]
    # Neither the day nor the weekday starts with *, so a date needs to match only one of them.
    either_day: bool
    # Neither the minute nor the hour starts with *, so it fires once whatever the clocks do.
    fixed_time: bool

    @classmethod
    def parse(cls, line: str) -> "Cron":
        """Raises ValueError with the cause."""
        fields = _NICKNAMES.get(line.lower(), line.lower()).split()
        if line.startswith("@") and len(fields) == 1:
            raise ValueError(f"`{line}` is no time. The choices are {', '.join(_NICKNAMES)}")
        if len(fields) != len(_FIELDS):
            raise ValueError(
                f"`{line}` is not a cron line, which has five fields: minute, hour, day, month and weekday. "
                'Write one such as "0 3 * * 1-5", or {every: 15m}'
            )
        minutes, hours, days, months, weekdays = (f.values(text) for f, text in zip(_FIELDS, fields, strict=True))
        minute_is_set, hour_is_set, day_is_set, _, weekday_is_set = (not text.startswith("*") for text in fields)
        either_day = day_is_set and weekday_is_set
        if not either_day and not _has_a_date(days, months):
            raise ValueError(f"`{line}` never comes, because no month in it has a day {min(days)}")
        return cls(minutes, hours, days, months, weekdays, either_day, fixed_time=minute_is_set and hour_is_set)

    def next_after(self, moment: datetime, zone: tzinfo | None) -> datetime:
        """The first tick strictly after `moment`, in UTC, by the clocks of `zone` (None: this machine's)."""
        # If the clocks are about to go back, a reading earlier than the present one is still to come.
        day = timedelta(days=1)
        start = min(_reading(moment, zone), _reading(moment + day, zone) - day)
        found: list[datetime] = []
        for reading in self._readings_after(start):
            ticks = self._ticks(reading, zone)
            found += [tick for tick in ticks if tick > moment]
            if ticks and ticks[0] > moment:
                break
        return min(found)

    def _ticks(self, reading: datetime, zone: tzinfo | None) -> list[datetime]:
        """When the clocks show `reading`: once as a rule, but twice or never on the day that they change."""
        both = sorted({datetime.fromtimestamp(reading.replace(tzinfo=zone, fold=f).timestamp(), UTC) for f in (0, 1)})
        ticks = [tick for tick in both if _reading(tick, zone) == reading]
        if not self.fixed_time:
            return ticks
        if ticks:
            return ticks[:1]
        jump = both[0]
        while _reading(jump, zone) < reading:
            jump += timedelta(minutes=1)
        return [jump]

    def _readings_after(self, reading: datetime) -> Iterator[datetime]:
        """The clock readings that match. The triggers work in UTC, since in a zone they lose and repeat days."""
        from apscheduler.triggers.cron import CronTrigger

        def spelt(values: frozenset[int]) -> str:
            return ",".join(map(str, sorted(values)))

        common = {"minute": spelt(self.minutes), "hour": spelt(self.hours), "month": spelt(self.months)}
        day = {"day": spelt(self.days)}
        weekday = {"day_of_week": spelt(frozenset((number - 1) % 7 for number in self.weekdays))}  # its Monday is 0
        if not self.either_day:
            dates = [day | weekday]
        elif not _has_a_date(self.days, self.months):
            dates = [weekday]  # or the trigger would search for 30 February until the year 9999
        else:
            dates = [day, weekday]
        triggers = [CronTrigger(timezone=UTC, **common, **date) for date in dates]
        while True:
            earliest = reading.replace(microsecond=0, tzinfo=UTC) + _SECOND
            reading = min(trigger.get_next_fire_time(None, earliest) for trigger in triggers).replace(tzinfo=None)
            yield reading


def _has_a_date(days: frozenset[int], months: frozenset[int]) -> bool:
    return min(days) <= max(_DAYS_IN_MONTH[month - 1] for month in months)


def _reading(moment: datetime, zone: tzinfo | None) -> datetime:
    """What the clocks of `zone` show at `moment`."""
    return moment.astimezone(zone).replace(tzinfo=None, fold=0)
