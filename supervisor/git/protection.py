"""Notices any change to the files that the agent must leave alone."""

import hashlib
import json
import re
from collections.abc import Container, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from supervisor.git.command import printable
from supervisor.git.durable import write_durably
from supervisor.git.listing import REPLACED, Lister, RuleBook, Stat, ignored_among
from supervisor.git.repository import with_folders
from supervisor.git.store import digest_of, files_among, link_target, mode_of
from supervisor.git.trees import LINK, CheckpointError, explained

_UNPROTECTED = "unprotected"
_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")


class Globs:
    """`protect` globs, which git matches. Each covers what it matches and all beneath it."""

    def __init__(self, globs: Iterable[str], workspace: str) -> None:
        lines = [_as_ignore_line(line, workspace) for glob in globs for line in _alternatives(glob.strip())]
        # People write app/[id]/page.tsx as it is on disk, so each line also stands for itself.
        spellings = [spelling for line in lines for spelling in (line, _as_written(line))]
        # No folder is excluded as a whole, or git would allow no exception within it.
        self._rules = {"/": "".join(map(_with_all_beneath, spellings)) + "!*/\n"}
        self._stems = [_stem(line) for line in lines if not line.startswith("!")]
        self._workspace = workspace
        self._asked: set[str] = set()
        self._covered: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._stems)

    def among(self, paths: Set[str]) -> set[str]:
        """Those that are covered. They are relative to the workspace."""
        new = {path for path in paths - self._asked if self and not path.startswith("../")}
        found = ignored_among([f"/{path}" for path in new], self._rules, self._workspace)
        self._covered |= {path[1:] for path in found}
        self._asked |= new
        return self._covered & paths

    def files(self, lister: Lister, book: RuleBook, also: Iterable[str] = ()) -> set[str]:
        """The covered files that `book` lets through, or that a glob names with no wildcard, as `.env` or `data/**`."""
        if not self:
            return set()
        folders = dict(book.folders)
        for path in sorted(with_folders(self._stems)):
            folder, slash, name = path.rpartition("/")
            place = book.root + folder + slash
            folders[place] = f"{folders.get(place, '')}\n!/{name}"
        return self.among(lister.by(RuleBook(book.root, folders), also).files)


@dataclass(frozen=True)
class _Baseline:
    rules: dict[str, str]  # frozen, or a new .gitignore could hide a new file
    files: dict[str, str]  # each protected file's mode and digest
    outputs: list[str]  # what the check adds among them
    rewritten: list[str]  # what the check changed before any agent had a hand in it, and so may change again
    root: str = ""  # of the rules; older records have none


