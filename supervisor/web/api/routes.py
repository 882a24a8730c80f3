"""Each route makes the call that its command makes. Work always goes to the daemon."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from supervisor.api import Supervisor
from supervisor.api.answers import Answer
from supervisor.api.goals import goal_given
from supervisor.api.merge import Merged
from supervisor.api.preflight import Finding
from supervisor.errors import SupervisorError
from supervisor.goal.units import read_caps
from supervisor.model.run import Escalation, Run, with_escalation
from supervisor.model.spend import SpendRow
from supervisor.model.text import plain
from supervisor.plans.dropping import Dropped
from supervisor.web.api import schemas
from supervisor.web.api.problems import PREFIX, Problem, problem_of
from supervisor.web.forms import supervisor_of

router = APIRouter()

Ours = Annotated[Supervisor, Depends(supervisor_of)]
_NEXT = {"description": 'The next page, as `rel="next"`, unless this is the last.', "schema": {"type": "string"}}
_PAGED: dict[int | str, dict[str, Any]] = {200: {"headers": {"Link": _NEXT}}}


@router.get("/runs", response_model=list[schemas.Run], responses=_PAGED)
def list_runs(supervisor: Ours, request: Request, page: Annotated[schemas.RunListing, Query()]) -> Response:
    """Newest first. A plan stands for its tasks."""
    found = supervisor.runs(page.status, search=plain(page.q), limit=page.limit + 1, offset=page.offset)
    return _paged(request, page, found)


@router.get("/runs/{run}", response_model=schemas.RunInFull)
def get_run(supervisor: Ours, run: str, task: str | None = None) -> Response:
    """`run` is an id, a unique prefix or `last`, here and everywhere."""
    found = supervisor.get(run, task=task)
    return JSONResponse(with_escalation(found, supervisor.escalation(found.id)))


@router.get("/runs/{run}/diff", response_model=schemas.Diff)
def get_diff(supervisor: Ours, run: str, query: Annotated[schemas.DiffQuery, Query()]) -> Response:
    """What the run has changed, in all or in one iteration."""
    found = supervisor.diff(run, query.iteration, stat=query.stat, task=query.task)
    return JSONResponse(found.to_dict())


@router.get("/inbox", response_model=list[schemas.Escalation], responses=_PAGED)
def inbox(supervisor: Ours, request: Request, page: Annotated[schemas.RunQuery, Query()]) -> Response:
    """The open escalations, oldest first."""
    return _paged(request, page, supervisor.inbox(search=plain(page.q), limit=page.limit + 1, offset=page.offset))


@router.get("/spend")
def spend(supervisor: Ours, query: Annotated[schemas.SpendQuery, Query()]) -> list[SpendRow]:
    """What the agents have spent, in pruned runs too."""
    return supervisor.spend(by=query.by, since=query.since)


@router.post("/runs", response_model=schemas.RunWithWarnings)
def start(supervisor: Ours, body: schemas.Start) -> Response:
    """Start a goal. A goal file that has an unfinished run goes on with it, or shows its escalation."""
    options = body.model_dump(include={"goal", "agent", "check", "workspace", "branch"})
    source, overrides = goal_given(body.goal_file, body.keys, **options)
    _require_whole_paths(body)
    findings: list[Finding] = []
    run = supervisor.start(source, detach=True, new=body.new, overrides=overrides, on_warning=findings.append)
    return _outcome(supervisor, run, *(finding.detail for finding in findings))


@router.post("/runs/{run}/resume", response_model=schemas.RunWithWarnings)
def resume(supervisor: Ours, run: str, body: schemas.Answer | None = None) -> Response:
    """Go on with a stopped run, and so answer its escalation. Answering a task gives back its plan."""
    body = body or schemas.Answer()
    as_given = body.model_dump(exclude={"caps", "restore", "task"})
    answer = Answer(**as_given, caps=read_caps(body.caps), restore="tampering" if body.restore else None)
    return _outcome(supervisor, supervisor.answer(run, answer, task=body.task).run)


@router.post("/runs/{run}/accept", response_model=schemas.RunWithWarnings)
def accept(supervisor: Ours, run: str, body: schemas.Seen | None = None) -> Response:
    """Have an escalated run end as succeeded and unverified, with its work as it is."""
    return _outcome(supervisor, supervisor.accept(run, **(body or schemas.Seen()).model_dump(), detach=True))


@router.post("/runs/{run}/tell", response_model=schemas.RunWithWarnings)
def tell(supervisor: Ours, run: str, body: schemas.Words) -> Response:
    """Give guidance, which the agent gets at its next step or iteration."""
    return _outcome(supervisor, supervisor.tell(run, body.message))


@router.post("/runs/{run}/pause", response_model=schemas.RunWithWarnings)
def pause(supervisor: Ours, run: str, _: schemas.Nothing | None = None) -> Response:
    """Stop the agent, and keep the run for `resume`."""
    return _outcome(supervisor, supervisor.pause(run))


@router.post("/runs/{run}/cancel", response_model=schemas.RunWithWarnings)
def cancel(supervisor: Ours, run: str, body: schemas.Seen | None = None) -> Response:
    """End a run for good. Its work stays in its folder, or on its branch."""
    return _outcome(supervisor, supervisor.cancel(run, **(body or schemas.Seen()).model_dump()))


@router.post("/runs/{run}/revise", response_model=schemas.RunWithWarnings)
def revise(supervisor: Ours, run: str, body: schemas.Revision) -> Response:
    """Start a new run on a succeeded run's work, with its branch and pull request."""
    return _outcome(supervisor, supervisor.revise(run, body.message, task=body.task, detach=True))


