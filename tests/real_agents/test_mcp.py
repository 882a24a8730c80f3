"""Real Claude Code with `supervisor mcp`: as a person's assistant, and as a run's agent with the same settings."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from supervisor import Supervisor
from tests.real_agents import programs
from tests.real_agents.server import Answer, Server
from tests.support import PATIENCE, SUPERVISOR

pytestmark = pytest.mark.real_agents

# By default Claude Code begins without a server that is slow to start, as ours is on a busy machine.
WAITS_FOR_SERVERS = dict.fromkeys(["CLAUDE_CODE_MCP_STARTUP_WAIT_MS", "MCP_TIMEOUT"], str(PATIENCE * 1000))


def uses(tool, **arguments):
    return Answer("Calling.", (f"mcp__supervisor__{tool}", arguments))


def claude(project, env, *arguments):
    command = [programs.BIN / "claude", *arguments]
    subprocess.run(command, cwd=project.workspace, env=env, stdin=subprocess.DEVNULL, timeout=PATIENCE, check=True)


def set_up(project, server, *wrapper):
    """Add the server as the manual says, allow its tools, and return the environment."""
    home = Path(os.environ["HOME"])
    env = programs.environment("claude", home, server.url) | WAITS_FOR_SERVERS | {"SUPERVISOR_HOME": str(project.home)}
    claude(project, env, "mcp", "add", "--scope", "user", "supervisor", "--", *wrapper, SUPERVISOR, "mcp")
    (home / ".claude").mkdir(exist_ok=True)
    (home / ".claude/settings.json").write_text(json.dumps({"permissions": {"allow": ["mcp__supervisor"]}}))
    return env


def results(server):
    """What the model was sent of each tool call."""
    blocks = (block for message in server.requests[-1]["messages"] for block in message["content"])
    return [json.dumps(block) for block in blocks if isinstance(block, dict) and block["type"] == "tool_result"]


def test_it_hands_off_a_goal_and_answers_it(project):
    project.write(
        "agent.sh", "#!/bin/sh\ngrep -q azure $SUPERVISOR_PROMPT_FILE && touch blue || echo 'BLOCKED: Colour?'"
    )
    project.spawn("daemon")
    evening = [uses("start_run", goal="Paint it", agent="./agent.sh", check="test -e blue"), Answer("Handed off.")]
    morning = [uses("inbox"), uses("answer", run="last", message="azure"), Answer("Answered.")]
    with Server(*evening, *morning) as server, Supervisor() as supervisor:
        env = set_up(project, server)
        claude(project, env, "-p", "Hand the painting off")
        assert supervisor.wait("last", PATIENCE).trigger == "blocked"
        claude(project, env, "-p", "Tell the run that waits: azure")
        assert "Colour?" in results(server)[0]
        assert supervisor.wait("last", PATIENCE).verified


def test_as_a_runs_agent_it_cannot_accept_its_run(project):
    script = [uses("get_run", run="last"), uses("answer", run="last", accept=True), Answer("BLOCKED: May I stop?")]
    project.goal(agent="claude", check="false")
    with Server(*script) as server:
        env = set_up(project, server, "env", "-u", "SUPERVISOR_RUN_ID")
        run = project.json("start", env=env, exits=2)
    looked, answered = results(server)
    assert (run["id"] in looked, "inside a supervisor run" in answered, run["trigger"]) == (True, True, "blocked")
