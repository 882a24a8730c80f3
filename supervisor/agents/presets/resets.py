"""Reading when a usage limit ends from a program's error message."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
# A time of day is stated to the minute and clocks differ, so one that has just passed does not mean tomorrow.
_JUST_PASSED = timedelta(minutes=15)

_LEAD = r"\b(?:resets?|try\sagain|retry)"
_AMOUNT = r"(\d{1,7}(?:\.\d+)?) ?(ms|d|h|m|s)(?:ays?|ours?|rs?|in(?:ute)?s?|ec(?:ond)?s?)?(?![a-z])"
_SPAN = re.compile(rf"{_LEAD} (?:in|after) ((?:{_AMOUNT}(?:,? (?:and )?)?)+)", re.IGNORECASE)
_EPOCH = re.compile(r"limit reached\|(\d{10})\b")
_MOMENT = re.compile(
    rf"""{_LEAD}\ (?:at\ |on\ )?
    (?:(?P<month>{"|".join(_MONTHS)})[a-z]*\ (?P<day>\d\d?)(?:st|nd|rd|th)?,?\ (?:(?P<year>\d{{4}}),?\ )?(?:at\ )?)?
    (?P<hour>\d\d?)(?=:|\s?[ap]m\b)(?::(?P<minute>\d\d))?\s?(?P<half>[ap]m\b)?
    (?:\ ?\((?P<zone>[\w/+-]+)\))?""",
    re.IGNORECASE | re.VERBOSE,
)


def from_epoch(seconds: int) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if 0 < seconds < 10**10 else None


def read_reset(message: str, now: datetime, local_zone: str = "") -> datetime | None:
    """The moment that `message` names. Without a zone of its own it is in `local_zone`, or else this machine's."""
    try:
        if epoch := _EPOCH.search(message):
            return from_epoch(int(epoch[1]))
        if span := _SPAN.search(message):
            amounts = re.findall(_AMOUNT, span[1].lower())
            return now + timedelta(seconds=sum(float(amount) * _SECONDS[unit] for amount, unit in amounts))
        if moment := _MOMENT.search(message):
            zone = moment["zone"] or local_zone.lstrip(":")
            return _next_moment(moment, now, ZoneInfo(zone) if zone else None)
    except (ValueError, OverflowError, OSError, ZoneInfoNotFoundError):
        pass  # Such as 30 February, or a zone that this machine does not know.
    return None


def _next_moment(stated: re.Match[str], now: datetime, zone: tzinfo | None) -> datetime | None:
    hour = int(stated["hour"])
    if stated["half"]:
        hour = hour % 12 + (12 if stated["half"].lower() == "pm" else 0)
    today = now.astimezone(zone).replace(hour=hour, minute=int(stated["minute"] or 0), second=0, microsecond=0)
    if stated["month"]:
        month, day = _MONTHS.index(stated["month"].lower()) + 1, int(stated["day"])
        years = [int(stated["year"])] if stated["year"] else [today.year, today.year + 1]
        days = (today.replace(year=year, month=month, day=day) for year in years)
    else:
        days = (today + timedelta(days=ahead) for ahead in (-1, 0, 1))
    # The zone is attached afresh, because its offset may differ on that day.
    moments = (day.replace(tzinfo=zone).astimezone(UTC) for day in days)
    return next((moment for moment in moments if moment > now - _JUST_PASSED), None)
