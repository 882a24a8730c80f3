import threading

import pytest

from supervisor.daemon.serve import Daemon
from supervisor.store.database import Store


@pytest.fixture
def store():
    with Store() as store:
        yield store


@pytest.fixture
def serve(store):
    """Runs a daemon in a thread of this process, where its clock can be scripted. Starting one stops the last."""
    running = []

    def stop():
        for daemon, thread in running:
            daemon.stop()
            thread.join()

    def start(**options):
        stop()
        daemon = Daemon(store, **{"max_runs": 4} | options)
        running.append((daemon, threading.Thread(target=daemon.serve)))
        running[-1][1].start()
        return daemon

    yield start
    stop()
