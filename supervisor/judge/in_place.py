"""In place, your folder is the bench, since your environment lives there. Only test files are ever exchanged in it."""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from posixpath import basename

from supervisor.git.checkpoints import Workspace
from supervisor.git.listing import NEVER_LISTED
from supervisor.goal.checks import Check
from supervisor.judge.checking import Ask
from supervisor.judge.commands import output_file_of, run_check
from supervisor.judge.results import Change, CheckResult, tests_run
from supervisor.judge.roles import Role, role_of
from supervisor.judge.verdict import Swap
from supervisor.model.text import listed
from supervisor.process.executor import Executor
from supervisor.process.secrets import is_env_file

LARGEST_COPY = 50_000_000
_DEPENDENCIES = frozenset({"node_modules", ".venv", "venv", "vendor"})
_PACKAGE = re.compile(r"(.*node_modules/(?:@[^/]+/)?[^/@.][^/]*)/.+|(.*/site-packages)/.+\.py")
_INSTALLS = re.compile(r"\b(?:install|develop|sync|npm ci)\b")


@dataclass
class FolderBench:
    workspace: Workspace
    executor: Executor
    stop: Callable[[], object]
    record_swap: Callable[[Swap | None], object]
    copy_of: Callable[[str], AbstractContextManager[Executor]]
    """A tree's files in a folder of their own."""
    turns: Sequence[tuple[float, float | None]]
    untouched: bool

    def __post_init__(self) -> None:
        self._whole = self.workspace.with_nothing_hidden()
        self._passes: dict[str | None, CheckResult] = {}

    def run(self, check: Check, tree: str | None, ask: Ask, *, like: str | None = None) -> CheckResult:
        """Nothing is remembered, since the folder may have changed in ways that no tree shows."""
        if not (tree and like):
            file = output_file_of(self.workspace, check.name or "")
            self._passes[check.name] = self._run(self.executor, check, file, untouched=self.untouched)
            return self._passes[check.name]
        checkpoints = self._whole.checkpoints
        swap = Swap(checkpoints.take(), tree, tuple(checkpoints.changed(like, tree)))
        self.record_swap(swap)
        try:
            put_back(self._whole, tree, swap.paths)
            saved, wanted = (checkpoints.read_many(each, swap.paths) for each in (swap.saved, tree))
            for path in (path for path in swap.paths if wanted[path] is None and saved[path] is not None):
                (self.workspace.path / path).unlink(missing_ok=True)  # a restore leaves what a new ignore rule hides
            result = self._run(self.executor, check)
        finally:
            rewrote = undo_swap(self._whole, swap)
            self.record_swap(None)
        return replace(result, rewrote=tuple(rewrote))

    def settle(self, check: Check, tree: str | None, result: CheckResult) -> None:
        pass

    def as_checked(self, tree: str, results: Sequence[CheckResult], change: Change) -> str:
        """With the tests that a new ignore rule hides, and those that an edited script has had the check rewrite."""
        if not any(result.passed is not None for result in results):
            return tree
        checkpoints = self._whole.checkpoints
        visible, whole = self.workspace.checkpoints.take(), checkpoints.take()
        paths = [path for path in checkpoints.changed(visible, whole) if role_of(path)]
        by_the_check = checkpoints.entries(tree, visible).items() if change.shared else ()
        paths += [path for path, (old, _) in by_the_check if old and role_of(path) not in (None, Role.SETTINGS)]
        return checkpoints.overlay(tree, whole, paths) if paths else tree

    def on_old_code(self, check: Check, old: str, ask: Ask, like: str) -> CheckResult | None:
        """On a copy. That shows something only if the new code does there what it did here."""
        result = self._on_a_copy(check, old, like)
        return result if result and (result.passed or self._passes_on_a_copy(check, like)) else None

    def unsaved(self) -> list[str]:
        return sorted(path for path in self._ignored_work if is_env_file(basename(path)))

    def unsound(self, checks: Sequence[Check], tree: str) -> str:
        written = set(self._ignored_work)
        if not (needed := sorted(path for path in written if _is_patch(self.workspace.path, path, written))):
            others = [path for path in sorted(written) if _DEPENDENCIES.isdisjoint(path.split("/"))]
            needed = others if others and any(self._needs(check, tree, others) for check in checks) else []
        return (
            f"The pass rests on files that git ignores, and that the agent wrote: {listed(needed)}." if needed else ""
        )

    def _needs(self, check: Check, tree: str, paths: Collection[str]) -> bool:
        if not self._passes[check.name].passed:
            return False
        without = self._on_a_copy(check, tree, tree, paths)
        return bool(without and not without.passed and self._passes_on_a_copy(check, tree))

    @cached_property
    def _ignored_work(self) -> list[str]:
        def by_an_agent(path: str) -> bool:
            with suppress(OSError):
                at = (self.workspace.path / path).lstat().st_ctime
                return any(began - 0.01 <= at <= (ended or at) for began, ended in self.turns)
            return False

        return (
            list(filter(by_an_agent, self.workspace.checkpoints.ignored_since(self.turns[0][0] - 0.01)))
            if self.turns
            else []
        )

    def _passes_on_a_copy(self, check: Check, tree: str) -> bool:
        here, there = self._passes[check.name], self._on_a_copy(check, tree, tree)
        return bool(there and there.passed == here.passed and tests_run(there.evidence) == tests_run(here.evidence))

    def _on_a_copy(self, check: Check, tree: str, like: str, without: Collection[str] = ()) -> CheckResult | None:
        if _INSTALLS.search(check.run or ""):  # it would point the user's environment at the copy
            return None
        with self.copy_of(tree) as executor:
            left_out = {*self.workspace.checkpoints.changed(tree, like), *without}
            _bring_ignored(self.workspace.path, executor.cwd, left_out)
            # An editable install of the user's folder must not stand in for the copy, nor be made again for it.
            modules = [str(executor.cwd), str(executor.cwd / "src"), executor.env.get("PYTHONPATH", "")]
            own = {"PYTHONPATH": os.pathsep.join(filter(None, modules)), "UV_NO_SYNC": "1"}
            return self._run(executor.with_env(own), check)

    def _run(
        self, executor: Executor, check: Check, file: Path | None = None, *, untouched: bool = False
    ) -> CheckResult:
        return run_check(executor, check, self.stop, untouched=untouched, output_file=file)


