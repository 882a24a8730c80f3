"""Requests made in the run's own thread, on an event loop of its own."""

import asyncio
from collections.abc import Callable

from supervisor.agents.builtin.imports import importing
from supervisor.agents.builtin.model import Answer, ModelSetup, Request
from supervisor.agents.builtin.watch import POLL_SECONDS


class DirectConnection:
    def __init__(self, setup: ModelSetup) -> None:
        with importing:
            from supervisor.agents.builtin.client import Client

            self._client = Client(setup)
        self._loop = asyncio.new_event_loop()

    def ask(self, request: Request, check: Callable[[], None]) -> Answer:
        task = self._loop.create_task(self._client.ask(request))
        try:
            while not self._ended(task):
                check()
        finally:
            if task.cancel():
                self._ended(task)
        return task.result()

    def close(self) -> None:
        self._loop.run_until_complete(self._client.close())
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    def _ended(self, task: asyncio.Task[Answer]) -> bool:
        """Gives it until the next poll."""
        self._loop.run_until_complete(asyncio.wait([task], timeout=POLL_SECONDS))
        return task.done()
