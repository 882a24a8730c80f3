"""Taking a task out of a plan, with those that come after it. Whoever has the plan does that, as its branch's writer.

The new tip is made and checked before anything changes. Then the branch moves, and the plan follows it as it would
follow anyone. So a crash leaves the old tip or the new one, and the same drop again does whatever is left.
"""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from supervisor.engine import stopping
from supervisor.engine.delivery import deliver_as
from supervisor.engine.judging import benches
from supervisor.engine.open_run import OpenRun
from supervisor.engine.state import Advancing
from supervisor.errors import ConflictError, SetupError, StorageError, SupervisorError
from supervisor.git import reverting
from supervisor.git.branches import BranchError, slug
from supervisor.git.committing import Tip, require_movable
from supervisor.git.merging import is_merged
from supervisor.goal.branch import DeliverCommand
from supervisor.goal.checks import EXISTING, Check, read_checks
from supervisor.judge.checking import Ask, Case, run_checks
from supervisor.judge.results import CheckResult
from supervisor.model.run import ENDED, Status
from supervisor.model.task import SETTLED, Task, dependents
from supervisor.model.text import listed
from supervisor.output.excerpts import excerpt
from supervisor.plans import branch, machine
from supervisor.store.records import load_state, save_state
from supervisor.store.runs import find_run

REQUEST = "drop"
"""The row of a plan's state through which a command asks whoever is working it, and gets the answer."""


@dataclass(frozen=True)
class Dropped:
    tasks: list[str]
    """The one that was named, and then those that come after it."""
    branch: str
    commit: str | None
    """Where the branch now stands, if any of them had landed."""
    reverted: bool
    """Whether the branch got reverts, since others may have its commits."""
    kept_on: list[str]
    """The branches that have their work."""
    warnings: list[str]

    def in_words(self) -> list[str]:
        how = "got reverts, and is" if self.reverted else "is"
        moved = [f"{self.branch} {how} now at {self.commit[:12]}, which has been checked."] if self.commit else []
        kept = [f"The work is kept on {listed(self.kept_on)}."] if self.kept_on else []
        return [f"Dropped {listed(self.tasks)}.", *moved, *kept, *self.warnings]


def request_to(opened: OpenRun) -> dict[str, Any] | None:
    asked = opened.state.goal.plan and opened.read(lambda store: load_state(store, opened.state.run.id, REQUEST))
    return asked if asked and "answer" not in asked else None


def serve(opened: OpenRun) -> None:
    """A refusal is for whoever asked, and does not stop the plan."""
    if not (asked := request_to(opened)):
        return
    answer: object
    try:
        answer = asdict(drop(opened, asked["key"]))
    except SupervisorError as error:
        if isinstance(error, StorageError | ConflictError) or opened.stop_wanted():
            raise
        answer = str(error)
    opened.read(lambda store: save_state(store, opened.state.run.id, REQUEST, asked | {"answer": answer}))


def drop(opened: OpenRun, key: str) -> Dropped:
    if isinstance(opened.state.phase, Advancing):  # a crash left a task half landed
        branch.advance(opened)
    tasks = branch.tasks_now(opened)
    if not (task := next((task for task in tasks if task.key == key), None)):
        raise SupervisorError("The plan has just been read again, and no longer has that task.")
    going = [task, *dependents(tasks, task.id)]
    dropped = Dropped([each.id for each in going], opened.worktree.branch.name, None, False, [], [])
    opened.state = state = replace(opened.state, tasks=tasks)
    # A command may do anything, such as deploy, which nobody expects of a plan that they have cancelled.
    is_called_off = isinstance(state.goal.deliver, DeliverCommand) and state.run.status is Status.CANCELLED
    had_landed = any(each.child and each.child.commit for each in going)
    delivers_again = state.goal.deliver and not is_called_off and had_landed and _is_handed_on(opened)
    if any(each.commit for each in going):
        try:
            dropped = _off_the_branch(opened, going, dropped)
        except BranchError as error:
            raise BranchError(f"Task {task.id} cannot be dropped, so nothing was changed. {error}") from None
        if not opened.state.failure:  # nothing is left to mend
            going += [each for each in tasks if each.mends and each.status not in SETTLED and each is not task]
    else:
        opened.apply(machine.dropped, branch.tasks_now(opened), [each.key for each in going])
    for each in going:
        if each.child and each.child.status not in ENDED:
            run = stopping.stop(opened.store, find_run(opened.store, each.child.id), Status.CANCELLED)
            dropped.kept_on.extend([run.branch] if run.branch and not opened.replica else [])
        opened.log.info("task_dropped", task=each.id, title=each.title)
    if delivers_again:
        dropped.warnings.extend(_deliver_again(opened))
    elif dropped.reverted:
        again = "Wherever you have pushed or merged this branch, do that again."
        dropped.warnings.append(f"{again} After a squash, use: supervisor runs merge {state.run.id}")
    return dropped


