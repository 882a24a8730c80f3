"""Counting the failures of a tool that we have never seen."""

import re
from bisect import bisect_left
from collections import Counter

from supervisor.output.counts import KINDS, Counts, added_up, from_summary, matches, numbers_in
from supervisor.output.excerpts import Weight, weigh
from supervisor.output.noise import denoise
from supervisor.output.results import Stage

# Numbers that count nothing: "attempt 3 failed", "make: Error 2", "a 404 error".
_ORDINAL = rf"\b(?!(?:{'|'.join(KINDS)}|found|with|and|had|ran|got|are|were|to|only) )[a-z]+ #?\d+(?:(?:/| of )\d+)?"
_ERROR_CODE = r"\berror ?[:=]? ?\d+\b(?! (?:fail|error|test))|\b(?!1 )\d+ error\b"
_SHARE = (
    r"(?:^|(?<=[ (\[]))(?=(?:[\d/ ]|out |of |tests? |checks? |cases? )*+(pass|fail))"
    r"(?:\w+ed:? )?(\d{1,9})(?:/| of | out of )(\d{1,9})\b"
)
# Counts of files or steps, and running totals, which tell of the same tests as another summary does.
_NO_PART = (
    r"(?i)^\D*(?:\d+ )?(?:test )?\b(?:suites|files|steps|assertions)\b"
    r"|\b(?:executed|running|progress)\W+\d+(?: of |/)\d|^\W*\d+(?:%|/\d+\])"
)
_FAILED = r" ?(?:\[ ?FAIL(?:ED)? ?\]|FAIL(?:ED)?\b:?|[✗✘✖✕❌]) \S|.+[ .:]\[?FAIL(?:ED)?\]?$"
_PASSED = r" ?(?:\[ ?(?:PASS(?:ED)?|OK) ?\]|(?:PASS(?:ED)?|OK|ok)\b:?|[✓✔✅]) \S|.+[ .:]\[?(?:PASS(?:ED)?|OK|ok)\]?$"
_LOCATED = r" ?(?:\S+\.[A-Za-z]\w*(?::\d+|\(\d+,\d+\))\S*|(?<= )\d+:\d+) (?!note|info|help|in |\w+Warning)"
# With the file in a heading, a finding begins with its line, and then has a severity or the code of a rule.
_NUMBERED = r" ?(?:(?i:l|ln|line)[:. ]*\d+\b.{0,20}?|\d+ [|│] )\b(?:ERROR|WARNING|error:|warning:|[A-Z]{1,5}\d{2,5}\b)"
_UNTICKED = r"(?:\S*:)? ?(?:[-*+]|\d+[.)])? ?(?:\[ \]|☐) "
_UNDONE = "remaining|remains?|left|to go|to do|todos?|open|outstanding|unchecked|unfinished|incomplete"
_LEFT = (
    r"(?i)(?!.*\b(?:retr|tries|attempt|time|sec|min|day|byte)|\W*left:)\D{0,40}?"
    rf"(?:(?<![\w.:])(\d{{1,9}})(?: of \d+|/\d+)? (?:\w+ ){{0,2}}(?:{_UNDONE})\b"
    rf"|\b(?:{_UNDONE})(?: \w+)?[:=] ?(\d{{1,9}})\b)"
)
_DONE_OF = r"(?i)(?=.*\b(?:done|completed?|finished|ticked)\b)\D{0,40}(\d{1,9})(?:/| of | out of )(\d{1,9})\b\D{0,40}$"
_PASSED_ALONE = r" ?(\d{1,9}) (?:tests? |specs? )?pass(?:ed|ing)?(?: \(.*\))?$"
_DIAGNOSTIC = r""".*(?:\b(?i:error|warning)\b[^ :]*: |\b(?:ERROR|FATAL)\b|level"?[=:] ?"?(?:error|fatal))"""
_HUNK = r"@@ -\d|\d+(?:,\d+)?[acd]\d+(?:,\d+)?$"
_DIFFERENCE = r"[-+](?!--|\+\+)|[<>] "
_UNREADABLE_SOURCE = r" ?(?:Syntax|Indentation)Error: "
_SYNTAX = (
    r"(?i)(?:syntax|pars(?:e|ing)|indentation) ?error|invalid syntax|(?:n't|not|failed to|unable to) parse|unparse?able"
    r"|unexpected (?:token|symbol|character|end|eof)|:\d+ \W?(?:parse|syntax)\b"
)


def guess_counts(lines: list[str]) -> Counts | None:
    """From the summaries, or else from the lines that report failures. Never says how many tests ran."""
    distinct = list(dict.fromkeys(reversed(lines)))
    counts = _summarised(lines)
    if counts and counts.passing is None and (passed := matches(_PASSED_ALONE, lines)):
        # A summary of several lines.
        counts = counts._replace(stage=Stage.TESTED, passing=sum(int(match[1]) for match in passed))
    counts = counts or _left_to_do(lines) or _listed(distinct)
    if counts and not counts.passing and any(re.search(_SYNTAX, line) for line in distinct):
        return counts._replace(stage=Stage.BROKEN, passing=None)
    return counts or (Counts("", Stage.BROKEN, None) if matches(_UNREADABLE_SOURCE, distinct) else None)


