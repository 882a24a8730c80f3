"""The commented goal file that `supervisor init` writes."""

import json
import re
import shutil

from supervisor.errors import SupervisorError
from supervisor.goal.agents import PRESETS
from supervisor.goal.mistakes import closest

_REPORT = ".pytest_cache/junit.xml"  # pytest keeps that folder out of git by itself
_TEMPLATE = """\
# Try it with `supervisor start --dry-run`. Paths are relative to this file.
goal: {goal}
{plan}
# claude, codex, gemini, opencode, {{command: ./my-agent.sh}} or {{model: anthropic:NAME}}
agent:{agent}
{check}
# reviewer: codex       # rules on what your tests do not prove. By default, the agent above
on_tampering: revert    # put weakened tests back, and go on

{branch}{sandbox}

breaker:                # at a cap the run stops and asks, and can be resumed
  max_iterations: 30
  time_budget: 8h
  {cost}
  token_budget: 50M
# notify: ["ntfy://${{NTFY_TOPIC}}"]
"""
_BRANCH = """\
{setup}
branch: true            # leave this checkout alone, and end as commits
# deliver: pull-request
"""
_NO_SETUP = "# setup: make install   # to build what git ignores and the check needs"
_PLAN = "plan: {}\n# parallel: 3\n"


def goal_template(
    goal: str,
    agent: str,
    check: str | None,
    *,
    priced: bool = True,
    sandbox: bool = False,
    branch: bool = False,
    setup: str | None = None,
    plan: str | None = None,
) -> str:
    confined = (
        "sandbox:                # keep the agent from your keys, other folders and the network\n"
        "  setup_network: all    # for the setup alone. Better: list the hosts that it needs"
        if setup
        else "sandbox: true           # keep the agent from your keys, other folders and the network"
    )
    return _TEMPLATE.format(
        goal=_scalar(goal),
        agent=agent_yaml(agent.strip()),
        check=_check_yaml(check) if check else "# check: make test",
        cost="cost_budget: 25       # US dollars"
        if priced
        else "# cost_budget: 25     # US dollars. Needs `prices`, or a command's `costUsd`",
        sandbox=confined if sandbox else "# sandbox: true         # `supervisor doctor` says what it needs here",
        branch=_BRANCH.format(setup=f"setup: {_scalar(setup)}" if setup else _NO_SETUP) if branch else "",
        plan=_PLAN.format(_scalar(plan)) if plan else "",
    )


def _check_yaml(check: str) -> str:
    """With a report, which names every test, where we know how to ask the runner for one."""
    if re.fullmatch(r"[\w./ -]*\bpytest( -q)?", check):
        return f"check:\n  run: {_scalar(f'{check} --junitxml={_REPORT}')}\n  report: {_REPORT}"
    return f"check: {_scalar(check)}"


def agent_yaml(agent: str) -> str:
    """The value of `agent:` for a preset, a model's name, an inline mapping or a command."""
    if agent.lower() in PRESETS or re.fullmatch(r"\{\s*\"?\w+\"?:.*\}", agent):
        return f" {agent}"
    if re.fullmatch(r"default|[\w-]+:\S+", agent):
        return f"\n  model: {_scalar(agent)}"
    if agent.isalpha() and not shutil.which(agent) and (preset := closest(agent, PRESETS)):
        raise SupervisorError(f"There is no preset or program `{agent}`. Did you mean `{preset}`?")
    return f"\n  command: {_scalar(agent)}"


def _scalar(text: str) -> str:
    """`text` as YAML that any reader takes for that text, with quotes only where it needs them."""
    harmless = re.fullmatch(r"(?:[^\W\d]|\.?/|\.[a-z]+/)(?:[\w ./,=*&|()'+-]|:(?! ))*[\w./)*']", text)
    if harmless and text.lower() not in ("null", "true", "false", "yes", "no", "on", "off"):
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in quoted)
