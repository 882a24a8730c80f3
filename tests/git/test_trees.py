import os

import pytest

from supervisor.git.command import Git, GitError, require_git
from supervisor.git.trees import EXECUTABLE, FILE, CheckpointError, Trees

NOT_UTF8 = os.fsdecode(b"caf\xe9")
ODD_NAMES = ["a b", "new\nline", "cr\r", "-rf", '"q"', "*", ":(top)x", "日本", "back\\slash", "dir/[id].tsx", NOT_UTF8]


@pytest.fixture
def git(folder):
    folder.sh("git init -q")
    return Git.at(folder.path, os.environ)


@pytest.fixture
def tree(git, folder):
    """Writes files, runs a script, and gives the tree of all that is there."""

    def made(files, script="true"):
        folder.write(files)
        return folder.sh(f"{script}; git add -A; git write-tree").strip()

    return made


def test_any_name_is_literal_and_passes_unharmed(git, tree):
    trees, start = Trees(git), tree({"dir/i.tsx": "old"})
    end = tree({name: os.fsencode(name) for name in [*ODD_NAMES, "dir/i.tsx"]})
    assert set(trees.entries(start, end)) == set(trees.files(end)) == {*ODD_NAMES, "dir/i.tsx"}
    assert r"caf\xe9" in trees.changed(start, end)
    assert trees.read(end, r"caf\xe9") == b"caf\xe9"
    assert trees.read_many(end, ODD_NAMES) == {name: os.fsencode(name) for name in ODD_NAMES}
    written = trees.with_files(start, {name: os.fsencode(name) for name in ODD_NAMES})
    assert trees.overlay(start, end, ODD_NAMES) == written
    assert trees.changed(written, end) == ["dir/i.tsx"]


def test_only_a_file_or_a_link_can_be_read(git, tree):
    held = tree({"dir/a": "1\r\n", "empty": ""}, "ln -s dir link")
    found = {"dir/a": b"1\r\n", "empty": b"", "link": b"dir"}
    others = ["dir", "link/a", "no such", "no\nsuch", "../out", "/dir/a", ""]
    assert Trees(git).read_many(held, [*others, *found]) == dict.fromkeys(others) | found


def test_new_trees_keep_modes_clear_their_way_and_leave_the_repository_alone(git, tree, folder):
    trees, start = Trees(git), tree({"script": "1", "file": "1", "dir/a": "1", "gone/a": "1"}, "chmod +x script")
    index = (folder.path / ".git/index").read_bytes()
    end = trees.with_files(start, {"script": b"2", "file/in": b"", "dir": b"2", "gone/a": None, "never": None})
    modes = {path: entry.mode for path, entry in trees.files(end).items()}
    assert modes == {"script": EXECUTABLE, "file/in": FILE, "dir": FILE}
    assert trees.overlay(end, start, trees.changed(start, end)) == start
    assert trees.paths(trees.with_files(end, dict.fromkeys(modes))) == []
    assert (git("for-each-ref"), (folder.path / ".git/index").read_bytes()) == ("", index)


@pytest.mark.parametrize(
    ("ours", "theirs", "joins"),
    [
        ({"dir/a": b"2"}, {"dir/b": b"", "new/c": b""}, True),
        ({"dir/a": b"2"}, {"dir/a": b"3"}, False),
        ({"new": b""}, {"new/c": b""}, False),
        ({"dir/a": None, "moved/a": b"1"}, {"dir/b": b""}, False),
    ],
)
def test_changes_are_joined_only_where_a_merge_could_give_nothing_else(git, tree, ours, theirs, joins):
    trees, base = Trees(git), tree({"dir/a": "1"})
    one, other = (trees.with_files(base, files) for files in (ours, theirs))
    both = trees.with_files(base, ours | theirs) if joins else None
    assert trees.joined(base, one, other) == trees.joined(base, other, one) == both


