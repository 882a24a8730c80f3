"""A planner's steps, and the runner that has them beside all the others."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from supervisor.agents.access import limits_its_commands
from supervisor.agents.protocol import Ending
from supervisor.engine.driver import Step
from supervisor.engine.executors import executor_of
from supervisor.engine.iteration import answer_open_calls
from supervisor.engine.judging import benches
from supervisor.engine.open_run import OpenRun
from supervisor.engine.places import in_shared_checkout
from supervisor.engine.secrets import masker_of
from supervisor.engine.state import Briefing, Checking, Judging, Met, RunState
from supervisor.engine.steps import StepFunction, brief_and_work
from supervisor.errors import SetupError
from supervisor.git.checkouts import Checkout
from supervisor.goal.mistakes import GoalError
from supervisor.goal.model import Goal
from supervisor.goal.plan import PlanSpec
from supervisor.goal.sandbox import SandboxSpec
from supervisor.judge.benches import Benches
from supervisor.model.task import Task, TaskStatus
from supervisor.model.text import one_line, plain
from supervisor.planner import machine
from supervisor.planner.briefing import planner_briefing
from supervisor.planner.trial import summary_of, try_tasks
from supervisor.plans.definition import plan_of
from supervisor.plans.files import read_bytes
from supervisor.plans.left_out import NO_BOX
from supervisor.plans.runner import PlanRunner
from supervisor.process.lock import Lock

_NOT_TRIED = (
    "Its checks were not tried, since the planner may not run every command, and no sandbox starts here. "
    "Read them, then run: supervisor plan --try"
)


class PlannerRunner(PlanRunner):
    """Works any run."""

    def step_for(self, state: RunState, step: Step) -> StepFunction:
        ours = _STEPS.get(type(state.phase)) if state.planning and step is Step.PHASE else None
        return ours or super().step_for(state, step)


def draft_of(state: RunState) -> str:
    """Fit to be shown and committed. A link is no draft, since it could lead to what the planner may not read."""
    assert state.branch
    file, top = state.draft_file, Path(state.branch.worktree).resolve()
    if file.is_symlink() or not file.is_file() or not file.resolve().is_relative_to(top):
        return ""
    return plain(masker_of(state)(read_bytes(file).decode(errors="replace")))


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
    bench, trials = benches(opened, opened.goal, opened.worktree.branch.base, [base]), []
    if limits_its_commands(opened.goal.agent) and not opened.goal.sandbox:
        with bench.holding(base):  # the setup is the user's own text, and runs as it will at night
            bench = _confined(opened, bench)
        try:
            with bench.holding(base) as checkout:
                checkout.executor.require_sandbox()
        except SetupError as error:
            return "", [_NOT_TRIED, one_line(str(error), 300)]
    for trial in try_tasks(tasks, bench, base):
        opened.log.info("task_tried", task=trial.task, title=trial.title, outcome=trial.outcome.value)
        trials.append(trial)
    notes = [summary_of(trials), *(str(trial).partition("\n")[0] for trial in trials if trial.reason)]
    return "\n\n".join(str(trial) for trial in trials if trial.is_faulty), notes


def _confined(opened: OpenRun, plain: Benches) -> Benches:
    """A planner's checks are its own text, so they must not be its way round the limits on its commands."""
    state = replace(opened.state, goal=opened.state.goal.model_copy(update={"sandbox": SandboxSpec()}))

    def open_bench(number: int, lock: Lock) -> Checkout:
        bench, there = plain.open(number, lock), in_shared_checkout(state, f"bench{number}", opened.family_id)
        bench.executor = executor_of(opened.store.home, there, lock, opened.note_denial, mask=opened.mask)
        return bench

    return replace(plain, open=open_bench)


def _tasks_in(draft: Path, goal: Goal) -> tuple[Task, ...]:
    """Raises `GoalError`. An agent's keys can ask for variables and hosts, so only a person may write one."""
    plan = plan_of(goal.model_copy(update={"plan": PlanSpec(file=draft)}))
    assert plan
    if chosen := next((task for task in plan.tasks if task.own.keys() & {"agent", "race"}), None):
        raise GoalError(f"Task {chosen.id} names its agent, which is for a person to choose. Remove that line.")
    # A planner is asked to list what it assumes, and that is worth no further round.
    remarks = [remark for remark in plan.remarks if NO_BOX not in remark]
    if remarks or not any(task.status is TaskStatus.TODO for task in plan.tasks):
        raise GoalError("\n".join(remarks) or "No task is left to do. Write each as `- [ ] text`.")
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


_STEPS: dict[type, StepFunction] = {
    Checking: lambda opened: opened.apply(machine.taken_up),
    Briefing: partial(brief_and_work, briefing=planner_briefing),
    Judging: _try_draft,
    Met: _write_plan,
}
