"""A run on a branch leaves the user's checkout alone, and ends as a commit of the files that passed."""

import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from supervisor import Supervisor
from supervisor.errors import SupervisorError
from supervisor.git.command import Git
from supervisor.git.worktree import Worktree
from supervisor.model.branch import Branch
from tests.branches.repository import CHECK, FIXES, git
from tests.harness import escalation_of, messages_of, work


def test_a_success_is_a_commit_and_the_checkout_is_untouched(repo):
    repo.write(".env", "KEY=1\n")
    repo.write("answer.txt", "my own edit\n")
    repo.git("add", "answer.txt")
    agent = "git checkout -- . && git stash -q; test -f .env && echo 42 > answer.txt; echo 'Wrote it, @team.'"
    repo.on_branch(agent, branch={"copy": ".env"}, setup="touch built", check=f"date +%N > check.log; {CHECK}")
    index = (repo.workspace / ".git/index").read_bytes()

    run = work(repo)

    assert (run.status, run.verified, run.project) == ("succeeded", True, str(repo.workspace))
    assert run.branch == f"supervisor/make-the-check-pass-{run.id}"
    assert (run.commit, run.change) == (repo.git("rev-parse", run.branch), "1 file, +1 -1")
    assert repo.files(run.commit) == [".gitignore", "answer.txt"]
    message = repo.git("log", "-1", "--format=%B", run.commit)
    assert message.startswith("Make the check pass\n\nWrote it, `@team`.\n\nEvidence: proved")
    assert message.endswith(f"\n\nSupervisor-Evidence: proved\nSupervisor-Run: {run.id}")
    assert (repo.workspace / ".git/index").read_bytes() == index
    assert (repo.workspace / "answer.txt").read_text() == "my own edit\n"
    assert not Path(run.workspace).exists()
    assert len(repo.git("worktree", "list").splitlines()) == 1
    with Supervisor() as supervisor:
        assert supervisor.diff(run.id).files == ["answer.txt"]


@pytest.mark.parametrize(
    ("agent", "kept"),
    [
        (f"{FIXES}; git commit -qam Mine", ["Mine"]),
        (f"git switch -qc other; {FIXES}; git commit -qam Mine", ["Mine"]),
        (f"git commit -q --allow-empty -m Mine; git switch -q --detach HEAD^; {FIXES}", ["Mine"]),
        (f"git reset -q --hard HEAD^; {FIXES}", []),
        (f"git switch -q --orphan new; git checkout main -- .; {FIXES}", []),
        (f"git update-index --assume-unchanged answer.txt; {FIXES}", []),
        (f"rm .git; {FIXES}", []),
    ],
)
def test_whatever_the_agent_does_with_git(repo, agent, kept):
    base = repo.commit({"second.txt": "2\n"})
    repo.on_branch(agent)
    run = work(repo)
    assert repo.subjects(run.branch) == ["Make the check pass", *kept]
    assert repo.git("show", f"{run.branch}:answer.txt") == "42"
    assert repo.git("diff", "--name-only", "main", run.branch) == "answer.txt"
    assert repo.git("merge-base", "main", run.branch) == repo.git("rev-parse", "main") == base


@pytest.mark.parametrize(
    ("agent", "answer"),
    [("git reset -q --hard HEAD^", "42"), ("echo 42! > answer.txt; git commit -qa --amend -m Mine", "42!")],
)
def test_the_last_commit_may_be_undone_or_amended_on_purpose(repo, agent, answer):
    repo.commit({"answer.txt": "42\n"})
    repo.commit({"answer.txt": "41\n"})
    repo.on_branch(agent)
    run = work(repo)
    assert (run.iterations, repo.git("show", f"{run.branch}:answer.txt")) == (1, answer)


