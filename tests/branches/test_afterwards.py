"""Merging, revising and tidying up; and what is said to a person who works with no branch."""

from datetime import timedelta
from pathlib import Path

import pytest

from supervisor import Supervisor
from supervisor.api.doctor import machine_findings
from supervisor.errors import SupervisorError
from supervisor.goal.detect import detect_setup
from supervisor.goal.load import load_goal
from tests.branches.repository import CHECK, FIXES, Repository
from tests.harness import work


def test_a_merge_is_whole_or_changes_nothing(repo):
    repo.on_branch(f"{FIXES}; touch new")
    run = work(repo)

    def refused(why):
        before = repo.git("status", "--porcelain"), repo.git("diff", "HEAD"), repo.git("rev-parse", "HEAD")
        with Supervisor() as supervisor, pytest.raises(SupervisorError, match=why):
            supervisor.merge(run.id)
        assert (repo.git("status", "--porcelain"), repo.git("diff", "HEAD"), repo.git("rev-parse", "HEAD")) == before
        assert not (repo.workspace / ".git/MERGE_HEAD").exists()

    repo.write("answer.txt", "mine\n")
    refused("would be overwritten")
    repo.git("commit", "-qam", "Mine")
    refused("Both changed answer.txt")
    repo.git("revert", "--no-edit", "HEAD")
    repo.hook("pre-merge-commit", "echo Not today; exit 1")
    refused("Not today")
    repo.hook("pre-merge-commit", "true")
    assert f"Merged {run.branch} into main" in repo.run("runs", "merge", run.id).stdout
    assert (repo.workspace / "answer.txt").read_text() == "42\n"
    assert repo.json("runs", "merge", run.id)["changed"] is False


def test_a_merge_takes_only_what_the_runs_page_shows(repo):
    repo.on_branch(f"{FIXES}; grep -q Again && touch more; echo DONE")
    first = work(repo)
    with Supervisor() as supervisor:
        second = supervisor.revise(first.id, "Again")
        with pytest.raises(SupervisorError, match=f"Run {second.id} has revised"):
            supervisor.merge(first.id)
        unchecked = repo.git("commit-tree", "-p", second.commit, "-m", "Unchecked", "main^{tree}")
        repo.git("branch", "-f", first.branch, unchecked)
        with pytest.raises(SupervisorError, match="has changed since"):
            supervisor.merge(second.id)
    assert repo.git("rev-list", "--count", "main") == "1"


def test_a_merge_brings_no_commits_of_the_branch_that_the_run_began_on(repo):
    repo.git("switch", "-qc", "feature")
    repo.commit({"private": "Not for main"})
    repo.on_branch(f"{FIXES}; grep -q Again && touch more; echo DONE")
    first = work(repo)
    repo.git("switch", "-q", "main")
    with Supervisor() as supervisor:
        second = supervisor.revise(first.id, "Again")
        with pytest.raises(SupervisorError, match="began on commits that main lacks"):
            supervisor.merge(second.id)
        repo.git("merge", "--squash", "feature")
        repo.git("commit", "-qm", "The feature")
        assert supervisor.merge(second.id).changed


def test_a_merge_that_was_killed_is_finished_by_the_next(repo):
    repo.on_branch()
    run = work(repo)
    repo.commit({"mine.txt": "mine"})
    repo.hook("pre-merge-commit", "kill -9 $PPID")
    repo.run("runs", "merge", run.id, exits=1)
    repo.hook("pre-merge-commit", "true")
    repo.run("runs", "merge", run.id)
    assert (repo.subjects(run.branch), repo.git("status", "--short")) == ([], "")


def test_last_is_this_projects_and_never_changes_anothers(repo):
    other = Repository(repo.root, "other")
    repo.on_branch()
    other.on_branch("echo 'BLOCKED: so?'")
    ours = work(repo)
    for command in ("merge", "cancel", "restore"):
        assert f"give its id: {ours.id}" in other.run("runs", command, "last", exits=1).stderr
    assert other.look("runs", "show", "last")["id"] == ours.id
    work(other)
    assert repo.look("runs", "show", "last")["id"] == ours.id


