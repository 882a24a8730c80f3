"""Read-only queries for the web page and its metrics. Each returns a bounded amount, however much is stored."""

from datetime import datetime

from sqlalchemy import func, select

from supervisor.model.run import ENDED, Run, Status
from supervisor.model.spend import Spend
from supervisor.store.database import Store
from supervisor.store.runs import IS_TOP, run_from, select_runs
from supervisor.store.tables import daily_spend, escalations, runs

_OPEN = escalations.c.closed_at.is_(None)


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


def stranded_runs(store: Store, limit: int) -> list[Run]:
    """Those that were interrupted in a terminal, which no daemon continues."""
    return select_runs(store, runs.c.status == Status.INTERRUPTED, ~runs.c.detached, IS_TOP, limit=limit)


def recently_ended(store: Store, limit: int) -> list[Run]:
    """By when they ended, since a run that was answered this morning may have begun long ago."""
    query = select(runs).where(runs.c.status.in_(ENDED), IS_TOP).order_by(runs.c.updated_at.desc()).limit(limit)
    with store.reading() as db:
        return [run_from(row) for row in db.execute(query)]


def spend_of_runs(store: Store) -> Spend:
    """Pruning a run takes its spend out of this."""
    with store.reading() as db:
        tokens, cost = db.execute(select(func.sum(runs.c.tokens_used), func.sum(runs.c.cost_usd)).where(IS_TOP)).one()
    return Spend(int(tokens or 0), cost or 0.0)


def spend_of_daemons(store: Store) -> Spend:
    """Since the database was made. Pruning leaves this alone."""
    with store.reading() as db:
        tokens, cost = db.execute(select(func.sum(daily_spend.c.tokens), func.sum(daily_spend.c.cost_usd))).one()
    return Spend(int(tokens or 0), cost or 0.0)
