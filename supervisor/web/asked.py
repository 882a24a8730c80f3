"""What a request asks about."""

from starlette.exceptions import HTTPException
from starlette.requests import Request

from supervisor.errors import SupervisorError
from supervisor.store.database import Store
from supervisor.store.errors import StorageError
from supervisor.store.liveness import mark_orphans
from supervisor.store.runs import Run, find_run
from supervisor.text import one_line

LARGEST_NUMBER = 10**9


def store_of(request: Request) -> Store:
    """With the status of each run brought up to date. Only an action waits for a dying owner: a page asks again."""
    store: Store = request.app.state.store
    mark_orphans(store, wait=request.method == "POST")
    return store


def run_of(request: Request) -> tuple[Store, Run]:
    store = store_of(request)
    try:
        return store, find_run(store, request.path_params["run"])
    except StorageError:
        raise
    except SupervisorError as error:
        raise HTTPException(404, str(error)) from None


def number_of(request: Request, name: str) -> int | None:
    """From the path or the query. Pages, iterations and messages all count from 1."""
    text = request.path_params.get(name) or request.query_params.get(name)
    if not text:
        return None
    if not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= LARGEST_NUMBER):
        raise HTTPException(400, f"`{name}` takes a number from 1 to {LARGEST_NUMBER:,}, not '{one_line(text, 40)}'.")
    return int(text)