@router.post("/runs/{run}/drop")
def drop(supervisor: Ours, run: str, body: schemas.Drop) -> Dropped:
    """Take a task out of a plan and off its branch, with those that come after it; or refuse and change nothing."""
    return supervisor.drop(run, body.task)


@router.post("/runs/{run}/merge")
def merge(supervisor: Ours, run: str, _: schemas.Nothing | None = None) -> Merged:
    """Merge the run's work into the branch that its project's checkout is on, or refuse and change nothing."""
    return supervisor.merge(run)


def _require_whole_paths(body: schemas.Start) -> None:
    """The server's own folder means nothing to a client, so no path may start there."""
    workspace = body.workspace or body.keys.get("workspace")
    if not (body.goal_file or workspace):
        raise SupervisorError("Give a `goal_file`, or the `workspace` that the goal is to be worked in.")
    for name, path in (("goal_file", body.goal_file), ("workspace", workspace)):
        if path and not (isinstance(path, str) and path.isprintable() and Path(path).is_absolute()):
            raise SupervisorError(f"`{name}` takes an absolute path on the server's machine.")


def _paged(request: Request, page: schemas.RunQuery, found: Sequence[Run | Escalation]) -> Response:
    """`found` has one more than the page holds, unless it is the last."""
    following = request.url.include_query_params(offset=page.offset + page.limit)
    link = {"link": f'<{following.path}?{following.query}>; rel="next"'} if len(found) > page.limit else {}
    return JSONResponse([item.to_dict() for item in found[: page.limit]], headers=link)


def _outcome(supervisor: Supervisor, run: Run, *warnings: str) -> Response:
    run = supervisor.get(run.id)
    warnings += tuple(supervisor.warnings(run))
    return JSONResponse(with_escalation(run, supervisor.escalation(run.id)) | {"warnings": warnings})


def make_api(supervisor: Supervisor, max_body_size: int) -> FastAPI:
    """An application of its own, so that its errors are JSON and the pages' are not."""
    api = FastAPI(
        title="supervisor",
        version=version("loop-supervisor"),
        openapi_url=f"{PREFIX}/openapi.json",
        docs_url=None,  # these two pages load scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        max_body_size=max_body_size,
        generate_unique_id_function=lambda route: route.name,
    )
    for kind in (HTTPException, RequestValidationError, SupervisorError, Exception):
        api.add_exception_handler(kind, problem_of)
    api.include_router(
        router,
        prefix=PREFIX,
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # only for the document: the gate checks the token
        responses={"default": {"model": Problem, "description": "A refusal"}},
    )
    api.state.supervisor = supervisor
    return api
