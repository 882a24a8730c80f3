"""A revert is known by what it changes, whatever its message says."""

import os

import pytest

from supervisor.git.command import Git
from supervisor.git.reverting import standing_commits
from tests.branches.repository import Repository

# Each commit is a run's letter or `me`, and the words that its files then have as lines. At first, f has `1 2`.
CASES = {
    "a new file": ([("a", {"g": "x"}), ("me", {"g": None})], ""),
    "among later work": ([("a", {"f": "1 2 x"}), ("b", {"f": "1 2 x y"}), ("me", {"f": "1 2 y"})], "b"),
    "with other edits": ([("a", {"f": "x 2"}), ("me", {"f": "1 2 3", "g": "4"})], ""),
    "edited afterwards": ([("a", {"f": "1 2 x"}), ("me", {"f": "1 2"}), ("me", {"f": "1 2 3"})], ""),
    "two at once": ([("a", {"f": "1 2 x"}), ("b", {"f": "1 2 y"}), ("me", {"f": "1 2"})], ""),
    "file by file": ([("a", {"f": "x", "g": "y"}), ("me", {"f": "1 2"}), ("me", {"g": None})], ""),
    "a rename": ([("a", {"f": None, "g": "1 2"}), ("me", {"g": None, "f": "1 2"})], ""),
    "an empty file": ([("a", {"g": ""}), ("me", {"g": None})], ""),
    "but for the lists": ([("a", {"g": "x", "PLAN.md": "done", "CHANGELOG.md": "new"}), ("me", {"g": None})], ""),
    "one of two alike": ([("a", {"f": "1 2 x"}), ("b", {"f": "1 2 x x"}), ("me", {"f": "1 2 x"})], "a"),
    "put back": ([("a", {"g": "x"}), ("me", {"g": None}), ("me", {"g": "x"})], "a"),
    "reworded": ([("a", {"f": "1 2 x"}), ("me", {"f": "1 2 y"})], "a"),
    "moved": ([("a", {"f": "1 2 x"}), ("me", {"f": "1 2", "g": "3 x"})], "a"),
    "renamed": ([("a", {"g": "x"}), ("me", {"g": None, "h": "x"})], "a"),
    "only a part": ([("a", {"f": "x", "g": "y"}), ("me", {"g": None})], "a"),
    "by a later task": ([("a", {"g": "x"}), ("b", {"g": None}), ("me", {"h": "y"})], "ab"),
}


@pytest.mark.parametrize("case", CASES)
def test_which_runs_still_stand(tmp_path, case):
    repo, (history, standing) = Repository(tmp_path), CASES[case]
    base = repo.commit({"f": "1\n2\n", ".gitattributes": "* -diff\n"})
    for who, files in history:
        for name, words in files.items():
            repo.write(name, "".join(f"{word}\n" for word in (words or "").split()))
            if words is None:
                (repo.workspace / name).unlink()
        repo.git("add", "--all")
        repo.git("commit", "-m", "Mine" if who == "me" else f"Work\n\nSupervisor-Run: {who}")
    found = standing_commits(Git.at(repo.workspace, os.environ), base, "HEAD", ["PLAN.md"])
    assert found.keys() & {"a", "b"} == set(standing)