def test_an_agent_that_commits_everything_commits_nothing_but_work(repo):
    repo.commit({"vendor/node_modules/kept.js": ""})
    repo.write("secret.env", "KEY=1\n")
    tools = "mkdir -p __pycache__ node_modules; touch __pycache__/a node_modules/a.js vendor/node_modules/new.js"
    agent = f"{FIXES}; {tools}; git add -A; git commit -qm Mine; touch .venv/later .coverage"
    check, work_alone = f"touch check.log; {CHECK}", ["answer.txt", "vendor/node_modules/new.js"]

    repo.on_branch(agent, check=check, setup="mkdir .venv")
    run = work(repo)
    assert repo.git("diff", "--name-only", "main", run.commit).split() == work_alone
    assert repo.subjects(run.commit) == ["Make the check pass", "Mine"]

    repo.on_branch(agent, check=check, setup="mkdir .venv; touch .venv/python", branch={"copy": "secret.env"})
    run = work(repo)
    assert repo.git("log", "--format=", "--name-only", f"main..{run.commit}").split() == work_alone


@pytest.mark.parametrize(
    ("tidying", "setups"),
    [("git clean -fdxq", 2), ("git add -A; git reset -q --hard", 2)],
)
def test_the_bench_has_what_copy_and_the_setup_made_although_the_agent_removes_its_own(repo, tidying, setups):
    repo.write(".env", "KEY=1\n")
    setup = "mkdir -p .venv/bin __pycache__; touch .venv/bin/tool __pycache__/a.pyc; echo ran >> $ROOT/setups"
    setup += "; cp $ROOT/setups made"
    check = f"test -f .env && test -f .venv/bin/tool && {CHECK}"
    repo.on_branch(f"{tidying}; {FIXES}; touch new", check=check, setup=setup, branch={"copy": ".env"})
    run = work(repo)
    assert (run.iterations, len(repo.lines("setups"))) == (1, setups)
    assert "## Files changed\n\nanswer.txt, new\n" in repo.run("runs", "show", "last").stdout
    assert repo.git("diff", "--name-only", "main", run.commit).split() == ["answer.txt", "new"]


def test_large_and_oddly_named_files_and_an_edited_byproduct_are_committed(repo):
    agent = f"{FIXES}; head -c 11000000 /dev/zero > big; touch \"$(printf 'a \\377\\n*')\"; echo more >> made"
    repo.on_branch(agent, setup="echo first > made")
    assert repo.files(work(repo).commit) == [".gitignore", '"a \\377\\n*"', "answer.txt", "big", "made"]


@pytest.mark.parametrize(
    ("rewrite", "committed"), [("sed -i s/42$/42./ answer.txt", "42."), ("echo x >> answer.txt", "0\n42\nx")]
)
def test_a_check_that_changes_files(repo, rewrite, committed):
    repo.on_branch("echo 42 >> answer.txt" if "x" in committed else FIXES, check=f"{rewrite}; {CHECK}")
    run = work(repo)
    assert repo.git("show", f"{run.commit}:answer.txt") == committed
    assert repo.branches() == ["main", run.branch]


def test_a_hook_that_refuses_goes_to_the_agent(repo):
    repo.hook("commit-msg", "grep -q '^fix: ' $1 || { echo 'Start with fix:'; exit 1; }")
    repo.on_branch(f"{FIXES}; grep -q 'Start with fix:' && echo 'Subject: fix: the answer'; true")
    run = work(repo)
    assert (run.iterations, repo.subjects(run.branch)) == (2, ["fix: the answer"])


def test_a_hook_that_always_refuses_reaches_a_person(repo):
    repo.write(".husky/_/pre-commit", "#!/bin/sh\necho Never; exit 1\n")
    repo.git("config", "core.hooksPath", ".husky/_")
    repo.on_branch()
    run = work(repo)
    assert (run.trigger, run.iterations, run.verified, run.commit) == ("stagnation", 3, False, None)
    assert "Never" in escalation_of(run).reason


@pytest.mark.parametrize(("rewritten", "iterations"), [("42 tidy", 1), ("broken", 2)])
def test_what_a_hook_rewrites_is_checked_again(repo, rewritten, iterations):
    repo.hook("pre-commit", f"mkdir $ROOT/once && echo {rewritten} > answer.txt && git add answer.txt; true")
    repo.on_branch(f"{FIXES}; echo DONE", until="agent", check=f"cat answer.txt >> $ROOT/checked; {CHECK}")
    run = work(repo)
    assert (run.iterations, len(repo.subjects(run.branch))) == (iterations, 1)
    assert repo.git("show", f"{run.commit}:answer.txt") == rewritten.replace("broken", "42")
    assert rewritten in repo.lines("checked")


