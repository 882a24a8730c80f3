"""Every address that the server answers."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from supervisor.api import Supervisor
from supervisor.errors import StorageError
from supervisor.web import actions, monitoring, pages, spend, starting
from supervisor.web.access import Access, Gate
from supervisor.web.api.problems import is_for_api, turned_away
from supervisor.web.api.routes import make_api
from supervisor.web.rendering import STATIC, render

MAX_REQUEST_BYTES = 512 * 1024
"""Room for the longest guidance in any script, percent-encoded."""

ROUTES = [
    Route("/", pages.inbox),
    Route("/runs", pages.runs),
    Route("/runs/{run}", pages.overview),
    Route("/runs/{run}/changes", pages.changes),
    Route("/runs/{run}/transcript", pages.transcript),
    Route("/runs/{run}/log", pages.log),
    Route("/runs/{run}/iterations/{iteration}", pages.iteration),
    Route("/runs/{run}/{action}", actions.act, methods=["POST"]),
    Route("/answer/{run}/{escalation}/{button}", actions.press, methods=["POST"]),
    Route("/start", starting.start, methods=["GET", "POST"]),
    Route("/plan", starting.start, methods=["POST"]),
    Route("/bar", pages.bar),
    Route("/spend", spend.spend),
    Route("/metrics", monitoring.metrics),
    Route("/healthz", monitoring.health),
    Mount("/static", StaticFiles(directory=STATIC)),
]


def make_app(supervisor: Supervisor, access: Access) -> ASGIApp:
    handlers = {HTTPException: _problem, StorageError: _problem, Exception: _problem}
    app = Starlette(routes=ROUTES, exception_handlers=handlers, max_body_size=MAX_REQUEST_BYTES)
    app.state.supervisor = supervisor
    app.state.warnings = {}  # of the latest forms, by their runs
    api = make_api(supervisor, MAX_REQUEST_BYTES)

    def chosen(request: Request) -> ASGIApp:
        if not is_for_api(request.scope["path"]):
            return app
        if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:  # the library would refuse in plain text
            return turned_away(413, f"A body is at most {MAX_REQUEST_BYTES // 1024} KB.")
        return api

    async def either(scope: Scope, receive: Receive, send: Send) -> None:
        await chosen(Request(scope))(scope, receive, send)

    return Gate(either, access)


def _problem(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, reason, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, StorageError):
        status, reason = 503, str(error)
    else:
        status, reason = 500, "Supervisor met a fault. Its trace is in the server's output."
    if "text/html" not in request.headers.get("accept", ""):
        return PlainTextResponse(f"{reason}\n", status, headers)
    return render(request, "problem.html", status, code=status, reason=reason)
