"""A run's work in words for a reviewer: its commit's message, its pull request's text, and our comments."""

import re
import textwrap

from supervisor.git.committing import TRAILER
from supervisor.ledger.breaker import Trigger
from supervisor.ledger.markdown import defused, fenced
from supervisor.model.evidence import VERIFIED
from supervisor.model.order import Order
from supervisor.model.run import BUDGETS, Escalation, Run, Status
from supervisor.model.text import clip, one_line, without_sign_off
from supervisor.reports import page
from supervisor.reports.evidence import claim, evidence_facts, run_evidence
from supervisor.reports.plan_page import task_sections
from supervisor.reports.progress import Progress
from supervisor.reports.success import success_facts
from supervisor.reports.totals import reached_caps, spend_line

SUBJECT_LIMIT = 72
NAMED_TESTS = 20
EVIDENCE_TRAILER = "Supervisor-Evidence"
_COMMENT_LIMIT = 1500
_BUDGET_TRIGGERS = (Trigger.TOKEN_BUDGET, Trigger.COST_BUDGET, Trigger.TIME_BUDGET)
_SUBJECT = re.compile(r"^Subject: *(\S.*)$", re.MULTILINE)
_REFERENCE = re.compile(
    r"(?<![\w`])(?:@[\w/-]+|[\w./-]*[#!]\d+|(?i:gh)-\d+|https?://\S+/(?:issues|pulls?|work_items)/\d+)"
)
_OUR_TRAILER = re.compile(r"(?im)^Supervisor-\w+:")
_SKIP_CI = re.compile(r"\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]", re.IGNORECASE)


def title(run: Run) -> str:
    """The goal's first sentence. That of an issue is not the user's own."""
    first = next((line for line in run.goal.splitlines() if re.search(r"\w", line)), "Work on the goal")
    sentence = re.split(r"(?<=\w\w)\.(?:\s|$)", re.sub(r"^#+ ", "", one_line(first, 500)))[0]
    short = textwrap.shorten(sentence, SUBJECT_LIMIT, placeholder="…").removeprefix("…") or sentence[:SUBJECT_LIMIT]
    return _inert(short) if run.issue else short


def commit_message(progress: Progress, *, own_subject: bool = False) -> str:
    """With `own_subject`, the agent may give the subject, since a hook may have refused ours."""
    run = progress.run
    given = _SUBJECT.findall(run.result or "") if own_subject else []
    facts = evidence_facts(run.evidence, NAMED_TESTS) | ({"Note": " ".join(run.notes)} if run.notes else {})
    shown = "\n".join(_wrapped(_inert(f"{label}: {text}")) for label, text in facts.items())
    grade = [f"{EVIDENCE_TRAILER}: {run.evidence['grade']}"] if run.evidence else []
    subject = _inert(one_line(given[-1])) if given else title(run)
    parts = [subject, _wrapped(_inert(_summary(run))), shown, _verification(progress)]
    return "\n\n".join([*filter(None, parts), "\n".join([*grade, f"{TRAILER}: {run.id}"])])


def _wrapped(text: str) -> str:
    lines = text.splitlines()
    return "\n".join(
        textwrap.fill(line, SUBJECT_LIMIT, break_long_words=False, break_on_hyphens=False) for line in lines
    )


def pull_request_text(progress: Progress, order: Order | None = None) -> str:
    """What an agent or a check could have written is in code blocks. A squash makes a commit's message of it all."""
    run = progress.run
    facts = [_inert(f"{label}: {text}") for label, text in success_facts(progress).items()]
    goal = _inert(page.goal_text(progress)) if run.issue else page.goal_text(progress)
    if order and (order.is_round or not run.pull_request):  # the issue, the review and the logs are there already
        goal = defused(title(run)) if order.is_round else f"Closes #{order.issue}"
    return page.sections(
        {
            "Goal": goal,
            **{heading: body and fenced(_inert(body)) for heading, body in task_sections(run).items()},
            "The agent's summary": _summary(run) and fenced(_inert(_summary(run))),
            "Checks": fenced("\n".join([_verification(progress), *facts])),
            "Spend": f"{spend_line(run)}, in run {run.id}.",
        }
    )


def _inert(said: str) -> str:
    """A forge acts on a commit's message: it notifies people, closes issues and skips CI."""
    said = _OUR_TRAILER.sub(r"(quoted) \g<0>", said)
    return _SKIP_CI.sub(r"(\1)", _REFERENCE.sub(r"`\g<0>`", said))


def _summary(run: Run) -> str:
    return clip(without_sign_off(run.result or ""), 3000)


def _verification(progress: Progress) -> str:
    run = progress.run
    if not (run.evidence["grade"] in VERIFIED if run.evidence and run.kind != "plan" else run.verified):
        return "Not verified."
    lines = (
        f"- {one_line(check.run or f'a review: {check.review}')}{' (no new failure)' if check.no_worse else ''}"
        for check in progress.goal.checks
    )
    return "\n".join(["Verified by:", *lines]) if progress.goal.checks else ""


# Anyone may read a comment on an issue or a request, so it says little.


def takes_a_reply(run: Run) -> bool:
    """Words on a forge neither spend beyond a budget nor excuse tampering."""
    return run.trigger not in (*_BUDGET_TRIGGERS, Trigger.TAMPERING) and not reached_caps(run).keys() & BUDGETS


def question_comment(run: Run, escalation: Escalation) -> str:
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
    return f"{stopped}\n\n{fenced(clip(reason, _COMMENT_LIMIT))}\n\n{how} Its whole page is in supervisor's inbox."


def farewell_comment(run: Run, why: str) -> str:
    cancelled = f" The work of run {run.id} is given up." if run.status is Status.CANCELLED else ""
    return f"This request is followed no more ({why}), so no comment here reaches an agent.{cancelled}"


def answer_comment(run: Run, *, changed: bool) -> str:
    outcome = f"{claim(run)}, in {run.commit}." if changed else "Nothing was changed."
    facts = "\n".join(f"{label}: {text}" for label, text in run_evidence(run).items()) if changed else ""
    said = clip(without_sign_off(run.result or ""), _COMMENT_LIMIT)
    return "\n\n".join([f"{title(run)}: {outcome}", *map(fenced, filter(None, [facts, said]))])
