"""The loop's machine: one agent, one goal. Start reading here.

Preparing → Checking → Briefing → Working → Judging ─┬→ Met
                ↑          ↑                         ├→ escalated ─┐
                │          └─────────────────────────┘             │
                └───────────────────── resumed ────────────────────┘
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from supervisor.agents.protocol import Ending, Reply
from supervisor.agents.sign_off import question_in
from supervisor.engine import driver
from supervisor.engine.attempts import attempt_of, first_check, is_met, summaries
from supervisor.engine.driver import Briefed, Conditions, HandedOver, Transition, escalate, rest
from supervisor.engine.state import (
    Briefing,
    Checking,
    IterationState,
    Judging,
    Met,
    News,
    Rebasing,
    Reverting,
    RunState,
    Standard,
    TreeIds,
    Working,
    with_branch,
    with_iteration,
    with_loop,
    with_phase,
    with_remark,
    with_run,
    with_standard,
    with_trees,
)
from supervisor.judge.results import CheckHistory
from supervisor.judge.verdict import Undo, Verdict
from supervisor.ledger.breaker import STALLS, Decision, Trigger, check_caps, decide
from supervisor.model.evidence import VERIFIED, ChangedFiles
from supervisor.model.run import Status, StoredAttempt, WaitingFor
from supervisor.model.text import listed, one_line
from supervisor.reports.page import summary

MOST_RELAUNCHES = 6
MOST_TAMPERINGS = 3
MOST_REFUSALS = 3
REMEMBERED_TURNS = 100


@dataclass(frozen=True)
class Findings:
    """All that the judge has found out about a tree."""

    verdict: Verdict
    tree: str | None = None
    left: str | None = None
    """The workspace afterwards, if the run may go on."""
    standard: Standard = field(default_factory=Standard)
    history: Mapping[str, CheckHistory] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    """What the iteration changed."""
    all_files: tuple[str, ...] = ()
    by_kind: ChangedFiles = field(default_factory=ChangedFiles)
    """What the whole run has changed."""
    review: str = ""
    refused: bool = False
    """By the reviewer who ruled on the evidence."""
    asked_about: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    remark: str = ""
    """For the next briefing."""
    resolved: bool = False
    """Whether the conflicts of our last merge have all been dealt with."""


def prepared(state: RunState, _: Conditions, trees: TreeIds) -> Transition:
    return Transition(with_branch(replace(state, phase=state.stage, trees=trees), made=True))


def briefed(state: RunState, conditions: Conditions, text: str, tree: str, guidance_given: int) -> Transition:
    """Commits the intent to launch the agent."""
    if not state.iteration.before:
        state = with_trees(state, first=state.trees.first or tree, start=state.trees.start or tree, latest=tree)
        state = with_standard(with_iteration(state, before=tree), untampered=tree)
    state = with_loop(state, signed_off=False, guidance_given=guidance_given)
    return launching(with_phase(state, Working(state.run.last_seq + 1)), conditions).after(Briefed(text))


def launching(state: RunState, conditions: Conditions) -> Transition:
    turns = () if state.branch else (*state.loop.turns[-REMEMBERED_TURNS:], (conditions.now.timestamp(), None))
    return Transition(with_loop(with_trees(state, left=None), turns=turns))


def replied(state: RunState, conditions: Conditions, reply: Reply, tree: str | None, *, answered: bool) -> Transition:
    """`answered` says whether the provider gave any reply during this launch."""
    turns = tuple((began, ended or conditions.now.timestamp()) for began, ended in state.loop.turns)
    state = with_loop(with_trees(state, latest=tree or state.trees.latest, left=tree), turns=turns)
    if answered:
        state = with_iteration(state, waits=0, waited=0)
    match reply.ending:
        case Ending.BUSY if state.agent.can.resumes:
            return driver.wait_for_provider(state, conditions, reply)
        case Ending.BUSY:
            return _launch_again_later(state, conditions, reply, answered=answered)
        case Ending.ENVIRONMENT | Ending.OVERFLOW:
            return escalate(state, Trigger(reply.ending), reply.reason)
        case Ending.HALTED if state.agent.can.resumes:
            return Transition(state)
        case Ending.HALTED:
            reply = replace(reply, reason=_why_halted(state, conditions))
        case _:
            state = with_run(state, crashes=0)
    state = with_run(with_iteration(state, after=tree), result=reply.text or state.run.result)
    return Transition(with_phase(state, Judging(reply)))


def judged(state: RunState, conditions: Conditions, found: Findings) -> Transition:
    state, verdict = with_findings(state, found), found.verdict
    if not isinstance(state.phase, Judging):
        return _checked(state, found)
    reply = state.phase.reply
    state, attempt = record_attempt(state, reply, verdict, found.files, conditions.now)
    return _conclude(state, reply, found).after(attempt)


def _checked(state: RunState, found: Findings) -> Transition:
    """Outside an iteration. It sets the failure and the level to beat, and uses none."""
    verdict = found.verdict
    if state.loop.accepted and verdict.objection:
        return not_acceptable(observed(state, verdict), verdict.objection)
    if state.loop.accepted:
        return _met(state, found)
    if asks_for_a_feature(state, verdict):
        state = with_loop(state, is_feature=True)
    met = is_met(state, verdict)
    if state.has_unrecorded_work and (met or verdict.tampering) and not state.loop.signed_off:
        return Transition(driver.cut_short(state, "Cut short when the run stopped."))  # it gets its attempt first
    if verdict.tampering:
        return _tampered(state, verdict)
    state = observed(state, verdict)
    state = with_trees(state, best=state.trees.left, best_level=state.tally.latest)
    if met:
        return _met(state, found)
    begun = state.phase.briefing_seq if isinstance(state.phase, Checking) else None
    return Transition(with_phase(state, Working(begun) if begun else Briefing()))


def not_acceptable(state: RunState, reason: str) -> Transition:
    """Whoever accepts work has not asked to pay for more."""
    state = with_loop(state, accepted=False)
    return escalate(state, Trigger.NOT_DONE, f"What you have accepted cannot land as it is.\n{reason}")


def asks_for_a_feature(state: RunState, verdict: Verdict) -> bool:
    """A check that passes before any work cannot say when the goal is met."""
    is_first = not (state.run.iterations or state.iteration.before or state.loop.signed_off)
    return is_first and "until" in state.goal.unwritten and is_met(state, verdict) and not _has_failed(state)


def _has_failed(state: RunState) -> bool:
    return any(history.failed for history in state.checks.values() if history.red is None)


def _conclude(state: RunState, reply: Reply, found: Findings) -> Transition:
    """What becomes of the run, now that its iteration is in the ledger."""
    verdict = found.verdict
    if verdict.tampering:
        return _tampered(state, verdict)
    if is_met(state, verdict, reply):
        return _met(state, found)
    state = with_loop(state, accepted=False, refusals=state.loop.refusals + found.refused)
    if question := question_in(reply, state.goal.done_marker):
        return escalate(state, Trigger.BLOCKED, f"The agent asks: {question}")
    decision = decide(state.tally, state.totals, state.breaker)
    is_improving = not (verdict.objection or state.tally.streaks.stalled)  # a `review` check counts its findings
    if found.refused and state.loop.refusals >= MOST_REFUSALS and not is_improving:
        reason = f"The reviewer has refused the work {state.loop.refusals} times.\n{verdict.failure}"
        decision = Decision(True, Trigger.STAGNATION, reason)
    if decision.trigger in STALLS and _has_fallback(state):
        return _hand_over(_keep_or_revert(state, verdict), decision)
    if decision.escalate:
        return driver.trip(state, _with_agents_fault(state, decision, reply, verdict))
    return Transition(_keep_or_revert(state, verdict))


def _met(state: RunState, found: Findings) -> Transition:
    evidence, said = found.verdict.evidence, state.loop.summary or state.run.result or ""
    result = said if said.endswith(state.run.result or "") else f"{said}\n\n{state.run.result}"
    state = with_loop(state, signed_off=True, summary=result, conflicts={}, left_out=())
    state = with_run(state, result=result or None, evidence=evidence, notes=list(found.verdict.notes))
    if state.branch and found.tree:
        return Transition(with_phase(replace(state, failure=""), Met(found.tree)))
    return succeed(state)


def succeed(state: RunState) -> Transition:
    return rest(verified_by_its_evidence(state), Status.SUCCEEDED)


def verified_by_its_evidence(state: RunState) -> RunState:
    evidence = state.run.evidence
    return with_run(state, verified=evidence["grade"] in VERIFIED) if evidence and not state.goal.plan else state


def revisited(state: RunState, _: Conditions, found: Findings) -> Transition:
    """A schedule has looked whether an escalated run's check passes by now. Nobody is asked again."""
    state = with_findings(state, found)
    return _met(observed(state, found.verdict), found) if is_met(state, found.verdict) else Transition(state)


