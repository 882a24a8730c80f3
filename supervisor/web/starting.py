"""The page that starts a goal, or has a plan written for it."""

import os
from collections.abc import Callable
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from supervisor.api import Supervisor
from supervisor.api.goals import GoalSource
from supervisor.api.preflight import Finding, described
from supervisor.errors import StorageError, SupervisorError
from supervisor.goal.agents import PRESETS
from supervisor.goal.load import Overrides
from supervisor.model.run import Run
from supervisor.model.text import one_line
from supervisor.web.forms import Form, form_of, in_form_words, is_ticked, note, refusal, require_known, supervisor_of
from supervisor.web.pages import RUNS_A_PAGE, render_page

FIELDS = ("file", "goal", "folder", "check", "setup", "agent", "cost_budget", "branch")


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
    supervisor, findings = supervisor_of(request), list[Finding]()
    given = {name: value.strip() for name, value in form.items() if value.strip()}
    worded: Callable[[str], str] = str if "file" in given else in_form_words
    keys: Overrides
    try:
        require_known(form, FIELDS)
        if request.url.path == "/plan":
            run, keys = _planner(supervisor, given, findings), {}
        else:
            source, keys = (_goal_file(given), {}) if "file" in given else _described(given)
            run = supervisor.start(source, overrides=keys, detach=True, on_warning=findings.append)
    except StorageError:
        raise
    except SupervisorError as error:
        return refusal(error, worded)
    notes = [worded(finding.detail) for finding in findings]
    if is_ticked(given, "branch") and not run.branch:
        notes.append("The folder is in no git repository, so the agent works in the folder itself.")
    if "setup" in keys and "setup" not in given:
        notes.append(f"A branch lacks what git ignores, so it is set up with `{keys['setup']}`.")
    note(request, run.id, notes)
    return RedirectResponse(f"/runs/{run.id}?did=start&run={run.id}", 303)


def _planner(supervisor: Supervisor, given: Form, findings: list[Finding]) -> Run:
    if given.keys() & {"setup", "file"}:
        raise SupervisorError("Setup: a plan takes it from the folder's goal.yaml. Leave this empty.")
    goal_file = _whole_path(given.get("folder", ""), "Folder") / "goal.yaml"
    if not os.path.lexists(goal_file):  # a slip would be written into it
        _described({"agent": "true", **given, "branch": "on"})
    return supervisor.plan(
        given.get("goal", ""),
        goal_file,
        overrides={name: given[name] for name in ("agent", "check") if name in given},
        caps={"cost_budget": given["cost_budget"]} if "cost_budget" in given else {},
        detach=True,
        on_warning=findings.append,
    )


def _goal_file(given: Form) -> Path:
    if len(given) > 1:
        raise SupervisorError("Give a goal file, or describe the goal, but not both.")
    path = _whole_path(given["file"], "Goal file")
    return path / "goal.yaml" if os.path.isdir(path) else path  # noqa: PTH112 - pathlib raises for a long name


def _described(given: Form) -> tuple[GoalSource, Overrides]:
    if empty := [name for name in ("goal", "folder", "agent") if name not in given]:
        raise SupervisorError(f"{empty[0].capitalize()}: fill this in.")
    keys: dict[str, str | bool] = {name: given[name] for name in ("goal", "agent", "check", "setup") if name in given}
    keys["workspace"] = str(folder := _whole_path(given["folder"], "Folder"))
    if not os.path.isdir(folder):  # noqa: PTH112
        raise SupervisorError(f"Folder: there is no folder {one_line(str(folder), 200)}.")
    keys |= {"branch": True} if is_ticked(given, "branch") else {}
    return {"breaker": {"cost_budget": given["cost_budget"]}} if "cost_budget" in given else {}, described(keys)


def _whole_path(text: str, label: str) -> Path:
    """A person at a browser cannot know which folder the server is in."""
    if not (path := Path(os.path.expanduser(text))).is_absolute():  # noqa: PTH111 - pathlib raises for ~nobody
        raise SupervisorError(f"{label}: give the whole path, from / or ~.")
    return path
