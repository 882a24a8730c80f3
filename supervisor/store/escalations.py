"""Escalations. The open ones are the inbox."""

from datetime import datetime

from sqlalchemy import ColumnElement, Connection, func, select

from supervisor.model.clock import now
from supervisor.model.run import Escalation
from supervisor.store.database import Store
from supervisor.store.runs import matching
from supervisor.store.tables import escalations, runs

_OPEN = escalations.c.closed_at.is_(None)


def inbox(store: Store, limit: int | None = None, offset: int = 0, search: str = "") -> list[Escalation]:
    words = matching(store, search, escalations.c.reason)
    found = [runs.c.id == escalations.c.run_id, *words] if words else []
    return _select(store, _OPEN, *found, limit=limit, offset=offset)


def open_escalation(store: Store, run_id: str) -> Escalation | None:
    return next(iter(_select(store, escalations.c.run_id == run_id, _OPEN)), None)


def escalations_of(store: Store, run_id: str) -> list[Escalation]:
    return _select(store, escalations.c.run_id == run_id)


def answer_key(escalation_id: str) -> str:
    """The row of the run's state that says, in words, how it was answered."""
    return f"answer:{escalation_id}"


def inbox_size(store: Store) -> int:
    with store.reading() as db:
        return db.execute(select(func.count()).where(_OPEN)).scalar_one()


def oldest_open_escalation(store: Store) -> datetime | None:
    with store.reading() as db:
        oldest: datetime | None = db.scalar(select(func.min(escalations.c.created_at)).where(_OPEN))
    return oldest


def escalations_by_trigger(store: Store) -> dict[str, int]:
    with store.reading() as db:
        return dict(db.execute(select(escalations.c.trigger, func.count()).group_by(escalations.c.trigger)).all())


def reword(store: Store, escalation: Escalation) -> None:
    """It stays the same question, so an answer that is on its way still counts."""
    words = {"reason": escalation.reason, "summary": escalation.summary, "command": escalation.command}
    with store.writing() as db:
        db.execute(escalations.update().where(escalations.c.id == escalation.id, _OPEN).values(**words))


def close_escalation(db: Connection, run_id: str) -> None:
    db.execute(escalations.update().where(escalations.c.run_id == run_id, _OPEN).values(closed_at=now()))


def _select(
    store: Store, *conditions: ColumnElement[bool], limit: int | None = None, offset: int = 0
) -> list[Escalation]:
    """Oldest first."""
    query = select(escalations).where(*conditions).order_by(escalations.c.created_at, escalations.c.id)
    with store.reading() as db:
        return [Escalation(**row._asdict()) for row in db.execute(query.limit(limit).offset(offset or None))]
