"""Whether this machine reaches Temporal, as a pool's host must."""

import asyncio

from supervisor.api.preflight import Finding
from supervisor.errors import SupervisorError, require_extra
from supervisor.model.text import one_line

SECONDS = 10


def temporal_finding() -> Finding:
    try:
        require_extra("temporalio", "temporal", "A pool's host")
        from supervisor.pool.temporal import ADDRESS, FAULTS, Temporal

        server = Temporal.from_environment()
    except SupervisorError as error:
        return Finding("temporal", "problem", str(error))
    try:
        client = asyncio.run(asyncio.wait_for(server.connect(), SECONDS))
    except (*FAULTS, TimeoutError) as error:
        why = one_line(str(error), 300) or f"no answer in {SECONDS} s"
        remedy = f"Start it, or mend ${ADDRESS} and the $TEMPORAL_ variables."
        return Finding("temporal", "problem", f"{server.address} cannot be used. {remedy} ({why})")
    return Finding("temporal", "ok", f"{server.address}, in the namespace {client.namespace}")
