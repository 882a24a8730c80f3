"""What each agent has spent for each run on each day. These rows outlive their runs."""

from datetime import datetime

from sqlalchemy import Connection, bindparam, func, select

from supervisor.model.run import Run
from supervisor.model.spend import Spend, SpendBy, SpendRow
from supervisor.store.database import Store
from supervisor.store.tables import charges

_ADD = (
    charges.update()
    .where(charges.c.run_id == bindparam("run"), charges.c.day == bindparam("date"), charges.c.agent == bindparam("by"))
    .values(tokens=charges.c.tokens + bindparam("more"), cost_usd=charges.c.cost_usd + bindparam("dollars"))
)


def add_charge(db: Connection, top_id: str, run: Run, spend: Spend, at: datetime) -> None:
    """Under `top_id`: the run itself, or its plan. The caller holds that row, so nobody else can insert meanwhile."""
    day, agent = at.astimezone().date().isoformat(), spend.agent or run.agent
    more = {"run": top_id, "date": day, "by": agent, "more": spend.tokens, "dollars": spend.cost_usd, "last_at": at}
    if not db.execute(_ADD, more).rowcount:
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
