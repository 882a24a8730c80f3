"""How a task's work gets onto its plan's branch. These are steps of the task's own run.

Tasks take turns, so that each is checked again at most once. What keeps the branch sound is not the turn, but that it
only ever moves from the very commit that a task was checked on.
"""

import re
from contextlib import suppress
from pathlib import Path

from supervisor.engine import branch_steps, events
from supervisor.engine.open_run import POLL_SECONDS, OpenRun
from supervisor.errors import SetupError
from supervisor.git.command import Git, unquoted
from supervisor.git.committing import origin_of
from supervisor.git.worktree import Worktree
from supervisor.judge.commands import StoppedError
from supervisor.model.home import run_folder
from supervisor.model.task import Assignment
from supervisor.model.text import listed
from supervisor.plans.files import tick
from supervisor.process.files import FileError, Files
from supervisor.process.lock import Lock
from supervisor.store.turns import Turn

_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)


def commit(opened: OpenRun) -> events.Event:
    """Of any run. A task's work is one commit, with its tick: an agent's own commits were never checked one by one."""
    state, worktree = opened.state, branch_steps.worktree_of(opened)
    assignment, base = state.assignment, worktree.branch.base
    restore_plan_file(opened)
    if not (tree := branch_steps.verified_tree(worktree)):
        return events.FilesRewritten()
    origin = origin_of(worktree, tree, _plan_file(opened))
    if refusal := _refusal(opened, worktree, tree, origin):
        opened.log.info("commit_refused", reason=refusal)
        return events.CommitRefused(refusal)
    if not (assignment and assignment.onto):
        # Where going back is all that the agent did, that is the work.
        is_behind = origin != base and tree != worktree.git.tree_of(origin)
        return _moved(opened, worktree, tree, origin, base) if is_behind else branch_steps.commit_files(opened, tree)
    _take_turn(opened)
    if (tip := tip_of(opened, assignment.onto)) != origin or tip != base:
        return _moved(opened, worktree, tree, origin, tip)
    if assignment.file:
        if worktree.branch.rechecks:  # the check may have changed the files again
            worktree.stage(tree)
        _tick(worktree.path, assignment.file, assignment)
        tree = worktree.snapshot()
    worktree.point_at(base)
    return branch_steps.commit_files(opened, tree)


def land(opened: OpenRun) -> events.Event:
    state, worktree = opened.state, branch_steps.worktree_of(opened)
    onto, made, git = state.assignment and state.assignment.onto, state.run.commit, worktree.outside
    assert onto
    assert made
    _take_turn(opened)
    # After a crash, the commit may be there already.
    if not move_branch(opened, onto, worktree.branch.base, made) and not git.is_ancestor(made, tip_of(opened, onto)):
        worktree.check_out(made)
        restore_plan_file(opened)
        return _moved(opened, worktree, worktree.snapshot(), worktree.branch.base, tip_of(opened, onto))
    opened.end_turn()
    return events.Landed(onto)


def move_branch(opened: OpenRun, name: str, old: str, new: str) -> bool:
    """Whether it was at `old`, and is now at `new`. Only one process at a time may call this for a branch."""
    if opened.replica:
        return opened.replica.move(name, old, new)
    worktree = branch_steps.worktree_of(opened)
    git, ref = worktree.outside, f"refs/heads/{name}"
    tip, _, checkout = git("for-each-ref", "--format=%(objectname) %(worktreepath)", ref).partition(" ")
    if tip != old:
        return False
    if checkout and Path(checkout).parent != worktree.path.parent.resolve():  # the plan's own worktree holds it
        raise SetupError(f"{name} is checked out in {checkout}, so nothing can land on it. Switch to another branch.")
    Path(worktree.branch.git_dir, f"{ref}.lock").unlink(missing_ok=True)  # left by a git that was killed
    git("update-ref", ref, new, old)
    return True


def tip_of(opened: OpenRun, name: str) -> str:
    """In a pool, the plan's branch is the remote's."""
    if not (tip := (opened.replica or branch_steps.worktree_of(opened).outside).tip(name)):
        raise SetupError(f"The plan's branch {name} is gone. Make it again, at the commit that it had.")
    return tip


def rebase(opened: OpenRun) -> events.Rebased:
    """Put the plan's branch in the worktree as it stands, so that the check can show what fails without this task."""
    worktree = branch_steps.worktree_of(opened)
    worktree.check_out(worktree.branch.base)
    return events.Rebased()


