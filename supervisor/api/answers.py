"""The policy of answering a run, from whichever terminal, page or button. A task is worked only as part of its plan."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from supervisor.api import control, pools, restoring
from supervisor.api.goals import read_goal
from supervisor.api.preflight import require_workable
from supervisor.api.start import path_with_ours, queue_and_work
from supervisor.engine import answers, at_rest, storage
from supervisor.engine.driver import Conditions
from supervisor.engine.open_run import Worker
from supervisor.engine.places import place_of
from supervisor.engine.secrets import masker_for
from supervisor.engine.state import RunState
from supervisor.errors import CapReachedError, ConflictError, SupervisorError, TamperedError, WorkspaceChangedError
from supervisor.goal.model import Goal
from supervisor.goal.units import read_caps
from supervisor.ledger.breaker import Trigger
from supervisor.model.clock import now
from supervisor.model.run import BUDGETS, PLANNER, STOPPED, Run, Status
from supervisor.model.task import Plan, Task
from supervisor.model.text import listed
from supervisor.plans.definition import read_plan
from supervisor.plans.reloading import carried_over
from supervisor.process.environment import environment
from supervisor.reports.links import Button, page_link
from supervisor.reports.page import raised_caps
from supervisor.reports.totals import reached_caps, status_line, where_work_is
from supervisor.store import family
from supervisor.store.daemons import daemon_is_up
from supervisor.store.database import Store
from supervisor.store.escalations import answer_key, open_escalation
from supervisor.store.liveness import busy, require_host
from supervisor.store.runs import find_run


@dataclass(frozen=True)
class Answer:
    message: str = ""
    caps: Mapping[str, float | None] = field(default_factory=dict)
    """New totals, by the names in `CAPS`. None lifts one."""
    agent: str | None = None
    reload: bool = False
    accept_changes: bool = False
    escalation_id: str | None = None
    """The escalation that was read. If that is no longer open, the answer is refused."""
    accept: bool = False
    """End the run with its work as it is."""
    done: bool = False
    """A person has finished the work, so it is judged as it is."""
    new_task: Task | None = None
    restore: Literal["tampering", "best"] | None = None
    """What to undo first: the tampering that stopped it, or all that came after its best iteration."""
    spare_caps: Mapping[str, float | None] = field(default_factory=dict)
    """Totals that were offered and not chosen. One counts only if the run would otherwise stay at that cap."""
    check: str | None = None
    setup: str | None = None
    """New commands, or `none`, for a run that has no goal file to edit."""


@dataclass(frozen=True)
class Answered:
    run: Run
    """The one that goes on: for a task, that is its plan."""
    saved: str = ""
    """The checkpoint that undoes a restore."""


def hand_to_daemon(store: Store, run: Run, answer: Answer, worker: Worker) -> Answered:
    """An answer from afar, which may be sent twice or come late, and so is taken only by a run that has stopped."""
    control.require_unfinished(run)
    if answer.escalation_id:
        control.require_open(run, open_escalation(store, run.id), answer.escalation_id)
    if run.status not in STOPPED:
        raise ConflictError(f"There is nothing to resume: the status of run {run.id} is {run.status}.")
    if answer.restore == "tampering" and run.trigger != Trigger.TAMPERING:
        raise ConflictError(f"`restore` undoes tampering, and that is not what stopped run {run.id}.")

    def queue() -> None:
        latest = find_run(store, run.id)
        try:
            answer_and_work(store, latest, answer, worker, detach=True)
        except CapReachedError as error:
            spare = {cap: total for cap, total in answer.spare_caps.items() if cap in reached_caps(error.run)}
            answer_and_work(store, latest, replace(answer, caps={**spare, **answer.caps}), worker, detach=True)

    saved = ""
    if answer.restore:
        saved = restoring.restore(store, run, "best" if answer.restore == "best" else None, along_with=queue).saved
    else:
        queue()
    return Answered(find_run(store, [run, *family.ancestors(store, run)][-1].id), saved)


def press(store: Store, button: Button, run: Run, escalation_id: str, message: str, worker: Worker) -> str:
    """A notification's button. Returns what to tell the person. A second or late press raises `ConflictError`."""
    escalation = open_escalation(store, run.id)
    if escalation is None or escalation.id != escalation_id:
        raise ConflictError(f"That was answered already, so nothing has changed. Run {run.id}: {status_line(run)}.")
    if button is Button.RESUME and escalation.trigger == Trigger.TAMPERING:  # it would only stop again
        where = page_link(run.id) or f"supervisor runs show {run.id}"
        raise ConflictError(f"Nothing has changed. First undo or accept what run {run.id} did to the files: {where}")
    if button is Button.CANCEL:
        run = control.cancel(store, run, escalation_id)
        return f"Run {run.id} is cancelled. {where_work_is(run)}"
    if button is Button.ACCEPT:
        answer, said = Answer(accept=True), f"Run {run.id} is accepted as it is, unverified."
    else:
        caps = raised_caps(run)  # as in the command that the notification shows
        answer = Answer(message, read_caps(caps))
        said = f"Run {run.id} goes on" + "".join(f", with a {cap} of {total}" for cap, total in caps.items()) + "."
    worked = hand_to_daemon(store, run, replace(answer, escalation_id=escalation_id), worker).run
    return said if worked.pid or daemon_is_up(store, worked.worked_by) else f"{said} It waits for a daemon on its host."


