"""An escalation's summary as HTML. It holds agents' text, so it gets no links, images, emphasis or HTML."""

import re
from dataclasses import dataclass
from functools import lru_cache

from markdown_it import MarkdownIt
from markupsafe import Markup

from supervisor.model.text import plain

# Without the rule for escapes, a backslash in a path or a pattern stays as it was written.
_PARSER = MarkdownIt("zero", {"breaks": True}).enable(["hr", "list", "fence", "code", "backticks", "newline"])
_FENCE_OR_HEADING = re.compile(r"^```.*?^```|^## (?P<title>[^\n]*)", re.MULTILINE | re.DOTALL)
_DEFUSED = re.compile(r"^\\(?=[~#<=-])")


@dataclass(frozen=True)
class Section:
    title: str
    body: Markup


@lru_cache(maxsize=128)
def sections_of(summary: str) -> list[Section]:
    """What follows each second-level heading. What comes before them, the page says in its own way."""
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
