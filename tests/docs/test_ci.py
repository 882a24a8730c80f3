"""The workflow in deploy/, with the goal file of docs/ci.md, run step by step as GitHub's runner would."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from ruamel.yaml import YAML

from supervisor.api.doctor import sandbox_fault
from tests.branches.repository import CHECK, FIXES, Repository, git
from tests.forge.stand_in import URL, stand_in_for_gh
from tests.support import NO_SHORTCUTS, PATIENCE, ROOT, SUPERVISOR, needs_program

WORKFLOW = YAML(typ="safe").load(ROOT / "deploy/github/supervisor.yml")
GOAL = YAML(typ="safe").load(re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text())[1])


@pytest.fixture
def repo(tmp_path, migrated_home, monkeypatch):
    if not NO_SHORTCUTS and sandbox_fault():
        pytest.skip("needs bubblewrap")
    needs_program("jq")
    monkeypatch.setenv("ROOT", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{Path(SUPERVISOR).parent}", prepend=":")
    repo = Repository(tmp_path)
    shutil.copytree(migrated_home, repo.home)
    repo.remote = repo.add_remote()
    stand_in_for_gh(repo)
    for name in ("sudo", "pipx", "npm"):
        repo.program(name, f'echo {name} "$@" >> $ROOT/installed')
    Path(os.environ["HOME"], ".gitconfig").unlink()  # a runner has no identity
    return repo


def run_job(repo, agent, goal="", **keys):
    """Returns each step's exit code by its name, the run and the summary."""
    repo.goal(**GOAL | {"agent": {"command": agent}, "check": CHECK} | keys)
    contexts = {
        "vars.SUPERVISOR_SOURCE": "https://forge.example/supervisor@1234",
        "github.token": "token-of-the-job",
        "secrets.ANTHROPIC_API_KEY": "key-of-the-job",
        "inputs.goal": goal,
    }
    summary, codes = repo.root / "summary.md", {}
    runner = {"RUNNER_TEMP": str(repo.root), "GITHUB_STEP_SUMMARY": str(summary), "RUNNER_ENVIRONMENT": "github-hosted"}
    for step in WORKFLOW["jobs"]["work"]["steps"]:
        if "run" in step and any(codes.values()) == ("failure()" in step.get("if", "")):
            env = (
                os.environ
                | runner
                | {name: contexts.get(text.strip("${ }"), text) for name, text in step.get("env", {}).items()}
            )
            done = subprocess.run(
                ["bash", "-ec", step["run"]], cwd=repo.workspace, env=env, timeout=PATIENCE, check=False
            )
            codes[step["name"]] = done.returncode
    return codes, json.loads((repo.root / "run.json").read_text()), summary.read_text()


def test_a_success_ends_in_a_pull_request(repo):
    goal = 'Write "42"; $(touch obeyed) *'
    codes, run, summary = run_job(repo, f'{FIXES}; echo "$GH_TOKEN" > seen.txt', goal)
    assert codes == {"Install": 0, "Set up git": 0, "Work on the goal": 0}
    assert "pipx install loop-supervisor @ git+https://forge.example/supervisor@1234" in repo.lines("installed")
    assert (run["goal"], run["verified"], run["pull_request"], run["escalation"]) == (goal, True, URL, None)
    assert [git(repo.remote, "show", f"{run['branch']}:{name}") for name in ("answer.txt", "seen.txt")] == ["42", ""]
    assert all(part in summary for part in (f"# Run {run['id']} succeeded", URL, CHECK, "Wrote the answer."))


@pytest.mark.parametrize("branch", [True, "nightly"])
def test_an_escalation_fails_the_job_and_keeps_the_work(repo, branch):
    codes, run, summary = run_job(repo, "echo 41 > answer.txt; echo 'BLOCKED: Which answer?'", branch=branch)
    assert (codes["Work on the goal"], codes["Push unfinished work"]) == (2, 0)
    assert (run["goal"], run["escalation"]["trigger"]) == (GOAL["goal"], "blocked")
    assert git(repo.remote, "show", f"{run['branch']}:answer.txt") == "41"
    assert all(part in summary for part in ("Which answer?", "cannot be resumed", f"on the branch {run['branch']}"))


