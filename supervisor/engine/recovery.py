"""What changed in a workspace while its run rested is not the agent's work, nor its tampering."""

from contextlib import suppress
from dataclasses import replace

from supervisor.engine import answers, at_rest, storage
from supervisor.engine.places import Place, place_of
from supervisor.engine.state import Closing, Reverting, RunState, with_iteration, with_stage, with_trees
from supervisor.errors import ConflictError, DamagedStateError, SetupError
from supervisor.git.trees import CheckpointError
from supervisor.git.worktree_checkpoints import WorktreeCheckpoints
from supervisor.judge.change import with_tests_of
from supervisor.judge.in_place import undo_swap
from supervisor.judge.roles import role_of
from supervisor.model.run import Run
from supervisor.store.database import Store
from supervisor.store.runs import crashed_in


def note_crashed_runs(store: Store, newcomer: Run) -> None:
    """A run that died has no checkpoint of how it left its files, and this is the last moment to take one."""
    for run in crashed_in(store, newcomer.workspace):
        if run.id != newcomer.id and not run.branch:
            with suppress(CheckpointError, ConflictError, DamagedStateError):
                state = storage.load(store, run)
                if state.trees.start and not state.trees.left:
                    at_rest.apply(store, state, answers.displaced, place_of(store.home, state).checkpoints.take())


def finish_swap(place: Place, state: RunState) -> RunState:
    """After a crash in the middle of one, the agent's files come back."""
    if not state.swap:
        return state
    swap, workspace = state.swap, place.workspace.with_nothing_hidden()
    standing_in = swap.standing_in and with_tests_of(workspace.checkpoints, swap.standing_in, swap.saved, swap.paths)
    undo_swap(workspace, replace(swap, standing_in=standing_in))
    return with_trees(replace(state, swap=None), left=None)


def with_a_worktree(place: Place, state: RunState) -> RunState:
    """One that has been deleted before its time is made again."""
    checkpoints = place.checkpoints
    is_due = state.branch and state.branch.made and state.trees.base and not isinstance(state.stage, Closing)
    if not (is_due and isinstance(checkpoints, WorktreeCheckpoints)) or checkpoints.worktree.path.exists():
        return state
    checkpoints.recover()
    return answers.without_worktree(state, "The worktree was deleted")


def with_others_changes(place: Place, state: RunState) -> RunState:
    """With what others have changed laid over all that the agent is compared with."""
    if isinstance(place.checkpoints, WorktreeCheckpoints):
        if state.has_tasks or not (state.branch and state.branch.made and state.trees.base):
            return state
        place.checkpoints.recover()
    try:
        return _laid_over(place, state) if state.trees.left else state
    except (CheckpointError, SetupError):  # the step that needs what is lost says so
        return with_trees(state, left=None)


def _laid_over(place: Place, state: RunState) -> RunState:
    checkpoints, trees, standard, protection = (
        place.checkpoints,
        state.trees,
        state.standard,
        place.workspace.protection,
    )
    left, now = trees.left or "", checkpoints.take()
    if not (theirs := set(checkpoints.changed(left, now))):
        return state
    checkpoints.note_rest(state.run.iterations, left, now)

    def theirs_alone(since: str) -> set[str]:
        return theirs - set(checkpoints.changed(since, left))

    def with_theirs(tree: str | None) -> str | None:
        """A file that the agent had changed too is still compared with what it was before both."""
        return tree and checkpoints.overlay(tree, now, theirs_alone(tree))

    if (record := standard.protected) and any(map(protection.covers, theirs)):
        if not (standard.violated or state.has_unrecorded_work):
            standard = replace(standard, protected=None)
        elif sound := standard.untampered or trees.start:
            standard = replace(standard, protected=protection.accept(record, theirs_alone(sound)))
    standard = replace(
        standard,
        originals=with_theirs(standard.originals),
        untampered=with_theirs(standard.untampered),
        with_all_tests=with_theirs(standard.with_all_tests),
    )
    state = with_trees(
        replace(state, standard=standard), start=with_theirs(trees.start), latest=now, left=now, best=now
    )
    state = with_iteration(state, before=with_theirs(state.iteration.before), after=None)
    # The run may have stopped just before it was to put every file back.
    if isinstance(stage := state.stage, Reverting) and stage.undo.paths is None:
        undo = replace(stage.undo, checkpoint=checkpoints.overlay(stage.undo.checkpoint, now, theirs))
        state = with_stage(state, Reverting(undo))
    if not any(map(role_of, theirs)):
        return answers.expecting_edits(state) if state.branch and state.loop.signed_off else state
    state = replace(state, checks={name: replace(past, original=None) for name, past in state.checks.items()})
    return answers.expecting_edits(state)
