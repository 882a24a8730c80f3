"""An escalation's summary as HTML. It holds agents' text, so it gets no links, images, emphasis or HTML."""

import re
from dataclasses import dataclass
from itertools import pairwise

from markdown_it import MarkdownIt
from markupsafe import Markup

from supervisor.text import plain

# Without the rule for escapes, a backslash in a path or a pattern stays as it was written.
_PARSER = MarkdownIt("zero", {"breaks": True}).enable(["heading", "list", "fence", "code", "backticks", "newline"])
_DEFUSED = re.compile(r"^\\(?=[~#<=-])")


@dataclass(frozen=True)
class Section:
    title: str
    body: Markup


def sections_of(summary: str) -> list[Section]:
    """What follows each second-level heading. What comes before them, the page says in its own way."""
    tokens = _PARSER.parse(plain(summary))
    for token in tokens:
        for child in token.children or ():
            if child.type == "text":
                child.content = _DEFUSED.sub("", child.content)
    starts = [
        at for at, token in enumerate(tokens) if (token.type, token.tag, token.level) == ("heading_open", "h2", 0)
    ]
    return [
        Section(
            tokens[start + 1].content, Markup(_PARSER.renderer.render(tokens[start + 3 : end], _PARSER.options, {}))
        )
        for start, end in pairwise([*starts, len(tokens)])
    ]
