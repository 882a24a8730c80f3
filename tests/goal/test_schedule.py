import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from supervisor.goal.cron import read_cron
from supervisor.goal.schedule import Schedule


def ticks(line, start, number, zone="UTC", shown="%a %d %H:%M"):
    schedule = Schedule(cron=line, timezone=zone)
    moment = datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone))
    found = []
    for _ in range(number):
        moment = schedule.next_after(moment)
        assert moment.tzinfo == UTC
        found.append(moment.astimezone(ZoneInfo(zone)).strftime(shown))
    return found


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("0 3 * * 1-5", ["Fri 02 03:00", "Mon 05 03:00", "Tue 06 03:00"]),
        ("0 0 * * 0", ["Sun 04 00:00", "Sun 11 00:00"]),
        ("0 0 * * 7", ["Sun 04 00:00", "Sun 11 00:00"]),
        ("0 0 * * SUN-thu", ["Sun 04 00:00", "Mon 05 00:00"]),
        ("0 0 * * sat-sun", ["Sat 03 00:00", "Sun 04 00:00", "Sat 10 00:00"]),
        ("0 0 * * */3", ["Sat 03 00:00", "Sun 04 00:00", "Wed 07 00:00"]),
        ("0 0 6 * mon", ["Mon 05 00:00", "Tue 06 00:00", "Mon 12 00:00"]),
        ("0 0 */2 * mon", ["Mon 05 00:00", "Mon 19 00:00"]),
        ("0 0 30 feb monday", ["Mon 02 00:00", "Mon 09 00:00"]),
        ("0 0 29 2 *", ["Tue 29 00:00", "Sun 29 00:00"]),
        ("*/25 * * * *", ["Thu 01 12:25", "Thu 01 12:50", "Thu 01 13:00"]),
        ("5,10-30/20 12 * * *", ["Thu 01 12:05", "Thu 01 12:10", "Thu 01 12:30"]),
        ("@daily", ["Fri 02 00:00", "Sat 03 00:00"]),
        ("@weekly", ["Sun 04 00:00"]),
    ],
)
def test_a_line_means_what_it_means_to_cron(line, expected):
    assert ticks(line, "2026-01-01 12:00", len(expected)) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 0 30 2 *", "never comes"),
        ("0 0 3 * * *", "five fields"),
        ("60 * * * *", "no minute `60`"),
        ("0 22-2 * * *", "Write 22-23,0-2"),
        ("*/90 * * * *", "every: 90m"),
        ("*/0 * * * *", "does not fit"),
        ("5/15 * * * *", "Write 5-59/15"),
        ("0 0 L * *", "no day `l`"),
        ("0 0 * * 5#3", "no weekday"),
        ("@reboot", "is no time"),
    ],
)
def test_a_line_with_no_sure_meaning_is_refused(line, cause):
    with pytest.raises(ValueError, match=cause):
        read_cron(line)


@pytest.mark.parametrize(
    ("line", "start", "expected"),
    [
        ("30 2 * * *", "2026-03-07 12:00", ["08 03:00 EDT", "09 02:30 EDT"]),
        ("0,30 2,3 * * *", "2026-03-07 12:00", ["08 03:00 EDT", "08 03:30 EDT", "09 02:00 EDT"]),
        ("30 * * * *", "2026-03-08 01:00", ["08 01:30 EST", "08 03:30 EDT"]),
        ("30 1 * * *", "2026-10-31 12:00", ["01 01:30 EDT", "02 01:30 EST"]),
        ("*/30 * * * *", "2026-11-01 01:10", ["01 01:30 EDT", "01 01:00 EST", "01 01:30 EST", "01 02:00 EST"]),
    ],
)
def test_when_the_clocks_change(line, start, expected):
    assert ticks(line, start, len(expected), "America/New_York", "%d %H:%M %Z") == expected


@pytest.mark.parametrize(
    ("zone", "line"),
    [
        ("Europe/Berlin", "0 0 * * *"),
        ("America/Santiago", "0 0 * * *"),  # changes at midnight
        ("Australia/Lord_Howe", "15 2 * * *"),  # changes by half an hour
    ],
)
def test_a_daily_line_fires_once_on_every_day_of_the_year(zone, line):
    assert ticks(line, "2025-12-31 12:00", 365, zone, "%j") == [f"{day:03}" for day in range(1, 366)]


def test_a_line_that_follows_the_clocks_does_not_fire_in_a_skipped_midnight():
    assert ticks("*/30 0 * * sun", "2026-09-05 12:00", 1, "America/Santiago") == ["Sun 13 00:00"]
    assert ticks("0 * * * sun", "2026-09-05 12:00", 1, "America/Santiago") == ["Sun 06 01:00"]


def test_a_restart_in_the_repeated_hour_does_not_fire_again():
    schedule = Schedule(cron="30 1 * * *", timezone="America/New_York")
    assert schedule.next_after(datetime(2026, 11, 1, 6, 10, tzinfo=UTC)) == datetime(2026, 11, 2, 6, 30, tzinfo=UTC)


def test_the_next_tick_is_strictly_later():
    schedule, noon = Schedule(cron="* * * * *"), datetime(2026, 1, 1, 12, tzinfo=UTC)
    assert schedule.next_after(noon - timedelta(microseconds=1)) == noon
    assert schedule.next_after(noon) == noon + timedelta(minutes=1)


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_without_a_zone_the_clocks_are_the_machines(in_berlin):
    schedule = Schedule(cron="30 2 * * *")
    assert schedule.next_after(datetime(2026, 3, 28, 12, tzinfo=UTC)) == datetime(2026, 3, 29, 1, tzinfo=UTC)
    assert schedule.next_after(datetime(2026, 10, 25, 0, 30, tzinfo=UTC)) == datetime(2026, 10, 26, 1, 30, tzinfo=UTC)


def test_an_interval_is_elapsed_time_whatever_the_clocks_do():
    schedule = Schedule.model_validate("every 24h")
    before_the_change = datetime(2026, 3, 28, 13, tzinfo=ZoneInfo("Europe/Berlin"))
    assert schedule.next_after(before_the_change) == datetime(2026, 3, 29, 12, tzinfo=UTC)


def test_as_text():
    assert str(Schedule(every="90m")) == "every 1h30m"
    assert str(Schedule(cron="0  3 * * *", timezone="UTC")) == "0 3 * * * (UTC)"


def test_reading_a_line_does_not_import_the_scheduler():
    code = "import sys, supervisor.goal.schedule as s; s.Schedule(cron='@daily'); exit('dateutil' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
