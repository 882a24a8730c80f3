"""Every refusal as JSON, with a type that a program can act on."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from supervisor import errors
from supervisor.goal.mistakes import GoalError
from supervisor.model.text import one_line, plain

PREFIX = "/api"


class Kind(StrEnum):
    BAD_REQUEST = "bad-request"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not-found"
    TOO_LARGE = "too-large"
    CONFLICT = "conflict"
    BUSY = "busy"
    ENDED = "ended"
    ESCALATED = "escalated"
    GOAL_CHANGED = "goal-changed"
    TAMPERED = "tampered"
    INVALID = "invalid"
    INVALID_GOAL = "invalid-goal"
    CAP_REACHED = "cap-reached"
    SETUP = "setup"
    STORAGE = "storage"
    INTERNAL = "internal"


class Problem(BaseModel):
    error: Kind
    message: str = Field(description="The cause, for a person.")
    run_id: str | None = Field(description="The run that it is about, or that is in the way.")


_BY_ERROR: dict[type, tuple[int, Kind]] = {
    errors.NotFoundError: (404, Kind.NOT_FOUND),
    errors.ConflictError: (409, Kind.CONFLICT),
    errors.BusyError: (409, Kind.BUSY),
    errors.EndedError: (409, Kind.ENDED),
    errors.EscalatedError: (409, Kind.ESCALATED),
    errors.GoalChangedError: (409, Kind.GOAL_CHANGED),
    errors.WorkspaceChangedError: (409, Kind.GOAL_CHANGED),
    errors.TamperedError: (409, Kind.TAMPERED),
    errors.SupervisorError: (422, Kind.INVALID),
    GoalError: (422, Kind.INVALID_GOAL),
    errors.CapReachedError: (422, Kind.CAP_REACHED),
    errors.SetupError: (422, Kind.SETUP),
    errors.StorageError: (503, Kind.STORAGE),
}
_BY_STATUS = {401: Kind.UNAUTHORIZED, 403: Kind.FORBIDDEN, 404: Kind.NOT_FOUND, 413: Kind.TOO_LARGE}
_AS_JSON = "Send one JSON object, with `Content-Type: application/json`."


def is_for_api(path: str) -> bool:
    return f"{path}/".startswith(f"{PREFIX}/")


def turned_away(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    """For a request that reaches no route."""
    return _response(status, _BY_STATUS.get(status, Kind.BAD_REQUEST), message, headers=headers)


def problem_of(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return turned_away(error.status_code, f"{error.detail}. See {PREFIX}/openapi.json.", error.headers)
    if isinstance(error, RequestValidationError):
        return _response(422, Kind.INVALID, "\n".join(map(_in_words, error.errors()[:10])))
    if not isinstance(error, errors.SupervisorError):
        return _response(500, Kind.INTERNAL, "Supervisor met a fault. Its trace is in the server's output.")
    status, kind = next(_BY_ERROR[each] for each in type(error).__mro__ if each in _BY_ERROR)
    run = error.holder if isinstance(error, errors.BusyError) else getattr(error, "run", None)
    return _response(status, kind, str(error), run.id if run else None)


def _in_words(mistake: Mapping[str, Any]) -> str:
    where, *keys = mistake["loc"]
    if where == "body" and (not keys or mistake["type"] == "json_invalid"):
        return _AS_JSON
    said = f"{PREFIX}/openapi.json has no such field" if mistake["type"] == "extra_forbidden" else mistake["msg"]
    return f"{one_line('.'.join(map(str, keys)), 80)}: {said}."


def _response(
    status: int, kind: Kind, message: str, run_id: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    return JSONResponse(Problem(error=kind, message=plain(message), run_id=run_id).model_dump(), status, headers)
