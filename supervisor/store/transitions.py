"""How anyone but its owner changes a run.

Each transition is one transaction, conditional on the epoch that the caller saw, and raises it. So of two callers
one wins, and an owner from before can write no more.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, case

from supervisor.errors import ConflictError
from supervisor.model.clock import now
from supervisor.model.run import ENDED, UNFINISHED, Escalation, Run, Status, StoredAttempt
from supervisor.store import tables
from supervisor.store.database import Store
from supervisor.store.escalations import close_escalation
from supervisor.store.family import descendants
from supervisor.store.following import take_key
from supervisor.store.notifications import Notification
from supervisor.store.records import add_outcome, write_state
from supervisor.store.runs import IS_TOP, run_from, select_runs
from supervisor.store.tables import runs


def create(store: Store, run: Run, state: Mapping[str, Any]) -> Run:
    with store.writing() as db:
        if run.follow_key and run.pull_request:
            take_key(db, run)
        db.execute(runs.insert(), vars(run))
        write_state(db, run.id, state)
    return run


def claim(store: Store, run: Run) -> Run:
    """Become the run's owner. The caller holds the workspace's lock."""
    with store.writing() as db:
        return _move(db, run, status=Status.RUNNING, pid=os.getpid())


def change(
    store: Store,
    seen: Run,
    run: Run,
    state: Mapping[str, Any] | None = None,
    *,
    guidance: str = "",
    attempt: StoredAttempt | None = None,
    escalation: Escalation | None = None,
    notifications: Sequence[Notification] = (),
) -> Run:
    """Store `run` in place of `seen`, which nobody is working. A change of status answers its escalation."""
    with store.writing() as db:
        changed = _move(db, seen, **run.changes_since(seen))
        if run.status is not seen.status:
            close_escalation(db, run.id)
        write_state(db, run.id, state or {})
        add_outcome(db, run.id, attempt, escalation, notifications)
        return _add_guidance(db, changed, guidance) if guidance else changed


def request(store: Store, run: Run, status: Status) -> Run:
    """Ask the run's owner to pause or cancel it. A pause does not take back a cancel."""
    wanted = case((runs.c.requested == Status.CANCELLED, runs.c.requested), else_=status.value)
    with store.writing() as db:
        return _update(db, run, UNFINISHED, runs.c.pid.is_not(None), requested=wanted)


def tell(store: Store, run: Run, words: str) -> Run:
    with store.writing() as db:
        return _add_guidance(db, run, words)


def delete_ended(store: Store, before: datetime, may_go: Callable[[list[Run]], bool]) -> list[str]:
    """Remove this host's runs that ended before `before`: one to a transaction, so that others can write.

    `may_go` is asked about each run's family, which has the run itself last.
    """
    is_ours = (runs.c.host == store.host) | (runs.c.origin == store.host)
    is_over = runs.c.status.in_(ENDED) & runs.c.follow_key.is_(None)
    tops = select_runs(store, is_ours, is_over, runs.c.updated_at < before, IS_TOP)
    families = ([*descendants(store, top.id), top] for top in tops)
    ids = [run.id for family in families if may_go(family) for run in family]
    for run_id in ids:
        with store.writing() as db:
            db.execute(tables.notifications.delete().where(tables.notifications.c.run_id == run_id))
            db.execute(runs.delete().where(runs.c.id == run_id))
    return ids


def _add_guidance(db: Connection, run: Run, words: str) -> Run:
    run = _update(db, run, UNFINISHED, last_guidance=runs.c.last_guidance + 1)
    db.execute(tables.guidance.insert().values(run_id=run.id, number=run.last_guidance, text=words, created_at=now()))
    return run


def _move(db: Connection, run: Run, **columns: Any) -> Run:
    return _update(db, run, [run.status], runs.c.epoch == run.epoch, epoch=run.epoch + 1, **columns)


def _update(db: Connection, run: Run, statuses: Collection[Status], *conditions: Any, **columns: Any) -> Run:
    change = runs.update().where(runs.c.id == run.id, runs.c.status.in_(statuses), *conditions)
    if row := db.execute(change.values(updated_at=now(), **columns).returning(runs)).first():
        return run_from(row)
    raise ConflictError(f"Run {run.id} has just moved on, so nothing was changed.")
