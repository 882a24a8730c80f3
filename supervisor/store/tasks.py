"""How a plan's tasks stand. That is read from their runs, and stored nowhere else."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from supervisor.errors import SupervisorError, TaskNotFoundError
from supervisor.model.run import ENDED, Escalation, Run, Status, WaitingFor
from supervisor.model.spend import Spend
from supervisor.model.task import Child, Plan, Task, TaskStatus, with_consequences
from supervisor.model.text import listed, one_line
from supervisor.store.database import Store
from supervisor.store.escalations import open_escalation
from supervisor.store.family import children, unfinished_children
from supervisor.store.records import load_state


def with_tasks(store: Store, run: Run) -> Run:
    if not run.has_children:
        return run
    stored = load_state(store, run.id, "plan") or {}
    plan = Plan(
        tuple(map(_task_from, stored.get("tasks", ()))), undone=stored.get("undone", ()), winner=stored.get("winner")
    )
    return run.with_tasks(with_consequences(standing(store, run, plan)))


def task_called(run: Run, name: str) -> Task:
    """The task of a plan that a person means by its id."""
    if not run.tasks:
        raise SupervisorError(f"Run {run.id} is no plan, so it has no tasks.")
    if found := next((task for task in run.tasks if task.id == name), None):
        return found
    ids = listed([task.id for task in run.tasks], 30)
    raise TaskNotFoundError(f"Run {run.id} has no task '{one_line(name, 60)}'. Its tasks are {ids}.")


def standing(store: Store, run: Run, plan: Plan) -> tuple[Task, ...]:
    """Each task with its run. Those that have none keep the status that they were read with."""
    tasks = _with_runs(store, run, plan.tasks, children(store, run.id))

    def is_out(task: Task) -> bool:
        return task.key in plan.undone or plan.winner not in (None, task.key)

    return tuple(replace(task, status=TaskStatus.DROPPED) if is_out(task) else task for task in tasks)


def refreshed(store: Store, plan: Run, tasks: Sequence[Task]) -> tuple[Task, ...]:
    """As `standing`, for tasks that have been through it. It reads no run that had ended by then."""
    runs = unfinished_children(store, plan.id)
    unfinished = {task.child.id for task in tasks if task.child and task.child.status not in ENDED}
    if ended := unfinished - {run.id for run in runs}:
        runs += children(store, plan.id, ended)
    return _with_runs(store, plan, tasks, runs)


def _with_runs(store: Store, plan: Run, tasks: Iterable[Task], runs: Sequence[Run]) -> tuple[Task, ...]:
    by_key = {run.task_key: run for run in runs}
    return tuple(
        replace(task, status=_status(run, plan), child=_child(store, run)) if (run := by_key.get(task.key)) else task
        for task in tasks
    )


def _status(run: Run, plan: Run) -> TaskStatus:
    match run.status:
        case Status.SUCCEEDED:
            return TaskStatus.LANDED
        case Status.CANCELLED:  # which may have come just after its landing
            return TaskStatus.LANDED if run.branch and run.branch == plan.branch else TaskStatus.DROPPED
        case Status.ESCALATED:
            return TaskStatus.PARKED
        case Status.PAUSED:
            return TaskStatus.TODO if run.waiting_for == WaitingFor.PLAN else TaskStatus.PARKED
        case _ if run.waiting_for == WaitingFor.LANDING:
            return TaskStatus.RUNNING
        case _:  # one that nobody has is the daemon's to take up, or else the plan's
            return TaskStatus.RUNNING if run.pid or (run.detached and plan.detached) else TaskStatus.TODO


def _child(store: Store, run: Run) -> Child:
    escalation = open_escalation(store, run.id) if run.status is Status.ESCALATED else None
    set_aside = run.status is Status.PAUSED and run.waiting_for != WaitingFor.PLAN
    return Child(
        id=run.id,
        status=run.status,
        agent=run.agent,
        iterations=run.iterations,
        spend=Spend(run.tokens_used, run.cost_usd, run.estimated),
        started_at=run.created_at,
        updated_at=run.updated_at,
        workspace=run.workspace,
        waiting_until=run.waiting_until,
        waiting_for=run.waiting_for,
        branch=run.branch,
        commit=run.commit,
        change=run.change,
        verified=run.verified,
        evidence=run.evidence,
        notes=tuple(run.notes),
        files=run.files,
        result=run.result,
        score=next((check["score"] for check in run.checks if check.get("score") is not None), None),
        trigger=run.trigger,
        reason=_in_short(escalation) if escalation else "A person paused it." if set_aside else "",
        command=escalation.command if escalation else "",
    )


def _task_from(stored: Mapping[str, Any]) -> Task:
    return Task(**{**stored, "after": tuple(stored["after"]), "status": TaskStatus(stored["status"])})


def _in_short(escalation: Escalation) -> str:
    """Under these stands the check's output, which is for the task's own page."""
    has_output = escalation.trigger in ("tampering", "not-done")
    return escalation.reason.partition("\n")[0] if has_output else escalation.reason
