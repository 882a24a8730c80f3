"""HTTP that follows a run's own variables, and what passes between a provider's SDK and the network."""

import json
import socket
import ssl
from collections.abc import Mapping
from functools import cache
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx2
from pydantic_core import from_json, to_json

from supervisor.agents.provider_errors import ProviderError, classify
from supervisor.errors import SetupError

TIMEOUT = httpx2.Timeout(None, connect=15)
"""The agent's own timeouts bound the rest."""

# Routers forget a quiet connection after a few minutes, and a model may think for longer.
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 20, "TCP_KEEPCNT": 6}
_KEEP_ALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, name), value) for name, value in _PROBES.items() if hasattr(socket, name)),
]


class Transport(httpx2.AsyncBaseTransport):
    """Given no transport, httpx would take its proxies and certificates from `os.environ`."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._routes: dict[tuple[str, bytes], httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        origin = request.url.scheme, request.url.netloc
        if origin not in self._routes:
            self._routes[origin] = self._route_to(request.url)
        return await self._routes[origin].handle_async_request(request)

    async def aclose(self) -> None:
        for route in self._routes.values():
            await route.aclose()

    def _route_to(self, url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
        try:
            verify = _ssl_context(self._env.get("SSL_CERT_FILE"), self._env.get("SSL_CERT_DIR"))
        except OSError as error:
            raise SetupError(f"Cannot read the certificates of $SSL_CERT_FILE: {error.strerror}.") from error
        try:
            return httpx2.AsyncHTTPTransport(verify=verify, proxy=proxy_for(url, self._env), socket_options=_KEEP_ALIVE)
        except (ValueError, ImportError, httpx2.InvalidURL) as error:  # its words may hold the proxy's password
            raise SetupError(
                f"Cannot use the proxy of ${url.scheme.upper()}_PROXY or $ALL_PROXY. "
                "Write http://HOST:PORT. One for socks5:// needs the package socksio."
            ) from error


def proxy_for(url: httpx2.URL, env: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return env.get(name) or env.get(name.upper(), "")

    proxy = variable(f"{url.scheme}_proxy") or variable("all_proxy")
    if not proxy or proxy_bypass_environment(f"{url.host}:{url.port or ''}", {"no": variable("no_proxy")}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@cache
def _ssl_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=file, capath=folder) if file or folder else httpx2.create_ssl_context()


class NotStreamedError(Exception):
    """A stream was asked for, and the reply came whole. The next request gets that reply, so it is paid for once."""


class Wire(Transport):
    streaming = True
    _kept: httpx2.Response | None = None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if kept := self._kept:
            self._kept = None
            return kept
        response = await super().handle_async_request(await _with_messages_last(request))
        if not (response.is_success and response.headers.get("Content-Type", "").startswith("application/json")):
            return response
        _raise_error_in(await response.aread())
        if self.streaming:
            self._kept = response
            raise NotStreamedError
        return response


def _raise_error_in(content: bytes) -> None:
    """A gateway sends its 200 before it has heard from the provider behind it."""
    match json.loads(content):
        case {"error": error} | [{"error": error}, *_] | {"choices": [{"error": error}, *_]} if error:
            pass
        case {"object": "error"} as error:
            pass
        case _:
            return
    code = str(error.get("code")) if isinstance(error, dict) else ""
    raise ProviderError(classify(int(code) if len(code) == 3 and code.isdecimal() else 200, error))


async def _with_messages_last(request: httpx2.Request) -> httpx2.Request:
    """The SDKs put them before the tools. Last, each request starts with the bytes of the one before it."""
    if request.headers.get("Content-Type") != "application/json":
        return request
    body = from_json(await request.aread())
    if "messages" not in body:
        return request
    body["messages"] = body.pop("messages")
    headers = request.headers.copy()
    del headers["Content-Length"]
    return httpx2.Request(
        request.method, request.url, headers=headers, content=to_json(body), extensions=request.extensions
    )