def unreviewed(state: RunState, conditions: Conditions, reply: Reply) -> Transition:
    """The reviewer has to wait, for its provider or for a budget. The work stays as it is."""
    if reply.ending is Ending.BUSY:
        return driver.wait_for_provider(state, conditions, reply)
    limited = driver.before_spending(state, conditions)
    return limited if limited.records or limited.next is not driver.Step.PHASE else Transition(state)


# Undoing an iteration


def _tampered(state: RunState, verdict: Verdict) -> Transition:
    tamperings, undo = state.loop.tamperings + 1, verdict.undo
    is_for_a_person = state.goal.on_tampering == "escalate" or state.loop.by_hand
    if is_for_a_person or tamperings >= MOST_TAMPERINGS or not (undo and undo.paths):
        return escalate(state, Trigger.TAMPERING, verdict.tampering)
    found = verdict.tampering.partition("\n")[0]
    news = News(remarks=(f"{found} That does not count. Make the tests pass as they are.",))
    return Transition(replace(with_loop(state, tamperings=tamperings), phase=Reverting(undo), news=news))


def _keep_or_revert(state: RunState, verdict: Verdict) -> RunState:
    best, level = state.trees.best or state.trees.start, state.tally.latest
    better = next((result.better for result in verdict.results if result.better), None)
    if not (level and state.trees.best_level and level.is_behind(state.trees.best_level, better)):
        return with_trees(state, best=state.trees.left, best_level=level) if level else state
    if state.goal.on_regression == "keep" or not best:
        return state
    remark = f"Iteration {state.run.iterations} measured worse than the best so far, so it was undone. Try another way."
    return with_phase(with_remark(state, remark), Reverting(Undo(best)))


