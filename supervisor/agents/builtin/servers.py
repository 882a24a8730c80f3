"""Tools from MCP servers. The SDK's sessions live on an event loop in a thread of their own."""

import asyncio
import logging
import re
import tempfile
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from typing import IO, Any, Self, TextIO, TypeVar, cast

import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from supervisor.agents.builtin.tools import LARGEST_RESULT, Caller, Tool, ToolError
from supervisor.agents.builtin.watch import POLL_SECONDS, Watch
from supervisor.conversation.sizes import as_json
from supervisor.conversation.view import digest
from supervisor.errors import SetupError
from supervisor.goal.agents import McpServer
from supervisor.goal.variables import expand, expand_all
from supervisor.process.executor import Executor
from supervisor.text import clip, duration, one_line

_Value = TypeVar("_Value")
_LONGEST_NAME = 64
_LEAST_START_SECONDS = 60  # a package runner may have to download the server first
_LAST_WORDS = 8192

# With no handler, the SDK would print a traceback for each stray line of a server's output.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Servers:
    """The goal's servers, each started when an agent first needs it, and all ended on leaving."""

    def __init__(self, specs: Mapping[str, McpServer], executor: Executor) -> None:
        self._stack = ExitStack()
        portal = self._stack.enter_context(start_blocking_portal())
        self._servers = {name: _Server(name, spec, executor, portal) for name, spec in specs.items()}
        for server in self._servers.values():
            self._stack.callback(server.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def tools_of(self, name: str, watch: Watch) -> list[Tool]:
        try:
            return self._servers[name].tools(watch)
        except ToolError as error:
            raise SetupError(f"{error} Check mcp_servers.{name} in the goal.") from error


class _Server:
    def __init__(self, name: str, spec: McpServer, executor: Executor, portal: BlockingPortal) -> None:
        self._name = name
        self._spec = spec
        self._portal = portal
        self._executor = executor.with_env(expand_all(spec.env, executor.env))
        self._starting = threading.Lock()
        self._session: Future[None] | None = None
        self._ready: Future[tuple[Client, list[types.Tool]]] = Future()
        self._ended = threading.Event()
        self._errors: IO[bytes] | None = None

    def tools(self, watch: Watch) -> list[Tool]:
        listed = sorted(self._connected(watch)[1], key=lambda tool: tool.name)  # a fixed order keeps the prompt cache
        return [
            Tool(self._qualified(t.name), t.description or t.name, t.input_schema, partial(self._call, t.name), "mcp")
            for t in listed
        ]

    def close(self) -> None:
        if self._session:
            self._session.cancel()
            self._ended.wait()
            self._session = None
        if self._errors:
            self._errors.close()

    def _qualified(self, tool: str) -> str:
        name = f"{self._name}___{tool}"
        legal = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        return name if legal == name and len(name) <= _LONGEST_NAME else f"{legal[:55]}_{digest(name)[:8]}"

    def _call(self, tool: str, arguments: dict[str, Any], caller: Caller) -> str:
        client, _ = self._connected(caller.watch)
        limits = [limit for limit in (self._spec.timeout, caller.watch.idle_timeout) if limit is not None]
        try:
            result = self._run(partial(client.call_tool, tool, arguments), caller.watch, min(limits, default=None))
        except ToolError:
            raise
        except Exception as error:
            if isinstance(error, MCPError) and error.code != types.CONNECTION_CLOSED:
                raise ToolError(f"The MCP server `{self._name}` refused the call: {error}") from error
            why = self._why(error)
            with self._starting:
                if self._is_current(client):
                    self.close()
            raise ToolError(
                f"The MCP server `{self._name}` has gone ({why}), so this call's outcome is unknown. "
                "The next call starts it again."
            ) from error
        text = "\n".join(map(_rendered, result.content))
        if not text and result.structured_content is not None:
            text = as_json(result.structured_content)
        text = clip(self._executor.mask(text), LARGEST_RESULT)
        if result.is_error:
            raise ToolError(text or "The tool failed, and gave no reason.")
        return text

    def _is_current(self, client: Client) -> bool:
        return self._ready.done() and not self._ready.exception() and self._ready.result()[0] is client

    def _run(self, work: Callable[[], Coroutine[Any, Any, _Value]], watch: Watch, timeout: float | None) -> _Value:
        future: Future[_Value] = self._portal.start_task_soon(work)
        try:
            return self._await(future, watch, timeout)
        finally:
            future.cancel()

    def _await(self, future: Future[_Value], watch: Watch, timeout: float | None) -> _Value:
        started = watch.used
        while not wait([future], POLL_SECONDS).done:
            watch.check()
            if timeout is not None and watch.used - started >= timeout:
                raise ToolError(f"The MCP server `{self._name}` gave no answer in {duration(timeout)}.")
        return future.result()

    def _connected(self, watch: Watch) -> tuple[Client, list[types.Tool]]:
        with self._starting:
            if self._session is None or self._ended.is_set():
                self.close()
                self._ready, self._ended = Future(), threading.Event()
                self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the session
                self._session = self._portal.start_task_soon(self._serve)
            try:
                return self._await(self._ready, watch, max(_LEAST_START_SECONDS, self._spec.timeout or 0))
            except Exception as error:
                why = self._why(error)
                self.close()
                raise ToolError(f"The MCP server `{self._name}` did not start ({why}).") from error

    async def _serve(self) -> None:
        """Hold one session open until cancelled. The SDK wants it entered and left in the same task."""
        try:
            async with AsyncExitStack() as stack:
                client = await stack.enter_async_context(
                    Client(await self._transport(stack), validate_tool_results=False)
                )
                page = await client.list_tools()
                tools = list(page.tools)
                while page.next_cursor:
                    page = await client.list_tools(cursor=page.next_cursor)
                    tools += page.tools
                self._ready.set_result((client, tools))
                await asyncio.Event().wait()
        except Exception as error:
            if not self._ready.done():
                self._ready.set_exception(error)
        finally:
            self._ended.set()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        spec, executor = self._spec, self._executor
        if spec.url:
            headers = expand_all(spec.headers, executor.env)
            http = httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(None, connect=15))
            return streamable_http_client(
                expand(spec.url, executor.env), http_client=await stack.enter_async_context(http)
            )
        command = stack.enter_context(executor.for_library([spec.command or "", *spec.args]))
        program, *arguments = command.argv
        server = StdioServerParameters(command=program, args=arguments, env=command.env, cwd=executor.cwd)
        return stdio_client(server, cast(TextIO, self._errors))

    def _why(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        why = one_line(self._executor.mask(str(error) or type(error).__name__))
        if self._errors and not self._errors.closed:
            self._errors.seek(max(0, self._errors.seek(0, 2) - _LAST_WORDS))
            if said := self._executor.mask(self._errors.read().decode(errors="replace")).strip():
                why += f"; its last words: {one_line(said[-400:], 400)}"
        return why


def _rendered(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            size = len(block.data.rstrip("=")) * 3 // 4
            return f"[{block.type}: {block.mime_type.rpartition('/')[2]}, {size} bytes]"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return resource.text
        case types.ResourceLink():
            return f"[{block.type}: {block.uri}]"
    return f"[{block.type}]"
