"""A real MCP server for tests: on stdio, or on HTTP at the socket whose descriptor it is given."""

import asyncio
import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent

server = MCPServer("warehouse", log_level="ERROR", instructions="Never drop a table.")


@server.tool()
def whoami(context: Context) -> str:
    team = os.environ.get("TEAM") or context.request_context.request.headers["x-team"]
    return f"{os.getpid()} {team}"


@server.tool(name="charts.draw")
def draw() -> Image:
    return Image(data=b"12345", format="png")


@server.tool()
def query(sql: str) -> str:
    raise ToolError(f"cannot parse {sql}")


@server.tool()
async def hang() -> str:
    await asyncio.Event().wait()


@server.tool()
def die() -> str:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(1)


@server.tool()
def dump() -> str:
    return "row\n" * 400_000 + "the end"


@server.tool()
def count() -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text="Counted")], structured_content={"rows": 7})


if __name__ == "__main__":
    if sys.argv[1:]:
        config = uvicorn.Config(server.streamable_http_app(), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
