"""The events that people are told of, and who is told."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from supervisor.goal.model import Goal
from supervisor.model.clock import local
from supervisor.model.run import Escalation, Run, WaitingFor
from supervisor.model.text import one_line
from supervisor.process.environment import current_path
from supervisor.process.programs import path_outside
from supervisor.reports.by_telegram import telegram_chats
from supervisor.reports.page import raised_caps
from supervisor.reports.progress import Progress
from supervisor.reports.success import success_text
from supervisor.store.database import Store
from supervisor.store.notifications import Notification

FOR_ALL_URLS, FOR_ALL_COMMAND = "SUPERVISOR_NOTIFY", "SUPERVISOR_NOTIFY_COMMAND"


@dataclass(frozen=True)
class Audience:
    """Who is told of a run's events."""

    store: Store
    goal: Goal | None = None
    """Without one, only those who are told of every run."""
    path: str = ""
    """The PATH that the goal's commands are run with."""

    def of_success(self, progress: Progress) -> list[Notification]:
        run, summary = progress.run, success_text(progress)
        return self._of_run(run, "succeeded", f"Succeeded: {one_line(run.goal, 80)}", summary)

    def of_escalation(self, run: Run, escalation: Escalation) -> list[Notification]:
        title = f"Needs you ({escalation.trigger}): {one_line(run.goal, 80)}"
        details = {"escalation_id": escalation.id, "reason": escalation.reason, "command": escalation.command}
        return self._of_run(run, "escalated", title, escalation.summary, **details, new_caps=raised_caps(run))

    def of_wait(self, run: Run, reason: str) -> list[Notification]:
        until = local(run.waiting_until or run.updated_at)
        if run.waiting_for == WaitingFor.DAILY_BUDGET:
            summary = f"{reason} The daemon's runs wait until {until}."
            return self._of_run(run, "daily-budget", "The daily budget is spent", summary)
        summary = f"Run {run.id} waits for its {run.waiting_for}, and will try again at {until}.\n\n{reason}"
        return self._of_run(run, "waiting", f"Waiting: {one_line(run.goal, 80)}", summary)

    def _of_run(self, run: Run, event: str, title: str, summary: str, **details: object) -> list[Notification]:
        about = {"run_id": run.id, "status": run.status, "trigger": run.trigger, "goal": run.goal, "run": run.to_dict()}
        folder = Path(run.goal_file).parent if run.goal_file else Path(run.project)
        targets = (_of_goal(self.goal, folder, self.path) if self.goal else []) + _for_all(self.store)
        if not self.goal or self.goal.sandbox:
            for target in (target for target in targets if "path" in target):
                target["path"] = path_outside(run.workspace, target["path"])
        return _addressed(self.store, targets, {"event": event, "title": title, "summary": summary} | about | details)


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
    return targets + [{"telegram": chat} for chat in telegram_chats()]
