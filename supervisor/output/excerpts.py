"""Which lines of an output matter, and excerpts made of them."""

import re
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise

from supervisor.model.text import clip, count
from supervisor.output.noise import CACHED_LINES, lines_of, squeeze, unwrap


class Weight(IntEnum):
    CHATTER = 0
    CONTEXT = 1
    FAILURE = 2
    ERROR = 3


_CHATTER = re.compile(
    r"""
    # blank, or a rule
      [\W_]*$
    # pytest's heading for a file that it cannot import; the error follows
    | _+\ ERROR\ collecting\ .*_$
    # a log's small talk; a bare "DEBUG: " is rather a print that someone added to learn something
    | (?!E\ )(?:(?!FAIL|ERROR|Error|assert).){0,60}?
        (?:\b(?:INFO|DEBUG|TRACE|NOTICE)\b(?<!^DEBUG(?=:\ ))
        | level"?[=:]\ ?"?(?:info|debug|trace) | \[(?:info|debug)\])
    # what passed, and progress
    | \ ?(?:ok\ |\[\ (?:OK|RUN)\ \]|[✓✔√]|PASS|---\ PASS|===\ [A-Z]+\ |\#\ Subtest)
    | .*(?:\.\.\ ok|\ PASSED(?:\ \[.*\])?)$ | (?:\S+\ )?[.FEsx]+(?:\ \[\ ?\d+%\])?$
    # a build, which is cached the next time
    | \ (?:Compiling|Checking|Download(?:ing|ed)|Finished|Blocking|Updating)\ \S
    # stack frames and quoted source
    | \ at\ \S.*[\d)]$ | \ File\ ".*",\ line\ \d | Traceback\ \(most
    | \ ?(?:>\ )?\d+\ ?[|│] | \ [|│] | \ (?:=?>\ )?\d+:(?:\ |$)
    """,
    re.VERBOSE,
)
_ERROR = re.compile(
    r"""\ ?(?:E\ |Caused\ by:\ )?[\w.$]*(?:Error|Exception|Failure|DoesNotExist)(?:\ \[\w+\])?(?::\ |$)
      | [A-Z]{1,4}\d{3,4}\ \S  # a linter's rule
      | E\ | (?:.*\W)?(?:(?i:error|fatal|panic)(?:\[\w+\]|\ [A-Z]+\d+)?:\ (?!test\ failed)
                   |(?:ERROR|FATAL|CRITICAL)\b|level"?[=:]\ ?"?(?:error|fatal))
    """,
    re.VERBOSE,
)
_FAILURE = re.compile(
    r"""(?i:\b(?:fail|error|panic|assert|expected|received|actual|cannot|can't|could\ not|unable|not\ found|no\ such
            |undefined|denied|refused|timed\ out|timeout|invalid|missing|mismatch|abort|segmentation|killed))
      | ^\ ?(?:not\ ok|[✗✘✖✕●❌]|(?:left|right|got|want|symbol):) | ^\ ?\S+\.\w+:\d+(?::\d+)?:\ (?!in\ )\S
    """,
    re.VERBOSE,
)
_SUMMARY = r"(?i)\b\d+ (?:fail|error|problem)|\bfail\w*[:= ] ?\d"
_ECHO = r"[>$] |make(?:\[\d+\])?: (?:Entering|Leaving) |yarn run v"
"""A task runner's word of what it is about to run."""
_NO_FINDINGS = r"(?i)\b(?:no|0) (?:\w+ ){0,3}(?:error|issue|problem|offen[sc]e|violation|failure|fixe)s?\b"
_ALL_CLEAR = (
    r"(?im)\b(?:clean|all (?:\w+ ){0,3}(?:passed|good|done|use)|success(?:ful(?:ly)?)?|succeeded|already formatted"
    r"|unchanged|(?:built|done|finished|compiled) .*\d ?m?s|rated at 10)\b|\bpassed$|^ ?(?:[✓✔✅]|ok\b)"
)


@lru_cache(CACHED_LINES)
def weigh(line: str) -> Weight:
    """The weight of a squeezed line."""
    if _CHATTER.match(line):
        return Weight.CHATTER
    if _ERROR.match(line):
        return Weight.ERROR
    return Weight.FAILURE if _FAILURE.search(line) else Weight.CONTEXT


