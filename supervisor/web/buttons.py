"""Where ntfy's buttons post. In place of the token, each carries the secret of its own escalation."""

import hmac

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from supervisor.api import Supervisor
from supervisor.errors import NotFoundError, StorageError, SupervisorError
from supervisor.reports.links import Button, button_secret


async def answer(request: Request) -> Response:
    supervisor: Supervisor = request.app.state.supervisor
    run, escalation, button = (request.path_params[name] for name in ("run", "escalation", "button"))
    secret = button_secret(supervisor.home, escalation).encode()
    if not hmac.compare_digest(await request.body(), secret) or button not in set(Button):
        return PlainTextResponse("This button is not one of this server's.\n", 403)
    try:
        return PlainTextResponse(await run_in_threadpool(supervisor.press, Button(button), run, escalation) + "\n")
    except StorageError:
        raise
    except SupervisorError as error:
        return PlainTextResponse(f"{error}\n", 404 if isinstance(error, NotFoundError) else 409)
