"""A plan's night on one page: what is parked and the command for each, what waits on it, and what has landed."""

from collections.abc import Callable, Sequence

from supervisor.ledger.markdown import inline
from supervisor.model.run import Run
from supervisor.model.spend import Spend
from supervisor.model.task import Task, TaskStatus, behind
from supervisor.model.text import count, dollars

LISTED = 40
"""The most tasks under one heading. `runs show --json` has them all."""


def task_sections(run: Run) -> dict[str, str]:
    """By their headings, with what needs a person first. Empty for a run with no tasks."""
    if not (tasks := run.tasks):
        return {}

    def listed(status: TaskStatus, item: Callable[[Task], str] = _named, between: str = "\n") -> str:
        found = [task for task in tasks if task.status is status]
        more = [f"- and {count(len(found) - LISTED, 'more task')}"] if found[LISTED:] else []
        return between.join([*(f"- {item(task)}" for task in found[:LISTED]), *more])

    return {
        "Parked": listed(TaskStatus.PARKED, lambda task: _parked(task, behind(tasks, task.id)), "\n\n"),
        "Waiting on a parked task": listed(TaskStatus.WAITING),
        "Running": listed(TaskStatus.RUNNING, lambda task: f"{_named(task)} (run {task.run_id})"),
        "Landed" if run.kind == "plan" else "Verified": listed(TaskStatus.LANDED, _landed),
        "To do": listed(TaskStatus.TODO),
        "Dropped": listed(TaskStatus.DROPPED),
    }


def spend_in_words(spend: Spend) -> str:
    tokens = f"{'~' if spend.estimated else ''}{spend.tokens:,} tokens"
    return f"{tokens}, {dollars(spend.cost_usd)}" if spend.cost_usd else tokens


def _named(task: Task) -> str:
    return f"{inline(task.id, 60)}: {inline(task.title, 100)}"


def _landed(task: Task) -> str:
    if not (child := task.child):
        return _named(task)
    changed = f"; changed {inline(', '.join(child.tests_changed))}" if child.tests_changed else ""
    effort = f"{count(child.iterations, 'iteration')}, {spend_in_words(child.spend)}{changed}"
    if not child.commit:
        return f"{_named(task)} (needed no change; {effort})"
    return f"`{child.commit[:8]}` {_named(task)} ({effort})"


def _parked(task: Task, waiting: Sequence[Task]) -> str:
    if not (child := task.child):
        return _named(task)
    holds = f"; holds up {inline(', '.join(other.id for other in waiting))}" if waiting else ""
    paragraphs = [
        f"{_named(task)} ({count(child.iterations, 'iteration')}, {spend_in_words(child.spend)}{holds})",
        f"{child.trigger or child.status}: {inline(child.reason, 500)}",
        f"    {child.command or f'supervisor runs resume {child.id}'}",
        f"Its own page: `supervisor runs show {child.id}`. To drop it: `supervisor runs cancel {child.id}`",
    ]
    return "\n\n  ".join(paragraphs)
