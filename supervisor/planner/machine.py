"""A planner's machine: the loop's, with a trial of the draft in place of the judge. Pure.

Preparing → Checking → Briefing → Working → Judging ─┬→ Met → Closing
                ↑          ↑                         ├→ escalated: its questions, its draft, or three tries ─┐
                │          └─────────────────────────┘                                                       │
                └───────────────────────────────────── answered ─────────────────────────────────────────────┘
"""

from collections.abc import Sequence
from dataclasses import replace

from supervisor.agents.protocol import Ending
from supervisor.agents.sign_off import question_in
from supervisor.engine.driver import Conditions, Transition, escalate
from supervisor.engine.loop import record_attempt
from supervisor.engine.state import (
    Briefing,
    Checking,
    Closing,
    Met,
    News,
    RunState,
    Working,
    with_loop,
    with_phase,
    with_run,
    with_trees,
)
from supervisor.judge.results import CheckResult
from supervisor.judge.verdict import Verdict
from supervisor.ledger.breaker import Trigger
from supervisor.model.evidence import ChangedFiles
from supervisor.model.text import clip
from supervisor.planner.briefing import ASKS, NO_MORE_QUESTIONS, may_ask

MOST_TRIES = 3


def taken_up(state: RunState, _: Conditions) -> Transition:
    """At the start, and after a person has had the run. An answer with no words takes a draft that was sound."""
    assert isinstance(state.phase, Checking)
    loop, begun = state.loop, state.phase.briefing_seq
    if loop.accepted or (loop.signed_off and loop.guidance_given == state.run.last_guidance):
        return Transition(with_phase(state, Met(state.trees.latest or "")))
    return Transition(with_phase(state, Working(begun) if begun else Briefing()))


def tried(state: RunState, conditions: Conditions, fault: str, notes: Sequence[str], tree: str) -> Transition:
    """`fault` is why the draft goes back, and `tree` has the draft and nothing else that the planner changed."""
    assert state.planning
    assert state.reply
    reply, planning, is_first = state.reply, state.planning, not state.run.iterations
    question, could_ask = question_in(reply), may_ask(state)
    is_sound = reply.ending is Ending.FINISHED and not fault  # half a plan may read as a whole one
    state = with_trees(with_loop(state, signed_off=is_sound), latest=tree)
    verdict = Verdict(() if question and could_ask else (CheckResult("plan", is_sound, fault),))
    state, attempt = record_attempt(state, reply, verdict, (), conditions.now)
    state = replace(state, news=News((), (), (NO_MORE_QUESTIONS,) if question else ()))
    files = ChangedFiles(source=[state.draft_file.name]) if tree != state.trees.base else ChangedFiles()
    state = with_run(state, notes=list(notes), files=files)
    is_a_try = reply.ending is not Ending.HALTED and not (question and is_first)
    if question and could_ask:
        then = escalate(with_loop(state, signed_off=False), Trigger.BLOCKED, f"{ASKS}\n{question}")
    elif is_sound and state.loop.guidance_given != state.run.last_guidance:  # a person has spoken meanwhile
        then = Transition(state)
    elif is_sound and planning.attended:
        then = escalate(state, Trigger.BLOCKED, "\n".join(["The draft is ready for you to read.", *notes]))
    elif is_sound:
        then = Transition(with_phase(state, Met(tree)))
    elif (tries := state.loop.refusals + is_a_try) < MOST_TRIES:
        then = Transition(with_loop(state, refusals=tries))
    else:
        reason = f"The planner has no sound plan after {MOST_TRIES} tries.\n{state.failure or reply.reason}"
        then = escalate(state, Trigger.STAGNATION, reason)
    return then.after(attempt)


def written(state: RunState, _: Conditions, plan: str, notes: Sequence[str]) -> Transition:
    return Transition(with_phase(with_run(state, result=clip(plan, 50_000), notes=list(notes)), Closing()))


def nothing_to_write(state: RunState, _: Conditions) -> Transition:
    state = with_phase(with_loop(state, accepted=False, signed_off=False), Briefing())
    return escalate(state, Trigger.BLOCKED, "The planner has written no draft, so there is none to take.")
