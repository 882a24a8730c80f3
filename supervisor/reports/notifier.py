"""Delivering stored notifications: at least once each, and never on a run's own thread."""

import json
import os
import threading
import time
from datetime import timedelta
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from supervisor.clock import now
from supervisor.environment import environment
from supervisor.errors import StorageError, SupervisorError, require_extra
from supervisor.goal.variables import expand
from supervisor.process.executor import Executor
from supervisor.process.lock import Lock
from supervisor.process.masking import Masker
from supervisor.reports.log import Listener, make_logger
from supervisor.store.database import Store
from supervisor.store.notifications import Notification, is_undelivered, mark_delivered, mark_failed, undelivered
from supervisor.text import clip, one_line

AT_ONCE = 8
COMMAND_TIMEOUT = 30
LONGEST_BACKOFF = 600
FLUSH_TRIES, FLUSH_SECONDS = 3, 5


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
                    self._record(notification, _deliver(notification, lock))
        except StorageError as error:
            self.log.warning("notification_not_recorded", reason=str(error))

    def _record(self, notification: Notification, error: str | None) -> None:
        if error is None:
            mark_delivered(self.store, notification)
            return
        error = one_line(Masker.for_environment(os.environ)(error), 500)
        backoff = timedelta(seconds=min(LONGEST_BACKOFF, 2 ** min(notification.tries, 10)))
        mark_failed(self.store, notification, error, now() + backoff)
        if error != notification.error:
            self.log.warning("notification_failed", run_id=notification.run_id, reason=error)


def _deliver(notification: Notification, lock: Lock) -> str | None:
    """What went wrong, if anything did."""
    try:
        return _by_apprise(notification) if "url" in notification.target else _by_command(notification, lock)
    except SupervisorError as error:
        return str(error)
    except Exception as error:  # one of Apprise's many plugins; its message may hold the URL
        return f"Sending it raised {type(error).__name__}."


def _by_command(notification: Notification, lock: Lock) -> str | None:
    """The event goes to stdin alone, so nothing that an agent wrote is ever read by a shell."""
    target = notification.target
    env = environment(target["path"])
    command = target.get("command") or expand(f"${{{target['command_from']}}}", env)
    folder = Path(target["cwd"])
    executor = Executor(folder if folder.is_dir() else Path.home(), env, Masker.for_environment(env), lock)
    event = json.dumps({"id": notification.id} | notification.event)
    finished = executor.run(command, stdin=event + "\n", timeout=COMMAND_TIMEOUT, limit=2000)
    if finished.ok:
        return None
    how = f"exited with code {finished.exit_code}" if finished.ending == "exited" else "timed out"
    return f"The notify command {how}. {finished.output}".strip()


def _by_apprise(notification: Notification) -> str | None:
    require_extra("apprise", "notify", "A notification URL")
    import apprise

    url = expand(notification.target["url"], os.environ)
    if index := notification.target.get("index"):
        url = " ".join(url.split()[int(index) : int(index) + 1])
    sender = apprise.Apprise()
    if not sender.add(url):
        return "Apprise does not accept the URL. Try it with: apprise -vv -b test URL"
    event = notification.event
    # Head and tail are why it stopped and how to go on.
    room = min(service.body_maxlen for service in sender) - len(event["title"]) - 2
    sent = sender.notify(
        clip(event["summary"], max(room, 100)),
        title=event["title"],
        notify_type=apprise.NotifyType.SUCCESS if event["event"] == "succeeded" else apprise.NotifyType.WARNING,
        body_format=apprise.NotifyFormat.TEXT,
    )
    return None if sent else "The service did not take it. Try the URL with: apprise -vv -b test URL"


def send_now(store: Store, run_id: str, listener: Listener | None) -> None:
    log = make_logger(Masker.for_environment(os.environ), listener)
    if Notifier(store, log).flush(run_id):
        log.warning("notification_kept", run_id=run_id, reason="The daemon, or the next run, will try again.")
