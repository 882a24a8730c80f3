import threading
from contextlib import ExitStack

import pytest

from supervisor import Supervisor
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

    def start(clock=None, **options):
        stop()
        daemon = Daemon(opened.enter_context(Supervisor(clock=clock)), **{"max_runs": 4} | options)
        running.append((daemon, threading.Thread(target=daemon.serve)))
        running[-1][1].start()
        return daemon

    with ExitStack() as opened:
        yield start
        stop()
