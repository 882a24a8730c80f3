import os
import resource
import shutil
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from supervisor.git.checkpoints import Checkpoints
from supervisor.git.command import Git
from supervisor.git.listing import Lister
from supervisor.git.store import MAX_FILE_BYTES
from supervisor.git.trees import CheckpointError
from tests.support import wait_for

ODD_NAMES = ["a b", "new\nline", "-rf", '"q"', "*", ":(top)x", "日本", "a.b", "a/b", "a0", "back\\slash"]
LARGE = b"\0" * (MAX_FILE_BYTES + 1)


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "checkpoints"


@pytest.fixture
def checkpoints(directory, folder):
    return Checkpoints(directory, folder.path, [folder.path / "STATE.md"])


@pytest.fixture
def saved(tmp_path):
    """The paths in a checkpoint of a workspace."""

    def paths(workspace):
        directory = Path(tempfile.mkdtemp(dir=tmp_path))
        nothing = Checkpoints(directory, Path(tempfile.mkdtemp(dir=tmp_path))).take()
        checkpoints = Checkpoints(directory, workspace)
        return checkpoints.changed(nothing, checkpoints.take())

    return paths


def room_taken(directory):
    """By the files that are nowhere else."""
    files = [path.stat() for path in directory.rglob("*") if path.is_file()]
    return sum(file.st_size for file in files if file.st_nlink == 1)


def wait_until_cached(path):
    """Until the file is old enough for a checkpoint to trust its times."""
    wait_for(lambda: time.time() - path.stat().st_ctime > 0.05)


def test_the_fingerprint_follows_content_alone(checkpoints, folder):
    folder.write({"a": "1"})
    first = checkpoints.take()
    for content in "2345":  # the same size, within one tick of the clock
        folder.write({"a": content})
        assert checkpoints.changed(first, checkpoints.take()) == ["a"]
        folder.write({"a": "1"})
        assert checkpoints.take() == first
    folder.sh("touch a; mkdir empty; mkfifo pipe; git init -q; git add a; git commit -qm work")
    assert checkpoints.take() == first


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(checkpoints, folder):
    folder.write({"a": "1"})
    wait_until_cached(folder.path / "a")
    before = checkpoints.take()
    folder.sh("touch -r a ../times; printf 2 > a; touch -r ../times a")
    assert checkpoints.changed(before, checkpoints.take()) == ["a"]


def test_another_process_reads_what_was_saved(checkpoints, directory, folder):
    folder.write({"a": os.urandom(100_000)})
    other = Checkpoints(directory, folder.path)
    other.take()
    folder.write({"b": "b", "c": "c"})
    contents, checkpoint = folder.contents(), checkpoints.take()
    folder.sh("rm a b c")
    other.restore(checkpoint)
    assert folder.contents() == contents


def test_git_agrees_with_what_we_write_and_its_gc_keeps_it(checkpoints, directory, folder):
    folder.write({name: name * 100 for name in ODD_NAMES} | {f"many/{n}": str(n) for n in range(30)})
    folder.sh("chmod +x a0; ln -s ./a//b link")
    checkpoint = checkpoints.take()
    assert folder.sh("git init -q; git add -A; git write-tree").strip() == checkpoint
    folder.sh(f"cd {directory}; git fsck --strict; git verify-pack objects/pack/*.idx; git gc -q --prune=now")
    assert folder.sh(f"git --git-dir={directory} show {checkpoint}:a0") == "a0" * 100


