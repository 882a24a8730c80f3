"""The events that people are told of, and who is told."""

import os
from pathlib import Path
from typing import Any

from supervisor.goal.model import Goal
from supervisor.run.environment import current_path
from supervisor.run.standing import Standing
from supervisor.run.totals import spend_line, status_line
from supervisor.store.database import Store
from supervisor.store.escalations import Escalation
from supervisor.store.notifications import Notification
from supervisor.text import one_line

FOR_ALL_URLS, FOR_ALL_COMMAND = "SUPERVISOR_NOTIFY", "SUPERVISOR_NOTIFY_COMMAND"


def of_success(store: Store, standing: Standing) -> list[Notification]:
    run = standing.run
    summary = f"Run {run.id} {status_line(run)}: {spend_line(run)}.\n\nTo see the work: supervisor runs diff {run.id}"
    return of_run(store, standing, "succeeded", f"Succeeded: {one_line(run.goal, 80)}", summary)


def of_escalation(store: Store, standing: Standing, escalation: Escalation) -> list[Notification]:
    title = f"Needs you ({escalation.trigger}): {one_line(standing.run.goal, 80)}"
    details = {"escalation_id": escalation.id, "reason": escalation.reason, "command": escalation.command}
    return of_run(store, standing, "escalated", title, escalation.summary, **details)


def of_run(
    store: Store, standing: Standing, event: str, title: str, summary: str, **details: str
) -> list[Notification]:
    run = standing.run
    about = {"run_id": run.id, "status": run.status, "trigger": run.trigger, "goal": run.goal, "run": run.to_dict()}
    targets = _of_goal(standing.goal, Path(run.goal_file).parent, standing.path) + _for_all(store)
    return _addressed(store, targets, {"event": event, "title": title, "summary": summary} | about | details)


def of_schedule(store: Store, goal_file: str, problem: str) -> list[Notification]:
    title = f"A schedule could not start {one_line(goal_file)}"
    return _addressed(store, _for_all(store), {"event": "schedule-error", "title": title, "summary": problem})


def _addressed(store: Store, targets: list[dict[str, str]], event: dict[str, Any]) -> list[Notification]:
    return [Notification(run_id=event.get("run_id"), host=store.host, target=target, event=event) for target in targets]


def _of_goal(goal: Goal, folder: Path, path: str) -> list[dict[str, str]]:
    return [
        {"url": target} if isinstance(target, str) else {"command": target.command, "cwd": str(folder), "path": path}
        for target in goal.notify
    ]


def _for_all(store: Store) -> list[dict[str, str]]:
    """Stored as references, since these often hold a token. Each URL is retried on its own."""
    urls = os.environ.get(FOR_ALL_URLS, "").split()
    targets = [{"url": f"${{{FOR_ALL_URLS}}}", "index": str(index)} for index in range(len(urls))]
    if os.environ.get(FOR_ALL_COMMAND):
        targets.append({"command_from": FOR_ALL_COMMAND, "cwd": str(store.home), "path": current_path()})
    return targets
