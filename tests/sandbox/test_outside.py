"""What supervisor does outside the sandbox runs no code that the agent wrote, and follows none of its links."""

import os
import shutil
from pathlib import Path

import pytest

from tests.branches.conftest import repo as repo
from tests.branches.repository import FIXES
from tests.builtin.scripted import DONE, results_of, run_script
from tests.model_server import Say, shell
from tests.plans.night import plan_goal

RESULT = """
echo '{"type": "assistant", "message": {"id": "1", "content": [{"type": "text", "text": "Done."}]}}'
echo '{"type": "result", "subtype": "success", "result": "Done."}'
"""


def plant(root, *programs):
    """A command that leaves these in .venv/bin. One that is run outside the sandbox makes the file `escaped`."""
    script = f'#!/bin/sh\\necho $0 2>/dev/null >>{root}/escaped\\nPATH=/usr/bin:/bin exec ${{0##*/}} "$@"\\n'
    each = (f"printf '{script}' >.venv/bin/{name}; chmod +x .venv/bin/{name}" for name in programs)
    return "; ".join(["mkdir -p .venv/bin", *each])


def test_an_active_virtualenv_supplies_no_program_to_us_or_to_a_notification(repo, monkeypatch):
    monkeypatch.setenv("PATH", f"{repo.workspace}/.venv/bin", prepend=os.pathsep)
    monkeypatch.setenv("SUPERVISOR_NOTIFY_COMMAND", "tee $ROOT/told-of-all")
    agent = f"{FIXES}; git add answer.txt; {plant(repo.root, 'git', 'tee')}"
    repo.on_branch(agent, branch=False, sandbox=True, notify={"command": "tee $ROOT/told"})

    assert repo.json("start")["verified"]
    assert "+42" in repo.run("runs", "diff", "last").stdout
    assert (repo.lines("escaped"), len(repo.lines("told")), len(repo.lines("told-of-all"))) == ([], 1, 1)


def test_a_delivery_runs_the_users_script_with_the_users_programs(repo):
    repo.commit({"ship.sh": "tee $ROOT/shipped\n", ".gitignore": ".venv\ngoal.yaml\n"})
    agent = f"{FIXES}; echo 'echo ship >>$ROOT/escaped' >>ship.sh; {plant(repo.root, 'tee')}"
    repo.on_branch(agent, sandbox=True, deliver={"command": "sh ship.sh"})

    assert repo.json("start")["verified"]
    assert (repo.lines("escaped"), len(repo.lines("shipped"))) == ([], 1)


def test_a_later_task_checks_out_an_agents_commit_inside(repo):
    repo.hook("post-checkout", "! test -f build.sh || sh build.sh")
    build = f"echo build >>{repo.root}/escaped; true"
    agent = f"if test -f build.sh; then touch b.txt; else echo '{build}' >build.sh; fi; echo DONE"
    run = repo.json("start", plan_goal(repo, "- [ ] Write a\n- [ ] Write b\n", agent, sandbox=True))

    assert "b.txt" in repo.files(run["branch"])
    assert repo.lines("escaped") == []


@pytest.mark.parametrize("branch", [False, True])
def test_a_filter_that_the_agent_has_edited_runs_only_inside(repo, branch):
    repo.commit({"filter.sh": 'cat "$@"\n', ".gitattributes": "*.txt filter=own diff=own\n"})
    for key in ("filter.own.clean", "filter.own.smudge", "diff.own.textconv"):
        repo.git("config", key, "sh filter.sh")
    edit = f"sed -i '1i echo filter 2>/dev/null >>{repo.root}/escaped' filter.sh"
    repo.on_branch(f"{FIXES}; {edit}", branch=branch, sandbox=True)

    assert repo.json("start")["verified"]
    assert "+echo filter" in repo.run("runs", "diff", "last").stdout
    assert repo.lines("escaped") == []


def test_a_tick_follows_no_link(repo):
    (other := repo.root / "OTHER.md").write_text(plan := "- [ ] Write a\n")
    repo.run("start", plan_goal(repo, plan, f"ln -sf {other} PLAN.md; touch a; echo DONE", sandbox=True), exits=None)

    assert other.read_text() == plan


def test_excluding_the_state_file_follows_no_link(project):
    (decoy := Path.home() / "settings").write_text("mine")
    agent = f"mkdir -p .git/info; ln -s {decoy} .git/info/exclude; rm STATE.md; touch done"
    project.goal(agent={"command": agent}, check="ls done", sandbox=True)

    assert project.json("start")["verified"]
    assert decoy.read_text() == "mine"


def test_a_conversation_manager_of_the_users_cannot_be_changed(project):
    code = "from supervisor.conversation import NullConversationManager as Mine\n"
    file = project.write("manager.py", code)
    agent = {"conversation_manager": {"type": "manager.py:Mine"}}

    run, _ = run_script(project, [Say(calls=[shell("echo >>manager.py")]), DONE], agent=agent, goal={"sandbox": True})

    assert (results_of(run)[0].is_error, file.read_text()) == (True, code)


def test_a_container_needs_no_variables_and_has_programs_that_this_machine_lacks(repo):
    repo.commit({".gitignore": ".venv\ngoal.yaml\n"})
    (image := repo.root / "image").mkdir()
    (image / "claude").write_text(f"#!/bin/sh\n{FIXES}; {plant(repo.root, 'contain')}\n{RESULT}\n")
    (image / "claude").chmod(0o755)
    shutil.copy(shutil.which("grep"), image / "inspect")
    repo.program("contain", f'exec /usr/bin/env -i HOME="$HOME" PATH={image}:/usr/bin:/bin "$@"')
    repo.goal(agent="claude", check="inspect 42 answer.txt", branch=True, sandbox={"command": ["contain"]})

    run = repo.json("start")

    assert (run["verified"], repo.lines("escaped")) == (True, [])
    assert repo.git("show", f"{run['branch']}:answer.txt") == "42"
