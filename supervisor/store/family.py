"""Child runs and their parents. A parent's totals include its children's, so a sum over runs takes only the tops."""

from collections.abc import Collection, Iterator

from sqlalchemy import Connection, bindparam, select

from supervisor.model.run import UNFINISHED, Run
from supervisor.model.spend import Spend
from supervisor.store.database import Store
from supervisor.store.runs import run_from, select_runs
from supervisor.store.tables import runs

_this = runs.c.id == bindparam("run")
_READ = select(runs).where(_this)
_HOLD_TOTALS = select(runs.c.parent_id, runs.c.tokens_used, runs.c.cost_usd).where(_this).with_for_update()
_UPDATE = runs.update().where(_this)


def charge_ancestors(db: Connection, run: Run, spend: Spend) -> str:
    """In the transaction that charges `run`, so that no crash lets a plan spend the same money twice.

    Returns the id of the topmost run, which is its own if it has no parent.
    """
    top_id, parent_id = run.id, run.parent_id
    while parent_id:
        parent = db.execute(_HOLD_TOTALS, {"run": parent_id}).one()
        totals = {
            "tokens_used": parent.tokens_used + spend.tokens,
            "cost_usd": round(parent.cost_usd + spend.cost_usd, 10),
        }
        db.execute(_UPDATE, {"run": parent_id, **totals, **({"estimated": True} if spend.estimated else {})})
        top_id, parent_id = parent_id, parent.parent_id
    return top_id


def ancestors(store: Store, run: Run) -> Iterator[Run]:
    """Its parent first."""
    while run.parent_id:
        with store.reading() as db:
            run = run_from(db.execute(_READ, {"run": run.parent_id}).one())
        yield run


def children(store: Store, parent_id: str, ids: Collection[str] | None = None) -> list[Run]:
    return select_runs(store, runs.c.parent_id == parent_id, *([] if ids is None else [runs.c.id.in_(list(ids))]))


def unfinished_children(store: Store, parent_id: str) -> list[Run]:
    return select_runs(store, runs.c.parent_id == parent_id, runs.c.status.in_(UNFINISHED))


def descendants(store: Store, run_id: str) -> list[Run]:
    """Each ahead of its parent."""
    found: list[Run] = []
    parents = [run_id]
    while generation := select_runs(store, runs.c.parent_id.in_(parents)):
        found, parents = generation + found, [run.id for run in generation]
    return found
