"""Imported into a daemon under test, for which a minute passes whenever $ROOT/poll is made.

Polling every second instead would cost more than all else in a test: each call starts a program.
"""

import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from supervisor.api import following, polling, schedules  # noqa: F401 - `schedules` keeps the real interval

_look = following.look


def _look_when_asked(*arguments):
    with suppress(FileNotFoundError):
        asked = Path(os.environ["ROOT"], "poll")
        asked.stat()
        fault = _look(*arguments)
        asked.unlink()
        return fault
    return None


following.look, polling.INTERVAL = _look_when_asked, timedelta(seconds=0.2)
