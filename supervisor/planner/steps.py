"""A planner's steps, and the runner that has them beside all the others."""

import os
from functools import partial
from pathlib import Path

from supervisor.agents.protocol import Ending
from supervisor.engine.driver import Step
from supervisor.engine.iteration import answer_open_calls
from supervisor.engine.judging import benches
from supervisor.engine.open_run import OpenRun
from supervisor.engine.secrets import masker_for
from supervisor.engine.state import Briefing, Checking, Judging, Met, RunState
from supervisor.engine.steps import StepFunction, brief_and_work
from supervisor.errors import SetupError
from supervisor.goal.mistakes import GoalError
from supervisor.goal.model import Goal
from supervisor.goal.plan import PlanSpec
from supervisor.model.task import Task, TaskStatus
from supervisor.model.text import plain
from supervisor.planner import machine
from supervisor.planner.briefing import planner_briefing
from supervisor.planner.trial import summary_of, try_tasks
from supervisor.plans.definition import plan_of
from supervisor.plans.files import read_bytes
from supervisor.plans.runner import PlanRunner


class PlannerRunner(PlanRunner):
    """Works any run."""

    def step_for(self, state: RunState, step: Step) -> StepFunction:
        ours = _STEPS.get(type(state.phase)) if state.planning and step is Step.PHASE else None
        return ours or super().step_for(state, step)


def draft_of(state: RunState) -> str:
    """Fit to be shown and committed. A link is no draft, since it could lead to what the planner may not read."""
    assert state.branch
    file = state.draft_file
    if file.is_symlink() or not (
        file.is_file() and file.resolve().is_relative_to(Path(state.branch.worktree).resolve())
    ):
        return ""
    return plain(masker_for(state.goal)(read_bytes(file).decode(errors="replace")))


def _try_draft(opened: OpenRun) -> None:
    state, trees = opened.state, opened.place.checkpoints
    if state.reply and state.reply.ending is Ending.HALTED:
        answer_open_calls(opened)
    draft, base = draft_of(state), state.trees.base or ""
    fault, notes = f"There is no plan in {state.draft_file}. Write it there.", list[str]()
    if draft.strip():
        state.draft_file.unlink()
        state.draft_file.write_text(draft, encoding="utf-8")  # what is tried is what a person will get
        fault, notes = _findings(opened, base)
    tree = trees.with_files(base, {state.draft_file.name: draft.encode()} if draft else {})
    opened.apply(machine.tried, opened.mask(fault), opened.mask(notes), tree)


def _findings(opened: OpenRun, base: str) -> tuple[str, list[str]]:
    try:
        tasks = _tasks_in(opened.state.draft_file, opened.state.goal)
    except GoalError as error:
        return str(error), []
    trials = []
    for trial in try_tasks(tasks, benches(opened, opened.goal, opened.worktree.branch.base, [base]), base):
        opened.log.info("task_tried", task=trial.task, title=trial.title, outcome=trial.outcome.value)
        trials.append(trial)
    notes = [summary_of(trials), *(str(trial).partition("\n")[0] for trial in trials if trial.reason)]
    return "\n\n".join(str(trial) for trial in trials if trial.is_faulty), notes


def _tasks_in(draft: Path, goal: Goal) -> tuple[Task, ...]:
    """Raises `GoalError`. An agent's keys can ask for variables and hosts, so only a person may write one."""
    plan = plan_of(goal.model_copy(update={"plan": PlanSpec(file=draft)}))
    assert plan
    if chosen := next((task for task in plan.tasks if task.own.keys() & {"agent", "race"}), None):
        raise GoalError(f"Task {chosen.id} names its agent, which is for a person to choose. Remove that line.")
    if plan.remarks or not any(task.status is TaskStatus.TODO for task in plan.tasks):
        raise GoalError("\n".join(plan.remarks) or "No task is left to do. Write each as `- [ ] text`.")
    return plan.tasks


def _write_plan(opened: OpenRun) -> None:
    state = opened.state
    assert state.planning
    if not (draft := draft_of(state)).strip():
        opened.apply(machine.nothing_to_write)
        return
    file = Path(state.planning.file)
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("xb") as new:
            new.write(draft.encode())
            new.flush()
            os.fsync(new.fileno())
    except FileExistsError:
        if not (file.is_file() and file.read_bytes() == draft.encode()):  # else it is ours, from before a crash
            raise SetupError(f"There is a {file} now, and it stays as it is. Move it, then resume.") from None
    opened.log.info("plan_written", file=str(file))
    notes = [f"Wrote {file}.", *state.run.notes, f"Read it, then run: {state.planning.command}"]
    opened.apply(machine.written, draft, notes)


def _take_up(opened: OpenRun) -> None:
    opened.apply(machine.taken_up)


_STEPS: dict[type, StepFunction] = {
    Checking: _take_up,
    Briefing: partial(brief_and_work, briefing=planner_briefing),
    Judging: _try_draft,
    Met: _write_plan,
}
