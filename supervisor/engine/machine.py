"""Every transition of a run. Pure: it reads no clock, file or database, and starts no process.

setup → first check → briefing → agent → check ─┬→ succeeded
             ↑            ↑                     ├→ escalated ─┐
             │            └─────────────────────┘             │
             └───────────────── resumed ──────────────────────┘

On a branch, a worktree is made before the setup, and a success goes through: commit → deliver → close.

A plan:   first check → tasks → check of the result → commit → deliver → close
A race:   first check → tasks → reapply the winner's work → check, and on as any run
A task:   commit → land → close. If the plan's branch has moved: rebase → setup → first check → reapply → check
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, time, timedelta
from typing import Any

from supervisor.agents.protocol import Ending, Reply
from supervisor.agents.sign_off import question_in
from supervisor.engine import events
from supervisor.engine.attempts import attempt_of, first_check, is_met, summaries
from supervisor.engine.events import Conditions, Event, Step, Transition
from supervisor.engine.state import (
    CheckpointIds,
    IterationState,
    News,
    Phase,
    RunState,
    with_baseline,
    with_branch,
    with_checkpoints,
    with_iteration,
    with_merging,
    with_phase,
    with_position,
    with_run,
)
from supervisor.goal.model import Goal
from supervisor.judge.verdict import Baseline, Undo, Verdict
from supervisor.ledger.breaker import STALLS, Decision, Trigger, check_caps, decide
from supervisor.model.run import CAPS, ENDED, Status, StoredAttempt, WaitingFor
from supervisor.model.task import SETTLED, TaskStatus, mending_task, tally_of, with_consequences
from supervisor.model.text import listed, one_line, plain
from supervisor.reports.page import summary

MOST_CRASHES = 5
MOST_RELAUNCHES = 6
MOST_TAMPERINGS = 3
FIRST_BACKOFF, LONGEST_BACKOFF = 2, 300
LONG_WAIT = 900
"""Seconds. People are told of a wait this long, and no single wait counts for more toward `LONGEST_OUTAGE`."""
LONGEST_OUTAGE = 3600
MOST_SETBACKS = 3
"""How often a commit may be refused, or its files rewritten, before a person is asked."""
_FINISHING = {Phase.COMMIT: Step.COMMIT, Phase.DELIVER: Step.DELIVER, Phase.CLOSE: Step.REMOVE_WORKTREE}
_MERGING = {Phase.REBASE: Step.REBASE, Phase.REAPPLY: Step.REAPPLY}


def transition(state: RunState, event: Event, conditions: Conditions) -> Transition:
    """The state after `event`, what to commit with it, and what to do next."""
    return _HANDLERS[type(event)](state, event, conditions)


def stop_wanted(state: RunState, conditions: Conditions) -> Status | None:
    return Status(state.run.requested) if state.run.requested else conditions.signalled


# Choosing the next step


def _go_on(state: RunState, conditions: Conditions) -> Transition:
    """The step that the run's phase calls for. A run that is taken up again falls in here, wherever it was."""
    state = _count_crashed_launch(state)
    if state.position.swap:
        return Transition(state, next=Step.UNDO_SWAP)
    if status := stop_wanted(state, conditions):
        return _stop(state, status, conditions)
    if state.branch and not state.branch.made:
        return Transition(state, next=Step.MAKE_WORKTREE)
    if state.position.moved:
        return Transition(state, next=Step.SET_UP)
    if step := _step_with_family(state) or _FINISHING.get(state.phase):
        return Transition(state, next=step)
    if state.position.accepted and not state.has_tasks_left:
        return _succeed(with_branch(with_position(state, accepted=False), tree=None), verified=False)
    if state.position.revert:
        return Transition(with_checkpoints(state, left=None), next=Step.REVERT)
    if state.phase is Phase.SETUP:
        return Transition(state, next=Step.SET_UP)
    if state.phase in (Phase.FIRST_CHECK, Phase.CHECK):
        return Transition(state, next=Step.INSPECT)
    return _spend(state, conditions)


def _spend(state: RunState, conditions: Conditions) -> Transition:
    """Every limit is checked here, before anyone is paid."""
    run = state.run
    if conditions.held:
        return _stop(state, conditions.held, conditions)
    if (capped := check_caps(state.totals, state.breaker)).escalate:
        if state.phase is Phase.AGENT:
            return _go_on(_to_check(state, Reply(Ending.HALTED, reason=capped.reason)), conditions)
        return _trip(state, capped)
    if run.waiting_for == WaitingFor.PROVIDER and run.waiting_until and run.waiting_until > conditions.now:
        return _wait(state, run.waiting_until, WaitingFor.PROVIDER, "The provider is not ready yet.")
    if conditions.daily_budget_spent:
        tomorrow = conditions.now.astimezone(run.zone).date() + timedelta(days=1)
        midnight = datetime.combine(tomorrow, time.min, run.zone).astimezone()
        return _wait(state, midnight, WaitingFor.DAILY_BUDGET, conditions.daily_budget_spent, notify=True)
    state = with_run(state, waiting_until=None, waiting_for=None)
    if state.phase is Phase.BRIEFING:
        return Transition(state, next=Step.BRIEF)
    return Transition(with_checkpoints(state, left=None), next=Step.RUN_AGENT)


