"""The gate names each added line that holds a secret, whatever the file, its name and git's settings."""

import os
from dataclasses import replace

import pytest

from supervisor.git.command import Git
from supervisor.git.leaks import Gate, HeldBy, Leak
from supervisor.git.trees import Trees
from supervisor.process.masking import MASK, Masker
from tests.branches.repository import Repository

SECRET = "plum-Zq7Jw2Xv9Kp4"


@pytest.fixture
def repo(tmp_path):
    repo = Repository(tmp_path)
    repo.base = repo.commit({"old.txt": f"1\n{SECRET}\n3\n4\n", ".gitattributes": "* -diff\n"})
    for setting in ("color.ui=always", "diff.external=true", "diff.interHunkContext=9", "diff.mnemonicPrefix=true"):
        repo.git("config", *setting.split("="))
    repo.gate = Gate(Git.at(repo.workspace, os.environ), Masker.for_environment({"TOKEN": SECRET}))
    return repo


@pytest.mark.parametrize(
    ("path", "data", "lines"),
    [
        ("old.txt", f"0\n1\n{SECRET}\n3\n", []),
        ("old.txt", f"0\n1\n{SECRET}\n3\n{SECRET}\n4\n\n{SECRET}", [5, 8]),
        ("a b/c d.txt", f"++ x\ndiff --git x x\ncommit 1\n@@ -1 +9 @@\r\n{SECRET}\r\n", [5]),
        ('ö "\n\udcff', SECRET, [1]),
        ("binary", b"\0\xff\n" + SECRET.encode(), [2]),
        ("wide.txt", f"a\r\n{SECRET}".encode("utf-16"), [2]),
        pytest.param("long.txt", "a\n" * 20_000 + SECRET, [20_001], id="long"),
        (f"{SECRET}.txt", "", [0]),
    ],
)
def test_each_added_line_is_named_and_can_be_masked(repo, path, data, lines):
    trees, old = Trees(repo.gate.git), repo.git("rev-parse", "HEAD^{tree}")
    new = trees.with_files(old, {path: data.encode() if isinstance(data, str) else data})
    commit = repo.git("commit-tree", "-p", "HEAD", "-m", "Add it", new)

    assert repo.gate.in_tree(old, new) == [Leak(path, line) for line in lines]
    assert repo.gate.in_commits(repo.base, commit) == [Leak(path, line, commit[:7]) for line in lines]
    assert SECRET not in repo.gate.places(repo.gate.in_tree(old, new))
    masked = repo.gate.masked(old, new)
    assert (repo.gate.in_tree(old, masked), masked == new) == ([], not lines)
    assert bool(repo.gate.with_masks().in_tree(old, masked)) == bool(lines)
    if lines and isinstance(data, str):
        assert trees.read(masked, path.replace(SECRET, MASK)) == data.replace(SECRET, MASK).encode()


def test_of_a_merge_only_its_own_lines_count(repo):
    repo.commit({".gitattributes": ""})
    repo.git("switch", "-qc", "work")
    repo.commit({"mine.txt": "mine\n"})
    repo.git("switch", "-q", "main")
    repo.commit({"theirs.txt": f"{SECRET}\n"})
    repo.add_remote()
    repo.git("switch", "-q", "work")
    repo.git("merge", "-q", "--no-commit", "main")
    commit = repo.commit({"mine.txt": f"mine\n{SECRET}\n"}, f"Merge\n\nWith {SECRET}")
    assert repo.gate.in_commits(repo.base, commit) == [Leak("", 3, commit[:7]), Leak("mine.txt", 2, commit[:7])]


def test_the_names_that_a_commit_bears_count_as_its_message(repo):
    repo.git("commit", "-q", "--allow-empty", "-m", "Tidy up", "--author", f"Agent <{SECRET}@example.com>")
    assert [leak.path for leak in repo.gate.in_commits(repo.base, "HEAD")] == [""]


HOSTS = "# Shared with the project\nDEBUG=true\nvault=vault.corp.internal\nlogin=anna:tulip\n"


@pytest.mark.parametrize(
    ("private", "path", "added", "is_copy"),
    [
        (HOSTS, "renamed", HOSTS, True),
        (HOSTS, "edited", HOSTS.replace("true", "false").replace("\n", "\r\n") + "more\n" * 50, True),
        (HOSTS, "old.txt", f"1\n3\n4\n{HOSTS}", True),
        (HOSTS, "hosts.example", HOSTS, True),
        pytest.param("\0tulip" * 9_000, "binary", "\0tulip" * 9_000, True, id="binary"),
        (HOSTS, "hosts.example", HOSTS.replace("anna:tulip", ""), False),
        (HOSTS, "notes", "# Shared with the project\nDEBUG=true\n", False),
        ("DEBUG=true\n", "notes", "DEBUG=true\n", False),
        ("# Shared with the project\n", "notes", "# Shared with the project\n", False),
    ],
)
def test_a_copy_of_a_private_file_is_stopped_though_it_has_no_known_secret(repo, private, path, added, is_copy):
    repo.commit({"public": "# Shared with the project\n"})
    (repo.root / "hosts").write_text(private)
    git, old = repo.gate.git, repo.git("rev-parse", "HEAD^{tree}")
    gate = Gate(git, replace(repo.gate.mask, public=HeldBy(git, "HEAD")), [repo.root / "hosts"])
    new = Trees(git).with_files(old, {path: added.encode()})
    assert [leak.copy_of for leak in gate.in_tree(old, new)] == ["hosts"] * is_copy
    assert b"tulip" not in Trees(git).read(gate.masked(old, new), path)
