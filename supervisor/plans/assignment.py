"""What the agent of a task is told of its plan."""

from collections.abc import Sequence
from dataclasses import replace

from supervisor.engine.state import RunState
from supervisor.ledger.markdown import inline
from supervisor.model.task import FINISHED, Assignment, Task, TaskStatus
from supervisor.model.text import clip

CONTEXT_CHARS = 12_000
GUIDANCE_CHARS = 8_000
LANDED_SHOWN = 15
PARKED_SHOWN = 10


def assignment_of(parent: RunState, task: Task, guidance: Sequence[str]) -> Assignment | None:
    plan, goal = parent.plan, parent.goal
    assert plan
    if not goal.plan:  # the entrant of a race has the race's own
        return parent.assignment and replace(parent.assignment, onto=None)
    context = "\n\n".join([goal.goal, plan.context])
    briefing = plan_briefing(task, parent.tasks, context, plan.file, guidance)
    file = None if task.mends else plan.file
    return Assignment(
        task_id=task.id,
        title=task.title,
        briefing=briefing,
        onto=parent.run.branch,
        file=file,
        tag=plan.tag,
        acceptance=task.own.get("acceptance", {}),
        frozen=tuple(path for other in plan.tasks for path in other.own.get("acceptance", ())),
    )


def plan_briefing(task: Task, tasks: Sequence[Task], context: str, file: str | None, guidance: Sequence[str]) -> str:
    rules = "Your goal is one task of a plan. Do that task alone: the others have agents of their own."
    if file:
        rules += f" Leave {inline(file)} as it is. The task is ticked there once your work has been checked."
    # Those that it builds on come last, so that they are the last to be cut.
    landed = sorted((other for other in tasks if other.status in FINISHED), key=lambda other: other.id in task.after)
    parked = [other for other in tasks if other.status is TaskStatus.PARKED]
    parts = [
        "## The plan",
        rules,
        clip(context.strip(), CONTEXT_CHARS),
        "\n\n".join(["A person has said of the whole plan:", clip("\n\n".join(guidance), GUIDANCE_CHARS)])
        if guidance
        else "",
        _listed("These tasks have landed, and their work is in your workspace:", landed, LANDED_SHOWN),
        _listed("These were parked for a person, and their work is not:", parked, PARKED_SHOWN),
    ]
    return "\n\n".join(filter(None, parts))


def _listed(heading: str, tasks: Sequence[Task], most: int) -> str:
    lines = [f"- ({len(tasks) - most:,} earlier ones are not shown)"] if tasks[most:] else []
    for task in tasks[-most:]:
        why = f" ({inline(task.child.reason)})" if task.child and task.child.reason else ""
        lines.append(f"- {inline(task.id, 60)}: {inline(task.title, 120)}{why}")
    return "\n".join([heading, *lines]) if tasks else ""
