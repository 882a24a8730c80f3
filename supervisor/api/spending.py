"""Reading the question that a report on spend answers."""

from datetime import datetime, timedelta

from supervisor.errors import SupervisorError
from supervisor.model.spend import SpendBy, SpendRow
from supervisor.model.text import one_line
from supervisor.store.database import Store
from supervisor.store.spend import spend_by


def report(store: Store, by: str, since: str | timedelta | datetime | None, now: datetime) -> list[SpendRow]:
    if by not in list(SpendBy):
        raise SupervisorError(f"Spend cannot be listed by '{one_line(by, 40)}'. Choose from {', '.join(SpendBy)}.")
    start = _read_since(since) if isinstance(since, str) else since
    return spend_by(store, SpendBy(by), now - start if isinstance(start, timedelta) else start)


def _read_since(text: str) -> timedelta | datetime:
    from supervisor.goal.units import parse_duration

    try:
        if "-" in text[1:]:
            return datetime.fromisoformat(text).astimezone()
        return timedelta(seconds=parse_duration(text))
    except (ValueError, OverflowError) as error:
        raise SupervisorError(
            f"Cannot tell since when: {one_line(str(error))}. A date is written as 2026-03-31."
        ) from None
