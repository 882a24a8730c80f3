"""Opening the database, bringing it up to this code's format, and running transactions on it."""

import os
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from sqlalchemy import Connection, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError

from supervisor.errors import ConflictError, StorageError, UnavailableError
from supervisor.model.home import home as default_home
from supervisor.store.sqlite import LOCK_TIMEOUT, SQLite, is_emptied
from supervisor.store.tables import REVISION

if TYPE_CHECKING:
    from supervisor.store.postgres import Postgres

T = TypeVar("T")

PATIENCE = 300
"""Seconds for which a working run outwaits a database that is restarting."""
PATIENCE_WHEN_STOPPING = 1
"""Enough for the runs of a busy daemon, which all store their stop at once, to take their turns."""

# Alembic keeps its context in module globals.
_one_at_a_time = threading.Lock()


class Store:
    """The database and the folder of one supervisor. Threads may share it."""

    def __init__(self, home: Path | None = None, url: str | None = None) -> None:
        self.home = home or default_home()
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.backend = _backend(self.home, url or os.environ.get("SUPERVISOR_DATABASE_URL"))
        except OSError as error:
            raise StorageError(
                f"Cannot keep state in {error.filename}: {error.strerror}. "
                "Set $SUPERVISOR_HOME to a folder that you may write."
            ) from error
        self.host = self.backend.host
        self._migrate()
        with self._explained():
            self.backend.tune()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.backend.close()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._explained(), self.backend.reading() as db:
            yield db

    @contextmanager
    def writing(self, wait: float = LOCK_TIMEOUT) -> Iterator[Connection]:
        """One transaction, on disk when the block ends. Never hold it across anything slow."""
        with self._explained(), self.backend.writing(wait) as db:
            yield db

    def backup(self, target: Path) -> None:
        """Write a consistent copy, which appears whole or not at all."""
        with self._explained(), tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as folder:
            copy = Path(folder, target.name)
            copy.touch(0o600)
            self.backend.backup(copy)
            copy.replace(target)

    def compact(self) -> None:
        with self._explained():
            self.backend.compact()

    def _migrate(self) -> None:
        with self.reading() as db:
            found = _revision(db)
        if found == REVISION:
            return
        if found is not None and not _is_known(found):
            raise StorageError(
                f"The database {self.backend.name} is in format {found}, which is newer than this supervisor "
                f"({REVISION}). It was left untouched. Upgrade supervisor."
            )
        with self._explained(), self.backend.migrating() as db:
            _upgrade(db)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except IntegrityError as error:
            raise ConflictError("Another command changed the same thing first. Look again.") from error
        except (DBAPIError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            kind = UnavailableError if self.backend.is_passing(cause) else StorageError
            said = " ".join(str(cause).split())
            raise kind(f"Storage error in {self.backend.name}: {said}. {self.backend.remedy(cause)}") from error


def patiently(action: Callable[[], T], stopping: Callable[[], object] = lambda: False) -> T:
    """Repeat `action` while the database is unavailable, unless this process has been told to stop."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return action()
        except UnavailableError:
            if stopping():
                deadline = min(deadline, time.monotonic() + PATIENCE_WHEN_STOPPING)
            if time.monotonic() > deadline:
                raise
            time.sleep(0.25)


def _revision(db: Connection) -> str | None:
    if not inspect(db).has_table("alembic_version"):
        return None
    return db.execute(text("SELECT version_num FROM alembic_version")).scalar()


def _backend(home: Path, address: str | None) -> "SQLite | Postgres":
    if not address:
        return _sqlite(home, home / "supervisor.db")
    wrong = StorageError("$SUPERVISOR_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:////PATH.")
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        raise wrong from None
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return _sqlite(home, Path(str(url.database)).resolve())
    if url.get_backend_name() in ("postgresql", "postgres"):
        from supervisor.store.postgres import Postgres

        return Postgres(url)
    raise wrong


def _sqlite(home: Path, path: Path) -> SQLite:
    # In this order: while another process makes the database, it is empty, and there is no run yet.
    if any(home.glob("runs/*")) and is_emptied(path):
        raise StorageError(
            f"The database {path} is empty, but {home / 'runs'} holds runs, so it has been cut short. "
            "Put a backup in its place, or remove it to begin again without those runs."
        )
    return SQLite(path)


def _is_known(revision: str) -> bool:
    from alembic.script import ScriptDirectory  # it takes longer to import than most commands take to run

    return any(script.revision == revision for script in ScriptDirectory(_migrations()).walk_revisions())


def _upgrade(db: Connection) -> None:
    """Run what is missing, inside the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(_migrations()).replace("%", "%%"))
    with _one_at_a_time:
        command.upgrade(config, "head")


def _migrations() -> Path:
    """Inside the package in a wheel; beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "migrations" if (package / "migrations").is_dir() else package.parent / "migrations"
