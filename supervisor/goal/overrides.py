"""Keys that are given beside a goal file, or in place of one, as the options of `start` give them."""

from collections.abc import Mapping
from typing import Any

from supervisor.goal.document import parse
from supervisor.goal.section import squashed, value_of
from supervisor.goal.template import agent_yaml
from supervisor.goal.values import NOTHING, is_word

Overrides = Mapping[str, str | bool]


def overridden(keys: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """`keys`, which are not validated yet, with `overrides` in place of their own."""
    data, new = dict(keys), dict[str, Any](overrides)
    own_branch, agents = value_of(data, "branch"), value_of(data, "agents")
    if new.get("branch") is True and own_branch and not is_word(own_branch, NOTHING):
        del new["branch"]  # the file says more
    if isinstance(agent := new.get("agent"), str) and not (isinstance(agents, dict) and agent in agents):
        new["agent"] = value_of(parse(f"agent:{agent_yaml(agent.strip())}", "agent").value, "agent")
    replaced = {squashed(key) for key in new} | ({"goalfile"} if "goal" in new else set())
    return {key: value for key, value in data.items() if squashed(key) not in replaced} | new
