"""From values to HTML. Whatever a template prints is escaped, and has nothing left that a terminal would obey."""

from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from supervisor.model.clock import local, now
from supervisor.model.evidence import VERIFIED
from supervisor.model.run import CAPS
from supervisor.model.task import behind, dependents, status_in_words, tally_of
from supervisor.model.text import clip, count, dollars, duration, one_line, plain, without_sign_off
from supervisor.output.excerpts import cut_trace
from supervisor.reports.evidence import claim, had_nothing_to_do, run_evidence
from supervisor.reports.page import held_back
from supervisor.reports.plan_page import by_need_for_eyes, can_be_finished_by_hand, landed_facts
from supervisor.reports.success import race_facts, saw_tests
from supervisor.reports.totals import kind_of_success
from supervisor.web.charts import sparkline
from supervisor.web.forms import label_of
from supervisor.web.plan import NODE_WIDTH
from supervisor.web.text import compact, figure, headline, place_of, sections_of

STATIC = Path(__file__).with_name("static")


def render(request: Request, template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
    key = getattr(request.state, "key", "")  # of a request that signs in
    return HTMLResponse(templates.get_template(template).render(values, browser_key=key), status_code)


def _age(moment: datetime) -> str:
    """Coarse, so that a page which updates itself stays still."""
    seconds = (now() - moment).total_seconds()
    for unit, size, least in (("day", 86400, 2), ("hour", 3600, 1), ("minute", 60, 1)):
        if seconds >= size * least:
            return f"{count(int(seconds // size), unit)} ago"
    return "just now"


def _as_text(value: object) -> object:
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals |= {"CAPS": CAPS, "VERIFIED": VERIFIED, "NODE_WIDTH": NODE_WIDTH}
templates.filters |= {
    "age": _age,
    "behind": behind,
    "dependents": dependents,
    "by_need": by_need_for_eyes,
    "can_be_finished_by_hand": can_be_finished_by_hand,
    "claim": claim,
    "clip": clip,
    "compact": compact,
    "count_of": count,
    "cut_trace": cut_trace,
    "dollars": dollars,
    "duration": duration,
    "evidence": run_evidence,
    "figure": figure,
    "had_nothing_to_do": had_nothing_to_do,
    "kind_of_success": kind_of_success,
    "held_back": held_back,
    "headline": headline,
    "label": label_of,
    "landed_facts": landed_facts,
    "local": local,
    "number": "{:,}".format,
    "one_line": one_line,
    "place": place_of,
    "race_facts": race_facts,
    "saw_tests": saw_tests,
    "sections": sections_of,
    "sparkline": sparkline,
    "tally": tally_of,
    "task_status": status_in_words,
    "without_sign_off": without_sign_off,
}
