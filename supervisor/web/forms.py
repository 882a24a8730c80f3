"""Reading a posted form, and refusing one."""

from collections.abc import Collection, Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from supervisor.errors import ConflictError, SupervisorError
from supervisor.model.text import one_line, plain

Form = Mapping[str, str]


async def form_of(request: Request) -> Form:
    kind = request.headers.get("content-type", "").lower()
    has_body = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
    if (kind or has_body) and not kind.startswith(("application/x-www-form-urlencoded", "multipart/form-data")):
        raise HTTPException(415, "Send the fields as a form, as `curl --data-urlencode` does.")
    async with request.form(max_files=0, max_fields=50) as fields:
        return {name: plain(str(value)) for name, value in fields.items()}


def require_known(form: Form, fields: Collection[str]) -> None:
    if unknown := form.keys() - fields:
        raise SupervisorError(f"There is no field '{one_line(min(unknown), 40)}'. Use {', '.join(fields)}.")


def is_ticked(form: Form, name: str) -> bool:
    return form.get(name, "").lower() not in ("", "0", "false", "no", "off")


def refusal(error: SupervisorError) -> Response:
    """The page's script shows it in the form, which keeps what was typed."""
    return PlainTextResponse(f"{plain(str(error))}\n", 409 if isinstance(error, ConflictError) else 422)
