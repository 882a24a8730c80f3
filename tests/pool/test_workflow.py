"""The workflow and the lease alone.

`TEST_UPDATE=1 make test-pool` saves today's histories, to be kept beside the older ones.
"""

import asyncio
import gzip
import json
import os
import threading
from dataclasses import replace
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import pytest
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowHistory
from temporalio.testing import ActivityEnvironment
from temporalio.worker import Replayer, Worker

from supervisor.pool.shift import Lease
from supervisor.pool.workflow import ADVANCE, SHIFTS_IN_A_HISTORY, Order, RunWorkflow, ShiftEnd
from tests.pool.laptop import histories_of
from tests.pool.servers import Cable

SAVED = Path(__file__).with_name("histories")


def replay(file, definition):
    async def each():
        for history in json.loads(gzip.decompress(file.read_bytes())):
            await Replayer(workflows=[definition]).replay_workflow(WorkflowHistory.from_json("saved", history))

    asyncio.run(each())


@pytest.mark.parametrize("file", sorted(SAVED.glob("*.json.gz")), ids=lambda file: file.name)
def test_the_histories_of_each_version_replay(file):
    replay(file, RunWorkflow)


@workflow.defn(name="run", sandboxed=False)
class Changed:
    @workflow.run
    async def run(self, order: Order) -> None:
        await workflow.sleep(timedelta(seconds=1))
        await RunWorkflow().run(order)


def test_a_workflow_that_asks_for_something_else_does_not_replay():
    with pytest.raises(workflow.NondeterminismError):
        replay(min(SAVED.glob("*.json.gz")), Changed)


@pytest.mark.pool
def test_a_long_run_continues_as_new_through_waits_wakings_and_lost_hosts(servers):
    queue, shifts = f"queue-{os.urandom(4).hex()}", []

    @activity.defn(name=ADVANCE)
    async def advance(run_id: str) -> ShiftEnd:
        shifts.append(run_id)
        match len(shifts):
            case 1:
                return ShiftEnd(host_queue="of a host that is gone", wait=0.01)
            case 2:  # silent, until Temporal gives up on it
                await asyncio.Event().wait()
            case 3 | 4:  # answered while it waits, and then just as it comes to rest
                await activity.client().get_workflow_handle(queue).signal("wake")
                return ShiftEnd(is_live=len(shifts) == 3, wait=3600 * (len(shifts) == 3))
        return ShiftEnd(is_live=len(shifts) < SHIFTS_IN_A_HISTORY + 5, host_queue=queue)

    async def work():
        client = await Client.connect(f"127.0.0.1:{servers.temporal.port}", identity="a")
        async with Worker(client, task_queue=queue, workflows=[RunWorkflow], activities=[advance]):
            await client.execute_workflow(RunWorkflow.run, Order("0123456789ab", queue, 3), id=queue, task_queue=queue)

    asyncio.run(work())

    newer, older = histories = histories_of(servers, queue)
    assert len(shifts) == SHIFTS_IN_A_HISTORY + 5
    assert older["events"][-1]["eventType"] == "EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW"
    assert len(newer["events"]) < len(older["events"]) < 12 * SHIFTS_IN_A_HISTORY
    if os.environ.get("TEST_UPDATE"):
        file = SAVED / f"{version('loop-supervisor')}.json.gz"
        file.write_bytes(gzip.compress(json.dumps(histories).encode(), mtime=0))


@pytest.mark.pool
def test_a_cancel_during_the_first_renewal_loses_the_lease_and_raises_nothing(servers):
    plugged = threading.Event()
    plugged.set()
    cable = Cable(servers.temporal.port, plugged)

    async def advance():
        lease = Lease()
        return await lease.held_for(lambda: asyncio.to_thread(lease.is_lost))

    async def cancelled_while_cut_off():
        environment = ActivityEnvironment(await Client.connect(f"127.0.0.1:{cable.port}"))
        environment.info = replace(environment.info, heartbeat_timeout=timedelta(seconds=4))
        environment.on_heartbeat = environment.cancel
        plugged.clear()
        return await environment.run(advance)

    assert asyncio.run(cancelled_while_cut_off()) is True
    plugged.set()
    cable.close()
