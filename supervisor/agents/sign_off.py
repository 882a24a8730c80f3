"""The last words with which an agent says that it is done, or asks a question."""

import re

from supervisor.agents.protocol import Ending, Reply

# Models like to put the word in bold or in code quotes.
_SIGN_OFF = re.compile(r"[*_`]*(?:(?P<done>DONE)[.!*_`]*|BLOCKED[*_`]*:[*_`]*\s*(?P<question>.*))")


def says_done(reply: Reply) -> bool:
    return bool((found := _sign_off(reply)) and found["done"])


def question_in(reply: Reply) -> str | None:
    found = _sign_off(reply)
    if not found or found["done"]:
        return None
    return found["question"].strip("* ") or "(it gave no question)"


def last_words(reply: Reply) -> str:
    """The line before the sign-off, in which the agent is asked to say what it did."""
    lines = [line for line in reply.text.splitlines() if line.strip()]
    words = lines[:-1] if len(lines) > 1 and _sign_off(reply) else lines
    return words[-1] if words else ""


def _sign_off(reply: Reply) -> re.Match[str] | None:
    """Only the last line counts, so that an agent can quote the words."""
    last = reply.text.strip().rpartition("\n")[2].strip()
    return _SIGN_OFF.fullmatch(last) if reply.ending is Ending.FINISHED else None
