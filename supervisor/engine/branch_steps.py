"""The steps of a run on a branch: its worktree, merging, committing, and putting the worktree away."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from supervisor.engine import at_rest, driver, landing, loop
from supervisor.engine.executors import executor_of
from supervisor.engine.judging import Tick, benches
from supervisor.engine.landing import Returned
from supervisor.engine.open_run import OpenRun
from supervisor.engine.places import in_shared_checkout, plan_file_of, worktree_of
from supervisor.engine.state import (
    Advancing,
    Checking,
    Met,
    Rebasing,
    RunState,
    TreeIds,
    with_branch,
    with_stage,
    with_trees,
)
from supervisor.errors import SetupError, SupervisorError
from supervisor.git import committing
from supervisor.git.branches import require_free
from supervisor.git.checkouts import remove_folder
from supervisor.git.committing import TRAILER, LocalBranches, Settings, Tip, commit_tree, size_of_change
from supervisor.git.merging import merge
from supervisor.git.worktree import Worktree
from supervisor.judge import leniency
from supervisor.judge.benches import Benches, needs_setup
from supervisor.judge.checking import Case, run_checks
from supervisor.judge.commands import run_setup
from supervisor.judge.objections import digest_of, secrets
from supervisor.judge.results import CheckHistory
from supervisor.judge.verdict import Verdict
from supervisor.model.home import run_folder
from supervisor.model.run import ENDED, Run
from supervisor.model.text import listed
from supervisor.process.executor import Executor
from supervisor.reports.delivery import commit_message, title
from supervisor.store.database import Store

MOST_REWRITES = 3
_KEPT = "kept"
"""Marks a shared worktree that holds work which no branch can."""


def prepare(opened: OpenRun) -> None:
    """The bench is built beside the agent's worktree, since each may take a setup."""
    state, worktree = opened.state, opened.worktree
    trees = state.trees if state.trees.base and state.trees.first else _first_trees(opened, state.trees.base)
    with ThreadPoolExecutor(1) as beside:
        if not (state.run.parent_id or (state.branch and state.branch.made)) and any(
            check.run for check in state.goal.checks
        ):
            beside.submit(_build_bench, opened, trees)  # what goes wrong there is met again at the first check
        if not (state.branch and state.branch.made and worktree.exists):
            trees = replace(trees, left=_occupy(opened, trees))
        opened.state = replace(opened.state, trees=trees)
        if not state.plan:
            set_up(opened)
    if isinstance(state.stage, Met) and state.stage.tree == state.run.commit:  # as format 0002 had it
        opened.state = with_stage(opened.state, Met(worktree.outside.tree_of(state.stage.tree)))
    opened.apply(loop.prepared, opened.state.trees)


def _first_trees(opened: OpenRun, base: str | None = None, commit: str | None = None) -> TreeIds:
    state, worktree = opened.state, opened.worktree
    first = base = base or worktree.outside.tree_of(commit or worktree.branch.base)
    if state.assignment and (tests := state.assignment.acceptance):
        first = opened.place.checkpoints.with_files(base, {path: text.encode() for path, text in tests.items()})
    # A run of format 0002 has its work in its worktree or, if it has changed hosts, in a tree that its pool has named.
    latest = None if worktree.branch.made else state.trees.latest or first
    return TreeIds(base=base, first=first, start=first, latest=latest)


def _build_bench(opened: OpenRun, trees: TreeIds) -> None:
    with benches(opened, opened.goal, opened.worktree.branch.base, [trees.first]).holding(trees.first or ""):
        pass


def _occupy(opened: OpenRun, trees: TreeIds) -> str:
    """Make the worktree, or take over the one that the last task left. Returns the tree that it holds."""
    state, worktree = opened.state, opened.worktree
    branch, tree = worktree.branch, trees.left or trees.latest or trees.first or ""
    is_new = not (state.run.parent_id or state.run.commit or state.trees.first)
    if is_new and worktree.outside.tip(branch.name) != branch.base:
        require_free(worktree.outside, branch.name)
    head, is_plain = branch.head or branch.base, tree == trees.base and not branch.head
    if worktree.exists and worktree.index.exists() and not is_new:
        # On the branch of a run that has not begun, the files are those that a crash left half written.
        if not (worktree.clear_for_the_next() or (not state.trees.first and worktree.checked_out == branch.name)):
            worktree.save("Left in a worktree that another run has taken over", f"{branch.name}-left-{state.run.epoch}")
        worktree.put(tree, head, staged=is_plain)
    else:
        worktree.make(branch.base)
        is_whole = is_plain and not (worktree.path / ".gitmodules").exists()
        worktree.attach(branch.name, head) if is_whole else worktree.put(tree, head, staged=is_plain)
    if state.run.commit:
        worktree.attach(branch.name, state.run.commit)
    opened.log.info("worktree_made", branch=branch.name, base=branch.base[:12])
    return tree


