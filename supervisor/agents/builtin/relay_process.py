"""The relay's own process: every connection's requests, on one event loop. Its stdin brings it their sockets."""

import asyncio
import gc
import math
import os
import pickle
import socket
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from anyio.to_thread import current_default_thread_limiter

from supervisor.agents.builtin.client import Client
from supervisor.agents.builtin.faults import ProviderError
from supervisor.agents.builtin.model import Request
from supervisor.agents.builtin.relay_wire import BEAT_SECONDS, LENGTH, NOTHING_YET, framed, unabridged
from supervisor.errors import SupervisorError


async def _serve(lifeline: socket.socket) -> None:
    # Looking up a host takes a thread, and so does a request to Bedrock. No run should wait for another's.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(sys.maxsize))
    current_default_thread_limiter().total_tokens = math.inf
    tasks = set()  # the loop alone would not keep them alive
    while True:
        sign, sockets, *_ = await asyncio.to_thread(socket.recv_fds, lifeline, 1, 1)
        if not sign:
            return
        for fd in sockets:
            tasks.add(task := asyncio.create_task(_attend(socket.socket(fileno=fd))))
            task.add_done_callback(tasks.discard)


async def _attend(connection: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=connection)
    client: Client | None = None
    answering: asyncio.Task[None] | None = None

    async def answer(request: Request) -> None:
        nonlocal client
        beating = asyncio.create_task(_beat(writer))
        try:
            client = client or Client(setup)
            writer.write(framed(await client.ask(request)))
        except (ProviderError, SupervisorError) as error:
            writer.write(framed(error))
        except Exception:  # a library's own exception may not survive pickling
            writer.write(framed(RuntimeError(traceback.format_exc())))
        finally:
            beating.cancel()

    try:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            setup, request = await _receive(reader), NOTHING_YET
            while True:
                # No request comes before the last one's answer, so while that is awaited this read waits for the end.
                request = unabridged(await _receive(reader), request)
                answering = asyncio.create_task(answer(request))
    finally:
        writer.close()
        if answering and answering.cancel():
            await asyncio.wait([answering])
        if client:
            await client.close()


async def _beat(writer: asyncio.StreamWriter) -> None:
    while True:
        await asyncio.sleep(BEAT_SECONDS)
        writer.write(framed(None))


async def _receive(reader: asyncio.StreamReader) -> Any:
    [length] = LENGTH.unpack(await reader.readexactly(LENGTH.size))
    return pickle.loads(await reader.readexactly(length))


if __name__ == "__main__":
    gc.set_threshold(50_000)
    try:
        asyncio.new_event_loop().run_until_complete(_serve(socket.socket(fileno=0)))
    except Exception:
        traceback.print_exc()
    os._exit(0)  # at once: a thread may be in a request that cannot be cancelled
