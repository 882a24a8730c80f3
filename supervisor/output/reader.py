"""Reading a check's output: what failed, how much of it, and the lines that matter."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from supervisor.model.text import clip, one_line, plain
from supervisor.output.count_words import Counts, matches
from supervisor.output.evidence import EvidenceReader
from supervisor.output.excerpts import Weight, naming_line, says_all_clear, weigh
from supervisor.output.known_tools import count_results
from supervisor.output.noise import MAX_CHARS, MAX_LINE, denoise, digest, lines_of, shorten, squeeze
from supervisor.output.prefixes import unwrap
from supervisor.output.results import Listing, Reading, Stage, TestRun

HEADLINE_CHARS = 160
_RATING = r"(?i)\b(?:score|reward|accuracy|coverage)(?: ?[:=]| is) ?(\d+(?:\.\d+)?)"
_KILLED = r"Error: the check timed out|(?:Killed|Terminated|Aborted|Segmentation fault)\b"
_WARNING = r"""\wWarning: |\bWARN(?:ING)?\b|level"?[=:] ?"?warn"""
_POINTER = r" ?[|│]?[ ~-]*[\^~]"
_GUTTER = r"^ ?(?:> )?\d+ [|│]?"
_FILE = r"(?: ?--> )?(?:\S*/)?([^\s/]+\.[A-Za-z]\w*)(?::\d+:\d+)?$"
_EXIT = r"The check exited with code -?\d+(?: and printed nothing|, but its output names no failure)\."
_CUT = re.compile(r"\[… [\d,]+ \w+ cut …\]")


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


def read_tests(output: str) -> TestRun:
    reader = EvidenceReader()
    for line in output.split("\n"):
        reader.feed(line)
    return reader.result()