def set_up(opened: OpenRun, *, only_if_missing: bool = False) -> None:
    """In the agent's worktree. What the agent has changed there since, it installs for itself."""
    state, worktree, goal = opened.state, opened.worktree, opened.goal
    tree = state.trees.left or state.trees.latest or opened.checkpoint()
    worktree.learn_secrets()
    built_on = worktree.setup_record.tree if only_if_missing else None
    if not needs_setup(worktree, goal, opened.place.checkpoints, built_on or tree):
        return
    copied = goal.branch.copied if goal.branch else ()
    try:
        worktree.set_up(
            tree, state.goal.workspace, copied, goal.setup, lambda: run_setup(opened.executor, goal, opened.stop_wanted)
        )
    except SetupError as error:
        if tree == state.trees.first or not goal.check or opened.stop_wanted():
            raise
        opened.log.warning("setup_failed", reason=str(error))  # the bench meets it too, and tells the agent
    worktree.learn_secrets()
    if goal.setup and (left := opened.checkpoint()) != tree:  # it has changed files that git tracks
        start = left if tree == state.trees.start else state.trees.start
        opened.state = with_trees(opened.state, start=start, latest=left, left=left)


def rebase(opened: OpenRun) -> None:
    """Safe to repeat, since the work is in a commit before the worktree is touched."""
    phase, worktree = opened.state.phase, opened.worktree
    assert isinstance(phase, Rebasing)
    if not phase.carried:
        snapshot = worktree.snapshot()
        carried = commit_tree(
            worktree.outside, snapshot.tree, worktree.origin_of(snapshot), "Work that is being merged"
        )
        phase = replace(phase, carried=carried)
        opened.apply(driver.noted, with_trees(replace(opened.state, phase=phase), left=None))
    trees = _first_trees(opened, commit=phase.onto)
    worktree.snapshot()
    worktree.put(trees.base or "", phase.onto, staged=True)
    unmerged = [path for path in merge(worktree, phase.carried or "") if path not in worktree.ours]
    worktree.git("reset", "--quiet")
    conflicts = {
        os.path.relpath(worktree.path / path, opened.workspace.path): digest_of(worktree.path / path)
        for path in unmerged
    }
    if conflicts:
        opened.log.info("conflict", files=listed(list(conflicts)))
    worktree.branch = replace(worktree.branch, base=phase.onto)
    checkpoints, old = opened.place.checkpoints, opened.state.trees
    if old.first and (mended := checkpoints.changed(old.first, _first_trees(opened, old.base).first or "")):
        checkpoints.restore(trees.first or "", only=set(mended).__contains__)  # the plan has other acceptance tests now
    merged = checkpoints.take()
    opened.apply(loop.rebased, replace(trees, latest=merged, left=merged), conflicts)


@dataclass(frozen=True)
class Commit:
    id: str
    flaky: frozenset[str] = frozenset()


def commit(opened: OpenRun) -> None:
    """A run's own, on top of its agent's."""
    state, worktree = opened.state, opened.worktree
    if state.is_task:
        opened.apply(landing.queued)
        return
    git, branch = worktree.outside, worktree.branch
    parent = branch.head or branch.base
    if parent != branch.base and committing.made_by(git, parent) == state.run.id:  # our own, made just before a crash
        parent = git("rev-parse", f"{parent}^")
    unsigned = state.goal.sandbox and parent != branch.base and Settings.of(git, branch).signed
    if unsigned or branch.merges or worktree.must_be_folded(parent):  # a merge's base only stands in for its parents
        parent = branch.base
    made = commit_onto(opened, state, Tip(branch.base, state.trees.base or ""), parent)
    if isinstance(made, Returned):
        opened.apply(landing.returned, made)
    else:
        opened.apply(landing.committed, git.tip(branch.name) or "", made.id)


