"""The runs whose issue or pull request is followed, and the issues that have had their run."""

from datetime import datetime

from sqlalchemy import Connection, select

from supervisor.model.run import ENDED, Run
from supervisor.store.database import Store
from supervisor.store.runs import select_runs, started_here
from supervisor.store.tables import issues, runs


def followed_runs(store: Store, project: str | None = None) -> list[Run]:
    """Those that this host follows, since it has their project."""
    there = [runs.c.project == project] if project else []
    return select_runs(store, runs.c.follow_key.is_not(None), started_here(store), *there)


def key_holder(store: Store, key: str) -> Run | None:
    return next(iter(select_runs(store, runs.c.follow_key == key)), None)


def follower_of(store: Store, request: str) -> Run | None:
    """The run that has a followed request now."""
    return next(iter(select_runs(store, runs.c.follow_key.is_not(None), runs.c.pull_request == request)), None)


def keys_in_use(store: Store) -> set[str]:
    """On any host."""
    with store.reading() as db:
        return set(db.scalars(select(runs.c.follow_key).where(runs.c.follow_key.is_not(None))))


def note_following(store: Store, *ids: str, **columns: object) -> None:
    """A run's owner writes these columns only until it is followed, so this needs no epoch."""
    with store.writing() as db:
        db.execute(runs.update().where(runs.c.id.in_(ids), runs.c.follow_key.is_not(None)).values(columns))


def take_key(db: Connection, run: Run) -> None:
    """From the earlier run on its request. One that has not ended keeps it, and the index then refuses `run`."""
    earlier = (runs.c.follow_key == run.follow_key, runs.c.status.in_(ENDED))
    db.execute(runs.update().where(*earlier).values(follow_key=None, following=f"revised by run {run.id}"))


def unfollow(store: Store, run: Run, why: str | None) -> None:
    note_following(store, run.id, follow_key=None, following=why)


def note_worked(store: Store, key: str, labelled_at: datetime) -> None:
    """The issue gets no other run until it is labelled anew."""
    upsert = store.backend.insert(issues).values(key=key, labelled_at=labelled_at)
    with store.writing() as db:
        db.execute(upsert.on_conflict_do_update(index_elements=["key"], set_={"labelled_at": labelled_at}))


def was_worked(store: Store, key: str, labelled_at: datetime) -> bool:
    with store.reading() as db:
        return bool(db.scalar(select(issues.c.key).where(issues.c.key == key, issues.c.labelled_at >= labelled_at)))
