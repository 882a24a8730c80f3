"""The page that starts a goal."""

import os
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from supervisor.api.goals import GoalSource
from supervisor.api.preflight import Finding
from supervisor.errors import StorageError, SupervisorError
from supervisor.goal.agents import PRESETS
from supervisor.web.asked import supervisor_of
from supervisor.web.forms import Form, form_of, is_ticked, refusal, require_known
from supervisor.web.pages import RUNS_A_PAGE, render_page

FIELDS = ("file", "goal", "folder", "check", "agent", "cost_budget", "branch")
_WARNINGS_KEPT = 20


async def start(request: Request) -> Response:
    if request.method != "POST":
        return await run_in_threadpool(_page, request)
    return await run_in_threadpool(_submit, request, await form_of(request))


def _page(request: Request) -> Response:
    supervisor = supervisor_of(request)
    recent = [run for run in supervisor.runs(limit=RUNS_A_PAGE) if run.submitter == supervisor.host]
    return render_page(
        request,
        "start.html",
        agents=PRESETS,
        folders=dict.fromkeys(run.project for run in recent),
        goal_files=dict.fromkeys(run.goal_file for run in recent if run.goal_file),
    )


def _submit(request: Request, form: Form) -> Response:
    findings: list[Finding] = []
    try:
        source, overrides = _goal_in(form)
        run = supervisor_of(request).start(source, overrides=overrides, detach=True, on_warning=findings.append)
    except StorageError:
        raise
    except SupervisorError as error:
        return refusal(error)
    state = request.app.state
    state.warnings = dict(list(state.warnings.items())[-_WARNINGS_KEPT:]) | {run.id: [one.detail for one in findings]}
    return RedirectResponse(f"/runs/{run.id}?did=start&run={run.id}", 303)


def _goal_in(form: Form) -> tuple[GoalSource, dict[str, str | bool]]:
    """With the keys that override it."""
    require_known(form, FIELDS)
    given = {name: value.strip() for name, value in form.items() if value.strip()}
    if "file" in given:
        if len(given) > 1:
            raise SupervisorError("Give a goal file, or describe the goal, but not both.")
        path = _whole_path(given["file"], "goal file")
        is_folder = os.path.isdir(path)  # noqa: PTH112 - pathlib raises for a name that is too long
        return path / "goal.yaml" if is_folder else path, {}
    keys: dict[str, str | bool] = {name: given[name] for name in ("goal", "agent", "check") if name in given}
    keys["workspace"] = str(_whole_path(given.get("folder", ""), "folder"))
    keys |= {"branch": True} if is_ticked(form, "branch") else {}
    caps = {"breaker": {"cost_budget": given["cost_budget"]}} if "cost_budget" in given else {}
    return caps, keys


def _whole_path(text: str, what: str) -> Path:
    """A person at a browser cannot know which folder the server is in."""
    if not (path := Path(os.path.expanduser(text))).is_absolute():  # noqa: PTH111 - pathlib raises for ~nobody
        raise SupervisorError(f"Give the whole path of the {what}, from / or ~.")
    return path