def test_a_commit_that_cannot_be_signed_costs_no_iteration(repo):
    repo.git("config", "commit.gpgSign", "true")
    repo.git("config", "gpg.program", "false")
    repo.on_branch(f"{FIXES}; echo DONE", until="agent")
    assert work(repo).trigger == "environment"
    repo.git("config", "commit.gpgSign", "false")
    run = work(repo)
    assert (run.status, run.iterations) == ("succeeded", 1)


def test_a_check_that_passes_at_once_leaves_no_branch(repo):
    repo.on_branch(check="true", until="check")
    run = work(repo)
    assert (run.status, run.branch, run.commit, repo.branches()) == ("succeeded", None, None, ["main"])


def test_accepted_work_is_committed_as_unverified(repo):
    repo.on_branch("echo half > new.txt; echo 'BLOCKED: which?'")
    with Supervisor() as supervisor:
        run = supervisor.accept(work(repo).id)
    assert (run.verified, repo.git("show", f"{run.commit}:new.txt")) == (False, "half")
    assert "Not verified" in repo.git("log", "-1", run.branch)


def test_a_cancelled_runs_work_is_on_its_branch(repo):
    repo.on_branch("echo half > new.txt; echo 'BLOCKED: which?'")
    run = work(repo)
    with Supervisor() as supervisor:
        supervisor.cancel(run.id)
    assert repo.git("show", f"{run.branch}:new.txt") == "half"
    assert repo.subjects(run.branch) == ["Unfinished: Make the check pass"]
    assert not Path(run.workspace).exists()


def test_runs_work_side_by_side_and_a_live_one_is_cancelled(repo):
    flags = ("--goal", "Wait", "--check", "false", "--branch", "--agent")
    slow = repo.spawn("start", *flags, "echo half > new.txt; echo up >> $ROOT/up; sleep 600")
    repo.wait_for_lines("up")
    [waiting] = repo.look("runs")
    repo.on_branch()
    assert work(repo).status == "succeeded"
    repo.run("runs", "cancel", waiting["id"])
    assert slow.wait() == 3
    assert repo.git("show", f"{waiting['branch']}:new.txt") == "half"


def test_a_subfolder_and_a_submodule(repo, tmp_path):
    git(tmp_path, "clone", "-q", repo.workspace, "library")
    repo.git("config", "--global", "protocol.file.allow", "always")
    repo.git("submodule", "add", "-q", tmp_path / "library", "library")
    repo.commit({"app/answer.txt": "0\n"})
    agent = f"{FIXES}; if grep -q 'repository of its own'; then git -C ../library checkout .; "
    agent += "else echo 1 > ../library/answer.txt; fi"
    repo.on_branch(agent, workspace="app", check=f"test -f ../library/answer.txt && {CHECK}")
    run = work(repo)
    assert run.iterations == 2
    assert repo.git("diff", "--name-only", "main", run.branch) == "app/answer.txt"
    assert not Path(run.workspace).parent.exists()


def test_a_check_out_moves_a_submodule_that_git_is_told_to_ignore(repo, tmp_path):
    git(tmp_path, "clone", "-q", repo.workspace, "library")
    repo.git("config", "--global", "protocol.file.allow", "always")
    repo.git("submodule", "add", "-q", tmp_path / "library", "library")
    repo.git("config", "--file=.gitmodules", "submodule.library.ignore", "all")
    repo.git("commit", "-qam", "Add the library")
    base = repo.git("rev-parse", "HEAD")
    repo.git("update-index", "--cacheinfo", f"160000,{base},library")
    moved = repo.git("commit-tree", "-p", base, "-m", "Move the library", repo.git("write-tree"))
    top = str(repo.workspace)
    branch = Branch(name="work", base=base, repository=top, git_dir=f"{top}/.git", worktree=f"{tmp_path}/tree")
    checkout = Git.at(top, os.environ)
    worktree = Worktree(branch, tmp_path, checkout, checkout)
    worktree.make(base)

    worktree.put(moved, moved, staged=True)
    assert worktree.git("write-tree") == repo.git("rev-parse", f"{moved}^{{tree}}")


