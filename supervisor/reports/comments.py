"""What we say on an issue or a pull request. Anyone may read it there, so it says little."""

from supervisor.ledger.breaker import Trigger
from supervisor.ledger.markdown import fenced
from supervisor.model.run import BUDGETS, Escalation, Run, Status
from supervisor.model.text import clip, without_sign_off
from supervisor.reports.evidence import claim, run_evidence
from supervisor.reports.totals import reached_caps

_LIMIT = 1500
_BUDGET_TRIGGERS = (Trigger.TOKEN_BUDGET, Trigger.COST_BUDGET, Trigger.TIME_BUDGET)


def takes_a_reply(run: Run) -> bool:
    """Words on a forge neither spend beyond a budget nor excuse tampering."""
    return run.trigger not in (*_BUDGET_TRIGGERS, Trigger.TAMPERING) and not reached_caps(run).keys() & BUDGETS


def question(run: Run, escalation: Escalation) -> str:
    """Below a reason's first line stands the output of checks, and a fault of the machine names its folders."""
    reason = escalation.reason if escalation.trigger == Trigger.BLOCKED else escalation.reason.partition("\n")[0]
    if escalation.trigger == Trigger.ENVIRONMENT:
        reason = "Something on the machine that works it must be mended first."
    how = (
        "A reply by someone with write access goes to the agent, and the run goes on."
        if takes_a_reply(run)
        else "Only whoever runs supervisor can answer this."
    )
    stopped = f"Run {run.id} has stopped ({escalation.trigger})."
    return f"{stopped}\n\n{fenced(clip(reason, _LIMIT))}\n\n{how} Its whole page is in supervisor's inbox."


def farewell(run: Run, why: str) -> str:
    cancelled = f" The work of run {run.id} is given up." if run.status is Status.CANCELLED else ""
    return f"This request is followed no more ({why}), so no comment here reaches an agent.{cancelled}"


def answer(run: Run, headline: str, *, changed: bool) -> str:
    outcome = f"{claim(run)}, in {run.commit}." if changed else "Nothing was changed."
    facts = "\n".join(f"{label}: {text}" for label, text in run_evidence(run).items()) if changed else ""
    said = clip(without_sign_off(run.result or ""), _LIMIT)
    return "\n\n".join([f"{headline}: {outcome}", *map(fenced, filter(None, [facts, said]))])
