"""The ways to find a run."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path, PurePath
from typing import Any

from sqlalchemy import ColumnElement, Row, func, select

from supervisor.errors import NotFoundError
from supervisor.model.run import ENDED, FOR_THE_DAEMON, HOLDING, STOPPED, UNFINISHED, Run, Status
from supervisor.model.text import one_line
from supervisor.store.database import Store
from supervisor.store.tables import runs, state

IS_TOP = runs.c.parent_id.is_(None)
"""Lists and sums take only these: a plan stands for its tasks, and its totals include theirs."""

_WORDED = (runs.c.goal, runs.c.project, runs.c.goal_file, runs.c.agent, runs.c.status, runs.c.trigger)
_CODED = (runs.c.id, runs.c.host, runs.c.workspace, runs.c.branch)
_SHORTEST_CODE = 4
"""A shorter word, such as the 2 of "phase 2", is in most ids by chance."""


def run_from(row: Row[Any]) -> Run:
    columns: dict[str, Any] = row._asdict() | {"status": Status(row.status)}
    return Run(**columns)


def get_run(store: Store, run_id: str) -> Run | None:
    return _newest(store, runs.c.id == run_id)


def get_runs(store: Store, ids: Collection[str]) -> list[Run]:
    return select_runs(store, runs.c.id.in_(ids))


def find_run(store: Store, name: str) -> Run:
    """The run that a person means by an id, a unique prefix or `last`."""
    if name == "last":
        if not (last := _newest(store, started_here(store), IS_TOP)):
            raise NotFoundError("There are no runs yet.")
        return last
    if name.isalnum() and (exact := get_run(store, name)):  # the search for a prefix reads every row
        return exact
    found = select_runs(store, runs.c.id.startswith(name.lower(), autoescape=True), limit=5) if name.isalnum() else []
    if not found:
        raise NotFoundError(f"No run has the id '{one_line(name, 40)}'.")
    if len(found) > 1:
        raise NotFoundError(f"'{name}' could be {' or '.join(run.id for run in found)}. Give more of the id.")
    return found[0]


def last_run_in(store: Store, folder: Path) -> Run | None:
    """Of the project that `folder` is in; or else of one inside it, unless it holds the whole home folder."""
    upward = [folder, *folder.parents]
    top = next((each for each in upward if (each / ".git").exists()), None)
    around = [str(each) for each in upward if not top or each.is_relative_to(top)]
    inside, goal_file = f"{folder}/", runs.c.goal_file
    has_goal_here = goal_file.startswith(inside, autoescape=True) & ~func.substr(goal_file, len(inside) + 1).contains(
        "/"
    )
    nearby = (IS_TOP & (runs.c.project.in_(around) | has_goal_here)) | runs.c.workspace.in_(around)
    below = runs.c.project.startswith(inside, autoescape=True)
    mine, is_narrow = started_here(store), not Path.home().resolve().is_relative_to(folder)
    return _newest(store, mine, nearby) or (_newest(store, mine, IS_TOP, below) if is_narrow else None)


def unfinished_run(store: Store, goal_file: str) -> Run | None:
    """A standing goal has many at once, which are their issues' and not its own."""
    its_own = (runs.c.goal_file == goal_file, runs.c.issue.is_(None))
    return _newest(store, started_here(store), runs.c.status.in_(UNFINISHED), *its_own)


def started_here(store: Store) -> ColumnElement[bool]:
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
    return select_runs(store, *conditions, *matching(store, search), limit=limit, offset=offset)


def count_by_status(store: Store) -> dict[Status, int]:
    with store.reading() as db:
        counts = dict(db.execute(select(runs.c.status, func.count()).where(IS_TOP).group_by(runs.c.status)).all())
    return {status: counts.get(status, 0) for status in Status}


