"""From what the agent said and what the check found to an attempt in the ledger."""

from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from supervisor.agents.protocol import Ending, Reply
from supervisor.agents.sign_off import last_words, says_done
from supervisor.engine.state import RunState
from supervisor.judge.results import CheckResult
from supervisor.judge.verdict import Verdict
from supervisor.ledger.model import Attempt
from supervisor.model.run import json_of
from supervisor.model.text import clip, one_line
from supervisor.output.noise import digest
from supervisor.output.reader import read_check
from supervisor.output.results import Reading, Stage

PASSING_OUTPUT = 4000


def is_deciding(state: RunState, reply: Reply | None) -> bool:
    """Whether a pass would end the run."""
    return state.until == "check" or state.loop.signed_off or bool(reply and says_done(reply, state.goal.done_marker))


def is_met(state: RunState, verdict: Verdict, reply: Reply | None = None) -> bool:
    if verdict.tampering or verdict.objection:
        return False
    return state.loop.accepted or (bool(verdict.passed or not state.goal.check) and is_deciding(state, reply))


def first_check(state: RunState, verdict: Verdict) -> Attempt:
    """A check outside any iteration, in the form that the tally takes."""
    outcome: Literal["success", "failure"] = "failure" if verdict.failure else "success"
    output = clip(verdict.output, PASSING_OUTPUT) if verdict.passed else None
    found = {"error": verdict.failure or None, "check_output": output} | _measures(verdict)
    return Attempt(iteration=state.run.iterations, action="the first check", outcome=outcome, **found)


def attempt_of(state: RunState, reply: Reply, verdict: Verdict, files: list[str], now: datetime) -> Attempt:
    run, in_ledger, iteration = state.run, state.loop.in_ledger, state.iteration
    changed = iteration.before != iteration.after or iteration.new_results
    met = is_met(state, verdict, reply)
    failure = "" if met else _failure(reply, verdict, changed)
    unchecked = state.goal.check and not verdict.results
    return Attempt(
        iteration=run.iterations + 1,
        action=_action(reply, state.goal.done_marker),
        outcome="failure" if failure else "success" if met or (changed and not unchecked) else "noop",
        error=failure or None,
        tokens_used=max(0, run.tokens_used - in_ledger.tokens),
        cost_usd=max(0, round(run.cost_usd - in_ledger.cost_usd, 10)),
        estimated=run.estimated,
        timestamp=now.isoformat(timespec="seconds"),
        agent=run.agent,
        fingerprint=iteration.after,
        changed=changed,
        files=files,
        check_output=clip(verdict.output, PASSING_OUTPUT) if verdict.passed else None,
        **{"interrupted": True} if reply.ending is Ending.HALTED else {},
        **_measures(verdict),
    )


def _failure(reply: Reply, verdict: Verdict, changed: bool) -> str:
    agent_failed = reply.ending in (Ending.CRASHED, Ending.LOOPING) or (
        reply.ending is Ending.TIMED_OUT and not changed
    )
    causes = (verdict.tampering, agent_failed and (reply.reason or f"The agent {reply.ending}."), verdict.failure)
    return "\n\n".join(cause for cause in causes if cause)


def _action(reply: Reply, done_marker: str | None) -> str:
    said = one_line(reply.action or last_words(reply, done_marker), 300)
    if reply.ending is Ending.FINISHED:
        return said or "(the agent said nothing)"
    how = one_line(reply.reason.partition("\n")[0], 300).rstrip(".") or reply.ending
    if reply.ending is Ending.LOOPING:
        how = "Stopped by the guard"  # its reason is long, and is the attempt's error
    return f"{said} ({how})" if said else how


def summaries(verdict: Verdict) -> list[dict[str, Any]]:
    names = ("name", "passed", "failing", "passing")
    return [json_of(result, names if result.score is None else (*names, "score")) for result in verdict.results]


def _measures(verdict: Verdict) -> dict[str, Any]:
    several = {"checks": summaries(verdict)} if len(verdict.results) > 1 else {}
    measured = [result for result in verdict.results if result.passed is not None]
    if (
        verdict.tampering
        or verdict.objection
        or not (reading := _together(measured) if several else measured and measured[0].reading)
    ):
        return several
    scored = next(
        (result for result in measured if result.better and result.reading and result.reading.score is not None), None
    )
    score = {"score": scored.reading.score, "better": scored.better} if scored and scored.reading else {}
    # What the text of the failure says is not the whole story where a report, a review or other checks count.
    in_text = read_check(verdict.failure)
    differs = (reading.failing, reading.passing, reading.stage) != (in_text.failing, in_text.passing, in_text.stage)
    stated = {"error_reading": replace(reading, score=None)} if verdict.failure and (several or differs) else {}
    return several | score | stated | {"failing": reading.failing, "passing": reading.passing}


def _together(results: list[CheckResult]) -> Reading:
    """One measure for several checks. A failed one that gives no count counts as one failure."""
    failed = [(result, result.reading or read_check(result.output)) for result in results if not result.passed]
    passing = [result.passing for result in results if result.passing is not None]
    return Reading(
        signature=digest([(result.name, reading.signature) for result, reading in failed]),
        headline="; ".join(f"{result.name}: {reading.headline or 'failed'}" for result, reading in failed),
        failing=sum(reading.failing or 1 for _, reading in failed),
        passing=sum(passing) if passing else None,
        ran=sum(result.evidence.passing + result.evidence.failing for result in results),
        stage=Stage.BROKEN if any(result.evidence.broken for result, _ in failed) else Stage.TESTED,
        checks_passed=len(results) - len(failed),
        listing=failed[0][1].listing if len(failed) == 1 else None,
    )