def put_back(workspace: Workspace, tree: str, paths: Collection[str]) -> None:
    with _as_new_files(workspace.path, paths):
        workspace.checkpoints.restore(tree, only=set(paths).__contains__)


def undo_swap(workspace: Workspace, swap: Swap) -> list[str]:
    """Returns the files that the check or a person has written meanwhile. They are never overwritten."""
    checkpoints = workspace.checkpoints
    now = checkpoints.take()
    if not swap.standing_in:
        put_back(workspace, swap.saved, checkpoints.changed(swap.saved, now))
        return []
    written = set(swap.paths).intersection(checkpoints.changed(swap.standing_in, now))
    # A crash may have left a file that was being exchanged empty.
    edited = {path for path, text in checkpoints.read_many(now, written).items() if text}
    put_back(workspace, swap.saved, set(swap.paths) - edited)
    return sorted(written)


@contextmanager
def _as_new_files(root: Path, paths: Collection[str]) -> Iterator[None]:
    """Python takes a file of the same size, written in the same second, for the one that it has compiled already."""
    before = {}
    for path in paths:
        with suppress(OSError):
            before[root / path] = int((root / path).lstat().st_mtime)
    yield
    for file, second in before.items():
        with suppress(OSError):
            if int(file.lstat().st_mtime) <= second:
                os.utime(file, (second + 1, second + 1), follow_symlinks=False)


def _is_patch(root: Path, path: str, written: Collection[str]) -> bool:
    """An edit of an installed package. Installing one writes its manifest, or its record, along with its code."""
    if not (found := _PACKAGE.fullmatch(path)):
        return False
    if found[2]:
        last_install = max((record.lstat().st_ctime for record in (root / found[2]).glob("*.*-info")), default=0)
        return last_install < (root / path).lstat().st_ctime
    if f"{found[1]}/package.json" not in written:
        return True
    with suppress(OSError):  # the project's own scripts run after the record is written, and may write anywhere
        if re.search(rb'"(?:postinstall|prepare)"', (root / "package.json").read_bytes()):
            return False
    record = root / path.partition("node_modules/")[0] / "node_modules/.package-lock.json"
    return record.exists() and record.lstat().st_ctime < (root / path).lstat().st_ctime


def _bring_ignored(source: Path, copy: Path, left_out: Collection[str]) -> None:
    """Dependencies are linked. The rest is copied, so that a build on the copy cannot spoil the user's."""
    room = LARGEST_COPY
    for top, folders, files in os.walk(source):
        here = Path(top).relative_to(source)
        linked = [name for name in folders if name in _DEPENDENCIES and not (copy / here / name).exists()]
        files += [name for name in folders if Path(top, name).is_symlink() and name not in linked]
        folders[:] = set(folders) - NEVER_LISTED - {*linked, "target"}
        for name in (*linked, *files):
            target = copy / here / name
            if name in NEVER_LISTED or str(here / name) in left_out or os.path.lexists(target):
                continue
            with suppress(OSError):
                if name in linked:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.symlink_to(Path(top, name))
                elif (room := room - Path(top, name).lstat().st_size) > 0:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(Path(top, name), target, follow_symlinks=False)
