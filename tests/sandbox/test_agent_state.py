"""What an agent finds in its state folder: the user's settings and login, and nothing of their other projects."""

import json
import os
from pathlib import Path

import pytest

from supervisor.model.run import Status
from supervisor.process.sandbox.logins import Login
from tests.harness import escalation_of, work
from tests.presets.bench import RECORDINGS

# Its settings, its login, and a place of its transcripts.
STATE = {
    "claude": (".claude/settings.json", ".claude/.credentials.json", ".claude/projects/other/1.jsonl"),
    "codex": (".codex/config.toml", ".codex/auth.json", ".codex/state_5.sqlite"),
    "gemini": (".gemini/settings.json", ".gemini/oauth_creds.json", ".gemini/tmp/other/logs.json"),
    "opencode": (".config/opencode/opencode.json", ".local/share/opencode/auth.json", ".local/share/opencode/a.db"),
    "qwen": (".qwen/settings.json", ".qwen/oauth_creds.json", ".qwen/projects/other/1.jsonl"),
}


def at_home(name, text="", link=None):
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(link) if link else path.write_text(text)
    return path


def seen_by(project, name, script, check="test -f seen", sandbox=True):
    project.write(name, f"#!/bin/sh\n({script}) >>seen\n")
    project.goal(agent={"command": f"./{name}"}, check=check, sandbox=sandbox)
    assert work(project).status is Status.SUCCEEDED
    return (project.workspace / "seen").read_text()


@pytest.mark.parametrize("name", STATE)
def test_linked_settings_apply_a_renewed_login_is_kept_and_transcripts_are_out_of_reach(project, name):
    settings, login, transcript = STATE[name]
    own = at_home("dotfiles/agent", "settings\n")
    at_home(settings, link=os.path.relpath(own, (Path.home() / settings).parent))
    at_home(login, "login\n")
    for hidden in (transcript, "dotfiles/secrets"):
        at_home(hidden, "hidden\n")
    look = f"cd; cat {settings} {login} {transcript} dotfiles/secrets"
    change = f"echo mine >{settings}; rm {settings}; echo renewed >{login}.new; mv {login}.new {login}"

    assert seen_by(project, name, f"{look}; {change}") == "settings\nlogin\n"
    assert [(Path.home() / file).read_text() for file in (settings, login)] == ["settings\n", "renewed\n"]


def test_the_scripts_of_hooks_are_there_and_the_files_that_they_guard_are_not(project):
    commands = ["bash ~/dotfiles/guard.sh ~/.ssh/key", '"$HOME/bin/guard"', "source ~/.secrets.sh", "~/project-link"]
    settings = {"hooks": [{"command": command} for command in commands], "deny": ["Read(~/.ssh/key)"]}
    at_home(".claude/settings.json", json.dumps(settings))
    at_home(".claude/hooks/linked", link="../../dotfiles/linked")
    at_home(".claude/skills/all", link=Path.home())
    at_home("project-link", link=project.workspace / "planted")
    (project.workspace / "planted").symlink_to(Path.home() / ".ssh/key")
    for name in ("dotfiles/guard.sh", "bin/guard", "dotfiles/linked", ".ssh/key", ".secrets.sh"):
        at_home(name, f"{name}\n")
    look = "cd; cat dotfiles/guard.sh bin/guard .claude/hooks/linked .ssh/key .secrets.sh project-link"

    assert seen_by(project, "claude", look).split() == ["dotfiles/guard.sh", "bin/guard", "dotfiles/linked"]


def test_a_state_folder_that_is_itself_a_link_lasts_through_the_run_and_is_the_agents_alone(project):
    at_home("dotfiles/claude/settings.json", "settings\n")
    at_home("dotfiles/claude/history.jsonl", "hidden\n")
    at_home(".claude", link="dotfiles/claude")
    at_home(".claude.json", json.dumps({"projects": {"/other": {"history": ["hidden"], "allowedTools": ["kept"]}}}))
    script = "cd ~/.claude; cat settings.json history.jsonl ../.claude.json note; echo noted >note"

    seen = seen_by(project, "claude", script, check="grep noted seen && ! cat ~/.claude/note")

    assert (seen.count("settings"), seen.count("kept"), "hidden" in seen) == (2, 2, False)


def test_a_state_folder_that_the_goal_lists_is_shared(project):
    at_home(".claude/history.jsonl", "earlier\n")

    seen = seen_by(project, "claude", "cd ~/.claude; cat history.jsonl; touch new", sandbox={"write": "~/.claude"})

    assert (seen, (Path.home() / ".claude/new").exists()) == ("earlier\n", True)


def token(refresh):
    return json.dumps({"refreshToken": refresh})


@pytest.mark.parametrize(
    ("outside", "inside", "kept"),
    [
        (token("old"), token("new"), token("new")),
        (token("new"), token("old"), token("new")),
        (token("new"), token(""), token("new")),
        (token("old"), token(""), token("old")),
        (token("old"), "", token("old")),
    ],
)
def test_a_renewal_on_either_side_is_kept_and_a_loss_inside_is_not(tmp_path, outside, inside, kept):
    original, copy = at_home("login", token("old")), tmp_path / "login"
    login = Login(original, copy)
    login.sync()
    original.write_text(outside)
    copy.write_text(inside)
    login.sync()

    assert original.read_text() == kept
    assert copy.read_text() == (kept if outside == token("new") else inside)
    login.close()
    assert (original.read_text(), copy.exists()) == (kept, False)


def test_geminis_key_in_a_hidden_env_file_is_named(project, monkeypatch):
    project.write("../bin/gemini", f"#!/bin/sh\ntouch done; cat <<'END'\n{recorded('gemini')}END\n")
    monkeypatch.setenv("PATH", f"{project.root / 'bin'}:{os.environ['PATH']}")
    file = at_home(".env", "export GEMINI_API_KEY=a-decoy-of-a-key\n")
    project.goal(agent="gemini", check="ls done", sandbox=True)

    assert f"key is in {file}" in project.run("doctor", "goal.yaml", exits=1).stdout
    assert f"key is in {file}" in escalation_of(work(project)).reason
    file.rename(at_home(".gemini/.env"))
    assert work(project).status is Status.SUCCEEDED


def recorded(name):
    return (RECORDINGS / name / "success.jsonl").read_text()
