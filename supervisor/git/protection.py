"""Notices any change to the files that the agent must leave alone."""

import hashlib
import json
import os
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from supervisor.git.blobs import LINK, digest_of, link_target, mode_of
from supervisor.git.checkpoints import explained
from supervisor.git.durable import write_durably
from supervisor.git.listing import IdentityCache, Lister, RuleBook, printable
from supervisor.git.patterns import Globs
from supervisor.git.trees import CheckpointError

_UNPROTECTED = "unprotected"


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
        self._cache = IdentityCache[str](self._lister.root)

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
        return self._globs.cover(path)

    def unmatched(self) -> list[str]:
        """The globs that cover no file, which is most often a slip."""
        if not self._globs:
            return []
        with explained("list the protected files", self._folder):
            visible, rules, *_ = self._lister.now()
            paths = {*visible, *self._lister.by(rules, only=self._globs).files}
        return [
            glob
            for glob in self._written
            if not glob.startswith("!") and not any(map(Globs([glob], self._workspace).cover, paths))
        ]

    def _now(self) -> tuple[dict[str, str], RuleBook]:
        visible, rules, *_ = self._lister.now()
        files = self._lister.by(rules, also=visible, only=self._globs).files
        return self._cache.identify(files, _version), rules

    def _seen_by(self, baseline: _Baseline) -> dict[str, str]:
        rules = RuleBook(baseline.root or self._workspace + "/", baseline.rules)
        return self._cache.identify(self._lister.by(rules, also=baseline.files, only=self._globs).files, _version)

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


def _version(path: str, status: os.stat_result) -> str:
    try:
        content = link_target(path).hex() if mode_of(status) == LINK else digest_of(path)
    except PermissionError:
        content = f"unreadable {status.st_size} {status.st_mtime_ns}"
    return f"{mode_of(status):o} {content}"