# One iteration, in order


def _claimed(state: RunState, _: events.Claimed, __: Conditions) -> Transition:
    state = with_branch(state, rechecks=0)
    if state.run.detached and state.run.crashes >= MOST_CRASHES:
        reason = f"The daemon crashed {state.run.crashes} times in a row while it worked this run. Its log may say why."
        return _escalate(_count_crashed_launch(state), Trigger.ENVIRONMENT, reason)
    return Transition(state, next=Step.CATCH_UP if state.checkpoints.left and not state.position.moved else None)


def _caught_up(state: RunState, event: events.CaughtUp, _: Conditions) -> Transition:
    state = replace(state, checkpoints=event.checkpoints, baseline=event.baseline, position=event.position)
    if event.tests_changed:
        state = replace(state, checks={name: replace(past, original=None) for name, past in state.checks.items()})
    return Transition(_expect_edits(state) if event.tests_changed and not state.iteration.reply else state)


def _continued(state: RunState, _: events.Continued, conditions: Conditions) -> Transition:
    return _go_on(with_run(state, status=Status.RUNNING), conditions)


def _set_up(state: RunState, _: events.SetUp, conditions: Conditions) -> Transition:
    if state.position.moved:
        return Transition(with_position(state, moved=False), next=Step.CATCH_UP if state.checkpoints.left else None)
    return _go_on(with_phase(state, Phase.CHECK if state.iteration.reply else Phase.FIRST_CHECK), conditions)


def _briefed(state: RunState, event: events.Briefed, _: Conditions) -> Transition:
    """Commits the intent to launch the agent."""
    if not state.checkpoints.before:
        before = event.checkpoint
        state = with_checkpoints(state, start=state.checkpoints.start or before, before=before, latest=before)
        state = with_baseline(state, untampered=before)
    state = with_iteration(with_checkpoints(state, left=None), briefing_seq=state.run.last_seq + 1)
    state = with_merging(state, changes_accepted=False, rebased=False)
    state = with_position(state, phase=Phase.AGENT, signed_off=False, guidance_given=event.guidance_given)
    return Transition(state, (events.Briefing(event.text),), Step.RUN_AGENT)


def _agent_replied(state: RunState, event: events.AgentReplied, conditions: Conditions) -> Transition:
    reply, state = event.reply, _after_agent(state, event.checkpoint)
    if event.answered:
        state = with_iteration(state, waits=0, waited=0)
    match reply.ending:
        case Ending.BUSY if state.agent.can.resumes:
            return _wait_for_provider(state, reply, conditions)
        case Ending.BUSY:
            return _launch_again_later(state, event, conditions)
        case Ending.ENVIRONMENT | Ending.OVERFLOW:
            return _escalate(state, Trigger(reply.ending), reply.reason)
        case Ending.HALTED if state.agent.can.resumes:
            return _go_on(state, conditions)
        case Ending.HALTED:
            reply = replace(reply, reason=_why_halted(state, conditions))
        case _:
            state = with_run(state, crashes=0)
    return _go_on(with_checkpoints(_to_check(state, reply), after=event.checkpoint), conditions)


def _inspected(state: RunState, event: events.Inspected, conditions: Conditions) -> Transition:
    if state.run.status is Status.RUNNING and (status := stop_wanted(state, conditions)):
        return _stop(state, status, conditions)
    after = event.checkpoint if state.phase is Phase.CHECK else None
    state = with_checkpoints(state, after=after, latest=event.checkpoint, left=None)
    return Transition(replace(state, baseline=event.baseline), next=Step.CHECK)


def _checked(state: RunState, event: events.Checked, conditions: Conditions) -> Transition:
    state = with_branch(_with_findings(state, event), tree=event.tree)
    if state.run.status is Status.ESCALATED:  # a schedule is only looking
        met = is_met(state.goal, event.verdict)
        return _succeed(_observe(state, event.verdict), verified=True) if met else Transition(state)
    if state.phase is Phase.FIRST_CHECK:
        return _first_checked(state, event.verdict, conditions)
    reply = state.iteration.reply or Reply(Ending.HALTED)
    state, attempt = _record_attempt(state, reply, event.verdict, event.files, conditions.now)
    return _conclude(state, reply, event.verdict).after(attempt)


def _swapping(state: RunState, event: events.Swapping, _: Conditions) -> Transition:
    return Transition(with_position(state, swap=event.swap))


def _swap_undone(state: RunState, _: events.SwapUndone, conditions: Conditions) -> Transition:
    return _go_on(with_position(with_checkpoints(state, left=None), swap=None), conditions)


