"""What a process keeps between two polls of a forge: its connection, its rate limit, and what it last listed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta

from supervisor.api import control
from supervisor.api.start import submit
from supervisor.engine import at_rest, driver, storage
from supervisor.engine.open_run import Worker
from supervisor.engine.state import Connecting, with_phase
from supervisor.errors import ConflictError, SetupError
from supervisor.forge.interface import Forge
from supervisor.forge.model import PASSING, LoginError, RateLimitError
from supervisor.forge.programs import forge_of
from supervisor.goal.model import Goal
from supervisor.model.home import run_folder
from supervisor.model.run import UNFINISHED, Status
from supervisor.store.database import Store
from supervisor.store.following import key_holder, unfollow

INTERVAL = timedelta(minutes=1)
ISSUE_STAMP_LAG = timedelta(seconds=61)
"""An issue's stamp is the time of its last change: in whole seconds, and on GitLab moved once a minute at most."""


class Poller:
    """Threads may share one."""

    def __init__(self, store: Store, worker: Worker) -> None:
        self.store = store
        self.worker = worker
        self._forges: dict[tuple[object, ...], Forge] = {}
        self._limits: dict[object, RateLimitError] = {}
        self._lists: dict[tuple[object, ...], tuple[datetime, dict[int, str]]] = {}
        self._first_seen: dict[str, tuple[str, datetime]] = {}
        self.passed_over: dict[str, tuple[str, str]] = {}
        """Labelled issues that call for no run, each with its stamp and the reason."""

    @contextmanager
    def asking(self, goal: Goal, path: str, remote: str | None = None) -> Iterator[Forge]:
        """A rate limit is raised again, with no call, until it is over. A lost login reaches the inbox."""
        if (limit := self._limits.get(goal.workspace)) and limit.retry_at > self.worker.clock.now():
            raise RateLimitError(str(limit), limit.retry_at)
        key = (goal.workspace, remote, goal.trust)
        try:
            if key not in self._forges:
                self._forges[key] = forge_of(goal, path, remote, self.worker.signalled)
                self._withdraw_alarm(goal)
            yield self._forges[key]
        except SetupError as error:
            if isinstance(error, RateLimitError):
                self._limits[goal.workspace] = error
            if isinstance(error, PASSING) or self.worker.signalled():
                raise
            # After any other fault it connects anew, which tells a lost access from a fault of one call.
            if not self._forges.pop(key, None) or isinstance(error, LoginError):
                self._raise_alarm(goal, path, error)
            raise

    def labelled(self, forge: Forge, label: str, *, fresh: bool) -> dict[int, str]:
        """Taking issues and following them share one list, since each of its pages is a call."""
        key, now = (forge.client.host, forge.base.id, label), self.worker.clock.now()
        if fresh or key not in self._lists or self._lists[key][0] + INTERVAL <= now:
            self._lists[key] = now, forge.labelled(label)
        return self._lists[key][1]

    def has_stood(self, key: str, stamp: str, long: timedelta) -> bool:
        """Whether this has had the same stamp for so long."""
        now = self.worker.clock.now()
        if self._first_seen.get(key, ("",))[0] != stamp:
            self._first_seen[key] = stamp, now
        return now - self._first_seen[key][1] >= long

    def _alarm_key(self, goal: Goal) -> str:
        return f"forge of {self.store.host}:{goal.workspace}"

    def _raise_alarm(self, goal: Goal, path: str, error: SetupError) -> None:
        """The inbox holds runs, so one stands for the forge. It has no agent's work: resuming it only asks again."""
        if last := key_holder(self.store, key := self._alarm_key(goal)):
            if last.status is not Status.SUCCEEDED:
                return
            unfollow(self.store, last, None)
        text = f"Reach the forge of {goal.workspace}. Until then, its issues and pull requests are not followed."
        off = dict.fromkeys(("branch", "deliver", "issues", "plan", "pool", "sandbox", "schedule", "state_file"))
        goal = goal.model_copy(update=off | {"goal": text, "race": (), "parallel": 1, "follow": False})
        state = with_phase(storage.first_state(goal, None, path, self.store.host, detached=True), Connecting())
        run = replace(state.run, follow_key=key, workspace=str(run_folder(self.store.home, state.run.id)))
        with suppress(ConflictError):  # the daemon has taken it, and meets the same
            state = replace(state, run=submit(self.store, replace(state, run=run)))
            at_rest.apply(self.store, state, driver.failed, str(error), None)

    def _withdraw_alarm(self, goal: Goal) -> None:
        if alarm := key_holder(self.store, self._alarm_key(goal)):
            with suppress(ConflictError):
                if alarm.status in UNFINISHED:
                    control.cancel(self.store, alarm)
            unfollow(self.store, alarm, "the forge answers again")