@pytest.mark.parametrize("path", ["../out", "/etc/x", ".git/config", "a/.GIT/b", "."])
def test_no_file_is_written_outside_the_tree(git, tree, path):
    with pytest.raises(CheckpointError, match="within the project"):
        Trees(git).with_files(tree({}), {path: b""})


def test_paths_are_relative_to_the_prefix(folder, tree):
    start = tree({"app/old": "same\n" * 20, "apple": "1", "lib/a": "1"})
    end = tree({"apple": "2", "lib/a": "2"}, "mv app/old app/new")
    trees = Trees(Git.at(folder.path / "app", os.environ), "app/")
    assert trees.changed(start, end) == ["../apple", "../lib/a", "new", "old"]
    assert trees.paths(end) == ["../apple", "../lib/a", "new"]
    assert trees.read(end, "../lib/a") == b"2"
    assert trees.with_files(trees.overlay(start, end, ["old", "new", "../apple"]), {"../lib/a": b"2"}) == end
    listed = [(change.path, change.renamed_from) for change in trees.file_changes(start, end, 1000)]
    assert listed == [("new", "old"), ("../apple", None), ("../lib/a", None)]


def test_a_submodule_is_an_entry_with_no_content(git, tree):
    trees, start = Trees(git), tree({"a": "1"})
    end = tree({}, "git init -q lib; git -C lib commit -q --allow-empty -m one")
    assert trees.entries(start, end)["lib"].new.mode == 0o160000
    assert trees.read_many(end, ["lib", "lib/a", "a"]) == {"lib": None, "lib/a": None, "a": b"1"}
    assert trees.overlay(start, end, ["lib"]) == end
    assert [change.path for change in trees.file_changes(start, end, 1000)] == ["lib"]


def test_a_patch_is_whole_and_applies(git, tree, folder, tmp_path):
    start = tree({"text": "old\r\n"})
    end = tree({"text": b"caf\xe9\r\n", "image": b"\0\1", "long": "a line\n" * 400_000})
    assert Trees(git).diff(start, end).count("+a line\n") == 400_000
    with (tmp_path / "patch").open("wb") as patch:
        Trees(git).write_patch(start, end, patch)
    assert folder.sh(f"git read-tree {start}; git apply --cached ../patch; git write-tree").strip() == end


def test_a_comparison_is_remembered(git, tree, folder):
    trees, start, end = Trees(git), tree({}), tree({"a": "1"})
    assert trees.changed(start, end) == ["a"]
    folder.sh("rm -r .git")
    assert trees.entries(start, end)["a"].old is None


@pytest.mark.parametrize("unknown", ["1" * 40, "--output=x", "HEAD"])
def test_an_unknown_tree_is_named(git, tree, unknown):
    trees, known = Trees(git), tree({"a": "1"})
    for question in (trees.paths, lambda name: trees.read(name, "a"), lambda name: trees.changed(known, name)):
        with pytest.raises(CheckpointError, match=f"no checkpoint {unknown}"):
            question(unknown)


def test_git_s_output_is_lossless(git, tree):
    tree({NOT_UTF8: b"\xff\r\n"})
    assert git.names("ls-files") == [NOT_UTF8]
    assert git.raw("cat-file", "blob", f":{NOT_UTF8}") == b"\xff\r\n"
    assert git("ls-files", "-z") == f"{NOT_UTF8}\0"


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("echo git version 2.34.1", None),
        ("echo 'git version 2.39.5 (Apple Git-154)'", None),
        ("echo git version 3.0.0", None),
        ("echo git version 2.30.2", "has git version 2.30.2. Install git 2.34 or newer"),
        ("exit 1", "does not run. Install git 2.34"),
        (None, "not installed. Install git 2.34"),
    ],
)
def test_git_must_be_new_enough(folder, script, problem):
    if script:
        folder.write({"git": f"#!/bin/sh\n{script}"})
        folder.sh("chmod +x git")
    if problem:
        with pytest.raises(GitError, match=problem):
            require_git({"PATH": str(folder.path)})
    else:
        assert require_git({"PATH": str(folder.path)}) in script
