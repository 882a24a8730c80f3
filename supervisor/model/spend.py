"""What an agent has used, and the rows of a report on that."""

from dataclasses import dataclass, field
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class Spend:
    tokens: int = 0
    """All input, cached or not, and output."""
    cost_usd: float = 0.0
    estimated: bool = False
    agent: str = field(default="", compare=False)
    """Who spent it, where that may not be the run's own agent: a reviewer or a delegate."""

    def __add__(self, other: "Spend") -> "Spend":
        estimated, agent = self.estimated or other.estimated, self.agent or other.agent
        return Spend(self.tokens + other.tokens, self.cost_usd + other.cost_usd, estimated, agent)


NOTHING = Spend()


class SpendBy(StrEnum):
    PROJECT = "project"
    AGENT = "agent"
    DAY = "day"


@dataclass(frozen=True)
class SpendRow:
    name: str
    """A project's folder, an agent's name, or a day as 2026-03-31."""
    runs: int
    """How many had a part in it. A plan or a race is one."""
    tokens_used: int
    cost_usd: float
