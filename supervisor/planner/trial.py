"""Trying a plan: each task's check is run, with the task's acceptance tests, on the code as it is today."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path

from supervisor.engine.executors import executor_of
from supervisor.engine.places import in_shared_checkout, place_of, worktree_of
from supervisor.engine.state import RunState
from supervisor.errors import MissingProgramError
from supervisor.git.checkouts import Checkout, remove_folder
from supervisor.goal.checks import Check, read_checks
from supervisor.judge import leniency
from supervisor.judge.benches import Benches
from supervisor.judge.checking import Ask
from supervisor.judge.commands import StoppedError
from supervisor.judge.old_tests import mentions
from supervisor.judge.results import CheckHistory, CheckResult
from supervisor.judge.roles import without_wrappers
from supervisor.model.home import run_folder
from supervisor.model.task import Task, TaskStatus, with_consequences
from supervisor.model.text import count, one_line
from supervisor.output.excerpts import excerpt
from supervisor.planner.proof import Finding, Outcome, fails_anyway, finding_of
from supervisor.process.lock import Lock

_UNCHECKED = "None of your tests will prove it, so it rests on its agent's tests and a review."
_HIDDEN = "It fails in the same way without the task's tests, so they prove nothing."


@dataclass(frozen=True)
class Trial:
    """What came of trying one task."""

    task: str
    title: str
    outcome: Outcome
    reason: str = ""
    """Unless it fails, as it should."""

    @property
    def is_faulty(self) -> bool:
        return self.outcome not in (Outcome.FAILS, Outcome.NO_CHECK)

    def to_dict(self) -> dict[str, str]:
        return asdict(self)

    def __str__(self) -> str:
        return f"Task {one_line(self.task, 60)} ({one_line(self.title, 60)}): {self.outcome}. {self.reason}".strip()


def summary_of(trials: Sequence[Trial]) -> str:
    failing = sum(trial.outcome is Outcome.FAILS for trial in trials)
    faulty = sum(trial.is_faulty for trial in trials)
    parts = {"seen to fail": failing, "proving nothing": faulty, "with no check": len(trials) - failing - faulty}
    counts = ", ".join(f"{number:,} {what}" for what, number in parts.items() if number)
    return f"Tried {count(len(trials), 'task')}: {counts or 'none is left to do'}."


def try_alone(home: Path, state: RunState, tasks: Sequence[Task], stop: Callable[[], object]) -> Iterator[Trial]:
    """On a bench of its own, which goes afterwards. `state` is that of a run which is never stored."""
    there, folder = in_shared_checkout(state, "bench1", state.run.id), run_folder(home, state.run.id)
    place = place_of(home, there)
    assert place.worktree
    head, goal = place.worktree.branch.base, state.goal_in_force
    base = place.worktree.outside.tree_of(head)

    def open_bench(_: int, lock: Lock) -> Checkout:
        return worktree_of(home, there, executor_of(home, there, lock), stop)

    try:
        with suppress(StoppedError):
            benches = Benches(
                goal, place.checkpoints, None, folder, open_bench, stop, state.goal.workspace, head, [base]
            )
            yield from try_tasks(tasks, benches, base)
    finally:
        place.worktree.remove()
        remove_folder(folder)


def try_tasks(tasks: Sequence[Task], benches: Benches, base: str) -> Iterator[Trial]:
    """Those that are still to do. The setup is always that of `base`, so it runs once, and never on a plan's text."""
    with benches.holding(base):
        bench = _Bench(benches, base)
    for task in with_consequences(tasks):
        if task.status is TaskStatus.TODO:
            yield Trial(task.id, task.title, *bench.try_task(task))


class _Bench:
    def __init__(self, benches: Benches, base: str) -> None:
        self._benches = replace(benches, goal=benches.goal.model_copy(update={"until": "check"}))
        self._base = base
        self._files = benches.trees.paths(base)
        self._read = cache(partial(benches.trees.read, base))
        self._asked: list[str] = []
        self._results: dict[tuple[str, str], CheckResult] = {}

    def try_task(self, task: Task) -> Finding:
        """One check that fails as it should is enough, unless another could never pass."""
        tests = task.own.get("acceptance", {})
        self._asked.append(task.text)
        own = [check for check in read_checks(task.own.get("check")) if check.run]
        checks = own or [check for check in self._benches.goal.checks if check.run and tests]
        if not checks:
            return (Outcome.CANNOT_START, "No check runs its tests.") if tests else (Outcome.NO_CHECK, _UNCHECKED)
        tree = self._benches.trees.with_files(self._base, {path: text.encode() for path, text in tests.items()})
        try:
            found = [self._try_check(check, tree, tests) for check in checks]
        except MissingProgramError as error:
            return Outcome.CANNOT_START, str(error)
        order = [Outcome.DOES_NOT_PARSE, Outcome.CANNOT_START, Outcome.ASSERTS_NOTHING, Outcome.FAILS, Outcome.PASSES]
        return min(found, key=lambda finding: order.index(finding[0]))

    def _try_check(self, check: Check, tree: str, tests: dict[str, str]) -> Finding:
        result, command = self._result(check, tree), without_wrappers(check.run or "", self._read)
        outcome, reason = finding_of(result, command, tests, self._files, self._asked)
        if outcome is Outcome.FAILS:
            names_them = any(mentions(command, path) for path in tests)
            if not (tests and fails_anyway(result, partial(self._result, check, self._base), names_them=names_them)):
                return outcome, reason
            outcome, reason = Outcome.PASSES, _HIDDEN
        return outcome, f"{reason}\n$ {one_line(check.run or '')}\n{excerpt(result.output, 600)}".strip()

    def _result(self, check: Check, tree: str) -> CheckResult:
        if (key := (check.model_dump_json(), tree)) not in self._results:
            # As at night, a script that is missing before any work is the plan's fault.
            benches = replace(self._benches, untouched=(self._base, tree))
            self._results[key] = benches.run(check, tree, Ask.BASELINE, like=self._base)
        return leniency.counted(check, self._results[key], CheckHistory())
