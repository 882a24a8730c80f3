"""The last words with which an agent says that it is done, or asks a question."""

import re
from typing import NamedTuple

from supervisor.agents.protocol import Ending, Reply

LAST_LINES = 30
"""How far from the end a sign-off may stand. Further up, in a command's long output, it is some tool's word."""

# Models like to put the word in bold or in code quotes.
_DONE = re.compile(r"[*_`]*DONE[.!*_`]*")
_BLOCKED = re.compile(r"[*_`]*BLOCKED[*_`]*:[*_`]*\s*(?P<question>.*)")
_NO_QUESTION = re.compile(r"(?i)(?:none|no|nothing|false|n/a|0)[.*_` ]*")
_TAKEN_BACK = re.compile(r"(?i)\W*(?:but|however|actually|wait|except|not yet|is what)\b")
_FENCE = re.compile(r"\s*(?:```[^`]*|~~~.*)")
_SMALL_TALK = re.compile(r"(?i)\W*(?:$|let me know|feel free|would you like|want me to|i hope|hope th|happy to)")


class _SignOff(NamedTuple):
    line: int
    question: str | None
    """None if the agent is done."""


def says_done(reply: Reply, marker: str | None = None) -> bool:
    """`marker` is the goal's `done_marker`."""
    return bool((found := _sign_off(reply, marker)) and found.question is None)


def question_in(reply: Reply, marker: str | None = None) -> str | None:
    """All that follows BLOCKED, which may be a list of options."""
    return found.question if (found := _sign_off(reply, marker)) else None


def last_words(reply: Reply, marker: str | None = None) -> str:
    """The line before the sign-off, in which the agent is asked to say what it did."""
    lines, found = _lines(reply), _sign_off(reply, marker)
    words = (lines[: found.line] or lines[1:] or lines) if found else lines
    if found and found.question and not found.line:
        words = lines[:1]
    return next((line for line in reversed(words) if not _SMALL_TALK.match(line)), words[-1] if words else "")


def _lines(reply: Reply) -> list[str]:
    return [line.rstrip() for line in reply.text.splitlines() if line.strip()]


def _sign_off(reply: Reply, marker: str | None) -> _SignOff | None:
    """The last one that the agent says itself."""
    if reply.ending is not Ending.FINISHED:
        return None
    lines, done = _lines(reply), None
    for n in reversed(_unquoted(lines)):
        line = lines[n].strip()
        if _DONE.fullmatch(line) or (marker and line.strip("*_`") == marker.strip("*_`")):
            if any(map(_TAKEN_BACK.match, lines[n + 1 :])):
                break
            done = _SignOff(n, None)  # with both DONE and the marker, the words come before the first
        elif done:
            break
        elif (blocked := _BLOCKED.fullmatch(line)) and not _NO_QUESTION.fullmatch(blocked["question"]):
            question = "\n".join([blocked["question"].strip("* "), *lines[n + 1 :]]).strip()
            return _SignOff(n, question or "(it gave no question)")
    return done


def _unquoted(lines: list[str]) -> list[int]:
    """The indexes of the last lines, but for those that are shown as code or announced with a colon."""
    own, fenced = [], False
    for n, line in enumerate(lines):
        fenced ^= bool(_FENCE.fullmatch(line))
        quoted = fenced or line.startswith(("`", "\t", "    ")) or (n > 0 and lines[n - 1].endswith(":"))
        if n == len(lines) - 1 or (n >= len(lines) - LAST_LINES and not quoted):
            own.append(n)
    return own