def test_restore_brings_back_every_kind_of_file_and_can_be_undone(checkpoints, folder, tmp_path):
    folder.write({name: name for name in ODD_NAMES} | {"crlf": "a\r\n", "file": "f", "dir/in": "i", "lib/x": "x"})
    folder.write({".gitattributes": "* text=auto\n", "script": "s", "private": "p", "../outside/x": "theirs"})
    folder.sh("chmod +x script; chmod 600 private; ln -s file link; ln -s nowhere dangling")
    original, start = folder.contents(), checkpoints.take()
    folder.sh(
        """rm -r ./-rf a file dir lib link crlf; mkdir -p file/empty new/deep; echo > file/in; echo > dir
        echo > new/deep/x; echo > link; ln -s ../outside lib; ln ../outside/x crlf; chmod -x script; echo > private"""
    )
    edited, end = folder.contents(), checkpoints.take()

    assert checkpoints.restore(start) == end
    assert (folder.contents(), checkpoints.take()) == (original, start)
    assert not (folder.path / "new").exists()
    assert (folder.path / "private").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "outside/x").read_text() == "theirs"
    checkpoints.restore(end)
    assert folder.contents() == edited


def test_a_name_that_is_not_utf8_is_saved_and_shown_as_text(checkpoints, folder):
    start = checkpoints.take()
    folder.write({os.fsdecode(b"caf\xe9"): "x"})
    end = checkpoints.restore(start)
    assert (checkpoints.changed(start, end), folder.contents()) == ([r"caf\xe9"], {})


def test_diff_whatever_the_user_s_git_settings(checkpoints, folder, monkeypatch):
    folder.write({"a.py": "old\n", "../user/.gitconfig": "[broken", "../user/.config/git/attributes": "* -diff"})
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", "/nowhere")
    start = checkpoints.take()
    folder.write({"a.py": "new\n"})
    assert checkpoints.diff(start, checkpoints.take()).endswith("+++ b/a.py\n@@ -1 +1 @@\n-old\n+new\n")
    assert "a.py | 2 +-" in checkpoints.diff(start, checkpoints.take(), stat=True)
    assert checkpoints.diff(start, start) == ""


def test_the_user_s_excludes_hold_and_force_added_files_count(saved, folder, monkeypatch):
    folder.write(dict.fromkeys(["a", "a.log", "a.mine", "a.local", "out/kept", "out/junk"], ""))
    folder.write({".gitignore": "\ufeff*.log\r\nout/\r\n", "../user/ignore": "*.mine"})
    folder.sh(
        """git init -q; git add -f out/kept; echo '*.local' > .git/info/exclude; touch .git/index.lock
        git config --global core.excludesFile '~/ignore'; git config core.fsmonitor 'touch hook-ran'"""
    )
    untouched = folder.contents()
    monkeypatch.setenv("GIT_INDEX_FILE", "/nowhere")
    assert saved(folder.path) == [".gitignore", "a", "out/kept"]
    assert folder.contents() == untouched


def test_nested_repositories_and_work_trees_are_covered(saved, folder):
    folder.write(dict.fromkeys(["bare/a", "lib/a", "lib/kept.log", "lib/junk.log"], "") | {".gitignore": "*.log"})
    folder.sh(
        """git init -q bare; cd lib; git init -q; git add -f a kept.log; git commit -qm a; git worktree add -q ../tree
        echo local > .git/info/exclude; touch ../tree/local"""
    )
    assert saved(folder.path) == [".gitignore", "bare/a", "lib/a", "lib/kept.log", "tree/a", "tree/kept.log"]


def test_a_workspace_within_a_repository_follows_its_rules_unless_they_ignore_it(saved, folder):
    folder.write(dict.fromkeys(["app/a", "app/a.log", "app/kept.log", "app/out", "scratch/a.log"], ""))
    folder.write({".gitignore": "*.log\n/app/out\nscratch/\nscratch/*\n"})
    folder.sh("git init -q; git add -f app/kept.log")
    assert saved(folder.path / "app") == ["a", "kept.log"]
    assert saved(folder.path / "scratch") == ["a.log"]


def test_our_own_files_and_caches_are_left_out(folder, monkeypatch):
    monkeypatch.setenv("SUPERVISOR_HOME", str(folder.path / "state"))
    checkpoints = Checkpoints(folder.path / "state/runs/1", folder.path, [folder.path / "STATE.md"])
    start = checkpoints.take()
    ours = ["STATE.md", ".STATE.md.x1.tmp", "state/supervisor.db", "a/__pycache__/a.pyc", "node_modules/a/index.js"]
    folder.write(dict.fromkeys([*ours, "a/STATE.md"], ""))
    assert checkpoints.changed(start, checkpoints.restore(start)) == ["a/STATE.md"]
    assert folder.contents().keys() >= set(ours)


