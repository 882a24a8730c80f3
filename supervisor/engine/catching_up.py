"""What changed in a workspace while its run rested is not the agent's work, nor its tampering."""

from dataclasses import replace

from supervisor.checks.roles import role_of
from supervisor.engine.events import CaughtUp
from supervisor.engine.state import RunState
from supervisor.workspace.checkpoints import CheckpointError
from supervisor.workspace.folder import Workspace


def catch_up(workspace: Workspace, state: RunState) -> CaughtUp:
    try:
        return _laid_over(workspace, state)
    except CheckpointError:  # the step that needs the lost checkpoint says so
        return CaughtUp(replace(state.checkpoints, left=None), state.baseline)


def _laid_over(workspace: Workspace, state: RunState) -> CaughtUp:
    checkpoints, ids, baseline = workspace.checkpoints, state.checkpoints, state.baseline
    left, now = ids.left or "", checkpoints.take()
    if not (theirs := set(checkpoints.changed(left, now))):
        return CaughtUp(ids, baseline)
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
    return CaughtUp(replace(ids, best=now), baseline, tests_changed=any(map(role_of, theirs)))
