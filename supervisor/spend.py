"""What an agent has used."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Spend:
    tokens: int = 0
    """All input, cached or not, and output."""
    cost_usd: float = 0.0
    estimated: bool = False

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.tokens + other.tokens, self.cost_usd + other.cost_usd, self.estimated or other.estimated)


NOTHING = Spend()
