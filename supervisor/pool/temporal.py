"""Reaching Temporal, and the names that a pool has there."""

import logging
import os
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Self

from structlog.typing import FilteringBoundLogger
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError

from supervisor.errors import SetupError
from supervisor.model.run import ANY_HOST_OF, Run
from supervisor.pool.workflow import Order, RunWorkflow

ADDRESS, TIMEOUT = "SUPERVISOR_TEMPORAL_ADDRESS", "SUPERVISOR_POOL_TIMEOUT"
DEFAULT_TIMEOUT, SHORTEST_TIMEOUT, LONGEST_TIMEOUT = 20, 10, 3600
_CREDENTIALS = ("TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_", "TEMPORAL_GRPC_META_")
_CALL = timedelta(seconds=5)

FAULTS = (RPCError, RuntimeError)
"""What the SDK raises when the server is out of reach, or refuses us."""


@dataclass(frozen=True)
class Temporal:
    config: ClientConnectConfig
    timeout: float
    """Seconds of silence after which a host counts as gone."""

    @classmethod
    def from_environment(cls) -> Self:
        """TLS, the API key and the namespace are the SDK's own settings."""
        if not (address := os.environ.get(ADDRESS)):
            raise SetupError(f"A pool's host needs Temporal. Set ${ADDRESS} to its HOST:PORT, such as localhost:7233.")
        timeout = os.environ.get(TIMEOUT) or str(DEFAULT_TIMEOUT)
        if not (timeout.isdecimal() and SHORTEST_TIMEOUT <= int(timeout) <= LONGEST_TIMEOUT):
            raise SetupError(f"${TIMEOUT} must be a number of seconds from {SHORTEST_TIMEOUT} to {LONGEST_TIMEOUT}.")
        try:
            config = ClientConfig.load_client_connect_config()
        except (RuntimeError, ValueError, OSError) as error:
            raise SetupError(f"Temporal's settings cannot be read: {error}. Mend the $TEMPORAL_ variables.") from error
        config["target_host"] = address
        return cls(config, int(timeout))

    @property
    def address(self) -> str:
        return self.config["target_host"]

    async def connect(self) -> Client:
        client = await Client.connect(**self.config, runtime=_quiet_runtime())
        await ping(client)
        return client


@cache
def _quiet_runtime() -> Runtime:
    """The default one prints its own lines among the daemon's, which may be JSON."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


def log_to(log: FilteringBoundLogger) -> None:
    """With no handler, the SDK's Python side prints tracebacks there, as for a task that comes after its timeout."""

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            cause = f": {record.exc_info[1]!r}" if record.exc_info else ""
            log.warning("temporal_said", reason=f"{record.getMessage()}{cause}")

    logging.getLogger("temporalio").handlers = [Relay(logging.WARNING)]


def forget_credentials() -> None:
    """With these, an agent could end the workflows of other runs."""
    for name in [name for name in os.environ if name.startswith(_CREDENTIALS)]:
        del os.environ[name]


async def ping(client: Client) -> None:
    """Retried, since the server closes each connection after a few minutes."""
    await client.workflow_service.describe_namespace(
        DescribeNamespaceRequest(namespace=client.namespace), retry=True, timeout=_CALL
    )


def runs_queue(pool: str) -> str:
    return f"supervisor/{pool}"


def plans_queue(pool: str) -> str:
    """Plans and races take no slot, or their children might never get one."""
    return f"supervisor/{pool}/plans"


def host_queue(pool: str, host: str) -> str | None:
    return None if host.startswith(ANY_HOST_OF) else f"supervisor/{pool}/hosts/{host}"


async def announce(client: Client, run: Run, timeout: float) -> None:
    """See that the run has its workflow, and wake that if the run has just been queued. Safe to repeat."""
    assert run.pool
    queue = plans_queue(run.pool) if run.kind else runs_queue(run.pool)
    await client.start_workflow(
        RunWorkflow.run,
        Order(run.id, queue, timeout, host_queue(run.pool, run.host)),
        id=f"supervisor-{run.id}",
        task_queue=runs_queue(run.pool),
        task_timeout=_CALL,
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        start_signal=None if run.announced_at else "wake",
        rpc_timeout=_CALL,
    )
