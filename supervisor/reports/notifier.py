"""Delivering stored notifications: at least once each, and never on a run's own thread."""

import json
import os
import threading
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

from structlog.typing import FilteringBoundLogger

from supervisor.errors import RefusedError, StorageError, SupervisorError
from supervisor.goal.values import expand
from supervisor.model.clock import now
from supervisor.model.text import one_line
from supervisor.process.environment import environment
from supervisor.process.executor import Executor
from supervisor.process.lock import Lock
from supervisor.process.masking import Masker
from supervisor.reports.by_apprise import send_by_apprise
from supervisor.reports.by_telegram import send_by_telegram
from supervisor.reports.links import page_link
from supervisor.reports.log import Listener, make_logger
from supervisor.store.database import Store
from supervisor.store.notifications import Notification, is_undelivered, mark_delivered, mark_failed, undelivered

AT_ONCE = 8
COMMAND_TIMEOUT = 30
LONGEST_BACKOFF = 600
FLUSH_TRIES, FLUSH_SECONDS = 3, 5
MOST_TRIES = 1000  # about a week
LAST_CHANCE = timedelta(days=1)
"""For one that its service has refused. Until then `doctor` shows it, and a person may mend the cause."""


class Notifier:
    def __init__(self, store: Store, log: FilteringBoundLogger) -> None:
        self.store = store
        self.log = log
        self._sending: dict[str, threading.Thread] = {}

    def send_due(self) -> None:
        """Start on those that are due, each in its own thread, so that a target that hangs delays no other."""
        self._sending = {key: thread for key, thread in self._sending.items() if thread.is_alive()}
        for notification in undelivered(self.store, due_by=now()):
            if notification.id not in self._sending and len(self._sending) < AT_ONCE:
                thread = threading.Thread(target=self._try, args=[notification], daemon=True)
                self._sending[notification.id] = thread
                thread.start()

    def flush(self, run_id: str) -> list[Notification]:
        """Try the run's notifications a few times, with whatever else is due. Returns the run's that are left."""
        deadline = time.monotonic() + FLUSH_SECONDS
        self.send_due()
        while (
            any(n.tries < FLUSH_TRIES for n in undelivered(self.store, run_id=run_id)) and time.monotonic() < deadline
        ):
            time.sleep(0.05)
            self.send_due()
        self.join(deadline + COMMAND_TIMEOUT)
        return undelivered(self.store, run_id=run_id)

    def join(self, deadline: float) -> None:
        for thread in self._sending.values():
            thread.join(max(0, deadline - time.monotonic()))

    def _try(self, notification: Notification) -> None:
        # The lock keeps a terminal and the daemon from both sending it, and a crash frees it at once.
        if not (lock := Lock.acquire(self.store.home / "locks" / f"notification-{notification.id[:2]}")):
            return
        try:
            with lock:
                if is_undelivered(self.store, notification):
                    self._record(notification, _deliver(notification, self.store.home, lock))
        except StorageError as error:
            self.log.warning("notification_not_recorded", reason=str(error))

    def _record(self, notification: Notification, failure: SupervisorError | None) -> None:
        if failure is None:
            mark_delivered(self.store, notification)
            return
        error, tries = one_line(Masker.for_environment(os.environ)(str(failure)), 500), notification.tries + 1
        refused = isinstance(failure, RefusedError) and tries >= FLUSH_TRIES
        if tries >= MOST_TRIES or (refused and tries > FLUSH_TRIES and error == notification.error):
            mark_delivered(self.store, notification)
            self.log.error("notification_dropped", run_id=notification.run_id, reason=error)
            return
        backoff = LAST_CHANCE if refused else timedelta(seconds=min(LONGEST_BACKOFF, 2 ** min(notification.tries, 10)))
        mark_failed(self.store, notification, error, now() + backoff)
        if error != notification.error:
            self.log.warning("notification_failed", run_id=notification.run_id, reason=error)


def _deliver(notification: Notification, home: Path, lock: Lock) -> SupervisorError | None:
    """What went wrong, if anything did."""
    target = notification.target
    event = {"id": notification.id, "url": page_link(notification.run_id)} | notification.event
    try:
        if "url" in target:
            send_by_apprise(target, event, home)
        elif "telegram" in target:
            send_by_telegram(target["telegram"], event)
        else:
            _by_command(target, event, lock)
    except SupervisorError as error:
        return error
    except Exception as error:  # one of Apprise's many plugins; its message may hold the URL
        return SupervisorError(f"Sending it raised {type(error).__name__}.")
    return None


def _by_command(target: dict[str, str], event: dict[str, Any], lock: Lock) -> None:
    """The event goes to stdin alone, so nothing that an agent wrote is ever read by a shell."""
    env = environment(target["path"])
    command = target.get("command") or expand(f"${{{target['command_from']}}}", env)
    folder = Path(target["cwd"])
    executor = Executor(folder if folder.is_dir() else Path.home(), env, Masker.for_environment(env), lock)
    finished = executor.run(command, stdin=json.dumps(event) + "\n", timeout=COMMAND_TIMEOUT, limit=2000)
    if not finished.ok:
        how = f"exited with code {finished.exit_code}" if finished.ending == "exited" else "timed out"
        raise SupervisorError(f"The notify command {how}. {finished.output}".strip())


def send_now(store: Store, run_id: str, listener: Listener | None) -> None:
    log = make_logger(Masker.for_environment(os.environ), listener)
    if Notifier(store, log).flush(run_id):
        log.warning("notification_kept", run_id=run_id, reason="The daemon, or the next run, will try again.")
