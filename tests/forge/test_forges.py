"""Delivery by the real `tea` to a real Gitea, and by the real `gh` and `glab` to mocks. Run by `make test-forges`."""

import os

import pytest

from supervisor import Supervisor
from supervisor.forge.delivery import open_pull_request, push
from supervisor.forge.model import ForgeError, LoginError, Request
from supervisor.forge.programs import connect
from supervisor.git.command import Git
from supervisor.model.branch import Branch
from tests.branches.repository import FIXES
from tests.forge.mock import ME, STRANGER
from tests.forge.sites import only_on, real
from tests.harness import escalation_of, work

pytestmark = pytest.mark.forges

AGENT = f'{FIXES}; date +%N > stamp; echo "@tester look, $(git rev-list --count HEAD)"; echo DONE'


def revised(run):
    assert run.status == "succeeded", escalation_of(run).reason
    with Supervisor() as supervisor:
        revision = supervisor.revise(run.id, "Stamp it again")
    assert revision.status == "succeeded", escalation_of(revision).reason
    assert revision.pull_request == run.pull_request
    return revision


def deliver(repo, request=None, target="main", remote="origin"):
    """The branch `fix/it`, with no run."""
    git = Git.at(repo.workspace, os.environ)
    if not git.tip("fix/it"):
        repo.git("branch", "fix/it", repo.git("commit-tree", "-p", "main", "-m", "Fix", "main^{tree}"))
    folders = dict.fromkeys(("repository", "git_dir", "worktree"), "")
    branch = Branch(name="fix/it", base=git.tip("main"), remote=remote, target=target, **folders)
    push(git, branch, git.tip("fix/it"))
    return open_pull_request(connect(git, remote), branch, request or Request("A title", "A text"))


def work_from_a_fork(repo, site):
    fork = site.fork(ME)
    repo.git("remote", "rename", "origin", "upstream")
    repo.git("remote", "add", "origin", site.url(fork))
    return fork


def test_from_a_fork_a_revision_adds_its_part_and_keeps_a_persons(repo, site):
    fork = work_from_a_fork(repo, site)
    repo.on_branch(AGENT, deliver="pull-request")
    run = work(repo)
    [request] = site.all_requests()
    edited = f"Closes #7, @friend\n\n{request['text']}\n\nMy note".replace("\n", "\r\n")  # as a browser sends it
    site.edit_request(request["number"], edited)

    revised(run)

    [request] = site.all_requests()
    assert (request["repository"], request["branch"], request["target"]) == (fork, run.branch, "main")
    assert f"/{site.name}/" in run.pull_request
    assert request["text"].startswith(edited)
    assert all(part in request["text"] for part in ("look, 1", "Stamp it again", "look, 2"))


@only_on("github")
def test_a_fork_that_is_pushed_to_under_another_name(repo, site):
    fork = site.fork(ME)
    repo.git("remote", "add", "mine", site.url(fork))
    deliver(repo, remote="mine")
    assert [request["repository"] for request in site.all_requests()] == [fork]


@only_on("github", "gitlab")
def test_the_programs_default_repository_wins_over_upstream(repo, site):
    fork = work_from_a_fork(repo, site)
    repo.git("config", f"remote.origin.{site.program}-resolved", "base")
    assert connect(Git.at(repo.workspace, os.environ), "origin").base.name == fork


@only_on("gitlab")
def test_an_upstream_that_we_are_no_fork_of_gets_no_request(repo, site):
    repo.git("remote", "add", "upstream", site.url(site.fork(STRANGER)))
    assert f"/{site.name}/" in deliver(repo)


def test_a_strangers_request_with_our_branchs_name_is_not_ours(repo, site):
    theirs = site.fork(STRANGER)
    commit = repo.git("commit-tree", "-p", "main", "-m", "Theirs", "main^{tree}")
    repo.git("push", "-q", site.url(theirs), f"{commit}:refs/heads/fix/it")
    site.open_request(STRANGER, theirs, "fix/it", "Their text")
    deliver(repo, target="never-pushed")
    first, second = site.all_requests()
    assert second["target"] == "main"
    assert (first["text"], second["by"], second["repository"]) == ("Their text", ME, site.name)


@only_on("github")
def test_nor_is_one_that_a_stranger_opens_from_our_own_branch(repo, site):
    repo.git("branch", "fix/it", repo.git("commit-tree", "-p", "main", "-m", "Fix", "main^{tree}"))
    repo.git("push", "-q", "origin", "fix/it")
    site.open_request(STRANGER, site.name, "fix/it", "Their text")
    with pytest.raises(ForgeError, match="already exists"):
        deliver(repo)
    assert [request["text"] for request in site.all_requests()] == ["Their text"]


def test_a_draft_is_made_ready_and_its_words_arrive_as_they_are(repo, site):
    title, text = "1,2=3 :id {owner} naïve", '```\n@a, "b" \\ {repo} 語\n```'
    repo.git("push", "-q", "origin", "main:refs/heads/release/2")
    deliver(repo, Request(title, "So far", draft=True), target="release/2")
    assert [(each["draft"], each["target"]) for each in site.all_requests()] == [(True, "release/2")]
    deliver(repo, Request(title, text))
    [request] = site.all_requests()
    assert (request["draft"], request["title"]) == (False, title)
    assert text in request["text"]
    assert "So far" not in request["text"]


@only_on("gitea")
def test_our_text_mentions_nobody(repo, site):
    text = "Ask @friend, (@friend) or &#64;friend\n\n```\n@friend\n```"
    deliver(repo, Request("A title", text))

    def mentions(text):
        return site.api.post("/markdown", json={"Text": text, "Mode": "comment"}).text.count('href="')

    assert (mentions(text) > 0, mentions(site.all_requests()[0]["text"])) == (True, 0)


@only_on("gitlab")
def test_our_text_gives_gitlab_no_command(repo, site):
    deliver(repo, Request("A title", "Do this\n/merge\n\n```\n/close\n```"))
    assert site.commands == []


def test_a_host_with_no_login_is_not_asked(repo, site):
    """This script passes no call of the API on, so nothing can reach that host."""
    repo.program(site.program, f'case "$*" in *--method*) exit 9;; esac; exec {real(site.program)} "$@"')
    repo.git("remote", "set-url", "origin", "http://forge.invalid/team/app.git")
    with pytest.raises(LoginError, match=r"no login for forge\.invalid"):
        connect(Git.at(repo.workspace, os.environ), "origin")
