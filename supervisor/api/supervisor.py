"""All that a person can do to a run. Methods import what they need when called, so that a listing starts quickly."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from supervisor.api.queries import Queries
from supervisor.model.run import LIVE, Run, Status
from supervisor.model.text import plain
from supervisor.store.schedules import StoredSchedule, list_schedules
from supervisor.store.tasks import with_tasks

if TYPE_CHECKING:
    from supervisor.api.answers import Answer, Answered
    from supervisor.api.changes import Diff
    from supervisor.api.goals import GoalSource
    from supervisor.api.merge import Merged
    from supervisor.api.restoring import Restored
    from supervisor.api.start import Warn
    from supervisor.engine.open_run import Worker
    from supervisor.planner.trial import Trial
    from supervisor.plans.dropping import Dropped
    from supervisor.reports.links import Button
    from supervisor.reports.log import Listener

StopSignal = Callable[[], Status | None]
POLL_SECONDS = 0.05


class Supervisor(Queries):
    """The runs that are kept in one `home`. Threads may share it.

    A `run` is an id, a unique prefix of one, or `last`; with `task`, it is the run of that plan's task with that id.
    Every refusal is a `SupervisorError`.
    """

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
        on_warning: Warn | None = None,
        issue: int | None = None,
    ) -> Run:
        """Work a goal here until its run comes to rest, or with `detach` queue it for the daemon.

        A goal file that has an unfinished run goes on with it, unless `new` cancels that. `on_event` gets each line of
        the log. `stop` is polled, and ends the work by returning `paused` or `interrupted`. `overrides` has keys
        that replace the goal's own, as the command's options do. `on_warning` gets what `doctor` would say of it.
        With `issue`, that issue of the project's forge says what is to be achieved.
        """
        from supervisor.api import start

        worker, overrides = self._worker(on_event, stop), {**(overrides or {}), **({"issues": True} if issue else {})}
        first = start.first_of(self._fresh(), goal, overrides, on_warning, detach=detach)
        if not issue:
            return self._notified(start.start(self.store, first, worker, detach=detach, new=new), worker)
        from supervisor.api.issues import start_issue

        run = start_issue(self.store, first, issue, worker, detach=detach, new=new)
        return run if detach else self._notified(run, worker)

    def plan(
        self,
        text: str,
        goal_file: str | os.PathLike[str] = "goal.yaml",
        *,
        output: str | os.PathLike[str] | None = None,
        overrides: Mapping[str, str | bool] | None = None,
        caps: Mapping[str, float | str | None] | None = None,
        attended: bool = False,
        detach: bool = False,
        on_event: Listener | None = None,
        stop: StopSignal | None = None,
        on_warning: Warn | None = None,
    ) -> Run:
        """Have the goal file's agent write a plan for `text`, as `start` would work it. A missing goal file is written.

        If it is `attended`, it escalates with its questions and with its draft, which `accept` takes.
        """
        from supervisor.api import planning
        from supervisor.goal.units import read_caps

        wanted = planning.Wanted(
            plain(text), Path(goal_file), Path(output) if output else None, overrides or {}, attended
        )
        worker = self._worker(on_event, stop)
        run = planning.plan(self._fresh(), wanted, read_caps(caps or {}), worker, on_warning, detach=detach)
        return self._notified(run, worker)

    def draft(self, run: str) -> str:
        """What a planner that has not ended has written so far."""
        from supervisor.api import planning

        return planning.draft(self.store, self._row(run))

    def try_plan(
        self,
        goal_file: str | os.PathLike[str] = "goal.yaml",
        file: str | os.PathLike[str] | None = None,
        *,
        overrides: Mapping[str, str | bool] | None = None,
        stop: StopSignal | None = None,
    ) -> Iterator[Trial]:
        """Run each task's check on today's code: of the plan in `file`, or of the goal's. No agent is paid."""
        from supervisor.api import planning

        named = Path(file) if file else None
        return planning.try_plan(self.store, Path(goal_file), named, overrides or {}, stop or (lambda: None))

    def resume(
        self,
        run: str,
        message: str = "",
        *,
        caps: Mapping[str, float | str | None] | None = None,
        agent: str | None = None,
        check: str | None = None,
        setup: str | None = None,
        reload: bool = False,
        accept_changes: bool = False,
        escalation_id: str | None = None,
        detach: bool = False,
        on_event: Listener | None = None,
        stop: StopSignal | None = None,
        task: str | None = None,
        done: bool = False,
    ) -> Run:
        """Go on with a run, and so answer its escalation, as `start` would work it.

        `caps` has new totals, such as `{"cost_budget": 20}`; None lifts one. With `escalation_id`, the answer is
        refused unless that escalation is the open one. Answering a task goes on with its plan, and returns the plan.
        `check` and `setup` are new commands, for a run that has no goal file.
        With `done`, its workspace is judged as you have left it, and no agent works on it.
        """
        from supervisor.api import answers
        from supervisor.goal.units import read_caps

        answer = answers.Answer(
            message,
            read_caps(caps or {}),
            agent,
            reload,
            accept_changes,
            escalation_id,
            check=check,
            setup=setup,
            done=done,
        )
        worker = self._worker(on_event, stop)
        worked = answers.answer_and_work(self.store, self._target(run, task), answer, worker, detach=detach)
        return self._notified(worked, worker)

    def accept(
        self,
        run: str,
        *,
        escalation_id: str | None = None,
        detach: bool = False,
        on_event: Listener | None = None,
        task: str | None = None,
    ) -> Run:
        """End an escalated run as succeeded and unverified, with its work as it is: here, or in the daemon."""
        from supervisor.api import answers

        answer, worker = answers.Answer(escalation_id=escalation_id, accept=True), self._worker(on_event, None)
        worked = answers.answer_and_work(self.store, self._target(run, task), answer, worker, detach=detach)
        return self._notified(worked, worker)

    def answer(self, run: str, answer: Answer, *, task: str | None = None) -> Answered:
        """For the servers: as `resume` or `accept`, of a run that has stopped, with the work left to the daemon."""
        from supervisor.api import answers

        return answers.hand_to_daemon(self.store, self._target(run, task), answer, self._worker(None, None))

    def press(self, button: Button, run: str, escalation_id: str, message: str = "") -> str:
        """For the servers: answer by a notification's button. Returns what to tell the person."""
        from supervisor.api import answers

        return answers.press(self.store, button, self._row(run), escalation_id, message, self._worker(None, None))

    def revise(
        self,
        run: str,
        message: str = "",
        *,
        detach: bool = False,
        on_event: Listener | None = None,
        stop: StopSignal | None = None,
        task: str | None = None,
    ) -> Run:
        """Start a new run on a succeeded run's work, with its branch and pull request, as `start` would work it.

        Its agent gets the `message`, and the request's news: failed CI, reviews and conflicts.
        To revise a `task` of a plan that has not ended, the plan goes on with one more task.
        """
        from supervisor.api import revisions, tasks

        worker = self._worker(on_event, stop)
        if task is not None:
            return self._notified(
                tasks.revise(self.store, self._target(run), task, message, worker, detach=detach), worker
            )
        return self._notified(revisions.revise(self.store, self._target(run), message, worker, detach=detach), worker)

    def drop(self, run: str, task: str, *, on_event: Listener | None = None) -> Dropped:
        """Take a task out of a plan and off its branch, with those that come after it; or refuse and change nothing."""
        from supervisor.api import tasks

        return tasks.drop(self.store, self._target(run), task, self._worker(on_event, None))

    def follow(self, run: str, *, on_event: Listener | None = None, stop: StopSignal | None = None) -> Run:
        """Keep a run's pull request mergeable until it is merged or closed, or needs you. Returns its last run."""
        from supervisor.api.following import follow_here

        return with_tasks(self.store, follow_here(self.store, self._target(run), self._worker(on_event, stop)))

    def tell(self, run: str, message: str) -> Run:
        """Give guidance, which the agent gets at its next step or iteration."""
        from supervisor.api import control

        return control.tell(self.store, self._target(run), message)

    def pause(self, run: str, *, timeout: float = 20) -> Run:
        """Stop the agent, and keep the run for `resume`. If it has not stopped in time, `requested` is set."""
        from supervisor.api import control

        return self._until(control.pause(self.store, self._target(run)), lambda run: not run.requested, timeout)

    def cancel(
        self, run: str, *, timeout: float = 20, escalation_id: str | None = None, task: str | None = None
    ) -> Run:
        """End a run for good, and leave its workspace as it is. Of a success, stop following its request.

        It waits as `pause` does, and takes an `escalation_id` as `resume` does.
        """
        from supervisor.api import control

        asked = control.cancel(self.store, self._target(run, task), escalation_id)
        return self._until(asked, lambda run: not run.requested, timeout)

    def wait(self, run: str, timeout: float | None = None) -> Run:
        """The run once it needs a person or has ended, or as it stands after `timeout` seconds."""

        def at_rest(run: Run) -> bool:
            return run.status not in LIVE and not (run.detached and run.status is Status.INTERRUPTED)

        return self._until(self.get(run), at_rest, timeout)

    # A run's changes

    def diff(
        self,
        run: str,
        iteration: int | None = None,
        *,
        stat: bool = False,
        paths: Sequence[str] = (),
        task: str | None = None,
        per_file: int | None = None,
    ) -> Diff:
        """What one iteration changed, or the whole run so far; in all files, or in `paths` within the workspace.

        With `per_file`, `changes` lists every file, each with up to that many bytes of its own patch.
        """
        from supervisor.api import changes

        return changes.diff(self.store, self._row(run, task), iteration, stat=stat, paths=paths, per_file=per_file)

    def patch(
        self, run: str, iteration: int | None = None, *, paths: Sequence[str] = (), task: str | None = None
    ) -> bytes:
        """The same changes byte for byte, binary files included, as `git apply` takes them. Secrets are masked."""
        from supervisor.api import changes

        return changes.patch(self.store, self._row(run, task), iteration, paths)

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
        everything: bool = False,
        dry_run: bool = False,
        on_saved: Callable[[Restored], object] = lambda _: None,
    ) -> Restored:
        """Undo the run's changes, or with `everything` anyone's. With no target, undo the tampering that stopped it.

        `on_saved` gets the result before the first file changes.
        """
        from supervisor.api import restoring

        target = None if iteration is None else str(iteration)
        return restoring.restore(
            self.store,
            self._row(run, to_change=not dry_run),
            target,
            checkpoint,
            everything=everything,
            dry_run=dry_run,
            on_saved=on_saved,
        )

    def branches(self, run: str) -> dict[str, str]:
        """The run's local branches and its tasks', each with where it holds a secret, or with an empty text."""
        from supervisor.api import upkeep

        return upkeep.branches_of(self.store, self.get(run))

    def merge(self, run: str, *, dry_run: bool = False) -> Merged:
        """Merge what the run's page shows into the branch that its project is on, or refuse and change nothing."""
        from supervisor.api import merge

        return merge.merge(self.store, self._row(run, to_change=not dry_run), dry_run=dry_run)

    # Schedules and upkeep

    def schedules(self) -> list[StoredSchedule]:
        return list_schedules(self.store)

    def add_schedule(self, goal_file: str | os.PathLike[str], *, on_warning: Warn = lambda _: None) -> StoredSchedule:
        """Have the daemon start a goal on its schedule. Adding it again updates it."""
        from supervisor.api import schedules

        return schedules.add(self.store, goal_file, self.clock.now(), on_warning)

    def remove_schedule(self, name: str) -> StoredSchedule:
        """By its id, a unique prefix of that, or its goal file."""
        from supervisor.api import schedules

        return schedules.remove(self.store, name)

    def prune(self, older_than: timedelta) -> list[str]:
        """Remove the runs that ended longer ago than this, and return their ids."""
        from supervisor.api import upkeep

        return upkeep.prune(self.store, self.clock.now() - older_than)

    def backup(self, file: str | os.PathLike[str]) -> None:
        """Write a consistent copy of the database, even while runs are working."""
        from supervisor.api import upkeep

        upkeep.backup(self.store, Path(file).resolve())

    def _target(self, run: str, task: str | None = None) -> Run:
        return self._row(run, task, to_change=True)

    def _worker(self, on_event: Listener | None, stop: StopSignal | None) -> Worker:
        from supervisor.engine.open_run import Worker

        def signalled() -> Status | None:
            return Status(status) if stop and (status := stop()) else None

        return Worker(signalled, on_event, clock=self.clock)

    def _notified(self, run: Run, worker: Worker) -> Run:
        """There may be no daemon to send the notifications of a run that was worked here."""
        from supervisor.reports.notifier import send_now

        if run.status is Status.ESCALATED and run.follow_key:
            from supervisor.api.following import ask_now

            run = ask_now(self.store, run, worker)
        if run.status in (Status.SUCCEEDED, Status.ESCALATED):
            send_now(self.store, run.id, worker.listener)
        return with_tasks(self.store, run)

    def _until(self, run: Run, reached: Callable[[Run], bool], timeout: float | None) -> Run:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not reached(run) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            run = self._row(run.id)
        return with_tasks(self.store, run)
