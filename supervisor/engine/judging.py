"""The step that has the judge rule on a run's tree, with all that only the run can tell it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from supervisor.agents.protocol import Ending
from supervisor.engine import driver, loop
from supervisor.engine.attempts import is_deciding, is_met
from supervisor.engine.executors import executor_of
from supervisor.engine.iteration import answer_open_calls
from supervisor.engine.loop import Findings
from supervisor.engine.open_run import OpenRun
from supervisor.engine.places import copy_of, in_shared_checkout, plan_file_of, worktree_of
from supervisor.engine.reviewing import reviewed
from supervisor.engine.scheduled_goals import hold_changed_schedules
from supervisor.engine.state import Checking, Judging, Rebasing, RunState, Standard, with_iteration, with_trees
from supervisor.git.checkouts import Checkout
from supervisor.git.checkpoints import Workspace
from supervisor.git.command import Git, GitError
from supervisor.git.leaks import Gate
from supervisor.git.trees import CheckpointError
from supervisor.git.worktree import MOST_KEPT
from supervisor.goal.model import Goal
from supervisor.judge import objections, review
from supervisor.judge.benches import Benches
from supervisor.judge.checking import Bench, Case
from supervisor.judge.commands import output_file_of
from supervisor.judge.in_place import FolderBench
from supervisor.judge.judging import Judgement, judge
from supervisor.judge.results import CheckResult
from supervisor.judge.roles import Role, is_code, role_of
from supervisor.judge.verdict import Undo, Verdict
from supervisor.model.evidence import ChangedFiles, Evidence, Grade, evidence
from supervisor.model.home import run_folder
from supervisor.model.text import listed
from supervisor.process.lock import Lock
from supervisor.reports import state_file
from supervisor.store.records import failed_before

NAMED_FILES = 100
MOST_FILES = 1000

Tick = Callable[[OpenRun, RunState, str], str]
"""Gives a tree with a task's tick in its plan's file."""


def judge_work(opened: OpenRun, tick: Tick = lambda _, __, tree: tree) -> driver.Transition | None:
    state = opened.state
    if state.reply and state.reply.ending is Ending.HALTED:
        answer_open_calls(opened)
        opened.read(partial(hold_changed_schedules, run=state.run))  # its launch may have ended in a crash
    if _went_back(opened) and isinstance(state.phase, Checking | Judging) and state.branch:
        opened.log.info("checking_again", reason="the agent went back to an older commit")
        opened.apply(driver.noted, replace(opened.state, phase=Rebasing(state.branch.base, then=state.phase)))
        return None
    try:
        opened.apply(loop.judged, examine(opened, tick))
    except review.NoVerdictYetError as error:
        opened.apply(driver.noted, with_trees(opened.state, left=opened.try_checkpoint()))
        return opened.apply(loop.unreviewed, error.reply)
    return None


def _went_back(opened: OpenRun) -> bool:
    """Work that was done on an older commit must not undo what came after that."""
    state, worktree = opened.state, opened.place.worktree
    if not worktree or not _has_worked(state, state.trees.left):
        return False
    if not (worktree.last and worktree.last.tree == state.trees.left):
        opened.state = with_trees(opened.state, left=opened.checkpoint())
    assert worktree.last
    origin = worktree.origin_of(worktree.last)
    # Where going back is all that the agent did, that is the work. A task has no such say over the plan's branch.
    return origin != worktree.branch.base and (state.is_task or worktree.last.tree != worktree.outside.tree_of(origin))


def _has_worked(state: RunState, tree: str | None) -> bool:
    return (
        bool(state.run.iterations or state.iteration.before or state.reply or state.loop.by_hand)
        or tree != state.trees.first
    )


def examine(opened: OpenRun, tick: Tick = lambda _, __, tree: tree) -> Findings:
    state, workspace = opened.state, opened.workspace
    if state.branch:
        tree: str | None = state.trees.left or opened.checkpoint()
    else:  # a run whose check passes from the start never needs a checkpoint
        tree = state.iteration.after or (state.trees.start and opened.checkpoint())
    standard = _unless_lost(opened, _before_the_checks(workspace, state.standard), tree)
    inspected = with_trees(replace(opened.state, standard=standard), latest=tree, left=tree if state.branch else None)
    state = opened.apply(driver.noted, with_iteration(inspected, after=tree if state.reply else None)).state

    worked, deciding = _has_worked(state, tree), state.loop.accepted or is_deciding(state, state.reply)
    case = _case(opened, tick(opened, state, tree) if tree and worked and deciding else tree, deciding=deciding)
    found = Findings(Verdict(), case.tree, standard=standard, history=case.history)
    if state.loop.accepted:
        found = replace(found, verdict=Verdict(evidence=_accepted(state)))
    elif not standard.violated:
        found, judgement = _checked(opened, case, found)
    if not state.loop.accepted:
        found = _held_to_protection(opened, found)
    if tree and worked and deciding and not found.verdict.tampering and found.verdict.passed is not False:
        found = _with_objections(opened, found, tree)
        if not (found.verdict.objection or state.loop.accepted):
            found = reviewed(opened, found, can_be_verified=judgement.can_be_verified)
    found = _with_files(opened, found, tree)
    if state.loop.conflicts and tree:
        found = replace(found, resolved=not _conflicts(opened, tree))
    if not state.loop.accepted and (found.verdict.results or not standard.violated):
        found = with_every_check(opened.goal, found)
    if not worked or (state.branch and tree == state.trees.first and state.until == "check"):  # nothing to do
        found = replace(
            found, verdict=replace(found.verdict, evidence=_accepted(state) if state.loop.accepted else None)
        )
    if state.branch:
        return _with_what_is_left_out(opened, replace(found, left=tree)) if worked else replace(found, left=tree)
    return replace(found, left=None if is_met(state, found.verdict, state.reply) else opened.try_checkpoint())


def _unless_lost(opened: OpenRun, standard: Standard, tree: str | None) -> Standard:
    """With the tree of the old tests gone, a run can go on only if they do not decide."""
    try:
        if not standard.trusted and tree and (originals := standard.originals or opened.state.trees.start):
            opened.place.checkpoints.changed(originals, tree)
    except CheckpointError as error:
        if opened.goal.tests == "original" and any(past.original for past in opened.state.checks.values()):
            remedy = "Look the tests over, then resume and accept the changes."
            raise CheckpointError(f"{error} It held the original tests. {remedy}") from error
        return replace(standard, trusted=True)
    return standard


def _case(opened: OpenRun, tree: str | None, *, deciding: bool) -> Case:
    state, trees, standard = opened.state, opened.state.trees, opened.state.standard
    history = {name: replace(past, original=None) for name, past in state.checks.items()} if standard.trusted else None
    return Case(
        opened.goal,
        opened.place.checkpoints,
        opened.log,
        tree,
        base=trees.base,
        first=trees.first,
        originals=None if standard.trusted else standard.originals or trees.start,
        with_all_tests=standard.with_all_tests,
        history=history or state.checks,
        deciding=deciding,
        in_iteration=bool(state.reply),
        failed_before=partial(_failed_before, opened),
        frozen=state.assignment.frozen if state.assignment else (),
        ours=plan_file_of(state),
    )


def _checked(opened: OpenRun, case: Case, found: Findings) -> tuple[Findings, Judgement]:
    state, standard = opened.state, found.standard
    with state_file.hidden(state.goal.state_file, opened.workspace.path) if case.commands else nullcontext():
        judgement = judge(case, _bench(opened))
    verdict, now = judgement.verdict, state.trees.latest
    if standard.accepted and verdict.evidence and not verdict.tampering:
        verdict = replace(verdict, evidence=standard.accepted)
    standard = replace(
        standard,
        originals=now if standard.trusted else standard.originals,
        with_all_tests=now if standard.trusted or judgement.has_all_tests else standard.with_all_tests,
        undo=verdict.undo,
        at_issue=verdict.evidence if verdict.tampering else None,
    )
    by_kind = ChangedFiles(edited_tests=sorted(judgement.change.inline))
    return Findings(verdict, judgement.tree, standard=standard, history=judgement.history, by_kind=by_kind), judgement


def _bench(opened: OpenRun) -> Bench:
    state = opened.state
    if state.branch:
        return benches(
            opened, opened.goal, state.branch.head or state.branch.base, (state.trees.base, state.trees.first)
        )
    return FolderBench(
        opened.workspace,
        opened.executor,
        opened.stop_wanted,
        record_swap=lambda swap: opened.apply(driver.noted, replace(opened.state, swap=swap)),
        copy_of=lambda tree: copy_of(opened.store.home, state, opened.place, tree, opened.executor),
        turns=state.loop.turns,
        untouched=state.until == "check" and state.trees.latest is None,
    )


def benches(opened: OpenRun, goal: Goal, head: str, untouched: Sequence[str | None]) -> Benches:
    home, state, family_id = opened.store.home, opened.state, opened.family_id

    def open_bench(number: int, lock: Lock) -> Checkout:
        there = in_shared_checkout(state, f"bench{number}", family_id)
        if opened.executor.lock:  # whatever ends the run's commands ends these too
            lock.on_revoke = opened.executor.lock.on_revoke
        executor = executor_of(home, there, lock, opened.note_denial, mask=opened.mask)
        return worktree_of(home, there, executor, opened.stop_wanted)

    return Benches(
        goal,
        opened.place.checkpoints,
        opened,
        run_folder(home, family_id),
        open_bench,
        opened.stop_wanted,
        state.goal.workspace,
        head,
        untouched,
        state.loop.answered_at,
        partial(output_file_of, opened.workspace),
    )


def _failed_before(opened: OpenRun) -> bool:
    """With no checkpoint yet, any earlier failure may have been on these very files."""
    state, tree = opened.state, opened.state.trees.latest
    had_failed = any(past.last_passed is False for past in state.checks.values())
    if state.failure and had_failed and tree in (None, state.iteration.before):
        return True
    if not (tree and state.run.iterations):
        return False
    # On a branch, an iteration may also begin with a conflict or a refusal, on files that pass.
    starts_failed = state.until == "check" and (not state.branch or tree == state.trees.first)
    return opened.read(lambda store: failed_before(store, state.run.id, tree, starts_failed))


def _accepted(state: RunState) -> Evidence:
    known = state.standard.at_issue or state.standard.accepted
    return evidence(Grade.ACCEPTED, (), *((known["broken_tests"], known["removed_tests"]) if known else ()))


# Protected files


def _before_the_checks(workspace: Workspace, standard: Standard) -> Standard:
    """Store this before a check begins: after a crash, it tells the check's own files from the agent's."""
    if not workspace.protect:
        return standard
    protection = workspace.protection
    if not standard.protected or standard.trusted:
        record = protection.baseline(standard.protected)
    else:
        record = protection.adopt(standard.protected) if standard.checking else standard.protected
    violated = bool(protection.violations(record))
    return replace(standard, protected=record, checking=not violated, violated=violated)


def _held_to_protection(opened: OpenRun, found: Findings) -> Findings:
    """The check runs the agent's code, which could do what the agent may not."""
    state, standard, workspace = opened.state, found.standard, opened.workspace
    violations: list[str] = []
    if workspace.protect and standard.protected:
        protection = workspace.protection
        if not standard.violated:
            standard = replace(standard, protected=protection.adopt(standard.protected, trusted=standard.trusted))
        violations = protection.violations(standard.protected or "") + [
            f"{path} (modified by the check)"
            for result in found.verdict.results
            for path in result.rewrote
            if protection.covers(path) and path not in found.history[result.name].rewrites
        ]
        standard = replace(standard, checking=False, violated=bool(violations))
    if not violations:
        return replace(found, standard=replace(standard, trusted=False, untampered=state.trees.latest))
    undo = None
    if sound := standard.untampered or state.trees.start:
        changed = opened.place.checkpoints.changed(sound, opened.checkpoint())
        undo = Undo(sound, tuple(filter(workspace.protection.covers, changed)))
    verdict = Verdict(found.verdict.results, f"Protected files were changed: {listed(violations)}.", undo)
    return replace(found, verdict=verdict, standard=replace(standard, undo=undo))


