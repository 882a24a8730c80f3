"""A pooled run's files on the remote, from which another host takes it up as if after a crash of its own.

`refs/supervisor/RUN/files` is a chain of commits. Each has, in its tree:

    files/          the work
    worktree.json   where HEAD and the branch stood, and the checkpoint of that moment
    checkpoints/    every checkpoint so far
    records/        what the run keeps beside its checkpoints
    commits         those that the run's state names. They are parents too, so that git sends them

The ref only moves from the commit that its pusher last saw. So a new owner shuts the old one out by pushing once, and
whatever else an owner pushes goes together with this ref.
"""

import json
import os
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dulwich.object_store import DiskObjectStore, commit_tree_changes
from dulwich.objects import Blob, Commit, ObjectID, RawObjectID, ShaFile
from dulwich.objects import Tree as GitTree
from dulwich.pack import Pack, PackFileDisappeared, write_pack_index, write_pack_objects

from supervisor.errors import ConflictError, SupervisorError
from supervisor.git.checkpoints import Workspace
from supervisor.git.command import Git
from supervisor.git.durable import draft_in, publish, sync, write_durably
from supervisor.git.remote import Remote, clone_lock
from supervisor.git.repository import with_folders
from supervisor.git.store import create_repository
from supervisor.git.trees import FILE
from supervisor.git.worktree import Worktree

_RECORDS = (
    "checkpoints/authors.json", "checkpoints/scopes/*.json", "checkpoints/undo/*.json",
    "protection/baselines/*.json", "furnishings.json",
)  # fmt: skip
_IMAGE = "worktree.json"
_ALTERNATES = "checkpoints/objects/info/alternates"
_AUTHOR = b"supervisor <supervisor@localhost>"
_FEWEST_IN_A_PACK = 20
_BATCH_BYTES = 32_000_000
_MOST_PACKS = 60


class Entry(NamedTuple):
    mode: int
    object_id: ObjectID


Tree = dict[str, Entry]  # by path within the workspace


def save_tree(objects: "Objects", tree: Tree, base: tuple[str, Tree] | None = None) -> str:
    """Returns its id. With `base`, an id and its files, only the folders that differ from that are built."""
    base_id, old = base or (None, {})
    added = {path: entry for path, entry in tree.items() if old.get(path) != entry}
    # A file that takes a folder's place has already removed all that was in it.
    removed = [path for path in old.keys() - tree.keys() if added.keys().isdisjoint(with_folders([path]))]
    changes: list[tuple[bytes, int | None, ObjectID | None]] = [(os.fsencode(path), None, None) for path in removed]
    changes += [(os.fsencode(path), entry.mode, entry.object_id) for path, entry in added.items()]
    return commit_tree_changes(objects, ObjectID(base_id.encode()) if base_id else GitTree(), changes).decode()


