"""Copies the logs of a host's runs to the database, in batches and never on a run's own thread."""

import threading
from collections import deque
from contextlib import suppress
from itertools import groupby

from supervisor.errors import ConflictError
from supervisor.reports.log_reading import Event
from supervisor.store.database import Store
from supervisor.store.records import LINES_KEPT, add_lines


class SharedLog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsent: deque[Event] = deque(maxlen=LINES_KEPT)
        self._flushing = threading.Lock()

    def __call__(self, event: Event) -> None:
        self._unsent.append(event)

    def flush(self) -> None:
        """What cannot be stored now is kept for the next call."""
        with self._flushing:
            events = [self._unsent.popleft() for _ in range(len(self._unsent))]
            events.sort(key=_run_of)
            try:
                for run_id, its in groupby(events.copy(), _run_of):
                    batch = list(its)
                    with suppress(ConflictError):  # the run has been pruned
                        add_lines(self._store, run_id, batch)
                    del events[: len(batch)]
            finally:
                self._unsent.extendleft(reversed(events))


def _run_of(event: Event) -> str:
    return str(event["run_id"])
