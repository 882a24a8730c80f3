"""What all of a daemon's runs may spend in a day."""

from dataclasses import dataclass

from supervisor.spend import Spend
from supervisor.text import dollars


@dataclass(frozen=True)
class DailyBudget:
    tokens: float | None = None
    cost_usd: float | None = None

    def reached(self, spent: Spend) -> str | None:
        """Why nothing more may be spent today."""
        if self.tokens is not None and spent.tokens >= self.tokens:
            return f"The daily budget of {self.tokens:,.0f} tokens is spent ({spent.tokens:,} used)."
        if self.cost_usd is not None and round(spent.cost_usd, 9) >= self.cost_usd:
            return f"The daily budget of {dollars(self.cost_usd)} is spent ({dollars(spent.cost_usd)} used)."
        return None
