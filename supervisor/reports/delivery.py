"""A run's work in words for a reviewer: the message of its commit, and the text of its pull request."""

import re
import textwrap

from supervisor.ledger.markdown import fenced
from supervisor.model.run import Run
from supervisor.model.text import clip, one_line
from supervisor.reports import page
from supervisor.reports.plan_page import task_sections
from supervisor.reports.progress import Progress
from supervisor.reports.success import success_facts
from supervisor.reports.totals import spend_line

SUBJECT_LIMIT = 72
_SUBJECT = re.compile(r"^Subject: *(\S.*)$", re.MULTILINE)
_SIGN_OFF = re.compile(r"^\W*DONE\W*$", re.MULTILINE)
_REFERENCE = re.compile(r"(?<![\w`])(?:@[\w/-]+|[\w./-]*#\d+|https?://\S+/issues/\d+)")
_SKIP_CI = re.compile(r"\[((?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]", re.IGNORECASE)


def title(run: Run) -> str:
    """The goal's first sentence."""
    first = next((line for line in run.goal.splitlines() if re.search(r"\w", line)), "Work on the goal")
    sentence = re.split(r"(?<=\w\w)\.(?:\s|$)", re.sub(r"^#+ ", "", one_line(first, 500)))[0]
    return textwrap.shorten(sentence, SUBJECT_LIMIT, placeholder="…").removeprefix("…") or sentence[:SUBJECT_LIMIT]


def commit_message(progress: Progress, *, own_subject: bool = False) -> str:
    """With `own_subject`, the agent may give the subject, since a hook may have refused ours."""
    run = progress.run
    given = _SUBJECT.findall(run.result or "") if own_subject else []
    summary = _inert(_summary(run))
    wrapped = "\n".join(textwrap.fill(line, SUBJECT_LIMIT, break_long_words=False) for line in summary.splitlines())
    parts = [_inert(one_line(given[-1])) if given else title(run), wrapped, _verification(progress)]
    return "\n\n".join(filter(None, parts))


def pull_request_text(progress: Progress) -> str:
    """All that an agent or a check could have written is in code blocks, where it mentions and closes nothing."""
    run = progress.run
    facts = [f"{label}: {text}" for label, text in success_facts(progress).items()]
    return page.sections(
        {
            "Goal": page.goal_text(progress),
            **{heading: body and fenced(body) for heading, body in task_sections(run).items()},
            "The agent's summary": _summary(run) and fenced(_summary(run)),
            "Checks": fenced("\n".join([_verification(progress), *facts])),
            "Spend": f"{spend_line(run)}, in run {run.id}.",
        }
    )


def _inert(said: str) -> str:
    """A forge acts on a commit's message: it notifies people, closes issues and skips CI."""
    return _SKIP_CI.sub(r"(\1)", _REFERENCE.sub(r"`\g<0>`", said))


def _summary(run: Run) -> str:
    return clip(_SIGN_OFF.sub("", _SUBJECT.sub("", run.result or "")).strip(), 3000)


def _verification(progress: Progress) -> str:
    if not progress.run.verified:
        return "Not verified: no check vouches for this."
    lines = (
        f"- {one_line(check.run or f'a review: {check.review}')}{' (no new failure)' if check.no_worse else ''}"
        for check in progress.goal.checks
    )
    return "\n".join(["Verified by:", *lines])


def check_commands(progress: Progress) -> list[str]:
    return [check.run for check in progress.goal.checks if check.run]
