"""Finding runs by words that a person remembers."""

import re
import unicodedata

from sqlalchemy import ColumnElement, func

from supervisor.store.tables import runs

_WORDED = (runs.c.goal, runs.c.project, runs.c.goal_file, runs.c.agent, runs.c.status, runs.c.trigger)
_CODED = (runs.c.id, runs.c.host, runs.c.workspace, runs.c.branch)
_SHORTEST_CODE = 4
"""A shorter word, such as the 2 of "phase 2", is in most ids by chance."""


def matching(search: str, *more_fields: ColumnElement[str]) -> list[ColumnElement[bool]]:
    """Each word must be somewhere in the run's fields, in any case."""
    return [
        _holds(word, *_WORDED, *more_fields, *(_CODED if len(word) >= _SHORTEST_CODE else ()))
        for word in unicodedata.normalize("NFC", search).split()
    ]


def _holds(word: str, text: ColumnElement[str], *others: ColumnElement[str]) -> ColumnElement[bool]:
    for field in others:
        text = text + " " + func.coalesce(field, "")
    # SQLite knows the case of ASCII letters only, and so does PostgreSQL in some locales.
    return text.icontains(word, autoescape=True) if word.isascii() else text.regexp_match(_in_any_case(word))


def _in_any_case(word: str) -> str:
    cases = (sorted({letter, letter.upper(), letter.lower(), letter.casefold()}) for letter in word)
    return "".join(f"(?:{'|'.join(map(re.escape, forms))})" for forms in cases)
