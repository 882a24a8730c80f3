"""Schedules, with the time at which each is next due."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import select

from supervisor.model.run import new_id
from supervisor.store.database import Store
from supervisor.store.tables import schedules


@dataclass(frozen=True, kw_only=True)
class StoredSchedule:
    id: str = field(default_factory=new_id)
    host: str
    goal_file: str
    schedule: dict[str, Any]
    path: str
    """The PATH of whoever added it."""
    next_at: datetime
    last_at: datetime | None = None
    last_result: str | None = None
    digest: str | None = None
    """Of the goal file, before an agent last worked within its reach."""
    held_by: str | None = None
    """The run under whose agent the goal file changed. Nothing is started until a person adds it again."""
    label: str | None = None
    """Of a standing goal's issues."""


def save_schedule(store: Store, new: StoredSchedule) -> StoredSchedule:
    """A goal file has one schedule, so adding it again changes that."""
    changes = {name: getattr(new, name) for name in ("schedule", "path", "next_at", "digest", "held_by", "label")}
    upsert = store.backend.insert(schedules).values(vars(new))
    with store.writing() as db:
        saved = db.execute(
            upsert.on_conflict_do_update(index_elements=["host", "goal_file"], set_=changes).returning(schedules)
        )
        return StoredSchedule(**saved.one()._asdict())


def list_schedules(store: Store, *, due_by: datetime | None = None) -> list[StoredSchedule]:
    """Soonest first: all of them, or those of this host that are due."""
    query = select(schedules).order_by(schedules.c.next_at)
    if due_by:
        query = query.where(schedules.c.host == store.host, schedules.c.next_at <= due_by)
    with store.reading() as db:
        return [StoredSchedule(**row._asdict()) for row in db.execute(query)]


def update_schedule(store: Store, seen: StoredSchedule, **columns: Any) -> StoredSchedule | None:
    """Change it, unless it is no longer due at the time that the caller saw."""
    change = schedules.update().where(schedules.c.id == seen.id, schedules.c.next_at == seen.next_at)
    with store.writing() as db:
        row = db.execute(change.values(columns).returning(schedules)).first()
    return StoredSchedule(**row._asdict()) if row else None


def remove_schedule(store: Store, schedule: StoredSchedule) -> None:
    with store.writing() as db:
        db.execute(schedules.delete().where(schedules.c.id == schedule.id))
