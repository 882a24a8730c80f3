"""Making and removing a checkout of our own: an agent's worktree, or a bench."""

import json
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from supervisor.errors import SetupError
from supervisor.git.command import Git, without_git_location
from supervisor.git.durable import write_durably
from supervisor.model.branch import Branch

_SUBMODULE = "160000 "
_LONG_AGO = 10**18
"""Nanoseconds since 1970."""
_SHARED_EVEN_IF_ABSENT = ("packed-refs", "shallow")
_UNDER_WAY = ("MERGE_HEAD", "MERGE_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "sequencer")


@dataclass(frozen=True)
class SetupRecord:
    """What `copy` and the setup have put in a checkout, beside the files of its tree."""

    setup: str | None = None
    tree: str | None = None
    """The one that the setup ran on. None until it has."""
    copied: list[str] = field(default_factory=list)
    built: list[str] = field(default_factory=list)
    """A folder that is all the setup's ends in a slash."""
    read: list[str] = field(default_factory=list)
    """The tree's files that the setup was seen to read, and so may have built from."""


class Checkout:
    def __init__(self, branch: Branch, records: Path, outside: Git, inside: Git) -> None:
        """`outside` is in the user's repository, with their logins, and never looks at a file that an agent wrote.

        `inside` has the run's executor, since a hook or a filter may be the agent's code.
        """
        self.branch, self.records, self.outside = branch, records, outside
        self.executor = inside.executor
        self.path = Path(branch.worktree)
        self.git_dir = Path(branch.git_dir, "worktrees", self.path.name)
        # It is told where the repository is, because the agent may have replaced the checkout's `.git`.
        at_the_top = replace(inside, executor=replace(inside.executor, cwd=self.path))
        whole = ("-c", "core.sparseCheckout=false")
        self.git = at_the_top.with_options(f"--git-dir={self.git_dir}", "--work-tree=.", *whole)
        # A change of branch that was made in a sandbox would stay there.
        self.refs = outside.with_options(f"--git-dir={self.git_dir}", "-c", "core.hooksPath=/dev/null")

    @property
    def exists(self) -> bool:
        return self.path.is_dir() and self.git_dir.is_dir()

    def make(self, commit: str) -> None:
        """Detached, and whole even where the user's checkout is sparse. Safe to repeat after a crash."""
        self.remove()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.records.mkdir(mode=0o700, parents=True, exist_ok=True)
        whole = self.outside.with_options("-c", "core.sparseCheckout=false")
        whole("worktree", "add", "--quiet", "--detach", "--no-checkout", str(self.path), commit)
        if (keys := Path(self.branch.git_dir, "git-crypt")).is_dir():  # it looks for them beside each checkout's HEAD
            (self.git_dir / keys.name).symlink_to(keys)
        self._keep_settings_apart()
        # This runs the post-checkout hook, whose failure git itself takes for no reason to undo anything.
        finished = self.git.attempt("checkout", "--quiet", "--force", "--no-recurse-submodules")
        if not (finished.ok or (self.git_dir / "index").exists()):
            raise self.git.error("checkout", finished)

    def _keep_settings_apart(self) -> None:
        """Give the checkout copies of the repository's config and hooks, which a setup or an agent may then change.

        Git shares all else between worktrees through one folder, so this stands a folder of links in for that one.
        """
        shared, own = Path(self.branch.git_dir), self.git_dir / "shared"
        if self.executor.sandbox:  # which shows a stand-in for the whole repository
            return
        own.mkdir()
        (shared / "logs").mkdir(exist_ok=True)
        for name in {*(path.name for path in shared.iterdir()), *_SHARED_EVEN_IF_ABSENT} - {"config", "hooks"}:
            if not name.endswith(".lock"):
                (own / name).symlink_to(shared / name)
        shutil.copyfile(shared / "config", own / "config")
        with suppress(FileNotFoundError):
            shutil.copytree(shared / "hooks", own / "hooks", ignore_dangling_symlinks=True)
        write_durably(self.git_dir / "commondir", b"shared\n")

    def remove(self) -> None:
        aside = self.path.with_name(f"{self.path.name}.removed")
        remove_folder(aside)
        if self.path.exists():
            self.path.rename(aside)  # half a worktree must never be taken for work that deleted files
        for folder in (self.git_dir, aside):
            remove_folder(folder)
        (self.records / "setup.json").unlink(missing_ok=True)

    def detach(self, commit: str) -> None:
        self.refs("update-ref", "--no-deref", "HEAD", commit)

    def attach(self, name: str, commit: str | None = None) -> None:
        """Put HEAD on a branch, and that at `commit`. Git then lets no other checkout have it. No file changes."""
        if commit:
            self.refs("update-ref", f"refs/heads/{name}", commit)
        self.refs("symbolic-ref", "HEAD", f"refs/heads/{name}")

    @property
    def checked_out(self) -> str | None:
        """The branch that HEAD is on."""
        return (self.refs.ask("symbolic-ref", "--quiet", "HEAD") or "").removeprefix("refs/heads/") or None

    @property
    def is_in_a_merge(self) -> bool:
        return any((self.git_dir / name).exists() for name in _UNDER_WAY if name != "MERGE_MSG")

    def write_files(self, git: Git, tree: str) -> None:
        """Make `git`'s index and the files hold `tree`, whatever was begun here."""
        for name in (*_UNDER_WAY, "index.lock"):
            remove_folder(self.git_dir / name)
        git("read-tree", "--reset", "-u", "--no-recurse-submodules", tree)
        if (self.path / ".gitmodules").exists():
            self._fill_submodules(git, self.path, Path(self.branch.repository))

    def _fill_submodules(self, git: Git, folder: Path, users: Path) -> None:
        """From the user's own, which needs no network. One that they have not checked out comes from its origin."""
        for line in git.names("ls-files", "--stage"):
            if not line.startswith(_SUBMODULE):
                continue
            commit, path = line.split()[1], line.partition("\t")[2]
            is_new = not (folder / path / ".git").exists()
            if is_new and (users / path / ".git").exists():
                self.outside("clone", "--quiet", "--no-checkout", "--", str(users / path), str(folder / path))
            inner = replace(self.git, options=("-C", str(folder / path)))
            if (folder / path / ".git").exists() and inner.attempt("checkout", "-qf", "--detach", commit).ok:
                self._fill_submodules(inner, folder / path, users / path)
            elif not self.executor.sandbox or git.tree_of("HEAD") == self.outside.tree_of(self.branch.base):
                self.outside.attempt("-C", str(folder), "submodule", "update", "--init", "--recursive", "--", path)

    # What `copy` brings and the setup builds

    @property
    def setup_record(self) -> SetupRecord:
        with suppress(FileNotFoundError):
            return SetupRecord(**json.loads((self.records / "setup.json").read_bytes()))
        return SetupRecord()

    def note(self, record: SetupRecord) -> None:
        write_durably(self.records / "setup.json", json.dumps(asdict(record)).encode())

    @property
    def has_lost_its_setup(self) -> bool:
        """As after `git clean -x`."""
        installed = self.setup_record
        return not all(os.path.lexists(self.path / path) for path in (*installed.copied, *installed.built))

    def drop_outdated_copies(self) -> None:
        """Those whose originals the user has changed since. The checkout then needs its setup again."""
        for path in self.setup_record.copied:
            with suppress(OSError):
                if Path(self.branch.repository, path).lstat().st_ctime > (self.path / path).lstat().st_ctime:
                    (self.path / path).unlink()

    def install(
        self, git: Git, tree: str, project: Path, globs: Sequence[str], setup: str | None, run: Callable[[], None]
    ) -> None:
        """Bring what `globs` name in the `project` folder of the user's checkout, and `run` any setup."""
        sources = [*_matches(project, globs), *self._hooks()]
        installed = SetupRecord(copied=_copy_missing(sources, Path(self.branch.repository), self.path))
        self.note(installed)
        read = self._read_during(run, git) if setup else []
        made = git.names("ls-files", "--others", "--directory", "--no-empty-directory") if setup else []
        built = [path for path in made if not path.endswith(("__pycache__/", ".pyc"))]
        self.note(replace(installed, setup=setup, tree=tree, built=built, read=read))

    def _read_during(self, run: Callable[[], None], git: Git) -> list[str]:
        """Even a file system that seldom stores the time of a read does so for a file that was last read long ago."""
        paths, read = list[str](), list[str]()
        for path in git.names("ls-files"):
            with suppress(OSError):
                if stat.S_ISREG((status := (self.path / path).lstat()).st_mode) and status.st_size:
                    os.utime(self.path / path, ns=(_LONG_AGO, status.st_mtime_ns))
                    paths.append(path)
        run()
        for path in paths:
            with suppress(OSError):
                read += [path] * ((self.path / path).lstat().st_atime_ns != _LONG_AGO)
        git.ask("update-index", "-q", "--refresh")
        # `git status`, which a setup may call to learn a version, now reads them all. That tells nothing.
        return read if len(read) < len(paths) else []

    def _hooks(self) -> list[Path]:
        """Hooks in an ignored folder of the checkout, as husky's are, would be skipped without a word."""
        folder = Path(self.outside.ask("config", "--type=path", "core.hooksPath") or "/")
        source = self.branch.repository / folder
        return [source] if not folder.is_absolute() and ".." not in folder.parts and source.is_dir() else []


def remove_folder(path: Path) -> None:
    """Or a file. Tools such as Go's leave folders that even their owner may not write."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(stat.S_IRWXU)
        for top, folders, _ in os.walk(path):
            for folder in (Path(top, name) for name in folders):
                with suppress(OSError):
                    if not folder.is_symlink():
                        folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def _matches(project: Path, globs: Sequence[str]) -> list[Path]:
    found = {glob: list(project.glob(glob)) for glob in globs}
    if missing := [glob for glob, paths in found.items() if not paths]:
        raise SetupError(
            f"`copy` names {missing[0]}, which is not in {project}. Put it there, or take it off the list."
        )
    return [path for paths in found.values() for path in paths]


def stamps(project: Path, globs: Sequence[str]) -> list[tuple[str, int]]:
    """Each file that `globs` would bring, and when it last changed."""
    with suppress(OSError):  # copying it will say what is wrong
        sources = (path for glob in globs for path in project.glob(glob))
        return sorted((str(file), file.lstat().st_ctime_ns) for file in _files_in(sources))
    return []


def _files_in(sources: Iterable[Path]) -> Iterator[Path]:
    for source in sources:
        inside = source.rglob("*") if source.is_dir() and not source.is_symlink() else [source]
        yield from (path for path in inside if path.is_symlink() or path.is_file())


def _copy_missing(sources: Iterable[Path], checkout: Path, worktree: Path) -> list[str]:
    """A file that is there stays as it is, and nothing is written through a link that leads out of the worktree."""
    named = []
    for file in _files_in(sources):
        if (target := worktree / file.relative_to(checkout)).parent.resolve().is_relative_to(worktree.resolve()):
            named.append(str(file.relative_to(checkout)))
            if not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, target, follow_symlinks=False)
    return named


def checkout_environment(env: Mapping[str, str], users: str, top: str, workspace: str) -> dict[str, str]:
    """`env` for commands in a copy of the `users` checkout at `top`, whose own tools and modules come first."""

    def twin(folder: str) -> str:
        return str(top / Path(folder).relative_to(users)) if Path(folder).is_relative_to(users) else folder

    path = env.get("PATH", os.defpath).split(os.pathsep)
    twins = [twin(folder) for folder in path if twin(folder) != folder]
    moved = {"PATH": os.pathsep.join([f"{workspace}/.venv/bin", *twins, *path])}
    for name in {"PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV"} & env.keys():
        moved[name] = os.pathsep.join(map(twin, env[name].split(os.pathsep)))
    return without_git_location(env) | moved