# What no check can see


def _with_objections(opened: OpenRun, found: Findings, tree: str) -> Findings:
    state, worktree, folder = opened.state, opened.place.worktree, opened.workspace.path
    start, objection = state.trees.start or tree, found.verdict.objection or _conflicts(opened, tree)
    if worktree and worktree.last:
        objection = objection or objections.nested_repositories(worktree.nested_work(worktree.last))
        objection = objection or objections.secrets(worktree.gate, state.trees.base or start, found.tree or tree)
        objection = objection or objections.links_into(worktree.path.parent, opened.place.checkpoints, start, tree)
        found = _with_doubtful_files(opened, found, tree, may_ask=not (objection or state.loop.accepted))
        objection = objection or found.verdict.objection
    elif not (objection or state.loop.accepted):
        gate = Gate(Git.isolated(opened.workspace.records / "checkpoints", folder), opened.mask)
        objection = _lacking_checkpoints(lambda: objections.secrets(gate, start, tree, in_place=True))
    # If a merge leaves no change, another task has made the same one.
    was_met = state.loop.accepted or (state.loop.signed_off and not state.loop.by_hand)
    is_asked = (state.assignment and state.goal.until == "agent") or (state.order and state.order.must_change)
    must_change = is_asked and not was_met
    if must_change and tree == state.trees.first and not objection:
        objection = objections.NOTHING_CHANGED
    return replace(found, verdict=replace(found.verdict, objection=objection))


