"""A run's changes to its workspace: seeing them, and undoing them."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from supervisor.errors import SupervisorError
from supervisor.home import run_folder
from supervisor.ledger.breaker import Trigger
from supervisor.process.masking import Masker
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
from supervisor.text import count, one_line
from supervisor.workspace.listing import printable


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


@dataclass(frozen=True)
class _Target:
    checkpoint: str | None
    name: str
    only: Callable[[str], bool] | None = None


def restore(
    store: Store,
    run: Run,
    iteration: str | None = None,
    checkpoint: str | None = None,
    *,
    first: Callable[[], object] = lambda: None,
) -> Restored:
    """Put the workspace back to a checkpoint, an iteration (0 is the start) or the best one; or undo tampering.

    `first` is called with the workspace held, so a run that it queues cannot start yet. If it raises, no file changes.
    """
    require_host(store, run, "restore its workspace")
    with holding(store, run.workspace):
        run = find_run(store, run.id)
        standing = Standing.load(store, run)
        target = _Target(checkpoint, f"checkpoint {checkpoint}") if checkpoint else _target(store, standing, iteration)
        if not target.checkpoint:
            raise SupervisorError(f"Run {run.id} has no checkpoint, because no agent has worked on it.")
        first()
        checkpoints = checkpoints_of(store, standing)
        left: list[str] = []
        saved = checkpoints.restore(target.checkpoint, left.append, only=target.only)
        with closing(LogFile(run_folder(store.home, run.id))) as file:
            make_logger(Masker(), file, run_id=run.id).info("restored", to=target.name, saved_checkpoint=saved)
        restored = checkpoints.take()
        run = find_run(store, run.id)  # it may have been answered meanwhile
        standing = Standing.load(store, run)
        standing.expect_edits()
        standing.void_reply("Its work was undone before it was checked.")
        standing.move(latest=restored)
        files = checkpoints.changed(saved, restored)
        listed = one_line(", ".join(files), 1000)
        note = f"After iteration {run.iterations}, these files were put back to {target.name}: {listed}"
        transitions.amend(store, run, standing.unsaved(), note if files and run.status not in ENDED else "")
        return Restored(target.name, saved, files, left)


def _target(store: Store, standing: Standing, iteration: str | None) -> _Target:
    run = standing.run
    if iteration is None and run.trigger == Trigger.TAMPERING:
        return _before_tampering(store, standing)
    if iteration is None:
        raise SupervisorError(f"Say where to: --iteration best, or a number from 0 (the start) to {run.iterations}.")
    if iteration != "best" and not iteration.isdecimal():
        raise SupervisorError("--iteration takes a number or `best`.")
    number = standing.tally.best_iteration if iteration == "best" else int(iteration)
    if number is None:
        raise SupervisorError("The check gave no count or score to tell the best iteration by. Give a number.")
    if number == 0:
        return _Target(standing.position.start, "the start")
    return _Target(_attempt(store, run, number).checkpoint, f"the end of iteration {number}")


def _before_tampering(store: Store, standing: Standing) -> _Target:
    """Only the files in question, so that other work stays, and so does whatever a person has done since."""
    run, position, name = standing.run, standing.position, "before the tampering"
    if position.violated:
        return _Target(position.untampered or position.start, name, protection_of(store, standing).covers)
    # Tests went missing, and any file that the agent has changed since may be the cause.
    sound = position.with_all_tests or position.start
    last = _attempt(store, run, run.iterations).checkpoint if run.iterations else None
    suspect = set(checkpoints_of(store, standing).changed(sound, last)) if sound and last else set()
    return _Target(sound, name, lambda path: printable(path) in suspect)


def _attempt(store: Store, run: Run, iteration: int) -> StoredAttempt:
    if not 1 <= iteration <= run.iterations:
        raise SupervisorError(
            f"Run {run.id} has no iteration {iteration}: it has had {count(run.iterations, 'iteration')}."
        )
    return read_attempts(store, run.id, iteration, iteration)[0]
