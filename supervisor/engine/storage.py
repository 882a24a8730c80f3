"""A run's state as JSON in the `state` table, and where its files are kept."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from supervisor.engine.state import CheckpointIds, IterationState, Merging, News, Position, RunState
from supervisor.errors import DamagedStateError
from supervisor.git.checkpoints import Workspace
from supervisor.git.command import Git
from supervisor.git.worktree import Worktree, worktree_environment
from supervisor.goal.agents import AgentSpec
from supervisor.goal.model import Goal
from supervisor.judge.verdict import Baseline, CheckHistory
from supervisor.ledger.tally import Tally
from supervisor.model.branch import Branch
from supervisor.model.home import run_folder
from supervisor.model.run import CAPS, Run
from supervisor.model.task import Assignment, Plan
from supervisor.model.text import one_line, plain
from supervisor.process.environment import environment, masker_for
from supervisor.process.executor import Executor
from supervisor.store.database import Store
from supervisor.store.records import load_states
from supervisor.store.tasks import standing

# Each of these has a row of its own, so that a commit writes only what has changed.
_LARGE: dict[str, TypeAdapter[Any]] = {
    "goal": TypeAdapter(Goal),
    "agent": TypeAdapter(AgentSpec),
    "path": TypeAdapter(str),
    "tally": TypeAdapter(Tally),
    "failure": TypeAdapter(str),
    "handover": TypeAdapter(str),
    "seen_results": TypeAdapter(tuple[int, ...]),
    "uncommitted": TypeAdapter(str),
    "overrides": TypeAdapter(dict[str, str | bool]),
    "branch": TypeAdapter(Branch | None),
    "checks": TypeAdapter(dict[str, CheckHistory]),
    "plan": TypeAdapter(Plan | None),
    "assignment": TypeAdapter(Assignment | None),
    "merging": TypeAdapter(Merging),
    "news": TypeAdapter(News),
    "files_changed": TypeAdapter(tuple[str, ...]),
}
# These change together, and their fields share the one row `position`.
_SMALL: dict[str, TypeAdapter[Any]] = {
    "position": TypeAdapter(Position),
    "iteration": TypeAdapter(IterationState),
    "checkpoints": TypeAdapter(CheckpointIds),
    "baseline": TypeAdapter(Baseline),
}


def load(store: Store, run: Run) -> RunState:
    try:
        state = from_rows(run, load_states(store, run.id, [*_LARGE, "position"]))
        return (
            replace(state, run=run.with_tasks(()), tasks=standing(store, run, state.plan.tasks))
            if state.plan
            else state
        )
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedStateError(
            f"The stored state of run {run.id} is damaged ({one_line(repr(error), 120)}). Its workspace is untouched. "
            "Put a backup of the database in place, or cancel the run and start another.",
            run,
        ) from error


def from_rows(run: Run, rows: dict[str, Any]) -> RunState:
    rows = _in_todays_format(rows)
    small = rows["position"]
    values = {
        name: adapter.validate_python(rows[name]) for name, adapter in _LARGE.items() if rows.get(name) is not None
    }
    return RunState(run, **values, **{name: adapter.validate_python(small) for name, adapter in _SMALL.items()})


def _in_todays_format(rows: dict[str, Any]) -> dict[str, Any]:
    """Format 0001 had another name for one field, and knew only how many tests its one check had run."""
    position = dict(rows["position"])
    position.setdefault("new_results", position.get("learnt", False))
    if tests := position.get("tests"):
        rows.setdefault("checks", {"check": {"original": {"runners": ["tests"], "passing": tests}}})
    return rows | {"position": position}


def changed_rows(state: RunState, stored: RunState | None = None) -> Mapping[str, Any]:
    """The rows in which `state` differs from what is `stored`, as JSON."""

    def changed(name: str) -> bool:
        return getattr(state, name) is not getattr(stored, name, None)

    def dumped(name: str, adapter: TypeAdapter[Any]) -> Any:
        return adapter.dump_python(getattr(state, name), mode="json")

    rows = {name: dumped(name, adapter) for name, adapter in _LARGE.items() if changed(name)}
    if any(map(changed, _SMALL)):
        rows["position"] = {key: item for part in _SMALL.items() for key, item in dumped(*part).items()}
    return rows


def workspace_of(store: Store, state: RunState) -> Workspace:
    goal = state.goal
    folder = Path(state.run.workspace)
    reports = [folder / check.report for check in goal.checks if check.report and "*" not in check.report]
    own_files = [goal.state_file, *reports] if goal.state_file else reports
    return Workspace(folder, run_folder(store.home, state.run.id), own_files, goal.protect)


def environment_of(state: RunState) -> dict[str, str]:
    """For the commands that are run in its workspace."""
    env = environment(state.path)
    return worktree_environment(env, state.branch, state.run.workspace) if state.branch else env


def worktree_of(
    store: Store, state: RunState, executor: Executor, stop: Callable[[], object] = lambda: None
) -> Worktree:
    assert state.branch
    outside = Git.at(state.branch.repository, environment(state.path), stop, executor.lock)
    return Worktree(state.branch, run_folder(store.home, state.run.id), outside, Git(executor, stop))


def agent_key(key: str) -> str:
    """Keeps an agent's state apart from the run's own."""
    return f"agent:{key}"


def first_state(goal: Goal, goal_file: Path | None, path: str, host: str, *, detached: bool = False) -> RunState:
    """Unless it is `detached`, the run belongs to this process from the start."""
    detached = detached or bool(goal.pool)
    run = Run(
        goal=plain(goal.goal),
        goal_file=str(goal_file) if goal_file else None,
        workspace=str(goal.workspace),
        project=str(goal.workspace),
        host=host,
        agent=masker_for(goal)(goal.agent.label),
        detached=detached,
        pid=None if detached else os.getpid(),
    )
    run = run.for_pool(goal.pool, origin=host) if goal.pool else run
    return RunState(run.with_caps({cap: getattr(goal.breaker, cap) for cap in CAPS}), goal, goal.agent, path)