def _with_doubtful_files(opened: OpenRun, found: Findings, tree: str, *, may_ask: bool) -> Findings:
    """The agent is asked once about each file that may have been meant otherwise. The page names what stays out."""
    state, worktree, trees = opened.state, opened.worktree, opened.place.checkpoints
    start, began, ignored = state.trees.start or tree, state.run.created_at.timestamp(), list[str]()
    if tree == start or any(map(is_code, trees.changed(start, tree))):
        new = [path for path in worktree.left_out(MOST_KEPT) if is_code(path) and worktree.changed_at(path) >= began]
        ignored = objections.ignored_source(map(trees.relative, new), trees.paths(tree)) if new else []
    verdict, asked = found.verdict, list[str]()
    if left_out := [*(worktree.last.leftovers if worktree.last else ()), *ignored]:
        verdict = replace(verdict, notes=(*verdict.notes, f"Left out of the commit: {listed(left_out)}."))
    large = objections.large_new_files(opened.workspace.path, trees, start, tree) if may_ask else []
    if state.run.iterations + bool(state.reply) == state.run.max_iterations:  # no turn is left for an answer
        ignored = []
    for paths, question in ((large, objections.about_large_files), (ignored, objections.about_ignored_source)):
        if may_ask and (new := [path for path in paths if path not in state.loop.asked_about]):
            verdict, asked = replace(verdict, objection=f"{verdict.objection}\n{question(new)}".strip()), asked + new
    return replace(found, verdict=verdict, asked_about=tuple(asked))