def answer_and_work(store: Store, run: Run, answer: Answer, worker: Worker, *, detach: bool) -> Run:
    """Returns the run that was worked: for a task, that is its plan."""
    _require_resumable(run)
    *between, top = [run, *family.ancestors(store, run)]
    for_top, for_task = _divided(answer) if between else (answer, answer)

    def answer_tasks() -> None:
        if between:
            prepare(store, run, for_task, detach=True)()
        for race in between[1:]:
            if not (race.pid or race.status is Status.QUEUED):
                prepare(store, race, Answer(), detach=True)()
        _pass_down(store, run, answer.message)

    if between and top.pid and for_top == Answer():  # the plan is at work, and takes the task up in its turn
        answer_tasks()
        top = find_run(store, top.id)
        return top if top.pid or top.trigger is None else answer_and_work(store, top, Answer(), worker, detach=detach)

    def queue() -> Run:
        resume_top = prepare(store, top, for_top, detach=detach)
        answer_tasks()
        return resume_top()

    _require_resumable(top)
    if not detach:
        require_host(store, top, "work it, or hand it to that host's daemon")
    return queue_and_work(store, top, queue, worker, detach=detach)


def _divided(answer: Answer) -> tuple[Answer, Answer]:
    """The budgets and the goal are the plan's, and the rest is the task's."""
    budgets = {cap: total for cap, total in answer.caps.items() if cap in BUDGETS}
    others = {cap: total for cap, total in answer.caps.items() if cap not in BUDGETS}
    for_plan = Answer(caps=budgets, reload=answer.reload, check=answer.check, setup=answer.setup)
    return for_plan, replace(answer, caps=others, reload=False, check=None, setup=None)


def _pass_down(store: Store, parent: Run, message: str) -> None:
    """Words for a plan answer all its parked tasks. With none, only a mended environment is worth another try."""
    for child in family.unfinished_children(store, parent.id) if parent.has_children else ():
        asked = message and parent.trigger == Trigger.TASKS_PARKED and child.status is Status.ESCALATED
        with suppress(CapReachedError, ConflictError):
            if (asked or child.trigger == Trigger.ENVIRONMENT) and not reached_caps(child):
                _pass_down(store, child, message)
                prepare(store, child, Answer(message), detach=True)()
            elif message:  # a task at its cap gets the words once that is raised
                control.tell(store, child, message)


def _require_resumable(run: Run) -> None:
    control.require_unfinished(run)
    if run.pid:
        raise busy(run)


def prepare(store: Store, run: Run, answer: Answer, *, detach: bool) -> Callable[[], Run]:
    """Raises any refusal, and changes nothing until its result is called, which queues the run."""
    escalation = open_escalation(store, run.id)
    if answer.accept and not escalation:
        raise ConflictError(f"Run {run.id} is {run.status}, with no open escalation, so there is nothing to accept.")
    if answer.escalation_id:
        control.require_open(run, escalation, answer.escalation_id)
    _require_resumable(run)
    state = storage.load(store, run)
    _require_fitting(state, answer)
    reloaded = _with_new_commands(state, answer)
    if answer.reload:
        reloaded = _reloaded(store, state, answer)
    goal = reloaded or state.goal
    guidance = control.guidance_from(answer.message, goal)
    resumed = answers.Resumed(
        pid=None if detach else os.getpid(),
        path=path_with_ours(store, state),
        answered=(Trigger(escalation.trigger), escalation.reason) if escalation else None,
        caps=answer.caps,
        reloaded=reloaded,
        agent=goal.find_agent(answer.agent) if answer.agent else goal.agent if answer.reload else None,
        accept_changes=answer.accept_changes,
        accept=answer.accept,
        done=f"Finished by hand. {guidance}".strip() if answer.done else "",
        plan=_new_plan(state, reloaded, answer.new_task),
        for_parent=bool(run.parent_id),
    )
    transition = answers.resumed(state, Conditions(now()), resumed)
    then = transition.state
    if not (answer.accept or answer.done) and (reached := reached_caps(then.run)):
        raise CapReachedError(f"Run {run.id} has reached its cap: {', '.join(reached)}.", then.run)
    if (resumed.agent or "cost_budget" in answer.caps) and not run.pool:
        require_workable(then.goal_in_force.with_written_budget(), environment(then.path))
    said = {answer_key(escalation.id): masker_for(goal)(_in_words(answer, guidance))} if escalation else {}
    return lambda: at_rest.commit(store, state, transition, guidance, said).run


