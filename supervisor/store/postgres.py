"""All that is particular to PostgreSQL."""

import getpass
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Table, create_engine, func, select
from sqlalchemy.dialects.postgresql import Insert, insert

from supervisor.errors import StorageError, require_extra

_MIGRATION_LOCK = int.from_bytes(b"loop-sup")
# A client frozen inside a transaction would otherwise hold its run's row for ever. These are set in each transaction,
# because PgBouncer refuses them as options of a connection, and may give each transaction another session.
_SETTINGS = "SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL synchronous_commit = on"


class Postgres:
    def __init__(self, url: URL) -> None:
        require_extra("psycopg", "postgres", "A PostgreSQL database")
        self.url = url
        self.name = url.set(query={}).render_as_string(hide_password=True)
        # Locks and checkpoints are private to a user, so two users of one machine are two hosts.
        self.host = os.environ.get("SUPERVISOR_HOST_NAME") or f"{getpass.getuser()}@{socket.gethostname()}"
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            # A prepared statement belongs to one session, too.
            connect_args={"connect_timeout": 5, "tcp_user_timeout": 20_000, "prepare_threshold": None},
            pool_pre_ping=True,
            pool_timeout=None,
        )

    def reading(self) -> AbstractContextManager[Connection]:
        return self.engine.begin()

    @contextmanager
    def writing(self, wait: float) -> Iterator[Connection]:
        """Writers lock only their own rows, so there is no turn to wait for."""
        with self.engine.begin() as db:
            db.exec_driver_sql(_SETTINGS)
            yield db

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.writing(0) as db:
            db.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            yield db

    def insert(self, table: Table) -> Insert:
        return insert(table)

    def is_passing(self, error: BaseException) -> bool:
        # No code means no connection. The classes are: connection, deadlock, shutdown, idle too long.
        return (getattr(error, "sqlstate", None) or "08").startswith(("08", "40", "57", "25P03"))

    def remedy(self, error: BaseException) -> str:
        return "Check the server and $SUPERVISOR_DATABASE_URL, then run the command again."

    def backup(self, target: Path) -> None:
        if not shutil.which("pg_dump"):
            raise StorageError("A backup of PostgreSQL needs pg_dump. Install PostgreSQL's client programs.")
        # The password goes by the environment, where other users cannot list it.
        url = self.url._replace(drivername="postgresql", password=None).render_as_string()
        password = {"PGPASSWORD": self.url.password} if self.url.password else {}
        command = ["pg_dump", "--format=custom", "--no-password", f"--file={target}", f"--dbname={url}"]
        done = subprocess.run(command, env=os.environ | password, capture_output=True, text=True, check=False)
        if done.returncode:
            raise StorageError(f"pg_dump failed: {done.stderr.strip()}")

    def tune(self) -> None:
        """The server has its own settings."""

    def compact(self) -> None:
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            db.exec_driver_sql("VACUUM")

    def damage(self) -> str | None:
        """The server looks after its own files."""
        return None

    def close(self) -> None:
        self.engine.dispose()
