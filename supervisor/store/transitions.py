"""How anyone but its owner changes a run.

Each transition is one transaction, conditional on the epoch that the caller saw, and raises it. So of two callers
one wins, and an owner from before can write no more.
"""

import os
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, case

from supervisor.clock import now
from supervisor.store.database import Store
from supervisor.store.errors import ConflictError
from supervisor.store.escalations import close_escalation
from supervisor.store.records import write_state
from supervisor.store.runs import ENDED, UNFINISHED, Run, Status
from supervisor.store.tables import guidance, notifications, runs


def create(store: Store, run: Run, state: Mapping[str, Any]) -> Run:
    with store.writing() as db:
        db.execute(runs.insert(), vars(run))
        write_state(db, run.id, state)
    return run


def claim(store: Store, run: Run) -> Run:
    """Become the run's owner. The caller holds the workspace's lock."""
    with store.writing() as db:
        return _move(db, run, status=Status.RUNNING, pid=os.getpid())


def requeue(store: Store, run: Run, state: Mapping[str, Any], words: str = "", **columns: Any) -> Run:
    """Answer the run's escalation, if it has one, and make it ready to be claimed."""
    with store.writing() as db:
        run = _move(db, run, status=Status.QUEUED, trigger=None, requested=None, crashes=0, **columns)
        close_escalation(db, run.id)
        write_state(db, run.id, state)
        return _add_guidance(db, run, words) if words else run


def amend(store: Store, run: Run, state: Mapping[str, Any], words: str = "") -> Run:
    """Change the state of a run that nobody is working."""
    with store.writing() as db:
        run = _move(db, run)
        write_state(db, run.id, state)
        return _add_guidance(db, run, words) if words else run


def settle(store: Store, run: Run, status: Status, **columns: Any) -> Run:
    """Give a run that nobody is working a status at rest."""
    with store.writing() as db:
        close_escalation(db, run.id)
        return _move(db, run, **resting(status) | columns)


def resting(status: Status) -> dict[str, Any]:
    """The columns of a run that comes to `status`. Only one that may go on remembers what it was waiting for."""
    over = status in ENDED or status is Status.ESCALATED
    forgotten = {"waiting_until": None, "waiting_for": None} if over else {}
    return {"status": status, "trigger": None, "requested": None, "pid": None} | forgotten


def request(store: Store, run: Run, status: Status) -> Run:
    """Ask the run's owner to pause or cancel it. A pause does not take back a cancel."""
    wanted = case((runs.c.requested == Status.CANCELLED, runs.c.requested), else_=status.value)
    with store.writing() as db:
        return _update(db, run, UNFINISHED, runs.c.pid.is_not(None), requested=wanted)


def tell(store: Store, run: Run, words: str) -> Run:
    with store.writing() as db:
        return _add_guidance(db, run, words)


def delete_ended(store: Store, before: datetime) -> list[str]:
    """Remove this host's runs that ended before `before`: one to a transaction, so that others can write."""
    old = (runs.c.host == store.host, runs.c.status.in_(ENDED), runs.c.updated_at < before)
    with store.reading() as db:
        ids = list(db.scalars(runs.select().with_only_columns(runs.c.id).where(*old)))
    for run_id in ids:
        with store.writing() as db:
            db.execute(notifications.delete().where(notifications.c.run_id == run_id))
            db.execute(runs.delete().where(runs.c.id == run_id))
    return ids


def _add_guidance(db: Connection, run: Run, words: str) -> Run:
    run = _update(db, run, UNFINISHED, last_guidance=runs.c.last_guidance + 1)
    db.execute(guidance.insert().values(run_id=run.id, number=run.last_guidance, text=words, created_at=now()))
    return run


def _move(db: Connection, run: Run, **columns: Any) -> Run:
    return _update(db, run, [run.status], runs.c.epoch == run.epoch, epoch=run.epoch + 1, **columns)


def _update(db: Connection, run: Run, statuses: Collection[Status], *conditions: Any, **columns: Any) -> Run:
    change = runs.update().where(runs.c.id == run.id, runs.c.status.in_(statuses), *conditions)
    if row := db.execute(change.values(updated_at=now(), **columns).returning(runs)).first():
        return Run.from_row(row)
    raise ConflictError(f"Run {run.id} has just moved on, so nothing was changed. See: supervisor runs show {run.id}")
