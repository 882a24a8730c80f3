"""`supervisor mcp`."""

from supervisor.cli.options import open_supervisor
from supervisor.errors import require_extra


def mcp() -> None:
    """Serve MCP on stdio, so that your own assistant can hand off goals and answer them."""
    require_extra("mcp", "mcp", "`supervisor mcp`")
    from supervisor.mcp.server import serve

    with open_supervisor() as supervisor:
        serve(supervisor)
