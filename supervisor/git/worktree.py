"""An agent's worktree: reading its files as a tree, putting a tree there, and removing it with nothing lost."""

import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from supervisor.errors import SetupError
from supervisor.git.checkouts import Checkout, remove_folder
from supervisor.git.command import Git, unquoted
from supervisor.git.durable import write_durably
from supervisor.git.leaks import Gate
from supervisor.git.listing import LEFT_BY_TOOLS, NEVER_LISTED
from supervisor.model.branch import Branch
from supervisor.process.secrets import is_env_file, secrets_of

LARGE_FILE = 10_000_000
MOST_KEPT = 100
"""An ignored folder with more files is taken for a build's."""
_LARGE_OBJECTS = ("rev-list", "--objects", "--quiet", f"--filter=blob:limit={LARGE_FILE}", "--filter-print-omitted")
_IN_TOOL_FOLDER = re.compile(rf"(?:[^/]+/)*?(?:{'|'.join(map(re.escape, LEFT_BY_TOOLS))})(?=/|$)")
_LEFTOVER = re.compile(
    r"""(^|/)( [^/]+\.(orig|rej|bak|log|log\.\d+|tmp|pid|pyc|sw[a-p]) | [^/]+~ | \#[^/]+\# | nohup\.out | core\.\d+
             | \.env(\.(?!example|sample|template|dist)[^/]+)? )$""",
    re.VERBOSE,
)
_TEST_DATA = re.compile(
    r"(^|/)(__)?(tests?|specs?|fixtures|test_?data|goldens?|expected)(__)?/.*\.(log|log\.\d+|tmp|pid|orig|rej|bak)$"
)


@dataclass(frozen=True)
class Snapshot:
    tree: str
    head: str
    """Where the agent has left HEAD."""
    own_commit: str | None = None
    """The newest that it has made on top of the base."""
    leftovers: tuple[str, ...] = ()
    nested: tuple[str, ...] = ()
    """Repositories inside this one, which no tree can hold."""