class Objects(DiskObjectStore):
    """What is added can be read at once, and is on disk after `flush`."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory / "objects")
        self._folder = directory / "objects"
        self._unsynced: set[Path] = set()
        self._unwritten: dict[bytes, ShaFile] = {}
        self._unwritten_bytes = 0
        self._known_packs = self.packs

    def add_object(self, obj: ShaFile) -> None:
        if self._is_packed(obj):
            return
        loose = _loose_name(obj)
        if not os.path.lexists(f"{self._folder}/{loose}"):
            self._queue(obj)

    def get_raw(self, name: RawObjectID | ObjectID) -> tuple[int, bytes]:
        if (obj := self._unwritten.get(name)) is not None:
            return obj.type_num, obj.as_raw_string()
        return super().get_raw(name)

    def flush(self) -> None:
        """A few objects get a file each. Many get a pack, which takes one sync for them all."""
        if len(self._unwritten) >= _FEWEST_IN_A_PACK:
            self._write_pack(list(self._unwritten.values()))
        else:
            for obj in self._unwritten.values():
                write_durably(self._folder / _loose_name(obj), obj.as_legacy_object())
        self._unwritten, self._unwritten_bytes = {}, 0
        while self._unsynced:
            sync(self._unsynced.pop())

    def merge_small_packs(self) -> None:
        """dulwich keeps files open for each pack that it searches, and a process may have only so many."""
        if len(self._known_packs) <= _MOST_PACKS:
            return
        with suppress(FileNotFoundError, PackFileDisappeared):  # another process is merging them
            small = sorted(self._folder.glob("pack/*.idx"), key=_pack_size)[: -_MOST_PACKS // 2]
            for index in small:
                with Pack(str(index.with_suffix("")), object_format=self.object_format) as pack:
                    for obj in pack.iterobjects():
                        self._queue(obj)
            self.flush()
            for index in small:
                index.unlink()
                index.with_suffix(".pack").unlink()
        self.close()  # forgets the packs that are gone
        self._known_packs = self.packs

    def _is_packed(self, obj: ShaFile) -> bool:
        """`in` would list the packs afresh for each object that it does not find."""
        with suppress(PackFileDisappeared):
            return any(obj.id in pack for pack in self._known_packs)
        return False

    def _queue(self, obj: ShaFile) -> None:
        self._unwritten[obj.id] = obj
        self._unwritten_bytes += obj.raw_length()
        if self._unwritten_bytes > _BATCH_BYTES:
            self.flush()

    def _write_pack(self, objects: list[ShaFile]) -> None:
        """The pack, then the index that makes it visible. The name is new, so merging never removes what it wrote."""
        folder, name = self._folder / "pack", f"pack-{os.urandom(20).hex()}"
        with draft_in(folder) as pack, draft_in(folder) as index:
            places, checksum = write_pack_objects(pack, objects, self.object_format, compression_level=1)
            write_pack_index(index, sorted((sha, *place) for sha, place in places.items()), checksum)
            publish(pack, folder / f"{name}.pack")
            publish(index, folder / f"{name}.idx")
        self._unsynced.add(folder)


@contextmanager
def open_objects(directory: Path) -> Iterator[Objects]:
    """What is added is on disk when the block ends."""
    with closing(Objects(directory)) as objects:
        objects.merge_small_packs()
        yield objects
        objects.flush()


def _loose_name(obj: ShaFile) -> str:
    name = obj.id.decode()
    return f"{name[:2]}/{name[2:]}"


def _pack_size(index: Path) -> int:
    return index.with_suffix(".pack").stat().st_size


def refs_of(run_id: str) -> str:
    return f"refs/supervisor/{run_id}"


def give(remote: Remote, run_id: str, base: str, blob: str | None) -> None:
    """Push what only the submitter's repository may have: the run's first commit, and its plan's file."""
    git, ref = remote.git, f"{refs_of(run_id)}/given"
    tree = git("mktree", stdin=f"100644 blob {blob}\tplan\n" if blob else "")
    commit = git("commit-tree", "--no-gpg-sign", "-p", base, tree, stdin=f"What run {run_id} starts from")
    if remote.push({ref: (remote.look_up(ref), commit)}):
        raise ConflictError(f"Another command has just changed run {run_id}. Look again.")


def clone_of(records: Path) -> Path | None:
    """The clone from which a run's checkpoints are read here, if they were ever fetched."""
    with suppress(OSError):
        return Path(os.fsdecode((records / _ALTERNATES).read_bytes().removesuffix(b"\n"))).parent.parent
    return None


def forget(clone: Git, run_id: str) -> None:
    """So that git may drop what was fetched of the run."""
    for ref in (clone.ask("for-each-ref", "--format=%(refname)", refs_of(run_id)) or "").split():
        clone("update-ref", "-d", ref)