def select_runs(store: Store, *conditions: ColumnElement[bool], limit: int | None = None, offset: int = 0) -> list[Run]:
    """Newest first."""
    query = select(runs).where(*conditions).order_by(runs.c.created_at.desc()).limit(limit).offset(offset or None)
    with store.reading() as db:
        return [run_from(row) for row in db.execute(query)]


def _newest(store: Store, *conditions: ColumnElement[bool]) -> Run | None:
    return next(iter(select_runs(store, *conditions, limit=1)), None)


def latest_run(store: Store, statuses: Collection[Status], **columns: str) -> Run | None:
    wanted = [runs.c[name] == value for name, value in columns.items()]
    return _newest(store, runs.c.status.in_(statuses), *wanted)


def revision_of(store: Store, run: Run) -> Run | None:
    """The newest run that has gone on with this one's branch, and is at work there or has added to it."""
    counts = runs.c.status.in_(UNFINISHED) | runs.c.commit.is_not(None)
    on_it = (runs.c.project == run.project, runs.c.branch == run.branch, runs.c.created_at > run.created_at)
    return _newest(store, IS_TOP, counts, *on_it)


def runs_on_branch(store: Store, run: Run) -> list[Run]:
    """This one, and those that had its branch before it."""
    earlier = (runs.c.project == run.project, runs.c.branch == run.branch, runs.c.created_at <= run.created_at)
    return select_runs(store, IS_TOP, *earlier)


def latest_request(store: Store, goal_file: str | None) -> Run | None:
    """The goal file's newest run with a pull request."""
    return _newest(store, runs.c.goal_file == goal_file, runs.c.pull_request.is_not(None))


def stranded_runs(store: Store, limit: int) -> list[Run]:
    """Those that were interrupted in a terminal, which no daemon continues."""
    return select_runs(store, runs.c.status == Status.INTERRUPTED, ~runs.c.detached, IS_TOP, limit=limit)


def recently_ended(store: Store, limit: int) -> list[Run]:
    """By when they ended, since a run that was answered this morning may have begun long ago."""
    query = select(runs).where(runs.c.status.in_(ENDED), IS_TOP).order_by(runs.c.updated_at.desc()).limit(limit)
    with store.reading() as db:
        return [run_from(row) for row in db.execute(query)]


def matching(store: Store, search: str, *more_fields: ColumnElement[str]) -> list[ColumnElement[bool]]:
    """Each word must be somewhere in the run's fields or in its tasks' titles, in any case."""
    words = unicodedata.normalize("NFC", search).split()
    titles = _task_titles(store) if words else {}
    return [
        _holds(word, *_WORDED, *more_fields, *(_CODED if len(word) >= _SHORTEST_CODE else ()))
        | runs.c.id.in_([plan for plan, text in titles.items() if word.casefold() in text])
        for word in words
    ]


def _task_titles(store: Store) -> dict[str, str]:
    """By plan. A task that has not started has no run to be found by."""
    plans = select(runs.c.id).where(runs.c.kind.is_not(None))
    with store.reading() as db:
        rows = db.execute(select(state.c.run_id, state.c.value).where(state.c.run_id.in_(plans), state.c.key == "plan"))
        titles = {run_id: " ".join(task["title"] for task in plan.get("tasks", ())) for run_id, plan in rows}
    return {run_id: unicodedata.normalize("NFC", text).casefold() for run_id, text in titles.items()}


def _holds(word: str, text: ColumnElement[str], *others: ColumnElement[str]) -> ColumnElement[bool]:
    for field in others:
        text = text + " " + func.coalesce(field, "")
    # SQLite knows the case of ASCII letters only, and so does PostgreSQL in some locales.
    return text.icontains(word, autoescape=True) if word.isascii() else text.regexp_match(_in_any_case(word))


def _in_any_case(word: str) -> str:
    cases = (sorted({letter, letter.upper(), letter.lower(), letter.casefold()}) for letter in word)
    return "".join(f"(?:{'|'.join(map(re.escape, forms))})" for forms in cases)
