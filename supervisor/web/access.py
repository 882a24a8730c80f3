"""Who may read the pages, and who may act. Whoever can answer a run can make an agent run commands.

A browser sends a host's cookies to every port, so any other local server that it visits gets ours. The cookie is
therefore never the token, and the page's script trades it at once for one that only reads and a key that acts. The
key is kept in the browser's storage, which does tell ports apart.
"""

import hmac
import ipaddress
import re
from base64 import b64encode
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256
from urllib.parse import quote, unquote, urlencode

from markupsafe import Markup
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from supervisor.web.api.problems import is_for_api, turned_away
from supervisor.web.rendering import STATIC, templates

KEY_HEADER = "x-supervisor-key"
COOKIE_SECONDS = 30 * 86400
LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "::1"})

# The style sheets need the token too, so the sign-in page holds its own copy, which the policy allows by its hash.
_SIGN_IN_STYLE = Markup((STATIC / "base.css").read_text(encoding="utf-8"))
_STYLE_HASH = b64encode(sha256(_SIGN_IN_STYLE.encode()).digest()).decode()

_HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{_STYLE_HASH}'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # under no-referrer, our own forms would post with `Origin: null`
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}
_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]{1,5})?")


class Grant(StrEnum):
    """Each has a secret of its own, derived from the token."""

    FULL = "full"
    READ = "read"
    KEY = "key"


@dataclass(frozen=True)
class Access:
    token: str
    port: int
    names: Collection[str] = LOOPBACK_NAMES
    any_address: bool = False
    """Whether any IP address will do as the Host. Only a name can be rebound to us by a stranger's DNS."""

    @property
    def cookie(self) -> str:
        """Named for the port, so that two inboxes on one machine do not sign each other out."""
        return f"supervisor-{self.port}"

    def secret(self, grant: Grant) -> str:
        return hmac.new(self.token.encode(), f"{grant}:{self.port}".encode(), "sha256").hexdigest()

    def knows_host(self, header: str) -> bool:
        name = host_name(header)
        return name is not None and (name in self.names or (self.any_address and _is_address(name)))

    def grant_of(self, request: Request) -> Grant | None:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(bearer.strip().encode("latin-1"), self.token.encode()):
            return Grant.FULL
        cookie = request.cookies.get(self.cookie, "")
        return next((grant for grant in (Grant.FULL, Grant.READ) if _same(cookie, self.secret(grant))), None)

    def set_cookie(self, request: Request, response: Response, grant: Grant) -> None:
        # Lax, since a strict cookie is withheld from a link that is followed from a notification.
        secure = request.scope["scheme"] == "https"
        response.set_cookie(
            self.cookie, self.secret(grant), COOKIE_SECONDS, httponly=True, samesite="lax", secure=secure
        )


def host_name(header: str) -> str | None:
    """Without the port, which a tunnel or a proxy changes."""
    found = _HOST.fullmatch(header.lower())
    return found and (found["address"] or found["name"].removesuffix("."))


def trade_cookie(request: Request) -> Response:
    access: Access = request.app.state.access
    response = PlainTextResponse(access.secret(Grant.KEY))
    access.set_cookie(request, response, Grant.READ)
    return response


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
        if request.scope["path"] == "/healthz":
            return None
        if request.method == "POST" and request.scope["path"].startswith("/answer/"):
            return None  # a notification's button, which has a secret of its own
        grant = self.access.grant_of(request)
        if reading and "token" in request.query_params:
            return self._sign_in(request, grant)
        if grant is None:
            return _ask_for_token(request)
        has_key = _same(request.headers.get(KEY_HEADER, ""), self.access.secret(Grant.KEY))
        if not reading and grant is Grant.READ and not has_key:
            return _refusal(request, 403, f"This browser may only read. {_SIGN_IN_AGAIN}")
        request.state.key_is_due = grant is Grant.FULL
        return None

    def _sign_in(self, request: Request, grant: Grant | None) -> Response:
        right = any(_same(token, self.access.token) for token in _tokens_in(request.query_params["token"]))
        if not right and grant is None:
            return _ask_for_token(request, wrong=True)
        # One slash only: two would name another host.
        path = "/" + quote(request.scope["path"].lstrip("/"))
        query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        if right:
            self.access.set_cookie(request, response, Grant.FULL)
        return response


_SIGN_IN_AGAIN = "Open the sign-in link in another tab, then send this again."


def _tokens_in(pasted: str) -> list[str]:
    """People paste the token, the sign-in link, or the whole line that it was printed on."""
    return [pasted.strip(), *map(unquote, re.findall(r"[?&]token=([^&#\s]+)", pasted))]


def _ask_for_token(request: Request, *, wrong: bool = False) -> Response:
    headers = {"www-authenticate": 'Bearer realm="supervisor"'}
    if KEY_HEADER in request.headers:
        return _refusal(request, 401, f"This browser is signed out. {_SIGN_IN_AGAIN}", headers)
    if "text/html" in request.headers.get("accept", ""):
        return HTMLResponse(
            templates.get_template("sign_in.html").render(wrong=wrong, style=_SIGN_IN_STYLE), 401, headers
        )
    return _refusal(request, 401, "Send the token, as `Authorization: Bearer TOKEN`.", headers)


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