def _first_checked(state: RunState, verdict: Verdict, conditions: Conditions) -> Transition:
    met = is_met(state.goal, verdict, signed_off=state.position.signed_off)
    if state.merging.carried:  # this check was of the plan's branch alone
        return _go_on(with_phase(state, Phase.REAPPLY), conditions)
    if state.goal.plan and state.position.tasks_over:
        return _plan_checked(state, verdict, conditions)
    if state.has_tasks_left and (state.goal.plan or not met):
        return _go_on(with_phase(state, Phase.TASKS), conditions)
    if state.has_unrecorded_work and (met or verdict.tampering):  # that work gets its attempt first
        return _go_on(_to_check(state, Reply(Ending.HALTED, reason="Cut short when the run stopped.")), conditions)
    if verdict.tampering:
        return _tampered(state, verdict)
    state = with_checkpoints(_observe(state, verdict), best=state.checkpoints.left, best_level=None)
    state = with_phase(
        with_checkpoints(state, best_level=state.tally.latest),
        Phase.AGENT if state.iteration.briefing_seq else Phase.BRIEFING,
    )
    return _succeed(state, verified=True) if met else _go_on(state, conditions)


def _conclude(state: RunState, reply: Reply, verdict: Verdict) -> Transition:
    """What becomes of the run, now that its iteration is in the ledger."""
    if verdict.tampering:
        return _tampered(state, verdict)
    if is_met(state.goal, verdict, reply):
        return _succeed(state, verified=bool(verdict.passed))
    if question := question_in(reply, state.goal.done_marker):
        return _escalate(state, Trigger.BLOCKED, f"The agent asks: {question}")
    decision = decide(state.tally, state.totals, state.breaker)
    if decision.trigger in STALLS and _has_fallback(state):
        return _hand_over(_keep_or_revert(state, verdict), decision)
    if decision.escalate:
        return _trip(state, _with_agents_fault(decision, reply))
    return Transition(_keep_or_revert(state, verdict))


# Undoing an iteration


def _tampered(state: RunState, verdict: Verdict) -> Transition:
    tamperings, undo = state.position.tamperings + 1, verdict.undo
    if state.goal.on_tampering == "escalate" or tamperings >= MOST_TAMPERINGS or not (undo and undo.paths):
        return _escalate(state, Trigger.TAMPERING, verdict.tampering)
    found = verdict.tampering.partition("\n")[0]
    remark = f"{found} That does not count. Make the tests pass as they are."
    return Transition(replace(with_position(state, revert=undo, tamperings=tamperings), news=News(remarks=(remark,))))


def _keep_or_revert(state: RunState, verdict: Verdict) -> RunState:
    best, level = state.checkpoints.best or state.checkpoints.start, state.tally.latest
    better = next((result.better for result in verdict.results if result.better), None)
    if not (level and state.checkpoints.best_level and level.is_behind(state.checkpoints.best_level, better)):
        return with_checkpoints(state, best=state.checkpoints.left, best_level=level) if level else state
    if state.goal.on_regression == "keep" or not best:
        return state
    remark = f"Iteration {state.run.iterations} measured worse than the best so far, so it was undone. Try another way."
    return replace(with_position(state, revert=Undo(best)), news=replace(state.news, remarks=(remark,)))


def _reverted(state: RunState, event: events.Reverted, conditions: Conditions) -> Transition:
    """What is left is checked before the agent is paid again: it may pass, and the briefing needs its failure."""
    news = replace(state.news, remarks=(*state.news.remarks, f"These files were put back: {listed(event.files)}."))
    state = with_checkpoints(replace(state, news=news), latest=event.checkpoint, left=event.checkpoint)
    state = with_position(_drop_iteration(state), revert=None, phase=Phase.FIRST_CHECK)
    return _go_on(state, conditions).after(events.Undone(event.files))


# Waiting


def _launch_again_later(state: RunState, event: events.AgentReplied, conditions: Conditions) -> Transition:
    """A wait uses no iteration. But work that is paid for and cut off, time after time, must meet the caps."""
    state = with_iteration(state, relaunches=state.iteration.relaunches + event.answered)
    if state.iteration.relaunches >= MOST_RELAUNCHES:
        retry_at = event.reply.retry_at
        state = with_run(state, waiting_until=retry_at, waiting_for=WaitingFor.PROVIDER if retry_at else None)
        reason = f"Cut short by its provider {MOST_RELAUNCHES} times."
        return _go_on(_to_check(state, Reply(Ending.HALTED, reason=reason)), conditions)
    state = _drop_iteration(state)
    if event.answered:
        state = with_phase(state, Phase.FIRST_CHECK)  # it may have done enough
    return _wait_for_provider(state, event.reply, conditions)


def _reviewer_busy(state: RunState, event: events.ReviewerBusy, conditions: Conditions) -> Transition:
    return _wait_for_provider(state, event.reply, conditions)


