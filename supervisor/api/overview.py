"""All the runs at once, in figures."""

from dataclasses import dataclass
from datetime import datetime

from supervisor.model.run import Status
from supervisor.model.spend import Spend
from supervisor.store import escalations, spend
from supervisor.store.daemons import heartbeats
from supervisor.store.database import Store
from supervisor.store.runs import count_by_status


@dataclass(frozen=True)
class Statistics:
    runs: dict[Status, int]
    open_escalations: int
    oldest_open_escalation: datetime | None
    trips: dict[str, int]
    """Escalations, open or not, by trigger."""
    spend: Spend
    """Of the stored runs."""
    daemon_spend: Spend
    """Of daemons' runs, pruned ones included."""
    heartbeats: dict[str, datetime]
    """When each host's daemon last said that it was alive."""


def statistics_of(store: Store) -> Statistics:
    return Statistics(
        count_by_status(store),
        escalations.inbox_size(store),
        escalations.oldest_open_escalation(store),
        escalations.escalations_by_trigger(store),
        spend.spend_of_runs(store),
        spend.spend_of_daemons(store),
        heartbeats(store),
    )