class Replica:
    def __init__(self, remote: Remote, run_id: str, records: Path) -> None:
        """`remote` is reached from this host's clone, and `records` is the run's own folder."""
        self._clone = remote.git
        self._run_id = run_id
        self._ref = f"{refs_of(run_id)}/files"
        self._records = records
        self._store = records / "checkpoints"
        self._remote = remote
        self._last: str | None = None
        self._tree: str | None = None

    def fetch(self) -> None:
        """After this, the run's checkpoints can be read here."""
        clone, theirs, name = self._clone.executor.cwd, f"{refs_of(self._run_id)}/*", self._remote.name
        with clone_lock(clone):
            self._remote.fetch(f"+{theirs}:{theirs}", f"+refs/heads/*:refs/remotes/{name}/*")
        create_repository(self._store)
        write_durably(self._records / _ALTERNATES, os.fsencode(clone / ".git/objects") + b"\n")
        self._last = self._clone.commit_of(self._ref)
        self._tree = self._last and self._clone.tree_of(self._last)

    def obtain(self, commit: str) -> None:
        """One that another run has pushed."""
        self._remote.fetch(commit)

    def fence(self) -> None:
        """From now on, the remote refuses whoever had the run before."""
        self._push(self._tree)

    def save(
        self, worktree: Worktree | None, workspace: Workspace, trees: Collection[str], commits: Collection[str]
    ) -> None:
        """Push whatever of these the remote lacks. With no `worktree`, its last image stands."""
        parents = set(commits)
        with open_objects(self._store) as objects:
            entries = {f"checkpoints/{tree[:2]}/{tree[2:]}": _folder(tree) for tree in trees}
            entries["commits"] = _file(objects, "\n".join(sorted(commits)).encode())
            # An agent may have wrecked its worktree. The step that needs it says so, and that must be recorded.
            with suppress(SupervisorError):
                if worktree:
                    image, heads = _image(objects, worktree, workspace)
                    entries, parents = entries | image, parents | heads
            entries |= {f"records/{path}": _file(objects, data) for path, data in self._read_records()}
            tree = save_tree(objects, entries, (self._tree, {}) if self._tree else None)
        if tree != self._tree:
            self._push(tree, parents)

    def unpack(self, worktree: Worktree, workspace: Workspace) -> None:
        """Make the worktree as it last was on another host, but for the files that git ignores."""
        git, tree = self._remote.reading_also(self._store / "objects").git, self._tree
        names = git("ls-tree", "-r", "--name-only", tree, "--", "records", _IMAGE).splitlines() if tree else []
        for name in names:
            if any(Path("/", name).match(f"/records/{glob}") for glob in _RECORDS):
                data = git("cat-file", "blob", f"{tree}:{name}").encode()
                write_durably(self._records / name.removeprefix("records/"), data)
        worktree.make(worktree.path, ())
        if _IMAGE not in names:
            return
        was = json.loads(git("cat-file", "blob", f"{tree}:{_IMAGE}"))
        worktree.point_at(was["tip"] or worktree.branch.base)
        worktree.check_out(was["head"])
        if was["holds_branch"]:
            worktree.hold_branch()
        worktree.stage(git("rev-parse", f"{tree}:files"))
        worktree.git("reset", "--quiet")
        # The checkpoint adds what the checks left, whose loss would pass for the agent's change. The setup runs again.
        furnished = {worktree.path / path for path in worktree.furnishings}
        workspace.checkpoints.restore(was["checkpoint"], only=lambda path: workspace.path / path not in furnished)
        worktree.note_byproducts()

    def tip(self, branch: str) -> str | None:
        """As the remote has it now."""
        if commit := self._remote.look_up(f"refs/heads/{branch}"):
            self.obtain(commit)
        return commit

    def move(self, branch: str, old: str | None, new: str) -> bool:
        """Whether the remote's branch was at `old`, and is now at `new`."""
        return self._push(self._tree, also={f"refs/heads/{branch}": (old, new)})

    def _push(
        self, tree: str | None, parents: Collection[str] = (), also: dict[str, tuple[str | None, str]] | None = None
    ) -> bool:
        with open_objects(self._store) as objects:
            tree = tree or save_tree(objects, {})
            # No two owners may make the same commit, or the push of one would pass for the other's.
            message = f"The files of run {self._run_id}\n\n{os.urandom(8).hex()}\n"
            commit = _commit(objects, tree, [*filter(None, [self._last]), *sorted(parents)], message)
        remote = self._remote.reading_also(self._store / "objects")
        moved = remote.push({self._ref: (self._last, commit), **(also or {})})
        if self._ref in moved:
            raise ConflictError(f"Run {self._run_id} has passed to another host, so the remote has refused this one.")
        if not moved:
            self._last, self._tree = commit, tree
        return not moved

    def _read_records(self) -> Iterator[tuple[str, bytes]]:
        for glob in _RECORDS:
            for file in self._records.glob(glob):
                yield str(file.relative_to(self._records)), file.read_bytes()


def _image(objects: Objects, worktree: Worktree, workspace: Workspace) -> tuple[Tree, set[str]]:
    """The worktree as entries of a tree, and the commits that those name."""
    head, tip = worktree.head, worktree.outside.tip(worktree.branch.name)
    checkpoint = workspace.checkpoints.take()
    facts = {"head": head, "tip": tip, "holds_branch": worktree.holds_branch, "checkpoint": checkpoint}
    entries = {
        "files": _folder(worktree.snapshot()),
        _IMAGE: _file(objects, json.dumps(facts).encode()),
        f"checkpoints/{checkpoint[:2]}/{checkpoint[2:]}": _folder(checkpoint),
    }
    return entries, {head, tip or head}


def _folder(tree: str) -> Entry:
    return Entry(stat.S_IFDIR, ObjectID(tree.encode()))


def _file(objects: Objects, data: bytes) -> Entry:
    blob = Blob.from_string(data)
    objects.add_object(blob)
    return Entry(FILE, blob.id)


def _commit(objects: Objects, tree: str, parents: list[str], message: str) -> str:
    commit = Commit()
    commit.tree, commit.parents = ObjectID(tree.encode()), [ObjectID(parent.encode()) for parent in parents]
    commit.author = commit.committer = _AUTHOR
    commit.author_time = commit.commit_time = int(time.time())
    commit.author_timezone = commit.commit_timezone = 0
    commit.message = message.encode()
    objects.add_object(commit)
    return commit.id.decode()
