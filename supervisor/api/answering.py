"""Answering a run that may be a plan, or a task of one. A task is worked only as part of its plan."""

from contextlib import suppress
from dataclasses import replace

from supervisor.api import control, resuming
from supervisor.api.resuming import Answer
from supervisor.api.starting import queue_and_work
from supervisor.engine.open_run import Worker
from supervisor.errors import CapReachedError, ConflictError
from supervisor.ledger.breaker import Trigger
from supervisor.model.run import BUDGETS, Run, Status
from supervisor.reports.totals import reached_caps
from supervisor.store import family
from supervisor.store.database import Store
from supervisor.store.liveness import require_host
from supervisor.store.runs import find_run


def answer_and_work(store: Store, run: Run, answer: Answer, worker: Worker, *, detach: bool) -> Run:
    """Returns the run that was worked: for a task, that is its plan."""
    resuming.require_resumable(run)
    *between, top = [run, *family.ancestors(store, run)]
    for_top, for_task = _divided(answer) if between else (answer, answer)

    def answer_tasks() -> None:
        if between:
            resuming.prepare(store, run, for_task, detach=True)()
        for race in between[1:]:
            if not (race.pid or race.status is Status.QUEUED):
                resuming.prepare(store, race, Answer(), detach=True)()
        _pass_down(store, run, answer.message)

    if between and top.pid and for_top == Answer():  # the plan is at work, and takes the task up in its turn
        answer_tasks()
        top = find_run(store, top.id)
        return top if top.pid or top.trigger is None else answer_and_work(store, top, Answer(), worker, detach=detach)

    def queue() -> Run:
        resume_top = resuming.prepare(store, top, for_top, detach=detach)
        answer_tasks()
        return resume_top()

    resuming.require_resumable(top)
    if not detach:
        require_host(store, top, "work it, or hand it to that host's daemon")
    return queue_and_work(store, top, queue, worker, detach=detach)


def _divided(answer: Answer) -> tuple[Answer, Answer]:
    """The budgets and the goal file are the plan's, and the rest is the task's."""
    budgets = {cap: total for cap, total in answer.caps.items() if cap in BUDGETS}
    others = {cap: total for cap, total in answer.caps.items() if cap not in BUDGETS}
    return Answer(caps=budgets, reload=answer.reload), replace(answer, caps=others, reload=False)


def _pass_down(store: Store, parent: Run, message: str) -> None:
    """Words for a plan answer all its parked tasks. With none, only a mended environment is worth another try."""
    for child in family.unfinished_children(store, parent.id) if parent.kind else ():
        asked = message and parent.trigger == Trigger.TASKS_PARKED and child.status is Status.ESCALATED
        with suppress(CapReachedError, ConflictError):
            if (asked or child.trigger == Trigger.ENVIRONMENT) and not reached_caps(child):
                _pass_down(store, child, message)
                resuming.prepare(store, child, Answer(message), detach=True)()
            elif message:  # a task at its cap gets the words once that is raised
                control.tell(store, child, message)
