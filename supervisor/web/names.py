"""What a page calls a goal and a project."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePath

from supervisor.model.run import Run
from supervisor.model.text import one_line

_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)[ \t]*\n(?P<keys>.*?)^\1[ \t]*$", re.DOTALL | re.MULTILINE)
_TITLE_KEY = re.compile(r"^title *[:=] *(.+)", re.MULTILINE | re.IGNORECASE)
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_HEADING_MARKS = re.compile(r"^#{1,6}\s+|\s+#+$")
_LOOKED_AT = 4000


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