def _wait_for_provider(state: RunState, reply: Reply, conditions: Conditions) -> Transition:
    waits, waited, now = state.iteration.waits, state.iteration.waited, conditions.now
    if waited >= LONGEST_OUTAGE and not state.run.parent_id:  # a plan waits, since its next task would fare no better
        reason = f"The provider has been unavailable for an hour or more, through {waits:,} tries.\n{reply.reason}"
        return _escalate(state, Trigger.ENVIRONMENT, reason)
    backoff = timedelta(seconds=min(LONGEST_BACKOFF, FIRST_BACKOFF * 2 ** min(waits, 20)))
    until = reply.retry_at if reply.retry_at and reply.retry_at > now else now + backoff
    total = waited + min(LONG_WAIT, (until - now).total_seconds())
    state = with_iteration(state, waits=waits + 1, waited=total)
    return _wait(state, until, WaitingFor.PROVIDER, reply.reason, notify=waited < LONG_WAIT <= total)


def _wait(state: RunState, until: datetime, cause: WaitingFor, reason: str, *, notify: bool = False) -> Transition:
    """The daemon lets go of a run that waits, to free its slot."""
    state = with_run(state, waiting_until=until, waiting_for=cause)
    if state.run.requested:
        return _stop(state, Status(state.run.requested))
    state = with_run(state, status=Status.WAITING, pid=None if state.run.detached else state.run.pid)
    return Transition(state, (events.Waiting(reason, notify),))


# On a branch


def _worktree_made(state: RunState, _: events.WorktreeMade, conditions: Conditions) -> Transition:
    return _go_on(with_branch(state, made=True), conditions)


def _files_rewritten(state: RunState, _: events.FilesRewritten, conditions: Conditions) -> Transition:
    """Only what has passed is committed, so the check has its say again."""
    assert state.branch
    rechecks = state.branch.rechecks + 1
    state = with_run(with_branch(_expect_edits(state), rechecks=rechecks), verified=False)
    if rechecks > MOST_SETBACKS:
        reason = "A hook of the repository changes the files at every commit, so what has passed cannot be committed."
        return _escalate(state, Trigger.ENVIRONMENT, reason)
    return _go_on(state, conditions)


def _commit_refused(state: RunState, event: events.CommitRefused, conditions: Conditions) -> Transition:
    assert state.branch
    refusals = state.branch.refusals + 1
    state = replace(with_branch(with_phase(state, Phase.BRIEFING), refusals=refusals), failure=event.reason)
    state = with_run(state, verified=False)
    if refusals % MOST_SETBACKS == 0:
        return _escalate(state, Trigger.STAGNATION, f"The commit was refused {refusals} times.\n{event.reason}")
    return _go_on(state, conditions)


def _committed(state: RunState, event: events.Committed, conditions: Conditions) -> Transition:
    assert state.branch
    to_deliver = (state.goal.deliver or _lands(state)) and (event.commit != state.branch.base or state.branch.inherited)
    state = with_run(state, commit=event.commit, change=event.change)
    return _go_on(with_phase(state, Phase.DELIVER if to_deliver else Phase.CLOSE), conditions)


def _delivered(state: RunState, event: events.Delivered, conditions: Conditions) -> Transition:
    return _go_on(with_phase(with_run(state, pull_request=event.pull_request), Phase.CLOSE), conditions)


def _worktree_removed(state: RunState, event: events.WorktreeRemoved, _: Conditions) -> Transition:
    state = _without_worktree(state, event)
    return Transition(state) if state.run.status in ENDED else _rest(state, Status.SUCCEEDED)


def _without_worktree(state: RunState, event: events.WorktreeRemoved | None) -> RunState:
    return with_run(state, branch=None, commit=None, change=None) if event and event.empty else state


# Plans and races


def _step_with_family(state: RunState) -> Step | None:
    if state.phase is Phase.TASKS:
        return Step.TEND
    return Step.LAND if state.phase is Phase.DELIVER and _lands(state) else _MERGING.get(state.phase)


def _lands(state: RunState) -> bool:
    return bool(state.assignment and state.assignment.onto)


def _plan_in_force(state: RunState, event: events.PlanInForce, conditions: Conditions) -> Transition:
    assert state.plan
    state = replace(state, plan=replace(state.plan, in_force=True, filed_blob=state.plan.blob))
    return _go_on(
        with_checkpoints(state, start=event.start, latest=state.checkpoints.latest or event.start), conditions
    )


def _tended(state: RunState, event: events.Tended, _: Conditions) -> Transition:
    state = with_run(replace(state, tasks=event.tasks), waiting_until=None, waiting_for=None, crashes=0)
    if (child := event.waits_for) and child.waiting_until:
        return _wait(state, child.waiting_until, WaitingFor(child.waiting_for or ""), "Each of its tasks is waiting.")
    return Transition(state)