def reverted(state: RunState, _: Conditions, files: list[str], tree: str) -> Transition:
    """What is left is checked before the agent is paid again: it may pass, and the briefing needs its failure."""
    state = with_remark(state, f"These files were put back: {listed(files)}.")
    return Transition(with_phase(with_trees(state, latest=tree, left=tree), Checking()))


def rebased(state: RunState, _: Conditions, trees: TreeIds, conflicts: Mapping[str, str]) -> Transition:
    """If the base is a new one, its own failures and tests are what the work is now held to."""
    assert isinstance(state.phase, Rebasing)
    assert state.branch
    phase, remark = state.phase, "Others' commits that your files lacked are in the workspace now, with your work."
    has_new_tests = trees.base == state.trees.base and trees.first != state.trees.first
    if has_new_tests:
        remark = "A person has changed the acceptance tests. Your work is as you left it."
    if phase.onto != state.branch.base or has_new_tests:
        standard = Standard(trusted=bool(state.standard.accepted), accepted=state.standard.accepted)
        state = replace(state, standard=standard, checks={}, failure="", tally=state.tally.clear_streaks())
    state = replace(with_branch(state, base=phase.onto, head=None), trees=trees, phase=phase.then)
    state = with_iteration(with_loop(state, conflicts=conflicts), after=trees.latest if state.reply else None)
    if not state.plan or state.run.iterations:
        state = replace(state, news=News(remarks=(remark,)))
    if not conflicts or state.reply:
        return Transition(state)
    failure = f"Your work and theirs conflict in {listed(list(conflicts))}. Resolve that, and keep the work of both."
    return Transition(replace(with_loop(state, accepted=False), failure=failure, phase=Briefing()))


def wrapped_up(state: RunState, conditions: Conditions, files: list[str], tree: str | None) -> Transition:
    """Work that a cancel cut short gets its attempt, so that the ledger accounts for all that the run spent."""
    if not state.has_unrecorded_work:
        return rest(state, Status.CANCELLED)
    reply = replace(state.reply or Reply(Ending.HALTED), ending=Ending.HALTED)
    reply = replace(reply, reason=reply.reason or "Cut short: the run was cancelled.")
    state = with_iteration(with_trees(state, latest=tree or state.trees.latest, left=tree), after=tree)
    recorded, attempt = record_attempt(state, reply, Verdict(), tuple(files), conditions.now)
    return rest(replace(recorded, failure=state.failure), Status.CANCELLED).after(attempt)


def _launch_again_later(state: RunState, conditions: Conditions, reply: Reply, *, answered: bool) -> Transition:
    """A wait uses no iteration. But work that is paid for and cut off, time after time, must meet the caps."""
    state = with_iteration(state, relaunches=state.iteration.relaunches + answered)
    if state.iteration.relaunches >= MOST_RELAUNCHES:
        state = with_run(
            state, waiting_until=reply.retry_at, waiting_for=WaitingFor.PROVIDER if reply.retry_at else None
        )
        return Transition(driver.cut_short(state, f"Cut short by its provider {MOST_RELAUNCHES} times."))
    state = with_phase(state, Checking() if answered else Briefing())  # it may have done enough
    return driver.wait_for_provider(state, conditions, reply)


