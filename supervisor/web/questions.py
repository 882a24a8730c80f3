"""The cards of runs that wait for a person."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from supervisor.api import Supervisor
from supervisor.errors import DamagedStateError, NotFoundError
from supervisor.ledger.breaker import Trigger
from supervisor.reports.page import raised_caps
from supervisor.run import Escalation, Run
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
        best = None
        with suppress(DamagedStateError):
            tally = supervisor.progress(run.id).tally
            best = tally.best.iteration if tally.best and tally.best.level != tally.latest else None
        restorable = best and best != run.iterations and run.host == supervisor.host
        return cls(
            run,
            escalation,
            raised_caps(run),
            best if restorable else None,
            untold(supervisor, run),
            supervisor.daemon_is_up(run.host),
            tampering_of(supervisor, run.id, run.commits) if run.trigger == Trigger.TAMPERING else None,
        )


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
