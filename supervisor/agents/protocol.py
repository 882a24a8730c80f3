"""The one seam between a run and its agent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

from structlog.typing import FilteringBoundLogger

from supervisor.conversation.messages import Message
from supervisor.ledger.guard import LoopGuard
from supervisor.model.spend import NOTHING, Spend
from supervisor.process.executor import Executor


class Ending(StrEnum):
    """How an agent's part of an iteration ended."""

    FINISHED = "finished"
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"
    LOOPING = "looping"
    """The guard stopped it."""
    HALTED = "halted"
    """`Iteration.halted()` told it to stop."""

    # The rest are not the agent's failure, and use no iteration.
    BUSY = "busy"
    """The provider says to come back later. The run waits."""
    ENVIRONMENT = "environment"
    """A login, credit, a permission or a program is missing. The run escalates."""
    OVERFLOW = "context-overflow"
    """The view cannot shrink enough for the model. The run escalates."""


@dataclass(frozen=True, slots=True)
class Reply:
    ending: Ending
    text: str = ""
    """The agent's last words, in which the run looks for DONE and BLOCKED."""
    action: str = ""
    """One line for the ledger. When empty, the run takes it from `text`."""
    reason: str = ""
    """Unless it finished: what happened and, where a person must act, the remedy."""
    retry_at: datetime | None = None
    """When a busy provider said to come back. Without it the run backs off."""


class Iteration(Protocol):
    """What a run offers its agent. Each write is one synced commit, and any thread may call.

    A write raises when the disk is full or the run has a new owner. Let that through, and end your children.
    """

    run_id: str
    number: int
    briefing: Message
    """Already in the main history. Whatever follows it there belongs to this iteration."""
    read_only: bool
    """It is to read and answer, as a reviewer does: in a fresh session, and with no means of change that we can deny.

    A command, or an ACP agent that asks for no permission, can write all the same. So give it a copy of the work.
    """
    executor: Executor
    """Runs children in the workspace, with the agent's `env`, `$SUPERVISOR_RUN_ID` and `$SUPERVISOR_ITERATION`."""
    scratch: Path
    """A private folder of this run, outside the workspace."""
    log: FilteringBoundLogger
    """Masks what it is given. `append` logs each message itself; `log.info("output", line=...)` shows raw output."""
    provisional: Spend
    """A guess at what is being spent, for an agent that learns the exact figure late.

    It counts toward the budgets and is stored with each write. Whatever stands here when `work` ends, or the
    process dies, is charged as an estimate; so set it to `NOTHING` before saving the exact figure.
    """

    def append(
        self, message: Message, spend: Spend = NOTHING, *, history: str = "", state: Mapping[str, Any] | None = None
    ) -> Message:
        """Mask `message` and store it together with `spend` and `state`. Returns it as stored, with its `seq`.

        `history` is "" for the run's own, or a name for a delegate's. One `seq` counts through them all.
        """

    def save(self, state: Mapping[str, Any] | None = None, spend: Spend = NOTHING) -> None:
        """Add `spend`, which a correction may make negative, and store each JSON value of `state` under its key.

        None removes a key. Values are stored as given, unmasked, and last as long as the run.
        """

    def load(self, key: str) -> Any:
        """What was saved under `key`, or None."""

    def messages(self, *, history: str = "", after: int = 0) -> list[Message]:
        """The messages of one history with a `seq` above `after`, oldest first."""

    def fetch(self, seqs: Iterable[int]) -> list[Message]:
        """These messages, from any history, oldest first."""

    def halted(self) -> bool:
        """Whether to stop now: for a person, a shutdown or a budget. Cheap; ask before each paid call."""

    def deliver_guidance(self) -> Message | None:
        """Store what a person has said since the briefing as the next message of the main history. Cheap."""

    def new_guard(self) -> LoopGuard | None:
        """A guard with the goal's settings, or None when the goal turns it off."""

    def now(self) -> datetime:
        """The run's clock, with a time zone."""


class Agent(Protocol):
    def work(self, iteration: Iteration) -> Reply:
        """Work on the briefing. No child that it starts is alive when it returns. May raise `SetupError`."""

    def close(self) -> None:
        """Release what it keeps between iterations."""
