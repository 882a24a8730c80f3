"""What a person can do to one task of a plan, beyond answering its run: drop it, or ask for changes to it."""

import time
from contextlib import suppress

from supervisor.api import control, revisions
from supervisor.api.answers import Answer, answer_and_work
from supervisor.engine import branch_steps, storage
from supervisor.engine.open_run import POLL_SECONDS, Worker
from supervisor.engine.runner import Runner
from supervisor.errors import BusyError, ConflictError, SupervisorError
from supervisor.git.branches import BranchError
from supervisor.model.run import ENDED, Run, Status, new_id
from supervisor.model.task import Task, TaskStatus, status_in_words, unused_id
from supervisor.model.text import one_line
from supervisor.plans import dropping
from supervisor.plans.dropping import REQUEST, Dropped
from supervisor.reports import state_file
from supervisor.store.database import Store
from supervisor.store.liveness import holding, mark_orphans, require_host
from supervisor.store.records import load_state, save_state
from supervisor.store.runs import find_run, revision_of, unfinished_run
from supervisor.store.tasks import task_called, with_tasks


def drop(store: Store, plan: Run, name: str, worker: Worker) -> Dropped:
    """A plan that is at work is asked to do it. Any other is taken up here for as long as that takes."""
    task = _task_of(store, plan, name)
    if task.status is TaskStatus.DONE:
        raise ConflictError(f"Task {task.id} was done before the plan began, so its work is not the plan's.")
    asked = {"id": new_id(), "key": task.key}
    try:
        while True:
            mark_orphans(store)
            plan, row = find_run(store, plan.id), load_state(store, plan.id, REQUEST) or {}
            if row.get("id") == asked["id"] and (answer := row.get("answer")):
                if isinstance(answer, str):
                    raise BranchError(answer)
                return Dropped(**answer)
            if not plan.pid:
                try:
                    return _drop_at_rest(store, plan, task, worker)
                except BusyError:
                    if not find_run(store, plan.id).pid:
                        raise
            if not row or "answer" in row:
                save_state(store, plan.id, REQUEST, asked)
            time.sleep(POLL_SECONDS)
    finally:
        if (load_state(store, plan.id, REQUEST) or {}).get("id") == asked["id"]:
            save_state(store, plan.id, REQUEST, None)


def _drop_at_rest(store: Store, plan: Run, task: Task, worker: Worker) -> Dropped:
    require_host(store, plan, "drop its task")
    if plan.pool:
        raise SupervisorError(f"Nothing was changed: a pool's plan takes a drop only at work. {_instead(plan, task)}")
    if revision := revision_of(store, plan):
        raise ConflictError(f"Run {revision.id} has gone on with this branch. Revise that run, or use `git revert`.")
    with holding(store, plan.workspace, plan.id) as lock:
        try:
            with Runner(store, worker).opened_at_rest(plan, lock) as opened:
                dropped = dropping.drop(opened, task.key)
        finally:
            state = storage.load(store, find_run(store, plan.id))
            if plan.status in ENDED:  # the bench goes again
                branch_steps.put_away_at_rest(store, state)
    if plan.goal_file and (unfinished_run(store, plan.goal_file) or plan).id == plan.id:
        with suppress(OSError):
            state_file.write(state.progress, None)
    control.refresh_plan(store, find_run(store, plan.id))
    return dropped


def _instead(plan: Run, task: Task) -> str:
    if task.commit:
        then = "Its page will still list the task" if plan.status in ENDED else "The plan follows when it next works"
        return f"Run `git revert {task.commit[:12]}` on {plan.branch}, and push that. {then}."
    if plan.status in ENDED or task.status is TaskStatus.DROPPED:
        return f"Its branch has no work of task {task.id}."
    if task.child:
        return f"Cancel the task instead: supervisor runs cancel {task.child.id}"
    return "Take the task out of the plan's file, and resume with --reload."


def revise(store: Store, plan: Run, name: str, message: str, worker: Worker, *, detach: bool) -> Run:
    """A plan that has not ended gets one more task, since nothing else may write to its branch."""
    task, state = _task_of(store, plan, name), storage.load(store, plan)
    if task.status is not TaskStatus.LANDED:
        raise ConflictError(f"Only a task that has landed can be revised. {task.id}: {status_in_words(task.status)}.")
    if not (wanted := control.guidance_from(message, state.goal)):
        raise SupervisorError("Say what is to change.")
    text = f"{wanted}\n\nThis is about the task {task.id}, whose work is here already. It was:\n\n{task.text}"
    if plan.status is Status.SUCCEEDED:
        return revisions.revise(store, plan, text[: control.GUIDANCE_LIMIT], worker, detach=detach)
    name, title = unused_id(state.tasks, f"{task.id}-revised"), one_line(wanted)
    more = Task(id=name, key=new_id(), title=title, text=text, after=(task.id,), revises=True)
    return answer_and_work(store, plan, Answer(new_task=more), worker, detach=detach)


def _task_of(store: Store, plan: Run, name: str) -> Task:
    if plan.kind == "race":
        raise SupervisorError(f"Run {plan.id} is a race, which takes only its winner's work.")
    return task_called(with_tasks(store, plan), name)
