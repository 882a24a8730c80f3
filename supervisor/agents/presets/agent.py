"""The agent that drives a preset."""

import shutil
from collections.abc import Mapping

from supervisor.agents.presets import launch
from supervisor.agents.presets.claude import Claude
from supervisor.agents.presets.codex import Codex
from supervisor.agents.presets.diagnosis import no_price
from supervisor.agents.presets.gemini import Gemini
from supervisor.agents.presets.opencode import OpenCode
from supervisor.agents.presets.preset import LaunchContext, Preset
from supervisor.agents.prices import cost_of
from supervisor.agents.protocol import Ending, Iteration, Reply
from supervisor.errors import SetupError, SupervisorError
from supervisor.goal.agents import PresetSpec
from supervisor.goal.model import Goal

PRESETS: dict[str, type[Preset]] = {"claude": Claude, "codex": Codex, "gemini": Gemini, "opencode": OpenCode}
"""By the name of the program."""


class PresetAgent:
    def __init__(self, spec: PresetSpec, goal: Goal | None = None) -> None:
        self._spec = spec
        self._goal = goal
        self._needs_price = goal is not None and goal.breaker.cost_budget is not None

    def work(self, iteration: Iteration) -> Reply:
        spec, executor = self._spec, iteration.executor
        if missing := _missing_program(spec, self._goal, executor.env):
            return Reply(Ending.ENVIRONMENT, reason=missing)

        def preset_for(session: str | None) -> Preset:
            writable = executor.sandbox.writable(executor.access) if executor.sandbox else []
            briefing, scratch = iteration.briefing.text, iteration.scratch
            context = LaunchContext(
                spec,
                executor.cwd,
                executor.env,
                session,
                iteration.now,
                briefing,
                scratch,
                writable,
                iteration.read_only,
            )
            return PRESETS[spec.preset](context)

        return launch.work(preset_for, spec, iteration, needs_price=self._needs_price)

    def close(self) -> None:
        """Nothing lives between iterations."""


def make_agent(spec: PresetSpec, goal: Goal) -> PresetAgent:
    return PresetAgent(spec, goal)


def check_setup(spec: PresetSpec, goal: Goal, env: Mapping[str, str]) -> None:
    """Raise if the program is missing, or if the goal's cost budget could not be kept.

    A login can live in many places, so only a launch can tell whether there is one.
    """
    if missing := _missing_program(spec, goal, env):
        raise SetupError(missing)
    preset = PRESETS[spec.preset]
    if goal.breaker.cost_budget is None or preset.reports_cost or spec.model in (None, *preset.aliases):
        return
    if spec.model and cost_of(spec.model, input=0, output=0, prices=spec.prices) is None:
        raise SupervisorError(no_price(preset.title, spec.model))


def _missing_program(spec: PresetSpec, goal: Goal | None, env: Mapping[str, str]) -> str | None:
    preset, path = PRESETS[spec.preset], env.get("PATH", "")
    if (goal and goal.is_wrapped) or shutil.which(spec.preset, path=path):
        return None
    return (
        f"{preset.title} is not installed: there is no `{spec.preset}` on the PATH ({path}). "
        f"To install it: npm install -g {preset.package}"
    )
