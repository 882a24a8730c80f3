"""All that is particular to SQLite."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Table, create_engine
from sqlalchemy.dialects.sqlite import Insert, insert

from supervisor.errors import StorageError, UnavailableError

LOCK_TIMEOUT = 60
OLDEST_VERSION = (3, 35)  # for RETURNING

# On the default 4 KB pages, a row of a little over 2 KB takes a whole page.
PAGE_SIZE = 16384
_SMALLEST_PAGE = 512
_EACH_CONNECTION = """
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA foreign_keys = ON;
    PRAGMA wal_autocheckpoint = 500;
    PRAGMA journal_size_limit = 16777216;
"""


class SQLite:
    # The file is local, so every run in it is this machine's, whatever the machine is called today.
    host = "localhost"

    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise StorageError(f"This Python has SQLite {sqlite3.sqlite_version}. Use one with SQLite 3.35 or newer.")
        self.path = path
        self.name = str(path)
        self.engine = create_engine(URL.create("sqlite", database=self.name), creator=self._connect, max_overflow=-1)
        self._threads = threading.Lock()
        self._wait: float = LOCK_TIMEOUT
        self._processes = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)

    def _connect(self) -> sqlite3.Connection:
        # Left to itself, the driver begins no transaction before a SELECT or DDL.
        driver = sqlite3.connect(self.path, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False)
        driver.executescript(_EACH_CONNECTION)
        return driver

    @cached_property
    def _writer(self) -> Connection:
        """Writers take turns anyway, and one connection keeps its page cache between them."""
        return self.engine.connect()

    @contextmanager
    def _turn(self, wait: float = LOCK_TIMEOUT) -> Iterator[None]:
        """One writer at a time, through its commit and checkpoint. Before 3.51.3, an overlap can corrupt the file."""
        deadline = time.monotonic() + wait
        if not self._threads.acquire(timeout=wait):
            raise self._locked()
        try:
            while not self._take_lock():
                if time.monotonic() > deadline:
                    raise self._locked()
                time.sleep(0.002)
            yield
        finally:
            fcntl.flock(self._processes, fcntl.LOCK_UN)
            self._threads.release()

    def _locked(self) -> UnavailableError:
        return UnavailableError(
            f"Another process keeps {self.path} locked. See whether one is suspended, and try again."
        )

    def _take_lock(self) -> bool:
        with suppress(BlockingIOError):
            fcntl.flock(self._processes, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.engine.begin() as db:
            _driver(db).execute("BEGIN")
            yield db

    @contextmanager
    def writing(self, wait: float) -> Iterator[Connection]:
        with self._turn(wait), self._writer.begin():
            if wait != self._wait:
                _driver(self._writer).execute(f"PRAGMA busy_timeout = {round(wait * 1000)}")
                self._wait = wait
            _driver(self._writer).execute("BEGIN IMMEDIATE")
            yield self._writer

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self._turn(), self.engine.connect() as db:
            db.detach()  # its foreign keys are off, so it must not go back to the pool
            # Rebuilding a table with foreign keys on would delete the rows that refer to it.
            _driver(db).executescript(f"PRAGMA foreign_keys = OFF; PRAGMA page_size = {PAGE_SIZE};")
            _switch_to_wal(_driver(db))
            with db.begin():
                _driver(db).execute("BEGIN IMMEDIATE")
                yield db
                if _driver(db).execute("PRAGMA foreign_key_check").fetchone():
                    raise StorageError(f"Upgrading {self.path} would lose rows, so it was left as it was.")

    def tune(self) -> None:
        """A backup is a single file, and so comes back without WAL."""
        with self.engine.connect() as db:
            if _driver(db).execute("PRAGMA journal_mode").fetchone() != ("wal",):
                with self._turn():
                    _switch_to_wal(_driver(db))

    def insert(self, table: Table) -> Insert:
        return insert(table)

    def is_passing(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))

    def remedy(self, error: BaseException) -> str:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return "Move the file away, and put a backup in its place if you have one."
        if self.is_passing(error):
            return "Another program holds it. Close that, and run the command again."
        return "Check that its disk has room and that you may write there, then run the command again."

    def backup(self, target: Path) -> None:
        with closing(self._connect()) as source, closing(sqlite3.connect(target)) as copy:
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")

    def compact(self) -> None:
        with self._turn():
            _driver(self._writer).executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")

    def damage(self) -> str | None:
        with self.reading() as db:
            verdict = db.exec_driver_sql("PRAGMA quick_check(1)").scalar()
        return None if verdict == "ok" else str(verdict)

    def close(self) -> None:
        if "_writer" in vars(self):
            self._writer.close()
        self.engine.dispose()
        os.close(self._processes)


def is_emptied(path: Path) -> bool:
    """SQLite would take such a file for a new database, and delete the log beside it."""
    return path.exists() and path.stat().st_size < _SMALLEST_PAGE


def _driver(db: Connection) -> Any:
    return db.connection.dbapi_connection


def _switch_to_wal(driver: sqlite3.Connection) -> None:
    """The busy timeout does not cover this switch."""
    deadline = time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            driver.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
