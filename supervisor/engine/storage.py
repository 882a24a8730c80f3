"""A run's state as JSON in the `state` table."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from supervisor.engine.secrets import masker_for
from supervisor.engine.state import IterationState, Loop, News, Phase, Planning, RunState, Standard, TreeIds
from supervisor.errors import DamagedStateError
from supervisor.goal.agents import AgentSpec
from supervisor.goal.model import Goal
from supervisor.judge.results import CheckHistory
from supervisor.judge.verdict import Swap
from supervisor.ledger.tally import Tally
from supervisor.model.branch import Branch
from supervisor.model.order import Order
from supervisor.model.run import Run
from supervisor.model.task import Assignment, Plan
from supervisor.model.text import one_line, plain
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
    "first_commit": TypeAdapter(str | None),
    "overrides": TypeAdapter(dict[str, str | bool]),
    "branch": TypeAdapter(Branch | None),
    "checks": TypeAdapter(dict[str, CheckHistory]),
    "plan": TypeAdapter(Plan | None),
    "assignment": TypeAdapter(Assignment | None),
    "planning": TypeAdapter(Planning | None),
    "order": TypeAdapter(Order | None),
    "news": TypeAdapter(News),
    "files_changed": TypeAdapter(tuple[str, ...]),
}
# These change together, and share the one row `position`.
_SMALL: dict[str, TypeAdapter[Any]] = {
    "phase": TypeAdapter(Phase),
    "loop": TypeAdapter(Loop),
    "iteration": TypeAdapter(IterationState),
    "trees": TypeAdapter(TreeIds),
    "standard": TypeAdapter(Standard),
    "swap": TypeAdapter(Swap | None),
}


def load(store: Store, run: Run) -> RunState:
    try:
        state = from_rows(run, load_states(store, run.id, [*_LARGE, "position"]))
        return replace(state, run=run.with_tasks(()), tasks=standing(store, run, state.plan)) if state.plan else state
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedStateError(
            f"The stored state of run {run.id} is damaged ({one_line(repr(error), 120)}). Its workspace is untouched. "
            "Put a backup of the database in place, or cancel the run and start another.",
            run,
        ) from error


def from_rows(run: Run, rows: dict[str, Any]) -> RunState:
    values = {
        name: adapter.validate_python(rows[name]) for name, adapter in _LARGE.items() if rows.get(name) is not None
    }
    small = {name: adapter.validate_python(rows["position"][name]) for name, adapter in _SMALL.items()}
    return RunState(run, **values, **small)


def changed_rows(state: RunState, stored: RunState | None = None) -> Mapping[str, Any]:
    """The rows in which `state` differs from what is `stored`, as JSON."""

    def changed(name: str) -> bool:
        return getattr(state, name) is not getattr(stored, name, None)

    def dumped(name: str, adapter: TypeAdapter[Any]) -> Any:
        return adapter.dump_python(getattr(state, name), mode="json")

    rows = {name: dumped(name, adapter) for name, adapter in _LARGE.items() if changed(name)}
    if any(map(changed, _SMALL)):
        rows["position"] = {name: dumped(name, adapter) for name, adapter in _SMALL.items()}
    return rows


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
    return RunState(run.with_caps(goal.caps), goal, goal.agent, path)
