"""What a person can do from a page or a notification. Each action calls what its command calls."""

import hmac
from collections.abc import Callable
from functools import partial
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from supervisor.api import Supervisor
from supervisor.api.answers import Answer
from supervisor.errors import ConflictError, NotFoundError, StorageError, SupervisorError
from supervisor.goal.units import parse_cap
from supervisor.model.run import CAPS, Run
from supervisor.reports.links import Button, button_secret
from supervisor.reports.page import raised_caps
from supervisor.reports.totals import reached_caps
from supervisor.web.forms import (
    Form,
    form_of,
    in_form_words,
    is_ticked,
    label_of,
    note,
    refusal,
    require_known,
    run_of,
    supervisor_of,
)

Outcome = dict[str, str]
"""What the next page tells of it. It may name another `run` for that page."""


async def act(request: Request) -> Response:
    if not (action := _ACTIONS.get(request.path_params["action"])):
        raise HTTPException(404, f"The actions are {', '.join(_ACTIONS)}.")
    return await run_in_threadpool(_perform, request, action, await form_of(request))


def _perform(request: Request, action: Callable[[Supervisor, Run, Form], Outcome], form: Form) -> Response:
    supervisor, run = run_of(request)
    try:
        require_known(form, _FIELDS)
        _require_as_seen(supervisor, run, form)
        outcome = action(supervisor, run, form)
        outcome.setdefault("run", run.id)
    except StorageError:
        raise
    except SupervisorError as error:
        return refusal(error, str if is_ticked(form, "reload") else in_form_words)
    if said := outcome.pop("said", ""):
        note(request, run.id, [said])
    back = "/" if form.get("back") == "inbox" else f"/runs/{outcome['run']}"
    return RedirectResponse(f"{back}?{urlencode(outcome)}", 303)


def _require_as_seen(supervisor: Supervisor, run: Run, form: Form) -> None:
    """A form names the escalation that it showed, or none."""
    escalation = supervisor.escalation(run.id)
    if "escalation" in form and form["escalation"] != (escalation.id if escalation else ""):
        cause = "That escalation has been answered already" if form["escalation"] else "The run has escalated since"
        raise ConflictError(f"{cause}, so nothing was changed.")


def _resume(supervisor: Supervisor, run: Run, form: Form, *, done: bool = False) -> Outcome:
    workspace = form.get("workspace") or "keep"
    if done and workspace != "accept":  # nothing that the person has made is undone
        workspace = "keep"
    if workspace not in ("keep", "accept", "restore", "best"):
        raise SupervisorError("`workspace` takes keep, accept, restore or best.")
    caps, reload = {} if done else _caps(run, form), is_ticked(form, "reload")
    # A total that the page filled in, and the person left alone, gives way to a goal file that raises the cap.
    untouched = {cap for cap, total in raised_caps(run).items() if form.get(cap) == total and form.get("offered")}
    answer = Answer(
        form.get("message", ""),
        {cap: total for cap, total in caps.items() if not (reload and cap in untouched)},
        agent=form.get("agent", "").strip() or None,
        reload=reload,
        accept_changes=workspace == "accept",
        escalation_id=form.get("escalation") or None,
        restore="tampering" if workspace == "restore" else "best" if workspace == "best" else None,
        spare_caps=caps,
        done=done,
        check=form.get("check", "").strip() or None,
        setup=form.get("setup", "").strip() or None,
    )
    saved = supervisor.answer(run.id, answer).saved
    return {"did": "resume"} | ({"saved": saved} if saved else {})


def _caps(run: Run, form: Form) -> dict[str, float | None]:
    """Refusals name the field, where the command's would name a flag."""
    caps = {}
    for cap in CAPS:
        if text := form.get(cap, "").strip():
            try:
                caps[cap] = parse_cap(cap, text)
            except ValueError as error:
                raise SupervisorError(f"{label_of(cap)}: {error}.") from None
    for cap in reached_caps(run.with_caps(caps)):
        if not is_ticked(form, "reload"):  # the goal file may raise it
            raise SupervisorError(
                f"{label_of(cap)}: the run has used that much already. Give a higher total, or `none`."
            )
    return caps


def _cancel(supervisor: Supervisor, run: Run, form: Form) -> Outcome:
    supervisor.cancel(run.id, timeout=0, escalation_id=form.get("escalation") or None)
    return {"did": "cancel"}


def _pause(supervisor: Supervisor, run: Run, _: Form) -> Outcome:
    supervisor.pause(run.id, timeout=0)
    return {"did": "pause"}


def _tell(supervisor: Supervisor, run: Run, form: Form) -> Outcome:
    supervisor.tell(run.id, form.get("message", ""))
    return {"did": "tell"}


def _accept(supervisor: Supervisor, run: Run, form: Form) -> Outcome:
    supervisor.accept(run.id, escalation_id=form.get("escalation") or None, detach=True)
    return {"did": "accept"}


def _merge(supervisor: Supervisor, run: Run, _: Form) -> Outcome:
    merged = supervisor.merge(run.id)
    return {"did": "merge" if merged.changed else "merge-nothing", "into": merged.into}


def _revise(supervisor: Supervisor, run: Run, form: Form) -> Outcome:
    worked = supervisor.revise(run.id, form.get("message", ""), task=form.get("task"), detach=True)
    return {"did": "resume" if worked.id == run.id else "revise", "run": worked.id}


def _drop(supervisor: Supervisor, run: Run, form: Form) -> Outcome:
    return {"did": "drop", "said": " ".join(supervisor.drop(run.id, form.get("task", "")).in_words())}


_ACTIONS: dict[str, Callable[[Supervisor, Run, Form], Outcome]] = {
    "resume": _resume,
    "accept": _accept,
    "cancel": _cancel,
    "pause": _pause,
    "tell": _tell,
    "merge": _merge,
    "revise": _revise,
    "done": partial(_resume, done=True),
    "drop": _drop,
}
_FIELDS = ("message", *CAPS, "agent", "check", "setup", "reload", "workspace", "task", "escalation", "offered", "back")


async def press(request: Request) -> Response:
    """Where ntfy's buttons post. In place of the token, each carries the secret of its own escalation."""
    supervisor = supervisor_of(request)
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
