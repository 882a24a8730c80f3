"""The cards of runs that wait for a person."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from supervisor.api import Supervisor
from supervisor.engine.secrets import masker_for
from supervisor.errors import DamagedStateError, NotFoundError
from supervisor.ledger.breaker import Trigger
from supervisor.model.run import Escalation, Run
from supervisor.model.task import Task, TaskStatus, behind
from supervisor.reports.page import has_work_to_accept, raised_caps
from supervisor.web.diffs import Changes, tampering_of


@dataclass(frozen=True)
class Question:
    """A stopped run, with what its form needs."""

    run: Run
    escalation: Escalation | None
    raised: dict[str, str]
    best: int | None
    """An earlier iteration that left the workspace better than it is."""
    untold: list[str]
    daemon_up: bool
    tampering: Changes | None
    held_up: list[Task]
    """The tasks of its plan that would be dropped with it."""
    commands: dict[str, str]
    """The check and the setup, if it has no goal file in which to change them."""
    is_at_a_conflict: bool

    @classmethod
    def of(cls, supervisor: Supervisor, run: Run, escalation: Escalation | None) -> "Question":
        has_file = run.goal_file or run.parent_id
        can_go_back = run.iterations > 1 and run.is_in_reach_of(supervisor.host)
        is_needed = can_go_back or run.branch or not has_file
        choices = _choices(supervisor, run.id, run.epoch, run.commits) if is_needed else _Choices()
        others = supervisor.get(run.parent_id).tasks if run.parent_id else ()
        return cls(
            run,
            escalation,
            raised_caps(run),
            choices.best if can_go_back else None,
            untold(supervisor, run),
            supervisor.daemon_is_up(run.worked_by),
            tampering_of(supervisor, run.id, run.commits) if run.trigger == Trigger.TAMPERING else None,
            [held for task in others if task.run_id == run.id for held in behind(others, task.id)],
            {} if has_file else choices.commands,
            choices.is_at_a_conflict,
        )

    @property
    def takes_words(self) -> bool:
        """Words for a plan go to its parked tasks, and move none that is at a cap or has tampered."""
        stuck_anyway = (None, Trigger.TAMPERING, Trigger.MAX_ITERATIONS)
        parked = (task.child for task in self.run.tasks if task.child and task.status is TaskStatus.PARKED)
        return self.run.trigger != Trigger.TASKS_PARKED or any(child.trigger not in stuck_anyway for child in parked)

    @property
    def has_work_to_accept(self) -> bool:
        """Beside the choice to accept tampering, it would be taken for that."""
        trigger = self.run.trigger
        is_in_the_way = trigger == Trigger.TAMPERING or self.is_at_a_conflict
        return bool(self.escalation) and not is_in_the_way and has_work_to_accept(self.run, trigger)


@dataclass(frozen=True)
class _Choices:
    best: int | None = None
    commands: dict[str, str] = field(default_factory=dict)
    is_at_a_conflict: bool = False


@lru_cache(maxsize=128)
def _choices(supervisor: Supervisor, run_id: str, *_: int) -> _Choices:
    """They stay the same until the run's row is next written, so an inbox that updates loads each state only once."""
    with suppress(DamagedStateError):
        progress = supervisor.progress(run_id)
        best, goal = progress.tally.best, progress.goal
        check = "; ".join(check.run or "a review" for check in goal.checks)
        commands = masker_for(goal)({"check": check, "setup": goal.setup or ""})
        better = best.iteration if best and best.level != progress.tally.latest else None
        return _Choices(better, commands, bool(progress.conflicts))
    return _Choices()


def untold(supervisor: Supervisor, run: Run) -> list[str]:
    with suppress(DamagedStateError):
        return supervisor.waiting_guidance(run.id) if run.last_guidance else []
    return []


def in_place(supervisor: Supervisor, shown: Iterable[str], listed: Sequence[Escalation]) -> list[Escalation]:
    """The cards that a browser has `shown`, as `RUN.ESCALATION`, in their order, and then the rest of those `listed`.

    So no card moves because another was answered, even if it now belongs on another page.
    """
    by_name = {f"{escalation.run_id}.{escalation.id}": escalation for escalation in listed}
    found = (by_name.get(name) or _look_up(supervisor, name) for name in dict.fromkeys([*shown, *by_name]))
    return [escalation for escalation in found if escalation]


def _look_up(supervisor: Supervisor, name: str) -> Escalation | None:
    run_id, _, escalation_id = name.partition(".")
    with suppress(NotFoundError):  # it has been pruned
        return next((one for one in supervisor.escalations(run_id) if one.id == escalation_id), None)
    return None