def commit_onto(
    opened: OpenRun, work: RunState, tip: Tip, parent: str, tick: Tick = lambda _, __, tree: tree
) -> Commit | Returned:
    """Merge, check, hooks, commit. `work` is the run's own state or its task's. What is committed has passed."""
    assert isinstance(work.stage, Met)
    assert work.branch
    git, tree, flaky = opened.worktree.outside, work.stage.tree, frozenset[str]()
    bench = benches(opened, work.goal_in_force, parent, [tip.tree])
    if tip.commit != work.branch.base:
        opened.log.info("checking_again", reason="the plan's branch has moved")
        if not (merged := _merged(opened, work, bench, tip, tree)):
            return Returned(onto=tip.commit)
        if (verdict := _checked_again(opened, work, tip, tree := tick(opened, work, merged))).passed is False:
            return Returned(onto=tip.commit)
        flaky = flaky.union(*(result.flaky for result in verdict.results))
    if tree == tip.tree and parent == tip.commit:
        return Commit(parent)
    message = opened.mask(commit_message(work.progress, own_subject=bool(work.loop.refusals or work.loop.answered_at)))
    settings = opened.commit_settings
    for rewrites in range(MOST_REWRITES + 1 if settings.hooks else 0):
        with bench.holding(tree) as checkout:
            hooked = committing.through_hooks(checkout, settings, work.branch.name, parent, message)
        if hooked.tree == tree and hooked.refusal:
            opened.log.info("commit_refused", reason=hooked.refusal)
            return Returned(opened.mask(hooked.refusal))
        if hooked.tree == tree:
            message = opened.mask(hooked.message)
            break
        if rewrites == MOST_REWRITES:
            raise SetupError(
                "A hook of the repository changes the files at every commit, so what has passed cannot be committed."
            )
        if objection := secrets(opened.worktree.gate, tree, hooked.tree):
            return Returned(f"A hook of the repository changed the files. {objection}")
        opened.log.info("checking_again", reason="a hook changed the files")
        if (verdict := _checked_again(opened, work, tip, tree := hooked.tree)).passed is False:
            return Returned(
                f"A hook of the repository changed the files, and then the check failed.\n\n{verdict.failure}"
            )
    parents = work.branch.merges or parent
    return Commit(commit_tree(git, tree, parents, f"{message.strip()}\n", signed=settings.signed), flaky)


def _merged(opened: OpenRun, work: RunState, bench: Benches, tip: Tip, tree: str) -> str | None:
    """The work's `tree` on the tip, without its tick. None at a conflict."""
    assert work.branch
    trees, base = opened.place.checkpoints, work.branch.base
    unticked = trees.overlay(tree, base, plan_file_of(work))
    if joined := trees.joined(base, tip.tree, unticked):
        return joined
    with bench.holding(tip.tree, set_up=False) as checkout:
        carried = commit_tree(opened.worktree.outside, unticked, base, "Work that is being merged")
        return None if merge(checkout, carried) else checkout.git("write-tree")


def _checked_again(opened: OpenRun, work: RunState, tip: Tip, tree: str) -> Verdict:
    """The evidence stands, since it is about the work. Only the tip's own result excuses a failure."""
    if work.loop.accepted:
        return Verdict()
    goal = work.goal_in_force
    known = {check.name or "": CheckHistory(last_passed=True) for check in goal.checks if not leniency.excuses(check)}
    case = Case(
        goal, opened.place.checkpoints, opened.log, tree, tip.tree, tip.tree, tip.tree, history=known, in_iteration=True
    )
    return Verdict(tuple(run_checks(case, benches(opened, goal, tip.commit, [tip.tree]))[0]))


def advance(opened: OpenRun) -> None:
    phase, worktree = opened.state.phase, opened.worktree
    assert isinstance(phase, Advancing)
    git, branch = worktree.outside, worktree.branch
    if not (LocalBranches(git, branch).move(branch.name, phase.old, phase.new) or git.tip(branch.name) == phase.new):
        opened.apply(driver.noted, with_trees(replace(opened.state, phase=Checking()), left=None))
        return
    size = size_of_change(git, branch.base, phase.new)
    opened.log.info("committed", branch=branch.name, commit=phase.new[:12], change=size)
    opened.apply(landing.advanced, phase.new, size)


# Putting the worktree away


def close(opened: OpenRun) -> None:
    opened.apply(landing.closed, empty=_put_away_and_say(opened))


def put_away_now(opened: OpenRun) -> RunState:
    """The state of a run that is being cancelled, once its worktree has gone."""
    run = opened.state.run
    empty = _put_away_and_say(opened)
    return replace(opened.state, run=replace(run, branch=None, commit=None, change=None)) if empty else opened.state


def _put_away_and_say(opened: OpenRun) -> bool:
    empty, note = put_away(opened.store.home, opened.state, opened.executor)
    if note:
        opened.log.warning("worktree_closed", reason=note)
    return empty


