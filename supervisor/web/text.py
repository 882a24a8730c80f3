"""Goals, projects, numbers and an escalation's summary, as a page shows them."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from pathlib import Path, PurePath

from markdown_it import MarkdownIt
from markupsafe import Markup

from supervisor.model.run import Run
from supervisor.model.text import one_line, plain

_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)[ \t]*\n(?P<keys>.*?)^\1[ \t]*$", re.DOTALL | re.MULTILINE)
_TITLE_KEY = re.compile(r"^title *[:=] *(.+)", re.MULTILINE | re.IGNORECASE)
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_HEADING_MARKS = re.compile(r"^#{1,6}\s+|\s+#+$")
_LOOKED_AT = 4000
_SMALLEST, _LARGEST = 1e-9, 1e15
# Without the rule for escapes, a backslash in a path or a pattern stays as it was written.
_PARSER = MarkdownIt("zero", {"breaks": True}).enable(["hr", "list", "fence", "code", "backticks", "newline"])
_FENCE_OR_HEADING = re.compile(r"^```.*?^```|^## (?P<title>[^\n]*)", re.MULTILINE | re.DOTALL)
_DEFUSED = re.compile(r"^\\(?=[~#<=-])")


def headline(goal: str) -> str:
    """A goal is often Markdown. Its title is in its front matter, or else is its first line that has words."""
    text = goal[:_LOOKED_AT].strip()
    if front := _FRONT_MATTER.match(text):
        title = _TITLE_KEY.search(front["keys"])
        text = title[1].strip("\"' ") if title else text[front.end() :]
    worded = (line.strip() for line in _COMMENT.sub("", text).splitlines() if re.search(r"\w", line))
    return one_line(_HEADING_MARKS.sub("", next(worded, goal)), 160)


def place_of(run: Run, here: str) -> str:
    if run.submitter != here:
        return f"{run.submitter}:{run.project}"
    folder, home = Path(run.project), Path.home()
    return str("~" / folder.relative_to(home) if folder.is_relative_to(home) else folder)


def project_names(runs: Iterable[Run]) -> dict[str, str]:
    """By run: the name of its folder, with as much of the path before it as tells it from the others."""
    places = {run.id: (f"{run.submitter}:", *PurePath(run.project).parts[1:]) for run in runs}
    endings = Counter(place[start:] for place in set(places.values()) for start in range(len(place)))

    def shortest(place: tuple[str, ...]) -> str:
        unique = (place[start:] for start in reversed(range(len(place))) if endings[place[start:]] == 1)
        return "/".join(next(unique, place))

    return {run_id: shortest(place) for run_id, place in places.items()}


def figure(number: float) -> str:
    """15,250 or 0.00042: every digit that a check printed, and an exponent only where there is no room without."""
    digits = f"{number:.15g}"
    return f"{Decimal(digits):,f}" if not number or _SMALLEST <= abs(number) < _LARGEST else digits


def compact(number: float) -> str:
    """950, 12.4k, 2M."""
    rounded = float(f"{number:.3g}")
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"


@dataclass(frozen=True)
class Section:
    title: str
    body: Markup


@lru_cache(maxsize=128)
def sections_of(summary: str) -> list[Section]:
    """What follows each second-level heading. What comes before them, the page says in its own way.

    It holds agents' text, so it gets no links, images, emphasis or HTML.
    """
    text = plain(summary)
    headings = [found for found in _FENCE_OR_HEADING.finditer(text) if found["title"]]
    ends = [*(heading.start() for heading in headings[1:]), len(text)]
    # Each is parsed alone, because the parser drops all that follows a list which is nested too deeply.
    return [
        Section(heading["title"], _html(text[heading.end() : end]))
        for heading, end in zip(headings, ends, strict=False)
    ]


def _html(text: str) -> Markup:
    tokens = _PARSER.parse(text)
    for token in tokens:
        for child in token.children or ():
            if child.type == "text":
                child.content = _DEFUSED.sub("", child.content)
    return Markup(_PARSER.renderer.render(tokens, _PARSER.options, {}))
