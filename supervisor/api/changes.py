"""A run's changes to its workspace: seeing them, and undoing them."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from supervisor.api.pools import Recorder, borrowed, fetch_trees
from supervisor.engine import answers, at_rest, storage
from supervisor.engine.driver import Conditions, Transition
from supervisor.engine.places import Place, place_of
from supervisor.engine.recovery import with_others_changes
from supervisor.engine.secrets import masker_of
from supervisor.engine.state import Met, RunState, Working, with_trees
from supervisor.errors import SupervisorError
from supervisor.git.checkpoints import OwnWork
from supervisor.git.restoring import Authors
from supervisor.git.trees import FileChange, Trees, explained, in_order
from supervisor.git.worktree_checkpoints import WorktreeCheckpoints
from supervisor.ledger.breaker import Trigger
from supervisor.model.clock import now
from supervisor.model.home import run_folder
from supervisor.model.run import ENDED, STOPPED, Run, Status, StoredAttempt
from supervisor.model.text import count, listed
from supervisor.process.masking import Masker
from supervisor.reports import state_file
from supervisor.reports.log import LogFile, make_logger
from supervisor.store.database import Store
from supervisor.store.liveness import holding, require_host
from supervisor.store.records import read_attempts
from supervisor.store.runs import find_run

_BINARY_DATA = re.compile(r"(?m)(^(?:literal|delta) \d+\n(?:.+\n)+)")
"""Encoded, so whatever looks like a key there is chance."""


@dataclass(frozen=True)
class Diff:
    files: list[str]
    """A renamed file has both of its names here."""
    diff: str
    changes: list[FileChange] = field(default_factory=list)
    """Only when `per_file` was asked for, in place of `diff`."""
    yours: list[str] = field(default_factory=list)
    """Those of `files` that a person changed while the run rested."""
    only_yours: list[str] = field(default_factory=list)
    """Those of them that its agent has not changed."""

    def to_dict(self) -> dict[str, object]:
        return {"files": self.files, "diff": self.diff}


class _Yours(NamedTuple):
    edited: set[str]
    alone: set[str]


def diff(
    store: Store,
    run: Run,
    iteration: int | None = None,
    *,
    stat: bool = False,
    paths: Sequence[str] = (),
    per_file: int | None = None,
) -> Diff:
    """What one iteration changed, or the whole run so far."""
    trees, before, after, mask, yours = _compared(store, run, iteration, paths, with_yours=per_file is not None)
    if not (before and after):
        return Diff([], "")
    files = trees.changed(before, after)
    text = "" if per_file is not None else mask(trees.diff(before, after, stat=stat))
    by_file = [] if per_file is None else _by_file(trees, before, after, per_file, mask)
    return Diff(mask(files), text, by_file, *(mask(sorted(some.intersection(files))) for some in yours))


def patch(store: Store, run: Run, iteration: int | None, paths: Sequence[str]) -> bytes:
    """A pipe may lead to a log, so it is masked. Nothing else in it changes, so that it still applies."""
    trees, before, after, mask, _ = _compared(store, run, iteration, paths)
    with tempfile.TemporaryFile() as file:
        if before and after:
            trees.write_patch(before, after, file)
        file.seek(0)
        parts = _BINARY_DATA.split(file.read().decode(errors="surrogateescape"))
    parts[::2] = map(mask.exactly, parts[::2])
    return "".join(parts).encode(errors="surrogateescape")


def _compared(
    store: Store, run: Run, iteration: int | None, paths: Sequence[str], *, with_yours: bool = False
) -> tuple[Trees, str | None, str | None, Masker, _Yours]:
    """In place, a file that only a person has changed is no part of the work, and is left out unless `with_yours`."""
    require_host(store, run, "see its changes")
    state, yours = storage.load(store, run), _Yours(set(), set())
    before, after = (state.trees.first if state.branch else state.trees.start), state.trees.latest
    if iteration is not None:
        attempt = _attempt(store, run, iteration)
        before, after = attempt.checkpoint_before, attempt.checkpoint
    elif run.host == store.host and state.goal.plan and run.status is not Status.SUCCEEDED and state.branch:
        after = state.branch.head or after  # what has landed since it last rested
    elif run.host == store.host and _agent_unseen(state):
        after = _present(store, state)
    trees, before, after = _readable(store, state, before, after)
    if iteration is None and run.host == store.host and before and after:
        present, edits = _edits(store, state) or (after, set())
        earlier = Authors.load(place_of(store.home, state).checkpoints.authors_file).others_since("", 0)
        edited = edits.union(in_order(earlier))
        start = _readable(store, state, state.trees.start, after)[1] if edited else None
        yours = _Yours(edited, edited.difference(trees.changed(start or before, after)))
        after = trees.overlay(after, present, edits if state.branch or with_yours else edits - yours.alone)
    if paths and before and after:
        after = trees.overlay(before, after, _named(trees, before, after, paths, run.workspace))
    return trees, before, after, masker_of(state), yours


def _present(store: Store, state: RunState) -> str:
    live = place_of(store.home, state).checkpoints
    return live.peek() if isinstance(live, WorktreeCheckpoints) else live.take()


def _edits(store: Store, state: RunState) -> tuple[str, set[str]] | None:
    """The folder of a resting run as it is now, and the files in it that the run will take in when it goes on."""
    run, branch = state.run, state.branch
    has_folder = Path(run.workspace).is_dir() and (not branch or (branch.made and not state.has_tasks))
    is_resting = not run.pid and run.status in (*STOPPED, Status.QUEUED) and not isinstance(state.stage, Met)
    if not (state.trees.left and has_folder and is_resting):
        return None
    trees, left, present = _readable(store, state, state.trees.left, _present(store, state))
    return (present, set(trees.changed(left, present))) if left and present else None


def _readable(store: Store, state: RunState, *ids: str | None) -> tuple[Trees, str | None, str | None]:
    """The run's trees as this machine can read them, and the two ids as they are known there."""
    if state.run.host != store.host and all(ids):
        state = fetch_trees(store, state, *filter(None, ids))
    checkpoints = place_of(store.home, state).checkpoints
    if not isinstance(checkpoints, WorktreeCheckpoints) or not all(ids):
        return checkpoints, ids[0], ids[1]
    before, after = (checkpoints.rooted(tree or "") for tree in ids)
    if before not in ids and after not in ids:  # both hold only the workspace
        return checkpoints.stored(whole=True), ids[0], ids[1]
    return checkpoints.stored(), before, after


