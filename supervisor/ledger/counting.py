"""How many things failed and passed, by the tools that we know or else by the words that all tools use."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from supervisor.ledger.tools import CHECKERS, TEST_RUNNERS, Tool


class Stage(IntEnum):
    """How far a check got. Counts from different stages cannot be compared."""

    BROKEN = 0
    CHECKED = 1
    TESTED = 2


class Counts(NamedTuple):
    tool: str
    stage: Stage
    failing: int | None
    passing: int | None = None
    ran: int | None = None
    names: tuple[str, ...] = ()


_WORDS = {
    "failed": "fail fails failed failing failure failures cancelled",
    "errors": "error errors errored",
    "problems": "problem problems issue issues offense offenses violation violations",
    "passed": "pass passes passed passing ok succeeded successful",
    "skipped": "skip skips skipped ignored pending todo",
    "total": "test tests total run runs example examples spec specs check checks case cases of",
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
_NUMBER = r"(?<![\w.:/-])(\d{1,9})(?![\w%/-]|[.:]\d)"
_NUMBER_FIRST = re.compile(
    rf"{_NUMBER} (?:(?:tests?|checks?|specs?|previous) (?=fail|pass|skip|error))?([a-z]+)|(of) (\d{{1,9}})\b"
)
_WORD_FIRST = re.compile(r"(?<!expected )\b([a-z]+) ?[:=] ?(\d{1,9})(?![\w%/-]|[.:]\d)|^\W+([a-z]+) (\d{1,9})$")
_SHARE = re.compile(r"\b(\d{1,9})(?:/| of | out of )(\d{1,9}) (?:[a-z]+ )?(pass|fail)")
_DIAGNOSTIC = re.compile(r" ?\S+\.\w+(?::\d+|\(\d+,\d+\))\S* (?!note|info|help)|.*\berror\b[^ :]*: ", re.IGNORECASE)
_FAILED = re.compile(r" ?(?:\[ ?FAIL(?:ED)? ?\]|FAIL(?:ED)?\b:?|[✗✘✖✕❌]) \S|.*\S[ .:]+\[?FAIL(?:ED)?\]?$")
_PASSED = re.compile(
    r" ?(?:\[ ?(?:PASS(?:ED)?|OK) ?\]|(?:PASS(?:ED)?|OK|ok)\b:?|[✓✔✅]) \S|.*\S[ .:]+\[?(?:PASS(?:ED)?|OK|ok)\]?$"
)
_SYNTAX = re.compile(r"(?:syntax|pars(?:e|ing)|indentation) ?error", re.IGNORECASE)


def count_results(lines: list[str]) -> Counts | None:
    """The counts in squeezed `lines`, or None if there are none."""
    text = "\n".join(lines)
    suites = _by_tools(TEST_RUNNERS, Stage.TESTED, lines, text)
    if len(suites) > 1:  # bare TAP is also what some of the others print
        suites = [suite for suite in suites if suite.tool != "TAP"]
    if any(suite.failing or suite.stage is Stage.BROKEN for suite in suites):
        return _combined(suites)
    if checkers := _by_tools(CHECKERS, Stage.CHECKED, lines, text):
        # Warnings may come with passing tests, whose number still counts.
        return _combined(checkers)._replace(ran=_combined(suites).ran if suites else None)
    return _combined(suites) if suites else _by_common_words(lines, text)


def _by_tools(tools: Iterable[Tool], stage: Stage, lines: list[str], text: str) -> list[Counts]:
    likely = (tool for tool in tools if any(sign in text for sign in tool.signs))
    return [counts for tool in likely if (counts := _by_tool(tool, stage, lines))]


def _matches(pattern: str, lines: list[str]) -> list[re.Match[str]]:
    return list(filter(None, map(re.compile(pattern).match, lines))) if pattern else []


def _by_tool(tool: Tool, stage: Stage, lines: list[str]) -> Counts | None:
    summaries = [_numbers(match.string) for match in _matches(tool.summary, lines)]
    failures = _matches(tool.failure, lines)
    successes = _matches(tool.success, lines)
    broken = _matches(tool.broken, lines)
    if not (summaries or failures or successes or broken):
        return None
    names = tuple(dict.fromkeys(match[1] for match in failures if match.lastindex))
    if summaries:
        failing, passing, ran = _from_summary(_total(summaries))
    else:
        failing, passing = len(failures), len(successes) or None
        ran = passing and passing + failing
    if broken:
        return Counts(tool.name, Stage.BROKEN, failing or None, names=names)
    if stage is Stage.CHECKED:
        return Counts(tool.name, stage, failing)
    # A second summary with failures may be a second try at the same tests.
    if _matches(tool.miscounts, lines) or sum(bool(summary["failed"]) for summary in summaries) > 1:
        ran = None
    return Counts(tool.name, stage, failing, passing, ran, names)


def _numbers(line: str) -> Counter[str]:
    """The counts in a line such as `3 failed, 7 passed` or `Tests run: 10, Failures: 3`, by kind."""
    line = line.lower()
    number_first = _by_kind((b or c, a or d) for a, b, c, d in _NUMBER_FIRST.findall(line))
    word_first = _by_kind((a or c, b or d) for a, b, c, d in _WORD_FIRST.findall(line))
    return max(number_first, word_first, key=len)


def _by_kind(pairs: Iterable[tuple[str, str]]) -> Counter[str]:
    found: Counter[str] = Counter()
    for word, number in pairs:
        if word in _KINDS:
            found.setdefault(_KINDS[word], int(number))
    return found


def _total(summaries: list[Counter[str]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for summary in summaries:
        total.update(summary)  # unlike +, this keeps a count of zero
    return total


def _from_summary(numbers: Counter[str]) -> tuple[int, int, int]:
    """Failing, passing and ran."""
    failing = numbers["problems"] or numbers["failed"] + numbers["errors"]
    if "passed" in numbers or "total" not in numbers:
        # An error in a fixture is counted apart from its test, which may have passed or never have run.
        return failing, numbers["passed"], numbers["passed"] + numbers["failed"]
    ran = max(0, numbers["total"] - numbers["skipped"])
    return failing, max(0, ran - failing), ran


def _combined(parts: list[Counts]) -> Counts:
    if len(parts) == 1:
        return parts[0]
    failing = sum(part.failing or 0 for part in parts)
    passing = [part.passing for part in parts if part.passing is not None]
    ran = [part.ran for part in parts if part.ran is not None]
    return Counts(
        tool=" + ".join(part.tool for part in parts),
        stage=min(part.stage for part in parts),
        failing=failing,
        passing=sum(passing) if passing else None,
        # A runner may report only when it fails, and a later pass would then seem to have run fewer tests.
        ran=sum(ran) if len(ran) == len(parts) and not failing else None,
        names=tuple(name for part in parts for name in part.names),
    )


def _by_common_words(lines: list[str], text: str) -> Counts | None:
    """For a tool that we have never seen. Never says how many tests ran: a guess could accuse an agent."""
    for line in reversed(lines):
        if share := _SHARE.search(line.lower()):
            some, rest = int(share[1]), max(0, int(share[2]) - int(share[1]))
            return Counts("", Stage.TESTED, *((some, rest) if share[3] == "fail" else (rest, some)))
        numbers = _numbers(line)
        failing, passing, _ = _from_summary(numbers)
        if failing and ("passed" in numbers or "total" in numbers):
            return Counts("", Stage.TESTED, failing, passing)
        if failing:
            return Counts("", Stage.BROKEN if _SYNTAX.search(text) else Stage.CHECKED, failing)
    if failing := sum(1 for line in set(lines) if _FAILED.match(line)):
        passing = sum(1 for line in set(lines) if _PASSED.match(line))
        return Counts("", Stage.TESTED if passing else Stage.CHECKED, failing, passing or None)
    if failing := sum(1 for line in set(lines) if _DIAGNOSTIC.match(line)):
        return Counts("", Stage.BROKEN if _SYNTAX.search(text) else Stage.CHECKED, failing)
    return None
