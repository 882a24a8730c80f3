"""What all of a daemon's runs may spend in a day."""

from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from supervisor.model.run import Run, Status, WaitingFor
from supervisor.model.spend import Spend
from supervisor.model.text import dollars
from supervisor.store.database import Store
from supervisor.store.spend import spent_on


class Budget(Protocol):
    def reached(self, spent: Spend) -> str | None: ...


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


def is_ready(store: Store, run: Run, now: datetime, budget: Budget | None) -> bool:
    """Whether a run that a daemon has let go of has nothing left to wait for."""
    if run.status is not Status.WAITING or run.requested or not run.waiting_until or run.waiting_until <= now:
        return True
    if run.waiting_for != WaitingFor.DAILY_BUDGET:
        return False
    # The budget may have been raised since.
    return not (budget and budget.reached(spent_on(store, now.astimezone(run.zone).date())))
