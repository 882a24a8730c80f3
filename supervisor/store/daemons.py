"""What each host's daemon says of itself."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

from sqlalchemy import Text, bindparam, exists, literal, select

from supervisor.model.clock import now
from supervisor.model.run import ANY_HOST_OF, FOR_THE_DAEMON
from supervisor.process.lock import is_held
from supervisor.store.database import Store
from supervisor.store.pools import pool_hosts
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
