"""A pooled run's trees on the remote, from which another host takes it up as if after a crash of its own.

`refs/supervisor/RUN/files` is a chain of commits. Each has, in its tree, the trees that the run's state names, and
under `records/` what the run keeps beside them. The commits that the state names are its parents too.

The ref only moves from the commit that its pusher last saw. So a new owner shuts the old one out by pushing once, and
whatever else an owner pushes goes together with this ref.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from supervisor.errors import ConflictError
from supervisor.git.command import Git
from supervisor.git.committing import Tip, commit_tree
from supervisor.git.durable import write_durably
from supervisor.git.remote import Remote, clone_lock
from supervisor.git.trees import Trees

_RECORDS = ("checkpoints/authors.json", "protection/baselines/*.json")
_ALTERNATES = "checkpoints/objects/info/alternates"
_AUTHOR = {f"GIT_{who}_{what}": "supervisor" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def refs_of(run_id: str) -> str:
    return f"refs/supervisor/{run_id}"


def give(remote: Remote, run_id: str, commits: Sequence[str], blob: str | None) -> None:
    """Push what only the submitter's repository may have: the commits that a run starts from, and its plan's file."""
    git, ref = remote.git, f"{refs_of(run_id)}/given"
    tree = git("mktree", stdin=f"100644 blob {blob}\tplan\n" if blob else "")
    commit = commit_tree(git, tree, commits, f"What run {run_id} starts from")
    if remote.push({ref: (remote.look_up(ref), commit)}):
        raise ConflictError(f"Another command has just changed run {run_id}. Look again.")


def clone_of(records: Path) -> Path | None:
    """The host's clone from which a run's trees are read here, if they were ever fetched."""
    with suppress(OSError):
        clone = Path(os.fsdecode((records / _ALTERNATES).read_bytes().removesuffix(b"\n"))).parent.parent
        return clone if clone.is_relative_to(records.parent.parent / "clones") else None
    return None


def forget(clone: Git, run_id: str) -> None:
    """So that git may drop what was fetched of the run."""
    for ref in (clone.ask("for-each-ref", "--format=%(refname)", refs_of(run_id)) or "").split():
        clone("update-ref", "-d", ref)


class Replica:
    """It also stands in for `LocalBranches`: in a pool, a branch is the remote's."""

    def __init__(self, remote: Remote, run_id: str, records: Path) -> None:
        """`remote` is reached from this host's clone, and `records` is the run's own folder."""
        self._remote, self._clone = remote, remote.git
        self._run_id, self._records = run_id, records
        self._ref = f"{refs_of(run_id)}/files"
        self._last: str | None = None
        self._tree: str | None = None
        self._published: set[object] = set()

    def fetch(self) -> None:
        """After this, the run's trees can be read here."""
        theirs = f"{refs_of(self._run_id)}/*"
        with clone_lock(self._clone.executor.cwd):
            self._remote.fetch(f"+{theirs}:{theirs}", f"+refs/heads/*:refs/remotes/{self._remote.name}/*")
        write_durably(self._records / _ALTERNATES, os.fsencode(self._clone.executor.cwd / ".git/objects") + b"\n")
        self._last = self._clone.commit_of(self._ref)
        self._tree = self._last and self._clone.tree_of(self._last)

    def unpack(self, base: str) -> str | None:
        """Bring the run's records here, and the commit that it is built on. Format 0002 also kept its files' tree."""
        if not self._clone.commit_of(base):
            self._remote.fetch(base)
        if not self._tree:
            return None
        trees = Trees(self._clone)
        names = [
            name
            for name in trees.files(self._tree, ["records"])
            if any(Path("/", name).match(f"/records/{glob}") for glob in _RECORDS)
        ]
        for name, data in trees.read_many(self._tree, names).items():
            write_durably(self._records / name.removeprefix("records/"), data or b"")
        return self._clone.ask("rev-parse", "--verify", "--quiet", f"{self._tree}:files")

    def publish(self, trees: Collection[str], commits: Collection[str]) -> None:
        """Push whatever of these the remote lacks."""
        records = {
            f"records/{path.relative_to(self._records)}": path.read_bytes()
            for glob in _RECORDS
            for path in self._records.glob(glob)
        }
        wanted: set[object] = {*trees, *commits, *records.items()}
        if not wanted <= self._published:
            tree = self._clone("mktree", stdin="".join(f"040000 tree {tree}\t{tree}\n" for tree in trees))
            self._push(Trees(self._clone).with_files(tree, records), commits)
            self._published = wanted

    def fence(self) -> None:
        """From now on, the remote refuses whoever had the run before."""
        self._push(self._tree)

    def obtain(self, run_id: str) -> None:
        """Another run's trees."""
        self._remote.fetch(f"{refs_of(run_id)}/files")

    def tip(self, name: str) -> Tip | None:
        if not (commit := self._remote.look_up(f"refs/heads/{name}")):
            return None
        if not self._clone.commit_of(commit):
            self._remote.fetch(commit)
        return Tip(commit, self._clone.tree_of(commit))

    def move(self, name: str, old: str | None, new: str, *, dropping: str | None = None) -> bool:
        """Whether the remote's branch was at `old`, and is now at `new`."""
        return self._push(self._tree, also={f"refs/heads/{name}": (old, new)})

    def _push(
        self, tree: str | None, parents: Collection[str] = (), also: Mapping[str, tuple[str | None, str]] | None = None
    ) -> bool:
        tree = tree or self._clone("mktree")
        # No two owners may make the same commit, or the push of one would pass for the other's.
        message = f"The files of run {self._run_id}\n\n{os.urandom(8).hex()}\n"
        before = (f"-p{commit}" for commit in (self._last, *sorted(parents)) if commit)
        commit = self._clone.with_env(**_AUTHOR)("commit-tree", "--no-gpg-sign", *before, tree, stdin=message)
        moved = self._remote.push({self._ref: (self._last, commit), **(also or {})})
        if self._ref in moved:
            raise ConflictError(f"Run {self._run_id} has passed to another host, so the remote has refused this one.")
        if not moved:
            self._last, self._tree = commit, tree
        return not moved
