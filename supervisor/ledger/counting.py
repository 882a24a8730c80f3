"""How many things failed and passed, by the tools that we know or else by the words that all tools use."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from itertools import takewhile
from typing import NamedTuple

from supervisor.ledger.noise import denoise
from supervisor.ledger.salience import Weight, weigh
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
_NUMBER = r"(\d{1,9})(?![\w%/-]|[.:]\d)"
_NUMBER_FIRST = rf"(?<![\w.:/-]){_NUMBER} (?:(?:tests?|checks?|specs?|previous) (?=fail|pass|skip|error))?([a-z]+)"
_WORD_FIRST = rf"(?<!expected )(?:\b|^\W)([a-z]+)(?: ?[:=] ?|(?<=\bof) | (?=\d+$)){_NUMBER}"

# For tools that we don't know.
_ORDINAL = rf"\b(?!(?:{'|'.join(_KINDS)}|found|with|and|had|ran|got|are|were|to|only) )[a-z]+ #?\d+(?:(?:/| of )\d+)?"
_SHARE = r"(?:^|(?<=[ (\[]))(?=(?:[\d/ ]|out |of |tests? |checks? |cases? )*+(pass|fail))(?:\w+ed:? )?(\d{1,9})(?:/| of | out of )(\d{1,9})\b"
_FAILED = r" ?(?:\[ ?FAIL(?:ED)? ?\]|FAIL(?:ED)?\b:?|[✗✘✖✕❌]) \S|.*\S[ .:]+\[?FAIL(?:ED)?\]?$"
_PASSED = r" ?(?:\[ ?(?:PASS(?:ED)?|OK) ?\]|(?:PASS(?:ED)?|OK|ok)\b:?|[✓✔✅]) \S|.*\S[ .:]+\[?(?:PASS(?:ED)?|OK|ok)\]?$"
_LOCATED = r" ?\S+\.[A-Za-z]\w*(?::\d+|\(\d+,\d+\))\S* (?!note|info|help|in |\w+Warning)"
_DIAGNOSTIC = r".*(?:\b(?i:error|warning)\b[^ :]*: |\b(?:ERROR|FATAL)\b)"
_SYNTAX = r"(?i)(?:syntax|pars(?:e|ing)|indentation) ?error|invalid syntax|n(?:'|o)t parse|unexpected (?:token|end|eof)"


def count_results(lines: list[str]) -> Counts | None:
    """The counts in squeezed `lines`, or None if there are none."""
    text = "\n".join(lines)
    suites = _by_tools(TEST_RUNNERS, Stage.TESTED, lines, text)
    if len(suites) > 1:  # bare TAP is also what some of the others print
        suites = [suite for suite in suites if suite.tool != "TAP"]
    tests = _combined(suites) if suites else None
    if tests and (tests.failing or tests.stage is Stage.BROKEN):
        return tests
    checkers = _by_tools(CHECKERS, Stage.CHECKED, lines, text)
    rest = _combined(checkers) if checkers else _by_common_words(_after_tests(lines) if tests else lines)
    if tests and rest and rest.failing and rest.stage is not Stage.BROKEN:
        return tests._replace(tool=rest.tool, failing=rest.failing)
    return rest if checkers or not tests else tests


def _after_tests(lines: list[str]) -> list[str]:
    ends = "|".join(pattern for tool in TEST_RUNNERS for pattern in (tool.summary, tool.success) if pattern)
    return list(takewhile(lambda line: not re.match(ends, line), reversed(lines)))[::-1]


def _by_tools(tools: Iterable[Tool], stage: Stage, lines: list[str], text: str) -> list[Counts]:
    likely = (tool for tool in tools if any(sign in text for sign in tool.signs))
    return [counts for tool in likely if (counts := _by_tool(tool, stage, lines))]


def _matches(pattern: str, lines: list[str]) -> list[re.Match[str]]:
    return list(filter(None, map(re.compile(pattern).match, lines))) if pattern else []


def _by_tool(tool: Tool, stage: Stage, lines: list[str]) -> Counts | None:
    summaries = [_numbers(match[1] if match.lastindex else match.string) for match in _matches(tool.summary, lines)]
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
    retried = sum(bool(summary["failed"]) for summary in summaries) > 1
    if retried or (tool.nests and failing and len(summaries) > 1) or _matches(tool.miscounts, lines):
        ran = None
    return Counts(tool.name, stage, failing, passing, ran, names)


def _numbers(line: str) -> Counter[str]:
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


def _by_common_words(lines: list[str]) -> Counts | None:
    """For a tool that we have never seen. Never says how many tests ran: a guess could accuse an agent."""
    distinct = list(dict.fromkeys(reversed(lines)))
    counts = next(filter(None, map(_stated, distinct)), None) or _listed(distinct)
    if counts and counts.stage is Stage.CHECKED and any(re.search(_SYNTAX, line) for line in distinct):
        return counts._replace(stage=Stage.BROKEN)
    return counts


def _stated(line: str) -> Counts | None:
    """The counts in a line that reads like a summary of failures."""
    if not re.search("fail|pass|error|problem|issue|offense|violation", line := line.lower()):
        return None
    line = re.sub(_ORDINAL, "", denoise(line))  # "attempt 3 failed" counts nothing
    if (share := re.search(_SHARE, line)) and int(share[2]) <= int(share[3]):
        some, rest = int(share[2]), int(share[3]) - int(share[2])
        return Counts("", Stage.TESTED, *((some, rest) if share[1] == "fail" else (rest, some)))
    numbers = _numbers(line)
    failing, passing, _ = _from_summary(numbers)
    if not failing:
        return None
    if "passed" in numbers or "total" in numbers:
        return Counts("", Stage.TESTED, failing, passing)
    return Counts("", Stage.CHECKED, failing)


def _listed(lines: list[str]) -> Counts | None:
    """The number of lines that each report a failure. A log that says one thing many times has said one thing."""

    def different(pattern: str, among: list[str]) -> int:
        return len({denoise(match.string) for match in _matches(pattern, among)})

    if failing := different(_FAILED, lines):
        passing = different(_PASSED, lines)
        return Counts("", Stage.TESTED if passing else Stage.CHECKED, failing, passing or None)
    telling = [line for line in lines if weigh(line) > Weight.CHATTER]
    failing = len(_matches(_LOCATED, telling)) or different(_DIAGNOSTIC, telling)
    return Counts("", Stage.CHECKED, failing) if failing else None
