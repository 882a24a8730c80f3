"""On a branch, a tree is checked on a bench: a worktree that no agent has ever been in. Results are remembered."""

import fcntl
import hashlib
import json
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from posixpath import dirname, splitext
from typing import Any, Protocol

from pydantic import TypeAdapter

from supervisor.errors import SetupError
from supervisor.git.checkouts import Checkout, remove_folder, stamps
from supervisor.git.editable import require_bench_tested
from supervisor.git.trees import Trees
from supervisor.goal.checks import Check
from supervisor.goal.model import Goal
from supervisor.judge.checking import Ask
from supervisor.judge.commands import StoppedError, run_check, run_setup
from supervisor.judge.results import Change, CheckResult
from supervisor.judge.roles import (
    builds_the_code,
    is_input_of_a_build,
    is_manifest,
    role_of,
    scripts_called,
    without_wrappers,
)
from supervisor.process.lock import Lock

_RESULT = TypeAdapter(CheckResult)
# A check may fill these by itself, as cargo and uv do. They are keyed by their sources, so they are worth keeping.
_CACHES = ("target/", ".venv/", "node_modules/", ".tox/", ".nox/", ".gradle/", ".mypy_cache/", ".ruff_cache/")


class Memory(Protocol):
    def recall(self, key: str) -> tuple[Any, datetime] | None: ...

    def remember(self, key: str, body: Any) -> None: ...


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def needs_setup(checkout: Checkout, goal: Goal, trees: Trees, tree: str) -> bool:
    """Whether what the setup has built there, if anything, may not fit `tree`."""
    installed = checkout.setup_record
    if not installed.tree or installed.setup != goal.setup or checkout.has_lost_its_setup:
        return True
    is_outdated = bool(goal.setup) and _builds_differently(goal, trees, installed.tree, tree)
    return is_outdated or _has_read_other_code(checkout, goal, trees, tree)


def _builds_differently(goal: Goal, trees: Trees, other: str, tree: str) -> bool:
    changed = trees.changed(other, tree)
    scripts = scripts_called(goal.setup or "", lambda path: trees.read(tree, path)) if changed else ()
    if any(is_manifest(path) or path in scripts for path in changed):
        return True
    return not all(map(role_of, changed)) and bool(_builds_the_code(goal, trees, tree))


def _has_read_other_code(checkout: Checkout, goal: Goal, trees: Trees, tree: str) -> bool:
    """Whether the setup has read a file that `tree` changes, or several like one that it adds. Any build does that."""
    installed = checkout.setup_record
    read = {trees.relative(path) for path in installed.read if is_input_of_a_build(path, goal.setup or "")}
    if not (read and installed.tree):
        return False

    def kind(path: str) -> tuple[str, str]:
        return dirname(path), splitext(path)[1]

    kinds, changes = Counter(map(kind, read)), trees.entries(installed.tree, tree).items()
    is_changed = any(path in read or (not old and kinds[kind(path)] > 1) for path, (old, _) in changes)
    return is_changed and _builds_the_code(goal, trees, tree) is not False


def _builds_the_code(goal: Goal, trees: Trees, tree: str) -> bool | None:
    """Then a check would go on testing the code as it was, unless the setup ran again."""
    setup, checks = goal.setup or "", "\n".join(check.run or "" for check in goal.checks)
    return builds_the_code(f"{setup}\n{without_wrappers(setup, partial(trees.read, tree))}", checks)


