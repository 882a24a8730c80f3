"""Where state lives."""

import os
from pathlib import Path


def home() -> Path:
    if chosen := os.environ.get("SUPERVISOR_HOME"):
        return Path(chosen).expanduser().resolve()
    from platformdirs import user_state_path

    return user_state_path("loop-supervisor").resolve()


def run_folder(home: Path, run_id: str) -> Path:
    """A run's log, checkpoints and scratch files."""
    return home / "runs" / run_id


def worktrees_folder(home: Path) -> Path:
    return home / "worktrees"
