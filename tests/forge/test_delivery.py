"""Pushing, and opening one pull request. The `gh` here is a script: test_forges.py has the real programs."""

import json

import pytest
from markdown_it import MarkdownIt

from supervisor import Supervisor
from supervisor.api.polling import Poller
from supervisor.api.schedules import tick
from supervisor.engine.open_run import Worker
from supervisor.engine.runner import Runner
from tests.branches.repository import FIXES, PAUSE, git
from tests.forge.mock import serving
from tests.forge.mock_github import MockGitHub
from tests.forge.stand_in import URL, stand_in_for_gh
from tests.harness import escalation_of, work


def test_a_pull_request_has_the_report_and_mentions_nobody(repo):
    remote = repo.add_remote()
    stand_in_for_gh(repo)
    said = "```\n@everyone closes #1 [skip ci] <img src=x>\n~~~\n/close"
    repo.write("../said", said)
    repo.on_branch(f"{FIXES}; cat $ROOT/said", deliver="pull-request")
    printed = repo.run("start").stdout
    [run] = repo.look("runs")
    assert (run["pull_request"], git(remote, "rev-parse", run["branch"])) == (URL, run["commit"])
    for shown in (printed, (repo.workspace / "STATE.md").read_text()):
        assert all(fact in shown for fact in (URL, run["branch"], "1 file, +1 -1"))
    text = (repo.root / "text").read_text()
    assert all(part in text for part in ("Make the check pass", "grep -q 42", "1 of 10 iterations"))
    holders = [token.type for token in MarkdownIt().parse(text) if "@everyone" in token.content]
    assert holders == ["fence"]
    assert "`@everyone` closes `#1` (skip ci)" in git(remote, "log", "-1", "--format=%b", run["branch"])


@pytest.mark.parametrize("point", ["pre-commit", "post-commit", "pre-push", "pushed", "before", "after"])
def test_a_kill_at_any_point_gives_one_commit_and_one_request(repo, point):
    remote = repo.add_remote()
    stand_in_for_gh(repo, **{point: PAUSE} if point in ("before", "after") else {})
    repo.hook(point, PAUSE)
    if point == "pushed":
        repo.write("../remote.git/hooks/post-receive", f"#!/bin/sh\n{PAUSE}\n")
    repo.on_branch(f"{FIXES}; echo launch >> $ROOT/launches", deliver="pull-request")
    repo.kill_at_pause("start")
    run = work(repo)
    assert (run.status, run.pull_request, repo.lines("launches")) == ("succeeded", URL, ["launch"])
    assert repo.lines("requests") == [run.branch]
    assert repo.branches() == repo.branches(remote) == ["main", run.branch]
    assert git(remote, "rev-list", f"main..{run.branch}") == run.commit


def test_somebody_elses_commit_is_never_pushed_over(repo):
    remote = repo.add_remote()
    theirs = repo.git("commit-tree", "-p", "HEAD", "-m", "Theirs", "HEAD^{tree}")
    repo.git("push", "-q", "origin", f"{theirs}:refs/heads/fix")
    repo.on_branch(branch="fix", deliver="push")
    run = work(repo)
    assert (run.trigger, git(remote, "rev-parse", "fix")) == ("environment", theirs)
    assert "not this run's" in escalation_of(run).reason
    git(remote, "branch", "-m", "fix", "theirs")
    run = work(repo)
    assert (run.status, run.iterations, git(remote, "rev-parse", "fix")) == ("succeeded", 1, run.commit)


@pytest.mark.parametrize(("status", "outcome"), [(502, "waiting"), (429, "waiting"), (403, "escalated")])
def test_an_outage_that_git_meets_is_waited_out(repo, status, outcome):
    site = MockGitHub(repo.root)
    site.broken[""] = status
    with serving(site) as server, Supervisor() as supervisor:
        repo.git("remote", "add", "origin", f"http://127.0.0.1:{server.server_port}/app.git")
        queued = supervisor.start(repo.on_branch(deliver="push"), detach=True)
        assert Runner(supervisor.store, Worker()).work(queued.id).status == outcome


def test_a_command_gets_the_run_in_the_worktree(repo):
    repo.on_branch(deliver={"command": "cat > $ROOT/run.json; cat answer.txt > $ROOT/seen; touch left"})
    run = work(repo)
    given = json.loads((repo.root / "run.json").read_text())
    assert (given["id"], given["commit"], repo.lines("seen")) == (run.id, run.commit, ["42"])
    assert repo.git("rev-parse", run.branch) == run.commit
    assert "left" in repo.files(f"{run.branch}-unfinished-{run.id}")


def test_a_revision_goes_on_the_same_request_after_a_reviewers_commit(repo):
    remote = repo.add_remote()
    stand_in_for_gh(repo)
    repo.on_branch(f"{FIXES}; grep -q 'Add notes' && touch notes; echo DONE", deliver="pull-request")
    first = work(repo)
    theirs = git(remote, "commit-tree", "-p", first.commit, "-m", "Review", f"{first.commit}^{{tree}}")
    git(remote, "update-ref", f"refs/heads/{first.branch}", theirs)
    second = repo.json("runs", "revise", first.id, "-m", "Add notes")
    assert (second["branch"], second["pull_request"], len(repo.lines("requests"))) == (first.branch, URL, 1)
    assert repo.subjects(f"origin/{first.branch}") == ["Add notes", "Review", "Make the check pass"]
    assert "notes" in repo.files(second["commit"])
    assert "Add notes" in (repo.root / "text").read_text()


def test_a_schedule_starts_from_the_newest_commit_and_waits_for_its_request(repo):
    remote = repo.add_remote()
    stand_in_for_gh(repo)
    git(repo.root, "clone", "-q", remote, "other")
    other = repo.root / "other"
    git(other, "commit", "-q", "--allow-empty", "-m", "Newer")
    git(other, "push", "-q")
    repo.on_branch(branch="nightly", deliver="pull-request", schedule={"every": "1h"})
    with Supervisor() as supervisor:
        supervisor.add_schedule(repo.workspace / "goal.yaml")

        def ticked():
            return tick(Poller(supervisor.store, Worker()), supervisor.schedules()[0])

        run = Runner(supervisor.store, Worker()).work(ticked().removeprefix("started run "))
        assert repo.subjects(run.commit) == ["Make the check pass", "Newer"]
        assert ticked() == f"no new run: {URL} is open"
        (repo.root / "requests").unlink()
        git(remote, "update-ref", "refs/heads/main", run.commit)
        assert ticked() == "nothing to do: the check passes"
    assert repo.branches() == ["main", "nightly"]
    assert list((repo.home / "worktrees").iterdir()) == []
