"""A run's changes to its workspace, as text, by file and as a patch."""

import os
import re
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from supervisor.api.pools import fetch_trees
from supervisor.api.restoring import agent_unseen, attempt_numbered, before_tampering
from supervisor.engine import storage
from supervisor.engine.places import place_of
from supervisor.engine.secrets import masker_of
from supervisor.engine.state import Met, RunState
from supervisor.git.restoring import Authors
from supervisor.git.trees import FileChange, Trees, in_order
from supervisor.git.worktree_checkpoints import WorktreeCheckpoints
from supervisor.ledger.breaker import Trigger
from supervisor.model.run import STOPPED, Run, Status
from supervisor.process.masking import Masker
from supervisor.store.database import Store
from supervisor.store.liveness import require_host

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


@dataclass(frozen=True)
class _Comparison:
    trees: Trees
    before: str
    after: str
    yours: frozenset[str] = frozenset()
    only_yours: frozenset[str] = frozenset()

    @property
    def files(self) -> list[str]:
        return self.trees.changed(self.before, self.after)

    def only(self, files: Collection[str]) -> Self:
        return replace(self, after=self.trees.overlay(self.before, self.after, files))

    def shown(self, mask: Masker, *, stat: bool = False, per_file: int | None = None) -> Diff:
        files, text, by_file = self.files, "", []
        if per_file is None:
            text = mask(self.trees.diff(self.before, self.after, stat=stat))
        else:
            changes = self.trees.file_changes(self.before, self.after, per_file)
            by_file = [FileChange(**mask(vars(change))) for change in changes]
        yours, only_yours = (mask(sorted(some.intersection(files))) for some in (self.yours, self.only_yours))
        return Diff(mask(files), text, by_file, yours, only_yours)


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
    state = _state_of(store, run)
    found = _compared(store, state, iteration, paths, with_yours=per_file is not None)
    return found.shown(masker_of(state), stat=stat, per_file=per_file) if found else Diff([], "")


def patch(store: Store, run: Run, iteration: int | None, paths: Sequence[str]) -> bytes:
    """A pipe may lead to a log, so it is masked. Nothing else in it changes, so that it still applies."""
    state = _state_of(store, run)
    if not (found := _compared(store, state, iteration, paths)):
        return b""
    with tempfile.TemporaryFile() as file:
        found.trees.write_patch(found.before, found.after, file)
        file.seek(0)
        parts = _BINARY_DATA.split(file.read().decode(errors="surrogateescape"))
    parts[::2] = map(masker_of(state).exactly, parts[::2])
    return "".join(parts).encode(errors="surrogateescape")


def tampering(store: Store, run: Run, per_file: int) -> Diff:
    """What stopped a run for tampering, as far as `restore` would undo it."""
    state = _state_of(store, run)
    if run.trigger == Trigger.TAMPERING:
        target = before_tampering(store, state)
        if found := _comparison(store, state, target.checkpoint, state.trees.latest):
            return found.only(list(filter(target.only, found.files))).shown(masker_of(state), per_file=per_file)
    return Diff([], "")


def _state_of(store: Store, run: Run) -> RunState:
    require_host(store, run, "see its changes")
    return storage.load(store, run)


def _compared(
    store: Store, state: RunState, iteration: int | None, paths: Sequence[str], *, with_yours: bool = False
) -> _Comparison | None:
    if iteration is None:
        found = _comparison(
            store, state, state.trees.first if state.branch else state.trees.start, _latest(store, state)
        )
        if found and state.run.host == store.host:
            found = _with_edits(store, state, found, with_yours=with_yours)
    else:
        attempt = attempt_numbered(store, state.run, iteration)
        found = _comparison(store, state, attempt.checkpoint_before, attempt.checkpoint)
    return found.only(_named(found, paths, state.run.workspace)) if found and paths else found


def _latest(store: Store, state: RunState) -> str | None:
    if state.run.host != store.host:
        return state.trees.latest
    if state.goal.plan and state.branch and state.run.status is not Status.SUCCEEDED:
        return state.branch.head or state.trees.latest  # with what has landed since it last rested
    return _present(store, state) if agent_unseen(state) else state.trees.latest


def _with_edits(store: Store, state: RunState, found: _Comparison, *, with_yours: bool) -> _Comparison:
    """In place, a file that only a person has changed is no part of the work, and is left out unless `with_yours`."""
    since = _since_it_rested(store, state)
    present, edits = (since.after, set(since.files)) if since else (found.after, set[str]())
    earlier = Authors.load(place_of(store.home, state).checkpoints.authors_file).others_since("", 0)
    if not (yours := frozenset(edits.union(in_order(earlier)))):
        return found
    agents = _comparison(store, state, state.trees.start, found.after) or found
    only_yours = yours.difference(found.trees.changed(agents.before, found.after))
    after = found.trees.overlay(found.after, present, edits if state.branch or with_yours else edits - only_yours)
    return replace(found, after=after, yours=yours, only_yours=only_yours)


def _present(store: Store, state: RunState) -> str:
    live = place_of(store.home, state).checkpoints
    return live.peek() if isinstance(live, WorktreeCheckpoints) else live.take()


def _since_it_rested(store: Store, state: RunState) -> _Comparison | None:
    """What the run will take in when it goes on."""
    run, branch = state.run, state.branch
    has_folder = Path(run.workspace).is_dir() and (not branch or (branch.made and not state.has_tasks))
    is_resting = not run.pid and run.status in (*STOPPED, Status.QUEUED) and not isinstance(state.stage, Met)
    if not (state.trees.left and has_folder and is_resting):
        return None
    return _comparison(store, state, state.trees.left, _present(store, state))


def _comparison(store: Store, state: RunState, before: str | None, after: str | None) -> _Comparison | None:
    """With the run's trees as this machine can read them, and the two ids as they are known there."""
    if not (before and after):
        return None
    if state.run.host != store.host:
        state = fetch_trees(store, state, before, after)
    checkpoints = place_of(store.home, state).checkpoints
    if not isinstance(checkpoints, WorktreeCheckpoints):
        return _Comparison(checkpoints, before, after)
    old, new = checkpoints.rooted(before), checkpoints.rooted(after)
    if {old, new}.isdisjoint((before, after)):  # both hold only the workspace
        return _Comparison(checkpoints.stored(whole=True), before, after)
    return _Comparison(checkpoints.stored(), old, new)


def _named(found: _Comparison, paths: Sequence[str], workspace: str) -> set[str]:
    """A path is a file or a folder, or failing that a glob whose `*` also matches a slash. A rename has two names."""
    changed, named = found.files, set[str]()
    for path in (os.path.relpath(Path(workspace, path), workspace) for path in paths):
        within = [file for file in changed if path == "." or f"{file}/".startswith(f"{path}/")]
        is_glob = not (within or found.trees.files(found.after, [path]))
        named.update([file for file in changed if fnmatchcase(file, path)] if is_glob else within)
    renames = found.trees.renames(found.before, found.after)
    return named.union(*(names for names in renames if not named.isdisjoint(names)))
