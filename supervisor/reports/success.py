"""A success in words, alike in the terminal, the notification and the page."""

from supervisor.model.run import Run
from supervisor.model.text import clip, listed
from supervisor.reports.plan_page import task_sections
from supervisor.reports.progress import Progress
from supervisor.reports.totals import branch_facts, spend_line, status_line


def success_text(progress: Progress) -> str:
    run = progress.run
    lines = [f"Run {run.id} {status_line(run)}: {spend_line(run)}."]
    if run.verified and not run.iterations and not any(task.child for task in run.tasks) and run.kind != "plan":
        lines.append("The check already passes, so no agent was paid. To build something new, set `until: agent`.")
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
    held = " (the original tests pass too)" if passed_original_tests(progress) else ""
    facts = {
        "Checks": checks_line(run)
        + ("" if saw_tests(run) or not run.checks else ". No tests were seen in their output"),
        "Files changed": listed(progress.files_changed, 10) or "none",
        "Tests changed": listed(run.tests_changed, 10) + held if run.tests_changed else "none",
    }
    return {label: text for label, text in facts.items() if text}


def saw_tests(run: Run) -> bool:
    return any(check["passing"] for check in run.checks)


def passed_original_tests(progress: Progress) -> bool:
    return progress.run.verified and saw_tests(progress.run) and progress.goal.tests == "original"


def checks_line(run: Run) -> str:
    """Such as "lint passed; tests failed (2 failing, 7 passing); e2e not run"."""
    parts = []
    for check in run.checks:
        counts = ", ".join(f"{check[kind]:,} {kind}" for kind in ("failing", "passing") if check[kind])
        outcome = {True: "passed", False: "failed", None: "not run"}[check["passed"]]
        parts.append(f"{check['name']} {outcome}" + (f" ({counts})" if counts else ""))
    return "; ".join(parts)
