"""Listening, and serving the pages from a thread, beside the daemon or alone."""

import errno
import ipaddress
import os
import secrets
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import quote, urlsplit

import uvicorn

from supervisor.api import Supervisor
from supervisor.errors import SupervisorError
from supervisor.model.text import one_line
from supervisor.reports.links import web_url
from supervisor.web.access import LOOPBACK_NAMES, Access, host_name
from supervisor.web.app import make_app

TOKEN_VARIABLE = "SUPERVISOR_WEB_TOKEN"
SHORT_TOKEN = 16
STOP_SECONDS = 3


class WebServer:
    """It listens from the moment it is made, so its `sign_in_url` can be given out at once."""

    def __init__(self, supervisor: Supervisor, host: str, port: int, allowed_hosts: Sequence[str] = ()) -> None:
        token, names = _token(), {_allowed_name(name) for name in allowed_hosts}
        if linked := web_url():
            names.add(_allowed_name(urlsplit(linked).netloc))
        self._socket = _listen(host, port)
        bound, port = self._socket.getsockname()[:2]
        self._address = address = ipaddress.ip_address(bound)
        names |= {*LOOPBACK_NAMES, host.lower(), bound}
        if address.is_unspecified:
            names.add(socket.gethostname().lower())
            bound = "127.0.0.1" if address.version == 4 else "::1"
        self.access = Access(token, port, names, any_address=address.is_unspecified)
        self.url = f"http://[{bound}]:{port}" if address.version == 6 else f"http://{bound}:{port}"
        config = uvicorn.Config(
            make_app(supervisor, self.access),
            access_log=False,  # it would hold the token
            log_config=None,
            log_level="error",
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        self._server = uvicorn.Server(config)

    @property
    def sign_in_url(self) -> str:
        return f"{self.url}/?token={quote(self.access.token, safe='')}"

    def warnings(self) -> Iterator[str]:
        if not self._address.is_loopback:
            yield "Other machines can reach this page, and HTTP does not hide the token. Put HTTPS or SSH in front."
        if len(self.access.token) < SHORT_TOKEN:
            yield f"${TOKEN_VARIABLE} is short enough to guess. Use at least {SHORT_TOKEN} random characters."

    @contextmanager
    def serving(self) -> Iterator[threading.Thread]:
        thread = threading.Thread(target=self._server.run, args=([self._socket],), name="web", daemon=True)
        thread.start()
        try:
            yield thread
        finally:
            self.stop()
            thread.join(STOP_SECONDS + 1)

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._server.should_exit = True


def _token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise SupervisorError(f"${TOKEN_VARIABLE} has to fit in an HTTP header. Use printable ASCII characters only.")
    return token or secrets.token_urlsafe(24)


def _allowed_name(given: str) -> str:
    if not (name := host_name(given)):
        raise SupervisorError(
            f"--allow-host: '{one_line(given, 80)}' is not a host's name. Give one such as inbox.example.com."
        )
    return name


def _listen(host: str, port: int) -> socket.socket:
    if not host.strip():  # to the socket, that means every address
        raise SupervisorError("--host is empty. Give an address of this machine, such as 127.0.0.1.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host.strip("[]"), port), family=family)
    except (OSError, TypeError) as error:  # a name that cannot be encoded raises the latter
        code = getattr(error, "errno", None)
        if code == errno.EADDRINUSE:
            problem = f"Port {port} of {host} is in use. Choose another with --port; 0 picks a free one."
        elif code == errno.EACCES:
            problem = f"You may not listen on port {port}. Choose one above 1023 with --port."
        else:
            problem = f"Cannot listen on '{one_line(host, 80)}'. Give --host an address of this machine."
        raise SupervisorError(problem) from error
