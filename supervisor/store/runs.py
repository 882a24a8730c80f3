"""The ways to find a run."""

from collections.abc import Collection
from pathlib import PurePath
from typing import Any

from sqlalchemy import ColumnElement, Row, func, select

from supervisor.errors import NotFoundError
from supervisor.model.run import FOR_THE_DAEMON, HOLDING, STOPPED, UNFINISHED, Run, Status
from supervisor.model.text import one_line
from supervisor.store.database import Store
from supervisor.store.search import matching
from supervisor.store.tables import runs

IS_TOP = runs.c.parent_id.is_(None)
"""Lists and sums take only these: a plan stands for its tasks, and its totals include theirs."""


def run_from(row: Row[Any]) -> Run:
    columns: dict[str, Any] = row._asdict() | {"status": Status(row.status)}
    return Run(**columns)


def get_run(store: Store, run_id: str) -> Run | None:
    return next(iter(select_runs(store, runs.c.id == run_id)), None)


def get_runs(store: Store, ids: Collection[str]) -> list[Run]:
    return select_runs(store, runs.c.id.in_(ids))


def find_run(store: Store, name: str) -> Run:
    """The run that a person means by an id, a unique prefix or `last`."""
    if name == "last":
        found = select_runs(store, _started_here(store), IS_TOP, limit=1)
        if not found:
            raise NotFoundError("There are no runs yet.")
        return found[0]
    if name.isalnum() and (exact := get_run(store, name)):  # the search for a prefix reads every row
        return exact
    found = select_runs(store, runs.c.id.startswith(name.lower(), autoescape=True), limit=5) if name.isalnum() else []
    if not found:
        raise NotFoundError(f"No run has the id '{one_line(name, 40)}'.")
    if len(found) > 1:
        raise NotFoundError(f"'{name}' could be {' or '.join(run.id for run in found)}. Give more of the id.")
    return found[0]


def unfinished_run(store: Store, goal_file: str) -> Run | None:
    conditions = (_started_here(store), runs.c.status.in_(UNFINISHED), runs.c.goal_file == goal_file)
    return next(iter(select_runs(store, *conditions)), None)


def _started_here(store: Store) -> ColumnElement[bool]:
    return func.coalesce(runs.c.origin, runs.c.host) == store.host


def holder_of(store: Store, workspace: str) -> Run | None:
    """The run that holds this folder, one that it is in, or one inside it."""
    return next(iter(_sharing(store, workspace, HOLDING)), None)


def crashed_in(store: Store, workspace: str) -> list[Run]:
    """The runs that share files with this folder, and have rested since their process died."""
    return [run for run in _sharing(store, workspace, STOPPED) if run.crashes]


def _sharing(store: Store, workspace: str, statuses: Collection[Status]) -> list[Run]:
    around = runs.c.workspace.in_([workspace, *map(str, PurePath(workspace).parents)])
    found = runs_here(store, statuses, around | runs.c.workspace.startswith(workspace, autoescape=True))
    return [run for run in found if _overlap(run.workspace, workspace)]


def _overlap(one: str, other: str) -> bool:
    return PurePath(one).is_relative_to(other) or PurePath(other).is_relative_to(one)


def daemon_runs(store: Store, in_hand: Collection[str] = ()) -> list[Run]:
    """This host's runs that are its daemon's to work, now or later. Of those `in_hand`, only such as have crashed."""
    wanted = runs.c.id.not_in(list(in_hand)) | (runs.c.crashes > 0)
    return runs_here(store, FOR_THE_DAEMON, runs.c.detached, runs.c.pool.is_(None), wanted)


def runs_here(store: Store, statuses: Collection[Status], *conditions: ColumnElement[bool]) -> list[Run]:
    return select_runs(store, runs.c.host == store.host, runs.c.status.in_(statuses), *conditions)


def list_runs(
    store: Store, statuses: Collection[Status] = (), *, search: str = "", limit: int | None = None, offset: int = 0
) -> list[Run]:
    conditions: list[ColumnElement[bool]] = [IS_TOP, runs.c.status.in_(statuses)] if statuses else [IS_TOP]
    return select_runs(store, *conditions, *matching(search), limit=limit, offset=offset)


def count_by_status(store: Store) -> dict[Status, int]:
    with store.reading() as db:
        counts = dict(db.execute(select(runs.c.status, func.count()).where(IS_TOP).group_by(runs.c.status)).all())
    return {status: counts.get(status, 0) for status in Status}


def select_runs(store: Store, *conditions: ColumnElement[bool], limit: int | None = None, offset: int = 0) -> list[Run]:
    """Newest first."""
    query = select(runs).where(*conditions).order_by(runs.c.created_at.desc()).limit(limit).offset(offset or None)
    with store.reading() as db:
        return [run_from(row) for row in db.execute(query)]


def latest_run(store: Store, statuses: Collection[Status], **columns: str) -> Run | None:
    wanted = [runs.c[name] == value for name, value in columns.items()]
    return next(iter(select_runs(store, runs.c.status.in_(statuses), *wanted, limit=1)), None)


def latest_request(store: Store, goal_file: str | None) -> Run | None:
    """The goal file's newest run with a pull request."""
    return next(
        iter(select_runs(store, runs.c.goal_file == goal_file, runs.c.pull_request.is_not(None), limit=1)), None
    )
