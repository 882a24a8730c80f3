"""The cards of runs that wait for a person."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from supervisor.api import Supervisor
from supervisor.errors import DamagedStateError, NotFoundError
from supervisor.ledger.breaker import Trigger
from supervisor.model.run import Escalation, Run
from supervisor.reports.page import raised_caps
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

    @classmethod
    def of(cls, supervisor: Supervisor, run: Run, escalation: Escalation | None) -> "Question":
        return cls(
            run,
            escalation,
            raised_caps(run),
            _better_iteration(supervisor, run.id, run.commits)
            if run.iterations > 1 and run.is_in_reach_of(supervisor.host)
            else None,
            untold(supervisor, run),
            supervisor.daemon_is_up(run.worked_by),
            tampering_of(supervisor, run.id, run.commits) if run.trigger == Trigger.TAMPERING else None,
        )


@lru_cache(maxsize=128)
def _better_iteration(supervisor: Supervisor, run_id: str, commits: int) -> int | None:
    """It stays the same until the run next `commits`, so an inbox that updates loads each run's state only once."""
    with suppress(DamagedStateError):
        tally = supervisor.progress(run_id).tally
        if tally.best and tally.best.level != tally.latest:
            return tally.best.iteration
    return None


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