def _left_to_do(lines: list[str]) -> Counts | None:
    """From a checklist, or from words such as `Tasks remaining: 7` and `3 of 8 done`."""
    last = list(filter(None, lines))[-3:]
    left = len(matches(_UNTICKED, lines))
    if stated := matches(_LEFT, last):
        left = int(stated[-1][1] or stated[-1][2])
    elif share := matches(_DONE_OF, last):
        left = int(share[-1][2]) - int(share[-1][1])
    return Counts("", Stage.CHECKED, left) if left > 0 else None


def _summarised(lines: list[str]) -> Counts | None:
    """The summaries added up, as there may be one for each project. None unless one of them has failures."""
    stated = [(line, counts) for line in lines if (counts := _stated(line))]
    failed = [(line, counts) for line, counts in stated if counts.failing]
    if not failed:
        return None
    last_line, last = failed[-1]
    parts = [(line, counts) for line, counts in stated if counts.stage is last.stage and not re.search(_NO_PART, line)]
    if re.search(_NO_PART, last_line) or _ends_in_total([counts for _, counts in parts]):
        return last
    total = added_up([counts for _, counts in parts])
    # A tool that counts no passes may say nothing of a project once it passes, and tests would seem to have vanished.
    may_vanish = sum(bool(counts.failing) and "pass" not in line.lower() for line, counts in parts) > 1
    return total._replace(passing=None) if may_vanish else total


def _ends_in_total(summaries: list[Counts]) -> bool:
    """Whether the last stands for all the others, some of which may be subtotals."""
    before = [(0, 0)]  # the sums so far, at each summary that no later one has taken in
    for summary in summaries:
        own = (summary.failing or 0, summary.passing or 0)
        start = (before[-1][0] - own[0], before[-1][1] - own[1])
        if (n := bisect_left(before, start)) < len(before) and before[n] == start:
            del before[n + 1 :]
        before.append((before[-1][0] + own[0], before[-1][1] + own[1]))
    return before[-1] == own


def _stated(line: str) -> Counts | None:
    """The counts in a line that reads like a summary."""
    if not re.search(r"fail|pass|error|problem|issue|offense|violation|warning|^ok \(", line := line.lower()):
        return None
    line = re.sub(f"{_ERROR_CODE}|{_ORDINAL}", "", denoise(line))
    if (share := re.search(_SHARE, line)) and int(share[2]) <= int(share[3]):
        some, rest = int(share[2]), int(share[3]) - int(share[2])
        return Counts("", Stage.TESTED, *((some, rest) if share[1] == "fail" else (rest, some)))
    numbers = numbers_in(line)
    failing, passing, _ = from_summary(numbers)
    if not failing:
        # A linter may be set to fail on warnings, which then are all that it reports.
        if numbers["warnings"] and "errors" in numbers and "passed" not in numbers:
            return Counts("", Stage.CHECKED, numbers["warnings"])
        is_pass = "passed" in numbers or "failed" in numbers or line.startswith("ok (")
        return Counts("", Stage.TESTED, 0, passing) if passing and is_pass else None
    if "passed" in numbers or "total" in numbers:
        return Counts("", Stage.TESTED, failing, passing)
    return Counts("", Stage.CHECKED, failing)


def _listed(lines: list[str]) -> Counts | None:
    """The number of lines that each report a failure. A log that says one thing many times has said one thing."""

    def different(pattern: str, among: list[str]) -> int:
        return len({denoise(match.string) for match in matches(pattern, among)})

    failing, passing = different(_FAILED, lines), different(_PASSED, lines)
    if failing and passing:
        return Counts("", Stage.TESTED, failing, passing)
    telling = [line for line in lines if weigh(line) > Weight.CHATTER]
    located = len(matches(_LOCATED, telling)) or len(matches(_NUMBERED, lines))
    failing = max(failing, located, different(_DIAGNOSTIC, telling))
    if not failing:
        failing = len(matches(_DIFFERENCE, lines)) if matches(_HUNK, lines) else _longest_list(telling)
    return Counts("", Stage.CHECKED, failing) if failing else None


def _longest_list(lines: list[str]) -> int:
    """The most complaints that begin or end alike, as when a script misses several files. One alone is no list."""
    complaints = {denoise(line) for line in lines if weigh(line) >= Weight.FAILURE and not line.startswith(" ")}
    words = [complaint.split() for complaint in complaints if complaint]
    alike = Counter(("begins", each[0]) for each in words) + Counter(("ends", each[-1]) for each in words)
    return max((times for times in alike.values() if times > 1), default=0)
