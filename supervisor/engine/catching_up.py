"""What changed in a workspace while its run rested is not the agent's work, nor its tampering."""

from contextlib import suppress
from dataclasses import replace

from supervisor.engine import outside, storage
from supervisor.engine.events import CaughtUp, Displaced
from supervisor.engine.state import RunState
from supervisor.errors import ConflictError, DamagedStateError
from supervisor.git.checkpoints import Workspace
from supervisor.git.trees import CheckpointError
from supervisor.judge.roles import role_of
from supervisor.model.run import Run
from supervisor.store.database import Store
from supervisor.store.runs import crashed_in


def note_crashed_runs(store: Store, newcomer: Run) -> None:
    """A run that died has no checkpoint of how it left its files, and this is the last moment to take one."""
    for run in crashed_in(store, newcomer.workspace):
        if run.id != newcomer.id and not run.kind:
            with suppress(CheckpointError, ConflictError, DamagedStateError):
                state = storage.load(store, run)
                if state.checkpoints.start and not state.checkpoints.left:
                    outside.apply(store, state, Displaced(storage.workspace_of(store, state).checkpoints.take()))


def catch_up(workspace: Workspace, state: RunState) -> CaughtUp:
    try:
        return _laid_over(workspace, state)
    except CheckpointError:  # the step that needs the lost checkpoint says so
        return CaughtUp(replace(state.checkpoints, left=None), state.baseline, state.position)


def _laid_over(workspace: Workspace, state: RunState) -> CaughtUp:
    checkpoints, ids, baseline, position = workspace.checkpoints, state.checkpoints, state.baseline, state.position
    left, now = ids.left or "", checkpoints.take()
    if not (theirs := set(checkpoints.changed(left, now))):
        return CaughtUp(ids, baseline, position)
    checkpoints.note_rest(state.run.iterations, left, now)

    def theirs_alone(since: str) -> set[str]:
        return theirs - set(checkpoints.changed(since, left))

    def with_theirs(checkpoint: str | None) -> str | None:
        """A file that the agent had changed too is still compared with what it was before both."""
        return checkpoint and checkpoints.overlay(checkpoint, now, theirs_alone(checkpoint))

    if (record := baseline.protected) and any(map(workspace.protection.covers, theirs)):
        sound = baseline.untampered or ids.start
        if not (baseline.violated or state.has_unrecorded_work):
            baseline = replace(baseline, protected=None)
        elif sound:
            baseline = replace(baseline, protected=workspace.protection.accept(record, theirs_alone(sound)))

    ids = replace(ids, first=ids.first or ids.start)
    ids = replace(ids, start=with_theirs(ids.start), before=with_theirs(ids.before), after=None, latest=now, left=now)
    baseline = replace(
        baseline,
        originals=with_theirs(baseline.originals),
        untampered=with_theirs(baseline.untampered),
        with_all_tests=with_theirs(baseline.with_all_tests),
    )
    # The run may have stopped just before it was to put every file back.
    if (undo := position.revert) and undo.paths is None:
        position = replace(position, revert=replace(undo, checkpoint=checkpoints.overlay(undo.checkpoint, now, theirs)))
    if (swap := position.swap) and swap.paths is None:
        position = replace(position, swap=replace(swap, saved=checkpoints.overlay(swap.saved, now, theirs)))
    return CaughtUp(replace(ids, best=now), baseline, position, tests_changed=any(map(role_of, theirs)))
