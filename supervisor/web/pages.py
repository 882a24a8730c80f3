"""The pages. Each reads what it shows from the API, and no more than it shows."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from supervisor.api import Supervisor
from supervisor.api.merge import Merged
from supervisor.errors import DamagedStateError, SupervisorError
from supervisor.model.run import ENDED, HOLDING, STOPPED, Run, Status
from supervisor.model.text import count, one_line
from supervisor.reports.progress import Progress
from supervisor.web.charts import chart_of
from supervisor.web.diffs import changes_of, marks_of
from supervisor.web.forms import files_of, number_of, run_of, search_of, supervisor_of
from supervisor.web.outcomes import outcome_of
from supervisor.web.plan import plan_view
from supervisor.web.questions import Question, in_place, untold
from supervisor.web.rendering import render
from supervisor.web.text import project_names
from supervisor.web.transcript import WINDOW, denials_of, entries_of, latest_lines, printed_in

ESCALATIONS_A_PAGE = 20
UNFOLDED_CARDS = 3
"""With more than these in the inbox, each card starts folded."""
MOST_CARDS = 100
RUNS_A_PAGE = 50
ATTEMPTS_A_PAGE = 25
AT_A_GLANCE = 8
LATEST_EVENTS = 15
LOG_EVENTS = 500


def inbox(request: Request) -> Response:
    supervisor, search = supervisor_of(request), search_of(request)
    page, shown = number_of(request, "page") or 1, request.query_params.getlist("shown")[:MOST_CARDS]
    if not shown:
        page = min(page, _pages(supervisor.inbox_size(), ESCALATIONS_A_PAGE))
    listed = supervisor.inbox(search=search, limit=ESCALATIONS_A_PAGE + 1, offset=(page - 1) * ESCALATIONS_A_PAGE)
    escalations = in_place(supervisor, shown, listed[:ESCALATIONS_A_PAGE])
    asking = supervisor.get_many([item.run_id for item in escalations])
    questions = [Question.of(supervisor, asking[item.run_id], item) for item in escalations if item.run_id in asking]
    others = {*HOLDING, Status.QUEUED, Status.PAUSED, Status.INTERRUPTED}
    unfinished, ended = supervisor.runs(others, limit=AT_A_GLANCE), supervisor.recently_ended(AT_A_GLANCE)
    return render_page(
        request,
        "inbox.html",
        live=_address("/", q=search, page=page),
        questions=questions,
        unfolded=len(listed) <= UNFOLDED_CARDS,
        search=search,
        page=page,
        more=len(listed) > ESCALATIONS_A_PAGE,
        stranded=[run for run in supervisor.unattended() if not run.detached][:AT_A_GLANCE],
        interrupted=supervisor.runs(Status.INTERRUPTED, limit=RUNS_A_PAGE),
        unfinished=unfinished,
        ended=sorted(ended, key=lambda run: run.verified or not run.evidence),  # what needs a person's eyes first
        projects=project_names([*(question.run for question in questions), *unfinished, *ended]),
    )


def runs(request: Request) -> Response:
    supervisor, page = supervisor_of(request), number_of(request, "page") or 1
    status, search = request.query_params.get("status", ""), search_of(request)
    if status and status not in set(Status):
        raise HTTPException(400, f"There is no status '{one_line(status, 40)}'. Choose from {', '.join(Status)}.")
    statuses = [Status(status)] if status else []
    found = supervisor.runs(statuses, search=search, limit=RUNS_A_PAGE + 1, offset=(page - 1) * RUNS_A_PAGE)
    return render_page(
        request,
        "runs.html",
        live=_address("/runs", status=status, q=search, page=page),
        runs=found[:RUNS_A_PAGE],
        projects=project_names(found),
        counts=supervisor.count_by_status(),
        hosts=supervisor.hosts(),
        status=status,
        search=search,
        page=page,
        more=len(found) > RUNS_A_PAGE,
    )


def overview(request: Request) -> Response:
    supervisor, run = run_of(request)
    page = min(number_of(request, "page") or 1, _pages(run.iterations, ATTEMPTS_A_PAGE))
    newest = run.iterations - (page - 1) * ATTEMPTS_A_PAGE
    escalations, progress = supervisor.escalations(run.id), _progress(supervisor, run)
    # A check outside any iteration, such as after a person's own edits, is in no attempt.
    last_check = progress.tally.checked if progress and run.status is Status.SUCCEEDED and run.verified else None
    return render_page(
        request,
        "overview.html",
        live=_live(run, "", page=page),
        run=run,
        question=Question.of(supervisor, run, supervisor.escalation(run.id)) if run.status in STOPPED else None,
        answered=[(one, supervisor.answer_to(one)) for one in escalations[-AT_A_GLANCE:] if one.closed_at],
        events=_at_work(supervisor, run),
        untold=untold(supervisor, run),
        in_iteration=progress and progress.in_iteration and run.status not in ENDED,
        progress=progress,
        denied=denials_of(supervisor, run) if progress and progress.goal.sandbox else {},
        last_check=last_check,
        merge=_merge_offered(supervisor, run),
        marks=marks_of(supervisor, run) if run.status is Status.SUCCEEDED else {},
        chart=chart_of(supervisor, run, escalations, last_check),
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
    [attempt], files = supervisor.attempts(run.id, number, number), files_of(request)
    return render_page(
        request,
        "iteration.html",
        live=_live(run, f"/iterations/{number}", file=files),
        run=run,
        attempt=attempt,
        printed=printed_in(supervisor, run, number),
        changes=changes_of(supervisor, run, number, files),
    )


def changes(request: Request) -> Response:
    supervisor, run = run_of(request)
    files = files_of(request)
    found = changes_of(supervisor, run, None, files)
    return render_page(request, "changes.html", live=_live(run, "/changes", file=files), run=run, changes=found)


def transcript(request: Request) -> Response:
    """With no place asked for, it shows the newest messages, and follows them."""
    supervisor, run = run_of(request)
    asked = number_of(request, "from")
    if number := number_of(request, "iteration"):
        opening = next(supervisor.messages(run.id, history=None, iteration=number, limit=1), None)
        asked = opening.message.seq if opening else None
    asked = asked if asked and asked <= run.last_seq else 0
    first = asked or max(1, run.last_seq - WINDOW + 1)
    return render_page(
        request,
        "transcript.html",
        live=_live(run, "/transcript", **{"from": asked}),
        run=run,
        entries=entries_of(supervisor, run, first),
        following=not asked and run.status in HOLDING,
        events=[] if asked else _at_work(supervisor, run),
        first=first,
        last=min(run.last_seq, first + WINDOW - 1),
        earlier=max(1, first - WINDOW),
    )


def log(request: Request) -> Response:
    supervisor, run = run_of(request)
    lines = latest_lines(supervisor, run, LOG_EVENTS)
    return render_page(request, "log.html", live=_live(run, "/log"), run=run, lines=lines)


def bar(request: Request) -> Response:
    """The update of a page whose content cannot change."""
    return render_page(request, "bar.html", section=request.query_params.get("section", ""))


def render_page(request: Request, template: str, /, **values: Any) -> Response:
    """Adds what every page shows: the size of the inbox, the daemon, and the outcome of an action."""
    supervisor = supervisor_of(request)
    outcome = outcome_of(supervisor, request.query_params, request.app.state.warnings)
    about: Run | None = values.get("run") or (outcome.run if outcome else None)
    return render(
        request,
        template,
        here=supervisor.host,
        waiting=supervisor.inbox_size(),
        daemon_up=supervisor.daemon_is_up(supervisor.host),
        its_daemon_up=about and supervisor.daemon_is_up(about.worked_by),
        outcome=outcome,
        **values,
    )


def _progress(supervisor: Supervisor, run: Run) -> Progress | None:
    with suppress(DamagedStateError):
        return supervisor.progress(run.id)
    return None


def _merge_offered(supervisor: Supervisor, run: Run) -> Merged | str:
    """What a merge would do, or why it would be refused."""
    try:
        return supervisor.merge(run.id, dry_run=True) if run.commit and not run.parent_id else ""
    except SupervisorError as error:
        return str(error).replace(", so nothing was merged", "")


def _at_work(supervisor: Supervisor, run: Run) -> list[str]:
    """What a working run is doing now."""
    return latest_lines(supervisor, run, LATEST_EVENTS) if run.status in HOLDING else []


def _live(run: Run, path: str, **query: int | list[str]) -> str:
    """Where one of a run's pages gets its updates."""
    return "" if run.status in ENDED else _address(f"/runs/{run.id}{path}", **query)


def _pages(items: int, size: int) -> int:
    return max(1, -(-items // size))


def _address(path: str, **query: str | int | list[str]) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value}, doseq=True)}"
