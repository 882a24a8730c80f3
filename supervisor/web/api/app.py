"""The API as an application of its own, so that its errors are JSON and the pages' are not."""

from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from supervisor.api import Supervisor
from supervisor.errors import SupervisorError
from supervisor.web.api.problems import PREFIX, Problem, problem_of
from supervisor.web.api.routes import router


def make_api(supervisor: Supervisor, max_body_size: int) -> FastAPI:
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
