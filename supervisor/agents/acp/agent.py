"""The agent that drives an ACP program."""

from collections.abc import Mapping

from supervisor.agents.presets import launch
from supervisor.agents.protocol import Iteration, Reply
from supervisor.errors import missing_program_error, require_extra
from supervisor.goal.agents import AcpSpec
from supervisor.goal.model import Goal
from supervisor.process.programs import missing_program


def check_setup(spec: AcpSpec, goal: Goal, env: Mapping[str, str]) -> None:
    require_extra("acp", "acp", "An ACP agent")
    path = env.get("PATH", "")
    if program := missing_program(spec.acp, goal.workspace, path):
        raise missing_program_error("agent", program, path)


def make_agent(spec: AcpSpec, goal: Goal) -> "AcpAgent":
    return AcpAgent(spec, needs_price=goal.breaker.cost_budget is not None)


class AcpAgent:
    def __init__(self, spec: AcpSpec, *, needs_price: bool) -> None:
        self._spec, self._needs_price = spec, needs_price

    def work(self, iteration: Iteration) -> Reply:
        from supervisor.agents.acp.client import AcpClient  # needs the extra

        def client_for(session: str | None) -> AcpClient:
            return AcpClient(self._spec, iteration, session)

        return launch.work(client_for, self._spec, iteration, needs_price=self._needs_price)

    def close(self) -> None:
        """Nothing lives between iterations."""