def _tasks_rested(state: RunState, event: events.TasksRested, conditions: Conditions) -> Transition:
    state = with_checkpoints(state, latest=event.checkpoint or state.checkpoints.latest, left=None)
    if event.tip and state.branch and event.tip != state.branch.base:
        state = with_run(state, commit=event.tip, change=event.change)
    state = with_run(state, pull_request=event.pull_request or state.run.pull_request)
    tasks = with_consequences(state.tasks)
    if state.goal.plan and (state.position.accepted or all(task.status in SETTLED for task in tasks)):
        # Each task was held to the tests and the protected files, so the result is not held to them again.
        state = with_baseline(replace(state, failure=""), trusted=True)
        return _go_on(_with_tasks_over(with_position(state, signed_off=True), Phase.SETUP), conditions)
    if conditions.held:
        return _stop(state, conditions.held, conditions)
    if (capped := check_caps(state.totals, state.breaker)).escalate:
        return _trip(state, replace(capped, reason=f"{capped.reason}\n{event.undelivered}".strip()))
    if not state.goal.plan:
        return _escalate(state, Trigger.TASKS_PARKED, "No agent of the race has met the goal.")
    why = "Three tasks in a row were parked, so no more were started" if event.too_many_parked else "No task can go on"
    return _escalate(state, Trigger.TASKS_PARKED, f"{why}: {tally_of(tasks)}.\n{event.undelivered}".strip())


def _plan_checked(state: RunState, verdict: Verdict, conditions: Conditions) -> Transition:
    """A last task mends what fails. If that was not enough, another takes a person's word."""
    plan = state.plan
    assert plan
    if is_met(state.goal, verdict, signed_off=True):
        return _succeed(state, verified=bool(verdict.passed))
    state, menders = replace(state, failure=verdict.failure), [task for task in state.tasks if task.mends]
    if menders and (child := menders[-1].child):
        answered = state.position.answered_at and state.position.answered_at > child.updated_at
        if menders[-1].status is TaskStatus.DROPPED or not answered:
            return _escalate(state, Trigger.NO_PROGRESS, "No task is left, and the plan's check still fails.")
    task = mending_task(state.tasks)
    state = replace(state, plan=replace(plan, tasks=(*plan.tasks, task)), tasks=(*state.tasks, task))
    return _go_on(with_position(state, phase=Phase.TASKS, tasks_over=False), conditions)


def _race_won(state: RunState, event: events.RaceWon, conditions: Conditions) -> Transition:
    state = replace(with_merging(state, carried=event.carried), tasks=event.tasks, agent=event.agent)
    state = with_run(state, agent=event.agent.label, result=event.result)
    state = with_position(with_merging(state, changes_accepted=event.changes_accepted), accepted=event.accepted)
    return _go_on(_with_tasks_over(state, Phase.REAPPLY), conditions)


def _with_tasks_over(state: RunState, phase: Phase) -> RunState:
    """What the children spent is in their own ledgers."""
    return with_position(state, phase=phase, tasks_over=True, in_ledger=state.spent)


def _tasks_stopped(state: RunState, event: events.TasksStopped, conditions: Conditions) -> Transition:
    return _stop_alone(replace(state, tasks=event.tasks), stop_wanted(state, conditions) or event.status, conditions)


def _branch_moved(state: RunState, event: events.BranchMoved, conditions: Conditions) -> Transition:
    """The run starts again from the tip, whose own failures and tests are what its work is now held to."""
    assert state.branch
    accepted = state.branch.tree is None  # no check has had its say
    state = with_position(state, phase=Phase.REBASE, signed_off=False, accepted=accepted)
    state = with_branch(with_merging(state, carried=event.carried, rebased=True), base=event.tip, rechecks=0)
    state = replace(state, checkpoints=CheckpointIds(), baseline=Baseline(), checks={}, failure="")
    return _go_on(with_run(state, verified=False, commit=None, change=None), conditions)


def _rebased(state: RunState, _: events.Rebased, conditions: Conditions) -> Transition:
    return _go_on(with_phase(state, Phase.REAPPLY if state.position.accepted else Phase.SETUP), conditions)


def _reapplied(state: RunState, event: events.Reapplied, conditions: Conditions) -> Transition:
    trusted = state.merging.changes_accepted
    state = with_baseline(with_merging(state, carried=None, conflicts=event.conflicts), trusted=trusted)
    state = replace(state, checkpoints=CheckpointIds(start=event.start, latest=event.checkpoint))
    state = replace(with_baseline(state, untampered=event.start), tally=state.tally.clear_streaks())
    remark = "Others have made commits that your files lacked. Their work is in the workspace now, together with yours."
    state = replace(state, news=News(remarks=(remark,) if state.merging.rebased else ()))
    if not event.conflicts:
        return _go_on(with_position(state, phase=Phase.FIRST_CHECK, signed_off=True), conditions)
    failure = f"Your work and theirs conflict in {listed(event.conflicts)}. Resolve that, and keep the work of both."
    return _go_on(with_position(replace(state, failure=failure), phase=Phase.BRIEFING, accepted=False), conditions)


def _landed(state: RunState, event: events.Landed, _: Conditions) -> Transition:
    """Nothing stops it now: a task whose work has landed must end as a success."""
    return Transition(with_phase(with_run(state, branch=event.branch), Phase.CLOSE), next=Step.REMOVE_WORKTREE)


def _reassigned(state: RunState, event: events.Reassigned, _: Conditions) -> Transition:
    return Transition(replace(state, assignment=event.assignment))


