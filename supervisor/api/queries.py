"""All that a person can ask. Methods import what they need when called, so that a listing starts quickly."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from supervisor.errors import ConflictError, SupervisorError
from supervisor.model.clock import Clock
from supervisor.model.home import run_folder
from supervisor.model.host import PoolHost
from supervisor.model.run import ENDED, FOR_THE_DAEMON, Escalation, Run, Status, StoredAttempt
from supervisor.model.spend import Spend, SpendBy, SpendRow
from supervisor.model.task import status_in_words
from supervisor.model.text import one_line
from supervisor.reports.totals import dropped_with
from supervisor.store import daemons, escalations, family, records, runs, spend
from supervisor.store.database import Store
from supervisor.store.liveness import is_live, mark_orphans, require_host
from supervisor.store.tasks import task_called, with_tasks

if TYPE_CHECKING:
    from supervisor.agents.builtin.history import StoredView
    from supervisor.conversation.messages import Message
    from supervisor.goal.agents import BuiltinSpec
    from supervisor.goal.model import Goal
    from supervisor.reports.log_reading import Event
    from supervisor.reports.progress import Progress


@dataclass(frozen=True)
class Statistics:
    runs: dict[Status, int]
    open_escalations: int
    oldest_open_escalation: datetime | None
    trips: dict[str, int]
    """Escalations, open or not, by trigger."""
    spend: Spend
    """Of the stored runs."""
    daemon_spend: Spend
    """Of daemons' runs, pruned ones included."""
    heartbeats: dict[str, datetime]
    """When each host's daemon last said that it was alive."""


