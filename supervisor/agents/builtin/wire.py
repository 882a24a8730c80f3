"""What passes between a provider's SDK and the network."""

import json

import httpx2
from pydantic_core import from_json, to_json

from supervisor.agents.builtin.faults import ProviderError, classify
from supervisor.agents.builtin.network import Transport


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
