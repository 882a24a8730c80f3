"""The first state of a run that may be a plan or a race."""

from dataclasses import replace

from supervisor.engine.secrets import masker_of
from supervisor.engine.state import RunState
from supervisor.git.command import Git
from supervisor.git.leaks import Gate
from supervisor.goal.model import Goal
from supervisor.model.task import Plan
from supervisor.plans.definition import plan_of
from supervisor.process.environment import environment

_NOT_IGNORED = 1
"""The exit code of `git check-ignore`."""


def with_plan(first: RunState) -> RunState:
    """`first` has its branch. Raises `GoalError` if the plan cannot be read."""
    if first.plan or not (plan := read_plan(first, first.goal)):
        return first
    run = replace(first.run, kind="plan", max_iterations=None) if first.goal.plan else replace(first.run, kind="race")
    return replace(first, run=run, plan=plan, tasks=plan.tasks)


def read_plan(state: RunState, goal: Goal) -> Plan | None:
    """Its file is stored in the run's repository, so that it need not have been committed."""
    plan, file = plan_of(goal), goal.plan and goal.plan.file and goal.plan.file.resolve()
    if not (plan and file and state.branch and file.is_relative_to(state.branch.repository)):
        return plan
    git, path = Git.at(state.branch.repository, environment(state.path)), str(file.relative_to(state.branch.repository))
    if git.attempt("check-ignore", "--quiet", "--", path).exit_code != _NOT_IGNORED:
        return plan
    gate = Gate(git, masker_of(state))
    gate.require_none(gate.in_file(path, file.read_bytes()), "The plan is committed on its branch, so take that out.")
    return replace(plan, file=path, blob=git("hash-object", "-w", "--", path))
