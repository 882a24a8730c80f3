"""A plan's night on one page: what is parked and the command for each, what waits on it, and what has landed."""

import re
from collections.abc import Callable, Iterable
from typing import cast

from supervisor.ledger.breaker import Trigger
from supervisor.ledger.markdown import inline
from supervisor.model.evidence import Grade
from supervisor.model.run import Run, Status
from supervisor.model.spend import Spend
from supervisor.model.task import Child, Task, TaskStatus, behind
from supervisor.model.text import count, dollars, listed, without_sign_off
from supervisor.reports.evidence import evidence_facts

LISTED = 40
"""The most tasks under one heading. `runs show --json` has them all."""


def task_sections(run: Run) -> dict[str, str]:
    """By their headings, with what needs a person first. Empty for a run with no tasks, and a race that is won."""
    if not (tasks := run.tasks) or (run.kind == "race" and run.status is Status.SUCCEEDED):
        return {}

    def items(status: TaskStatus, item: Callable[[Task], str] = _named, between: str = "\n") -> str:
        found = by_need_for_eyes(task for task in tasks if task.status is status)
        more = [f"- and {count(len(found) - LISTED, 'more task')}"] if found[LISTED:] else []
        return between.join([*(f"- {item(task)}" for task in found[:LISTED]), *more])

    return {
        "Parked": items(TaskStatus.PARKED, lambda task: _parked(run, task), "\n\n"),
        "Waiting on a parked task": items(TaskStatus.WAITING),
        "Running": items(TaskStatus.RUNNING, lambda task: f"{_named(task)} (run {task.run_id})"),
        "Landed" if run.kind == "plan" else "Met the goal": items(TaskStatus.LANDED, _landed),
        "To do": items(TaskStatus.TODO),
        "Dropped": items(TaskStatus.DROPPED),
    }


def spend_in_words(spend: Spend) -> str:
    tokens = f"{'~' if spend.estimated else ''}{spend.tokens:,} tokens"
    return f"{tokens}, {dollars(spend.cost_usd)}" if spend.cost_usd else tokens


def _named(task: Task) -> str:
    return f"{inline(task.id, 60)}: {inline(task.title, 100)}"


def by_need_for_eyes(tasks: Iterable[Task]) -> list[Task]:
    return sorted(tasks, key=lambda task: list(Grade).index(Grade(task.evidence["grade"])) if task.evidence else 0)


def _landed(task: Task) -> str:
    if not (child := task.child):
        return _named(task)
    effort = f"{count(child.iterations, 'iteration')}, {spend_in_words(child.spend)}"
    size = child.change if child.commit else "needed no change"
    heading = f"{f'`{child.commit[:8]}` ' if child.commit else ''}{_named(task)} ({size}; {effort})"
    facts = landed_facts(child)
    return "\n".join([heading, *(f"  - {label}: {inline(text, 600)}" for label, text in facts.items())])


def landed_facts(child: Child) -> dict[str, str]:
    files = {"Source": "source", "New tests": "new_tests", "Edited or deleted tests": "edited_tests"}
    facts = {
        **evidence_facts(child.evidence, 5),
        **{label: listed(cast(list[str], child.files.get(kind, [])), 8) for label, kind in files.items()},
        "Note": " ".join(child.notes),
        "Summary": without_sign_off(child.result or ""),
    }
    return {label: text for label, text in facts.items() if text}


def by_hand(run_id: str) -> str:
    return (
        f'To finish it by hand: `cd "$(supervisor runs path {run_id})"`, then `supervisor runs resume {run_id} --done`'
    )


def can_be_finished_by_hand(run: Run, trigger: str | None) -> bool:
    return not (run.kind or run.pool) and _has_begun(run.iterations, trigger)


def _has_begun(iterations: int, trigger: str | None) -> bool:
    return bool(iterations or trigger == Trigger.NOT_DONE) and trigger != Trigger.ENVIRONMENT


def ways_with_tasks(run: Run) -> list[str]:
    """Of a plan at rest, with commits. Only its hosts write to a pool's branch, so that takes no drop."""
    how = f"push a `git revert` of its commit to {run.branch}" if run.pool else f"`supervisor runs drop {run.id} ID`"
    way = f"To see one task's work, add `--task ID`. To take one out: {how}"
    return [way] if run.kind == "plan" and run.commit else []


def _parked(run: Run, task: Task) -> str:
    if not (child := task.child):
        return _named(task)
    waiting = behind(run.tasks, task.id)
    can_drop = run.kind == "plan" and not run.pool and re.fullmatch(r"\w[\w.-]*", task.id)
    drop = f"drop {run.id} {task.id}" if can_drop else f"cancel {child.id}"
    holds = f"; holds up {inline(', '.join(other.id for other in waiting))}" if waiting else ""
    with_them = f", and the {count(len(waiting), 'task')} that it holds up" if waiting else ""
    paragraphs = [
        f"{_named(task)} ({count(child.iterations, 'iteration')}, {spend_in_words(child.spend)}{holds})",
        f"{child.trigger or child.status}: {inline(child.reason, 500)}",
        f"    {child.command or f'supervisor runs resume {child.id}'}",
        f"Its own page: `supervisor runs show {child.id}`. To drop it{with_them}: `supervisor runs {drop}`",
    ]
    if not run.pool and _has_begun(child.iterations, child.trigger):
        paragraphs.append(by_hand(child.id))
    return "\n\n  ".join(paragraphs)
