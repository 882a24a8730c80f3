"""The commented goal file that `supervisor init` writes."""

import json
import re
import shutil

from supervisor.errors import SupervisorError
from supervisor.goal.agents import PRESETS
from supervisor.goal.mistakes import closest

_REPORT = ".pytest_cache/junit.xml"  # pytest keeps that folder out of git by itself
_TEMPLATE = """\
# Try it with `supervisor start goal.yaml --dry-run`. Paths are relative to this file.

# What the agent is to achieve. For a long one, write goal_file: PROMPT.md instead.
goal: {goal}
{plan}
# claude, codex, gemini, opencode, {{command: ./my-agent.sh}} or {{model: anthropic:NAME}}
agent:{agent}

# A shell command that exits 0 when the goal is met.
{check}

{until}{branch}# If the agent passes only by weakening the tests, put them back and go on. `escalate` stops at once.
on_tampering: revert

# Keep the agent and the check to this folder, and away from your keys and the network.
# To allow more: {{network: [packages.example.com], read: [~/data], write: [~/.cache/pip], env: [DATABASE_URL]}}
{sandbox}

# Caps for one night. At a cap the run stops and asks, and can be resumed. null turns one off.
breaker:
  max_iterations: 30
  time_budget: 8h
  {cost}
  token_budget: 50M   # all input, cached or not, and output

# Where to hear of a success or an escalation: Apprise URLs, or {{command: ...}}.
# notify: ["ntfy://${{NTFY_TOPIC}}"]
"""
_BRANCH = """\
# Work in a worktree, from your last commit, and end as commits on a branch. false: work in this very folder.
branch: true
# deliver: pull-request

# A worktree lacks all that git ignores. This builds what the check needs of that.
{setup}

"""
_UNTIL = """\
# check: done as soon as the check passes. For mending what fails now.
# agent: done when the agent says DONE and the check, if any, passes. For building something new.
until: {}

"""
_PLAN = """
# Each of its tasks is worked and checked by itself, and lands as one commit. The goal above is context for them all.
plan: {}
# parallel: 3
"""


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
        "sandbox: {network: all}   # for the setup. Better: list the hosts that it needs" if setup else "sandbox: true"
    )
    return _TEMPLATE.format(
        goal=_scalar(goal),
        agent=agent_yaml(agent.strip()),
        check=_check_yaml(check) if check else "# check: make test",
        cost="cost_budget: 25     # US dollars"
        if priced
        else "# cost_budget: 25   # US dollars. Needs `prices`, or a command's `costUsd`",
        sandbox=confined if sandbox else "# sandbox: true   # `supervisor doctor` says what it needs here",
        branch=_BRANCH.format(setup=f"setup: {_scalar(setup)}" if setup else "# setup: make install") if branch else "",
        until="" if plan else _UNTIL.format("check" if check else "agent"),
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
