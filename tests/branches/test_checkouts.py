"""What works in the user's checkout works on a branch, and a run changes nothing of theirs."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.branches.repository import CHECK, FIXES, Repository
from tests.support import needs_program


def test_a_new_folder_outside_a_sparse_checkout_is_committed(repo):
    repo.commit({"kept/a": "", "other/b": ""})
    repo.git("sparse-checkout", "set", "--cone", "kept")
    repo.on_branch(f"mkdir new; touch new/c; {FIXES}")
    assert {"new/c", "other/b"} <= set(repo.files(repo.json("start")["commit"]))
    assert not (repo.workspace / "other").exists()


def test_git_crypt(repo):
    subprocess.run([needs_program("git-crypt"), "init"], cwd=repo.workspace, check=True, capture_output=True)
    repo.commit({".gitattributes": "*.key filter=git-crypt diff=git-crypt\n", "a.key": "plain\n"})
    repo.on_branch(check="grep -q plain a.key && grep -q 42 answer.txt")
    assert repo.json("start")["verified"]


def test_a_submodule_whose_origin_is_out_of_reach(repo):
    library = Repository(repo.root, "library")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library.workspace, "library")
    repo.git("commit", "-qm", "Add the library")
    shutil.rmtree(library.workspace)
    repo.on_branch(check="test -f library/answer.txt && grep -q 42 answer.txt")
    assert repo.json("start")["verified"]


def test_a_stray_gitlink_and_a_failing_hook_stop_nothing(repo):
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{repo.git('rev-parse', 'HEAD')},stray")
    repo.git("commit", "-qm", "Add a repository by mistake")
    repo.hook("post-checkout", "exit 1")
    repo.on_branch()
    assert "stray" in repo.files(repo.json("start")["commit"])


def test_a_run_never_changes_the_users_hooks_or_config(repo):
    install = 'printf "#!/bin/sh\\nexit 1\\n" | install /dev/stdin "$(git rev-parse --git-path hooks)/pre-commit"'
    repo.on_branch(f"git config user.name Agent; {FIXES}", setup=f"{install}; git config core.hooksPath .husky")
    config = repo.lines("workspace/.git/config")
    assert repo.json("start")["verified"]
    assert (repo.lines("workspace/.git/config"), (repo.workspace / ".git/hooks/pre-commit").exists()) == (config, False)


def test_a_folder_that_the_setup_leaves_read_only_is_removed(repo):
    repo.on_branch(setup="mkdir -p cache/a; touch cache/a/b; chmod -R a-w cache")
    assert list(Path(repo.json("start")["workspace"]).parent.iterdir()) == []


@pytest.mark.parametrize("keys", [{}, {"plan": [{"goal": "Answer", "check": CHECK}], "check": None}])
def test_worktrees_that_were_deleted_while_a_run_rested_are_made_again(repo, keys):
    repo.on_branch(f"test -e half.txt && {{ {FIXES}; exit; }}; echo kept > half.txt; echo 'BLOCKED: Go on?'", **keys)
    repo.run("start", exits=2)
    shutil.rmtree(repo.home / "worktrees")
    repo.git("gc", "--quiet", "--prune=now")
    run = repo.json("runs", "resume", "last", "-m", "Yes")
    assert (run["verified"], repo.git("show", f"{run['commit']}:half.txt")) == (True, "kept")
