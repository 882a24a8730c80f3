"""Trying the sandbox before a run depends on it."""

import tempfile

from supervisor.engine.executors import for_agent, passing_executor
from supervisor.environment import current_path, environment
from supervisor.errors import SupervisorError
from supervisor.goal.model import Goal
from supervisor.home import home


def sandbox_fault(goal: Goal | None = None) -> str | None:
    """Why the goal's sandbox cannot start here, with the remedy. With no goal, the same for any with a provider."""
    try:
        with tempfile.TemporaryDirectory(prefix="supervisor-") as folder:
            trial = {"goal": "Try", "agent": {"command": ":"}, "sandbox": {"network": "example.com"}}
            goal = goal or Goal.model_validate(trial | {"workspace": folder})
            with passing_executor(home(), goal, environment(current_path())) as executor:
                (executor if goal.agent.can.runs_here else for_agent(executor, goal.agent, goal)).require_sandbox()
    except (SupervisorError, OSError) as error:
        return str(error)
    return None