def _in_words(answer: Answer, guidance: str) -> str:
    """What the run's page keeps of it."""
    chosen = {
        "Accepted the work as it was.": answer.accept,
        "Said that it was finished by hand.": answer.done,
        "Added a task.": answer.new_task,
        "Accepted the changes that stopped it.": answer.accept_changes,
        "Undid the changes that stopped it.": answer.restore == "tampering",
        "Went back to the best iteration.": answer.restore == "best",
        "Had the goal file read again.": answer.reload,
    }
    given = {"agent": answer.agent, "check": answer.check, "setup": answer.setup}
    given |= {cap: f"{total:,.15g}" if total else "none" for cap, total in answer.caps.items()}
    changed = [f"New {key.replace('_', ' ')}: {value}" for key, value in given.items() if value]
    return "\n".join(filter(None, [guidance, *filter(chosen.get, chosen), *changed])) or "Resumed it as it was."


def _with_new_commands(state: RunState, answer: Answer) -> Goal | None:
    if not (keys := {key: text for key, text in (("check", answer.check), ("setup", answer.setup)) if text}):
        return None
    if state.run.goal_file:
        raise SupervisorError(f"Change that in {state.run.goal_file}, and have the file read again.")
    typed = read_goal({}, {"goal": "Go on", "agent": "true", **keys})
    goal = state.goal.model_copy(update={key: getattr(typed, key) for key in keys})
    return goal if goal.checks else goal.model_copy(update={"until": "agent"})


def _require_fitting(state: RunState, answer: Answer) -> None:
    if answer.done and (state.has_tasks or state.run.kind == PLANNER):
        which = " Say which of its tasks you have finished." if state.has_tasks else ""
        raise SupervisorError(f"Run {state.run.id} has no work of its own to judge.{which}")
    if state.goal.plan and "max_iterations" in answer.caps:
        raise SupervisorError("The cap on iterations holds for each task of a plan. Raise it on the task's own run.")
    if answer.accept and state.loop.conflicts:
        raise SupervisorError(
            f"Run {state.run.id} cannot land until the conflict in {listed(list(state.loop.conflicts))} is resolved. "
            f"Resume it, or resolve that in {state.run.workspace} and say that it is done."
        )
    if answer.accept and state.has_tasks and not state.goal.plan:
        raise SupervisorError(f"Run {state.run.id} is a race, with no work of its own. Accept one of its runs.")


def _new_plan(state: RunState, goal: Goal | None, new_task: Task | None) -> Plan | None:
    """`goal` is the one that has been read again. None if the plan stays as it is."""
    if new_task and state.plan:
        return replace(state.plan, tasks=(*state.plan.tasks, new_task), remarks=())
    if not (goal and (goal.plan or (state.has_tasks and goal.race != state.goal.race))):
        return None
    state = pools.as_submitted(state)
    plan = read_plan(state, goal)
    pools.hand_over_plan(state, plan)
    return plan and carried_over(state.tasks, plan)


def _reloaded(store: Store, state: RunState, answer: Answer) -> Goal:
    run, standard = state.run, state.standard
    if not run.goal_file:
        raise SupervisorError(f"Run {run.id} was started with no goal file, so there is none to read again.")
    require_host(store, replace(run, host=run.submitter, pool=None), "reload its goal")
    new = read_goal(run.goal_file, state.overrides)
    if run.issue:
        new = new.for_issue(state.goal.goal)
    if new.workspace != state.goal.workspace:
        raise WorkspaceChangedError(f"A run stays in its workspace. {new.workspace} takes a new run.", run)
    if new.pool != run.pool or (run.pool and new.protect != state.goal.protect):
        raise WorkspaceChangedError("A change of `pool`, or of `protect` in a pool, takes a new run.", run)
    if bool(new.branch) != bool(state.branch):
        raise WorkspaceChangedError("A run stays in its workspace, so a change of `branch` takes a new run.", run)
    if (bool(new.plan), bool(new.race or new.plan)) != (bool(state.goal.plan), bool(state.plan)):
        raise WorkspaceChangedError("A run cannot become a plan or a race, or cease to be one.", run)
    # New globs need a new record, which must not take in what the agent did to the files of the old one.
    held_to = None if standard.trusted or answer.accept_changes else standard.protected
    has_new_globs = new.protect != state.goal.protect
    if has_new_globs and held_to and place_of(store.home, state).workspace.protection.violations(held_to):
        raise TamperedError(
            "Files that the stored goal protects have been changed. Put them back, or accept them.", run
        )
    return new
