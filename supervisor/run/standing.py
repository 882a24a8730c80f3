"""All that is known of a run between two commits, so that any process can take it up or describe it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel, TypeAdapter

from supervisor.agents.protocol import Ending, Reply
from supervisor.goal.agents import AgentSpec, BuiltinSpec
from supervisor.goal.model import Goal
from supervisor.ledger.breaker import BreakerConfig, Totals
from supervisor.ledger.tally import Tally
from supervisor.spend import NOTHING, Spend
from supervisor.store.database import Store
from supervisor.store.records import load_states
from supervisor.store.runs import CAPS, Run


class Phase(StrEnum):
    SETUP = "setup"
    FIRST_CHECK = "first-check"
    """Before the first iteration, and again after a person has had the run."""
    BRIEFING = "briefing"
    AGENT = "agent"
    CHECK = "check"


class Position(BaseModel, frozen=True):
    """Where the loop is. Committed before each effect, so that a crash repeats no paid work."""

    phase: Phase = Phase.SETUP
    fallbacks_used: int = 0

    # The iteration in hand.
    briefing_seq: int | None = None
    guidance_given: int = 0
    reply: Reply | None = None
    learnt: bool = False
    """Whether a tool has returned something new. Where there is no check, that counts as change."""
    waits: int = 0
    """Backoffs in a row, for a provider that has stated no reset."""
    relaunches: int = 0
    """After a launch that did some work before its provider stopped it."""
    in_ledger: Spend = NOTHING
    """The spend that attempts account for. The rest goes to the next one."""

    # Checkpoints: before the first iteration, before and after the one in hand, and the newest of them all.
    start: str | None = None
    before: str | None = None
    after: str | None = None
    latest: str | None = None
    untampered: str | None = None
    """The newest whose protected files were in order."""
    with_all_tests: str | None = None
    """The newest on which as many tests ran as at the start."""

    # What a pass is held to.
    trusted: bool = True
    """The workspace is as a person left or accepted it, so the next check sets the baseline."""
    protected: str | None = None
    checking: bool = False
    """The protected files were in order when the check began, so what is new among them since is the check's."""
    violated: bool = False
    """The last verification found protected files changed."""
    tests: int | None = None


@dataclass
class Standing:
    """Each field but `run` is stored under its name in the run's state."""

    run: Run
    goal: Goal
    agent: AgentSpec
    path: str
    """The submitter's PATH."""
    position: Position = field(default_factory=Position)
    tally: Tally = field(default_factory=Tally)
    failure: str = ""
    """How the last check, or the last agent, failed."""
    handover: str = ""
    """The summary that the next briefing carries, after an escalation or a change of agent."""
    seen_results: tuple[int, ...] = ()
    _stored: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def load(cls, store: Store, run: Run) -> Self:
        found = load_states(store, run.id, _FIELDS)
        values = {name: _FIELDS[name].validate_python(value) for name, value in found.items()}
        return cls(run, **values, _stored=values)

    def unsaved(self) -> dict[str, Any]:
        """The fields that have been assigned since `saved`, as JSON."""
        changed = (name for name in _FIELDS if getattr(self, name) is not self._stored.get(name))
        return {name: _FIELDS[name].dump_python(getattr(self, name), mode="json") for name in changed}

    def saved(self) -> None:
        self._stored = {name: getattr(self, name) for name in _FIELDS}

    def move(self, **changes: Any) -> None:
        self.position = self.position.model_copy(update=changes)

    def drop_iteration(self) -> None:
        """Have the iteration in hand begin again with a new briefing. Its changes and its spend carry over."""
        if self.position.phase is Phase.AGENT:
            self.move(phase=Phase.BRIEFING)
        if self.position.phase is not Phase.CHECK:
            self.move(briefing_seq=None)

    def count_crashed_launch(self) -> None:
        """Call it only while no agent is at work."""
        if self.position.phase is Phase.AGENT and not self.agent_continues:
            self.move(phase=Phase.CHECK, reply=Reply(Ending.HALTED, reason="Cut short when the supervisor died."))

    def void_reply(self, reason: str) -> None:
        """A DONE that still awaits its check no longer speaks for the workspace or the goal."""
        if self.position.reply:
            self.move(reply=Reply(Ending.HALTED, reason=reason))

    def expect_edits(self) -> None:
        """A person has had the run, so the workspace is checked again before any agent is paid."""
        if self.position.phase in (Phase.BRIEFING, Phase.AGENT):
            self.move(phase=Phase.FIRST_CHECK)
        self.move(after=None, relaunches=0)

    @property
    def agent_continues(self) -> bool:
        """Whether, after a wait, a pause or a crash, it takes up the same iteration where it was."""
        return isinstance(self.agent, BuiltinSpec)

    @property
    def has_unrecorded_work(self) -> bool:
        spent = Spend(self.run.tokens_used, self.run.cost_usd)
        return bool(self.position.briefing_seq) or spent != self.position.in_ledger

    @property
    def totals(self) -> Totals:
        return Totals(self.run.iterations, self.run.tokens_used, self.run.cost_usd, self.run.seconds_used)

    @property
    def goal_in_force(self) -> Goal:
        """With the agent that has the run now, and the caps as `resume` has left them."""
        breaker = self.goal.breaker.model_copy(update={cap: getattr(self.run, cap) for cap in CAPS})
        return self.goal.model_copy(update={"agent": self.agent, "breaker": breaker})

    @property
    def breaker(self) -> BreakerConfig:
        return BreakerConfig(**self.goal_in_force.breaker.model_dump(exclude={"guard"}))


_FIELDS: dict[str, TypeAdapter[Any]] = {
    "goal": TypeAdapter(Goal),
    "agent": TypeAdapter(AgentSpec),
    "path": TypeAdapter(str),
    "position": TypeAdapter(Position),
    "tally": TypeAdapter(Tally),
    "failure": TypeAdapter(str),
    "handover": TypeAdapter(str),
    "seen_results": TypeAdapter(tuple[int, ...]),
}
