"""How many things failed and passed, and the words in which all tools say so, such as `3 failed, 7 passed`."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from supervisor.output.results import Stage


class Counts(NamedTuple):
    tool: str
    stage: Stage
    failing: int | None
    passing: int | None = None
    ran: int | None = None
    names: tuple[str, ...] = ()
    """The tests that failed."""
    reports: tuple[str, ...] = ()
    """A checker's line for each thing that it found."""


_WORDS = {
    "failed": "fail fails failed failing failure failures cancelled",
    "errors": "error errors errored",
    "problems": "problem problems issue issues offense offenses violation violations",
    "warnings": "warning warnings",
    "passed": "pass passes passed passing ok succeeded successful success successes",
    "skipped": "skip skips skipped ignored pending todo",
    "total": "test tests total run runs example examples spec specs check checks case cases of",
}
KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
_NUMBER = r"(\d{1,9})(?![\w%/-]|[.:]\d)"
_NUMBER_FIRST = rf"(?<![\w.:/-]){_NUMBER} (?:(?:tests?|checks?|specs?|previous) (?=fail|pass|skip|error))?([a-z]+)"
_WORD_FIRST = rf"(?<!expected )(?:\b|^\W)([a-z]+)(?: ?[:=] ?|(?<=\bof) | (?=\d+$)){_NUMBER}"


def numbers_in(line: str) -> Counter[str]:
    """The counts in a line such as `3 failed, 7 passed` or `Tests run: 10, Failures: 3`, by kind."""
    line = line.lower()
    number_first = _by_kind((word, number) for number, word in re.findall(_NUMBER_FIRST, line))
    word_first = _by_kind(re.findall(_WORD_FIRST, line))
    if "total" in word_first and " of " in line:  # as in "3 failed out of 10"
        number_first.setdefault("total", word_first["total"])
    return max(number_first, word_first, key=len)


def _by_kind(pairs: Iterable[tuple[str, str]]) -> Counter[str]:
    found: Counter[str] = Counter()
    for word, number in pairs:
        if word in KINDS:
            found.setdefault(KINDS[word], int(number))
    return found


def from_summary(numbers: Counter[str]) -> tuple[int, int, int]:
    """Failing, passing and ran."""
    failing = numbers["problems"] or numbers["failed"] + numbers["errors"]
    if "passed" in numbers or "total" not in numbers:
        # An error in a fixture is counted apart from its test, which may have passed or never have run.
        return failing, numbers["passed"], numbers["passed"] + numbers["failed"]
    ran = max(0, numbers["total"] - numbers["skipped"])
    return failing, max(0, ran - failing), ran


def added_up(parts: list[Counts]) -> Counts:
    if len(parts) == 1:
        return parts[0]
    passing = [part.passing for part in parts if part.passing is not None]
    ran = [part.ran for part in parts if part.ran is not None]
    return Counts(
        tool=" + ".join(sorted({part.tool for part in parts} - {""})),
        # A lint that passed says nothing of how far the failing tests beside it got.
        stage=min(part.stage for part in [part for part in parts if part.failing != 0] or parts),
        failing=sum(part.failing or 0 for part in parts),
        passing=sum(passing) if passing else None,
        ran=sum(ran) if len(ran) == len(parts) else None,
        names=tuple(dict.fromkeys(name for part in parts for name in part.names)),
        reports=tuple(report for part in parts for report in part.reports),
    )


def matches(pattern: str, lines: list[str]) -> list[re.Match[str]]:
    return list(filter(None, map(re.compile(pattern).match, lines)))
