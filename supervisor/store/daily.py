"""What the daemons' runs have spent together, day by day."""

from datetime import date

from sqlalchemy import Connection, bindparam, select

from supervisor.model.spend import NOTHING, Spend
from supervisor.store.database import Store
from supervisor.store.notifications import Notification, add_notifications
from supervisor.store.tables import daily_spend

_the_day = daily_spend.c.day == bindparam("date")
_READ = select(daily_spend.c.tokens, daily_spend.c.cost_usd).where(_the_day)
_ADD = (
    daily_spend.update()
    .where(_the_day)
    .values(tokens=daily_spend.c.tokens + bindparam("more"), cost_usd=daily_spend.c.cost_usd + bindparam("dollars"))
    .returning(daily_spend.c.tokens, daily_spend.c.cost_usd)
)


def add_spend(store: Store, db: Connection, day: date, spend: Spend) -> Spend:
    """Returns the day's new total."""
    values = {"date": day.isoformat(), "more": spend.tokens, "dollars": spend.cost_usd}
    if not (row := db.execute(_ADD, values).first()):
        first = store.backend.insert(daily_spend).values(day=day.isoformat(), tokens=0, cost_usd=0, notified=False)
        db.execute(first.on_conflict_do_nothing())
        row = db.execute(_ADD, values).one()
    return Spend(*row)


def spent_on(store: Store, day: date) -> Spend:
    with store.reading() as db:
        row = db.execute(_READ, {"date": day.isoformat()}).first()
    return Spend(*row) if row else NOTHING


def notify_once(store: Store, day: date, notifications: list[Notification]) -> None:
    """Queue `notifications` unless some run, on any host, has already said that the day's budget is spent."""
    first = daily_spend.update().where(daily_spend.c.day == day.isoformat(), ~daily_spend.c.notified)
    with store.writing() as db:
        if notifications and db.execute(first.values(notified=True)).rowcount:
            add_notifications(db, notifications)
