"""Reading a check's output: what failed, how much of it, and the lines that matter."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from supervisor.ledger.count_words import Counts, Stage, matches
from supervisor.ledger.known_tools import count_results
from supervisor.ledger.lists import Listing
from supervisor.ledger.noise import MAX_CHARS, MAX_LINE, denoise, digest, lines_of, shorten, squeeze
from supervisor.ledger.prefixes import unwrap
from supervisor.ledger.salience import Weight, naming_line, says_all_clear, weigh
from supervisor.model.text import clip, count, one_line, plain

HEADLINE_CHARS = 160
_RATING = r"(?i)\b(?:score|reward|accuracy|coverage)(?: ?[:=]| is) ?(\d+(?:\.\d+)?)"
_KILLED = r"Error: the check timed out|(?:Killed|Terminated|Aborted|Segmentation fault)\b"
_SUMMARY = r"(?i)\b\d+ (?:fail|error|problem)|\bfail\w*[:= ] ?\d"
_WARNING = r"""\wWarning: |\bWARN(?:ING)?\b|level"?[=:] ?"?warn"""
_POINTER = r" ?[|│]?[ ~-]*[\^~]"
_GUTTER = r"^ ?(?:> )?\d+ [|│]?"
_FILE = r"(?: ?--> )?(?:\S*/)?([^\s/]+\.[A-Za-z]\w*)(?::\d+:\d+)?$"
_EXIT = r"The check exited with code -?\d+(?: and printed nothing|, but its output names no failure)\."
_CUT = re.compile(r"\[… [\d,]+ \w+ cut …\]")


@dataclass(frozen=True)
class Reading:
    signature: str = ""
    """Equal for two outputs that show the same failure. Empty if there was no output."""
    headline: str = ""
    failing: int | None = None
    passing: int | None = None
    ran: int | None = None
    """The tests that passed or failed. None unless that is known for sure."""
    score: float | None = None
    rating: float | None = None
    """A figure that the output itself calls a score, coverage or the like, where higher is better."""
    tool: str = ""
    stage: Stage | None = None
    checks_passed: int = 0
    """Of a goal that has several."""
    errors: int | None = None
    """How many a broken check reported. They are not `failing`: one syntax error may stop every test."""
    listing: Listing | None = None
    """For an output with no score, whose counts are missing or only guessed."""

    @property
    def broken(self) -> bool:
        """The check gave up early, as at a syntax error."""
        return self.stage is Stage.BROKEN


def read_check(output: str, score_pattern: str | None = None) -> Reading:
    unwrapped = unwrap(lines_of(output))
    exit_line = unwrapped.pop()[1] if len(unwrapped) > 1 and re.fullmatch(_EXIT, unwrapped[-1][1]) else ""
    shown = [line for _, line in unwrapped]
    if not any(shown):
        return Reading()
    lines = [squeeze(line) for line in shown]
    weights = [weigh(line) for line in lines]
    projects = defaultdict(list)
    for (project, _), line in zip(unwrapped, lines, strict=True):
        projects[project].append(line)
    counts = count_results(projects)
    if counts and re.match(_KILLED, next(filter(None, reversed(lines)))):
        counts = counts._replace(stage=Stage.BROKEN, ran=None)  # half a run has fewer failures
    signature = _signature(lines, weights, counts)
    headline = _headline(lines[: naming_line(shown, weights) + 1], counts)
    if exit_line and ((counts and counts.passing) or says_all_clear(lines)):
        headline = exit_line
    score = _last_number(score_pattern, _in_pieces(output)) if score_pattern else None
    rating = None if counts and counts.tool and counts.failing else _last_number(_RATING, lines)
    if rating == 0 and max(weights) >= Weight.FAILURE:
        rating = None  # a zero beside an error says only that there was nothing to rate
    reading = Reading(signature, headline, score=score, rating=rating)
    if score is None and rating is None and (counts is None or _is_guess(counts)):
        telling = [line for line, weight in zip(lines, weights, strict=True) if weight > Weight.CHATTER]
        reading = replace(reading, listing=Listing.of(telling))
    return _with_counts(reading, counts, lines) if counts else reading


def _with_counts(reading: Reading, counts: Counts, lines: list[str]) -> Reading:
    reading = replace(reading, tool=counts.tool, stage=counts.stage)
    if reading.broken:
        return replace(reading, errors=counts.failing)
    # The part that was cut from a passing output may have held a whole suite.
    ran = None if not counts.failing and any(map(_CUT.search, lines)) else counts.ran
    return replace(reading, failing=counts.failing, passing=counts.passing, ran=ran)


def with_exit_code(output: str, exit_code: int | None) -> str:
    """The output of a check that failed. If it does not show why, the exit code is all there is to go by."""
    if not output:
        return f"The check exited with code {exit_code} and printed nothing."
    reading = read_check(output)
    if reading.failing or reading.broken or (not reading.passing and _names_a_failure(reading.headline)):
        return output
    return f"{output}\nThe check exited with code {exit_code}, but its output names no failure."


def _names_a_failure(line: str) -> bool:
    return weigh(line) >= Weight.FAILURE and not says_all_clear([line])


def _is_guess(counts: Counts) -> bool:
    """Whether these are the findings of a checker that we do not know."""
    return counts.stage is Stage.CHECKED and not counts.tool


def _signature(lines: list[str], weights: list[Weight], counts: Counts | None) -> str:
    # Where we know how the tool reports failures, the lines about them say it all. Anywhere else, a line that
    # looks like mere context may be the only one that changes as the run improves.
    known = (*counts.names, *counts.reports) if counts else ()
    least = min(Weight.FAILURE if known else Weight.CONTEXT, max(weights))
    telling = {line for line, weight in zip(lines, weights, strict=True) if weight >= least}
    if known or Weight.ERROR in weights:  # warnings come and go, and are not what failed
        telling = {line for line in telling if weigh(line) is Weight.ERROR or not re.search(_WARNING, line)}
    telling.update(known)
    if counts and (counts.reports or _is_guess(counts)):
        telling.update(_places(lines))
    return digest(sorted({denoise(line) for line in telling} - {""}), counts and (counts.failing, counts.passing))


def _places(lines: list[str]) -> list[str]:
    """The files that a checker names and the source that it points at, which tell equal messages apart."""
    pointed_at = [re.sub(_GUTTER, "", line) for line, below in pairwise(lines) if re.match(_POINTER, below)]
    return pointed_at + [match[1] for match in matches(_FILE, lines)]


def _headline(up_to_error: list[str], counts: Counts | None) -> str:
    error = up_to_error[-1].strip().removeprefix("E ")
    if counts and counts.names and counts.stage is Stage.TESTED:
        names = counts.names[: counts.failing]  # some runners go on to name the suites
        error = f"{_failed_tests(names, up_to_error)} failed: {error}"
    elif counts and counts.failing and counts.failing > 1 and error in map(str.strip, counts.reports):
        error = f"{one_line(error, HEADLINE_CHARS - 30)} (and {counts.failing - 1:,} more)"
    return one_line(error, HEADLINE_CHARS)


def _failed_tests(names: tuple[str, ...], up_to_error: list[str]) -> str:
    """Each name once, beginning with the test whose error is quoted: the last to be mentioned before it."""
    short = dict.fromkeys(re.sub(r"^\S*::| \([\w.]+\)$", "", name) for name in names)
    before = "\n".join(up_to_error[-200:])
    first = max(list(short)[:200], key=lambda name: (before.rfind(name), len(name)))
    shown = [first, *sorted(short.keys() - {first})[:2]]
    more = len(names) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def _in_pieces(output: str) -> list[str]:
    """Short lines for a user's pattern, which may backtrack. A long line of JSON is split, to lose no field."""
    lines = plain(clip(output, MAX_CHARS)).split("\n")
    pieces = (re.split(r',(?=[ "])', line) if len(line) > MAX_LINE else [line] for line in lines)
    return [shorten(piece) for line in pieces for piece in line]


def _last_number(pattern: str, lines: list[str]) -> float | None:
    for match in reversed(list(re.finditer(pattern, "\n".join(lines), re.MULTILINE))):
        text = next((group for group in match.groups() if group), match[0])
        number = re.search(r"[-+]?(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?", text)
        if number and math.isfinite(score := float(number[0].replace(",", ""))):
            return score
    return None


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
