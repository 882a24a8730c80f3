"""`/metrics` and `/healthz`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from supervisor.clock import now
from supervisor.ledger.breaker import Trigger
from supervisor.store import statistics
from supervisor.store.daemons import daemon_is_up, heartbeats
from supervisor.store.database import Store
from supervisor.store.errors import StorageError
from supervisor.store.runs import count_by_status
from supervisor.web.asked import store_of


def health(request: Request) -> Response:
    """Anyone may ask, so it says nothing but whether the database answers."""
    try:
        heartbeats(request.app.state.store)
    except StorageError:
        return PlainTextResponse("unavailable\n", 503)
    return PlainTextResponse("ok\n")


def metrics(request: Request) -> Response:
    return Response(generate_latest(_Collector(store_of(request))), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True)
class _Collector:
    store: Store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Gauges only. Pruning or a corrected estimate lowers a total, which a counter's reader takes for a restart."""
        store = self.store
        statuses = {str(status): runs for status, runs in count_by_status(store).items()}
        yield _by("status", "runs", "Runs that are stored.", statuses)

        oldest = statistics.oldest_open_escalation(store)
        age = max(0, (now() - oldest).total_seconds()) if oldest else 0
        yield _gauge("open_escalations", "Escalations that wait for a person.", statistics.inbox_size(store))
        yield _gauge("oldest_escalation_age_seconds", "How long the oldest of them has waited, or 0.", age)
        trips = {str(trigger): 0 for trigger in Trigger} | statistics.escalations_by_trigger(store)
        yield _by("trigger", "trips", "Escalations, open or not, of the stored runs. Pruning lowers it.", trips)

        stored, ever = statistics.spend_of_runs(store), statistics.spend_of_daemons(store)
        yield _gauge("tokens_used", "Tokens used by the stored runs. Pruning lowers it.", stored.tokens)
        yield _gauge("cost_usd", "US dollars spent by the stored runs. Pruning lowers it.", stored.cost_usd)
        yield _gauge("daemon_tokens_used", "Tokens used by daemons' runs, pruned ones included.", ever.tokens)
        yield _gauge("daemon_cost_usd", "US dollars spent by daemons' runs, pruned ones included.", ever.cost_usd)

        beats = {host: moment.timestamp() for host, moment in heartbeats(store).items()}
        up = {host: daemon_is_up(store, host) for host in {store.host, *beats}}
        yield _by("host", "daemon_up", "Whether the host's daemon is running.", up)
        yield _by("host", "daemon_last_heartbeat_timestamp_seconds", "When it last said that it was alive.", beats)


def _gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"supervisor_{name}", meaning, value=value)


def _by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"supervisor_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
