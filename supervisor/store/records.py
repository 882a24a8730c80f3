"""What belongs to a run: its state, attempts, messages, guidance and log."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, select

from supervisor.conversation.messages import Message
from supervisor.errors import ConflictError
from supervisor.model.run import Escalation, StoredAttempt
from supervisor.store.database import Store
from supervisor.store.notifications import Notification, add_notifications
from supervisor.store.tables import attempts, escalations, guidance, log_lines, messages, results, state

_PAGE = 500

_this_key = (state.c.run_id == bindparam("run")) & (state.c.key == bindparam("name"))
_READ_STATE = select(state.c.value).where(_this_key)
_UPDATE_STATE = state.update().where(_this_key)
_DELETE_STATE = state.delete().where(_this_key)

LINES_KEPT = 20_000
"""The newest lines of each log. Only a pool's runs have theirs here, to be read from anywhere."""

_line_number = log_lines.c.number


def load_state(store: Store, run_id: str, key: str) -> Any:
    with store.reading() as db:
        return db.scalar(_READ_STATE, {"run": run_id, "name": key})


def load_states(store: Store, run_id: str, keys: Iterable[str]) -> dict[str, Any]:
    query = select(state.c.key, state.c.value).where(state.c.run_id == run_id, state.c.key.in_(list(keys)))
    with store.reading() as db:
        return {row.key: row.value for row in db.execute(query)}


def write_state(db: Connection, run_id: str, values: Mapping[str, Any]) -> None:
    """The caller holds the run's row, so nobody can insert between the update and the insert."""
    for key, value in values.items():
        where = {"run": run_id, "name": key}
        if value is None:
            db.execute(_DELETE_STATE, where)
        elif not db.execute(_UPDATE_STATE, where | {"value": value}).rowcount:
            db.execute(state.insert(), {"run_id": run_id, "key": key, "value": value})


def save_state(store: Store, run_id: str, key: str, value: Any) -> None:
    """For a row that is no part of the run's own state, and so is not its owner's alone. None removes it."""
    with store.writing() as db:
        write_state(db, run_id, {key: value})


def recall(store: Store, run_id: str, key: str) -> tuple[Any, datetime] | None:
    """A remembered result, and when it was stored."""
    query = select(results.c.body, results.c.created_at).where(results.c.run_id == run_id, results.c.key == key)
    with store.reading() as db:
        return next(((row.body, row.created_at) for row in db.execute(query)), None)


def remember(store: Store, run_id: str, key: str, body: Any, at: datetime) -> None:
    """It is a fact about a tree, whoever owns the run, so no epoch fences it."""
    with suppress(ConflictError), store.writing() as db:
        db.execute(results.delete().where(results.c.run_id == run_id, results.c.key == key))
        db.execute(results.insert(), {"run_id": run_id, "key": key, "body": body, "created_at": at})


def forget_results(store: Store, run_id: str) -> None:
    with store.writing() as db:
        db.execute(results.delete().where(results.c.run_id == run_id))


def add_outcome(
    db: Connection,
    run_id: str,
    attempt: StoredAttempt | None,
    escalation: Escalation | None,
    notifications: Iterable[Notification],
) -> None:
    """They share a transaction, so that no attempt is stored without what came of it."""
    if attempt:
        db.execute(attempts.insert(), vars(attempt) | {"run_id": run_id})
    if escalation:
        db.execute(escalations.insert(), vars(escalation))
    add_notifications(db, notifications)


def read_attempts(store: Store, run_id: str, first: int = 1, last: int | None = None) -> list[StoredAttempt]:
    query = select(*attempts.c[1:]).where(attempts.c.run_id == run_id, attempts.c.iteration >= first)
    if last is not None:
        query = query.where(attempts.c.iteration <= last)
    with store.reading() as db:
        return [StoredAttempt(*row) for row in db.execute(query.order_by(attempts.c.iteration))]


def failed_before(store: Store, run_id: str, checkpoint: str | None, every_start_failed: bool) -> bool:
    """Whether a check is known to have failed on this checkpoint."""
    failed = (attempts.c.checkpoint == checkpoint) & attempts.c.check_passed.is_(False)
    if every_start_failed:
        failed |= attempts.c.checkpoint_before == checkpoint
    with store.reading() as db:
        return db.scalar(select(attempts.c.iteration).where(attempts.c.run_id == run_id, failed).limit(1)) is not None


@dataclass(frozen=True)
class StoredMessage:
    message: Message
    history: str
    """Empty for the run's own history, or the name of a delegate's."""
    iteration: int

    def to_dict(self) -> dict[str, Any]:
        return self.message.to_dict() | {"iteration": self.iteration, "history": self.history}


def read_messages(
    store: Store,
    run_id: str,
    *,
    history: str | None = None,
    iteration: int | None = None,
    after: int = 0,
    limit: int | None = None,
) -> Iterator[StoredMessage]:
    """Oldest first, a page at a time: a long read would keep the write-ahead log from being emptied."""
    conditions = [messages.c.run_id == run_id]
    if history is not None:
        conditions.append(messages.c.history == history)
    if iteration is not None:
        conditions.append(messages.c.iteration == iteration)
    if limit:
        yield from _messages(store, *conditions, messages.c.seq > after, limit=limit)
        return
    while page := _messages(store, *conditions, messages.c.seq > after):
        yield from page
        if len(page) < _PAGE:
            return
        after = page[-1].message.seq or 0


def fetch_messages(store: Store, run_id: str, seqs: Iterable[int]) -> list[Message]:
    wanted = iter(sorted(set(seqs)))
    found: list[StoredMessage] = []
    while page := list(islice(wanted, _PAGE)):
        found += _messages(store, messages.c.run_id == run_id, messages.c.seq.in_(page))
    return [stored.message for stored in found]


def _messages(store: Store, *conditions: ColumnElement[bool], limit: int = _PAGE) -> list[StoredMessage]:
    with store.reading() as db:
        rows = db.execute(select(messages).where(*conditions).order_by(messages.c.seq).limit(limit)).all()
    return [StoredMessage(Message.from_dict(row.body | {"seq": row.seq}), row.history, row.iteration) for row in rows]


def read_guidance(store: Store, run_id: str, after: int, upto: int) -> list[str]:
    """What people have said, oldest first. Each piece has the next number."""
    wanted = (guidance.c.run_id == run_id, guidance.c.number > after, guidance.c.number <= upto)
    with store.reading() as db:
        return list(db.scalars(select(guidance.c.text).where(*wanted).order_by(guidance.c.number)))


def add_lines(store: Store, run_id: str, events: Sequence[dict[str, Any]]) -> None:
    plain = json.loads(json.dumps(events, default=str))
    its = log_lines.c.run_id == run_id
    oldest_kept = (
        select(_line_number).where(its).order_by(_line_number.desc()).offset(LINES_KEPT).limit(1).scalar_subquery()
    )
    with store.writing() as db:
        db.execute(log_lines.insert(), [{"run_id": run_id, "event": event} for event in plain])
        db.execute(log_lines.delete().where(its, _line_number <= oldest_kept))


def read_lines(store: Store, run_id: str, *, after: int = 0, last: int | None = None) -> dict[int, dict[str, Any]]:
    """By their numbers, oldest first."""
    newest = select(_line_number, log_lines.c.event).where(log_lines.c.run_id == run_id, _line_number > after)
    with store.reading() as db:
        return dict(reversed(db.execute(newest.order_by(_line_number.desc()).limit(last)).all()))