def _reopen_plan(state: RunState, event: events.Resumed) -> RunState:
    """What a person has changed is passed on to the tasks."""
    earlier = state.plan
    assert earlier
    if state.goal.plan and (event.plan or event.accept) and state.phase is not Phase.SETUP:
        state = with_position(state, phase=Phase.TASKS)
    if event.plan:
        runs = {task.key: task for task in state.tasks if task.child}
        tasks = (
            replace(task, status=old.status, child=old.child) if (old := runs.get(task.key)) else task
            for task in event.plan.tasks
        )
        state = replace(state, plan=replace(event.plan, filed_blob=earlier.filed_blob), tasks=tuple(tasks))
    if state.goal.plan:
        over = state.position.tasks_over and not (event.plan or event.accept)
        state = replace(with_position(state, tasks_over=over), run=replace(state.run, max_iterations=None))
    return replace(state, plan=replace(state.plan, in_force=False)) if event.agent and state.plan else state


# Coming to rest


def _succeed(state: RunState, *, verified: bool) -> Transition:
    state = with_run(state, verified=verified)
    if state.branch:
        return Transition(with_position(state, phase=Phase.COMMIT, signed_off=True), next=Step.COMMIT)
    return _rest(state, Status.SUCCEEDED)


def _trip(state: RunState, decision: Decision) -> Transition:
    return _escalate(state, Trigger(decision.trigger or ""), decision.reason)


def _escalate(state: RunState, trigger: Trigger, reason: str) -> Transition:
    if state.run.requested == Status.CANCELLED:  # nobody is asked about a run that they have given up
        return _stop(state, Status.CANCELLED)
    run = replace(state.run.at_rest(Status.ESCALATED), trigger=trigger)
    return Transition(replace(_drop_iteration(state), run=run), (events.Escalated(trigger, reason),))


def _stop(state: RunState, status: Status, conditions: Conditions | None = None) -> Transition:
    return Transition(state, next=Step.STOP_TASKS) if state.has_tasks_left else _stop_alone(state, status, conditions)


def _stop_alone(state: RunState, status: Status, conditions: Conditions | None) -> Transition:
    if status is Status.CANCELLED:
        return Transition(state, next=Step.WRAP_UP)
    by_parent = bool(conditions and (conditions.held or conditions.signalled))
    return _rest(_paused_with_plan(state, by_parent) if status is Status.PAUSED else state, status)


def _paused_with_plan(state: RunState, by_parent: bool) -> RunState:
    """Such a task goes on when its plan does. One that a person has paused by itself is parked."""
    if by_parent and state.run.parent_id:
        return with_run(state, waiting_for=WaitingFor.PLAN)
    return with_run(state, waiting_for=None) if state.run.waiting_for == WaitingFor.PLAN else state


def _wrapped_up(state: RunState, event: events.WrappedUp, conditions: Conditions) -> Transition:
    """Work that was cut short gets its attempt, so that the ledger accounts for all that the run spent."""
    state = _without_worktree(state, event.worktree)
    if not state.has_unrecorded_work:
        return _rest(state, Status.CANCELLED)
    reply = replace(state.iteration.reply or Reply(Ending.HALTED), ending=Ending.HALTED)
    reply = replace(reply, reason=reply.reason or "Cut short: the run was cancelled.")
    state = with_checkpoints(_after_agent(state, event.checkpoint), after=event.checkpoint)
    recorded, attempt = _record_attempt(state, reply, Verdict(), event.files, conditions.now)
    return _rest(replace(recorded, failure=state.failure), Status.CANCELLED).after(attempt)


def _stopped(state: RunState, event: events.Stopped, conditions: Conditions) -> Transition:
    return _stop(
        with_checkpoints(state, left=event.checkpoint), stop_wanted(state, conditions) or Status.INTERRUPTED, conditions
    )


def _failed(state: RunState, event: events.Failed, _: Conditions) -> Transition:
    if state.phase is Phase.AGENT:
        state = _after_agent(state, event.checkpoint)
    return _escalate(with_checkpoints(state, left=event.checkpoint), Trigger.ENVIRONMENT, event.reason)


def _rest(state: RunState, status: Status) -> Transition:
    return Transition(replace(state, run=state.run.at_rest(status)), (events.Rested(),))


# What people and schedules do to a run that nobody is working


def _resumed(state: RunState, event: events.Resumed, conditions: Conditions) -> Transition:
    state = _count_crashed_launch(state)
    state = with_position(state, accepted=state.position.accepted or event.accept)
    if event.accept_changes:
        state = with_position(with_baseline(state, trusted=True), revert=None)
        state = with_merging(state, changes_accepted=True)
    if state.run.status in (Status.ESCALATED, Status.PAUSED) or event.accept_changes or event.reloaded:
        state = _expect_edits(state)
    if event.reloaded:
        state = _reload(state, event.reloaded)
    if event.agent:
        state = replace(_drop_iteration(state), agent=event.agent, tally=state.tally.clear_streaks())
        state = with_run(state, agent=event.agent.label, waiting_until=None, waiting_for=None)
    if event.answered:
        state = replace(
            with_position(with_iteration(state, waits=0, waited=0), tamperings=0, answered_at=conditions.now),
            tally=state.tally.clear_streaks(),
        )
        state = replace(state, handover=summary(state.progress, *event.answered))
    state = _reopen_plan(state, event) if state.plan else state
    pid = None if state.run.pool else event.pid
    detached = pid is None and not event.for_parent
    run = replace(state.run.at_rest(Status.QUEUED), pid=pid, detached=detached, crashes=0, announced_at=None)
    return Transition(replace(state, run=run.with_caps(event.caps), path=event.path))


