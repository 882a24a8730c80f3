"""When a scheduled goal is due. A cron line that has no sure meaning is refused."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import Field, ValidationInfo, field_validator

from supervisor.goal.mistakes import Mistake, closest
from supervisor.goal.section import Section, source_of
from supervisor.goal.values import Duration, Text
from supervisor.model.text import duration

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


class Schedule(Section):
    shorthand = "cron"

    cron: Text | None = Field(None, description="A cron line: minute, hour, day, month and weekday.")
    every: Duration | None = Field(None, description="The time from one tick to the next.")
    timezone: Text | None = Field(None, description="The cron line's zone. By default, the daemon's.")

    def next_after(self, moment: datetime) -> datetime:
        """The first tick strictly after `moment`, in UTC. An interval counts from `moment`."""
        moment = moment.astimezone(UTC)
        if self.cron is None:
            return moment + timedelta(seconds=self.every or 0)
        from supervisor.goal.cron import next_tick

        return next_tick(read_cron(self.cron), self.timezone, moment)

    def __str__(self) -> str:
        if self.cron is None:
            return f"every {duration(self.every or 0)}"
        return f"{self.cron} ({self.timezone})" if self.timezone else self.cron

    @classmethod
    def spelt_out(cls, value: object) -> object:
        if isinstance(value, str) and (interval := re.fullmatch(r"@?every (.+)", value, re.IGNORECASE)):
            return {"every": interval[1]}
        return super().spelt_out(value)

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Mistake]:
        if (data.get("cron") is None) == (data.get("every") is None):
            yield Mistake(("every" if data.get("every") else "cron",), "a schedule needs one of `cron` and `every`")
        elif data.get("timezone") and data.get("every"):
            yield Mistake(("timezone",), "an interval is the same in every zone. Remove this, or write a `cron` line")

    @field_validator("cron")
    @classmethod
    def _parse(cls, line: str | None) -> str | None:
        if line is not None:
            line = " ".join(line.split())
            read_cron(line)
        return line

    @field_validator("every")
    @classmethod
    def _at_least_a_second(cls, seconds: float | None) -> float | None:
        if seconds is not None and seconds < 1:
            raise ValueError("the shortest interval is 1s")
        return seconds

    @field_validator("timezone")
    @classmethod
    def _find_zone(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None or not source_of(info):
            return name
        try:
            return ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            zones = sorted(available_timezones())
        spelling = name.lower().replace(" ", "_")
        if same := [zone for zone in zones if zone.lower() == spelling]:
            return same[0]
        cities = {zone.rpartition("/")[2]: zone for zone in zones if not zone.startswith("Etc/")}
        city = None if re.search("[0-9]", name) else closest(spelling.rpartition("/")[2], cities)
        advice = f"Did you mean `{cities[city]}`?" if city else "Write a name such as Europe/Berlin or UTC"
        raise ValueError(f"there is no time zone `{name}`. {advice}")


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
