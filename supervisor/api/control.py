"""Telling, pausing and cancelling a run. One that is being worked is reached through the database alone."""

import os
from contextlib import suppress
from dataclasses import replace

from supervisor.engine import answers, at_rest, driver, stopping, storage
from supervisor.engine.secrets import masker_for
from supervisor.engine.state import RunState
from supervisor.errors import ConflictError, EndedError, EscalatedError, SupervisorError
from supervisor.goal.model import Goal
from supervisor.ledger.breaker import Trigger
from supervisor.model.run import ENDED, HOLDING, Escalation, Run, Status
from supervisor.model.task import TaskStatus
from supervisor.model.text import plain
from supervisor.plans.machine import why_parked
from supervisor.process.keeper import owners
from supervisor.reports import page, state_file
from supervisor.store import family, transitions
from supervisor.store.database import Store
from supervisor.store.escalations import open_escalation, reword
from supervisor.store.following import note_worked, unfollow
from supervisor.store.runs import find_run, runs_here

GUIDANCE_LIMIT = 20_000


def tell(store: Store, run: Run, message: str) -> Run:
    require_unfinished(run)
    if not (said := guidance_from(message, storage.load(store, run).goal)):
        raise SupervisorError("There is nothing to tell. Write the message first.")
    for child in family.unfinished_children(store, run.id):
        with suppress(ConflictError):  # it has just ended
            tell(store, child, message)
    return transitions.tell(store, run, said)


def guidance_from(message: str, goal: Goal) -> str:
    if len(message) > GUIDANCE_LIMIT:
        raise SupervisorError(
            f"Guidance is at most {GUIDANCE_LIMIT:,} characters. Put the rest in a file, and name it."
        )
    return plain(masker_for(goal)(message)).strip()


def pause(store: Store, run: Run) -> Run:
    if run.status is Status.ESCALATED:
        raise EscalatedError(f"Run {run.id} has stopped already, and waits for you.", run)
    return _stop(store, run, Status.PAUSED)


def cancel(store: Store, run: Run, escalation_id: str | None = None) -> Run:
    if run.status is Status.SUCCEEDED and run.follow_key and not escalation_id:
        stop_following(store, storage.load(store, run), "not followed")
        return find_run(store, run.id)
    if escalation_id:  # one try, so that it loses to an answer that comes in between
        require_open(run, open_escalation(store, run.id), escalation_id)
        run = stopping.stop_at_rest(store, run, Status.CANCELLED)
    run = _stop(store, run, Status.CANCELLED)
    if run.parent_id and run.status is Status.CANCELLED:
        refresh_plan(store, find_run(store, run.parent_id))
    return run


def stop_following(store: Store, state: RunState, why: str) -> None:
    if state.run.follow_key and state.order and state.order.issue:  # a run by hand answers any label before it
        note_worked(store, state.run.follow_key, state.order.labelled_at or state.run.created_at)
    unfollow(store, state.run, why)


def _stop(store: Store, run: Run, status: Status) -> Run:
    run = stopping.stop(store, run, status)
    if run.status is not status:
        require_unfinished(run)
    return run


def refresh_plan(store: Store, plan: Run) -> None:
    """After a task has gone. With none parked it has no question left, and the daemon goes on with its own."""
    state, escalation = storage.load(store, plan), open_escalation(store, plan.id)
    if not (state.goal.plan and escalation):
        return
    trigger, reason = Trigger(escalation.trigger), escalation.reason
    if trigger is Trigger.TASKS_PARKED and not any(task.status is TaskStatus.PARKED for task in state.tasks):
        with suppress(ConflictError):
            if plan.detached:
                at_rest.apply(store, state, answers.resumed, answers.Resumed(None, state.path, (trigger, reason)))
            else:
                at_rest.apply(store, state, driver.paused)
        return
    reason = why_parked(state) if trigger is Trigger.TASKS_PARKED else reason
    summary = masker_for(state.goal)(page.escalation_page(state.progress, trigger, reason))
    command = page.command_to_go_on(state.progress.run, trigger)
    reword(store, escalation := replace(escalation, reason=reason, summary=summary, command=command))
    with suppress(OSError):
        state_file.write(state.progress, escalation)


def require_open(run: Run, escalation: Escalation | None, escalation_id: str) -> None:
    if escalation is None or escalation.id != escalation_id:
        raise ConflictError(f"That escalation of run {run.id} has been answered already, so nothing was changed.")


def require_unfinished(run: Run) -> None:
    if run.status in ENDED:
        raise EndedError(f"Run {run.id} has ended ({run.status}).", run)


def require_outside_runs(store: Store) -> None:
    """Refuse if a run started this process: its agent and a person's assistant may share their MCP servers.

    The variable alone would not do, since some agents give their MCP servers a bare environment. Other runs are refused
    too: an agent could otherwise start a run to answer for it, or to spend outside its budget.
    """
    workers = {run.pid for run in runs_here(store, HOLDING)}
    if os.environ.get("SUPERVISOR_RUN_ID") or workers & owners():
        raise SupervisorError(
            "You are working inside a supervisor run, and only a person may start, answer, accept or cancel one. "
            "If you need a decision, end your reply with `BLOCKED:` and your question."
        )
