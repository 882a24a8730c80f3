"""A restore changes only what it can show first and undo afterwards, and only what is known to be the run's."""

import os
import random
import shutil
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest

from supervisor.git import store
from supervisor.git.checkpoints import Checkpoints, OwnWork
from supervisor.git.restoring import decide
from supervisor.git.trees import FILE, Entry

SEEDS = int(os.environ.get("TEST_SEEDS", "12"))
ONCE_FAILED = [169, 221, 236, 343, 355]
NAMES = ["a", "b", "c.log", ".env"]
RULES = ["a", "b/", "*.log", ".env", "/a/*", "!c.log", "*", "!a"]
LARGE = 200


@pytest.mark.parametrize(
    ("target", "present", "left", "theirs", "older", "outcome"),
    [
        ("1", "1", "1", {}, False, None),
        ("1", "2", "2", {}, False, "1"),
        ("1", None, None, {}, False, "1"),
        (None, "2", "2", {}, False, "remove"),
        (None, "2", "2", {}, True, "keep"),
        ("1", "3", "2", {}, False, "keep"),
        (None, "3", None, {}, False, "keep"),
        ("1", "3", "3", {"a": "2"}, False, "2"),
        ("1", "2", "2", {"a": "2"}, False, "keep"),
        ("1", None, None, {"a": None}, False, "keep"),
    ],
)
def test_what_is_decided_for_a_file(target, present, left, theirs, older, outcome):
    trees = ({"a": Entry(FILE, version)} if version else {} for version in (target, present, left))
    theirs = {path: version and Entry(FILE, version) for path, version in theirs.items()}
    write, remove, kept = decide(*trees, theirs, older={"a"} if older else ())
    outcomes = [entry.id for entry in write.values()] + ["remove"] * len(remove) + ["keep"] * len(kept)
    assert outcomes == ([outcome] if outcome else [])


class World:
    """A folder in which a run and a person take turns. No two writes have the same content."""

    def __init__(self, seed, folder, records):
        self.random, self.folder, self.records, self.serial = random.Random(seed), folder, records, count()
        self.lasting = Checkpoints(records, folder.path) if seed % 2 == 0 else None
        self.edit("person", 12)
        for path in self.files():
            os.utime(folder.path / path, (0, 0), follow_symlinks=False)
        self.began = time.time() - 1
        self.start = self.left = self.checkpoints.take()
        self.original = self.files()

    @property
    def checkpoints(self):
        """Afresh, as each command has them, or lasting, as a run has them."""
        return self.lasting or Checkpoints(self.records, self.folder.path)

    def files(self):
        modes = {path: (self.folder.path / path).lstat().st_mode for path in self.folder.contents()}
        return {path: (content, modes[path]) for path, content in self.folder.contents().items()}

    def edit(self, author, times, *, rules=True):
        """Returns the paths that were written."""
        before = self.files()
        for _ in range(times):
            names = self.random.choices(NAMES, k=self.random.randint(1, 3))
            text = f"{author} {next(self.serial)}"
            kind = self.random.choice(["file"] * 4 + ["large", "link", "gone", "moved"] + ["rules"] * rules)
            if kind == "rules":
                names[-1], text = ".gitignore", "\n".join([*self.random.sample(RULES, 2), f"# {text}"])
            path = self.cleared(names)
            if kind == "link":
                path.symlink_to(text)
            elif kind == "moved":
                sources = sorted(name for name in self.files() if not name.endswith(".gitignore"))
                if sources and author == "run":
                    (self.folder.path / self.random.choice(sources)).rename(path)
            elif kind != "gone":
                path.write_text(text.ljust(LARGE + 1) if kind == "large" else text)
                path.chmod(self.random.choice([0o644, 0o644, 0o600, 0o755, 0o700, 0o444]))
        return {path for path, file in self.files().items() if before.get(path) != file}

    def cleared(self, names):
        path = self.folder.path
        for name in names:
            if not path.is_dir():
                path.unlink(missing_ok=True)
                path.mkdir()
            path /= name
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        return path

    def work(self, **options):
        self.catch_up()
        self.edit("run", 6, **options)
        self.left = self.checkpoints.take()

    def catch_up(self):
        self.checkpoints.note_rest(1, self.left, now := self.checkpoints.take())
        self.left = now

    def restore(self, checkpoint, since, *, steps=None, everything=False):
        """As the command does. It is interrupted after `steps` changes to any folder."""
        before = self.files()
        own = None if everything else OwnWork(self.left, since, self.began)
        with self.checkpoints.restoring(checkpoint, own=own) as (plan, carry_out):
            assert self.files() == before
            self.catch_up()
            with suppress(KeyboardInterrupt):
                with interrupted(steps):
                    carry_out()
                self.left = self.checkpoints.take()
        changed = {path for path, _ in before.items() ^ self.files().items()}
        assert changed == set(plan.changed) if steps is None else changed <= set(plan.changed)
        return plan


@contextmanager
def interrupted(steps):
    taken = count()

    def counted(change):
        def step(*arguments, **options):
            if next(taken) == steps:
                raise KeyboardInterrupt
            return change(*arguments, **options)

        return step

    with patch.multiple(Path, **{name: counted(getattr(Path, name)) for name in ("unlink", "replace", "rmdir")}):
        yield


@pytest.fixture(params=sorted({*range(SEEDS), *ONCE_FAILED}))
def world(request, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_FILE_BYTES", LARGE)
    monkeypatch.setattr(store, "_MOST_UNINDEXED", 8)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return World(request.param, folder, tmp_path / "checkpoints")


def test_the_rule(world):
    chance = world.random.random
    world.work()
    written = world.edit("person", world.random.randint(0, 3))
    if chance() < 0.5:
        world.work(rules=False)
        written |= world.edit("person", world.random.randint(0, 3))
    before, everything = world.files(), chance() < 0.2
    unseen = world.original.keys() - set(world.checkpoints.paths(world.start))
    steps = world.random.randrange(20) if chance() < 0.5 else None

    plan = world.restore(world.start, 0, steps=steps, everything=everything)
    after = world.files()
    for path, file in before.items():
        is_theirs = path in written and "person" in str(file) and not everything
        if is_theirs or (path in unseen and file == world.original[path]):
            assert after.get(path) == file, path
    if steps is None and not everything:
        in_the_way = {*world.checkpoints.paths(world.start), *written}
        elsewhere = {content for path, (content, _) in before.items() if path not in in_the_way}
        only_copies = {world.original[path][0] for path in unseen} & elsewhere
        assert only_copies <= {content for content, _ in after.values()}
    if steps is None:
        for path in world.checkpoints.paths(world.start):
            is_back = path in after and after[path][0] == world.original[path][0]
            assert is_back or path in {*plan.kept, *plan.left, *written}, path
            assert not is_back or path not in plan.write or not after[path][1] & ~world.original[path][1], path

    if chance() < 0.5:
        world.restore(plan.saved, None, steps=world.random.randrange(20))
    world.restore(plan.saved, None)
    assert world.files() == before
