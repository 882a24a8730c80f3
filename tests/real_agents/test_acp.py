"""Real ACP agents against the scripted server. Run by `make test-agents`."""

import json
import os
from pathlib import Path

import pytest

from tests.real_agents import programs
from tests.real_agents.server import SILENCE, Answer, Refusal, Server
from tests.support import wait_for

COMMANDS = {
    "qwen": "qwen --acp --auth-type openai",
    "opencode": "opencode acp",
    "gemini": "gemini --acp -m gemini-2.5-pro",
}

pytestmark = [pytest.mark.real_agents, pytest.mark.parametrize("name", COMMANDS)]


def prepare(project, name, server, **keys):
    project.goal(agent={"acp": COMMANDS[name], "session": "resume"}, check="ls first.txt second.txt", **keys)
    return programs.environment(name, Path(os.environ["HOME"]), server.url)


def test_two_iterations_in_one_session(name, project):
    script = [
        Answer("Writing.", programs.write_file(name, project.workspace / "first.txt", "one"), 9000),
        Answer("Wrote one.", None, 9000),
        Answer("Running.", programs.run_command(name, "cat first.txt | tee second.txt"), 9000),
        Answer("Wrote the other.", None, 9000),
    ]
    with Server(*script) as server:
        run = project.json("start", "goal.yaml", env=prepare(project, name, server))

    assert (run["status"], run["iterations"], run["result"]) == ("succeeded", 2, "Wrote the other.")
    assert "Writing." in json.dumps(server.requests[2])
    parts = [part for message in project.json("runs", "messages", "last") for part in message["parts"]]
    assert sorted(part["type"] for part in parts) == ["text"] * 6 + ["tool_call"] * 2 + ["tool_result"] * 2
    served = sum(answer.fresh + answer.cached + answer.output for answer in script)
    assert run["estimated"]
    assert run["tokens_used"] == pytest.approx(served, rel=0.25)


def test_the_guard_acts_in_mid_turn(name, project):
    steps = [Answer("Again.", programs.run_command(name, f"echo {word}")) for word in ["ping", "pong"] * 30]
    with Server(*steps, SILENCE) as server:
        project.run("start", "goal.yaml", env=prepare(project, name, server, breaker={"max_iterations": 1}), exits=2)

    assert "same result" in json.dumps(project.json("runs", "ledger", "last"))
    assert len(server.requests) < 30


def test_the_model_gets_the_briefing_unchanged(name, project):
    goal = "Mend @cache.py in lodash@4, and tell me@example.org."
    with Server(Answer("Read it.")) as server:
        env = prepare(project, name, server, goal=goal, breaker={"max_iterations": 1})
        project.write("cache.py", "words_of_the_file")
        project.run("start", "goal.yaml", env=env, exits=2)

    assert goal in json.dumps(server.requests[0])
    assert "words_of_the_file" not in json.dumps(server.requests[0])


def test_a_cancel_in_mid_request(name, project):
    with Server(SILENCE) as server:
        process = project.spawn("start", "goal.yaml", env=prepare(project, name, server))
        wait_for(lambda: server.requests)
        project.run("runs", "cancel", "last")
        process.wait()

    assert project.json("runs", "show", "last")["status"] == "cancelled"


def test_a_refused_login_escalates(name, project):
    with Server(Refusal(401, "The API key is not valid", "authentication_error")) as server:
        run = project.json("start", "goal.yaml", env=prepare(project, name, server), exits=2)

    assert (run["trigger"], run["iterations"]) == ("environment", 0)
    assert "To log in" in project.json("inbox")[0]["reason"]
