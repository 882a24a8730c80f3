"""Git inside the sandbox: a stand-in for the repository, of which only the checked-out branch and the index come back.

Mounts alone cannot do this. To commit, git must create files beside the config and beside the other branches.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from supervisor.errors import SetupError
from supervisor.process.files import FileError, Files
from supervisor.process.sandbox.mounts import Mounts

_OBJECTS = Path("/run/supervisor/objects")
_WORKTREE_INDEX = "supervisor-index"
_CARRIED = ("index", _WORKTREE_INDEX, "MERGE_HEAD", "MERGE_MSG")
_OBJECT_ID = re.compile(r"[0-9a-f]{40,64}")
_OBJECT_FILE = re.compile(r"objects/(?:[0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-[0-9a-f]+\.(?:pack|idx))")
# Only what shapes a commit comes in: no credential, no signing key, and nothing that names the real repository.
_SETTINGS = re.compile(
    r"core\.(?!worktree|bare|fsmonitor|sshcommand|askpass)|user\.(?:name|email)|(?:author|committer|filter|diff|merge)\."
    r"|(?:branch|alias|index|init|i18n|submodule)\.|remote\..*\.(?:url|fetch)|extensions\.objectformat"
)
_OWN_SETTINGS = {"gc.auto": "0", "maintenance.auto": "false"}


@dataclass
class _Agreed:
    """How the repository and its stand-in last stood. Whichever differs from this has changed."""

    branch: str = ""
    """A ref, or HEAD if that is detached."""
    commit: str = ""
    real: dict[str, str] = field(default_factory=dict)
    stand_in: dict[str, str] = field(default_factory=dict)
    """A stamp for each of the carried files."""


class GitStandIn:
    def __init__(self, git: str, env: Mapping[str, str], folder: Path, places: list[str]) -> None:
        self.top, self.git_dir, self._common = map(Path, places)
        self._git, self._env, self._folder = git, env, folder
        self._stand_in = folder / "repository"
        self._files = Files(self._stand_in)  # the agent may have left links in it
        self._mutex = threading.Lock()
        self._refs = ""
        self._users = 0
        self._hooks: list[Path] = []
        self._agreed = _Agreed()
        with suppress(FileNotFoundError):
            self._agreed = _Agreed(**json.loads((folder / "agreed.json").read_text()))
        self._stand_in.mkdir(exist_ok=True)
        self._write_config()

    @classmethod
    def of(cls, workspace: Path, git: str, env: Mapping[str, str], folder: Path) -> "GitStandIn | None":
        """The repository is looked for once in a run, before the agent could make a `.git` that points elsewhere."""
        env = {name: value for name, value in env.items() if not name.startswith("GIT_") or "CONFIG" in name}
        folder.mkdir(exist_ok=True)
        if not (folder / "places").exists():
            asked = ["rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir"]
            found = subprocess.run([git, *asked], cwd=workspace, env=env, capture_output=True, check=False)
            Files(folder).write("places", b"" if found.returncode else found.stdout)
        places = os.fsdecode((folder / "places").read_bytes()).splitlines()
        # A repository of dotfiles would bring the whole home folder in with it.
        if not places or (Path(places[0]) != workspace and Path(env.get("HOME", "/")).is_relative_to(places[0])):
            return None
        return cls(git, env, folder, places)

    def mount(self, mounts: Mounts) -> None:
        mounts.show([self.top, *self._hooks])  # without the rest of its files, git would take them for deleted
        mounts.fix([self.top / ".git", *self._hooks])
        if self._common != self.git_dir and mounts.shows(self._common):
            mounts.hide(self._common)
        mounts.stand_in(self.git_dir, self._stand_in)
        mounts.stand_in(_OBJECTS, self._common / "objects", writable=False)
        mounts.show(self._borrowed_objects())
        sources = [self._folder / "config", self._folder / "packed-refs", *self.git_dir.glob("sharedindex.*")]
        sources += [self._common / name for name in ("hooks", "info", "shallow", "lfs")] + [self.git_dir / "modules"]
        for source in sources:
            if source.exists():
                mounts.stand_in(self.git_dir / source.name, source, writable=source.name == "lfs")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For the life of a command. What a crash kept from coming back comes back at the start of the next."""
        with self._exchanging():
            self._bring_in()
            if not self._users:  # so whoever took these locks has been killed
                for name in ("HEAD", self._agreed.branch, *_CARRIED):
                    self._files.remove(f"{name}.lock")
            self._users += 1
        try:
            yield
        finally:
            with self._mutex:
                self._users -= 1
            with self._exchanging():
                pass

    @contextmanager
    def _exchanging(self) -> Iterator[None]:
        with self._mutex:
            before = asdict(self._agreed)
            try:
                if self._agreed.branch:
                    self._take_back()
                yield
            except FileError as error:
                raise SetupError(f"Git's files in the sandbox are damaged: {error} Delete {self._folder}.") from error
            finally:
                if (agreed := asdict(self._agreed)) != before:
                    Files(self._folder).write("agreed.json", json.dumps(agreed).encode())

    def _take_back(self) -> None:
        agreed = self._agreed
        # Read before the objects are taken: a parallel command must not name one that was left behind.
        commit, stamps, head = self._text_of(agreed.branch), _stamps(self._stand_in), self._text_of("HEAD")
        changed = {name: self._read(name) for name in _CARRIED if stamps[name] != agreed.stand_in.get(name)}
        if not head:  # the agent has deleted it, and that must not pass for an empty index
            agreed.real, agreed.stand_in = {}, stamps
            return
        self._take_objects()
        if _OBJECT_ID.fullmatch(commit) and commit != agreed.commit:
            if self._branch_and_commit()[:2] not in ((agreed.branch, agreed.commit), (agreed.branch, commit)):
                return  # somebody has moved the branch meanwhile. Theirs stands, and the agent's files are still there
            self._run("update-ref", "-m", "in the sandbox", "--no-deref", agreed.branch, commit)
            agreed.commit = commit
        for name, data in changed.items():
            # The index of a branch that never comes back would look like staged changes to this one.
            if name == _WORKTREE_INDEX or head in (f"ref: {agreed.branch}", commit):
                _put(Files(self.git_dir), name, data, stamps[name])
                agreed.real[name], agreed.stand_in[name] = _stamps(self.git_dir)[name], stamps[name]

    def _take_objects(self) -> None:
        """Git works out each one's name again, so none can pose as an object of another branch."""
        found = (Path(folder, name) for folder, _, names in os.walk(self._stand_in / "objects") for name in names)
        names = [name for path in found if _OBJECT_FILE.fullmatch(name := str(path.relative_to(self._stand_in)))]
        if not names:
            return
        with tempfile.TemporaryDirectory(dir=self._folder) as held:
            for name in names:
                Path(held, name).parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileError), self._files.open(name) as source, Path(held, name).open("wb") as copy:
                    shutil.copyfileobj(source, copy)
            there = {"GIT_OBJECT_DIRECTORY": f"{held}/objects"}
            ids = self._run("cat-file", "--batch-all-objects", "--batch-check=%(objectname)", env=there)
            pack = self._run("pack-objects", "-q", "--window=0", f"{held}/new", stdin=ids.encode(), env=there).strip()
            self._run("unpack-objects", "-q", stdin=Path(held, f"new-{pack}.pack").read_bytes())
        for name in names:
            with suppress(FileError):
                self._files.remove(name)

    def _bring_in(self) -> None:
        agreed, (branch, commit, refs) = self._agreed, self._branch_and_commit()
        if (branch, commit) != (agreed.branch, agreed.commit) or not self._text_of("HEAD"):
            self._files.write("objects/info/alternates", os.fsencode(_OBJECTS))
            self._files.write("refs/.keep", b"")
            self._files.write("HEAD", os.fsencode(f"ref: {branch}\n"))
            _put(self._files, branch, f"{commit}\n".encode() if commit else None)
            agreed.branch, agreed.commit, agreed.real = branch, commit, {}
        if refs != self._refs or not (self._folder / "packed-refs").exists():
            self._write_refs(refs, branch)
        for name, stamp in _stamps(self.git_dir).items():
            if stamp != agreed.real.get(name):
                _put(self._files, name, (self.git_dir / name).read_bytes() if stamp else None, stamp)
                agreed.real[name], agreed.stand_in[name] = stamp, _stamps(self._stand_in)[name]

    def _branch_and_commit(self) -> tuple[str, str, str]:
        """With the list of all refs. The commit is empty on a branch that has none yet."""
        refs = self._run("show-ref", "--head", may_fail=True)
        branch = self._run("symbolic-ref", "-q", "HEAD", may_fail=True).strip() or "HEAD"
        commit, _, name = refs.partition("\n")[0].partition(" ")
        return branch, commit if name == "HEAD" else "", refs

    def _write_refs(self, refs: str, branch: str) -> None:
        lines = [line for line in refs.splitlines() if line.partition(" ")[2] not in ("HEAD", "refs/stash")]
        Files(self._folder).write("packed-refs", os.fsencode("".join(f"{line}\n" for line in lines)))
        # A change to another branch would never come back. With its lock taken, git says so instead of pretending.
        for name in set(re.findall(r" (refs/heads/.*)", refs)) - set(re.findall(r" (refs/heads/.*)", self._refs)):
            with suppress(FileError):
                _put(self._files, f"{name}.lock", None if name == branch else b"")
        self._refs = refs

    def _write_config(self) -> None:
        entries = (entry.partition("\n") for entry in self._run("config", "--list", "-z").split("\0"))
        settings = [(key, value if has_value else "true") for key, has_value, value in entries if _SETTINGS.match(key)]
        lines = []
        for key, value in [*settings, *_OWN_SETTINGS.items()]:
            section, _, rest = key.partition(".")
            subsection, _, name = rest.rpartition(".")
            header = f"{section} {_quoted(subsection)}" if subsection else section
            lines.append(f"[{header}]\n{name} = {_quoted(re.sub('(?<=://)[^/@]*@', '', value))}\n")
        Files(self._folder).write("config", os.fsencode("".join(lines)))
        named, home = dict(settings), self._env.get("HOME", "")
        paths = [named.get("core.excludesfile", "~/.config/git/ignore"), named.get("core.hookspath")]
        self._hooks = [Path(os.path.normpath(self.top / re.sub("^~(?=/)", lambda _: home, p))) for p in paths if p]

    def _borrowed_objects(self) -> Iterator[Path]:
        with suppress(FileNotFoundError):
            folders = (self._common / "objects/info/alternates").read_text().splitlines()
            yield from filter(Path.is_absolute, map(Path, folders))

    def _read(self, name: str) -> bytes | None:
        with suppress(FileError), self._files.open(name) as file:
            return file.read()
        return None

    def _text_of(self, name: str) -> str:
        return os.fsdecode(self._read(name) or b"").strip()

    def _run(
        self, *words: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, may_fail: bool = False
    ) -> str:
        """Outside the sandbox, so only commands that look at no file of the workspace, and with no hook."""
        no_hooks = ["-c", "core.hooksPath=/dev/null"] if words[0] == "update-ref" else []
        command = [self._git, f"--git-dir={self.git_dir}", *no_hooks, *words]
        done = subprocess.run(
            command, input=stdin, cwd="/", env={**self._env, **(env or {})}, capture_output=True, check=False
        )
        if done.returncode > may_fail:
            raise SetupError(
                f"`git {words[0]}` failed in {self.git_dir}: {done.stderr.decode(errors='replace').strip()}"
            )
        return os.fsdecode(done.stdout)


def _stamps(folder: Path) -> dict[str, str]:
    """Empty for a file that is not there."""
    stamps = dict.fromkeys(_CARRIED, "")
    for name in _CARRIED:
        with suppress(FileNotFoundError):
            status = (folder / name).lstat()
            stamps[name] = f"{status.st_mtime_ns} {status.st_ino} {status.st_size}"
    return stamps


def _put(files: Files, name: str, data: bytes | None, stamp: str = "") -> None:
    """An index keeps its time, by which git knows the files that may have changed just as it was written."""
    if data is None:
        files.remove(name)
    else:
        files.write(name, data, modified_ns=int(stamp.split()[0]) if stamp else None)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
