"""What the reports are written from."""

from dataclasses import dataclass

from supervisor.goal.model import Goal
from supervisor.ledger.tally import Tally
from supervisor.model.run import Run
from supervisor.model.task import Plan


@dataclass(frozen=True)
class Progress:
    """How far a run has come."""

    run: Run
    goal: Goal
    tally: Tally
    failure: str
    """How the last check, or the last agent, failed."""
    in_iteration: bool
    """Whether an iteration has begun and has no verdict yet."""
    files_changed: tuple[str, ...] = ()
    tampered: tuple[str, ...] = ()
    """The files that undoing the tampering puts back."""
    left_out: tuple[str, ...] = ()
    """Files in the agent's folder that the bench lacks."""
    plan: Plan | None = None
    conflicts: tuple[str, ...] = ()
    """The files in which its work and others' conflict, as long as that is not resolved."""
