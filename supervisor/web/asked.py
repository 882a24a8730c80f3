"""What a request asks about."""

from starlette.exceptions import HTTPException
from starlette.requests import Request

from supervisor.api import Supervisor
from supervisor.errors import NotFoundError
from supervisor.model.run import Run
from supervisor.model.text import one_line, plain

LARGEST_NUMBER = 10**9
LONGEST_SEARCH = 200


def supervisor_of(request: Request) -> Supervisor:
    supervisor: Supervisor = request.app.state.supervisor
    return supervisor


def run_of(request: Request) -> tuple[Supervisor, Run]:
    supervisor = supervisor_of(request)
    try:
        return supervisor, supervisor.get(request.path_params["run"])
    except NotFoundError as error:
        raise HTTPException(404, str(error)) from None


def search_of(request: Request) -> str:
    return plain(request.query_params.get("q", "")).strip()[:LONGEST_SEARCH]


def files_of(request: Request) -> list[str]:
    return [plain(name) for name in request.query_params.getlist("file") if plain(name)]


def number_of(request: Request, name: str) -> int | None:
    """From the path or the query. Pages, iterations and messages all count from 1."""
    text = request.path_params.get(name) or request.query_params.get(name)
    if not text:
        return None
    if not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= LARGEST_NUMBER):
        raise HTTPException(400, f"`{name}` takes a number from 1 to {LARGEST_NUMBER:,}, not '{one_line(text, 40)}'.")
    return int(text)
