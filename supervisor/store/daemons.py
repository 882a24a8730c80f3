"""What each host's daemon says of itself, alone or in a pool, and the work that waits for it."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import Text, bindparam, exists, func, literal, select

from supervisor.model.clock import now
from supervisor.model.host import PoolHost
from supervisor.model.run import ANY_HOST_OF, FOR_THE_DAEMON, Run, Status
from supervisor.process.lock import is_held
from supervisor.store import tables
from supervisor.store.database import Store
from supervisor.store.runs import select_runs
from supervisor.store.tables import Moment, daemons, notifications, runs, schedules

HEARTBEAT = timedelta(seconds=30)

_host, _now = bindparam("host", type_=Text), bindparam("now", type_=Moment)
_RUN_WANTS_ATTENTION = exists().where(
    runs.c.host == _host,
    runs.c.detached,
    runs.c.pool.is_(None),
    runs.c.status.in_([literal(status.value) for status in FOR_THE_DAEMON]),
)
_ANYTHING_TO_DO = select(
    _RUN_WANTS_ATTENTION
    | exists().where(schedules.c.host == _host, schedules.c.next_at <= _now)
    | exists().where(notifications.c.host == _host)
)

REMINDER = timedelta(seconds=45)
"""Temporal is told of each run again this often, which mends a crash in the telling and a loss of its own data."""
REMEMBERED = timedelta(days=1)
"""For so long a host that is gone is still listed, and its daily budget still holds."""
_AT_ONCE = 20

_hosts = tables.pool_hosts


def anything_to_do(store: Store, moment: datetime) -> bool:
    """All that an idle daemon asks, so it is one statement that is built once."""
    with store.reading() as db:
        return bool(db.scalar(_ANYTHING_TO_DO, {"host": store.host, "now": moment}))


def daemon_lock_path(store: Store) -> Path:
    return store.home / "daemon.lock"


def beat(store: Store, variables: Iterable[str]) -> None:
    """Record that this host's daemon is alive, and the names of the variables that it has."""
    values = {"variables": sorted(variables), "heartbeat_at": now()}
    upsert = store.backend.insert(daemons).values(host=store.host, **values)
    with store.writing() as db:
        db.execute(upsert.on_conflict_do_update(index_elements=["host"], set_=values))


def heartbeats(store: Store) -> dict[str, datetime]:
    with store.reading() as db:
        return {row.host: row.heartbeat_at for row in db.execute(select(daemons.c.host, daemons.c.heartbeat_at))}


def daemon_is_up(store: Store, host: str) -> bool:
    if host == store.host:
        return is_held(daemon_lock_path(store))
    if host.startswith(ANY_HOST_OF):
        return any(member.is_up for member in pool_hosts(store, host.removeprefix(ANY_HOST_OF)))
    last = heartbeats(store).get(host)
    return last is not None and now() - last < 3 * HEARTBEAT


def daemon_variables(store: Store, host: str) -> set[str]:
    with store.reading() as db:
        return set(db.scalar(select(daemons.c.variables).where(daemons.c.host == host)) or ())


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
