"""The work that is to be judged, and the means to judge it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from structlog.typing import FilteringBoundLogger

from supervisor.agents.protocol import Reply
from supervisor.git.checkpoints import Workspace
from supervisor.goal.agents import AgentSpec
from supervisor.goal.checks import Check
from supervisor.goal.model import Goal
from supervisor.judge.verdict import CheckHistory, CheckResult, Swap
from supervisor.process.executor import Executor


@dataclass(frozen=True)
class Subject:
    goal: Goal
    workspace: Workspace
    start: str | None
    checkpoint: str | None
    """The workspace before the first iteration, and now. None before any agent has worked."""
    history: Mapping[str, CheckHistory]
    deciding: bool
    """Whether a pass would end the run."""
    in_iteration: bool
    """Whether an agent has worked since the last check."""
    executor: Executor
    log: FilteringBoundLogger
    stop: Callable[[], object]
    failed_before: Callable[[], bool]
    """Whether a check may have failed on these very files."""
    record_swap: Callable[[Swap | None], object]
    ask: Callable[[AgentSpec, str, str], Reply]
    """Has a fresh agent answer a prompt, in a history of the given name."""

    def history_of(self, check: Check) -> CheckHistory:
        return self.history.get(check.name or "", CheckHistory())


class Judge(Protocol):
    """One kind of check."""

    def __call__(self, subject: Subject, check: Check, /) -> CheckResult: ...