def tampering(store: Store, run: Run, per_file: int) -> Diff:
    """What stopped a run for tampering, as far as `restore` would undo it."""
    require_host(store, run, "see its changes")
    if run.trigger != Trigger.TAMPERING:
        return Diff([], "")
    state = storage.load(store, run)
    target = _before_tampering(store, state)
    trees, before, after = _readable(store, state, target.checkpoint, state.trees.latest)
    if not (before and after):
        return Diff([], "")
    files, mask = list(filter(target.only, trees.changed(before, after))), masker_of(state)
    return Diff(mask(files), "", _by_file(trees, before, trees.overlay(before, after, files), per_file, mask))


def _by_file(trees: Trees, before: str, after: str, per_file: int, mask: Masker) -> list[FileChange]:
    return [FileChange(**mask(vars(change))) for change in trees.file_changes(before, after, per_file)]


def _named(trees: Trees, before: str, after: str, paths: Sequence[str], workspace: str) -> set[str]:
    """A path is a file or a folder, or failing that a glob whose `*` also matches a slash. A rename has two names."""
    changed, found = trees.changed(before, after), set[str]()
    for path in (os.path.relpath(Path(workspace, path), workspace) for path in paths):
        within = [file for file in changed if path == "." or f"{file}/".startswith(f"{path}/")]
        is_glob = not (within or trees.files(after, [path]))
        found.update([file for file in changed if fnmatchcase(file, path)] if is_glob else within)
    return found.union(*(names for names in trees.renames(before, after) if not found.isdisjoint(names)))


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
class _Target:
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
        target = _Target(checkpoint, f"checkpoint {checkpoint}") if checkpoint else _target(store, state, iteration)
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
    if _agent_unseen(state):
        return place.checkpoints.take()
    return state.trees.left or state.trees.latest


def _agent_unseen(state: RunState) -> bool:
    """Its agent is at work, or was when its process died."""
    return isinstance(state.stage, Working) and not state.trees.left


def _target(store: Store, state: RunState, iteration: str | None) -> _Target:
    run = state.run
    if iteration is None and run.trigger == Trigger.TAMPERING:
        return _before_tampering(store, state)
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
        return _Target(state.trees.first or state.trees.start, "the start", 0)
    return _Target(_attempt(store, run, number).checkpoint, f"the end of iteration {number}", number)


def _before_tampering(store: Store, state: RunState) -> _Target:
    """Only the files in question, so that other work stays, and so does whatever a person has done since."""
    run, standard, start, name = state.run, state.standard, state.trees.start, "before the tampering"
    if undo := standard.undo:
        return _Target(undo.checkpoint, name, only=set(undo.paths or ()).__contains__)
    # A run that escalated in format 0001 has no list of them.
    if standard.violated:
        return _Target(standard.untampered or start, name, only=place_of(store.home, state).workspace.protection.covers)
    # Tests went missing, and any file that the agent has changed since may be the cause.
    sound = standard.with_all_tests or start
    last = _attempt(store, run, run.iterations).checkpoint if run.iterations else None
    suspect = set(place_of(store.home, state).checkpoints.changed(sound, last)) if sound and last else set()
    return _Target(sound, name, only=suspect.__contains__)


def _attempt(store: Store, run: Run, iteration: int) -> StoredAttempt:
    if not 1 <= iteration <= run.iterations:
        raise SupervisorError(
            f"Run {run.id} has no iteration {iteration}: it has had {count(run.iterations, 'iteration')}."
        )
    return read_attempts(store, run.id, iteration, iteration)[0]
