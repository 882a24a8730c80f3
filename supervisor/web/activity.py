"""What a working run is doing now: the end of its log."""

import json
import os
from contextlib import suppress

from supervisor.home import run_folder
from supervisor.run.log_reading import in_words, log_files
from supervisor.store.database import Store
from supervisor.store.runs import Run

EVENTS = 10
TAIL_BYTES = 32_000


def latest_events(store: Store, run: Run) -> list[str]:
    """Empty for a run of another host, whose log is there."""
    lines: list[bytes] = []
    with suppress(OSError), log_files(run_folder(store.home, run.id))[1].open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        lines = file.read(TAIL_BYTES).splitlines()
    events = []
    for line in lines[-EVENTS:]:
        with suppress(ValueError):  # the first or the last line may be partial
            events.append(in_words(json.loads(line)))
    return events
