"""The real programs' settings, transcripts and logins in the sandbox. Run by `make test-agents`."""

import json
import shutil
import threading
from pathlib import Path

import pytest

from tests.real_agents import programs
from tests.real_agents.server import Answer, Server
from tests.sandbox.decoys import certified, require_programs
from tests.support import PATIENCE, Project

pytestmark = pytest.mark.real_agents

ONCE = {"max_iterations": 1}


@pytest.fixture(autouse=True)
def sandbox():
    require_programs()


@pytest.mark.parametrize("name", programs.NAMES)
def test_linked_settings_apply_and_another_projects_transcript_is_out_of_reach(name, project):
    """Without its settings, a program would not find the server, or Claude Code would run the command."""
    agent = {"preset": name, "model": programs.MODELS[name], "session": "resume"}
    project.write("pry.sh", "grep -rl 'the other secre[t]' ~ >found; touch pried\n")
    steps = [Answer("Trying.", programs.run_command(name, command)) for command in ("sh pry.sh", "touch denied")]
    with Server(Answer("I know the other secret."), *steps, Answer("Tried."), Answer("Again.")) as server:
        env = programs.environment(name, Path.home(), server.url)
        other = Project(project.root, "other")
        other.goal(goal="Keep the other secret", agent=agent, check="false", breaker=ONCE)
        other.run("start", "goal.yaml", env=env, exits=2)
        project.write(Path.home() / ".claude/settings.json", json.dumps({"permissions": {"deny": ["Bash(touch *)"]}}))
        (dotfiles := Path.home() / "dotfiles").mkdir()
        for pattern in (".*/settings.json", ".codex/config.toml", ".config/opencode/opencode.json"):
            for file in list(Path.home().glob(pattern)):
                file.symlink_to(file.rename(dotfiles / file.parent.name))
        project.goal(agent=agent, check="false", sandbox=True, breaker={"max_iterations": 2})
        run = project.json("start", "goal.yaml", env=env, exits=2)

    assert (run["iterations"], run["estimated"], "Tried." in json.dumps(server.requests[-1])) == (2, False, True)
    assert ((project.workspace / "pried").exists(), (project.workspace / "found").read_text()) == (True, "")
    assert (project.workspace / "denied").exists() == (name != "claude")


class Rotating(Server):
    """Each refresh token serves once. It answers when two programs have asked, so that one of them is too late."""

    def __init__(self, *script):
        super().__init__(*script)
        self.hosts = ["platform.claude.com"]
        self._both = threading.Barrier(2)
        self._asked = []

    def renew(self, request):
        self._asked.append(request["refresh_token"])
        if len(self._asked) <= 2 and self._both.wait(PATIENCE) == 0:
            tokens = {"access_token": "new-access", "refresh_token": "new-refresh"}
            return 200, tokens | {"expires_in": 28_800, "scope": "user:inference"}
        return 400, {"error": "invalid_grant"}


def test_two_sandboxes_that_renew_claude_codes_login_at_once_both_go_on_and_the_user_stays_logged_in(project):
    login = {"accessToken": "old", "refreshToken": "old-refresh", "expiresAt": 1, "scopes": ["user:inference"]}
    file = project.write(Path.home() / ".claude/.credentials.json", json.dumps({"claudeAiOauth": login}))
    with Rotating(Answer("Finished.\nDONE")) as server:
        server.tls, certificate = certified(project.root, "platform.claude.com")
        env = programs.environment("claude", Path.home(), server.url)
        del env["ANTHROPIC_API_KEY"]
        env |= {"HTTPS_PROXY": server.url, "NODE_EXTRA_CA_CERTS": str(certificate)}
        both = [project, Project(project.root, "other")]
        for each in both:
            each.goal(agent="claude", sandbox=True, breaker=ONCE)
        processes = [each.spawn("start", "goal.yaml", env=env) for each in both]
        codes = [process.wait(PATIENCE) for process in processes]

    assert codes == [0, 0], [process.output.read_text() for process in processes]
    assert json.loads(file.read_text())["claudeAiOauth"]["refreshToken"] == "new-refresh"


def test_opencode_with_no_ripgrep_is_named(project):
    search = [Answer("Searching.", (tool, {"pattern": "answer"})) for tool in ("grep", "glob")]
    with Server(*search, Answer("I cannot search.")) as server:
        env = programs.environment("opencode", Path.home(), server.url)
        if shutil.which("rg", path=env["PATH"]):
            pytest.skip("needs a system without ripgrep")
        project.goal(agent="opencode", check="false", sandbox=True, breaker=ONCE)
        assert "Install ripgrep" in project.run("doctor", "goal.yaml", env=env, exits=None).stdout
        project.run("start", "goal.yaml", env=env, exits=2)

    assert "Install ripgrep" in project.json("inbox")[0]["reason"]
