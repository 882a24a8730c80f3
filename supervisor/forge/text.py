"""Text on a forge. Ours is marked, and it neither calls on a person nor gives the forge a command."""

import re

from supervisor.ledger.markdown import fenced
from supervisor.model.text import clip, plain

_OUR_LIMIT = 30_000
_TEXT_LIMIT = 65_000  # GitHub's
_BROKEN = "\\g<0>\N{ZERO WIDTH SPACE}"
_MENTION = re.compile(r"(?<![a-z0-9])(?:@|&#0*64;|&#x0*40;|&commat;)", re.IGNORECASE)
_COMMAND = re.compile(r"^\s*(?=/)")
"""GitLab obeys a line such as `/merge`."""
_PART = re.compile(
    r"^<!-- supervisor:begin (\w+) -->\r?\n(?:(?!<!-- supervisor:begin ).)*?^<!-- supervisor:end -->",
    re.MULTILINE | re.DOTALL,
)
_QUOTED = re.compile(r"\s*>[>\s]*(.*)")
_LEFT_OUT = "> (left out, since it may be by someone without write access)"
_KEY = re.compile(r"<!-- supervisor:comment (.+?) -->")


def inert(text: str) -> str:
    """Code blocks stay as they are, since a forge reads nothing in them."""
    text = plain(text if len(text) <= _OUR_LIMIT else fenced(clip(text, _OUR_LIMIT)))
    lines = text.replace("<!-- supervisor:", "<!-- supervisor ").split("\n")
    code = {number for block in _blocks(lines, "fence") if lines[block.start].startswith("```") for number in block}
    return "\n".join(
        line if number in code else _COMMAND.sub(_BROKEN, without_mentions(line)) for number, line in enumerate(lines)
    )


def without_quotations(text: str, readable: str = "") -> str:
    """A reply carries the words that it answers, whoever wrote them. Only lines that `readable` has too stay."""
    lines = re.split(r"\r\n?|\n", text)
    for number in {number for block in _blocks(lines, "blockquote_open") for number in block}:
        if (quoted := _QUOTED.match(lines[number])) and quoted[1].strip() not in readable:
            lines[number] = _LEFT_OUT
    return "\n".join(lines)


def _blocks(lines: list[str], kind: str) -> list[range]:
    from markdown_it import MarkdownIt

    return [range(*token.map) for token in MarkdownIt().parse("\n".join(lines)) if token.type == kind and token.map]


def without_mentions(line: str) -> str:
    return _MENTION.sub(_BROKEN, line)


def with_our_part(whole: str, key: str, text: str) -> str:
    """A request's text, in which the part with this key now says `text`. All that is outside our marks stays."""
    part = f"<!-- supervisor:begin {key} -->\n\n{inert(text)}\n\n<!-- supervisor:end -->"
    if old := next((found for found in _PART.finditer(whole) if found[1] == key), None):
        whole = whole[: old.start()] + part + whole[old.end() :]
    else:
        whole = f"{whole}\n\n{part}" if whole else part
    # To make room, the earliest revisions go. The first part says what the request is for.
    for earlier in list(_PART.finditer(whole))[1:]:
        if len(whole) > _TEXT_LIMIT and earlier[1] != key:
            whole = whole.replace(earlier[0], "", 1)
    return whole


def marked_comment(key: str, text: str) -> str:
    return f"<!-- supervisor:comment {key} -->\n\n{inert(text)}"


def key_of(comment: str) -> str | None:
    """Only at its very start, so that a person who quotes our comment is still heard."""
    return found[1] if (found := _KEY.match(comment)) else None
