"""From an agent's description in the goal to the agent. Each kind is imported only when it is used."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from supervisor.agents import command
from supervisor.agents.protocol import Agent
from supervisor.goal.agents import AgentSpec, CommandSpec, PresetSpec
from supervisor.goal.model import Goal
from supervisor.goal.variables import expand_all

if TYPE_CHECKING:
    from supervisor.agents.builtin.model import Connect


def make_agent(spec: AgentSpec, goal: Goal, connect: "Connect | None" = None) -> Agent:
    if isinstance(spec, CommandSpec):
        return command.CommandAgent(spec)
    if isinstance(spec, PresetSpec):
        from supervisor.agents.presets.agent import PresetAgent

        return PresetAgent(spec, goal)
    from supervisor.agents.builtin.agent import BuiltinAgent

    return BuiltinAgent(spec, goal, connect)


def check_setup(spec: AgentSpec, goal: Goal, env: Mapping[str, str]) -> None:
    """Raise, quickly and without paying anyone, if the agent cannot work in `env`."""
    env = {**env, **expand_all(spec.env, env)}
    if isinstance(spec, CommandSpec):
        command.check_setup(spec, goal, env)
    elif isinstance(spec, PresetSpec):
        from supervisor.agents.presets import agent as presets

        presets.check_setup(spec, goal, env)
    else:
        from supervisor.agents.builtin import agent as builtin

        builtin.check_setup(spec, goal, env)
