"""When a scheduled goal is due."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, ValidationInfo, field_validator

from supervisor.goal.cron import next_tick, read_cron
from supervisor.goal.mistakes import Mistake, closest
from supervisor.goal.section import Section, source_of
from supervisor.goal.values import Duration, Text
from supervisor.model.text import duration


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
