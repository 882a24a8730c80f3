"""The agent that launches a program once an iteration."""

import shutil
from collections.abc import Mapping
from functools import partial

from supervisor.agents.prices import cost_of
from supervisor.agents.programs.claude import Claude
from supervisor.agents.programs.codex import Codex
from supervisor.agents.programs.gemini import Gemini
from supervisor.agents.programs.launch import Launch, no_price
from supervisor.agents.programs.opencode import OpenCode
from supervisor.agents.programs.program import Preset, Program
from supervisor.agents.protocol import Ending, Iteration, Reply
from supervisor.errors import SetupError, SupervisorError, require_extra
from supervisor.goal.agents import AcpSpec, PresetSpec, ProgramSpec
from supervisor.goal.model import Goal
from supervisor.process.programs import require_program

PRESETS: dict[str, type[Preset]] = {"claude": Claude, "codex": Codex, "gemini": Gemini, "opencode": OpenCode}
"""By the name of the program."""


class ProgramAgent:
    def __init__(self, spec: ProgramSpec, goal: Goal) -> None:
        self._spec = spec
        self._goal = goal

    def work(self, iteration: Iteration) -> Reply:
        """Launch the program in its saved session, if it has one, and again in a fresh one if that is of no use."""
        spec = self._spec.model_copy(update={"session": "fresh"}) if iteration.read_only else self._spec
        if isinstance(spec, PresetSpec) and (missing := _not_installed(spec, self._goal, iteration.executor.env)):
            return Reply(Ending.ENVIRONMENT, reason=missing)
        launch = partial(Launch, spec=spec, iteration=iteration, needs_price=self._goal.breaker.cost_budget is not None)
        if spec.session_key and (saved := iteration.load(spec.session_key)):
            resumed = launch(_program(spec, iteration, saved["id"]), saved=saved)
            reply = resumed.run()
            if not resumed.blames_session(reply):
                return reply
            iteration.log.warning("fresh session", reason=reply.reason)
            iteration.save({spec.session_key: None})
            if iteration.halted():
                return Reply(Ending.HALTED)
        return launch(_program(spec, iteration, None), saved=None).run()

    def close(self) -> None:
        """Nothing lives between iterations."""


make_agent = ProgramAgent


def check_setup(spec: ProgramSpec, goal: Goal, env: Mapping[str, str]) -> None:
    """Raise if the program is missing, or if the goal's cost budget could not be kept.

    A login can live in many places, so only a launch can tell whether there is one.
    """
    if isinstance(spec, AcpSpec):
        require_extra("acp", "acp", "An ACP agent")
        require_program("agent", spec.acp, goal.workspace, env)
        return
    if missing := _not_installed(spec, goal, env):
        raise SetupError(missing)
    preset = PRESETS[spec.preset]
    if goal.breaker.cost_budget is None or preset.reports_cost or spec.model in (None, *preset.aliases):
        return
    if spec.model and cost_of(spec.model, input=0, output=0, prices=spec.prices) is None:
        raise SupervisorError(no_price(preset.title, spec.model))


def _program(spec: ProgramSpec, iteration: Iteration, session: str | None) -> Program:
    if isinstance(spec, PresetSpec):
        return PRESETS[spec.preset](spec, iteration, session)
    from supervisor.agents.programs.acp import AcpClient  # needs the extra

    return AcpClient(spec, iteration, session)


def _not_installed(spec: PresetSpec, goal: Goal, env: Mapping[str, str]) -> str | None:
    preset, path = PRESETS[spec.preset], env.get("PATH", "")
    if goal.is_wrapped or shutil.which(spec.preset, path=path):
        return None
    return (
        f"{preset.title} is not installed: there is no `{spec.preset}` on the PATH ({path}). "
        f"To install it: npm install -g {preset.package}"
    )