def test_filters_such_as_lfs_apply(repo):
    repo.git("config", "filter.upper.clean", "tr a-z A-Z")
    repo.git("config", "filter.upper.smudge", "tr A-Z a-z")
    repo.commit({".gitattributes": "*.bin filter=upper\n", "old.bin": "old\n"})
    repo.on_branch(f"{FIXES}; cp old.bin new.bin", check="grep old new.bin")
    assert repo.git("show", f"{work(repo).commit}:new.bin") == "OLD"


@pytest.mark.parametrize(
    ("prepare", "keys", "remedy"),
    [
        (["update-ref", "-d", "HEAD"], {}, "no commit"),
        (["config", "user.name", ""], {}, "git config --global user.name"),
        (["branch", "fix"], {"branch": "fix"}, "`fix` exists"),
        (["branch", "supervisor"], {}, "`supervisor` exists"),
        (["status"], {"branch": "a..b"}, "no branch called"),
        (["status"], {"branch": {"from": "nowhere"}}, "`from: nowhere`"),
        (["status"], {"deliver": "push"}, "git remote add"),
        (["status"], {"deliver": "push", "branch": False}, "needs a branch"),
        (["status"], {"branch": {"copy": "../x"}}, "not inside the workspace"),
        (["status"], {"workspace": "new"}, "Commit it first"),
    ],
)
def test_what_cannot_work_is_refused_before_there_is_a_run(repo, prepare, keys, remedy):
    repo.write("new/file", "")
    repo.git(*prepare)
    repo.on_branch(**keys)
    with pytest.raises(SupervisorError, match=remedy):
        work(repo)
    assert repo.look("runs") == []


@pytest.mark.parametrize("check", ["python -c 'import app'", f"{sys.executable} -V && sh check.sh"])
def test_an_editable_install_of_the_checkout_is_never_verified(repo, monkeypatch, check):
    repo.commit({"src/app.py": "", "check.sh": "python -c 'import app'\n"})
    environment = repo.workspace / ".venv"
    venv.create(environment, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (site / "app.pth").write_text(f"{repo.workspace}/src\n")
    monkeypatch.setenv("PATH", f"{environment}/bin:/usr/bin:/bin")
    repo.on_branch("echo '(' > src/app.py; echo DONE", until="agent", check=check)
    run = work(repo)
    assert (run.trigger, run.iterations) == ("environment", 0)
    assert "setup: python3 -m venv .venv" in escalation_of(run).reason

    setup = f"{sys.executable} -m venv --without-pip .venv; echo $PWD/src > {site.relative_to(repo.workspace)}/app.pth"
    repo.on_branch("echo '(' > src/app.py; echo DONE", until="agent", check=check, setup=setup)
    run = work(repo, reload=True, caps={"max_iterations": 2})
    assert run.status == "escalated"
    assert "SyntaxError" in messages_of(run)[2].text


@pytest.mark.parametrize(("name", "asked"), [("src/app.py", True), ("lib/pyproject.toml", True), ("app.js", False)])
def test_python_is_asked_what_it_imports_only_in_a_python_project(repo, monkeypatch, tmp_path, name, asked):
    repo.commit({name: ""})
    (python := tmp_path / "bin" / "python3").parent.mkdir()
    python.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    python.chmod(0o755)
    monkeypatch.setenv("PATH", f"{python.parent}:/usr/bin:/bin")
    repo.on_branch(FIXES)
    assert work(repo).status == "succeeded"
    assert (tmp_path / "asked").exists() == asked


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_in_a_sandbox_with_an_agent_that_switches_branch(repo):
    repo.on_branch(f"git switch -qc other; {FIXES}; git commit -qam Mine", sandbox=True, setup="touch built")
    run = work(repo)
    assert repo.git("rev-parse", run.branch) == run.commit
    assert repo.git("diff", "--name-only", "main", run.branch) == "answer.txt"
    assert repo.branches() == ["main", run.branch]