def _off_the_branch(opened: OpenRun, going: Sequence[Task], dropped: Dropped) -> Dropped:
    worktree, tip = opened.worktree, branch.tip_of(opened)
    name = worktree.branch.name
    require_movable(name, tip, worktree.branch)
    commits, staying = _commits_of(opened, going, tip)
    reverted = bool(commits) and _must_keep_history(opened, commits[-1], tip)
    try:
        new = _tip_without(opened, commits, tip, reverted=reverted) if commits else tip
    except reverting.CommitConflictError as error:
        raise BranchError(f"{error}\n{_ways_on(opened, going[0], staying, commits[-1], error.paths)}") from None
    failures = _checked(opened, tip, new, staying)
    is_at_rest = worktree.exists and not worktree.checked_out
    branch.save_worktree(opened)
    if commits:
        dropped.kept_on.append(kept := f"{name}-dropped-{slug(going[0].id)}-{tip.commit[:6]}")
        opened.branches.move(kept, None, tip.commit)
        if not opened.branches.move(name, tip.commit, new.commit):
            raise BranchError(f"{name} has moved meanwhile. Try again.")
    if is_at_rest:
        worktree.put(new.tree, new.commit, staged=True, detached=True)
    moved = machine.Moved(branch.so_far_at(opened, new), branch.undone_at(opened, new), "\n".join(failures))
    opened.apply(machine.dropped, branch.tasks_now(opened), [task.key for task in going], moved)
    return replace(dropped, commit=new.commit, reverted=reverted, warnings=failures)


def _commits_of(opened: OpenRun, going: Sequence[Task], tip: Tip) -> tuple[list[str], list[Task]]:
    """Theirs that still stand, newest first, and the tasks whose commits stay."""
    tasks, standing = opened.state.tasks, branch.standing_at(opened, tip)
    there = {task.key: commit for task in tasks if (commit := branch.commit_among(standing, task))}
    leaving = {there[task.key] for task in going if task.key in there}
    staying = [task for task in tasks if task.key in there and task not in going]
    if shared := [task.id for task in staying if there[task.key] in leaving]:
        raise BranchError(f"Its commit has the work of {listed(shared)} too.")
    return [commit for commit in dict.fromkeys(standing.values()) if commit in leaving], staying


def _tip_without(opened: OpenRun, commits: Sequence[str], tip: Tip, *, reverted: bool) -> Tip:
    lists, make = branch.lists_of(opened), reverting.with_reverts if reverted else reverting.rewritten
    with benches(opened, opened.goal, tip.commit, [tip.tree]).holding(tip.tree, set_up=False) as bench:
        made = make(bench, tip.commit, commits, lists, signed=opened.commit_settings.signed)
    return Tip(made, opened.worktree.outside.tree_of(made))


def _ways_on(opened: OpenRun, task: Task, staying: Sequence[Task], oldest: str, paths: Sequence[str]) -> str:
    """After a conflict in these files."""
    run, name, files = opened.state.run, opened.worktree.branch.name, (f":(top,literal){path}" for path in paths)
    later = opened.worktree.outside("rev-list", f"{oldest}..refs/heads/{name}", "--", *files).split()
    ids, ways = {each.commit: each.id for each in staying}, []
    if in_the_way := [ids[commit] for commit in later if commit in ids]:
        drops = " && ".join(f"supervisor runs drop {run.id} {shlex.quote(each)}" for each in (*in_the_way, task.id))
        ways.append(f"To drop what has changed there since, too: {drops}")
    if run.status is not Status.CANCELLED:
        revise = f"supervisor runs revise {run.id} --task {shlex.quote(task.id)} -m 'Take this work out again'"
        ways.append(f"To have an agent take it out: {revise}")
    by_hand = f"git switch {shlex.quote(name)} && git revert {(task.commit or oldest)[:12]}"
    return "\n".join([*ways, f"To resolve it yourself: {by_hand}"])


