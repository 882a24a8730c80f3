"""A run's page in the summary of a GitHub Actions job."""

import os
import re
from pathlib import Path

from supervisor.api import Supervisor
from supervisor.cli.output import warn
from supervisor.model.run import UNFINISHED, Run, Status
from supervisor.reports.delivery import pull_request_text
from supervisor.reports.totals import branch_facts, spend_line, status_line

_DISCARDED = (
    "This runner is discarded with the job, and the run with it, so it cannot be resumed afterwards. "
    "To go on, start the workflow again with more guidance in the goal."
)
_TAG_OR_LINK = re.compile(
    r"""(?P<harmless> \\. | (?P<ticks>`++) .*? (?<!`)(?P=ticks)(?!`) | `+ )  # escapes and code spans
      | < | \](?=[(:])""",
    re.VERBOSE | re.DOTALL,
)


def write_step_summary(supervisor: Supervisor, run: Run) -> None:
    """One that cannot be written must not hide how the run ended."""
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    parts = [_without_tags_or_links(_step_summary(supervisor, run))]
    if run.status in UNFINISHED and os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted":
        parts.append(_DISCARDED)
    try:
        with Path(path).open("a", encoding="utf-8") as file:
            file.writelines(f"\n{part}\n" for part in parts)
    except OSError as error:
        warn(f"Warning: cannot write the step summary {path}: {error.strerror}.")


def _step_summary(supervisor: Supervisor, run: Run) -> str:
    if escalation := supervisor.escalation(run.id):
        return escalation.summary
    heading = f"# Run {run.id} {status_line(run)}"
    facts = "\n".join(f"- {label}: {text}" for label, text in branch_facts(run).items())
    work = pull_request_text(supervisor.progress(run.id)) if run.status is Status.SUCCEEDED else spend_line(run)
    return "\n\n".join(filter(None, [heading, facts, work]))


def _without_tags_or_links(page: str) -> str:
    """The prose quotes agents and checks, and GitHub would obey their HTML, links and images."""
    from markdown_it import MarkdownIt

    lines = page.split("\n")
    for token in reversed(MarkdownIt("commonmark", {"html": False}).parse(page)):
        if token.type == "inline" and token.map:
            prose = slice(*token.map)
            lines[prose] = [
                _TAG_OR_LINK.sub(lambda found: found["harmless"] or f"\\{found[0]}", "\n".join(lines[prose]))
            ]
    return "\n".join(lines)
