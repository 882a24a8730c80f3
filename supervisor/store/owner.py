"""How the owner of a run writes to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, bindparam, select

from supervisor.errors import ConflictError
from supervisor.model.clock import Clock
from supervisor.model.run import ENDED, Escalation, Run, StoredAttempt
from supervisor.model.spend import NOTHING, Spend
from supervisor.store.database import Store, patiently
from supervisor.store.escalations import close_escalation
from supervisor.store.family import charge_ancestors
from supervisor.store.notifications import Notification
from supervisor.store.records import StoredMessage, add_outcome, write_state
from supervisor.store.spend import add_charge, add_spend
from supervisor.store.tables import messages, runs

TURN_SECONDS = 0.5
"""The longest that one try waits for other writers. Between tries, a signal to stop is noticed."""

# Built once: building a statement costs more than running it.
_mine = (runs.c.id == bindparam("run")) & (runs.c.epoch == bindparam("owner"))
_FENCED = runs.update().where(_mine, runs.c.commits == bindparam("previous"))
# What others write while the run is ours: commands their requests, and children their spend.
_THEIRS = (runs.c.requested, runs.c.last_guidance, runs.c.tokens_used, runs.c.cost_usd, runs.c.estimated)
_FENCED_UPDATE = _FENCED.returning(*_THEIRS)
_UPDATE = runs.update().where(_mine)
_READ_REQUESTS = select(*_THEIRS).where(_mine)
_ADD_MESSAGE = messages.insert()


class RequestArrivedError(Exception):
    """A commit would have let go of the run with a pause or a cancel unseen, so it stored nothing."""


class Owner:
    """The right to write to one run, for as long as its epoch lasts. For one thread at a time."""

    def __init__(self, store: Store, run: Run, clock: Clock, stopping: Callable[[], object] = lambda: False) -> None:
        self.store = store
        self.run = run
        self.clock = clock
        self._stopping = stopping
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
        spends = bool(spend.tokens or spend.cost_usd)
        if spends:  # a parent spends only while its children rest
            columns["tokens_used"] = run.tokens_used + spend.tokens
            columns["cost_usd"] = round(run.cost_usd + spend.cost_usd, 10)
        columns |= {
            "last_seq": message.message.seq if message else run.last_seq,
            "commits": run.commits + 1,
            "updated_at": self.clock.now(),
        }

        def write_records(db: Connection) -> None:
            if message:
                row = {"seq": message.message.seq, "history": message.history, "iteration": message.iteration}
                body = replace(message.message, seq=None).to_dict()
                db.execute(_ADD_MESSAGE, row | {"run_id": run.id, "body": body})
            if columns.get("status") in ENDED:
                close_escalation(db, run.id)
            add_outcome(db, run.id, attempt, escalation, notifications)
            if spends:
                top_id = charge_ancestors(db, run, spend)
                add_charge(db, top_id, run, spend, self.clock.now())
            if run.detached and spends:
                self.spent_today = add_spend(self.store, db, self.clock.now().astimezone(run.zone).date(), spend)
            write_state(db, run.id, state or {})

        requests = patiently(lambda: self._fenced(columns, write_records), self._stopping)
        self.run = Run(**vars(run) | columns | requests)

    def note_time(self, seconds_used: float) -> None:
        """Store the working time alone, unless that means waiting for another writer."""
        with self.store.writing(wait=0.1) as db:
            db.execute(_UPDATE, {"run": self.run.id, "owner": self.run.epoch, "seconds_used": seconds_used})
        self.run = replace(self.run, seconds_used=seconds_used)

    def refresh(self) -> None:
        """Learn what commands have asked of the run."""
        with self.store.reading() as db:
            requests = self._requests(db)
        if any(getattr(self.run, name) != value for name, value in requests.items()):
            self.run = replace(self.run, **requests)

    def _fenced(self, columns: dict[str, Any], write_records: Callable[[Connection], None]) -> dict[str, Any]:
        mine = {"run": self.run.id, "owner": self.run.epoch}
        ours = {name: value for name, value in columns.items() if name != "requested"}
        with self.store.writing(TURN_SECONDS) as db:
            if not (row := db.execute(_FENCED_UPDATE, ours | mine | {"previous": self.run.commits}).first()):
                # Still ours, yet counted: this is a retry of a commit that landed before the connection broke.
                return self._requests(db)
            requests = row._asdict()
            if row.requested and "pid" in columns:
                if row.requested != self.run.requested:
                    self.run = replace(self.run, **requests)
                    raise RequestArrivedError
                db.execute(_UPDATE, mine | {"requested": None})
                requests["requested"] = None
            write_records(db)
        return requests

    def _requests(self, db: Connection) -> dict[str, Any]:
        if row := db.execute(_READ_REQUESTS, {"run": self.run.id, "owner": self.run.epoch}).first():
            return row._asdict()
        raise ConflictError(f"Run {self.run.id} has passed to another process, so this one has stopped working on it.")