def put_away_at_rest(store: Store, state: RunState) -> Run:
    """Of a run that has ended."""
    if not (state.branch and state.run.host == store.host):
        return state.run
    return at_rest.apply(store, state, landing.closed, empty=put_away(store.home, state)[0]).run


def put_away(home: Path, state: RunState, executor: Executor | None = None) -> tuple[bool, str]:
    """Whether the branch was empty, and what to tell. It cannot fail: work that no branch can hold stays."""
    worktree = worktree_of(home, state, executor or executor_of(home, state))
    try:
        if not state.run.parent_id:
            _remove_shared_checkouts(home, state)
        return _put_away(home, state, worktree)
    except (SupervisorError, OSError) as error:
        with suppress(OSError):
            (worktree.records / _KEPT).touch()
        return False, f"The worktree stays. {error}"


def _put_away(home: Path, state: RunState, worktree: Worktree) -> tuple[bool, str]:
    run, branch, git = state.run, worktree.branch, worktree.outside
    if not (branch.made or state.trees.first):  # a branch of that name may be somebody else's
        if not branch.place:
            worktree.remove()
        return not branch.inherited, ""
    if state.planning:  # all but its draft is thrown away, and that is in a checkpoint
        worktree.remove()
        git("update-ref", "-d", f"refs/heads/{branch.name}")
        return True, ""
    # The tip of a branch that has had a success stays that success.
    has_landed = run.branch not in (None, branch.name)
    apart = run.commit or has_landed or branch.inherited or state.goal.plan
    name = f"{branch.name}-unfinished-{run.id}" if apart else branch.name
    saved = _save(state, worktree, name)
    tip = git.tip(branch.name)
    if branch.inherited and not run.commit and tip and tip != branch.base and worktree.exists:
        git("update-ref", f"refs/heads/{name}", git.tip(name) or tip)
        git("update-ref", f"refs/heads/{branch.name}", branch.base)
        saved = True
    if branch.merges and branch.revises and not run.commit:
        git("update-ref", f"refs/heads/{branch.name}", branch.revises)
    if own := [path for path in state.loop.left_out if not path.endswith("/") and (worktree.path / path).exists()]:
        raise SetupError(f"It has files that no commit holds, and that the work may need: {listed(own)}.")
    said = [f"What was left in the worktree is on the branch {name}."] * saved
    if worktree.copy_left_out(kept := run_folder(home, run.id) / "left-out") and not run.commit:
        said.append(f"Its files that no commit holds are in {kept}.")
    worktree.remove()
    empty = (
        tip == branch.base and not branch.inherited and not any(task.commit for task in state.tasks if state.goal.plan)
    )
    if empty or has_landed:
        git("update-ref", "-d", f"refs/heads/{branch.name}")
    return empty and not has_landed, " ".join(said)


def _save(state: RunState, worktree: Worktree, name: str) -> bool:
    message = f"Unfinished: {title(state.run)}\n\nNot verified.\n\n{TRAILER}: {state.run.id}\n"
    if isinstance(state.stage, Rebasing) and state.stage.carried:
        git, carried = worktree.outside, state.stage.carried
        tree = worktree.gate.masked(worktree.branch.base, git.tree_of(carried))
        git("update-ref", f"refs/heads/{name}", commit_tree(git, tree, f"{carried}^", message))
        return True
    # Tasks land on a plan's branch while its worktree holds it, so the files there are only out of date.
    if not worktree.exists or (state.goal.plan and worktree.checked_out):
        return False
    return worktree.save(message, name, [state.trees.latest] if state.run.commit else [])


def _remove_shared_checkouts(home: Path, state: RunState) -> None:
    """The benches, and the worktrees that a plan's tasks took turns in. One that holds somebody's work stays."""
    assert state.branch
    unfinished = [task.child.workspace for task in state.tasks if task.child and task.child.status not in ENDED]
    for folder in Path(state.branch.worktree).parent.glob(f"*-{state.run.id}"):
        if found := re.search(rf"-((?:bench|place)\d+)-{state.run.id}$", folder.name):
            there = with_branch(in_shared_checkout(state, found[1], state.run.id), worktree=str(folder))
            worktree = worktree_of(home, there, executor_of(home, there))
            in_use = any(Path(workspace).is_relative_to(folder) for workspace in unfinished)
            if not (in_use or (worktree.records / _KEPT).exists()):
                if found[1].startswith("place"):
                    worktree.copy_left_out(run_folder(home, state.run.id) / "left-out" / found[1])
                worktree.remove()
                remove_folder(worktree.records)
