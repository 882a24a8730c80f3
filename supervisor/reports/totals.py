"""A run's totals and status in a line each. Light to import, as every listing uses it."""

from supervisor.model.clock import local
from supervisor.model.run import PLANNER, Run
from supervisor.model.task import TaskStatus, dependents, tally_of
from supervisor.model.text import dollars, duration, listed, one_line
from supervisor.reports.evidence import had_nothing_to_do


def reached_caps(run: Run) -> dict[str, float]:
    """What the run has used, for each cap that it has reached."""
    used = {
        "token_budget": run.tokens_used,
        "cost_budget": run.cost_usd,
        "time_budget": run.seconds_used,
        "max_iterations": run.iterations,
    }
    return {cap: total for cap, total in used.items() if (limit := getattr(run, cap)) is not None and total >= limit}


def spend_line(run: Run) -> str:
    iterations = f"{run.iterations:,}" + (f" of {run.max_iterations:,}" if run.max_iterations else "")
    tokens = f"{run.tokens_used:,}" + (f" of {run.token_budget:,}" if run.token_budget else "")
    cost = dollars(run.cost_usd) + (f" of {dollars(run.cost_budget)}" if run.cost_budget else "")
    time = duration(run.seconds_used) + (f" of {duration(run.time_budget)}" if run.time_budget else "")
    own = f"{iterations} iteration{'' if (run.max_iterations or run.iterations) == 1 else 's'}"
    parts = [
        tally_of(run.tasks) if run.kind == "plan" else own,
        f"{tokens} tokens{' (estimated)' if run.estimated else ''}",
        cost if run.cost_usd else "",
        time,
    ]
    return ", ".join(part for part in parts if part)


def status_line(run: Run) -> str:
    detail = kind_of_success(run) if run.status == "succeeded" else run.trigger
    return f"{run.status} ({detail})" if detail else run.status


def kind_of_success(run: Run) -> str:
    if run.kind == PLANNER:
        return "planned"
    if had_nothing_to_do(run):
        return "nothing to do"
    if not run.verified:
        return "unverified"
    dropped = sum(task.status is TaskStatus.DROPPED for task in run.tasks) if run.kind == "plan" else 0
    parts = [run.evidence and run.evidence["grade"], dropped and f"{dropped:,} dropped"]
    return ", ".join(part for part in parts if part)


def where_work_is(cancelled: Run) -> str:
    """A pool pushes no unverified work to the run's branch."""
    if cancelled.pool or cancelled.kind == PLANNER:
        return f"To see its work: supervisor runs diff {cancelled.id}"
    return f"Its work is on the branch {cancelled.branch}." if cancelled.branch else "Its files are left as they are."


def dropped_with(cancelled: Run, plan: Run) -> list[str]:
    """What a person is to know of a task that they have cancelled."""
    after = [
        other.id for task in plan.tasks if task.run_id == cancelled.id for other in dependents(plan.tasks, task.id)
    ]
    return [f"The tasks that come after it are dropped with it: {listed(after)}."] if after else []


def branch_facts(run: Run) -> dict[str, str]:
    """Where a run's work is, for a run on a branch."""
    facts = {
        "Branch": run.branch,
        "Commit": run.commit and f"{run.commit[:12]} ({run.change})",
        "Issue": run.issue,
        "Pull request": run.pull_request,
        "Following": run.following,
        "Looked at": run.looked_at and local(run.looked_at),
    }
    return {label: one_line(value, 500) for label, value in facts.items() if value}
