"""What passes between a provider's SDK and the network."""

import httpx2
from pydantic_core import from_json, to_json

from supervisor.agents.builtin.network import Transport


class Wire(Transport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await super().handle_async_request(await _with_messages_last(request))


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
