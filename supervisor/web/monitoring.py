"""`/metrics` and `/healthz`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from supervisor.api import Supervisor
from supervisor.errors import StorageError
from supervisor.ledger.breaker import Trigger
from supervisor.model.clock import now
from supervisor.model.host import PoolHost
from supervisor.web.forms import supervisor_of


def health(request: Request) -> Response:
    """Anyone may ask, so it says nothing but whether the database answers."""
    try:
        supervisor_of(request).inbox_size()
    except StorageError:
        return PlainTextResponse("unavailable\n", 503)
    return PlainTextResponse("ok\n")


def metrics(request: Request) -> Response:
    return Response(generate_latest(_Collector(supervisor_of(request))), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True)
class _Collector:
    supervisor: Supervisor

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Gauges only. Pruning or a corrected estimate lowers a total, which a counter's reader takes for a restart."""
        supervisor, figures = self.supervisor, self.supervisor.statistics()
        statuses = {str(status): runs for status, runs in figures.runs.items()}
        yield _by("status", "runs", "Runs that are stored.", statuses)

        oldest = figures.oldest_open_escalation
        age = max(0, (now() - oldest).total_seconds()) if oldest else 0
        yield _gauge("open_escalations", "Escalations that wait for a person.", figures.open_escalations)
        yield _gauge("oldest_escalation_age_seconds", "How long the oldest of them has waited, or 0.", age)
        trips = {str(trigger): 0 for trigger in Trigger} | figures.trips
        yield _by("trigger", "trips", "Escalations, open or not, of the stored runs. Pruning lowers it.", trips)

        stored, ever = figures.spend, figures.daemon_spend
        yield _gauge("tokens_used", "Tokens used by the stored runs. Pruning lowers it.", stored.tokens)
        yield _gauge("cost_usd", "US dollars spent by the stored runs. Pruning lowers it.", stored.cost_usd)
        yield _gauge("daemon_tokens_used", "Tokens used by daemons' runs, pruned ones included.", ever.tokens)
        yield _gauge("daemon_cost_usd", "US dollars spent by daemons' runs, pruned ones included.", ever.cost_usd)

        beats = {host: moment.timestamp() for host, moment in figures.heartbeats.items()}
        up = {host: supervisor.daemon_is_up(host) for host in {supervisor.host, *beats}}
        yield _by("host", "daemon_up", "Whether the host's daemon is running.", up)
        yield _by("host", "daemon_last_heartbeat_timestamp_seconds", "When it last said that it was alive.", beats)

        hosts = supervisor.hosts()
        yield _by_host("up", "Whether it reaches Temporal and the database.", hosts, lambda host: host.is_up)
        yield _by_host("slots", "How many runs it may work at once.", hosts, lambda host: host.slots)
        yield _by_host("runs", "The pool's runs that hold one of its slots.", hosts, lambda host: host.working)


def _gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"supervisor_{name}", meaning, value=value)


def _by_host(name: str, meaning: str, hosts: list[PoolHost], value: Callable[[PoolHost], float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"supervisor_pool_host_{name}", meaning, labels=["pool", "host"])
    for host in hosts:
        family.add_metric([host.pool, host.name], value(host))
    return family


def _by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"supervisor_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
