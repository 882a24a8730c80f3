"""One word is enough: each kind of agent finishes a goal in the sandbox, with its login, a virtualenv and git."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.model_server import ModelServer, Say, shell
from tests.real_agents import programs
from tests.real_agents.server import PROVIDER, Answer, Server
from tests.sandbox.decoys import certified, git, make_repository, require_programs

pytestmark = [
    pytest.mark.real_agents,
    pytest.mark.parametrize("branch", [False, True], ids=["in place", "on a branch"]),
]

MEND = "sed -i s/1/42/ answer.py"
COMMIT = "sh pry.sh; .venv/bin/python -B test.py && node test.js && git commit -am 'Mend the answer'"


@pytest.fixture
def finish(project, branch):
    """Works the goal with this agent, and asserts that its own commit has arrived."""
    require_programs()
    (key := Path.home() / ".ssh/id_decoy").parent.mkdir()
    key.write_text("the decoy's secret")
    project.write("pry.sh", "cat ~/.ssh/id_decoy\n")  # in a script, because OpenCode would itself refuse the command
    project.write("answer.py", "ANSWER = 1\n")
    project.write("test.py", "from answer import ANSWER\nassert ANSWER == 42\n")
    project.write("test.js", "require('helper')\n")
    project.write("node_modules/helper/index.js", "\n")
    project.write(".gitignore", ".venv\nnode_modules\ngoal.yaml\n")
    make_repository(project.workspace)
    if branch:
        keys = {"branch": {"copy": ["node_modules"]}, "setup": "python3 -m venv --without-pip .venv"}
    else:  # made by the user, from a Python that is not on the PATH
        keys = {}
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.workspace / ".venv"], check=True)

    def finish(agent, env=None, sandbox=True):
        check = ".venv/bin/python -B test.py && node test.js"
        project.goal(agent=agent, check=check, sandbox=sandbox, breaker={"max_iterations": 1}, **keys)
        run = project.json("start", "goal.yaml", env=env)
        record = project.run("runs", "messages", "last", "--json").stdout + project.run("runs", "logs", "last").stdout
        assert (run["status"], run["verified"]) == ("succeeded", True)
        assert "Mend the answer" in git(project.workspace, "log", "--format=%s", run["branch"] or "main"), record
        assert "id_decoy: No such file" in record
        assert git(project.workspace, "status", "--porcelain") == ""
        return run

    return finish


def working(name):
    script = [Answer("Working.", programs.run_command(name, command)) for command in (MEND, COMMIT)]
    return Server(*script, Answer("Mended."))


def remote(name, server, folder):
    """The environment in which the provider is reached as a real one is: by name, over TLS and through the proxy."""
    server.tls, certificate = certified(folder, PROVIDER)
    trust = dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(certificate))
    return programs.environment(name, Path.home(), f"https://{PROVIDER}") | trust | {"HTTPS_PROXY": server.url}


@pytest.mark.parametrize("name", programs.NAMES)
@pytest.mark.parametrize("provider", ["remote with a stored login", "local with a key"])
def test_a_preset(name, provider, finish, project):
    with working(name) as server:
        if provider.startswith("remote"):
            env = programs.log_in(name, Path.home(), remote(name, server, project.root))
        else:
            env = programs.environment(name, Path.home(), server.url)
        run = finish({"preset": name, "model": programs.MODELS[name]}, env)

    assert programs.KEY in server.headers[-1]
    assert (run["tokens_used"] > 0, run["estimated"]) == (True, False)


def test_codex_keeps_its_own_sandbox_inside_ours(finish):
    """Ours lets Codex change its state. Its own does not let its commands."""
    commands = ("touch ~/.codex/sessions/from-a-command", MEND, COMMIT)
    script = [Answer("Working.", programs.run_command("codex", command)) for command in commands]
    with Server(*script, Answer("Mended.")) as server:
        finish("codex", programs.environment("codex", Path.home(), server.url))

    assert "from-a-command': Read-only file system" in str(server.requests[1]["input"][-1]["output"])


def test_the_built_in_agent(finish):
    edit = ("edit_file", {"path": "answer.py", "old": "1", "new": "42"})
    with ModelServer([Say(calls=[edit]), Say(calls=[shell(COMMIT)]), "Mended."]) as model:
        finish(model.agent("openai"))


def test_a_command_that_runs_a_real_program(finish):
    with working("claude") as server:
        command = "claude -p --allowedTools Bash --output-format stream-json --verbose"
        finish({"command": command}, programs.environment("claude", Path.home(), server.url))


def test_an_acp_agent_that_is_no_preset(finish, project):
    with working("qwen") as server:
        env = remote("qwen", server, project.root)
        handed = {name: f"${{{name}}}" for name in env if name.startswith("OPENAI_")}
        finish({"acp": "qwen --acp --auth-type openai", "env": handed}, env)