class Queries:
    """The half of a `Supervisor` that only looks."""

    def __init__(self, home: str | os.PathLike[str] | None = None, *, clock: Clock | None = None) -> None:
        self.store = Store(Path(home).expanduser().resolve() if home else None)
        """For the daemon. It is no part of what programs may depend on."""
        self.clock = clock or Clock()
        self.home = self.store.home
        self.host = self.store.host
        self.folder: Path | None = None
        """Where the person is. With it, `last` is that project's last run, and never changes another's."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.store.backend.close()

    def get(self, run: str, *, task: str | None = None) -> Run:
        return with_tasks(self.store, self._row(run, task))

    def path(self, run: str, *, task: str | None = None) -> Path:
        """The folder in which the run works, and in which a person can take it over."""
        found = self._row(run, task)
        if found.status in ENDED and found.workspace != found.project:  # another task may have its place by now
            where = f" Its work is on the branch {found.branch}." if found.branch else ""
            raise SupervisorError(f"Run {found.id} has ended, and has no worktree any more.{where}")
        if found.has_children and found.status in FOR_THE_DAEMON:
            raise SupervisorError(f"Run {found.id} is at work, and would write over your edits. Name one of its tasks.")
        if found.host != self.host or not Path(found.workspace).is_dir():
            raise SupervisorError(
                f"Run {found.id} has no folder here. Its workspace is {found.host}:{found.workspace}."
            )
        return Path(found.workspace)

    def get_many(self, ids: Collection[str]) -> dict[str, Run]:
        """By their whole ids. One that no run has is left out."""
        return {run.id: with_tasks(self.store, run) for run in runs.get_runs(self._fresh(), ids)}

    def runs(
        self, status: str | Collection[str] = (), *, search: str = "", limit: int | None = None, offset: int = 0
    ) -> list[Run]:
        """Newest first. A plan stands for its tasks, whose runs are not listed."""
        names = [status] if isinstance(status, str) else status
        if unknown := set(names) - set(Status):
            raise SupervisorError(f"There is no status '{min(unknown)}'. Choose from {', '.join(Status)}.")
        statuses = [Status(name) for name in names]
        found = runs.list_runs(self._fresh(), statuses, search=search, limit=limit, offset=offset)
        return [with_tasks(self.store, run) for run in found]

    def count_by_status(self) -> dict[Status, int]:
        return runs.count_by_status(self.store)

    def recently_ended(self, limit: int) -> list[Run]:
        return [with_tasks(self.store, run) for run in runs.recently_ended(self.store, limit)]

    def unattended(self) -> list[Run]:
        """The runs that nobody will work: interrupted in a terminal, or the daemon's while it is down."""
        stranded = runs.stranded_runs(self._fresh(), limit=20)
        return stranded + (
            [] if self.daemon_is_up() else [run for run in runs.daemon_runs(self.store) if not run.parent_id]
        )

    def inbox(self, *, search: str = "", limit: int | None = None, offset: int = 0) -> list[Escalation]:
        """The open escalations, oldest first."""
        return escalations.inbox(self.store, limit, offset, search)

    def inbox_size(self) -> int:
        return escalations.inbox_size(self.store)

    def escalation(self, run: str) -> Escalation | None:
        """The run's open one."""
        return escalations.open_escalation(self.store, self._id(run))

    def escalations(self, run: str) -> list[Escalation]:
        """All that the run has had, oldest first."""
        return escalations.escalations_of(self.store, self._id(run))

    def answer_to(self, escalation: Escalation) -> str | None:
        """For the servers: in words, if a person's answer closed it."""
        return cast(
            str | None, records.load_state(self.store, escalation.run_id, escalations.answer_key(escalation.id))
        )

    def progress(self, run: str) -> Progress:
        """What has been tried, and the failure as it stands."""
        from supervisor.engine import storage

        return storage.load(self.store, self._find(run)).progress

    def waiting_guidance(self, run: str) -> list[str]:
        """What people have said that the agent has not been told, oldest first.

        Of a plan or a race, it is what any task has yet to hear or, once it has ended, never heard.
        """
        from supervisor.engine import storage

        found = self._find(run)
        if found.has_children:
            children = family.children if found.status in ENDED else family.unfinished_children
            told = [child.id for child in children(self.store, found.id) if child.last_guidance]
            return list(dict.fromkeys(words for child in told for words in self.waiting_guidance(child)))
        given = storage.load(self.store, found).loop.guidance_given
        return records.read_guidance(self.store, found.id, given, found.last_guidance)

    def attempts(self, run: str, first: int = 1, last: int | None = None) -> list[StoredAttempt]:
        return records.read_attempts(self.store, self._id(run), first, last)

    def ledger(self, run: str) -> dict[str, Any]:
        """In the JSON format that `Ledger` reads."""
        found = self.get(run)
        attempts = [attempt.body for attempt in self.attempts(found.id)]
        return {"goal": found.goal, "startedAt": found.created_at.isoformat(timespec="seconds"), "attempts": attempts}

    def messages(
        self,
        run: str,
        *,
        history: str | None = "",
        iteration: int | None = None,
        after: int = 0,
        limit: int | None = None,
    ) -> Iterator[records.StoredMessage]:
        """Oldest first: of the run's own history, of a delegate's, or with None of them all."""
        return records.read_messages(
            self.store, self._id(run), history=history, iteration=iteration, after=after, limit=limit
        )

    def view(self, run: str) -> StoredView:
        """What the built-in agent's model would be sent next."""
        if view := self._view(found := self.get(run), None):
            return view
        raise SupervisorError(f"Only the built-in agent has a view, and run {found.id} has {found.agent}.")

    def fates(self, run: str, messages: Sequence[Message]) -> Mapping[int, str]:
        """What has become of these messages in the view, by their `seq`."""
        view = self._view(self._find(run), messages) if messages else None
        return view.fates if view else {}

    def logs(
        self, run: str, *, follow: bool = False, last: int | None = None, task: str | None = None
    ) -> Iterator[Event]:
        """The run's log, or its `last` events. With `follow`, it goes on until the run comes to rest."""
        from supervisor.reports.log_reading import latest_events, read_log

        found = self._row(run, task)
        if found.pool:
            from supervisor.api.pools import stored_log

            if last:
                return iter(records.read_lines(self.store, found.id, last=last).values())
            return stored_log(self.store, found.id, follow=lambda: follow)
        require_host(self.store, found, "read its log")
        folder = run_folder(self.home, found.id)
        if last:
            return iter(latest_events(folder, last))
        return read_log(folder, lambda: follow and is_live(self.store, found.id))

    def spend(self, *, by: str = "project", since: str | timedelta | datetime | None = None) -> list[SpendRow]:
        """What was spent, by `project`, `agent` or `day`, pruned runs included. `since` may be `7d` or a date."""
        if by not in list(SpendBy):
            raise SupervisorError(f"Spend cannot be listed by '{one_line(by, 40)}'. Choose from {', '.join(SpendBy)}.")
        start = _read_since(since) if isinstance(since, str) else since
        start = self.clock.now() - start if isinstance(start, timedelta) else start
        return spend.spend_by(self.store, SpendBy(by), start)

    def statistics(self) -> Statistics:
        store = self._fresh()
        return Statistics(
            runs.count_by_status(store),
            escalations.inbox_size(store),
            escalations.oldest_open_escalation(store),
            escalations.escalations_by_trigger(store),
            spend.spend_of_runs(store),
            spend.spend_of_daemons(store),
            daemons.heartbeats(store),
        )

    def hosts(self) -> list[PoolHost]:
        """Those of every pool that have been heard from in the last day."""
        return daemons.pool_hosts(self.store)

    def daemon_is_up(self, host: str | None = None) -> bool:
        return daemons.daemon_is_up(self.store, host or self.host)

    def daemon_warnings(self, goal: Goal, host: str | None = None) -> list[str]:
        """Why the daemon might not be able to work this goal."""
        from supervisor.api import preflight

        return list(preflight.daemon_warnings(self.store, goal, host or self.host))

    def warnings(self, run: Run) -> list[str]:
        """Why what has just been asked of this run may not happen at once, or what goes with it."""
        if run.status is Status.QUEUED:
            return self.daemon_warnings(self.progress(run.id).goal, run.host)
        said = [f"Run {run.id} will be {run.requested} as soon as its process answers."] if run.requested else []
        is_dropped = run.parent_id and Status.CANCELLED in (run.status, run.requested)
        return said + (dropped_with(run, self.get(run.parent_id or "")) if is_dropped else [])

    def _fresh(self) -> Store:
        """With the status of each run brought up to date."""
        if mark_orphans(self.store):
            from supervisor.engine.stopping import settle_orphans

            settle_orphans(self.store)
        return self.store

    def _row(self, run: str, task: str | None = None, *, to_change: bool = False) -> Run:
        self._fresh()
        found = self._find(run, to_change=to_change)
        if task is None:
            return found
        if not (named := task_called(with_tasks(self.store, found), task)).run_id:
            raise ConflictError(
                f"Task {named.id} has not been worked ({status_in_words(named.status)}), so it has no run."
            )
        return runs.find_run(self.store, named.run_id)

    def _find(self, run: str, *, to_change: bool = False) -> Run:
        if run == "last" and self.folder and (last := runs.last_run_in(self.store, self.folder)):
            return [last, *family.ancestors(self.store, last)][-1]
        found = runs.find_run(self.store, run)
        if run == "last" and self.folder and to_change:
            raise SupervisorError(
                f"This folder has no run, and the last one is for {found.project}. Nothing was changed. "
                f"If you mean that run, give its id: {found.id}"
            )
        return found

    def _id(self, run: str) -> str:
        return self._find(run).id

    def _view(self, run: Run, shown: Sequence[Message] | None) -> StoredView | None:
        """With the fates of those `shown`, which spares reading all that lies between them and the stored view."""
        from supervisor.agents.builtin.history import stored_view, view_key
        from supervisor.engine import storage

        store, state = self.store, storage.load(self.store, run)
        if not state.agent.can.has_view:
            return None
        record = records.load_state(store, run.id, storage.agent_key(view_key()))
        through = record["through"] if record and shown else 0
        history = [message for message in shown or () if (message.seq or 0) <= through]
        history += [stored.message for stored in records.read_messages(store, run.id, history="", after=through)]
        fetch = partial(records.fetch_messages, store, run.id)
        return stored_view(cast("BuiltinSpec", state.agent), state.goal, record, history, fetch)


def _read_since(text: str) -> timedelta | datetime:
    from supervisor.goal.units import parse_duration

    try:
        if "-" in text[1:]:
            return datetime.fromisoformat(text).astimezone()
        return timedelta(seconds=parse_duration(text))
    except (ValueError, OverflowError) as error:
        raise SupervisorError(
            f"Cannot tell since when: {one_line(str(error))}. A date is written as 2026-03-31."
        ) from None