def says_all_clear(lines: list[str]) -> bool:
    """Whether an output ends as a lint or a build does that has found nothing wrong."""
    last = [re.sub(_NO_FINDINGS, "clean", line) for line in lines if line and not re.match(_ECHO, line)][-5:]
    return not last or (max(map(weigh, last)) < Weight.FAILURE and bool(re.search(_ALL_CLEAR, "\n".join(last))))


def naming_line(lines: list[str], weights: list[Weight]) -> int:
    """The index of the line that best names the error: the first, but in a Python traceback the last."""
    starts = [n for n, line in enumerate(lines) if line.endswith("Traceback (most recent call last):")]
    if starts:
        indent = _indent(lines[starts[-1]])
        for n in range(starts[-1] + 1, len(lines)):
            if lines[n] and _indent(lines[n]) <= indent:
                return n
    heaviest = max(weights)
    candidates = [n for n, weight in enumerate(weights) if weight == heaviest and lines[n]] or [0]
    if heaviest <= Weight.CONTEXT:
        return candidates[-1]
    # An exception says more than the build tool's report that there was one.
    return next((n for n in candidates if re.match(r"E?\s*[\w.$]+(?:Error|Exception): ", lines[n])), candidates[0])


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def excerpt(output: str, max_chars: int) -> str:
    """The lines of `output` that matter most, in their order, in at most `max_chars`."""
    lines = _trimmed(lines_of(output))
    if sum(len(line) + 1 for line in lines) <= max_chars + 1:
        return "\n".join(lines)
    ranked = _ranked(lines)
    kept = _most_that_fit(ranked, lambda some: len(_with_gaps(lines, some)) <= max_chars)
    return _with_gaps(lines, kept) if kept else clip(lines[ranked[0]], max_chars)


def cut_trace(output: str, max_lines: int) -> str:
    """`output` in at most `max_lines` lines, one of which names the error. Colours are dropped."""
    lines = _trimmed(lines_of(output))
    if len(lines) <= max_lines:
        return "\n".join(lines)
    kept = sorted([n for n in _ranked(lines) if lines[n]][: max(1, max_lines - 1)])
    shown = [lines[n] for n in kept]
    if max_lines > 1:
        gaps = [after - before for before, after in pairwise([-1, *kept, len(lines)])]
        shown.insert(gaps.index(max(gaps)), f"[… {count(len(lines) - len(kept), 'line')} cut …]")
    return "\n".join(shown)


def _trimmed(lines: list[str]) -> list[str]:
    return "\n".join(lines).strip("\n").split("\n")


def _ranked(lines: list[str]) -> list[int]:
    """Indexes, best first: the line that names the error, the summary, other failures, then whatever is near them."""
    lines = [line for _, line in unwrap(lines)]
    squeezed = [squeeze(line) for line in lines]
    weights = [weigh(line) for line in squeezed]
    named, last = naming_line(lines, weights), len(lines) - 1
    summary = next((n for n in range(last, -1, -1) if re.search(_SUMMARY, squeezed[n])), last)
    # A line that comes again draws no more of its surroundings in.
    firsts = {squeezed[n]: n for n in range(last, -1, -1) if weights[n] >= Weight.FAILURE}
    distance = [2 * len(lines)] * len(lines)
    for n in (named, *firsts.values()):
        distance[n] = 0
    for n in range(1, len(lines)):
        distance[n] = min(distance[n], distance[n - 1] + 1)
    for n in reversed(range(last)):  # details follow a failure more often than they precede it
        distance[n] = min(distance[n], distance[n + 1] + 2)
    return sorted(range(len(lines)), key=lambda n: (n != named, n != summary, distance[n], -weights[n], abs(n - named)))


def _most_that_fit(ranked: list[int], fits: Callable[[list[int]], bool]) -> list[int]:
    low, high = 0, len(ranked)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(ranked[:middle]) else (low, middle - 1)
    return ranked[:low]


def _with_gaps(lines: list[str], kept: list[int]) -> str:
    parts, expected = [], 0
    for n in sorted(kept):
        parts += ["…", lines[n]] if n > expected else [lines[n]]
        expected = n + 1
    return "\n".join(parts)
