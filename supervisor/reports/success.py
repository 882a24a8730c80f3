"""A success in words, alike in the terminal, the notification and the page."""

from supervisor.model.run import PLANNER, Run, Status
from supervisor.model.text import clip, listed
from supervisor.reports.evidence import had_nothing_to_do, run_evidence
from supervisor.reports.plan_page import task_sections, ways_with_tasks
from supervisor.reports.progress import Progress
from supervisor.reports.totals import branch_facts, spend_line, status_line


def success_text(progress: Progress) -> str:
    run = progress.run
    lines = [f"Run {run.id} {status_line(run)}: {spend_line(run)}."]
    if run.kind == PLANNER:
        return "\n".join([*lines, *run.notes])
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
    lines += ways_with_tasks(run)
    if run.commit and not run.pull_request:
        lines.append(f"To merge it: supervisor runs merge {run.id}")
    return "\n".join(lines)


def success_facts(progress: Progress) -> dict[str, str]:
    """What a person needs in order to know how far to trust it."""
    run = progress.run
    facts = {
        **race_facts(progress),
        **run_evidence(run),
        "Checks": checks_line(run)
        + ("" if saw_tests(run) or not run.checks else ". No tests were seen in their output"),
        "Files changed": listed(progress.files_changed, 10) or "none",
        "Tests changed": listed(run.tests_changed, 10) or "none",
    }
    return {label: text for label, text in facts.items() if text}


def race_facts(progress: Progress) -> dict[str, str]:
    """Who won, and why. Nothing until one has."""
    plan, entrants = progress.plan, {task.key: (task.title, task.child) for task in progress.run.tasks if task.child}
    if not plan or plan.winner not in entrants:
        return {}
    name, won = entrants[plan.winner]
    finished = [(title, child) for title, child in entrants.values() if child.status == Status.SUCCEEDED]
    among = " of the verified work" if won.verified and not all(child.verified for _, child in finished) else ""
    if not (score := next((check.score for check in progress.goal.checks if check.score), None)) or won.score is None:
        return {"Winner": f"{name}, the first to meet the goal" + (" with verified work" if among else "")}
    scores = {title: child.score for title, child in finished if child.score is not None}
    tied = ", and finished first" if list(scores.values()).count(won.score) > 1 else ""
    if plan.scores_to_beat:
        scores["at the start"] = next(iter(plan.scores_to_beat.values()))
    return {
        "Winner": f"{name}, which had the {score.better.removesuffix('r')}st score{among}{tied}",
        "Scores": "; ".join(f"{title} {number:,.15g}" for title, number in scores.items()),
    }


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
