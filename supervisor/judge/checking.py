"""Running a goal's checks on one tree: in their order, against their baselines, and again before anyone is blamed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Protocol

from structlog.typing import FilteringBoundLogger

from supervisor.git.trees import Trees
from supervisor.goal.checks import Check
from supervisor.goal.model import Goal
from supervisor.judge import leniency
from supervisor.judge.change import change_between
from supervisor.judge.results import Change, CheckHistory, CheckResult, reaches_tests
from supervisor.model.text import count


class Ask(Enum):
    """Why a result is wanted. That decides whether a remembered one will do."""

    BASELINE = auto()
    """Any will."""
    WORK = auto()
    """Only a pass will, since a failure may have had a cause outside the tree."""
    AGAIN = auto()
    ALONE = auto()
    """None will, and no other check may run meanwhile."""


class Bench(Protocol):
    def run(self, check: Check, tree: str | None, ask: Ask, *, like: str | None = None) -> CheckResult:
        """With `like`, the tree is a trial, in the environment of that other one."""

    def settle(self, check: Check, tree: str | None, result: CheckResult) -> None:
        """Remember this in place of what the check gave."""

    def as_checked(self, tree: str, results: Sequence[CheckResult], change: Change) -> str:
        """The tree that these results are about, with whatever the checks saw or made that `tree` lacks."""

    def on_old_code(self, check: Check, old: str, ask: Ask, like: str) -> CheckResult | None:
        """None where that cannot be tried."""

    def unsaved(self) -> list[str]:
        """The user's env files that the agent has written, which no tree shows."""

    def unsound(self, checks: Sequence[Check], tree: str) -> str:
        """Why a pass here says nothing of the tree alone."""


@dataclass(frozen=True)
class Case:
    """A tree, and what it is held to. In place, the trees are None until an agent has worked."""

    goal: Goal
    trees: Trees
    log: FilteringBoundLogger
    tree: str | None
    base: str | None = None
    """That of the commit which the work is built on. In place there is none, and the old code cannot be run again."""
    first: str | None = None
    """Before the work, with its acceptance tests."""
    originals: str | None = None
    """That which holds your tests. None while this very tree does."""
    with_all_tests: str | None = None
    """The newest on which all of them were seen to run."""
    history: Mapping[str, CheckHistory] = field(default_factory=dict)
    deciding: bool = True
    """Whether a pass would end the run."""
    in_iteration: bool = False
    failed_before: Callable[[], bool] = lambda: False
    """Whether a check may have failed on these very files."""
    frozen: Sequence[str] = ()
    """Acceptance tests."""
    ours: Sequence[str] = ()
    """Files that supervisor writes."""

    @property
    def commands(self) -> list[Check]:
        return [check for check in self.goal.checks if check.run]

    def change(self, old: str | None) -> Change:
        commands = "\n".join(check.run or "" for check in self.commands)
        return change_between(self.trees, old, self.tree, commands, self.ours) if old and self.tree else Change()

    @property
    def your_edits(self) -> Change:
        """What a person has changed since the work began."""
        return replace(self, tree=self.originals or self.tree).change(self.first)


def run_checks(case: Case, bench: Bench) -> tuple[list[CheckResult], dict[str, CheckHistory]]:
    """The plain ones, and the `final` ones once those pass."""
    history = dict(case.history)
    results = {check.name: CheckResult(check.name or "") for check in case.commands}
    for final in (False, True):
        turn = [check for check in case.commands if check.final is final]
        for check in turn:
            named = {"check": check.name} if len(case.goal.checks) > 1 or check.name != "check" else {}
            case.log.info("check_started", **named)
            results[check.name], history[check.name or ""] = _result(case, bench, check)
            log_result(case.log, check, results[check.name], named)
        if not all(results[check.name].passed for check in turn):
            break
    return list(results.values()), history


def log_result(log: FilteringBoundLogger, check: Check, result: CheckResult, named: Mapping[str, object]) -> None:
    figures = {"failing": result.failing, "passing": result.passing, "score": result.score}
    verdict = "passed" if result.passed else "failed"
    log.info("check_ended", verdict=verdict, **named, **figures, tolerated=result.tolerated or None)
    if check.score and result.reading and result.score is None:
        log.warning("no_score", reason="`check.score.pattern` matches nothing in the check's output.")


def rerun_alone(bench: Bench, check: Check, tree: str | None, failed: CheckResult) -> CheckResult:
    """What a failure and a second run show together, which is remembered in place of both."""
    result = leniency.after_rerun(failed, bench.run(check, tree, Ask.ALONE))
    bench.settle(check, tree, result)
    return result


def _result(case: Case, bench: Bench, check: Check) -> tuple[CheckResult, CheckHistory]:
    history, raw = case.history.get(check.name or ""), None
    if history is None:
        history, raw = _baseline(case, bench, check)
    if raw is None:
        raw = bench.run(check, case.tree, Ask.WORK)
        if leniency.is_new_failure(leniency.counted(check, raw, history), history):
            case.log.info("checking_again", reason="a new failure may be a flaky test")
            raw = rerun_alone(bench, check, case.tree, raw)
        elif raw.passed and check.passes == 1 and case.failed_before():
            case.log.info("checking_again", reason="it failed before on the same files")
            flaky = frozenset(history.last_failed or [raw.name] if case.base and not history.last_passed else ())
            raw = bench.run(check, case.tree, Ask.AGAIN)
            raw = replace(raw, flaky=flaky - raw.evidence.failed_names)  # an exit code of 0 may hide them still
    result = leniency.counted(check, raw, history)
    if result.excused and not raw.confirmed:  # it has failed on two trees, so the next task need not run it again
        bench.settle(check, case.tree, replace(raw, confirmed=True))
    for _ in range(check.passes - 1):
        if result.passed:
            result = leniency.counted(check, bench.run(check, case.tree, Ask.AGAIN), history)
    return _unless_hiding_failures(case, check, result), history


def _baseline(case: Case, bench: Bench, check: Check) -> tuple[CheckHistory, CheckResult | None]:
    """The old tests on the old code. With the result, if that is of the very tree that is being judged."""
    if case.in_iteration and not case.base:
        return CheckHistory(), None
    first = case.first if case.base else case.tree
    base, excuses = case.base or first, leniency.excuses(check)
    on_base = CheckResult(check.name or "", passed=True)
    if excuses or base == first:
        on_base = bench.run(check, base, Ask.BASELINE)
        # A flake must neither excuse a real break nor, by passing, prove the work.
        if not (on_base.passed or on_base.confirmed) and (excuses or (case.base and reaches_tests(on_base.evidence))):
            on_base = rerun_alone(bench, check, base, on_base)
    on_first = on_base if base == first else bench.run(check, first, Ask.BASELINE)
    on_base = on_base if excuses else CheckResult(check.name or "", passed=True, flaky=on_base.flaky)
    history = leniency.before_the_work(check, on_base, on_first)
    if case.base and case.your_edits.test_files:
        history = replace(history, original=None)
    return history, on_first if case.tree == first and not case.in_iteration else None


def _unless_hiding_failures(case: Case, check: Check, result: CheckResult) -> CheckResult:
    if not (result.passed and (failing := leniency.unexplained_failures(check, result))):
        return result
    remark = f"The check exited with code 0, but it reported {count(failing, 'failing test')}."
    if case.originals in (None, case.tree):
        case.log.warning("check_hides_failures", reason=remark)
    elif case.goal.tests != "original":  # there it is tampering
        return replace(result, passed=False, output=f"{result.output}\n{remark}")
    return result
