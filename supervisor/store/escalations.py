"""Escalations. The open ones are the inbox."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from supervisor.clock import now
from supervisor.store.database import Store, new_id
from supervisor.store.runs import to_public
from supervisor.store.tables import escalations


@dataclass(frozen=True, kw_only=True)
class Escalation:
    id: str = field(default_factory=new_id)
    run_id: str
    iteration: int
    trigger: str
    reason: str
    summary: str
    """The page for a person, in Markdown."""
    command: str
    """What to run to go on."""
    created_at: datetime = field(default_factory=now)
    closed_at: datetime | None = None

    def to_dict(self) -> dict[str, Any]:
        return to_public(vars(self))


def inbox(store: Store) -> list[Escalation]:
    return _select(store, escalations.c.closed_at.is_(None))


def open_escalation(store: Store, run_id: str) -> Escalation | None:
    return next(iter(_select(store, escalations.c.run_id == run_id, escalations.c.closed_at.is_(None))), None)


def escalations_of(store: Store, run_id: str) -> list[Escalation]:
    return _select(store, escalations.c.run_id == run_id)


def close_escalation(db: Connection, run_id: str) -> None:
    is_open = (escalations.c.run_id == run_id, escalations.c.closed_at.is_(None))
    db.execute(escalations.update().where(*is_open).values(closed_at=now()))


def _select(store: Store, *conditions: ColumnElement[bool]) -> list[Escalation]:
    """Oldest first."""
    with store.reading() as db:
        rows = db.execute(select(escalations).where(*conditions).order_by(escalations.c.created_at))
        return [Escalation(**row._asdict()) for row in rows]