def _must_keep_history(opened: OpenRun, oldest: str, tip: Tip) -> bool:
    """If it has been delivered or merged, or has merges of its own."""
    git, name, target = opened.worktree.outside, opened.worktree.branch.name, opened.worktree.branch.target
    holders = git("for-each-ref", "--format=%(refname)", "--contains", oldest, "refs/heads", "refs/remotes").split()
    is_shared = any(not f"{ref}-".startswith(f"refs/heads/{name}-") for ref in holders)
    if is_shared or _is_handed_on(opened) or git("rev-list", "--merges", f"{oldest}^..{tip.commit}"):
        return True
    # A squash or a rebase leaves no such trace, and may have been made when the branch was shorter.
    heads = {git.commit_of(ref) for ref in ("HEAD", *((target, f"{target}@{{upstream}}") if target else ()))}
    moved_on = [head for head in heads if head and not git.is_ancestor(head, tip.commit)]
    commits = git("rev-list", f"{oldest}^..{tip.commit}").split()
    return any(is_merged(git, commit, head) for head in moved_on for commit in commits)


def _is_handed_on(opened: OpenRun) -> bool:
    """A remote that is out of reach may have the branch, and so may any command that has been given it."""
    git, its = opened.worktree.outside, opened.worktree.branch
    if isinstance(opened.state.goal.deliver, DeliverCommand) and opened.state.run.commit:
        return True
    return bool(its.remote and git.ask("ls-remote", its.remote, its.name) != "")


def _checked(opened: OpenRun, old: Tip, new: Tip, staying: Sequence[Task]) -> list[str]:
    """By the plan's checks, and those of the tasks that stay. Returns what to say of the failures that may stay."""
    own = {check.run: check for task in staying for check in read_checks(task.own.get("check"))}
    proofs = {test for task in staying if task.evidence for test in task.evidence["proving_tests"]}
    base, said = opened.state.trees.base or old.tree, []

    def held_to(tree: str, check: Check, **leniency: object) -> CheckResult:
        goal = opened.goal.model_copy(update={"check": (check.model_copy(update={"final": False, **leniency}),)})
        case = Case(goal, opened.place.checkpoints, opened.log, new.tree, tree, tree, tree, in_iteration=True)
        return run_checks(case, benches(opened, goal, new.commit, [tree]))[0][0]

    bench = benches(opened, opened.goal, new.commit, [old.tree])
    for check in (own | {check.run: check for check in opened.goal.checks}).values():
        if not check.run or bench.run(check, new.tree, Ask.WORK).passed:
            continue
        # A task may have mended tests that failed when the plan began. Those fail again, and no others may.
        if not (result := held_to(old.tree, check, no_worse=True) if old != new else CheckResult("")).passed:
            result = held_to(base, check, tolerate=(*check.tolerate, EXISTING))
            if not (result.passed and proofs.isdisjoint(result.evidence.failed_names)):
                raise BranchError(f"Without it, `{check.run}` fails:\n\n{excerpt(result.output, 2000)}")
        said += [f"`{check.run}` fails on the branch, with no failure that is new."] if result.excused else []
    return opened.mask(said)


def _deliver_again(opened: OpenRun) -> list[str]:
    """What has been delivered must not go on showing the work. Returns what is left for a person to do."""
    state, worktree, tip = opened.state, opened.worktree, branch.tip_of(opened)
    try:
        if isinstance(state.goal.deliver, DeliverCommand):  # it runs among the files
            branch.save_worktree(opened)
            if not worktree.exists:
                worktree.make(tip.commit)
            worktree.put(tip.tree, tip.commit, staged=True, detached=not worktree.checked_out)
        deliver_as(opened, state, draft=state.run.status is not Status.SUCCEEDED)
    except SetupError as error:
        return [opened.mask(f"It is not delivered yet. Drop it again to retry. {error}")]
    return []
