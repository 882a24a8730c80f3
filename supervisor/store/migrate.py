"""Bringing a database up to this code's format."""

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

# Alembic keeps its context in module globals.
_one_at_a_time = threading.Lock()


def knows(revision: str) -> bool:
    return any(script.revision == revision for script in ScriptDirectory(_folder()).walk_revisions())


def upgrade(db: Connection) -> None:
    """Run what is missing, inside the caller's transaction."""
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(_folder()).replace("%", "%%"))
    with _one_at_a_time:
        command.upgrade(config, "head")


def _folder() -> Path:
    """Inside the package in a wheel; beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "migrations" if (package / "migrations").is_dir() else package.parent / "migrations"
