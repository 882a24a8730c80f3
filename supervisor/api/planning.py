"""The policy of the evening: a first goal file, having a plan written, and trying one."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from supervisor.agents.prices import cost_of
from supervisor.api import control
from supervisor.api.doctor import sandbox_fault
from supervisor.api.goals import located, read_goal
from supervisor.api.start import Warn, checked, continue_run, on_branch, queue_and_work, require_at_rest, submit
from supervisor.engine import storage
from supervisor.engine.open_run import Worker
from supervisor.engine.secrets import masker_for
from supervisor.engine.state import Planning, RunState
from supervisor.errors import PlanFileError, SupervisorError
from supervisor.goal.agents import AgentSpec, BuiltinSpec
from supervisor.goal.branch import BranchSpec
from supervisor.goal.checks import no_command
from supervisor.goal.detect import detect_agent, detect_check, detect_setup, in_repository
from supervisor.goal.document import parse
from supervisor.goal.load import USUAL_PLAN, GoalError, Overrides, parse_goal, read_text
from supervisor.goal.model import Goal
from supervisor.goal.plan import PlanSpec
from supervisor.goal.section import value_of
from supervisor.goal.template import goal_template
from supervisor.goal.values import is_on
from supervisor.model.run import PLANNER, UNFINISHED, Run
from supervisor.planner.steps import draft_of
from supervisor.planner.trial import Trial, try_alone
from supervisor.plans.definition import plan_of
from supervisor.plans.files import find_plan
from supervisor.process.environment import current_path
from supervisor.process.masking import Masker
from supervisor.reports.log import make_logger
from supervisor.store.database import Store
from supervisor.store.runs import runs_here

_PLANNERS_KEYS = {
    "workspace", "mcp_servers", "agents", "agent", "check", "setup", "protect", "sandbox", "breaker", "briefing",
    "notify", "unwritten",
}  # fmt: skip


@dataclass(frozen=True)
class Wanted:
    text: str
    goal_file: Path
    output: Path | None
    overrides: Overrides
    attended: bool


def first_goal_file(file: Path, goal: str, agent: str, check: str | None, plan: str | None) -> str:
    """Its text, with the setup that is found beside it, and the sandbox if that works here."""
    template = partial(goal_template, goal, agent, check, plan=plan)
    if in_repository(file.parent):
        template = partial(template, branch=True, setup=detect_setup(file.parent, check))
    try:
        written = parse_goal(template(), file)
    except GoalError as error:
        raise SupervisorError(f"Nothing was written, because these options give a faulty goal:\n{error}") from None
    return template(priced=_is_priced(written.agent), sandbox=sandbox_fault() is None)


def check_for(folder: Path, given: str | None) -> str | None:
    return detect_check(folder) if given is None else given if no_command(given) else None


def _is_priced(agent: AgentSpec) -> bool:
    if isinstance(agent, BuiltinSpec):
        return cost_of(agent.model, input=1, output=1, prices=agent.prices) is not None
    return agent.can.reports_usage


def _goal_for(file: Path, text: str, overrides: Overrides, plan: Path, *, keeps_own: bool = True) -> tuple[Goal, str]:
    """With the text of the goal file that is to be written, if there is none."""
    if os.path.lexists(file):
        # As `start --plan` will read it: some keys are right only beside a plan, and others give way to one.
        is_own = keeps_own and is_on(value_of(parse(read_text(file), str(file)).value, "plan"))
        goal = read_goal(file, {"branch": True, **overrides, "goal": text} | ({} if is_own else {"plan": str(plan)}))
        return goal if is_own else goal.model_copy(update={"plan": None}), ""
    if not file.parent.is_dir():
        raise SupervisorError(f"There is no folder {file.parent}. Check its spelling.")
    if not (agent := overrides.get("agent") or detect_agent()):
        raise SupervisorError("No coding agent was found here. Install one, or name the agent.")
    check = check_for(file.parent, str(overrides["check"]) if "check" in overrides else None)
    text = Masker.for_environment(os.environ)(text.strip())
    written = first_goal_file(file, text, str(agent), check, os.path.relpath(plan, file.parent))
    return parse_goal(written, file), written


def plan(
    store: Store, wanted: Wanted, caps: Mapping[str, float | None], worker: Worker, warn: Warn | None, *, detach: bool
) -> Run:
    """Asking again for the same plan goes on with its unfinished run. Asking for another in its place cancels that."""
    if not wanted.text.strip():
        raise SupervisorError("Say what you want a plan for.")
    goal_file = located(wanted.goal_file)
    file = located(wanted.output or goal_file.with_name(USUAL_PLAN))
    goal, new_goal_file = _goal_for(goal_file, wanted.text, wanted.overrides, file)
    planning = _planning(wanted, goal, file, is_here=goal_file == located("goal.yaml") and not detach)
    first = _first_state(store, checked(_alone(goal), goal_file, warn, detach=detach), detach=detach)
    first = replace(first, run=replace(first.run.with_caps(caps), kind=PLANNER), planning=planning)
    log = make_logger(Masker(), worker.listener)
    for last in _unfinished(store, planning.file):
        require_at_rest(store, last.run)
        if (last.goal, last.planning) == (first.goal, planning):
            return continue_run(store, last.run, first.goal, worker, detach=detach)
        control.cancel(store, last.run)
        log.info("run_replaced", run_id=last.run.id, was=last.run.status)
    if new_goal_file:
        try:
            with goal_file.open("x", encoding="utf-8") as new:
                new.write(new_goal_file)
        except OSError as error:
            raise SupervisorError(f"Cannot write {goal_file}: {error.strerror}.") from None
        log.info("goal_written", run_id=first.run.id, file=str(goal_file), sandbox="on" if goal.sandbox else "off")
    return queue_and_work(store, first.run, lambda: submit(store, first), worker, detach=detach)


def _planning(wanted: Wanted, goal: Goal, file: Path, *, is_here: bool) -> Planning:
    """The file that the goal names comes before the usual one. A goal file that is there is never changed."""
    goal_file, named = located(wanted.goal_file), goal.plan and goal.plan.file and located(goal.plan.file)
    file = file if wanted.output else named or file
    if os.path.lexists(file) or file == goal_file:
        raise PlanFileError(f"There is a {file} already, and it is never overwritten. Move it away.")
    folder = next(above for above in file.parents if os.path.lexists(above))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise PlanFileError(f"Cannot write {file}, since {folder} is no folder that you may write to. Name another.")
    if file.suffix.lower() == ".json":
        raise PlanFileError(f"A planner writes Markdown, which {file.name} cannot hold.")
    words = [*([] if is_here else [str(goal_file)]), *([] if file == named else ["--plan", str(file)])]
    return Planning(str(file), shlex.join(["supervisor", "start", *words]), wanted.attended)


def draft(store: Store, run: Run) -> str:
    state = storage.load(store, run)
    return draft_of(state) if state.planning else ""


def _alone(goal: Goal) -> Goal:
    """For one run on this machine, whose branch is thrown away."""
    branch = (goal.branch or BranchSpec()).model_copy(update={"name": None})
    keys = {"goal": masker_for(goal)(goal.goal), "branch": branch, "state_file": None}
    return Goal.model_validate(goal.model_dump(mode="json", include=_PLANNERS_KEYS) | keys)


def _first_state(store: Store, goal: Goal, *, detach: bool = False) -> RunState:
    """With no goal file, which may have a run of its own meanwhile."""
    return on_branch(store, storage.first_state(goal, None, current_path(), store.host, detached=detach))


def _unfinished(store: Store, file: str) -> list[RunState]:
    states = (storage.load(store, run) for run in runs_here(store, UNFINISHED) if run.kind == PLANNER)
    return [state for state in states if state.planning and state.planning.file == file]


def try_plan(
    store: Store, goal_file: Path, file: Path | None, overrides: Overrides, stop: Callable[[], object]
) -> Iterator[Trial]:
    """The plan in `file`, or else the goal's, or else one in a usual place. It writes nothing, and needs no agent."""
    goal_file = located(goal_file)
    overrides = overrides if os.path.lexists(goal_file) else {"agent": "true", **overrides}
    goal, unwritten = _goal_for(
        goal_file, "Try the plan", overrides, goal_file.with_name(USUAL_PLAN), keeps_own=not file
    )
    if file or unwritten or not goal.plan:
        if not (file := file or find_plan(goal_file.parent)):
            raise SupervisorError(f"No plan with work left in it was found in {goal_file.parent}. Name its file.")
        goal = goal.model_copy(update={"plan": PlanSpec(file=file.absolute())})
    found = plan_of(goal)
    return try_alone(store.home, _first_state(store, _alone(goal)), found.tasks if found else (), stop)
