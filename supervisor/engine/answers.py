"""What people, plans and hosts do to a run that nobody is working. Pure, as the machines are."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from supervisor.agents.protocol import Ending
from supervisor.agents.sign_off import question_in
from supervisor.engine.driver import Conditions, Transition, briefed_anew, counting_a_lost_launch, cut_short
from supervisor.engine.state import (
    Advancing,
    Briefing,
    Checking,
    Closing,
    Delivering,
    Judging,
    Met,
    Preparing,
    Rebasing,
    Reverting,
    RunState,
    Working,
    with_branch,
    with_iteration,
    with_loop,
    with_order,
    with_phase,
    with_plan,
    with_remark,
    with_run,
    with_stage,
    with_standard,
    with_trees,
)
from supervisor.goal.agents import AgentSpec
from supervisor.goal.model import Goal
from supervisor.ledger.breaker import Trigger
from supervisor.model.branch import Branch
from supervisor.model.evidence import Grade, evidence
from supervisor.model.run import CAPS, Status, WaitingFor
from supervisor.model.task import Assignment, Plan
from supervisor.model.text import plain
from supervisor.reports.page import summary


@dataclass(frozen=True)
class Resumed:
    pid: int | None
    """Of the process that will work it. None hands it to the daemon."""
    path: str
    answered: tuple[Trigger, str] | None = None
    """The trigger and the reason of the escalation that this answers."""
    caps: Mapping[str, float | None] = field(default_factory=dict)
    reloaded: Goal | None = None
    agent: AgentSpec | None = None
    accept_changes: bool = False
    accept: bool = False
    """Take the work as it is, with no more checks."""
    done: str = ""
    """What a person says of work that they have finished by hand."""
    plan: Plan | None = None
    """As it has been read again."""
    for_parent: bool = False
    """Its plan is to take it up, when it has a place for it."""


def resumed(state: RunState, conditions: Conditions, answer: Resumed) -> Transition:
    state = with_loop(counting_a_lost_launch(state), accepted=state.loop.accepted or answer.accept)
    if answer.accept_changes:
        state = _with_changes_accepted(state)
    if (answer.accept or answer.accept_changes) and isinstance(state.stage, Reverting):
        state = with_stage(state, Checking())
    if state.run.status in (Status.ESCALATED, Status.PAUSED) or answer.accept_changes or answer.reloaded:
        state = expecting_edits(state)
    if answer.reloaded:
        state = _reloaded(state, answer.reloaded)
    if answer.agent:
        state = replace(briefed_anew(state), agent=answer.agent, tally=state.tally.clear_streaks())
        state = with_run(state, agent=answer.agent.label, waiting_until=None, waiting_for=None)
    if answer.answered:
        state = _answered(state, conditions, *answer.answered)
    if answer.done:
        state = _finished_by_hand(state, answer.done)
    state = _with_plan_reopened(state, answer) if state.plan and state.has_tasks else state
    pid = None if state.run.pool else answer.pid
    detached = pid is None and not answer.for_parent
    run = replace(state.run.at_rest(Status.QUEUED), pid=pid, detached=detached, crashes=0, announced_at=None)
    run = replace(run, waiting_for=None) if run.waiting_for == WaitingFor.LANDING else run
    return Transition(replace(state, run=run.with_caps(answer.caps), path=answer.path))


def _answered(state: RunState, conditions: Conditions, trigger: Trigger, reason: str) -> RunState:
    """It clears the streaks, never the totals."""
    state = with_loop(with_iteration(state, waits=0, waited=0), tamperings=0, refusals=0, answered_at=conditions.now)
    state = with_loop(state, by_hand=False)
    if state.branch and not state.has_tasks:  # what failed on the old code may have been the environment
        state = replace(state, checks={})
    if state.order:  # the answer may be that a request needs no change
        state = with_order(state, held=None, rounds=0, must_change=not state.order.is_round and state.order.must_change)
    state = replace(state, tally=state.tally.clear_streaks())
    return replace(state, handover=summary(state.progress, trigger, reason))


def _finished_by_hand(state: RunState, summary: str) -> RunState:
    """It is judged as it stands, whatever its agent was about to do or have undone."""
    if isinstance(state.stage, Reverting | Judging):
        state = with_stage(state, Checking())
    state = with_loop(expecting_edits(state), by_hand=True, signed_off=True, summary="")
    return with_run(_with_either_side_allowed(state), result=summary)


def has_words_on_a_conflict(state: RunState) -> bool:
    """A person has answered with words that its agent is about to get. They may say which side to keep."""
    is_due = isinstance(state.phase, Briefing) and state.run.last_guidance > state.loop.guidance_given
    return bool(is_due and state.loop.conflicts and state.handover)


def heeded(state: RunState, _: Conditions) -> Transition:
    """The agent has had those words. A turn that was cut short, or that ends in a question, settles nothing."""
    reply = state.reply
    is_whole = reply and reply.ending is Ending.FINISHED and not question_in(reply, state.goal.done_marker)
    return Transition(_with_either_side_allowed(state) if is_whole else state)


def _with_either_side_allowed(state: RunState) -> RunState:
    return with_loop(state, conflicts=dict.fromkeys(state.loop.conflicts, ""))


def _with_changes_accepted(state: RunState) -> RunState:
    standard, edited = state.standard, state.run.files.get("edited_tests", [])
    parts = list(filter(None, (standard.accepted, standard.at_issue)))
    whole = {check.name for check in state.goal.checks}  # where a check names no tests, the files say more
    broken = [test for part in parts for test in part["broken_tests"] if test not in whole]
    removed = [test for part in parts for test in part["removed_tests"]]
    files = [*(standard.undo.paths or ())] if standard.undo else edited
    accepted = evidence(Grade.ACCEPTED, (), broken or ([] if removed else files), removed)
    return with_standard(state, trusted=True, accepted=accepted if parts or standard.undo or edited else None)


def _reloaded(state: RunState, new: Goal) -> RunState:
    """Put the goal file in force again. A cap that `resume` raised stays raised, unless the file has changed it."""
    old = state.goal
    if new.protect != old.protect:
        state = with_standard(state, protected=None, checking=False, violated=False)
    if new.goal != old.goal:
        state = with_loop(state, signed_off=False, summary="")
        state = _void_reply(state, "The goal was changed before its work was checked.")
    same = {check.name for check in new.checks if check in old.checks}  # a changed check is counted afresh
    state = replace(state, checks={name: past for name, past in state.checks.items() if name in same})
    if new.setup != old.setup:
        state = with_phase(state, Preparing(state.stage))
    caps = {cap: total for cap in CAPS if (total := new.caps[cap]) != old.caps[cap]}
    run = replace(state.run.with_caps(caps), goal=plain(new.goal))
    is_feature = state.loop.is_feature and "until" in new.unwritten and len(same) == len(new.checks)
    return with_loop(replace(state, goal=new, run=run), fallbacks_used=0, is_feature=is_feature)


def _with_plan_reopened(state: RunState, answer: Resumed) -> RunState:
    """What a person has changed is passed on to the tasks."""
    assert state.plan
    if answer.plan:
        runs = {task.key: task for task in state.tasks if task.child}
        tasks = (
            replace(task, status=old.status, child=old.child) if (old := runs.get(task.key)) else task
            for task in answer.plan.tasks
        )
        before = state.plan
        plan = replace(answer.plan, filed_blob=before.filed_blob, undone=before.undone, taken_out=before.taken_out)
        state = replace(state, plan=plan, tasks=tuple(tasks))
    state = with_run(state, max_iterations=None) if state.goal.plan else state
    is_over = isinstance(state.stage, Delivering | Closing) and not answer.plan
    if is_over or isinstance(state.stage, Advancing) or not (answer.answered or answer.plan or answer.agent):
        return state
    return with_stage(
        with_plan(state, in_force=state.plan is not None and not (answer.agent or answer.plan)), Checking()
    )


def reassigned(state: RunState, _: Conditions, assignment: Assignment | None) -> Transition:
    """Acceptance tests that have changed come into its worktree as another base would."""
    new_tests = assignment and state.assignment and assignment.acceptance != state.assignment.acceptance
    if new_tests and state.branch and state.trees.first and not (state.has_tasks or isinstance(state.stage, Rebasing)):
        state = with_stage(
            state, Rebasing(state.branch.base, then=state.stage if isinstance(state.stage, Judging) else Checking())
        )
    return Transition(replace(state, assignment=assignment))


def displaced(state: RunState, _: Conditions, tree: str) -> Transition:
    """Its process has died, and another run is about to work on the same files."""
    latest = tree if isinstance(state.stage, Working) else state.trees.latest
    return Transition(with_trees(state, left=tree, latest=latest))


def placed(state: RunState, _: Conditions, host: str, workspace: str, branch: Branch | None, path: str) -> Transition:
    """A host of its pool is about to claim it. On another than the last, the worktree is made from the stored trees."""
    has_moved = host != state.run.host
    state = replace(state, run=replace(state.run, host=host, workspace=workspace), branch=branch, path=path)
    return Transition(without_worktree(state, "The run has moved to another machine") if has_moved else state)


def without_worktree(state: RunState, cause: str) -> RunState:
    """It is made again from the last checkpoint."""
    state = counting_a_lost_launch(state)
    if isinstance(state.stage, Working):  # its history may speak of edits that are gone
        remark = f"{cause}, and your latest changes may be lost. Look before you go on."
        state = with_remark(briefed_anew(state), remark)
    return with_phase(with_branch(state, made=False), Preparing(state.stage))


def restored(state: RunState, _: Conditions, tree: str) -> Transition:
    """A person has put files back."""
    state = with_stage(state, Checking()) if isinstance(state.stage, Reverting) else state
    state = _void_reply(expecting_edits(state), "Its work was undone before it was checked.")
    return Transition(with_trees(state, latest=tree, left=tree))


def expecting_edits(state: RunState) -> RunState:
    """A person has had the run, so the workspace is checked again before any agent is paid."""
    if isinstance(stage := state.stage, Briefing | Working | Met):
        state = with_stage(state, Checking(stage.briefing_seq if isinstance(stage, Working) else None))
    return with_iteration(state, after=None, relaunches=0)


def _void_reply(state: RunState, reason: str) -> RunState:
    """A DONE that still awaits its check no longer speaks for the workspace or the goal."""
    return cut_short(state, reason) if isinstance(state.stage, Judging) else state
