"""The pages. Each reads what it shows from the API, and no more than it shows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from supervisor.api import Supervisor
from supervisor.errors import DamagedStateError, NotFoundError
from supervisor.reports.log_reading import in_words
from supervisor.reports.page import raised_caps
from supervisor.run import ENDED, HOLDING, STOPPED, Escalation, Run, Status
from supervisor.text import count, one_line, plain
from supervisor.web.asked import number_of, run_of, supervisor_of
from supervisor.web.charts import chart_of
from supervisor.web.diffs import changes_of
from supervisor.web.plan import plan_view
from supervisor.web.rendering import render
from supervisor.web.transcript import WINDOW, entries_of

ESCALATIONS_A_PAGE = 20
RUNS_A_PAGE = 50
ATTEMPTS_A_PAGE = 25
AT_A_GLANCE = 8
LATEST_EVENTS = 10


@dataclass(frozen=True)
class Refusal:
    """An action that was refused, with what had been typed."""

    status: int
    reason: str
    form: Mapping[str, str]


@dataclass(frozen=True)
class Question:
    """A stopped run, with what its form needs."""

    run: Run
    escalation: Escalation | None
    raised: dict[str, str]
    best: int | None
    """An earlier iteration that left the workspace better than it is."""
    daemon_up: bool

    @classmethod
    def of(cls, supervisor: Supervisor, run: Run, escalation: Escalation | None) -> "Question":
        best = None
        with suppress(DamagedStateError):
            best = supervisor.progress(run.id).tally.best_iteration
        restorable = best and best != run.iterations and run.host == supervisor.host
        return cls(run, escalation, raised_caps(run), best if restorable else None, supervisor.daemon_is_up(run.host))


def inbox(request: Request) -> Response:
    supervisor = supervisor_of(request)
    waiting = supervisor.inbox_size()
    page = min(number_of(request, "page") or 1, _pages(waiting, ESCALATIONS_A_PAGE))
    escalations = supervisor.inbox(limit=ESCALATIONS_A_PAGE, offset=(page - 1) * ESCALATIONS_A_PAGE)
    questions = [Question.of(supervisor, supervisor.get(item.run_id), item) for item in escalations]
    others = {*HOLDING, Status.QUEUED, Status.PAUSED, Status.INTERRUPTED}
    return _page(
        request,
        "inbox.html",
        live=_address("/", page=page),
        questions=questions,
        page=page,
        more=page * ESCALATIONS_A_PAGE < waiting,
        stranded=[run for run in supervisor.unattended() if not run.detached][:AT_A_GLANCE],
        unfinished=supervisor.runs(others, limit=AT_A_GLANCE),
        ended=supervisor.lately_ended(AT_A_GLANCE),
    )


def runs(request: Request) -> Response:
    supervisor, page = supervisor_of(request), number_of(request, "page") or 1
    status, search = request.query_params.get("status", ""), plain(request.query_params.get("q", "")).strip()[:200]
    if status and status not in set(Status):
        raise HTTPException(400, f"There is no status '{one_line(status, 40)}'. Choose from {', '.join(Status)}.")
    statuses = [Status(status)] if status else []
    found = supervisor.runs(statuses, search=search, limit=RUNS_A_PAGE + 1, offset=(page - 1) * RUNS_A_PAGE)
    return _page(
        request,
        "runs.html",
        live=_address("/runs", status=status, q=search, page=page),
        runs=found[:RUNS_A_PAGE],
        counts=supervisor.counts(),
        status=status,
        search=search,
        page=page,
        more=len(found) > RUNS_A_PAGE,
    )


def overview(request: Request, refusal: Refusal | None = None) -> Response:
    supervisor, run = run_of(request)
    page = min(number_of(request, "page") or 1, _pages(run.iterations, ATTEMPTS_A_PAGE))
    newest = run.iterations - (page - 1) * ATTEMPTS_A_PAGE
    escalations = supervisor.escalations(run.id)
    return _page(
        request,
        "overview.html",
        refusal.status if refusal else 200,
        live=None if refusal or run.status in ENDED else _address(f"/runs/{run.id}", page=page),
        run=run,
        refusal=refusal,
        question=Question.of(supervisor, run, supervisor.escalation(run.id)) if run.status in STOPPED else None,
        answered=[escalation for escalation in escalations if escalation.closed_at][-AT_A_GLANCE:],
        events=_latest_events(supervisor, run),
        chart=chart_of(supervisor, run, escalations),
        attempts=supervisor.attempts(run.id, newest - ATTEMPTS_A_PAGE + 1, newest)[::-1],
        plan=plan_view(run.tasks, number_of(request, "page")) if run.tasks else None,
        page=page,
        more=newest > ATTEMPTS_A_PAGE,
    )


def iteration(request: Request) -> Response:
    supervisor, run = run_of(request)
    number = number_of(request, "iteration") or 1
    if number > run.iterations:
        raise HTTPException(404, f"Run {run.id} has had {count(run.iterations, 'iteration')}.")
    [attempt] = supervisor.attempts(run.id, number, number)
    return _page(request, "iteration.html", run=run, attempt=attempt, changes=changes_of(supervisor, run, number))


def changes(request: Request) -> Response:
    supervisor, run = run_of(request)
    live = None if run.status in ENDED else f"/runs/{run.id}/changes"
    return _page(request, "changes.html", live=live, run=run, changes=changes_of(supervisor, run))


def transcript(request: Request) -> Response:
    supervisor, run = run_of(request)
    first = number_of(request, "from")
    if number := number_of(request, "iteration"):
        opening = next(supervisor.messages(run.id, history=None, iteration=number, limit=1), None)
        first = opening.message.seq if opening else None
    # The newest messages, with room left on the page for those to come.
    latest = 1 if run.last_seq <= WINDOW else run.last_seq - WINDOW // 2 + 1
    first = first if first and first <= run.last_seq else latest
    return _page(
        request,
        "transcript.html",
        live=None if run.status in ENDED else f"/runs/{run.id}/transcript?from={first}",
        run=run,
        entries=entries_of(supervisor, run, first),
        first=first,
        last=min(run.last_seq, first + WINDOW - 1),
        earlier=max(1, first - WINDOW),
    )


def _page(request: Request, template: str, code: int = 200, /, **values: Any) -> Response:
    """Adds what every page shows: the size of the inbox, the daemon, and the outcome of an action."""
    supervisor: Supervisor = request.app.state.supervisor
    query = request.query_params
    acted_on = None
    with suppress(NotFoundError):
        acted_on = supervisor.get(plain(query.get("run", ""))) if "did" in query else None
    about: Run | None = values.get("run") or acted_on
    saved = query.get("saved", "")
    return render(
        request,
        template,
        code,
        here=supervisor.host,
        waiting=supervisor.inbox_size(),
        daemon_up=supervisor.daemon_is_up(supervisor.host),
        its_daemon_up=about and supervisor.daemon_is_up(about.host),
        acted_on=acted_on,
        did=query.get("did"),
        saved=saved if saved.isalnum() else "",
        **values,
    )


def _latest_events(supervisor: Supervisor, run: Run) -> list[str]:
    """What a working run is doing now. Another host's has its log there."""
    at_work_here = run.status in HOLDING and run.host == supervisor.host
    return [in_words(event) for event in supervisor.logs(run.id, last=LATEST_EVENTS)] if at_work_here else []


def _pages(items: int, size: int) -> int:
    return max(1, -(-items // size))


def _address(path: str, **query: str | int) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value})}"
