"""Trying the sandbox before a run depends on it."""

import re
import tempfile
from contextlib import suppress
from pathlib import Path

from supervisor.engine.executors import for_agent, passing_executor
from supervisor.errors import SupervisorError
from supervisor.goal.model import Goal
from supervisor.model.home import home
from supervisor.process.confinement import Access
from supervisor.process.environment import current_path, environment
from supervisor.process.sandbox.bubblewrap import UNIT_OBSTACLES

_SYSTEM_UNIT = Path("/etc/systemd/system/loop-supervisor.service")


def sandbox_fault(goal: Goal | None = None) -> str | None:
    """Why the goal's sandbox cannot start here, with the remedy. With no goal, the same for any with a provider."""
    try:
        with tempfile.TemporaryDirectory(prefix="supervisor-") as folder:
            trial = {"goal": "Try", "agent": {"command": ":"}, "sandbox": {"network": "example.com"}}
            goal = goal or Goal.model_validate(trial | {"workspace": folder})
            with passing_executor(home(), goal, environment(current_path())) as executor:
                (executor if goal.agent.can.runs_here else for_agent(executor, goal.agent, goal)).require_sandbox()
                if goal.sandbox and goal.sandbox.setup_network:
                    executor.granted(Access(hosts=goal.sandbox.setup_network)).require_sandbox()
    except (SupervisorError, OSError) as error:
        return str(error)
    return None


def unit_fault(unit: Path = _SYSTEM_UNIT) -> str | None:
    """Why a daemon under this systemd unit could start no sandbox, which a trial from a shell does not show."""
    settings: dict[str, str] = {}
    for file in (unit, *sorted(unit.parent.glob(f"{unit.name}.d/*.conf"))):
        with suppress(OSError):
            settings |= re.findall(r"(?m)^\s*(\w+) *= *(\S*)", file.read_text(errors="replace"))
    if obstacles := [key for key in UNIT_OBSTACLES if settings.get(key, "").lower() in ("yes", "true", "on", "1")]:
        remedy = ", ".join(f"{key}=no" for key in obstacles)
        return f"Under {unit}, the daemon cannot start it. With `systemctl edit`, add under [Service]: {remedy}"
    return None
