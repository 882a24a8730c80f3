"""From what the agent said and what the check found to an attempt."""

import re
from typing import Any, Literal

from supervisor.agents.protocol import Ending, Reply
from supervisor.goal.model import Goal
from supervisor.ledger.model import Attempt
from supervisor.run.checking import Checked
from supervisor.run.work import Work
from supervisor.spend import Spend
from supervisor.store.records import StoredAttempt
from supervisor.text import clip, one_line
from supervisor.workspace.checkpoints import CheckpointError

NAMED_FILES = 100
PASSING_OUTPUT = 4000

# Models like to put the word in bold or in code quotes.
_SIGN_OFF = re.compile(r"[*_`]*(?:(?P<done>DONE)[.!*_`]*|BLOCKED[*_`]*:[*_`]*\s*(?P<question>.*))")


def says_done(reply: Reply) -> bool:
    return bool((found := _sign_off(reply)) and found["done"])


def question_in(reply: Reply) -> str | None:
    found = _sign_off(reply)
    if not found or found["done"]:
        return None
    return found["question"].strip("* ") or "(it gave no question)"


def _sign_off(reply: Reply) -> re.Match[str] | None:
    """Only the last line counts, so that an agent can quote the words."""
    last = reply.text.strip().rpartition("\n")[2].strip()
    return _SIGN_OFF.fullmatch(last) if reply.ending is Ending.FINISHED else None


def is_met(goal: Goal, checked: Checked, reply: Reply | None = None) -> bool:
    if checked.tampering or checked.passed is False:
        return False
    return goal.until == "check" or (reply is not None and says_done(reply))


def record_first_check(work: Work, checked: Checked) -> None:
    """It sets the failure and the level to beat, and uses no iteration."""
    if checked.passed is None or checked.tampering:
        return
    outcome: Literal["success", "failure"] = "success" if checked.passed else "failure"
    found = {"error": checked.failure or None} | _measures(work.goal, checked)
    attempt = Attempt(iteration=work.run.iterations, action="the first check", outcome=outcome, **found)
    # Between the launches of one iteration the changes are the agent's own, and count when its attempt is judged.
    if not work.standing.position.relaunches:
        work.standing.tally = work.standing.tally.observe(attempt)
    work.standing.failure = checked.failure


def record_attempt(work: Work, reply: Reply, checked: Checked) -> Attempt:
    """Add the iteration to the standing. It is stored by the commit that holds its verdict."""
    standing, run, position = work.standing, work.run, work.standing.position
    before, after = position.before or "", position.after or ""
    changed = before != after or position.learnt
    met = is_met(work.goal, checked, reply)
    failure = "" if met else _failure(reply, checked, changed)
    attempt = Attempt(
        iteration=run.iterations + 1,
        action=_action(reply),
        outcome="failure" if failure else "success" if changed or met else "noop",
        error=failure or None,
        tokens_used=max(0, run.tokens_used - position.in_ledger.tokens),
        cost_usd=max(0, round(run.cost_usd - position.in_ledger.cost_usd, 10)),
        estimated=run.estimated,
        timestamp=work.clock.now().isoformat(timespec="seconds"),
        agent=run.agent,
        fingerprint=after,
        changed=changed,
        files=_files_changed(work, before, after),
        check_output=clip(checked.output, PASSING_OUTPUT) if checked.passed else None,
        **{"interrupted": True} if reply.ending is Ending.HALTED else {},
        **_measures(work.goal, checked),
    )
    work.attempt = StoredAttempt(
        run.iterations + 1, before, after, checked.passed, standing.tally.annotate(attempt).to_dict()
    )
    standing.tally = standing.tally.add(attempt)
    standing.failure = failure
    if reply.ending is not Ending.HALTED:
        standing.handover = ""
    standing.move(
        briefing_seq=None, reply=None, before=None, after=None, learnt=False, waits=0, relaunches=0,
        in_ledger=Spend(run.tokens_used, run.cost_usd),
    )  # fmt: skip
    return attempt


def _files_changed(work: Work, before: str, after: str) -> list[str]:
    """No verdict rests on these names, so a run whose older checkpoints are lost goes on without them."""
    try:
        names: list[str] = work.mask(work.checkpoints.changed(before, after)[:NAMED_FILES])
    except CheckpointError as error:
        work.log.warning("checkpoint_lost", reason=str(error))
        return []
    return names


def _failure(reply: Reply, checked: Checked, changed: bool) -> str:
    agent_failed = reply.ending in (Ending.CRASHED, Ending.LOOPING) or (
        reply.ending is Ending.TIMED_OUT and not changed
    )
    causes = (checked.tampering, agent_failed and (reply.reason or f"The agent {reply.ending}."), checked.failure)
    return "\n\n".join(cause for cause in causes if cause)


def _action(reply: Reply) -> str:
    lines = [line for line in reply.text.splitlines() if line.strip()]
    words = lines[:-1] if len(lines) > 1 and _sign_off(reply) else lines
    said = one_line(reply.action or (words[-1] if words else ""), 300)
    if reply.ending is Ending.FINISHED:
        return said or "(the agent said nothing)"
    how = one_line(reply.reason.partition("\n")[0], 300).rstrip(".") or reply.ending
    if reply.ending is Ending.LOOPING:
        how = "Stopped by the guard"  # its reason is long, and is the attempt's error
    return f"{said} ({how})" if said else how


def _measures(goal: Goal, checked: Checked) -> dict[str, Any]:
    if not (reading := checked.reading) or checked.tampering:
        return {}
    score = goal.check.score if goal.check and reading.score is not None else None
    scored = {"score": reading.score, "better": score.better} if score else {}
    return {"failing": reading.failing, "passing": reading.passing} | scored