def reapply(opened: OpenRun) -> events.Reapplied:
    """Lay the work that was set aside over the files that the run now starts from."""
    worktree, carried = branch_steps.worktree_of(opened), opened.state.merging.carried
    git = worktree.git
    assert carried
    worktree.check_out(worktree.branch.base)
    start = opened.workspace.checkpoints.take()
    finished = git.attempt("-c", "rerere.enabled=false", "cherry-pick", "--no-commit", carried)
    unmerged = [] if finished.ok else git("diff", "--name-only", "--diff-filter=U").splitlines()
    if not (finished.ok or unmerged):
        raise git.error("cherry-pick", finished)
    git("reset", "--quiet")
    worktree.point_at(worktree.branch.base)
    restore_plan_file(opened)
    conflicts = tuple(path for path in map(unquoted, unmerged) if path != _plan_file(opened))
    if conflicts:
        opened.log.info("conflict", files=listed(conflicts))
    return events.Reapplied(start, opened.workspace.checkpoints.take(), conflicts)


def restore_plan_file(opened: OpenRun) -> None:
    """The file is ours to tick, so no check sees what an agent has done to it, and no commit holds that."""
    if file := _plan_file(opened):
        worktree = branch_steps.worktree_of(opened)
        git, base = worktree.git, worktree.branch.base
        if (ours := git.ask("rev-parse", f"{base}:{file}")) and ours != git.ask("hash-object", "--", file):
            (worktree.git_dir / "index.lock").unlink(missing_ok=True)
            git("checkout", base, "--", f":(literal){file}")


def set_aside(git: Git, tree: str, base: str) -> str:
    """A commit for `reapply`."""
    return git("commit-tree", "--no-gpg-sign", "-p", base, tree, stdin="Work that is being merged")


def _plan_file(opened: OpenRun) -> str | None:
    return opened.state.assignment.file if opened.state.assignment else None


def _refusal(opened: OpenRun, worktree: Worktree, tree: str, origin: str) -> str:
    state = opened.state
    if marked := [path for path in state.merging.conflicts if _has_markers(worktree.path / path)]:
        return f"There are still conflict markers in {listed(marked)}. Resolve them, and keep the work of both sides."
    # If a merge leaves no change, another task has made the same one.
    if state.merging.rebased or not (state.assignment and state.goal.until == "agent" and worktree.branch.tree):
        return ""
    changed = worktree.git("diff-tree", "-r", "--name-only", origin, tree).splitlines()
    if all(unquoted(path) == state.assignment.file for path in changed):
        return "The task has changed nothing, so it is not done. If there is nothing to do, say so after BLOCKED:"
    return ""


def _has_markers(file: Path) -> bool:
    return file.is_file() and bool(_MARKER.search(file.read_bytes()))


def _take_turn(opened: OpenRun) -> None:
    plan_id = opened.state.run.parent_id or ""
    while not opened.turn:
        if opened.stop_wanted():
            raise StoppedError
        if not opened.replica:
            opened.turn = Lock.acquire(run_folder(opened.store.home, plan_id) / "landing.lock", wait=POLL_SECONDS)
        elif not (turn := Turn.acquire(opened.store, f"landing {plan_id}", wait=2)):
            opened.clock.sleep(POLL_SECONDS)  # the database may be away
        else:
            opened.turn = turn


def _moved(opened: OpenRun, worktree: Worktree, tree: str, origin: str, tip: str) -> events.BranchMoved:
    """Work that was done on `origin` is to go on `tip`. The run's branch holds it while the worktree is without it."""
    carried = set_aside(worktree.git, tree, origin)
    worktree.point_at(carried)
    why = "the plan's branch has moved" if origin == worktree.branch.base else "the agent went back to an older commit"
    opened.log.info("checking_again", reason=why)
    return events.BranchMoved(tip, carried)


def _tick(top: Path, name: str, assignment: Assignment) -> None:
    """If a person has removed the task from the branch's file, or the file itself, its work lands all the same."""
    files = Files(top)  # the agent may have made it a link to another project's
    with suppress(FileError):
        with files.open(name) as file:
            data = file.read()
        files.write(name, tick(data, top / name, assignment.tag, assignment.task_id, assignment.title))