def _reload(state: RunState, new: Goal) -> RunState:
    """Put the goal file in force again. A cap that `resume` raised stays raised, unless the file has changed it."""
    old = state.goal
    if new.protect != old.protect:
        state = with_baseline(state, protected=None, checking=False, violated=False)
    if new.goal != old.goal:
        state = with_position(state, signed_off=False)
        state = _void_reply(state, "The goal was changed before its work was checked.")
    same = {check.name for check in new.checks if check in old.checks}  # a changed check starts a new baseline
    state = replace(state, checks={name: past for name, past in state.checks.items() if name in same})
    if new.setup != old.setup and state.phase is not Phase.REBASE:
        state = with_phase(state, Phase.SETUP)
    caps = {cap: total for cap in CAPS if (total := getattr(new.breaker, cap)) != getattr(old.breaker, cap)}
    run = replace(state.run.with_caps(caps), goal=plain(new.goal))
    return with_position(replace(state, goal=new, run=run), fallbacks_used=0)


def _paused(state: RunState, event: events.Paused, _: Conditions) -> Transition:
    return _rest(_paused_with_plan(state, event.by_parent), Status.PAUSED)


def _displaced(state: RunState, event: events.Displaced, _: Conditions) -> Transition:
    if state.phase is Phase.AGENT:
        return Transition(_after_agent(state, event.checkpoint))
    return Transition(with_checkpoints(state, left=event.checkpoint))


def _placed(state: RunState, event: events.Placed, _: Conditions) -> Transition:
    if event.host != state.run.host and state.branch and state.branch.made:
        needs_setup = bool(state.goal.setup) and state.phase not in (Phase.SETUP, Phase.REBASE, Phase.CLOSE)
        state = with_position(state, moved=needs_setup)
        if state.phase is Phase.AGENT and state.agent.can.resumes:  # its history may speak of edits that are gone
            remark = "The run has moved to another machine, and your latest changes may be lost. Look before you go on."
            state = replace(_drop_iteration(state), news=replace(state.news, remarks=(remark,)))
    run = replace(state.run, host=event.host, workspace=event.workspace)
    return Transition(replace(state, run=run, branch=event.branch, path=event.path))


def _restored(state: RunState, event: events.Restored, _: Conditions) -> Transition:
    state = _void_reply(_expect_edits(with_position(state, revert=None)), "Its work was undone before it was checked.")
    return Transition(with_checkpoints(state, latest=event.checkpoint, left=event.checkpoint))


def _revisited(state: RunState, _: events.Revisited, __: Conditions) -> Transition:
    return Transition(_expect_edits(state), next=None if state.position.swap or state.plan else Step.INSPECT)


_HANDLERS: dict[type, Callable[[RunState, Any, Conditions], Transition]] = {
    events.Claimed: _claimed,
    events.Continued: _continued,
    events.SetUp: _set_up,
    events.Briefed: _briefed,
    events.AgentReplied: _agent_replied,
    events.Inspected: _inspected,
    events.Checked: _checked,
    events.WorktreeMade: _worktree_made,
    events.FilesRewritten: _files_rewritten,
    events.CommitRefused: _commit_refused,
    events.Committed: _committed,
    events.Delivered: _delivered,
    events.WorktreeRemoved: _worktree_removed,
    events.Swapping: _swapping,
    events.SwapUndone: _swap_undone,
    events.ReviewerBusy: _reviewer_busy,
    events.Reverted: _reverted,
    events.CaughtUp: _caught_up,
    events.PlanInForce: _plan_in_force,
    events.Tended: _tended,
    events.TasksRested: _tasks_rested,
    events.TasksStopped: _tasks_stopped,
    events.RaceWon: _race_won,
    events.BranchMoved: _branch_moved,
    events.Rebased: _rebased,
    events.Reapplied: _reapplied,
    events.Landed: _landed,
    events.Reassigned: _reassigned,
    events.WrappedUp: _wrapped_up,
    events.Stopped: _stopped,
    events.Failed: _failed,
    events.Resumed: _resumed,
    events.Paused: _paused,
    events.Displaced: _displaced,
    events.Placed: _placed,
    events.Restored: _restored,
    events.Revisited: _revisited,
}


# Changes of state that several transitions share


def _after_agent(state: RunState, checkpoint: str | None) -> RunState:
    return with_checkpoints(state, latest=checkpoint or state.checkpoints.latest, left=checkpoint)


def _to_check(state: RunState, reply: Reply) -> RunState:
    return with_run(with_iteration(with_phase(state, Phase.CHECK), reply=reply), result=reply.text or state.run.result)


