"""How the owner of a run writes to it."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, bindparam, select

from supervisor.clock import Clock
from supervisor.spend import NOTHING, Spend
from supervisor.store.daily import add_spend
from supervisor.store.database import Store, patiently
from supervisor.store.errors import ConflictError
from supervisor.store.escalations import Escalation, close_escalation
from supervisor.store.notifications import Notification, add_notifications
from supervisor.store.records import StoredAttempt, StoredMessage, write_state
from supervisor.store.runs import ENDED, HOLDING, Run
from supervisor.store.tables import attempts, escalations, messages, runs

# Built once: building a statement costs more than running it.
_mine = (runs.c.id == bindparam("run")) & (runs.c.epoch == bindparam("owner"))
_FENCED = runs.update().where(_mine, runs.c.commits == bindparam("previous"))
_FENCED_UPDATE = _FENCED.returning(runs.c.requested, runs.c.last_guidance)
_NOTE_TIME = runs.update().where(_mine)
_LOOK = select(runs.c.requested, runs.c.last_guidance).where(_mine)
_ADD_MESSAGE = messages.insert()
_GLANCE = select(runs.c.id, runs.c.epoch, runs.c.requested, runs.c.last_guidance).where(runs.c.status.in_(HOLDING))

GLANCE_SECONDS = 0.2


class _Glance:
    """What has been asked of the working runs. One read serves every owner in the process."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._reading = threading.Lock()
        self._rows: dict[str, tuple[Any, ...]] = {}
        self._stale_at = 0.0

    def agrees_with(self, run: Run) -> bool:
        # Nobody waits for a read that is under way, or starts a second: in a busy daemon those would pile up.
        if time.monotonic() >= self._stale_at and self._reading.acquire(blocking=False):
            try:
                with self._store.reading() as db:
                    self._rows = {run_id: tuple(rest) for run_id, *rest in db.execute(_GLANCE)}
                self._stale_at = time.monotonic() + GLANCE_SECONDS
            finally:
                self._reading.release()
        return self._rows.get(run.id) == (run.epoch, run.requested, run.last_guidance)


_glance_at = lru_cache(1)(_Glance)


class Owner:
    """The right to write to one run, for as long as its epoch lasts. For one thread at a time."""

    def __init__(self, store: Store, run: Run, clock: Clock) -> None:
        self.store = store
        self.run = run
        self.clock = clock
        self.spent_today: Spend | None = None
        """By all the daemons' runs, as of this one's last charge."""

    def commit(
        self,
        *,
        spend: Spend = NOTHING,
        state: Mapping[str, Any] | None = None,
        message: StoredMessage | None = None,
        attempt: StoredAttempt | None = None,
        escalation: Escalation | None = None,
        notifications: Sequence[Notification] = (),
        **columns: Any,
    ) -> None:
        """Store all of these, and the run's new `columns`, or none of them."""
        run = self.run
        columns |= {
            "tokens_used": run.tokens_used + spend.tokens,
            "cost_usd": round(run.cost_usd + spend.cost_usd, 10),
            "last_seq": message.message.seq if message else run.last_seq,
            "commits": run.commits + 1,
            "updated_at": self.clock.now(),
        }

        def write_records(db: Connection) -> None:
            if message:
                row = {"seq": message.message.seq, "history": message.history, "iteration": message.iteration}
                body = replace(message.message, seq=None).to_dict()
                db.execute(_ADD_MESSAGE, row | {"run_id": run.id, "body": body})
            if attempt:
                db.execute(attempts.insert(), vars(attempt) | {"run_id": run.id})
            if columns.get("status") in ENDED:
                close_escalation(db, run.id)
            if escalation:
                db.execute(escalations.insert(), vars(escalation))
            if run.detached and (spend.tokens or spend.cost_usd):
                self.spent_today = add_spend(self.store, db, self.clock.now().astimezone().date(), spend)
            write_state(db, run.id, state or {})
            add_notifications(db, notifications)

        self.run = Run(**vars(run) | columns | patiently(lambda: self._fenced(columns, write_records)))

    def note_time(self, seconds_used: float) -> None:
        """Store the working time alone, unless that means waiting for another writer."""
        with self.store.writing(wait=0.1) as db:
            db.execute(_NOTE_TIME, {"run": self.run.id, "owner": self.run.epoch, "seconds_used": seconds_used})
        self.run = replace(self.run, seconds_used=seconds_used)

    def refresh(self) -> None:
        """Learn what commands have asked of the run."""
        run = self.run
        if not _glance_at(self.store).agrees_with(run):
            with self.store.reading() as db:
                row = self._look(db)
            self.run = replace(run, requested=row.requested, last_guidance=row.last_guidance)

    def _fenced(self, columns: dict[str, Any], write_records: Callable[[Connection], None]) -> dict[str, Any]:
        fence = {"run": self.run.id, "owner": self.run.epoch, "previous": self.run.commits}
        with self.store.writing() as db:
            if row := db.execute(_FENCED_UPDATE, columns | fence).first():
                write_records(db)
            else:
                # Still ours, yet counted: this is a retry of a commit that landed before the connection broke.
                row = self._look(db)
        return {"requested": row.requested, "last_guidance": row.last_guidance}

    def _look(self, db: Connection) -> Any:
        if row := db.execute(_LOOK, {"run": self.run.id, "owner": self.run.epoch}).first():
            return row
        raise ConflictError(f"Run {self.run.id} has passed to another process, so this one has stopped working on it.")
