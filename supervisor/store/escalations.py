"""Escalations. The open ones are the inbox."""

from sqlalchemy import ColumnElement, Connection, select

from supervisor.model.clock import now
from supervisor.model.run import Escalation
from supervisor.store.database import Store
from supervisor.store.search import matching
from supervisor.store.tables import escalations, runs


def inbox(store: Store, limit: int | None = None, offset: int = 0, search: str = "") -> list[Escalation]:
    words = matching(search, escalations.c.reason)
    found = [runs.c.id == escalations.c.run_id, *words] if words else []
    return _select(store, escalations.c.closed_at.is_(None), *found, limit=limit, offset=offset)


def open_escalation(store: Store, run_id: str) -> Escalation | None:
    return next(iter(_select(store, escalations.c.run_id == run_id, escalations.c.closed_at.is_(None))), None)


def escalations_of(store: Store, run_id: str) -> list[Escalation]:
    return _select(store, escalations.c.run_id == run_id)


def close_escalation(db: Connection, run_id: str) -> None:
    is_open = (escalations.c.run_id == run_id, escalations.c.closed_at.is_(None))
    db.execute(escalations.update().where(*is_open).values(closed_at=now()))


def _select(
    store: Store, *conditions: ColumnElement[bool], limit: int | None = None, offset: int = 0
) -> list[Escalation]:
    """Oldest first."""
    query = select(escalations).where(*conditions).order_by(escalations.c.created_at, escalations.c.id)
    with store.reading() as db:
        return [Escalation(**row._asdict()) for row in db.execute(query.limit(limit).offset(offset or None))]
