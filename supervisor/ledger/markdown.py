"""Putting other people's text into Markdown so that it stays in its place."""

import re

from supervisor.model.text import one_line, plain

BEGIN = "<!-- supervisor:begin -->"
END = "<!-- supervisor:end -->"

_BACKTICKS = re.compile(r"`{3,}")
_MARKER = re.compile(r"(?<=supervisor):(?=begin|end)", re.IGNORECASE)
_BLOCK_START = re.compile(r"^( {0,3})(?=~~~|#{1,6}(?:\s|$)|<|[=-]+ *$)", re.MULTILINE)


def fenced(text: str) -> str:
    """A code block that `text` cannot close."""
    body = _harmless(plain(text)).strip("\n")
    return f"```\n{body}\n```"


def inline(text: str, limit: int = 200) -> str:
    """One line of at most `limit` characters."""
    return one_line(defused(one_line(text, limit)), limit)


def defused(text: str) -> str:
    """Prose that opens no fence, heading, comment or block of HTML."""
    return _BLOCK_START.sub(r"\1\\", _harmless(plain(text)).replace("<!--", "<! --"))


def _harmless(text: str) -> str:
    return _MARKER.sub(": ", _BACKTICKS.sub(lambda run: "'" * len(run[0]), text))
