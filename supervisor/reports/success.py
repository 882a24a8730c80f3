"""A success in words, alike in the terminal, the notification and the page."""

from supervisor.model.run import Run
from supervisor.model.text import clip, listed
from supervisor.reports.evidence import had_nothing_to_do, run_evidence
from supervisor.reports.plan_page import task_sections
from supervisor.reports.progress import Progress
from supervisor.reports.totals import branch_facts, spend_line, status_line


def success_text(progress: Progress) -> str:
    run = progress.run
    lines = [f"Run {run.id} {status_line(run)}: {spend_line(run)}."]
    if had_nothing_to_do(run):
        why = "No task of the plan is left" if run.kind == "plan" else "The check already passes"
        lines.append(f"{why}, so no agent was paid.")
        return "\n".join(lines)
    lines += [f"{label}: {text}" for label, text in (success_facts(progress) | branch_facts(run)).items()]
    for heading, body in task_sections(run).items():
        lines += [f"{heading}:", body] if body else []
    if run.result:
        lines += ["The agent said:", *(f"    {line}" for line in clip(run.result.strip(), 1200).splitlines())]
    lines.append(f"To see the work: supervisor runs diff {run.id}")
    if run.commit and not run.pull_request:
        lines.append(f"To merge it: supervisor runs merge {run.id}")
    return "\n".join(lines)


def success_facts(progress: Progress) -> dict[str, str]:
    """What a person needs in order to know how far to trust it."""
    run = progress.run
    facts = {
        **run_evidence(run),
        "Checks": checks_line(run)
        + ("" if saw_tests(run) or not run.checks else ". No tests were seen in their output"),
        "Files changed": listed(progress.files_changed, 10) or "none",
        "Tests changed": listed(run.tests_changed, 10) or "none",
    }
    return {label: text for label, text in facts.items() if text}


def saw_tests(run: Run) -> bool:
    return any(check["passing"] for check in run.checks)


def checks_line(run: Run) -> str:
    """Such as "lint passed; tests failed (2 failing, 7 passing); e2e not run"."""
    parts = []
    for check in run.checks:
        counts = ", ".join(f"{check[kind]:,} {kind}" for kind in ("failing", "passing") if check[kind])
        outcome = {True: "passed", False: "failed", None: "not run"}[check["passed"]]
        parts.append(f"{check['name']} {outcome}" + (f" ({counts})" if counts else ""))
    return "; ".join(parts)
