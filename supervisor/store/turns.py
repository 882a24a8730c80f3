"""Taking turns across hosts, by an advisory lock of PostgreSQL's. The server frees it if its holder is gone."""

import threading
from contextlib import suppress
from typing import Self

from sqlalchemy import Connection, func, select
from sqlalchemy.exc import SQLAlchemyError

from supervisor.store.database import Store

_SILENCE = "20s"
"""After this the server drops a holder that is frozen or cut off."""
_PING_SECONDS = 4


class Turn:
    """It only saves work. A holder may lose it without knowing, so nothing may rest on it."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._over = threading.Event()
        threading.Thread(target=self._hold, daemon=True).start()

    @classmethod
    def acquire(cls, store: Store, name: str, wait: float) -> Self | None:
        """None if another still has it after `wait` seconds. The lock is a transaction's, as PgBouncer needs."""
        db = None
        with suppress(SQLAlchemyError):
            db = store.backend.engine.connect()
            db.detach()  # so that holders and those who wait leave the others their connections
            db.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{_SILENCE}'")
            db.exec_driver_sql(f"SET LOCAL lock_timeout = {round(wait * 1000)}")
            db.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(name, 0))))
            return cls(db)
        if db:
            db.invalidate()
        return None

    def release(self) -> None:
        self._over.set()

    def _hold(self) -> None:
        with suppress(SQLAlchemyError), self._db:
            while not self._over.wait(_PING_SECONDS):
                self._db.exec_driver_sql("SELECT 1")
