"""The logs of a pool's runs, which must be readable from anywhere."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from supervisor.store.database import Store
from supervisor.store.tables import log_lines

KEPT = 20_000
"""The newest lines of each run."""

_number = log_lines.c.number


def add_lines(store: Store, run_id: str, events: Sequence[dict[str, Any]]) -> None:
    plain = json.loads(json.dumps(events, default=str))
    its = log_lines.c.run_id == run_id
    oldest_kept = select(_number).where(its).order_by(_number.desc()).offset(KEPT).limit(1).scalar_subquery()
    with store.writing() as db:
        db.execute(log_lines.insert(), [{"run_id": run_id, "event": event} for event in plain])
        db.execute(log_lines.delete().where(its, _number <= oldest_kept))


def read_lines(store: Store, run_id: str, *, after: int = 0, last: int | None = None) -> dict[int, dict[str, Any]]:
    """By their numbers, oldest first."""
    newest = select(_number, log_lines.c.event).where(log_lines.c.run_id == run_id, _number > after)
    with store.reading() as db:
        return dict(reversed(db.execute(newest.order_by(_number.desc()).limit(last)).all()))