class Worktree(Checkout):
    def __init__(self, branch: Branch, records: Path, outside: Git, inside: Git, ours: Collection[str] = ()) -> None:
        """The files in `ours` are supervisor's to write, so a snapshot has them as the base does."""
        super().__init__(branch, records, outside, inside)
        self.ours = ours
        self.last: Snapshot | None = None
        self.index = self.git_dir / "supervisor-index"

    @property
    def own(self) -> Git:
        """The agent's staging stays as it is, and the flags with which an index hides a change have no say."""
        Path(f"{self.index}.lock").unlink(missing_ok=True)
        return self.git.with_env(GIT_INDEX_FILE=str(self.index))

    @property
    def gate(self) -> Gate:
        self.learn_secrets()
        private = (path for path in self.setup_record.copied if not _IN_TOOL_FOLDER.match(path))
        return Gate(self.outside, self.executor.mask, [Path(self.branch.repository, path) for path in private])

    def learn_secrets(self) -> None:
        """Of the env files that `copy` and the setup have put here."""
        installed = self.setup_record
        files = (self.path / path for path in (*installed.copied, *installed.built))
        self.executor.mask.learn(secrets_of(file for file in files if is_env_file(file.name)))

    def make(self, commit: str) -> None:
        super().make(commit)
        (self.records / "byproducts.json").unlink(missing_ok=True)
        shutil.copy2(self.git_dir / "index", self.index)  # it knows that the files are unchanged

    def snapshot(self) -> Snapshot:
        """The work: all the files, but for ignored ones, leftovers, and what `copy` and the setup made."""
        git, base = self.own, self.branch.base
        head, own_commit = self._commits()
        git("read-tree", "--reset", head)
        committed = git.names("diff-tree", "-r", "--name-only", "--diff-filter=A", base, head) if head != base else []
        changed, new = self._differing(git)
        work = self._work_among([*committed, *new])
        if unwanted := {*committed, *(self.ours if head != base else ())} - set(work):
            resetting = git.with_options("--literal-pathspecs")
            resetting.raw("reset", "-q", base, "--pathspec-from-file=-", "--pathspec-file-nul", stdin=_nul(unwanted))
        nested = [path for path in work if path.endswith("/")]
        if paths := {*changed, *set(work).difference(committed)} - {*unwanted, *self.ours, *nested}:
            git.names("update-index", "--add", "--remove", "--replace", "--stdin", stdin=paths)
        leftovers = [path for path in (*committed, *new) if _is_leftover(path) and path not in self._installed_files()]
        tree = git("write-tree")
        if self.branch.url:  # a pool pushes every snapshot
            tree, own_commit = self.gate.masked(base, tree), None if self.must_be_folded(own_commit) else own_commit
        self.last = Snapshot(tree, head, own_commit, tuple(leftovers), tuple(nested))
        return self.last

    def _commits(self) -> tuple[str, str | None]:
        """HEAD, and the newest commit that builds on the base, wherever the agent has left that and the branch."""
        base = newest = self.branch.base
        asked = f"refs/heads/{self.branch.name}\nHEAD\n"
        answers = self.git("cat-file", "--batch-check=%(objectname)", stdin=asked).splitlines()
        tip, head = (base if " " in answer else answer for answer in answers)
        for candidate in (tip, head):
            newest = candidate if self.outside.is_ancestor(newest, candidate) else newest
        return head, None if newest == base else newest

    @staticmethod
    def _differing(git: Git) -> tuple[list[str], list[str]]:
        """From `git`'s index: the files that are changed or gone, and new ones. A repository ends in a slash."""
        listed = git.names("ls-files", "-t", "--modified", "--others", "--exclude-standard")
        return [line[2:] for line in listed if line[0] != "?"], [line[2:] for line in listed if line[0] == "?"]

    def _work_among(self, new: Sequence[str]) -> list[str]:
        """A tool's folder is work only if the repository keeps that very folder."""
        in_folder = {path: found[0] for path in new if (found := _IN_TOOL_FOLDER.match(path))}
        folders = set(in_folder.values())
        kept = {None, *(self.git.names("ls-tree", "--name-only", self.branch.base, "--", *folders) if folders else ())}
        installed = self._installed_files() if new else set()
        return [
            path
            for path in new
            if in_folder.get(path) in kept and not (path in installed or path in self.ours or _is_leftover(path))
        ]

    def _installed_files(self) -> set[str]:
        """What `copy` brought, edited or not, and what the setup made that nobody has edited since."""
        made: dict[str, str] = {}
        with suppress(FileNotFoundError):
            made = json.loads((self.records / "byproducts.json").read_bytes())
        paths = {unquoted(path): signature for path, signature in made.items()}
        return {*self.setup_record.copied, *(path for path in paths if paths[path] == self._signature(path))}

    def _signature(self, path: str) -> str:
        with suppress(OSError):
            status = (self.path / path).lstat()
            return "a repository" if path.endswith("/") else f"{status.st_size} {status.st_mtime_ns}"
        return ""

    def set_up(
        self, tree: str, project: Path, globs: Sequence[str], setup: str | None, run: Callable[[], None]
    ) -> None:
        """What is new afterwards is no part of the work, until someone edits it."""
        if setup:
            self.snapshot()
        self.install(self.own, tree, project, globs, setup, run)
        made = {path: self._signature(path) for path in self._differing(self.own)[1]} if setup else {}
        write_durably(self.records / "byproducts.json", json.dumps(made).encode())

    def put(self, tree: str, head: str, *, staged: bool, detached: bool = False) -> None:
        """In place of the last snapshot. Unless it is `staged`, what `tree` has beyond `head` shows as edits."""
        if not detached:
            self.attach(self.branch.name, head)
        self.put_files(tree)
        if staged:
            shutil.copy2(self.index, draft := self.git_dir / "index.new")
            draft.replace(self.git_dir / "index")
        else:
            self.git("read-tree", "--reset", head)
        if detached:  # last, or after a crash the old files would be taken for a person's edits
            self.detach(head)

    def put_files(self, tree: str) -> None:
        self.last = None
        self.write_files(self.own, tree)

    def clear_for_the_next(self) -> bool:
        """Remove the last run's leftovers. False if there is more here than its last snapshot holds."""
        changed, new = self._differing(self.own)
        if set(changed).difference(self.ours) or self._work_among(new):
            return False
        for path in set(filter(_is_leftover, new)) - self._installed_files():
            remove_folder(self.path / path)
        return True

    def left_out(self, most: int = 5) -> list[str]:
        """What is here and in no tree, and that neither `copy` nor the setup has made.

        A folder with more than the `most` files is named whole, and ends in a slash.
        """
        installed = self.setup_record
        ignored = self.own.names("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
        found = [*ignored, *(self.last.leftovers if self.last else ())]
        known = (*installed.copied, *installed.built, *self.ours)
        paths = [path for path in found if NEVER_LISTED.isdisjoint(path.split("/")) and not path.startswith(known)]
        return [file for path in paths for file in self._few_files_in(path, most)]

    def changed_at(self, path: str) -> float:
        return (self.path / path).lstat().st_ctime

    def copy_left_out(self, into: Path) -> bool:
        """Before it is removed, since an ignore rule may have caught somebody's work. Returns whether there was any."""
        room, paths = LARGE_FILE, self.left_out(MOST_KEPT) if self.exists and self.index.exists() else []
        for file in sorted((self.path / path for path in paths if not _IN_TOOL_FOLDER.match(path)), key=_size):
            if (room := room - _size(file)) >= 0 and file.is_file() and not file.is_symlink():
                (copy := into / file.relative_to(self.path)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with suppress(PermissionError):
                    shutil.copy2(file, copy)
        return into.exists()

    def _few_files_in(self, path: str, most: int) -> list[str]:
        if not path.endswith("/") or _IN_TOOL_FOLDER.match(path):
            return [path]
        files: list[str] = []
        for top, folders, names in os.walk(self.path / path):
            folders[:] = set(folders) - NEVER_LISTED
            if len(files := files + [os.path.relpath(Path(top, name), self.path) for name in names]) > most:
                return [path]
        return files

    def nested_work(self, snapshot: Snapshot) -> list[str]:
        """Repositories inside this one with work that no tree can hold, and that would go with the worktree."""
        found = [path.rstrip("/") for path in snapshot.nested]
        if snapshot.head == self.branch.base and not (self.path / ".gitmodules").exists():
            return found
        for line in self.git.names("ls-tree", "-r", snapshot.tree):
            if line.startswith("160000 ") and (self.path / (path := line.partition("\t")[2]) / ".git").exists():
                git = replace(self.git, options=("-C", str(self.path / path)))
                edited = git("status", "--porcelain", "--untracked-files=no")
                moved = [line] != self.git.names("ls-tree", self.branch.base, "--", path)
                if edited or (moved and git("rev-list", "-1", "HEAD", "--not", "--remotes")):
                    found.append(path)
        return found

    def origin_of(self, snapshot: Snapshot) -> str:
        """The commit that the work was done on. After a hard reset or a switch, that is older than the base.

        A soft reset or an amendment moves HEAD too, and keeps the files. So it is whichever they are closer to.
        """
        base = self.branch.base
        fork = base if snapshot.head == base else self.outside.ask("merge-base", base, snapshot.head) or base
        apart = [f":(exclude,literal){path}" for path in self.ours]

        def distance(commit: str) -> int:
            return sum(counts(self.outside, commit, snapshot.tree, "--", *apart))

        return base if fork == base else min(base, fork, key=distance)

    def must_be_folded(self, commit: str | None) -> bool:
        """Whether the commits up to it hold what no history may: what is no work, a large file or a secret."""
        if not commit or commit == self.branch.base:
            return False
        git, since, installed = self.outside, f"{self.branch.base}..{commit}", self._installed_files()
        added = (path.strip("\n") for path in git.names("log", "--format=", "--name-only", "--diff-filter=ACR", since))
        return bool(
            any(path in installed or _is_leftover(path) for path in added)
            or git(*_LARGE_OBJECTS, since)
            or self.gate.in_commits(self.branch.base, commit)
        )

    def save(self, message: str, name: str, known: Collection[str | None] = ()) -> bool:
        """Commit the files on the branch `name`, with no hook to refuse them, unless they are `known` to be safe.

        A person may push that branch, and no agent is left to take a secret out. So it gets a mask in its place.
        """
        if not self.exists:
            return False
        snapshot, git, base = self.snapshot(), self.outside, self.branch.base
        if nested := self.nested_work(snapshot):
            raise SetupError(f"{self.path / nested[0]} is a repository of its own, with work that is nowhere else.")
        if snapshot.tree in known:
            return False
        parents = [git.tip(name) or git.tip(self.branch.name) or base]
        if not git.is_ancestor(snapshot.head, parents[0]):
            parents.append(snapshot.head)
        tree, kept = self.gate.masked(base, snapshot.tree), [p for p in parents if not self.must_be_folded(p)]
        if kept == parents and len(kept) == 1 and any(tree == git.tree_of(commit) for commit in (*kept, snapshot.head)):
            return False
        on = (f"-p{parent}" for parent in kept or [base])
        git("update-ref", f"refs/heads/{name}", git("commit-tree", "--no-gpg-sign", *on, tree, stdin=message))
        return True


def counts(git: Git, *arguments: str) -> tuple[int, int, int]:
    """Of the files that differ, and of the lines that were added and removed."""
    rows = [line.split("\t") for line in git("diff-tree", "-r", "--numstat", *arguments).splitlines()]
    added, removed = (sum(int(row[column]) for row in rows if row[column] != "-") for column in (0, 1))
    return len(rows), added, removed


def _size(file: Path) -> int:
    return file.lstat().st_size


def _is_leftover(path: str) -> bool:
    return bool(_LEFTOVER.search(path)) and not _TEST_DATA.search(path)


def _nul(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))
