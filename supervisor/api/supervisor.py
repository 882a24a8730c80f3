"""The `Supervisor`. Its methods import what they need when they are called, so that a listing starts quickly."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from supervisor.api.overview import Statistics, statistics_of
from supervisor.errors import SupervisorError
from supervisor.model.clock import Clock
from supervisor.model.home import run_folder
from supervisor.model.host import PoolHost
from supervisor.model.run import ENDED, LIVE, Escalation, Run, Status, StoredAttempt
from supervisor.model.spend import SpendRow
from supervisor.store import daemons, escalations, family, records, runs
from supervisor.store.database import Store
from supervisor.store.liveness import is_live, mark_orphans, require_host
from supervisor.store.schedules import StoredSchedule, list_schedules
from supervisor.store.tasks import with_tasks

if TYPE_CHECKING:
    from supervisor.agents.builtin.history import StoredView
    from supervisor.api.changes import Diff, Restored
    from supervisor.api.goals import GoalSource
    from supervisor.api.merging import Merged
    from supervisor.conversation.messages import Message
    from supervisor.engine.open_run import Worker
    from supervisor.goal.model import Goal
    from supervisor.reports.log import Listener
    from supervisor.reports.log_reading import Event
    from supervisor.reports.progress import Progress

StopSignal = Callable[[], Status | None]
POLL_SECONDS = 0.05


class Supervisor:
    """The runs that are kept in one `home`. Threads may share it.

    A `run` is an id, a unique prefix of one, or `last`. Every refusal is a `SupervisorError`.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None, *, clock: Clock | None = None) -> None:
        self.store = Store(Path(home).expanduser().resolve() if home else None)
        """For the daemon. It is no part of what programs may depend on."""
        self.clock = clock or Clock()
        self.home = self.store.home
        self.host = self.store.host

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.store.backend.close()

    # Starting and answering

    def start(
        self,
        goal: GoalSource,
        *,
        detach: bool = False,
        new: bool = False,
        overrides: Mapping[str, str | bool] | None = None,
        on_event: Listener | None = None,
        stop: StopSignal | None = None,
    ) -> Run:
        """Work a goal here until its run comes to rest, or with `detach` queue it for the daemon.

        A goal file that has an unfinished run goes on with it, unless `new` cancels that. `on_event` gets each line of
        the log. `stop` is polled, and ends the work by returning `paused` or `interrupted`. `overrides` has keys
        that replace the goal's own, as the command's options do.
        """
        from supervisor.api import goals, starting

        read, worker = goals.read_goal(goal, overrides), self._worker(on_event, stop)
        run = starting.start(
            self._fresh(), read, goals.file_of(goal), worker, detach=detach, new=new, overrides=overrides
        )
        return self._notified(run, on_event)

    def resume(
        self,
        run: str,
        message: str = "",
        *,
        caps: Mapping[str, float | str | None] | None = None,
        agent: str | None = None,
        reload: bool = False,
        accept_changes: bool = False,
        escalation_id: str | None = None,
        detach: bool = False,
        on_event: Listener | None = None,
        stop: StopSignal | None = None,
    ) -> Run:
        """Go on with a run, and so answer its escalation, as `start` would work it.

        `caps` has new totals, such as `{"cost_budget": 20}`; None lifts one. With `escalation_id`, the answer is
        refused unless that escalation is the open one. Answering a task goes on with its plan, and returns the plan.
        """
        from supervisor.api import answering, resuming
        from supervisor.goal.units import read_caps

        answer = resuming.Answer(message, read_caps(caps or {}), agent, reload, accept_changes, escalation_id)
        worker = self._worker(on_event, stop)
        worked = answering.answer_and_work(self.store, self._row(run), answer, worker, detach=detach)
        return self._notified(worked, on_event)

    def accept(
        self, run: str, *, escalation_id: str | None = None, detach: bool = False, on_event: Listener | None = None
    ) -> Run:
        """End an escalated run as succeeded and unverified, with its work as it is: here, or in the daemon."""
        from supervisor.api import answering, resuming

        answer, worker = resuming.Answer(escalation_id=escalation_id, accept=True), self._worker(on_event, None)
        worked = answering.answer_and_work(self.store, self._row(run), answer, worker, detach=detach)
        return self._notified(worked, on_event)

    def revise(
        self,
        run: str,
        message: str,
        *,
        detach: bool = False,
        on_event: Listener | None = None,
        stop: StopSignal | None = None,
    ) -> Run:
        """Start a new run on a succeeded run's work, with its branch and pull request, as `start` would work it."""
        from supervisor.api import revising

        worker = self._worker(on_event, stop)
        return self._notified(revising.revise(self.store, self.get(run), message, worker, detach=detach), on_event)

    def tell(self, run: str, message: str) -> Run:
        """Give guidance, which the agent gets at its next step or iteration."""
        from supervisor.api import control

        return control.tell(self.store, self.get(run), message)

    def pause(self, run: str, *, timeout: float = 20) -> Run:
        """Stop the agent, and keep the run for `resume`. If it has not stopped in time, `requested` is set."""
        from supervisor.api import control

        return self._until(control.pause(self.store, self._row(run)), lambda run: not run.requested, timeout)

    def cancel(self, run: str, *, timeout: float = 20, escalation_id: str | None = None) -> Run:
        """End a run for good, and leave its workspace as it is.

        It waits as `pause` does, and takes an `escalation_id` as `resume` does.
        """
        from supervisor.api import control

        asked = control.cancel(self.store, self._row(run), escalation_id)
        return self._until(asked, lambda run: not run.requested, timeout)

    def wait(self, run: str, timeout: float | None = None) -> Run:
        """The run once it needs a person or has ended, or as it stands after `timeout` seconds."""

        def at_rest(run: Run) -> bool:
            return run.status not in LIVE and not (run.detached and run.status is Status.INTERRUPTED)

        return self._until(self.get(run), at_rest, timeout)

    # Looking

    def get(self, run: str) -> Run:
        return with_tasks(self.store, self._row(run))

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

    def progress(self, run: str) -> Progress:
        """What has been tried, and the failure as it stands."""
        from supervisor.engine import storage

        return storage.load(self.store, runs.find_run(self.store, run)).progress

    def waiting_guidance(self, run: str) -> list[str]:
        """What people have said that the agent has not been told, oldest first.

        Of a plan or a race, it is what any task has yet to hear or, once it has ended, never heard.
        """
        from supervisor.engine import storage

        found = runs.find_run(self.store, run)
        if found.kind:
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
        from supervisor.api.view import load_view

        return load_view(self.store, self.get(run))

    def fates(self, run: str, messages: Sequence[Message]) -> Mapping[int, str]:
        """What has become of these messages in the view, by their `seq`."""
        from supervisor.api.view import fates_of

        return fates_of(self.store, runs.find_run(self.store, run), messages)

    def logs(self, run: str, *, follow: bool = False, last: int | None = None) -> Iterator[Event]:
        """The run's log, or its `last` events. With `follow`, it goes on until the run comes to rest."""
        from supervisor.reports.log_reading import latest_events, read_log

        found = self.get(run)
        if found.pool:
            from supervisor.api.pooling import stored_log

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
        from supervisor.api import spending

        return spending.report(self.store, by, since, self.clock.now())

    def statistics(self) -> Statistics:
        return statistics_of(self._fresh())

    def hosts(self) -> list[PoolHost]:
        """Those of every pool that have been heard from in the last day."""
        return daemons.pool_hosts(self.store)

    def daemon_is_up(self, host: str | None = None) -> bool:
        return daemons.daemon_is_up(self.store, host or self.host)

    def daemon_warnings(self, goal: Goal, host: str | None = None) -> list[str]:
        """Why the daemon might not be able to work this goal."""
        from supervisor.api import readiness

        return list(readiness.daemon_warnings(self.store, goal, host or self.host))

    # A run's changes

    def diff(
        self,
        run: str,
        iteration: int | None = None,
        *,
        stat: bool = False,
        paths: Sequence[str] = (),
        per_file: int | None = None,
    ) -> Diff:
        """What one iteration changed, or the whole run so far; in all files, or in `paths` within the workspace.

        With `per_file`, `changes` lists every file, each with up to that many bytes of its own patch.
        """
        from supervisor.api import changes

        return changes.diff(self.store, self.get(run), iteration, stat=stat, paths=paths, per_file=per_file)

    def tampering_diff(self, run: str, *, per_file: int) -> Diff:
        """The changes that stopped a run for tampering, as `diff` gives them by file."""
        from supervisor.api import changes

        return changes.tampering(self.store, self.get(run), per_file)

    def restore(
        self,
        run: str,
        iteration: int | str | None = None,
        *,
        checkpoint: str | None = None,
        along_with: Callable[[], object] = lambda: None,
        everything: bool = False,
        dry_run: bool = False,
        on_saved: Callable[[Restored], object] = lambda _: None,
    ) -> Restored:
        """Undo the run's changes, or with `everything` anyone's. With no target, undo the tampering that stopped it.

        `along_with` is called with the workspace held, so a run that it hands to the daemon starts only after the
        restore. If it raises, no file changes. For a pool's run it is called last instead.
        `on_saved` gets the result before the first file changes.
        """
        from supervisor.api import changes

        target = None if iteration is None else str(iteration)
        return changes.restore(
            self.store,
            self.get(run),
            target,
            checkpoint,
            along_with=along_with,
            everything=everything,
            dry_run=dry_run,
            on_saved=on_saved,
        )

    def merge(self, run: str) -> Merged:
        """Merge the run's branch into the one that its project's checkout is on, or refuse and change nothing."""
        from supervisor.api import merging

        return merging.merge(self.store, self.get(run))

    # Schedules and upkeep

    def schedules(self) -> list[StoredSchedule]:
        return list_schedules(self.store)

    def add_schedule(self, goal_file: str | os.PathLike[str]) -> StoredSchedule:
        """Have the daemon start a goal on its schedule. Adding it again updates it."""
        from supervisor.api import schedules

        return schedules.add(self.store, goal_file, self.clock.now())

    def remove_schedule(self, name: str) -> StoredSchedule:
        """By its id, a unique prefix of that, or its goal file."""
        from supervisor.api import schedules

        return schedules.remove(self.store, name)

    def prune(self, older_than: timedelta) -> list[str]:
        """Remove the runs that ended longer ago than this, and return their ids."""
        from supervisor.api import control

        return control.prune(self.store, self.clock.now() - older_than)

    def backup(self, file: str | os.PathLike[str]) -> None:
        """Write a consistent copy of the database, even while runs are working."""
        target = Path(file).resolve()
        if target.is_dir() or not target.parent.is_dir():
            raise SupervisorError(f"Cannot write {target}. Name a file in a folder that exists.")
        if str(target).removesuffix("-wal").removesuffix("-shm") == self.store.backend.name:
            raise SupervisorError(f"{target} is the database itself. Name another file.")
        self.store.backup(target)

    def _fresh(self) -> Store:
        """With the status of each run brought up to date."""
        if mark_orphans(self.store):
            from supervisor.engine.stopping import settle_orphans

            settle_orphans(self.store)
        return self.store

    def _row(self, run: str) -> Run:
        return runs.find_run(self._fresh(), run)

    def _id(self, run: str) -> str:
        return runs.find_run(self.store, run).id

    def _worker(self, on_event: Listener | None, stop: StopSignal | None) -> Worker:
        from supervisor.engine.open_run import Worker

        def signalled() -> Status | None:
            return Status(status) if stop and (status := stop()) else None

        return Worker(signalled, on_event, clock=self.clock)

    def _notified(self, run: Run, on_event: Listener | None) -> Run:
        """There may be no daemon to send the notifications of a run that was worked here."""
        from supervisor.reports.notifier import send_now

        if run.status in (Status.SUCCEEDED, Status.ESCALATED):
            send_now(self.store, run.id, on_event)
        return with_tasks(self.store, run)

    def _until(self, run: Run, reached: Callable[[Run], bool], timeout: float | None) -> Run:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not reached(run) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            run = self._row(run.id)
        return with_tasks(self.store, run)