@dataclass(frozen=True)
class Benches:
    """Those of one run, or of a plan and all its tasks. Whoever has a tree to check takes the first that is free."""

    goal: Goal
    trees: Trees
    memory: Memory | None
    folder: Path
    """Where their locks are."""
    open: Callable[[int, Lock], Checkout]
    stop: Callable[[], object]
    project: Path
    head: str
    """The commit that a bench shows as HEAD."""
    untouched: Sequence[str | None] = ()
    """The trees that no agent has had a hand in. What cannot run on those is the goal's fault."""
    failures_since: datetime | None = None
    """One from before then may have had a cause that a person has mended."""
    output_file: Callable[[str], Path] | None = None

    def run(self, check: Check, tree: str | None, ask: Ask, *, like: str | None = None) -> CheckResult:
        assert tree
        file = self.output_file(check.name or "") if self.output_file and not like else None
        if result := self._recalled(check, tree, like, ask):
            if file and not result.passed:
                file.parent.mkdir(exist_ok=True)
                file.write_text(result.output, errors="replace")
            return result
        try:
            with self.holding(tree, like) as bench, self._turn(alone=ask is Ask.ALONE):
                result = self._run(bench, check, tree, file)
        except _SetupFailedError as error:
            return CheckResult(check.name or "", False, f"{error}\nThis was in a fresh checkout of your work.")
        self.settle(check, tree, result, like)
        return result

    def settle(self, check: Check, tree: str | None, result: CheckResult, like: str | None = None) -> None:
        if tree and self.memory:
            self.memory.remember(self._key(check, tree, like), _RESULT.dump_python(result, mode="json"))

    def as_checked(self, tree: str, results: Sequence[CheckResult], _: Change) -> str:
        for result in (result for result in results if result.left):
            tree = self.trees.overlay(tree, result.left or tree, result.rewrote)
        return tree

    def on_old_code(self, check: Check, old: str, ask: Ask, like: str) -> CheckResult:
        return self.run(check, old, ask, like=like)

    def unsaved(self) -> list[str]:
        return []

    def unsound(self, checks: Sequence[Check], tree: str) -> str:
        return ""

    @contextmanager
    def holding(self, tree: str, like: str | None = None, *, set_up: bool = True) -> Iterator[Checkout]:
        """A bench with `tree` staged, with what `copy` brings and the setup builds for `like`, and nothing else."""
        with self._taken() as bench:
            if not (bench.exists and (bench.git_dir / "index").exists()):
                bench.make(self.head)
            else:
                bench.detach(self.head)
            bench.drop_outdated_copies()
            if set_up:
                self._build(bench, tree, like)
            bench.write_files(bench.git, tree)
            installed = bench.setup_record
            _remove_others(bench, (*installed.copied, *installed.built), _CACHES)
            yield bench

    def _build(self, bench: Checkout, tree: str, like: str | None) -> None:
        """A trial has what was installed for the tree that it is `like`, but never what was built of other code."""
        goal, trees = self.goal, self.trees
        if like and not (_builds_the_code(goal, trees, tree) or _has_read_other_code(bench, goal, trees, tree)):
            if needs_setup(bench, goal, trees, like):
                self._set_up(bench, like)
            if not _has_read_other_code(bench, goal, trees, tree):
                return
        if needs_setup(bench, goal, trees, tree):
            self._set_up(bench, tree)

    def _set_up(self, bench: Checkout, tree: str) -> None:
        """From nothing, or a dependency that the tree has dropped would still be there."""
        goal, copied = self.goal, self.goal.branch.copied if self.goal.branch else ()
        bench.write_files(bench.git, tree)
        _remove_others(bench, bench.setup_record.copied)
        try:
            bench.install(
                bench.git, tree, self.project, copied, goal.setup, lambda: run_setup(bench.executor, goal, self.stop)
            )
        except SetupError as error:
            if tree in self.untouched or self.stop():
                raise
            raise _SetupFailedError(str(error)) from error

    def _run(self, bench: Checkout, check: Check, tree: str, file: Path | None) -> CheckResult:
        untouched = tree in self.untouched and self.goal.until == "check"
        result = run_check(bench.executor, check, self.stop, untouched=untouched, output_file=file)
        if result.passed or tree in self.untouched:  # only now, since a runner such as uv makes its virtualenv itself
            require_bench_tested(bench, check.run or "")
        if not bench.git.names("ls-files", "--modified"):
            return result
        bench.git("add", "--update")
        left = bench.git("write-tree")
        return replace(result, rewrote=tuple(self.trees.changed(tree, left)), left=left)

    def _recalled(self, check: Check, tree: str, like: str | None, ask: Ask) -> CheckResult | None:
        may_recall = ask in (Ask.BASELINE, Ask.WORK)
        key = self._key(check, tree, like)
        if not (found := may_recall and self.memory and self.memory.recall(key)):
            return None
        result = replace(_RESULT.validate_python(found[0]), name=check.name or "")
        is_current = not self.failures_since or found[1] > self.failures_since
        return result if result.passed or (ask is Ask.BASELINE and is_current) else None

    def _key(self, check: Check, tree: str, like: str | None) -> str:
        asked = check.model_dump(mode="json", include={"run", "timeout", "score", "report"})
        built = self.goal.model_dump(mode="json", include={"setup", "sandbox"})
        variables = [os.environ.get(name) for name in re.findall(r"\$\{?(\w+)", f"{check.run} {self.goal.setup}")]
        if like and not (self.goal.setup and _builds_differently(self.goal, self.trees, like, tree)):
            like = None  # so the old tests on unchanged code are the tip's own result
        return key_of(tree, like, asked, built, self._copied, variables)

    @cached_property
    def _copied(self) -> list[tuple[str, int]]:
        """As they were before the first check, so that an edit during one makes its result outdated."""
        return stamps(self.project, self.goal.branch.copied if self.goal.branch else ())

    @contextmanager
    def _taken(self) -> Iterator[Checkout]:
        for number in count(1):
            if lock := Lock.acquire(self.folder / f"bench{number}.lock"):
                with lock:
                    yield self.open(number, lock)
                return

    @contextmanager
    def _turn(self, *, alone: bool) -> Iterator[None]:
        """Checks run side by side, but for one that must run `alone`. While that waits, no other begins."""
        with ExitStack() as held:
            with (self.folder / "queue.lock").open("ab") as queue:
                self._wait_for(queue.fileno(), fcntl.LOCK_EX)
                running = held.enter_context((self.folder / "checks.lock").open("ab"))
                self._wait_for(running.fileno(), fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            yield

    def _wait_for(self, descriptor: int, kind: int) -> None:
        while True:
            try:
                return fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                if self.stop():
                    raise StoppedError from None
                time.sleep(0.02)


class _SetupFailedError(SetupError):
    """On an agent's tree, so it is the agent's to mend."""


def _remove_others(bench: Checkout, kept: Sequence[str], caches: tuple[str, ...] = ()) -> None:
    """All that is not staged, ignored or not. Python's compiled files go too, so that none outlives its source."""
    for path in bench.git.names("ls-files", "--others", "--directory"):
        if f"/{path}".endswith(tuple(f"/{cache}" for cache in caches)):
            continue
        is_kept = any(path == each or (each.endswith("/") and path.startswith(each)) for each in kept)
        if not (is_kept or (path.endswith("/") and any(each.startswith(path) for each in kept))):
            remove_folder(bench.path / path)
