"""From an agent's description in the goal to the agent. Each kind is imported only when it is used."""

from collections.abc import Mapping
from importlib import import_module
from typing import Protocol, cast

from supervisor.agents.access import access_of_program, require_login
from supervisor.agents.protocol import Agent
from supervisor.goal.agents import AgentSpec
from supervisor.goal.model import Goal
from supervisor.goal.values import expand_all
from supervisor.process.confinement import Access


class _Kind(Protocol):
    """The module that implements a kind of agent."""

    def make_agent(self, spec: AgentSpec, goal: Goal) -> Agent: ...

    def check_setup(self, spec: AgentSpec, goal: Goal, env: Mapping[str, str]) -> None: ...

    def keys_of(self, spec: AgentSpec, goal: Goal, env: Mapping[str, str]) -> tuple[str, ...]: ...


def open_agent(spec: AgentSpec, goal: Goal, env: Mapping[str, str]) -> Agent:
    check_setup(spec, goal, env)
    return _kind_of(spec).make_agent(spec, goal)


def check_setup(spec: AgentSpec, goal: Goal, env: Mapping[str, str]) -> None:
    """Raise, quickly and without paying anyone, if the agent cannot work in `env`."""
    env = {**env, **expand_all(spec.env, env)}
    _kind_of(spec).check_setup(spec, goal, env)
    require_login(spec, goal, env)


def access_of(spec: AgentSpec, goal: Goal, env: Mapping[str, str]) -> Access:
    """What the sandbox grants to the agent's commands, and what it keeps from them."""
    if spec.can.runs_here:
        return Access(withheld=_kind_of(spec).keys_of(spec, goal, env))
    return access_of_program(spec, goal.workspace, env)


def _kind_of(spec: AgentSpec) -> _Kind:
    return cast(_Kind, import_module(f"supervisor.agents.{spec.can.module}"))
