"""A run's changes to its workspace: seeing them, and undoing them."""

from contextlib import closing
from dataclasses import dataclass

from supervisor.errors import SupervisorError
from supervisor.home import run_folder
from supervisor.ledger.breaker import Trigger
from supervisor.run.environment import masker_for
from supervisor.run.log import LogFile, make_logger
from supervisor.run.standing import Standing
from supervisor.run.starting import holding
from supervisor.run.work import checkpoints_of, protection_of
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.liveness import require_host
from supervisor.store.records import StoredAttempt, read_attempts
from supervisor.store.runs import ENDED, Run, find_run
from supervisor.text import count
from supervisor.workspace.masking import Masker


@dataclass(frozen=True)
class Diff:
    files: list[str]
    diff: str


def diff(store: Store, run: Run, iteration: int | None = None, *, stat: bool = False) -> Diff:
    """What one iteration changed, or the whole run so far."""
    require_host(store, run, "see its changes")
    standing = Standing.load(store, run)
    before, after = standing.position.start, standing.position.latest
    if iteration is not None:
        attempt = _attempt(store, run, iteration)
        before, after = attempt.checkpoint_before, attempt.checkpoint
    if not before or not after:
        return Diff([], "")
    checkpoints = checkpoints_of(store, standing)
    mask = masker_for(standing.goal)
    return Diff(mask(checkpoints.changed(before, after)), mask(checkpoints.diff(before, after, stat=stat)))


@dataclass(frozen=True)
class Restored:
    to: str
    """In words."""
    saved: str
    """The checkpoint of what was there."""
    files: list[str]
    left: list[str]
    """Files that still differ, because they were too large or unreadable to be saved."""


def restore(store: Store, run: Run, iteration: str | None = None, checkpoint: str | None = None) -> Restored:
    """Put the workspace back: to a checkpoint, an iteration (0 is the start), the best one, or before tampering."""
    require_host(store, run, "restore its workspace")
    with holding(store, run.workspace):
        run = find_run(store, run.id)
        standing = Standing.load(store, run)
        target, name = (checkpoint, f"checkpoint {checkpoint}") if checkpoint else _target(store, standing, iteration)
        if not target:
            raise SupervisorError(f"Run {run.id} has no checkpoint, because no agent has worked on it.")
        checkpoints = checkpoints_of(store, standing)
        left: list[str] = []
        saved = checkpoints.restore(target, left.append)
        standing.expect_edits()
        standing.void_reply("Its work was undone before it was checked.")
        standing.move(latest=target)
        note = "" if run.status in ENDED else f"The workspace was put back to {name}, after iteration {run.iterations}."
        with closing(LogFile(run_folder(store.home, run.id))) as file:
            make_logger(Masker(), file, run_id=run.id).info("restored", to=name, saved_checkpoint=saved)
        transitions.amend(store, run, standing.unsaved(), note)
        return Restored(name, saved, [file for file in checkpoints.changed(saved, target) if file not in left], left)


def _target(store: Store, standing: Standing, iteration: str | None) -> tuple[str | None, str]:
    run = standing.run
    if iteration is None and run.trigger == Trigger.TAMPERING:
        position = standing.position
        violated = position.protected and protection_of(store, standing).violations(position.protected)
        sound = position.untampered if violated else position.with_all_tests
        return sound or position.start, "how it was before the tampering"
    if iteration is None:
        raise SupervisorError(f"Say where to: --iteration best, or a number from 0 (the start) to {run.iterations}.")
    if iteration != "best" and not iteration.isdecimal():
        raise SupervisorError("--iteration takes a number or `best`.")
    number = standing.tally.best_iteration if iteration == "best" else int(iteration)
    if number is None:
        raise SupervisorError("The check gave no count or score to tell the best iteration by. Give a number.")
    if number == 0:
        return standing.position.start, "the start"
    return _attempt(store, run, number).checkpoint, f"the end of iteration {number}"


def _attempt(store: Store, run: Run, iteration: int) -> StoredAttempt:
    if not 1 <= iteration <= run.iterations:
        raise SupervisorError(
            f"Run {run.id} has no iteration {iteration}: it has had {count(run.iterations, 'iteration')}."
        )
    return read_attempts(store, run.id, iteration, iteration)[0]
