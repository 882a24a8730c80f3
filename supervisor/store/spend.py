"""What has been spent: by each agent for each run, and by all the daemons' runs in a day. It outlives the runs."""

from datetime import date, datetime

from sqlalchemy import Connection, bindparam, func, select

from supervisor.model.run import Run
from supervisor.model.spend import NOTHING, Spend, SpendBy, SpendRow
from supervisor.store.database import Store
from supervisor.store.notifications import Notification, add_notifications
from supervisor.store.runs import IS_TOP
from supervisor.store.tables import charges, daily_spend, runs

_CHARGE = (
    charges.update()
    .where(charges.c.run_id == bindparam("run"), charges.c.day == bindparam("date"), charges.c.agent == bindparam("by"))
    .values(tokens=charges.c.tokens + bindparam("more"), cost_usd=charges.c.cost_usd + bindparam("dollars"))
)

_the_day = daily_spend.c.day == bindparam("date")
_READ_DAY = select(daily_spend.c.tokens, daily_spend.c.cost_usd).where(_the_day)
_ADD_TO_DAY = (
    daily_spend.update()
    .where(_the_day)
    .values(tokens=daily_spend.c.tokens + bindparam("more"), cost_usd=daily_spend.c.cost_usd + bindparam("dollars"))
    .returning(daily_spend.c.tokens, daily_spend.c.cost_usd)
)


def add_charge(db: Connection, top_id: str, run: Run, spend: Spend, at: datetime) -> None:
    """Under `top_id`: the run itself, or its plan. The caller holds that row, so nobody else can insert meanwhile."""
    day, agent = at.astimezone().date().isoformat(), spend.agent or run.agent
    more = {"run": top_id, "date": day, "by": agent, "more": spend.tokens, "dollars": spend.cost_usd, "last_at": at}
    if not db.execute(_CHARGE, more).rowcount:
        first = {"run_id": top_id, "day": day, "agent": agent, "project": run.project, "last_at": at}
        db.execute(charges.insert(), first | {"tokens": spend.tokens, "cost_usd": spend.cost_usd})


def spend_by(store: Store, by: SpendBy, since: datetime | None) -> list[SpendRow]:
    """Days in their order, and anything else with the dearest first."""
    name, tokens, cost = charges.c[by], func.sum(charges.c.tokens), func.sum(charges.c.cost_usd)
    query = select(name, func.count(charges.c.run_id.distinct()), tokens, cost).group_by(name)
    query = query.order_by(name) if by is SpendBy.DAY else query.order_by(cost.desc(), tokens.desc(), name)
    with store.reading() as db:
        rows = db.execute(query.where(charges.c.last_at >= since) if since else query).all()
    return [SpendRow(group, runs, int(used), round(dollars, 8)) for group, runs, used, dollars in rows]


def add_spend(store: Store, db: Connection, day: date, spend: Spend) -> Spend:
    """Returns the day's new total."""
    values = {"date": day.isoformat(), "more": spend.tokens, "dollars": spend.cost_usd}
    if not (row := db.execute(_ADD_TO_DAY, values).first()):
        first = store.backend.insert(daily_spend).values(day=day.isoformat(), tokens=0, cost_usd=0, notified=False)
        db.execute(first.on_conflict_do_nothing())
        row = db.execute(_ADD_TO_DAY, values).one()
    return Spend(*row)


def spent_on(store: Store, day: date) -> Spend:
    with store.reading() as db:
        row = db.execute(_READ_DAY, {"date": day.isoformat()}).first()
    return Spend(*row) if row else NOTHING


def notify_once(store: Store, day: date, notifications: list[Notification]) -> None:
    """Queue `notifications` unless some run, on any host, has already said that the day's budget is spent."""
    first = daily_spend.update().where(daily_spend.c.day == day.isoformat(), ~daily_spend.c.notified)
    with store.writing() as db:
        if notifications and db.execute(first.values(notified=True)).rowcount:
            add_notifications(db, notifications)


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
