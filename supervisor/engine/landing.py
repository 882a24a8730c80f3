"""The machine that takes work whose goal is met to a branch. A run lands its own, and a plan its tasks'.

Met ─┬→ Advancing → Delivering → Closing
     └→ returned to its agent: a conflict, a failure on the merged files, or a hook
"""

from dataclasses import dataclass, replace

from supervisor.engine.driver import Conditions, Transition, escalate, rest
from supervisor.engine.loop import MOST_REFUSALS, not_acceptable, succeed, verified_by_its_evidence
from supervisor.engine.state import (
    Advancing,
    Briefing,
    Closing,
    Delivering,
    Rebasing,
    RunState,
    with_loop,
    with_phase,
    with_run,
    with_stage,
)
from supervisor.ledger.breaker import Trigger
from supervisor.model.branch import Branch
from supervisor.model.run import ENDED, NOT_LOOKED_AT, Status, WaitingFor


@dataclass(frozen=True)
class Returned:
    """Why work cannot land as it is."""

    refusal: str = ""
    onto: str | None = None
    """The commit with which it conflicts or fails. Its run merges the two, and sees that for itself."""


def queued(state: RunState, _: Conditions) -> Transition:
    """A task's process lets go of it. It keeps its place until its plan has landed or returned it."""
    if state.run.requested:
        return Transition(state)
    run = replace(state.run.at_rest(Status.QUEUED), detached=False, waiting_for=WaitingFor.LANDING, waiting_until=None)
    return Transition(replace(state, run=run))


def committed(state: RunState, _: Conditions, old: str, new: str, task_run: str | None = None) -> Transition:
    return Transition(with_phase(state, Advancing(old, new, task_run)))


def returned(state: RunState, _: Conditions, why: Returned) -> Transition:
    state = with_run(state, evidence=None, verified=False, commit=None, waiting_for=None)
    if why.onto:
        return Transition(with_stage(state, Rebasing(why.onto)))
    refusals, was_accepted = state.loop.refusals + 1, state.loop.accepted
    state = with_loop(replace(with_stage(state, Briefing()), failure=why.refusal), refusals=refusals, accepted=False)
    if was_accepted:
        return not_acceptable(state, why.refusal)
    if refusals >= MOST_REFUSALS:
        return escalate(state, Trigger.STAGNATION, f"The commit was refused {refusals} times.\n{why.refusal}")
    return Transition(state)


def advanced(state: RunState, _: Conditions, commit: str, change: str) -> Transition:
    assert state.branch
    to_deliver = state.goal.deliver and (commit != state.branch.base or state.branch.inherited)
    state = with_run(verified_by_its_evidence(state), commit=commit, change=change)
    return Transition(with_phase(state, Delivering() if to_deliver else Closing()))


def landed(state: RunState, _: Conditions, branch: str, commit: str | None, change: str | None) -> Transition:
    """Of a task. A cancel that came just too late is still a cancel, of work that is on the branch."""
    state = with_run(with_phase(state, Closing()), branch=branch, commit=commit, change=change)
    return Transition(state) if state.run.status in ENDED else succeed(state)


def delivered(state: RunState, _: Conditions, pull_request: str | None) -> Transition:
    if pull_request and state.goal.follow:
        state = with_run(state, follow_key=state.run.follow_key or state.run.id, following=NOT_LOOKED_AT)
    return Transition(with_phase(with_run(state, pull_request=pull_request), Closing()))


def overtaken(state: RunState, conditions: Conditions, branch: Branch, merging: Rebasing) -> Transition:
    """A person has pushed to the branch while it was being revised. Their commits are merged in, and it is judged."""
    state = returned(replace(state, branch=branch), conditions, Returned(onto=merging.onto)).state
    return Transition(with_phase(state, merging))


def closed(state: RunState, _: Conditions, *, empty: bool) -> Transition:
    """An `empty` branch had no commit of its own, and has gone with the worktree."""
    state = with_run(state, branch=None, commit=None, change=None) if empty else state
    is_over = state.run.status in ENDED or not isinstance(state.phase, Closing)
    return Transition(state) if is_over else rest(state, Status.SUCCEEDED)
