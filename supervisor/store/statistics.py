"""Read-only queries for the web page and its metrics. Each returns a bounded amount, however much is stored."""

from datetime import datetime

from sqlalchemy import func, select

from supervisor.spend import Spend
from supervisor.store.database import Store
from supervisor.store.escalations import Escalation
from supervisor.store.runs import ENDED, Run, Status, select_runs
from supervisor.store.tables import daily_spend, escalations, messages, runs

_OPEN = escalations.c.closed_at.is_(None)


def inbox_size(store: Store) -> int:
    with store.reading() as db:
        return db.execute(select(func.count()).where(_OPEN)).scalar_one()


def inbox_page(store: Store, limit: int, offset: int = 0) -> list[Escalation]:
    """Oldest first."""
    query = select(escalations).where(_OPEN).order_by(escalations.c.created_at, escalations.c.id)
    with store.reading() as db:
        return [Escalation(**row._asdict()) for row in db.execute(query.limit(limit).offset(offset))]


def oldest_open_escalation(store: Store) -> datetime | None:
    with store.reading() as db:
        oldest: datetime | None = db.scalar(select(func.min(escalations.c.created_at)).where(_OPEN))
    return oldest


def escalations_by_trigger(store: Store) -> dict[str, int]:
    with store.reading() as db:
        return dict(db.execute(select(escalations.c.trigger, func.count()).group_by(escalations.c.trigger)).all())


def stranded_runs(store: Store, limit: int) -> list[Run]:
    """Those that were interrupted in a terminal, which no daemon continues."""
    return select_runs(store, runs.c.status == Status.INTERRUPTED, ~runs.c.detached, limit=limit)


def lately_ended(store: Store, limit: int) -> list[Run]:
    """By when they ended, since a run that was answered this morning may have begun long ago."""
    query = select(runs).where(runs.c.status.in_(ENDED)).order_by(runs.c.updated_at.desc()).limit(limit)
    with store.reading() as db:
        return [Run.from_row(row) for row in db.execute(query)]


def spend_of_runs(store: Store) -> Spend:
    """Pruning a run takes its spend out of this."""
    with store.reading() as db:
        tokens, cost = db.execute(select(func.sum(runs.c.tokens_used), func.sum(runs.c.cost_usd))).one()
    return Spend(int(tokens or 0), cost or 0.0)


def spend_of_daemons(store: Store) -> Spend:
    """Since the database was made. Pruning leaves this alone."""
    with store.reading() as db:
        tokens, cost = db.execute(select(func.sum(daily_spend.c.tokens), func.sum(daily_spend.c.cost_usd))).one()
    return Spend(int(tokens or 0), cost or 0.0)


def first_seq_of(store: Store, run_id: str, iteration: int) -> int | None:
    query = select(messages.c.seq).where(messages.c.run_id == run_id, messages.c.iteration == iteration)
    with store.reading() as db:
        seq: int | None = db.scalar(query.order_by(messages.c.seq).limit(1))
    return seq