def test_restore_goes_by_the_checkpoint_s_ignore_rules(checkpoints, folder):
    folder.write({".gitignore": ".env\n", ".env": "mine", "src/a": "1"})
    original, start = folder.contents(), checkpoints.take()
    folder.write({".gitignore": "", "src/.gitignore": "*", "src/a": "2", "src/hidden": "3"})
    edited, before = folder.contents(), checkpoints.restore(start)
    assert folder.contents() == original
    checkpoints.restore(before)
    assert folder.contents() == edited


def test_a_large_file_changes_the_fingerprint_and_is_not_saved(checkpoints, directory, folder):
    folder.write({"data": LARGE + b"1"})
    start = checkpoints.take()
    folder.sh("touch data")
    assert checkpoints.take() == start
    folder.write({"data": LARGE + b"2"})
    assert "+[supervisor did not save this file: 10,000,002 bytes" in checkpoints.diff(start, checkpoints.take())
    assert room_taken(directory) < 2000


def test_restore_sets_large_files_aside_and_leaves_what_it_could_not_save(checkpoints, folder):
    folder.write({".gitignore": "*.log", "grown": "1", "shrunk": LARGE, "blocked": "1", "piped/a": "1", "plain": "1"})
    start = checkpoints.take()
    folder.sh("rm -r blocked piped; mkfifo piped; mv shrunk grown; echo >> grown; ln grown new")
    folder.write({"shrunk": "2", "blocked/a.log": "2", "plain": "2"})
    edited, left = folder.contents(), []
    undo = checkpoints.restore(start, left.append)
    assert left == ["blocked", "piped/a", "shrunk"]
    assert folder.contents() | {"new": edited["new"]} == edited | dict.fromkeys(["plain", "grown"], (b"1", False))
    assert not (folder.path / "new").exists()
    checkpoints.restore(undo)
    assert folder.contents() == edited


