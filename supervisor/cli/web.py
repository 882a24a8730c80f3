"""`supervisor web`, and what `supervisor daemon --web` shares with it."""

import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from supervisor.cli.options import open_supervisor
from supervisor.cli.output import say, warn
from supervisor.errors import require_extra

if TYPE_CHECKING:
    from supervisor.api import Supervisor
    from supervisor.web.server import WebServer

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8642

Port = Annotated[
    int,
    typer.Option(
        metavar="N", min=0, max=65535, envvar="SUPERVISOR_WEB_PORT", help="The page's port. 0 picks a free one."
    ),
]
Host = Annotated[
    str, typer.Option(metavar="ADDRESS", envvar="SUPERVISOR_WEB_HOST", help="The address that the page listens on.")
]
AllowHost = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        envvar="SUPERVISOR_WEB_ALLOW_HOST",
        help="A name by which the page is reached, as behind a proxy. May be repeated.",
    ),
]


def web(port: Port = DEFAULT_PORT, host: Host = DEFAULT_HOST, allow_host: AllowHost = None) -> None:
    """Serve the inbox and the runs as web pages, and print the link that signs you in."""
    supervisor = open_supervisor()  # never closed: a request that outlasts the stop may still be using it
    server = listen(supervisor, host, port, allow_host)
    on_stop_signals(server.stop)
    with server.serving() as thread:
        announce(server)
        thread.join()


def listen(supervisor: "Supervisor", host: str, port: int, allowed_hosts: list[str] | None) -> "WebServer":
    for module in ("fastapi", "jinja2", "prometheus_client", "python_multipart", "starlette", "uvicorn"):
        require_extra(module, "web", "The web page")
    from supervisor.web.server import WebServer

    return WebServer(supervisor, host, port, allowed_hosts or ())


def announce(server: "WebServer") -> None:
    for warning in server.warnings():
        warn(f"Warning: {warning}")
    say(f"Sign in at {server.sign_in_url}")


def on_stop_signals(stop: Callable[[], None]) -> None:
    """A signal that was ignored, as under nohup, stays ignored."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop())
