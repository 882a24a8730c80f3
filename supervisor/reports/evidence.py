"""What a piece of work may claim, in the same words on every page, in its commit and in its pull request."""

from supervisor.model.evidence import Evidence, Grade
from supervisor.model.run import PLANNER, Run, Status
from supervisor.model.task import FINISHED, TaskStatus, status_in_words
from supervisor.model.text import count, listed

MEANINGS = {
    Grade.PROVED: "your tests failed before, and pass now",
    Grade.TESTED: "the agent's own tests fail without the change, and pass with it",
    Grade.REVIEWED: "the tests do not prove it, and a reviewer approved",
    Grade.UNPROVED: "the tests do not prove it, and no review vouches for it",
    Grade.ACCEPTED: "you accepted it, or its changes to your tests",
}


def evidence_facts(evidence: Evidence | None, most: int = 10) -> dict[str, str]:
    if not evidence:
        return {}
    facts = {
        "Evidence": f"{evidence['grade']}: {MEANINGS[Grade(evidence['grade'])]}",
        "Shown by": listed(evidence["proving_tests"], most),
        "Broken tests": listed(evidence["broken_tests"], most),
        "Removed tests": listed(evidence["removed_tests"], most),
    }
    return {label: text for label, text in facts.items() if text}


def run_evidence(run: Run) -> dict[str, str]:
    """A plan's is that of its tasks, each of which names its own tests."""
    facts = evidence_facts(run.evidence)
    if run.kind == "plan" and run.evidence:
        grades = [task.evidence["grade"] for task in run.tasks if task.evidence]
        facts = {"Evidence": ", ".join(f"{grades.count(grade):,} {grade}" for grade in Grade if grade in grades)}
    return facts | ({"Note": " ".join(run.notes)} if run.notes else {})


def before_merging(run: Run) -> list[str]:
    """What of its work is not verified, and what of a plan is missing from it."""
    if run.kind != "plan":
        return [] if run.verified else [f"{claim(run)}."]
    groups: dict[str, list[str]] = {}
    for task in run.tasks:
        if task.status not in FINISHED:
            groups.setdefault(f"Not in it ({status_in_words(task.status)})", []).append(task.id)
        elif task.commit and task.child and not task.child.verified:
            grade = f" ({task.evidence['grade']})" if task.evidence else ""
            groups.setdefault(f"Not verified{grade}", []).append(task.id)
    return [f"{heading}: {listed(ids)}." for heading, ids in groups.items()]


def had_nothing_to_do(run: Run) -> bool:
    """No agent was paid, and nothing was changed."""
    is_idle = not (run.evidence or run.iterations or run.commit or any(task.child for task in run.tasks))
    return run.status is Status.SUCCEEDED and is_idle


def claim(run: Run) -> str:
    """Of a success."""
    if run.kind == PLANNER:
        return "Planned"
    if had_nothing_to_do(run):
        return "Nothing to do"
    planned = [task for task in run.tasks if task.status is not TaskStatus.DONE] if run.kind == "plan" else []
    if (landed := sum(task.status is TaskStatus.LANDED for task in planned)) < len(planned):
        return f"Ended with {landed:,} of {count(len(planned), 'task')} landed" + (
            "" if run.verified else ", not verified"
        )
    grade = f" ({run.evidence['grade']})" if run.evidence else ""
    return f"Done, and verified{grade}" if run.verified else f"Done, but not verified{grade}"