def _count_crashed_launch(state: RunState) -> RunState:
    """No agent is at work, so a run in the agent's phase has lost one. Its launch counts, unless it can go on."""
    if state.phase is Phase.AGENT and not state.agent.can.resumes:
        return _to_check(state, Reply(Ending.HALTED, reason="Cut short when the supervisor died."))
    return state


def _with_findings(state: RunState, event: events.Checked) -> RunState:
    """All that a check has found out, short of what it means for the run."""
    news = state.news
    if state.phase is Phase.CHECK:
        pairs = [
            (state.checks[name].last_failed, now.last_failed)
            for name, now in event.history.items()
            if name in state.checks
        ]
        known = [(set(before), set(after)) for before, after in pairs if before is not None and after is not None]
        news = News(
            broke=tuple(sorted(test for before, after in known for test in after - before)),
            mended=tuple(sorted(test for before, after in known for test in before - after)),
        )
    checks = state.checks if event.history == state.checks else event.history
    state = replace(state, baseline=event.baseline, checks=checks, news=news, files_changed=event.all_files)
    state = with_run(state, checks=summaries(event.verdict), tests_changed=list(event.tests_changed))
    return with_checkpoints(state, left=event.checkpoint)


def _observe(state: RunState, verdict: Verdict) -> RunState:
    """A check outside any iteration sets the failure and the level to beat, and uses no iteration."""
    if verdict.passed is None:
        return state
    # Between the launches of one iteration the changes are the agent's own, and count when its attempt is judged.
    tally = state.tally if state.iteration.relaunches else state.tally.observe(first_check(state, verdict))
    return with_run(replace(state, tally=tally, failure=verdict.failure), trend=list(tally.trend))


def _record_attempt(
    state: RunState, reply: Reply, verdict: Verdict, files: list[str], now: datetime
) -> tuple[RunState, StoredAttempt]:
    attempt, checkpoints = attempt_of(state, reply, verdict, files, now), state.checkpoints
    body = state.tally.annotate(attempt).to_dict()
    stored = StoredAttempt(state.run.iterations + 1, checkpoints.before, checkpoints.after, verdict.passed, body)
    handover = state.handover if reply.ending is Ending.HALTED else ""
    state = replace(
        state,
        iteration=IterationState(),
        tally=state.tally.add(attempt),
        failure=attempt.error or "",
        handover=handover,
    )
    state = with_position(with_checkpoints(state, before=None, after=None), phase=Phase.BRIEFING, in_ledger=state.spent)
    return with_run(state, iterations=stored.iteration, trend=list(state.tally.trend)), stored


def _has_fallback(state: RunState) -> bool:
    capped = check_caps(state.totals, state.breaker).escalate
    return state.position.fallbacks_used < len(state.goal.fallback) and not capped


def _hand_over(state: RunState, decision: Decision) -> Transition:
    trigger, used = Trigger(decision.trigger or ""), state.position.fallbacks_used
    agent, handover = state.goal.fallback[used], summary(state.progress, trigger, decision.reason)
    state = replace(state, agent=agent, handover=handover, tally=state.tally.clear_streaks())
    state = with_run(with_position(state, fallbacks_used=used + 1), agent=agent.label)
    return Transition(state, (events.HandedOver(trigger),))


def _drop_iteration(state: RunState) -> RunState:
    """Have the iteration in hand begin again with a new briefing. Its changes and its spend carry over."""
    if state.iteration.reply:
        return state
    return with_iteration(with_phase(state, Phase.BRIEFING) if state.phase is Phase.AGENT else state, briefing_seq=None)


def _void_reply(state: RunState, reason: str) -> RunState:
    """A DONE that still awaits its check no longer speaks for the workspace or the goal."""
    return with_iteration(state, reply=Reply(Ending.HALTED, reason=reason)) if state.iteration.reply else state


def _expect_edits(state: RunState) -> RunState:
    """A person has had the run, so the workspace is checked again before any agent is paid."""
    if state.phase in (Phase.BRIEFING, Phase.AGENT, Phase.COMMIT):
        state = with_phase(state, Phase.FIRST_CHECK)
    return with_iteration(with_checkpoints(state, after=None), relaunches=0)


def _why_halted(state: RunState, conditions: Conditions) -> str:
    if status := stop_wanted(state, conditions):
        return f"Cut short: the run was {status}."
    if conditions.held:
        return "Cut short: its plan has stopped, or has used up a budget."
    return conditions.daily_budget_spent or check_caps(state.totals, state.breaker).reason


def _with_agents_fault(decision: Decision, reply: Reply) -> Decision:
    """The breaker may quote only the check, which would hide that the agent never got to work on it."""
    fault = one_line(reply.reason.partition("\n")[0]).rstrip(".")
    agent_failed = reply.ending in (Ending.CRASHED, Ending.TIMED_OUT)
    if decision.trigger in STALLS and agent_failed and fault not in decision.reason:
        return replace(decision, reason=f"{fault}. {decision.reason}")
    return decision
