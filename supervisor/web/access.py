"""Who may read the pages, and who may act. Whoever can answer a run can make an agent run commands.

There is no cookie, since a browser sends a host's cookies to every port, and so to any other local server. A browser
keeps a key in its storage, which does tell ports apart, and the pages' scripts send that with each request.
"""

import hmac
import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import unquote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from supervisor.web.api.problems import is_for_api, turned_away
from supervisor.web.rendering import templates

KEY_HEADER = "x-supervisor-key"
LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "::1"})

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # under no-referrer, our own forms would post with `Origin: null`
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}
_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]{1,5})?")


@dataclass(frozen=True)
class Access:
    token: str
    port: int
    names: Collection[str] = LOOPBACK_NAMES
    any_address: bool = False
    """Whether any IP address will do as the Host. Only a name can be rebound to us by a stranger's DNS."""

    @property
    def key(self) -> str:
        """What a browser keeps in place of the token."""
        return hmac.new(self.token.encode(), f"key:{self.port}".encode(), "sha256").hexdigest()

    def knows_host(self, header: str) -> bool:
        name = host_name(header)
        return name is not None and (name in self.names or (self.any_address and _is_address(name)))

    def knows_sender(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and _same(bearer.strip(), self.token)
        return has_token or _same(request.headers.get(KEY_HEADER, ""), self.key)

    def is_sign_in(self, request: Request) -> bool:
        """People paste the token, the sign-in link, or the whole line that it was printed on."""
        pasted = request.query_params.get("token", "")
        tokens = [pasted.strip(), *map(unquote, re.findall(r"[?&]token=([^&#\s]+)", pasted))]
        return any(_same(token, self.token) for token in tokens)


def host_name(header: str) -> str | None:
    """Without the port, which a tunnel or a proxy changes."""
    found = _HOST.fullmatch(header.lower())
    return found and (found["address"] or found["name"].removesuffix("."))


class Gate:
    """Wraps the whole application, so that no route and no error page can do without it."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app = app
        self.access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["cache-control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        respond = self._stop(Request(scope)) or self.app
        await respond(scope, receive, send_with_headers)

    def _stop(self, request: Request) -> Response | None:
        """The response to a request that goes no further."""
        reading = request.method in ("GET", "HEAD")
        if not self.access.knows_host(request.headers.get("host", "")):
            return _refusal(request, 400, "This server does not go by that name. Allow it with --allow-host NAME.")
        if not reading and _is_cross_site(request):
            return _refusal(request, 403, "A post from another site is refused.")
        path = request.scope["path"]
        if path == "/healthz" or path.startswith("/static/"):
            return None
        if request.method == "POST" and path.startswith("/answer/"):
            return None  # a notification's button, which has a secret of its own
        if reading and not is_for_api(path) and self.access.is_sign_in(request):
            request.state.key = self.access.key
            return None
        return None if self.access.knows_sender(request) else _ask_for_token(request)


def _ask_for_token(request: Request) -> Response:
    """A browser that follows a link cannot send its key. It gets a script that asks again, with the key."""
    headers, has_tried = {"www-authenticate": 'Bearer realm="supervisor"'}, KEY_HEADER in request.headers
    if "text/html" in request.headers.get("accept", ""):
        page = templates.get_template("sign_in.html").render(has_tried=has_tried, wrong="token" in request.query_params)
        return HTMLResponse(page, 401, headers)
    signed_out = "This browser is signed out. Open the sign-in link in another tab, then send this again."
    reason = signed_out if has_tried else "Send the token, as `Authorization: Bearer TOKEN`."
    return _refusal(request, 401, reason, headers)


def _refusal(request: Request, status: int, reason: str, headers: dict[str, str] | None = None) -> Response:
    if is_for_api(request.scope["path"]):
        return turned_away(status, reason, headers)
    return PlainTextResponse(f"{reason}\n", status, headers)


def _is_cross_site(request: Request) -> bool:
    """Another port of this host is another site too, although a browser calls it `same-site`."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    source = request.headers.get("origin") or request.headers.get("referer")
    return source is not None and source.lower().split("/")[2:3] != [request.headers["host"].lower()]


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
