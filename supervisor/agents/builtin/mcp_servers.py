"""Tools from MCP servers. The SDK's sessions live on an event loop in a thread of their own."""

import asyncio
import json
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
from mcp import Client, MCPError, SessionNotFoundError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from supervisor.agents.builtin.network import TIMEOUT, Transport
from supervisor.agents.builtin.tools import LARGEST_RESULT, Caller, Tool, ToolError
from supervisor.agents.builtin.watch import POLL_SECONDS, Stop, Watch
from supervisor.agents.protocol import Ending, Reply
from supervisor.conversation.messages import as_json
from supervisor.conversation.view import digest
from supervisor.errors import SetupError
from supervisor.goal.agents import McpServer
from supervisor.goal.values import expand, expand_all
from supervisor.model.text import clip, duration, one_line
from supervisor.process.executor import Executor

_Value = TypeVar("_Value")
_LONGEST_NAME = 64
_LEAST_START_SECONDS = 60  # a package runner may have to download the server first
_LAST_WORDS = 8192
_LONGEST_INSTRUCTIONS = 10_000
_LARGEST_EVENT = 100_000_000  # bytes. The SDK's own limit is 1 MiB

# With no handler, the SDK would print a traceback for each stray line of a server's output.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class _BusyError(ToolError):
    """The server says to come back later."""


class _UnreachableError(ToolError):
    """It may be restarting, or its address may be wrong."""


class Servers:
    """The goal's servers, each started when an agent first needs it, and all ended on leaving."""

    def __init__(self, specs: Mapping[str, McpServer], executor: Executor, iteration: int) -> None:
        self._iteration = iteration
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
            if isinstance(error, _BusyError) or (isinstance(error, _UnreachableError) and self._iteration > 1):
                raise Stop(Reply(Ending.BUSY, reason=str(error))) from error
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
        self._refusal: httpx2.Response | None = None

    def tools(self, watch: Watch) -> list[Tool]:
        client, listed = self._connected(watch)
        said = clip(client.instructions or "", _LONGEST_INSTRUCTIONS).strip()
        instructions = said and f"The MCP server `{self._name}` says of its tools ({self._name}___*):\n{said}"
        return [
            Tool(
                self._qualified(tool.name),
                tool.description or tool.name,
                tool.input_schema,
                partial(self._call, tool.name),
                "mcp",
                instructions=instructions,
            )
            for tool in sorted(listed, key=lambda tool: tool.name)  # a fixed order keeps the prompt cache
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
        try:
            result = self._result(tool, arguments, caller)
        except SessionNotFoundError:  # the server has not run the call
            try:
                result = self._result(tool, arguments, caller)
            except SessionNotFoundError as error:
                raise ToolError(f"The MCP server `{self._name}` forgets each session at once.") from error
        text = clip(self._executor.mask(_text_of(result)), LARGEST_RESULT)
        if result.is_error:
            raise ToolError(text or "The tool failed, and gave no reason.")
        return text

    def _result(self, tool: str, arguments: dict[str, Any], caller: Caller) -> types.CallToolResult:
        client, _ = self._connected(caller.watch)
        limits = [limit for limit in (self._spec.timeout, caller.watch.idle_timeout) if limit is not None]
        try:
            return self._run(partial(client.call_tool, tool, arguments), caller.watch, min(limits, default=None))
        except ToolError:
            raise
        except SessionNotFoundError:
            self._end(client)
            raise
        except Exception as error:
            if isinstance(error, MCPError) and error.code != types.CONNECTION_CLOSED:
                raise ToolError(
                    f"The MCP server `{self._name}` refused the call: {self._with_status(error)}"
                ) from error
            why = self._why(error)
            self._end(client)
            raise ToolError(
                f"The MCP server `{self._name}` has gone ({why}), so this call's outcome is unknown. "
                "The next call starts it again."
            ) from error

    def _end(self, client: Client) -> None:
        """Unless a parallel call has already replaced its session."""
        with self._starting:
            if self._ready.done() and not self._ready.exception() and self._ready.result()[0] is client:
                self.close()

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
                self._ready, self._ended, self._refusal = Future(), threading.Event(), None
                self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the session
                self._session = self._portal.start_task_soon(self._serve)
            try:
                return self._await(self._ready, watch, max(_LEAST_START_SECONDS, self._spec.timeout or 0))
            except Exception as error:
                why = self._why(error)
                self.close()
                if (refusal := self._refusal) and (refusal.is_server_error or refusal.status_code in (408, 429)):
                    raise _BusyError(f"The MCP server `{self._name}` is unavailable ({why}).") from error
                kind = _UnreachableError if isinstance(_first(error), httpx2.TransportError) else ToolError
                raise kind(f"The MCP server `{self._name}` did not start ({why}).") from error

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
            http = httpx2.AsyncClient(
                headers=expand_all(spec.headers, executor.env),
                timeout=TIMEOUT,
                transport=Transport(executor.env),
                event_hooks={"response": [_read_as_expiry, self._note_status]},
            )
            await stack.enter_async_context(http)
            url = expand(spec.url, executor.env)
            return streamable_http_client(url, http_client=http, max_sse_event_size=_LARGEST_EVENT)
        command = stack.enter_context(executor.for_library([spec.command or "", *spec.args]))
        program, *arguments = command.argv
        server = StdioServerParameters(command=program, args=arguments, env=command.env, cwd=executor.cwd)
        return stdio_client(server, cast(TextIO, self._errors))

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK words every HTTP error alike."""
        if response.request.method == "POST":
            self._refusal = response if response.is_error else None

    def _with_status(self, error: Exception) -> str:
        words = self._executor.mask(str(_first(error)) or type(_first(error)).__name__)
        return f"HTTP {refusal.status_code} {refusal.reason_phrase}: {words}" if (refusal := self._refusal) else words

    def _why(self, error: Exception) -> str:
        why = one_line(self._with_status(error))
        if self._errors and not self._errors.closed:
            self._errors.seek(max(0, self._errors.seek(0, 2) - _LAST_WORDS))
            if said := self._executor.mask(self._errors.read().decode(errors="replace")).strip():
                why += f"; its last words: {one_line(said[-400:], 400)}"
        return why


async def _read_as_expiry(response: httpx2.Response) -> None:
    """Many servers answer 400 for a session that they have lost, where the protocol and the SDK expect 404."""
    in_session = "Mcp-Session-Id" in response.request.headers
    if in_session and response.status_code == 400 and b"session" in (await response.aread()).lower():
        response.status_code = 404


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _text_of(result: types.CallToolResult) -> str:
    """Its structured content too, unless that only repeats the text, as the protocol advises and many servers do."""
    texts, structured = [_rendered(block) for block in result.content], result.structured_content
    values = [_parsed(text) for text in texts]
    repeats = [*values, *({"result": each} for each in (*texts, *values, texts, values))]
    return "\n".join(texts if structured is None or structured in repeats else [*texts, as_json(structured)])


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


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
