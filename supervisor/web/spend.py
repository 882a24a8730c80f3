"""The page that shows what was spent: day by day, and each project's and agent's share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from supervisor.model.spend import SpendRow
from supervisor.model.text import dollars
from supervisor.web.charts import Axis, Plot, plot_of
from supervisor.web.forms import number_of, supervisor_of
from supervisor.web.pages import render_page
from supervisor.web.text import compact

PERIODS = (7, 30, 90, 365)
USUAL_DAYS = 30
MOST_SHARES = 20
_MOST_TICKS = 4


@dataclass(frozen=True)
class Measure:
    title: str
    of: Callable[[SpendRow], float]
    in_words: Callable[[float], str]
    least_step: float


MEASURES = {
    "cost": Measure("Cost", lambda row: row.cost_usd, dollars, 0.0001),
    "tokens": Measure("Tokens", lambda row: row.tokens_used, compact, 1),
}


@dataclass(frozen=True)
class Days:
    plot: Plot
    ticks: list[tuple[float, str]]
    bar_width: float


@dataclass(frozen=True)
class Shares:
    largest: list[tuple[SpendRow, float]]
    """Each with its percentage of the whole."""
    others: Sequence[SpendRow]


def spend(request: Request) -> Response:
    supervisor, days = supervisor_of(request), number_of(request, "days") or USUAL_DAYS
    chosen = request.query_params.get("show", "")
    if days > max(PERIODS) or (chosen and chosen not in MEASURES):
        raise HTTPException(400, f"`days` is at most {max(PERIODS)}, and `show` is {' or '.join(MEASURES)}.")
    since = supervisor.clock.now() - timedelta(days)  # as `--since 7d` has it, so the first day is only part of one
    first = since.astimezone().date()
    daily, projects, agents = (supervisor.spend(by=by, since=since) for by in ("day", "project", "agent"))
    shown = chosen or ("cost" if any(row.cost_usd for row in daily) else "tokens")
    measure = MEASURES[shown]
    return render_page(
        request,
        "spend.html",
        periods=sorted({*PERIODS, days}),
        days=days,
        measures=MEASURES,
        chosen=chosen,
        shown=shown,
        daily=daily,
        runs=sum(row.runs for row in projects),  # a run has one project, but may have several days and agents
        chart=_days(daily, first, days, measure),
        shares={"project": _shares(projects, measure), "agent": _shares(agents, measure)},
    )


def _days(rows: Sequence[SpendRow], first: date, days: int, measure: Measure) -> Days:
    # A host in another time zone may have a day just outside ours.
    values = {(date.fromisoformat(row.name) - first).days: max(0, measure.of(row)) for row in rows}
    places = range(min([0, *values]), max([days, *values]) + 1)
    slot = 100 / len(places)

    def name_of(place: int) -> str:
        day = first + timedelta(place)
        return f"{day:%b} {day.day}"

    axis = Axis(lambda place: round((place - places.start + 0.5) * slot, 3), name_of)
    ticks = [(axis.x_of(place), name_of(place)) for place in places[:: -len(places) // _MOST_TICKS]]
    plot = plot_of(measure.title, values, axis, measure.in_words, least_step=measure.least_step)
    return Days(plot, ticks, round(min(slot * 0.7, 8) if slot > 1 else slot, 3))


def _shares(rows: Sequence[SpendRow], measure: Measure) -> Shares:
    ranked, whole = sorted(rows, key=measure.of, reverse=True), sum(map(measure.of, rows)) or 1
    largest = [(row, round(100 * max(0, measure.of(row)) / whole, 1)) for row in ranked[:MOST_SHARES]]
    return Shares(largest, ranked[MOST_SHARES:])
