"""The outbox: notifications that are stored with their event, and stand until they are delivered."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from supervisor.model.clock import now
from supervisor.model.run import new_id
from supervisor.store.database import Store
from supervisor.store.tables import notifications


@dataclass(frozen=True, kw_only=True)
class Notification:
    id: str = field(default_factory=new_id)
    run_id: str | None
    host: str
    target: dict[str, str]
    """A `url`, a `telegram` chat, or a command with its `cwd` and `path`. Variables in it are not yet expanded."""
    event: dict[str, Any]
    tries: int = 0
    error: str | None = None
    due_at: datetime = field(default_factory=now)


def add_notifications(db: Connection, new: Iterable[Notification]) -> None:
    for notification in new:
        db.execute(notifications.insert(), vars(notification))


def undelivered(store: Store, *, due_by: datetime | None = None, run_id: str | None = None) -> list[Notification]:
    conditions: list[ColumnElement[bool]] = [notifications.c.host == store.host]
    if due_by:
        conditions.append(notifications.c.due_at <= due_by)
    if run_id:
        conditions.append(notifications.c.run_id == run_id)
    with store.reading() as db:
        rows = db.execute(select(notifications).where(*conditions).order_by(notifications.c.due_at))
        return [Notification(**row._asdict()) for row in rows]


def is_undelivered(store: Store, notification: Notification) -> bool:
    with store.reading() as db:
        return db.scalar(select(notifications.c.id).where(notifications.c.id == notification.id)) is not None


def mark_delivered(store: Store, notification: Notification) -> None:
    with store.writing() as db:
        db.execute(notifications.delete().where(notifications.c.id == notification.id))


def mark_failed(store: Store, notification: Notification, error: str, due_at: datetime) -> None:
    failed = {"tries": notification.tries + 1, "error": error, "due_at": due_at}
    with store.writing() as db:
        db.execute(notifications.update().where(notifications.c.id == notification.id).values(failed))
