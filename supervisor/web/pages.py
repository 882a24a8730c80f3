"""The pages. Each reads what it shows from the store, and no more than it shows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from supervisor.run.page import raised_caps
from supervisor.run.standing import Standing
from supervisor.store import statistics
from supervisor.store.daemons import daemon_is_up
from supervisor.store.database import Store
from supervisor.store.escalations import Escalation, escalations_of, open_escalation
from supervisor.store.records import read_attempts
from supervisor.store.runs import ENDED, HOLDING, Run, Status, count_by_status, get_run, list_runs
from supervisor.text import count, one_line, plain
from supervisor.web.activity import latest_events
from supervisor.web.asked import number_of, run_of, store_of
from supervisor.web.charts import chart_of
from supervisor.web.diffs import changes_of
from supervisor.web.rendering import STOPPED, render
from supervisor.web.transcript import WINDOW, entries_of

ESCALATIONS_A_PAGE = 20
RUNS_A_PAGE = 50
ATTEMPTS_A_PAGE = 25
AT_A_GLANCE = 8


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
    def of(cls, store: Store, run: Run, escalation: Escalation | None) -> "Question":
        best = Standing.load(store, run).tally.best_iteration
        restorable = best and best != run.iterations and run.host == store.host
        return cls(run, escalation, raised_caps(run), best if restorable else None, daemon_is_up(store, run.host))


def inbox(request: Request) -> Response:
    store = store_of(request)
    waiting = statistics.inbox_size(store)
    page = min(number_of(request, "page") or 1, _pages(waiting, ESCALATIONS_A_PAGE))
    escalations = statistics.inbox_page(store, ESCALATIONS_A_PAGE, (page - 1) * ESCALATIONS_A_PAGE)
    questions = [Question.of(store, run, item) for item in escalations if (run := get_run(store, item.run_id))]
    others = {*HOLDING, Status.QUEUED, Status.PAUSED, Status.INTERRUPTED}
    return _page(
        request,
        "inbox.html",
        live=_address("/", page=page),
        questions=questions,
        page=page,
        more=page * ESCALATIONS_A_PAGE < waiting,
        stranded=statistics.stranded_runs(store, AT_A_GLANCE),
        unfinished=list_runs(store, others, limit=AT_A_GLANCE),
        ended=statistics.lately_ended(store, AT_A_GLANCE),
    )


def runs(request: Request) -> Response:
    store, page = store_of(request), number_of(request, "page") or 1
    status, search = request.query_params.get("status", ""), plain(request.query_params.get("q", "")).strip()[:200]
    if status and status not in set(Status):
        raise HTTPException(400, f"There is no status '{one_line(status, 40)}'. Choose from {', '.join(Status)}.")
    statuses = [Status(status)] if status else []
    found = list_runs(store, statuses, search=search, limit=RUNS_A_PAGE + 1, offset=(page - 1) * RUNS_A_PAGE)
    return _page(
        request,
        "runs.html",
        live=_address("/runs", status=status, q=search, page=page),
        runs=found[:RUNS_A_PAGE],
        counts=count_by_status(store),
        status=status,
        search=search,
        page=page,
        more=len(found) > RUNS_A_PAGE,
    )


def overview(request: Request, refusal: Refusal | None = None) -> Response:
    store, run = run_of(request)
    page = min(number_of(request, "page") or 1, _pages(run.iterations, ATTEMPTS_A_PAGE))
    newest = run.iterations - (page - 1) * ATTEMPTS_A_PAGE
    escalations = escalations_of(store, run.id)
    return _page(
        request,
        "overview.html",
        refusal.status if refusal else 200,
        live=None if refusal or run.status in ENDED else _address(f"/runs/{run.id}", page=page),
        run=run,
        refusal=refusal,
        question=Question.of(store, run, open_escalation(store, run.id)) if run.status in STOPPED else None,
        answered=[escalation for escalation in escalations if escalation.closed_at][-AT_A_GLANCE:],
        events=latest_events(store, run) if run.status in HOLDING else [],
        chart=chart_of(store, run, escalations),
        attempts=read_attempts(store, run.id, newest - ATTEMPTS_A_PAGE + 1, newest)[::-1],
        page=page,
        more=newest > ATTEMPTS_A_PAGE,
    )


def iteration(request: Request) -> Response:
    store, run = run_of(request)
    number = number_of(request, "iteration") or 1
    if number > run.iterations:
        raise HTTPException(404, f"Run {run.id} has had {count(run.iterations, 'iteration')}.")
    [attempt] = read_attempts(store, run.id, number, number)
    return _page(request, "iteration.html", run=run, attempt=attempt, changes=changes_of(store, run, number))


def changes(request: Request) -> Response:
    store, run = run_of(request)
    live = None if run.status in ENDED else f"/runs/{run.id}/changes"
    return _page(request, "changes.html", live=live, run=run, changes=changes_of(store, run))


def transcript(request: Request) -> Response:
    store, run = run_of(request)
    first = number_of(request, "from")
    if number := number_of(request, "iteration"):
        first = statistics.first_seq_of(store, run.id, number)
    # The newest messages, with room left on the page for those to come.
    latest = 1 if run.last_seq <= WINDOW else run.last_seq - WINDOW // 2 + 1
    first = first if first and first <= run.last_seq else latest
    return _page(
        request,
        "transcript.html",
        live=None if run.status in ENDED else f"/runs/{run.id}/transcript?from={first}",
        run=run,
        entries=entries_of(store, run, first),
        first=first,
        last=min(run.last_seq, first + WINDOW - 1),
        earlier=max(1, first - WINDOW),
    )


def _page(request: Request, template: str, code: int = 200, /, **values: Any) -> Response:
    """Adds what every page shows: the size of the inbox, the daemon, and the outcome of an action."""
    store: Store = request.app.state.store
    query = request.query_params
    acted_on = get_run(store, plain(query.get("run", ""))) if "did" in query else None
    about: Run | None = values.get("run") or acted_on
    saved = query.get("saved", "")
    return render(
        request,
        template,
        code,
        here=store.host,
        waiting=statistics.inbox_size(store),
        daemon_up=daemon_is_up(store, store.host),
        its_daemon_up=about and daemon_is_up(store, about.host),
        acted_on=acted_on,
        did=query.get("did"),
        saved=saved if saved.isalnum() else "",
        **values,
    )


def _pages(items: int, size: int) -> int:
    return max(1, -(-items // size))


def _address(path: str, **query: str | int) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value})}"