def test_a_diff_into_a_file_is_the_whole_patch(repo):
    repo.on_branch(f"{FIXES}; seq 400000 > big.txt; printf '\\0\\377' > blob; printf 'caf\\351\\r\\n' > old.txt")
    run = work(repo)
    with (repo.root / "patch").open("wb") as file:
        repo.run("runs", "diff", run.id, stdout=file)
    repo.git("apply", "--index", "--whitespace=nowarn", repo.root / "patch")
    assert repo.git("write-tree") == repo.git("rev-parse", f"{run.commit}^{{tree}}")


def test_a_cancelled_revision_leaves_the_branch_at_its_success(repo):
    repo.on_branch(f"{FIXES}; grep -q Again && git commit -q --allow-empty -m Half && touch new; echo 'BLOCKED: so?'")
    first = work(repo)
    with Supervisor() as supervisor:
        second = supervisor.revise(first.id, "Again")
        with pytest.raises(SupervisorError, match="supervisor runs resume"):
            supervisor.revise(first.id, "And again")
        supervisor.cancel(second.id)
    assert repo.git("rev-parse", first.branch) == first.commit
    assert repo.subjects(f"{first.branch}-unfinished-{second.id}")[:2] == ["Unfinished: Again", "Half"]


def test_a_run_with_no_branch_can_be_revised(repo):
    repo.on_branch(f"{FIXES}; grep -q 'Add notes' && touch notes; echo DONE", branch=False)
    with Supervisor() as supervisor:
        run = supervisor.revise(work(repo).id, "Add notes")
    assert (run.status, run.iterations, (repo.workspace / "notes").exists()) == ("succeeded", 1, True)


def test_a_worktree_with_work_that_no_branch_can_hold_stays(repo):
    repo.on_branch("git init -q inner && touch inner/work; echo 'BLOCKED: so?'")
    run = work(repo)
    with Supervisor() as supervisor:
        supervisor.cancel(run.id)
        assert supervisor.prune(timedelta(0)) == []
        assert [finding.status for finding in machine_findings() if finding.subject == "worktree"] == ["warning"]
        Path(run.workspace, "inner/.git").rename(repo.root / "inner.git")
        assert supervisor.prune(timedelta(0)) == [run.id]
    assert not Path(run.workspace).exists()
    assert "inner/work" in repo.files(run.branch)


def test_uncommitted_work_is_pointed_out_to_the_person_and_the_agent(repo):
    repo.write("draft.txt", "mine")
    done = repo.run("start", "--goal", "Answer", "--agent", f"cat > $ROOT/briefing; {FIXES}", "--check", CHECK)
    assert "You have uncommitted work in draft.txt." in done.stderr
    assert "before you began: draft.txt. Leave it alone" in (repo.root / "briefing").read_text()


def test_options_override_the_file_and_outlast_a_reload(repo):
    repo.on_branch("echo 'BLOCKED: so?'", branch=False, check="false")
    run = repo.json("start", "--check", CHECK, "--branch", exits=2)
    repo.on_branch(branch=False, check="false")
    assert repo.json("runs", "resume", run["id"], "--reload")["commit"]


def test_init_in_a_repository_writes_a_branch_and_a_setup(repo):
    repo.commit({"package.json": '{"scripts": {"test": "jest"}}', "package-lock.json": "{}"})
    repo.run("init", "--agent", "claude")
    goal = load_goal(repo.workspace / "goal.yaml")
    assert (goal.branch.start, goal.setup) == ("HEAD", "npm ci")


@pytest.mark.parametrize(
    ("files", "ending"),
    [
        ({"uv.lock": ""}, "uv sync"),
        ({"pyproject.toml": "[project]\noptional-dependencies = {test = []}"}, "pip install -q -e '.[test]' pytest"),
        ({"pyproject.toml": "project.name = 'a'\ndependency-groups.test = ['pytest', 'b>1']"}, "-e . pytest 'b>1'"),
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": ""}, "pip install -q -r requirements.txt pytest"),
    ],
)
def test_a_python_project_gets_a_virtualenv_of_its_own(tmp_path, files, ending):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert detect_setup(tmp_path, "pytest -q").endswith(ending)