def test_unfinished_work_is_pushed_and_bundled_without_the_jobs_key(repo):
    agent = "echo 41 $KEY > answer.txt; git commit -qam Mine; echo 'BLOCKED: Which answer?'"
    keys = {"sandbox": {"env": ["ANTHROPIC_API_KEY"]}, "branch": "nightly"}
    run_job(repo, agent.replace("KEY", "ANTHROPIC_API_KEY"), **keys)
    assert git(repo.remote, "log", "--format=%s", "main..nightly") == f"Unfinished: {GOAL['goal']}"
    assert git(repo.remote, "show", "nightly:answer.txt") == "41 [secret:masked]"
    bundled = repo.git("bundle", "list-heads", repo.root / "work.bundle")
    assert bundled == f"{git(repo.remote, 'rev-parse', 'nightly')} refs/heads/nightly"


def test_a_branch_that_still_holds_a_secret_stays_on_the_runner(repo):
    agent = "echo $ANTHROPIC_API_KEY > answer.txt; git commit -qam Mine; git init -q inner; echo 'BLOCKED: Which?'"
    codes, _, _ = run_job(repo, agent, sandbox={"env": ["ANTHROPIC_API_KEY"]}, branch="nightly")
    assert (codes["Bundle unfinished work"], codes["Push unfinished work"]) == (0, 0)
    assert (repo.branches(repo.remote), (repo.root / "work.bundle").exists()) == (["main"], False)


def test_work_that_github_refuses_is_in_a_bundle_among_the_artifacts(repo):
    refusal = 'read old new ref; ! git ls-tree -r --name-only "$new" | grep .github/workflows/'
    repo.write("../remote.git/hooks/pre-receive", f"#!/bin/sh\n{refusal}\n")
    agent = f"mkdir -p .github/workflows; echo 'on: push' > .github/workflows/ci.yml; {FIXES}"
    codes, run, _ = run_job(repo, agent, branch="nightly")
    assert (run["escalation"]["trigger"], codes["Bundle unfinished work"]) == ("environment", 0)
    assert repo.branches(repo.remote) == ["main"]
    [upload] = (step for step in WORKFLOW["jobs"]["work"]["steps"] if "upload-artifact" in step.get("uses", ""))
    bundle = upload["with"]["path"].replace("${{ runner.temp }}", str(repo.root)).splitlines()[-1]
    git(repo.root, "clone", "-q", repo.remote, "laptop")
    git(repo.root / "laptop", "fetch", bundle, "refs/heads/*:refs/remotes/runner/*")
    assert git(repo.root / "laptop", "show", "runner/nightly:.github/workflows/ci.yml") == "on: push"


def test_an_agents_words_stay_text_in_the_summary(project):
    asked = "Is `<b>` or <details> right, `` ![see](https://example.com/a.png)?"
    project.write("../said", f"BLOCKED: {asked}")
    project.goal(agent={"command": "cat ../said"}, check="false")
    summary = project.write("../summary.md", "From an earlier command\n")
    project.run("start", exits=2, env={"GITHUB_STEP_SUMMARY": str(summary)})
    html = MarkdownIt().render(summary.read_text())
    assert html.startswith("<p>From an earlier command</p>\n<h1>Run ")
    assert "Is <code>&lt;b&gt;</code> or &lt;details&gt; right, `` ![see](https://example.com/a.png)?" in html
    assert not re.search("<details|<img|<a |cannot be resumed", html)


def test_a_summary_that_cannot_be_written_changes_no_exit_code(project):
    project.goal(agent={"command": "echo DONE"}, check="true")
    assert (
        "cannot write the step summary" in project.run("start", env={"GITHUB_STEP_SUMMARY": str(project.root)}).stderr
    )
