"""A host of a pool, as it last described itself."""

from dataclasses import dataclass
from datetime import datetime

from supervisor.model.clock import now


@dataclass(frozen=True, kw_only=True)
class PoolHost:
    name: str
    pool: str
    slots: int
    daily_tokens: float | None = None
    daily_cost_usd: float | None = None
    seen_at: datetime
    up_until: datetime
    """It counts as down from then on, unless it is heard from again."""
    working: int = 0
    """How many of its slots the pool's runs have."""

    @property
    def is_up(self) -> bool:
        return now() < self.up_until