def _conflicts(opened: OpenRun, tree: str) -> str:
    state, place = opened.state, opened.place
    start, merging = state.trees.start or tree, bool(place.worktree and place.worktree.is_in_a_merge)
    folder, known = place.workspace.path, state.loop.conflicts
    return _lacking_checkpoints(
        lambda: objections.conflicts(folder, place.checkpoints, start, tree, known, merging=merging)
    )


def _lacking_checkpoints(question: Callable[[], str]) -> str:
    try:
        return question()
    except (CheckpointError, GitError):
        return ""


def _with_what_is_left_out(opened: OpenRun, found: Findings) -> Findings:
    """A check that fails on the bench may pass in the agent's folder, where the agent cannot see why."""
    worktree = opened.place.worktree
    if not worktree or found.verdict.passed is not False or found.verdict.tampering:
        return found
    paths = opened.mask(worktree.left_out())
    remark = objections.about_left_out(paths) if paths or opened.goal.setup else ""
    if worktree.branch.url and found.left:  # a pool's bench gets a mask in place of each secret
        remark = objections.secrets(worktree.gate, worktree.branch.base, found.left) or remark
    return replace(found, left_out=tuple(paths[:NAMED_FILES]), remark=remark)


def _with_files(opened: OpenRun, found: Findings, tree: str | None) -> Findings:
    state, trees, inline = opened.state, opened.place.checkpoints, found.by_kind.get("edited_tests", [])
    old = state.trees.first if state.branch else state.trees.start
    try:
        if state.reply and state.iteration.before and tree:
            found = replace(found, files=opened.mask(tuple(trees.changed(state.iteration.before, tree)[:NAMED_FILES])))
        changes = trees.entries(old, tree) if old and tree else {}
    except CheckpointError as error:  # no verdict rests on these names
        opened.log.warning("checkpoint_lost", reason=str(error))
        return replace(found, by_kind=ChangedFiles())
    names = trees.changed(old, tree)[:MOST_FILES] if old and tree else []
    tests = [path for path in names if role_of(path) not in (None, Role.SHARED) or path in inline]
    new = [path for path in tests if path in changes and not changes[path].old]
    by_kind = ChangedFiles(
        source=[path for path in names if path not in tests or path in inline],
        new_tests=new,
        edited_tests=[path for path in tests if path not in new],
    )
    return replace(found, all_files=opened.mask(tuple(names)), by_kind=opened.mask(by_kind))


def with_every_check(goal: Goal, found: Findings) -> Findings:
    """In the goal's order, with those whose turn did not come."""
    results = {result.name: result for result in found.verdict.results}
    every = tuple(results.get(check.name or "") or CheckResult(check.name or "") for check in goal.checks)
    return replace(found, verdict=replace(found.verdict, results=every))