@pytest.fixture
def unprivileged(monkeypatch):
    """A folder in which permissions bind us, even as root."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        with tempfile.TemporaryDirectory(dir="/tmp") as path:
            monkeypatch.setenv("SUPERVISOR_HOME", f"{path}/home")
            yield Path(path)
    finally:
        os.seteuid(user)


def test_unreadable_files_are_noted_and_left(unprivileged):
    checkpoints = Checkpoints(unprivileged / "home", unprivileged)
    start, left = checkpoints.take(), []
    (unprivileged / "file").touch(0)
    (unprivileged / "folder").mkdir(0)
    assert checkpoints.changed(start, checkpoints.restore(start, left.append)) == left == ["file"]
    assert (unprivileged / "file").exists()


def test_a_vanished_workspace_is_an_error_and_can_be_restored(checkpoints, folder):
    folder.write({"a/b": "1"})
    original, start = folder.contents(), checkpoints.take()
    shutil.rmtree(folder.path)
    with pytest.raises(CheckpointError, match="is gone"):
        checkpoints.take()
    checkpoints.restore(start)
    assert folder.contents() == original


def test_a_failed_write_is_explained_and_spoils_no_later_checkpoint(checkpoints, directory, folder):
    start = checkpoints.take()
    folder.write({"a": os.urandom(3_000_000)})
    wait_until_cached(folder.path / "a")
    original, limits = folder.contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(CheckpointError, match="free space"):
            checkpoints.restore(start)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert folder.contents() == original
    assert not list(directory.rglob("tmp_*"))
    checkpoints.restore(checkpoints.restore(start))
    assert folder.contents() == original


def test_a_checkpoint_is_synced_before_its_id_is_returned(checkpoints, directory, folder, monkeypatch):
    synced, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: synced.add(os.fstat(fd).st_ino) or fsync(fd))
    folder.write({"a": "1"})
    checkpoints.take()
    holders = {path for file in directory.rglob("*") for path in (file, file.parent) if file.name != "refs"}
    assert {path.stat().st_ino for path in {*holders, directory.parent}} <= synced


def test_a_damaged_or_unknown_checkpoint_changes_nothing(checkpoints, directory, folder):
    folder.write({"a": os.urandom(5000)})
    start = checkpoints.take()
    blob = max(directory.glob("objects/*/*"), key=lambda path: path.stat().st_size)
    blob.write_bytes(blob.read_bytes()[:100] + b"damage" + blob.read_bytes()[106:])
    folder.write({"a": "2", "b": "2"})
    edited = folder.contents()
    for checkpoint, message in ((start, "damaged"), ("0" * 40, "no checkpoint"), ("--output=x", "no checkpoint")):
        with pytest.raises(CheckpointError, match=message):
            checkpoints.restore(checkpoint)
    assert folder.contents() == edited


def test_a_removed_directory_is_filled_again(checkpoints, directory, folder):
    folder.write({"a": "1"})
    start = checkpoints.take()
    shutil.rmtree(directory)
    assert checkpoints.take() == start
    folder.sh("rm a")
    Checkpoints(directory, folder.path).restore(start)
    assert folder.contents() == {"a": (b"1", False)}


def test_an_overlay_takes_some_files_from_another_checkpoint(checkpoints, folder):
    odd = os.fsdecode(b"caf\xe9")
    folder.write({"src/a": "old", "tests/a": "old", "tests/b": "old", odd: "old"})
    start = checkpoints.take()
    (folder.path / "tests/b").unlink()
    folder.write({"src/a": "new", "tests/a": "new", "tests/b/c": "new", "tests/d": "new", odd: "new"})
    contents, end = folder.contents(), checkpoints.take()
    mixed = checkpoints.overlay(end, start, set(checkpoints.changed(start, end)) - {"src/a", "tests/b/c"})
    assert {path: checkpoints.read(mixed, path) for path in checkpoints.paths(mixed)} == {
        r"caf\xe9": b"old",
        "src/a": b"new",
        "tests/a": b"old",
        "tests/b": b"old",
    }
    assert (checkpoints.read(mixed, "tests/d"), checkpoints.read(mixed, "tests")) == (None, None)
    assert folder.contents() == contents


@pytest.mark.parametrize("packing", ["true", "git gc -q"])
def test_the_first_checkpoint_shares_the_repository_s_objects_and_outlasts_them(
    checkpoints, directory, folder, packing
):
    folder.write({f"src/{n}": os.urandom(10_000) for n in range(30)})
    folder.sh(f"git init -q; git add -A; git commit -qm all; {packing}; echo uncommitted > notes")
    original, start = folder.sh("cksum notes src/*"), checkpoints.take()
    assert room_taken(directory) < 5000
    folder.sh("git rm -qr src; git commit -q --amend --allow-empty -m none; git reflog expire --expire=now --all")
    folder.sh("git gc -q --prune=now; rm notes")
    Checkpoints(directory, folder.path).restore(start)
    assert folder.sh("cksum notes src/*") == original


def test_a_repository_with_longer_ids_lends_nothing(checkpoints, directory, folder):
    folder.write({"a": "1"})
    folder.sh("git init -q --object-format=sha256; git add a; git commit -qm a; git gc -q")
    assert checkpoints.read(checkpoints.take(), "a") == b"1"
    assert not list(directory.rglob("*.pack"))


def test_a_leftover_lock_or_a_damaged_index_stops_nothing(checkpoints, directory, folder):
    folder.write({"a": "1"})
    checkpoints.take()
    (directory / "index.lock").touch()
    (directory / "index").write_bytes(b"\0" * 100)
    folder.write({"a": "2"})
    assert checkpoints.read(second := checkpoints.take(), "a") == b"2"
    checkpoints.drop_index()
    assert not (directory / "index").exists()
    assert checkpoints.take() == second


def test_others_may_take_checkpoints_at_the_same_time(checkpoints, directory, folder):
    """As `runs diff` does during a run. This one even sees other files."""
    folder.write({".gitignore": ".env", ".env": "mine"})
    checkpoints.take()
    other, done = Checkpoints(directory, folder.path, protect=[".env"]), threading.Event()

    def look():
        while not done.is_set():
            assert other.read(other.take(), ".env") == b"mine"

    with ThreadPoolExecutor() as pool:
        looking = pool.submit(look)
        try:
            for turn in range(10):
                folder.write({"a": str(turn)})
                assert checkpoints.read_many(checkpoints.take(), ["a", ".env"]) == {"a": b"%d" % turn, ".env": None}
        finally:
            done.set()
        looking.result()


def test_a_file_that_git_gives_up_on_because_it_moves_is_saved_all_the_same(checkpoints, folder, monkeypatch):
    folder.write({"busy": "1", "piped": "1", "steady": "1"})
    raw = Git.raw

    def interfering(git, *arguments, **options):
        if "--add" in arguments and (folder.path / "piped").is_file():
            folder.sh("printf 22 > busy; rm piped; mkfifo piped")
        return raw(git, *arguments, **options)

    monkeypatch.setattr(Git, "raw", interfering)
    found = checkpoints.read_many(checkpoints.take(), ["busy", "piped", "steady"])
    assert found == {"busy": b"22", "piped": None, "steady": b"1"}


def test_no_filter_or_hook_runs_and_no_attribute_changes_a_file(checkpoints, folder):
    files = {"a": b"$Id: 1 $\r\n", "sub/b": b"\xff"}
    folder.write(files | {".gitattributes": "a text eol=lf ident filter=mine\nb working-tree-encoding=UTF-16"})
    folder.write({"../hooks/post-index-change": "#!/bin/sh\ntouch ran"})
    folder.sh(
        """git init -q; chmod +x ../hooks/*; git config --global core.hooksPath "$PWD/../hooks"
        git config --global filter.mine.clean 'touch ran'"""
    )
    untouched = folder.contents()
    assert checkpoints.read_many(checkpoints.take(), files) == files
    assert folder.contents() == untouched


def test_a_later_checkpoint_is_what_a_first_one_would_be(checkpoints, folder, saved):
    folder.write(dict.fromkeys(["a.log", "src/a", "src/b.tmp", "out/kept"], "1"))
    for script in (
        "git init -q; mkdir -p empty/deep",
        "echo '*.log' > .gitignore; touch empty/deep/new",
        "echo '*' | tee src/.gitignore out/.gitignore",
        "git add -f out/kept",
        "rm -r empty; echo > empty; mkdir many; cd many; touch $(seq 150)",
        "rm src/.gitignore; git init -q src; echo '*.tmp' > src/.git/info/exclude",
        "rm -rf src/.git; : > .gitignore",
    ):
        wait_until_cached(folder.path)
        checkpoints.take()
        folder.sh(script)
        assert checkpoints.paths(checkpoints.take()) == saved(folder.path), script


def test_a_file_comes_back_with_permissions_that_it_got_later(checkpoints, folder):
    folder.write({"key": "1", "other": "1"})
    checkpoints.take()
    folder.sh("chmod 600 key; echo 2 > other")
    later = checkpoints.take()
    folder.sh("rm key")
    checkpoints.restore(later)
    assert (folder.path / "key").stat().st_mode & 0o777 == 0o600


def test_an_unchanged_workspace_costs_one_command(checkpoints, folder, monkeypatch):
    folder.write({"src/a": "1", "STATE.md": "1"})
    first, commands, start = checkpoints.take(), [], subprocess.Popen.__init__
    folder.sh("echo 2 > new; mv new STATE.md")
    monkeypatch.setattr(
        subprocess.Popen, "__init__", lambda *given, **keys: commands.append(1) or start(*given, **keys)
    )
    assert (checkpoints.take(), len(commands)) == (first, 1)


def test_ignored_files_that_changed_since_a_moment_are_named(checkpoints, folder):
    folder.write({".gitignore": "*.log\nSTATE.md", "old.log": "", "edited.log": "", "tracked.log": ""})
    folder.sh("git init -q; git add -f tracked.log")
    moment = time.time()
    wait_until_cached(folder.path / ".git")
    ignored = ["edited.log", "new/a.log", "node_modules/a/index.js"]
    folder.write(dict.fromkeys([*ignored, "tracked.log", "seen", "STATE.md", "__pycache__/a.pyc"], "1"))
    assert checkpoints.ignored_since(moment) == ignored


def test_each_changed_file_is_listed_with_its_own_patch(checkpoints, folder):
    folder.write({"old": "same\n" * 20, "big": "", "link": "a file\n", "login.py": "a\n"})
    start = checkpoints.take()
    folder.write({"big": "diff --git a/x b/x\n" * 150_000, "image": b"\0", "login.py": "b\nc\n", "tab\t": "x\n"})
    folder.sh("mv old new; ln -sf new link")
    changes = {change.path: change for change in checkpoints.file_changes(start, checkpoints.take(), 1000)}
    assert [(c.path, c.renamed_from, c.added, c.removed, c.cut) for c in changes.values()] == [
        ("big", None, 150_000, 0, True),
        ("image", None, None, None, False),
        ("link", None, 1, 1, False),
        ("login.py", None, 2, 1, False),
        ("new", "old", 0, 0, False),
        ("tab\t", None, 1, 0, False),
    ]
    assert 900 < len(changes["big"].patch) <= 1000
    assert changes["login.py"].patch.endswith("-a\n+b\n+c\n")


@pytest.mark.parametrize("swap", ["rm -r d; echo > d", "rm d/a; mkdir d/a", "rm d/a; mkfifo d/a", "rm -r d; ln -s d d"])
def test_a_path_that_changes_its_kind_during_a_checkpoint_is_no_error(checkpoints, folder, monkeypatch, swap):
    folder.write({"d/a": "1", "kept": "1"})
    listed = Lister.now
    monkeypatch.setattr(Lister, "now", lambda lister: (listed(lister), folder.sh(swap))[0])
    assert checkpoints.paths(checkpoints.take()) == ["kept"]


def test_a_full_workspace_is_named_and_keeps_its_file_whole(checkpoints, folder):
    folder.write({"a": b"1" * 3_000_000})
    start = checkpoints.take()
    folder.write({"a": "2"})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(CheckpointError, match=rf"saved as \w{{40}}.*\({folder.path}\)"):
            checkpoints.restore(start)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert folder.contents() == {"a": (b"2", False)}


def test_a_file_that_is_written_during_a_restore_stays(checkpoints, folder):
    folder.write({"edited": "1", "deleted": "1"})
    start = checkpoints.take()
    folder.sh("rm deleted; echo 2 > edited; echo 2 > added")
    with checkpoints.restoring(start) as (_, carry_out):
        folder.write(dict.fromkeys(["edited", "deleted", "added"], "from an editor"))
        contents = folder.contents()
        carry_out()
    assert folder.contents() == contents


def test_restore_goes_by_the_same_rules_once_the_workspace_has_moved(checkpoints, directory, folder):
    folder.write({".gitignore": "/.env", ".env": "mine", "node_modules/a.js": "a"})
    contents, start = folder.contents(), checkpoints.take()
    folder.sh(f"touch new; mv {folder.path} ../moved; ln -s moved {folder.path}")
    Checkpoints(directory, folder.path).restore(start)
    assert folder.contents() == contents


def test_a_shared_object_that_is_overwritten_in_the_repository_is_never_restored(checkpoints, folder):
    folder.write({"a": "original", "b": "forged"})
    folder.sh("git init -q; git add -A")
    start = checkpoints.take()
    original, forged = (f".git/objects/{name[:2]}/{name[2:]}" for name in folder.sh("git hash-object a b").split())
    folder.sh(f"chmod u+w {original}; cat {forged} > {original}; echo edited > a")
    with pytest.raises(CheckpointError, match="damaged"):
        checkpoints.restore(start)
    assert (folder.path / "a").read_text() == "edited\n"