def with_findings(state: RunState, found: Findings) -> RunState:
    """Short of what they mean for the run."""
    news = state.news
    if isinstance(state.phase, Judging):
        pairs = [(state.checks[name], now) for name, now in found.history.items() if name in state.checks]
        known = [
            (set(then.last_failed), set(now.last_failed))
            for then, now in pairs
            if then.last_failed is not None and now.last_failed is not None
        ]
        news = News(
            broke=tuple(sorted(test for before, after in known for test in after - before)),
            mended=tuple(sorted(test for before, after in known for test in before - after)),
        )
    if found.remark and found.remark not in news.remarks:
        news = replace(news, remarks=(*news.remarks, found.remark))
    checks = state.checks if found.history == state.checks else found.history
    state = replace(state, standard=found.standard, checks=checks, news=news, files_changed=found.all_files)
    asked_about, review = (*state.loop.asked_about, *found.asked_about), found.review or state.loop.review
    state = with_loop(state, review=review, asked_about=asked_about, left_out=found.left_out)
    state = with_loop(state, conflicts={}) if found.resolved else state
    tests = sorted([*found.by_kind.get("new_tests", ()), *found.by_kind.get("edited_tests", ())])
    state = with_run(state, checks=summaries(found.verdict) or state.run.checks, tests_changed=tests)
    return with_trees(with_run(state, files=found.by_kind), left=found.left)


def observed(state: RunState, verdict: Verdict) -> RunState:
    if verdict.passed is None:
        return replace(state, failure=verdict.objection) if verdict.objection else state
    # Between the launches of one iteration the changes are the agent's own, and count when its attempt is judged.
    tally = state.tally if state.iteration.relaunches else state.tally.observe(first_check(state, verdict))
    return with_run(replace(state, tally=tally, failure=verdict.failure), trend=list(tally.trend))


def record_attempt(
    state: RunState, reply: Reply, verdict: Verdict, files: tuple[str, ...], now: datetime
) -> tuple[RunState, StoredAttempt]:
    attempt, iteration = attempt_of(state, reply, verdict, list(files), now), state.iteration
    body = state.tally.annotate(attempt).to_dict()
    stored = StoredAttempt(state.run.iterations + 1, iteration.before, iteration.after, verdict.passed, body)
    state = replace(
        with_loop(state, in_ledger=state.spent),
        phase=Briefing(),
        iteration=IterationState(),
        tally=state.tally.add(attempt),
        failure=attempt.error or "",
        handover=state.handover if reply.ending is Ending.HALTED else "",
    )
    return with_run(state, iterations=stored.iteration, trend=list(state.tally.trend)), stored


def _has_fallback(state: RunState) -> bool:
    capped = check_caps(state.totals, state.breaker).escalate
    return state.loop.fallbacks_used < len(state.goal.fallback) and not capped


def _hand_over(state: RunState, decision: Decision) -> Transition:
    trigger, used = Trigger(decision.trigger or ""), state.loop.fallbacks_used
    agent, handover = state.goal.fallback[used], summary(state.progress, trigger, decision.reason)
    state = replace(state, agent=agent, handover=handover, tally=state.tally.clear_streaks())
    state = with_run(with_loop(state, fallbacks_used=used + 1, refusals=0), agent=agent.label)
    return Transition(state, (HandedOver(trigger),))


def _why_halted(state: RunState, conditions: Conditions) -> str:
    if status := driver.stop_wanted(state, conditions):
        return f"Cut short: the run was {status}."
    if conditions.held:
        return "Cut short: its plan has stopped, or has used up a budget."
    return conditions.daily_budget_spent or check_caps(state.totals, state.breaker).reason


def _with_agents_fault(state: RunState, decision: Decision, reply: Reply, verdict: Verdict) -> Decision:
    """The breaker may quote only the check, which would hide that the agent never got to work on it."""
    fault = ""
    if reply.ending in (Ending.CRASHED, Ending.TIMED_OUT):
        fault = one_line(reply.reason.partition("\n")[0]).rstrip(".")
    elif reply.ending is Ending.FINISHED and verdict.passed is not False and not verdict.objection:
        fault = f"The agent never says {state.goal.done_marker or 'DONE'}, which is what ends this run"
    elif reply.ending is Ending.FINISHED and not reply.text.strip() and not state.tally.tried[-1].files:
        fault = "The agent replies with nothing, and changes nothing"
    if decision.trigger in STALLS and fault not in decision.reason:
        return replace(decision, reason=f"{fault}. {decision.reason}")
    return decision
