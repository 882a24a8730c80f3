"""A pool's hosts, and which of its runs Temporal has yet to hear of."""

from datetime import datetime, timedelta

from sqlalchemy import func, select

from supervisor.model.clock import now
from supervisor.model.host import PoolHost
from supervisor.model.run import FOR_THE_DAEMON, Run, Status
from supervisor.store import tables
from supervisor.store.database import Store
from supervisor.store.runs import select_runs
from supervisor.store.tables import notifications, runs

REMINDER = timedelta(seconds=45)
"""Temporal is told of each run again this often, which mends a crash in the telling and a loss of its own data."""
REMEMBERED = timedelta(days=1)
"""For so long a host that is gone is still listed, and its daily budget still holds."""
_AT_ONCE = 20

_hosts = tables.pool_hosts


def note_host(store: Store, host: PoolHost) -> None:
    values = {column.name: getattr(host, column.name) for column in _hosts.columns}
    upsert = store.backend.insert(_hosts).values(values).on_conflict_do_update(index_elements=["name"], set_=values)
    with store.writing() as db:
        db.execute(upsert)


def pool_hosts(store: Store, pool: str | None = None) -> list[PoolHost]:
    """Of one pool, or of all."""
    in_a_slot = (runs.c.pool.is_not(None), runs.c.status == Status.RUNNING, runs.c.kind.is_(None))
    listed = select(_hosts).where(_hosts.c.seen_at > now() - REMEMBERED).order_by(_hosts.c.pool, _hosts.c.name)
    with store.reading() as db:
        working = dict(db.execute(select(runs.c.host, func.count()).where(*in_a_slot).group_by(runs.c.host)).all())
        rows = db.execute(listed.where(_hosts.c.pool == pool) if pool else listed)
        return [PoolHost(**row._asdict(), working=working.get(row.name, 0)) for row in rows]


def lowest_daily_budget(store: Store, pool: str) -> tuple[float | None, float | None]:
    """In tokens and in dollars, of all that the pool's hosts were given."""
    lowest = select(func.min(_hosts.c.daily_tokens), func.min(_hosts.c.daily_cost_usd))
    with store.reading() as db:
        tokens, cost = db.execute(lowest.where(_hosts.c.pool == pool, _hosts.c.seen_at > now() - REMEMBERED)).one()
    return tokens, cost


def unannounced(store: Store, pool: str) -> list[Run]:
    due = runs.c.announced_at.is_(None) | (runs.c.announced_at < now() - REMINDER)
    wanted = (runs.c.pool == pool, runs.c.detached, runs.c.status.in_(FOR_THE_DAEMON), due)
    return select_runs(store, *wanted, limit=_AT_ONCE)[::-1]


def mark_announced(store: Store, run: Run, at: datetime | None) -> bool:
    """False if another host has done so since `run` was read."""
    as_read = runs.c.announced_at.is_not_distinct_from(run.announced_at)
    with store.writing() as db:
        return bool(db.execute(runs.update().where(runs.c.id == run.id, as_read).values(announced_at=at)).rowcount)


def adopt_notifications(store: Store, run: Run) -> None:
    """The host that stored them may have died before it sent them."""
    with store.writing() as db:
        db.execute(notifications.update().where(notifications.c.run_id == run.id).values(host=store.host))
