"""Resuming a run, which answers its escalation."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from supervisor.api.control import guidance_from, require_open, require_unfinished
from supervisor.api.doctor import require_workable
from supervisor.api.goals import read_goal
from supervisor.api.pooling import as_submitted, hand_over_plan
from supervisor.engine import answers, outside, storage
from supervisor.engine.driver import Conditions
from supervisor.engine.places import place_of
from supervisor.engine.state import RunState
from supervisor.errors import CapReachedError, ConflictError, SupervisorError, TamperedError, WorkspaceChangedError
from supervisor.goal.model import Goal
from supervisor.ledger.breaker import Trigger
from supervisor.model.clock import now
from supervisor.model.run import Run
from supervisor.model.task import Plan
from supervisor.plans.reloading import carried_over
from supervisor.plans.starting import read_plan
from supervisor.process.environment import current_path, environment
from supervisor.reports.totals import reached_caps
from supervisor.store.database import Store
from supervisor.store.escalations import open_escalation
from supervisor.store.liveness import busy, require_host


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


def require_resumable(run: Run) -> None:
    require_unfinished(run)
    if run.pid:
        raise busy(run)


def resume(store: Store, run: Run, answer: Answer, *, detach: bool) -> Run:
    """Queue the run: for the daemon or, with its workspace's lock in hand, for this process. A task, for its plan."""
    return prepare(store, run, answer, detach=detach)()


def prepare(store: Store, run: Run, answer: Answer, *, detach: bool) -> Callable[[], Run]:
    """Raises whatever `resume` would refuse, and changes nothing until its result is called."""
    escalation = open_escalation(store, run.id)
    if answer.accept and not escalation:
        raise ConflictError(f"Run {run.id} is {run.status}, with no open escalation, so there is nothing to accept.")
    if answer.escalation_id:
        require_open(run, escalation, answer.escalation_id)
    require_resumable(run)
    state = storage.load(store, run)
    _require_fitting(state, answer)
    reloaded = _reloaded(store, state, answer) if answer.reload else None
    goal = reloaded or state.goal
    resumed = answers.Resumed(
        pid=None if detach else os.getpid(),
        path=_path_with_ours(store, state),
        answered=(Trigger(escalation.trigger), escalation.reason) if escalation else None,
        caps=answer.caps,
        reloaded=reloaded,
        agent=goal.find_agent(answer.agent) if answer.agent else goal.agent if reloaded else None,
        accept_changes=answer.accept_changes,
        accept=answer.accept,
        plan=_read_again(state, reloaded) if reloaded else None,
        for_parent=bool(run.parent_id),
    )
    transition = answers.resumed(state, Conditions(now()), resumed)
    then = transition.state
    if not answer.accept and (reached := reached_caps(then.run)):
        raise CapReachedError(f"Run {run.id} has reached its cap: {', '.join(reached)}.", then.run)
    if (resumed.agent or "cost_budget" in answer.caps) and not run.pool:
        require_workable(then.goal_in_force.with_written_budget(), environment(then.path))
    guidance = guidance_from(answer.message, goal)
    return lambda: outside.commit(store, state, transition, guidance).run


def _require_fitting(state: RunState, answer: Answer) -> None:
    if state.goal.plan and "max_iterations" in answer.caps:
        raise SupervisorError("The cap on iterations holds for each task of a plan. Raise it on the task's own run.")
    if answer.accept and state.has_tasks and not state.goal.plan:
        raise SupervisorError(f"Run {state.run.id} is a race, with no work of its own. Accept one of its runs.")


def _read_again(state: RunState, goal: Goal) -> Plan | None:
    if not (goal.plan or (state.has_tasks and goal.race != state.goal.race)):
        return None
    state = as_submitted(state) if state.run.pool else state
    plan = read_plan(state, goal)
    if state.run.pool and plan and plan.blob:
        hand_over_plan(state, plan.blob)
    return plan and carried_over(state.tasks, plan)


def carry_on(store: Store, state: RunState, *, detach: bool) -> Run:
    """Queue a paused or interrupted run as it is. Past a cap, it finishes its check and escalates."""
    resumed = answers.Resumed(pid=None if detach else os.getpid(), path=_path_with_ours(store, state))
    return outside.apply(store, state, answers.resumed, resumed).run


def _path_with_ours(store: Store, state: RunState) -> str:
    """A program that was missing may have been installed in a folder that the run's PATH lacks."""
    ours = current_path().split(os.pathsep) if state.run.host == store.host else []
    return os.pathsep.join(dict.fromkeys([*state.path.split(os.pathsep), *ours]))


def _reloaded(store: Store, state: RunState, answer: Answer) -> Goal:
    run, standard = state.run, state.standard
    if not run.goal_file:
        raise SupervisorError(f"Run {run.id} was started with no goal file, so there is none to read again.")
    require_host(store, replace(run, host=run.submitter, pool=None), "reload its goal")
    new = read_goal(run.goal_file, state.overrides)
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
    if (
        new.protect != state.goal.protect
        and held_to
        and place_of(store.home, state).workspace.protection.violations(held_to)
    ):
        raise TamperedError(
            "Files that the stored goal protects have been changed. Put them back, or accept them.", run
        )
    return new
