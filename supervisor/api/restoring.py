"""Undoing a run's changes to its workspace."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from supervisor.api.pools import Recorder, borrowed
from supervisor.engine import answers, at_rest, storage
from supervisor.engine.driver import Conditions, Transition
from supervisor.engine.places import Place, place_of
from supervisor.engine.recovery import with_others_changes
from supervisor.engine.state import RunState, Working, with_trees
from supervisor.errors import SupervisorError
from supervisor.git.checkpoints import OwnWork
from supervisor.git.trees import explained
from supervisor.ledger.breaker import Trigger
from supervisor.model.clock import now
from supervisor.model.home import run_folder
from supervisor.model.run import ENDED, Run, StoredAttempt
from supervisor.model.text import count, listed
from supervisor.process.masking import Masker
from supervisor.reports import state_file
from supervisor.reports.log import LogFile, make_logger
from supervisor.store.database import Store
from supervisor.store.liveness import holding, require_host
from supervisor.store.records import read_attempts
from supervisor.store.runs import find_run


@dataclass(frozen=True)
class Restored:
    to: str
    """In words."""
    saved: str
    """The checkpoint of what was there."""
    files: list[str]
    left: list[str]
    """Files that could not be put back: no copy could be saved, or something else is in the way."""
    removed: list[str] = field(default_factory=list)
    """Those of `files` that go."""
    kept: list[str] = field(default_factory=list)
    """Files that differ too, but are not known to be the run's."""


@dataclass(frozen=True)
class Target:
    checkpoint: str | None
    name: str
    iteration: int | None = None
    only: Callable[[str], bool] | None = None
    """The files that an escalation named as the run's."""


def restore(
    store: Store,
    run: Run,
    iteration: str | None = None,
    checkpoint: str | None = None,
    *,
    along_with: Callable[[], object] = lambda: None,
    everything: bool = False,
    dry_run: bool = False,
    on_saved: Callable[[Restored], object] = lambda _: None,
) -> Restored:
    """Undo the run's changes back to a checkpoint, an iteration (0 is the start) or the best one; or undo tampering.

    `along_with` is called with the workspace held, so a run that it hands to the daemon starts only after the restore.
    If it raises, no file changes.
    """
    require_host(store, run, "restore its workspace")
    if run.status in ENDED and run.workspace != run.project:
        raise SupervisorError(f"Run {run.id} has ended, and its worktree is gone. Its work is on its branch.")
    with (borrowed if run.pool else _held)(store, run) as (state, record):
        run = state.run
        target = Target(checkpoint, f"checkpoint {checkpoint}") if checkpoint else _target(store, state, iteration)
        if not target.checkpoint:
            raise SupervisorError(f"Run {run.id} has no checkpoint, because no agent has worked on it.")
        place = place_of(store.home, state)
        workspace, left = place.workspace, _as_left(place, state)
        began = run.created_at.timestamp()
        own = OwnWork(left, target.iteration, began) if left and not (everything or target.only) else None
        notes = state_file.lost_notes(state.goal.state_file, workspace.records, target.iteration)
        with place.checkpoints.restoring(target.checkpoint, target.only, own) as (plan, carry_out):
            files = [*plan.changed, *([os.path.relpath(notes.file, workspace.path)] if notes else [])]
            restored = Restored(target.name, plan.saved, files, plan.left, plan.remove, plan.kept)
            if dry_run:
                return restored
            if not run.pool:
                along_with()
            if left:
                record(lambda state: Transition(with_others_changes(place, with_trees(state, left=left))), "")
            with closing(LogFile(run_folder(store.home, run.id))) as file:
                make_logger(Masker(), file, run_id=run.id).info("restored", to=target.name, saved_checkpoint=plan.saved)
            on_saved(restored)
            carry_out()
        if notes:
            with explained("put the notes back", notes.file):
                state_file.put_back(notes)
        note = f"After iteration {run.iterations}, these files were put back to {target.name}: {listed(files)}"
        record(
            lambda state: answers.restored(state, Conditions(now()), place.checkpoints.take()), note if files else ""
        )
    if run.pool:  # no lock here keeps its hosts off a run that has been resumed
        along_with()
    return restored


@contextmanager
def _held(store: Store, run: Run) -> Iterator[tuple[RunState, Recorder]]:
    def record(decide: Callable[[RunState], Transition], guidance: str) -> None:
        state = storage.load(store, find_run(store, run.id))  # it may have been answered meanwhile
        at_rest.commit(store, state, decide(state), "" if run.status in ENDED else guidance)

    with holding(store, run.workspace):
        yield storage.load(store, run := find_run(store, run.id)), record


def _as_left(place: Place, state: RunState) -> str | None:
    """The workspace as the run left it. None if it is gone, and so holds nobody's work."""
    if not place.workspace.path.is_dir():
        return None
    if agent_unseen(state):
        return place.checkpoints.take()
    return state.trees.left or state.trees.latest


def agent_unseen(state: RunState) -> bool:
    """Its agent is at work, or was when its process died."""
    return isinstance(state.stage, Working) and not state.trees.left


def _target(store: Store, state: RunState, iteration: str | None) -> Target:
    run = state.run
    if iteration is None and run.trigger == Trigger.TAMPERING:
        return before_tampering(store, state)
    if iteration is None:
        raise SupervisorError(
            f"Say which iteration to go back to: `best`, or a number from 0 (the start) to {run.iterations}."
        )
    if iteration != "best" and not iteration.isdecimal():
        raise SupervisorError("The iteration is a number, or `best`.")
    number = state.tally.best_iteration if iteration == "best" else int(iteration)
    if number is None:
        raise SupervisorError("The check gave no count or score to tell the best iteration by. Give a number.")
    if number == 0:
        return Target(state.trees.first or state.trees.start, "the start", 0)
    return Target(attempt_numbered(store, run, number).checkpoint, f"the end of iteration {number}", number)


def before_tampering(store: Store, state: RunState) -> Target:
    """Only the files in question, so that other work stays, and so does whatever a person has done since."""
    run, standard, start, name = state.run, state.standard, state.trees.start, "before the tampering"
    if undo := standard.undo:
        return Target(undo.checkpoint, name, only=set(undo.paths or ()).__contains__)
    # A run that escalated in format 0001 has no list of them.
    if standard.violated:
        return Target(standard.untampered or start, name, only=place_of(store.home, state).workspace.protection.covers)
    # Tests went missing, and any file that the agent has changed since may be the cause.
    sound = standard.with_all_tests or start
    last = attempt_numbered(store, run, run.iterations).checkpoint if run.iterations else None
    suspect = set(place_of(store.home, state).checkpoints.changed(sound, last)) if sound and last else set()
    return Target(sound, name, only=suspect.__contains__)


def attempt_numbered(store: Store, run: Run, iteration: int) -> StoredAttempt:
    if not 1 <= iteration <= run.iterations:
        raise SupervisorError(
            f"Run {run.id} has no iteration {iteration}: it has had {count(run.iterations, 'iteration')}."
        )
    return read_attempts(store, run.id, iteration, iteration)[0]