class Protection:
    """A baseline belongs to the globs that it was taken with: other globs need a new one."""

    def __init__(self, directory: Path, workspace: Path, globs: Sequence[str], own_files: Sequence[Path] = ()) -> None:
        self._folder = directory / "baselines"
        self._workspace = str(workspace)
        self._written = list(globs)
        self._globs = Globs(globs, self._workspace)
        self._lister = Lister(workspace, [*own_files, directory])
        self._digests: dict[str, tuple[Stat, str]] = {}

    def baseline(self, previous: str | None = None) -> str:
        """Record the protected files as they are now. What `previous` knew for the check's output stays so."""
        if not self._globs:
            return _UNPROTECTED
        with explained("record the protected files", self._folder):
            outputs = self._load(previous).outputs if previous and self._path(previous).exists() else []
            files, rules = self._now()
            for path in outputs:
                files.pop(path, None)
            return self._store(_Baseline(rules.folders, files, outputs, [], rules.root))

    def violations(self, baseline: str) -> list[str]:
        """Each protected path that differs from the baseline, such as "tests/test_a.py (deleted)"."""
        if not self._globs:
            return []
        with explained("verify the protected files", self._folder):
            then = self._load(baseline)
            now = self._seen_by(then)
        differing = {path for path, _ in now.items() ^ then.files.items()} - set(then.outputs)
        return [
            f"{printable(path)} ({'added' if path not in then.files else 'modified' if path in now else 'deleted'})"
            for path in sorted(differing)
        ]

    def adopt(self, baseline: str, *, trusted: bool = False) -> str:
        """After a check that began with no violation: a baseline that tolerates the files which the check added.

        Its edits and deletions stay violations, because the check runs the agent's code. Only a `trusted` check,
        which no agent has had a hand in, shows which files are the check's own to rewrite.
        """
        if not self._globs:
            return baseline
        with explained("record the protected files", self._folder):
            then = self._load(baseline)
            now = self._seen_by(then)
            edited = {path for path, version in then.files.items() if now.get(path) != version}
            rewritten = edited if trusted else set(then.rewritten)
            files = {path: version for path, version in then.files.items() if path not in rewritten}
            files |= {path: now[path] for path in rewritten & now.keys()}
            outputs = sorted(now.keys() - files.keys() | set(then.outputs))
            adopted = replace(then, files=files, outputs=outputs, rewritten=sorted(rewritten))
            return baseline if adopted == then else self._store(adopted)

    def accept(self, baseline: str, paths: Container[str]) -> str:
        """A baseline that has these files as they are now, and the others as `baseline` has them."""
        with explained("record the protected files", self._folder):
            then = self._load(baseline)
            files = {path: version for path, version in then.files.items() if printable(path) not in paths}
            files |= {path: version for path, version in self._seen_by(then).items() if printable(path) in paths}
            return self._store(replace(then, files=files))

    def covers(self, path: str) -> bool:
        return bool(self.covered([path]))

    def covered(self, paths: Iterable[str]) -> set[str]:
        """Git is asked once for them all."""
        with explained("match the protected files", self._folder):
            return self._globs.among(set(paths))

    def unmatched(self) -> list[str]:
        """The globs that cover no file, which is most often a slip."""
        if not self._globs:
            return []
        with explained("list the protected files", self._folder):
            visible, rules, *_ = self._lister.now()
            paths = visible | self._globs.files(self._lister, rules)
            wanted = [glob for glob in self._written if not glob.startswith("!")]
            return [glob for glob in wanted if not Globs([glob], self._workspace).among(paths)]

    def _now(self) -> tuple[dict[str, str], RuleBook]:
        visible, rules, *_ = self._lister.now()
        return self._versions(self._globs.files(self._lister, rules, also=visible)), rules

    def _seen_by(self, baseline: _Baseline) -> dict[str, str]:
        rules = RuleBook(baseline.root or self._workspace + "/", baseline.rules)
        return self._versions(self._globs.files(self._lister, rules, also=baseline.files))

    def _versions(self, paths: set[str]) -> dict[str, str]:
        """A file is read again only if it may have changed."""
        versions = {}
        for path, status in files_among(self._lister.root, paths).items():
            known, version = self._digests.get(path, (None, ""))
            if known != status:
                has_settled, version = status.has_settled, _version(self._lister.root + path, status)
                if has_settled:
                    self._digests[path] = (status, version)
            if version:
                versions[path] = version
        return versions

    def _store(self, baseline: _Baseline) -> str:
        data = json.dumps(vars(baseline), sort_keys=True).encode()
        name = hashlib.sha256(data).hexdigest()[:40]
        write_durably(self._path(name), data)
        return name

    def _load(self, name: str) -> _Baseline:
        try:
            return _Baseline(**json.loads(self._path(name).read_bytes()))
        except FileNotFoundError as error:
            raise CheckpointError(
                f"The record of the protected files, {self._path(name)}, is gone. "
                "Look the files over, then resume with --accept-changes."
            ) from error

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.json"


def _version(path: str, status: Stat) -> str:
    """Empty if it has gone."""
    try:
        content = link_target(path).hex() if mode_of(status) == LINK else digest_of(path)
    except PermissionError:
        content = f"unreadable {status.size} {status.modified_ns}"
    except OSError as error:
        if error.errno not in REPLACED:
            raise
        return ""
    return f"{mode_of(status):o} {content}"


def _alternatives(glob: str) -> list[str]:
    """Expand braces, as in *.{js,ts}."""
    if not (braces := _BRACES.search(glob)):
        return [glob]
    before, after = glob[: braces.start()], glob[braces.end() :]
    return [line for choice in braces[1].split(",") for line in _alternatives(before + choice + after)]


def _as_ignore_line(glob: str, workspace: str) -> str:
    """Accept the ways to write a path that .gitignore doesn't: `.`, `./tests`, and in full."""
    sign, body = ("!", glob[1:]) if glob.startswith("!") else ("", glob)
    if workspace and f"{body}/".startswith(f"{workspace}/"):
        body = "." + body[len(workspace) :]
    body = re.sub(r"^\.(/|$)|//+", "/", body)
    if body.endswith("/**"):  # also covers a file or a link that takes the folder's place
        body = "/" + body.removesuffix("/**").removeprefix("/")
    return sign + ("**" if body == "/" else body)


def _as_written(line: str) -> str:
    return re.sub(r"[\[\\]", r"\\\g<0>", line)


def _with_all_beneath(line: str) -> str:
    sign, body = ("!", line[1:]) if line.startswith("!") else ("", line)
    body = body if "/" in body.rstrip("/") else f"**/{body}"
    return f"{sign}{body}\n{sign}{body.rstrip('/')}/**\n" if line != sign else ""


def _stem(line: str) -> str:
    """The segments before the first wildcard."""
    return "/".join(takewhile(lambda segment: not re.search(r"[*?\[\\]", segment), line.strip("/").split("/")))
