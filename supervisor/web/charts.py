"""The geometry of the charts, in percent of their width and height, so that one drawing fits any screen."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any

from supervisor.api import Supervisor
from supervisor.ledger.model import Attempt
from supervisor.model.run import Escalation, Run
from supervisor.model.text import dollars
from supervisor.web.text import compact, figure

MOST_DOTS = 40
MOST_MARKS = 12
_CHUNK = 50
_PIN_ROWS, _PIN_WIDTH = 7, 6


@dataclass(frozen=True, slots=True)
class Point:
    """An iteration's figures. Iteration 0 is the first check."""

    iteration: int
    failing: int | None
    score: float | None
    failed: bool
    broken: bool
    tokens: int
    cost_usd: float
    agent: str
    better: str

    @classmethod
    def of(cls, iteration: int, body: dict[str, Any]) -> "Point":
        spend = body.get("tokensUsed", 0), body.get("costUsd", 0)
        measures = body.get("failing"), body.get("score"), body["outcome"] == "failure", "broken" in body
        return cls(iteration, *measures, *spend, body.get("agent", ""), body.get("better", ""))


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    label: str


@dataclass(frozen=True)
class Plot:
    title: str
    ticks: list[tuple[float, str]]
    dots: list[Dot]
    better: str = ""


@dataclass(frozen=True)
class Mark:
    number: int
    x: float
    row: int
    """How far down its pin goes, to keep clear of a neighbour's."""
    kind: str
    label: str


@dataclass(frozen=True)
class Chart:
    measure: Plot
    spend: Plot
    ticks: list[tuple[float, str]]
    marks: list[Mark]
    bar_width: float
    sparse: bool
    """Whether there is room to draw each iteration as a shape of its own."""


@dataclass(frozen=True)
class Axis:
    """Where each iteration or day goes, and what it is called."""

    x_of: Callable[[float], float]
    name_of: Callable[[int], str]


def chart_of(
    supervisor: Supervisor, run: Run, escalations: Sequence[Escalation], last_check: Attempt | None = None
) -> Chart | None:
    """`last_check` came after every iteration, and has a place of its own."""
    if not run.iterations:
        return None
    starts = range(1, run.iterations + 1, _CHUNK)
    points = [point for at in starts for point in _points(supervisor, run.id, at, min(at + _CHUNK - 1, run.iterations))]
    end = [Point.of(run.iterations + 1, last_check.to_dict())] if last_check else []
    slot = 100 / (run.iterations + 1 + len(end))

    def name_of(iteration: int) -> str:
        return "At the end" if iteration > run.iterations else f"Iteration {iteration}" if iteration else "At the start"

    def x_of(iteration: float) -> float:
        return round((iteration + 0.5) * slot, 3)

    step = max(1, int(_round_up(run.iterations / 6)))
    ticks = [(x_of(at), f"{at:,}" if at else "start") for at in range(0, run.iterations + 1, step)]
    ticks += [(x_of(point.iteration), "end") for point in end if step == 1]
    marks: list[Mark] = []
    for after, kind, label in sorted(_events(points, escalations))[-MOST_MARKS:]:
        x = x_of(after + 0.5)
        row = (marks[-1].row + 1) % _PIN_ROWS if marks and x - marks[-1].x < _PIN_WIDTH else 0
        marks.append(Mark(len(marks) + 1, x, row, kind, label))
    sparse = run.iterations <= MOST_DOTS
    bar_width = round(min(slot * 0.6, 5) if sparse else slot, 3)
    axis = Axis(x_of, name_of)
    return Chart(_measure([*points, *end], axis), _spend(points, axis), ticks, marks, bar_width, sparse)


@lru_cache(maxsize=512)
def _points(supervisor: Supervisor, run_id: str, first: int, last: int) -> tuple[Point, ...]:
    """An attempt never changes and may hold 64 KB of output, so a page that updates reads each only once."""
    attempts = supervisor.attempts(run_id, first, last)
    start = attempts[0].body.get("checkBefore") if attempts and first == 1 else None
    return (*([Point.of(0, start)] if start else []), *(Point.of(one.iteration, one.body) for one in attempts))


def _events(points: Sequence[Point], escalations: Sequence[Escalation]) -> Iterator[tuple[float, str, str]]:
    for escalation in escalations:
        when = f"after iteration {escalation.iteration:,}" if escalation.iteration else "at the start"
        yield escalation.iteration, "escalation", f"Escalated {when}: {escalation.trigger}"
    for broken, in_a_row in groupby(points, key=lambda point: point.broken):
        first, *others = (point.iteration for point in in_a_row)
        if broken:
            when = f"at iteration {first:,}" if first else "at the start"
            until = f", through iteration {others[-1]:,}" if others else ""
            yield first - 0.5, "broken", f"Broken {when}{until}: the check gave up early, so nothing was counted"
    for before, after in pairwise(points):
        if before.agent and after.agent != before.agent:
            yield before.iteration, "handover", f"{after.agent} took over at iteration {after.iteration:,}"


def _measure(points: Sequence[Point], axis: Axis) -> Plot:
    """The score, or else the failing count, or else whether each attempt failed."""
    if scores := {point.iteration: point.score for point in points if point.score is not None}:
        better = next((point.better for point in reversed(points) if point.better), "")
        return replace(plot_of("Score", scores, axis, figure, low=min(scores.values())), better=better)
    if any(point.failing for point in points):
        counts = {point.iteration: point.failing if point.failed else 0 for point in points if not point.broken}
        known = {iteration: failing for iteration, failing in counts.items() if failing is not None}
        return plot_of("Failing", known, axis, compact, least_step=1)
    outcomes = {point.iteration: float(point.failed) for point in points}
    return plot_of("Failed", outcomes, axis, lambda failed: "yes" if failed else "no", least_step=1)


def _spend(points: Sequence[Point], axis: Axis) -> Plot:
    paid = [point for point in points if point.iteration]
    if any(point.cost_usd for point in paid):
        return plot_of("Cost", {point.iteration: point.cost_usd for point in paid}, axis, dollars, steps=2)
    return plot_of("Tokens", {point.iteration: point.tokens for point in paid}, axis, compact, least_step=1, steps=2)


def plot_of(
    title: str,
    values: dict[int, Any],
    axis: Axis,
    in_words: Callable[[float], str],
    *,
    low: float = 0,
    least_step: float = 0,
    steps: int = 4,
) -> Plot:
    high = max(values.values(), default=low)
    step = max(least_step, _round_up((high / steps - low / steps) or abs(high) / 10 or 1))
    bottom = math.floor(low / step)
    rungs = max(1, math.ceil(round(high / step, 9)) - bottom)

    def y_of(in_steps: float) -> float:
        return round(100 - 100 * in_steps / rungs, 2)

    ticks = [(y_of(rung), in_words((bottom + rung) * step)) for rung in range(rungs + 1)]
    dots = [
        Dot(axis.x_of(at), y_of(value / step - bottom), f"{axis.name_of(at)}: {in_words(value)}")
        for at, value in values.items()
    ]
    return Plot(title, ticks, dots)


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(max(value, 1e-12)))
    return next((factor * power for factor in (1, 2, 5) if factor * power >= value), 10 * power)


def sparkline(trend: Sequence[float]) -> list[tuple[float, float]]:
    """Of two values or more."""
    low, high = min(trend), max(trend)
    heights = [(value - low) / (high - low) if high > low else 0.5 for value in trend]
    return [(round(100 * at / (len(trend) - 1), 1), round(100 - 100 * height, 1)) for at, height in enumerate(heights)]
