"""Reading what a request asks about and the form that it posts, and refusing one in the form's own words."""

import re
from collections.abc import Callable, Collection, Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from supervisor.api import Supervisor
from supervisor.errors import ConflictError, NotFoundError, SupervisorError
from supervisor.model.run import CAPS, Run
from supervisor.model.text import one_line, plain

LARGEST_NUMBER = 10**9
LONGEST_SEARCH = 200
_NOTES_KEPT = 20
Form = Mapping[str, str]

_FORM_WORDS = {
    r"Install it, or add its folder to the PATH, which is .*": "Check its spelling, or install it.",
    r"starts at the workspace": "starts at the folder",
    r"write `branch: true`": 'tick "Work on a branch of its own"',
    r"Add `breaker: .*": "To give it a budget, pause it.",
    r", or (its )?`(prices|api_key)`| For any server .*`base_url`\.": "",
}
"""For what is said of a goal file, where there is none."""
_KEY = re.compile(
    rf"^(?:breaker\.)?(goal|check|setup|agent|{'|'.join(CAPS)})[\w.\[\]]*(?=: )|\b({'|'.join(CAPS)})\b", re.MULTILINE
)


async def form_of(request: Request) -> Form:
    kind = request.headers.get("content-type", "").lower()
    has_body = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
    if (kind or has_body) and not kind.startswith(("application/x-www-form-urlencoded", "multipart/form-data")):
        raise HTTPException(415, "Send the fields as a form, as `curl --data-urlencode` does.")
    async with request.form(max_files=0, max_fields=50) as fields:
        return {name: plain(str(value)) for name, value in fields.items()}


def note(request: Request, run_id: str, notes: list[str]) -> None:
    """For the page that follows a form."""
    state = request.app.state
    state.warnings = dict(list(state.warnings.items())[-_NOTES_KEPT:]) | {run_id: notes}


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


def require_known(form: Form, fields: Collection[str]) -> None:
    if unknown := form.keys() - fields:
        raise HTTPException(422, f"There is no field '{one_line(min(unknown), 40)}'. Use {', '.join(fields)}.")


def is_ticked(form: Form, name: str) -> bool:
    return form.get(name, "").lower() not in ("", "0", "false", "no", "off")


def label_of(key: str) -> str:
    return key.replace("_", " ").capitalize()


def in_form_words(text: str) -> str:
    for pattern, words in _FORM_WORDS.items():
        text = re.sub(pattern, words, text, flags=re.MULTILINE)
    return _KEY.sub(lambda found: label_of(found[1] or found[2]), text)


def refusal(error: SupervisorError, worded: Callable[[str], str]) -> Response:
    """The page's script shows it in the form, which keeps what was typed."""
    return PlainTextResponse(f"{plain(worded(str(error)))}\n", 409 if isinstance(error, ConflictError) else 422)
