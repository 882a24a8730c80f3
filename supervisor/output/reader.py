"""The one reader of a check's output: what it shows of the tests, for the judge, and of progress, for the breaker."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from supervisor.model.text import clip, one_line, plain
from supervisor.output.counts import Counts, added_up, matches
from supervisor.output.excerpts import Weight, naming_line, says_all_clear, weigh
from supervisor.output.formats import CHECKERS, TEST_RUNNERS, Tool
from supervisor.output.known_tools import LineMatcher, ToolOutput, output_of
from supervisor.output.noise import (
    MAX_CHARS,
    MAX_LINE,
    denoise,
    digest,
    lines_of,
    shorten,
    split_prefix,
    squeeze,
    unwrap,
)
from supervisor.output.results import Reading, Stage, TestRun, WordList
from supervisor.output.unknown_tools import guess_counts

MAX_PROJECTS = 1_000
HEADLINE_CHARS = 160
_RATING = r"(?i)\b(?:score|reward|accuracy|coverage)(?: ?[:=]| is) ?(\d+(?:\.\d+)?)"
_KILLED = r"Error: the check timed out|(?:Killed|Terminated|Aborted|Segmentation fault)\b"
_WARNING = r"""\wWarning: |\bWARN(?:ING)?\b|level"?[=:] ?"?warn"""
_POINTER = r" ?[|│]?[ ~-]*[\^~]"
_GUTTER = r"^ ?(?:> )?\d+ [|│]?"
_FILE = r"(?: ?--> )?(?:\S*/)?([^\s/]+\.[A-Za-z]\w*)(?::\d+:\d+)?$"
_EXIT = r"The check exited with code -?\d+(?: and printed nothing|, but its output names no failure)\."


class OutputReader:
    """Counts output of any length a line at a time, in linear time and bounded memory."""

    def __init__(self, tools: tuple[Tool, ...] = (*TEST_RUNNERS, *CHECKERS)) -> None:
        self._found_in = LineMatcher(tools)
        self._projects: dict[str, dict[str, ToolOutput]] = {"": {}}
        """By a wrapper's label, which is empty for lines that have none, and then by the tool's name."""
        self._kept: Counter[tuple[str, str]] = Counter()

    def feed(self, line: str) -> None:
        for shown in map(shorten, filter(None, plain(line).splitlines())):
            project, text = "", squeeze(shown)
            found = self._found_in(text)
            label, rest = split_prefix(shown)
            # What looks like a label is none if a tool knows the line only with it, as with `error: `.
            if rest != shown and (inside := self._found_in(squeeze(rest))).keys() >= found.keys():
                project, text, found = label, squeeze(rest), inside
            for tool, kinds in found.items():
                self._output_of(project, tool).read(text, kinds)

    def _output_of(self, project: str, tool: Tool) -> ToolOutput:
        has_room = project in self._projects or len(self._projects) < MAX_PROJECTS
        outputs = self._projects.setdefault(project if has_room else "", {})
        if tool.name not in outputs:
            outputs[tool.name] = output_of(tool, self._kept)
        return outputs[tool.name]

    def tests(self) -> TestRun:
        runs = [
            (project, output)
            for project, outputs in self._projects.items()
            for output in _not_hidden([output for output in outputs.values() if output.ran_tests])
        ]
        counts = [output.tests() for _, output in runs]
        passed, failed = (
            frozenset(f"{project} {name}".lstrip() for project, output in runs for name in output.names(kind))
            for kind in ("success", "failure")
        )
        unloaded = any(output.lines["unloaded"] for outputs in self._projects.values() for output in outputs.values())
        return TestRun(
            runners=tuple(dict.fromkeys(output.tool.name for _, output in runs)),
            passing=sum(passing for passing, _, _ in counts),
            failing=sum(failing for _, failing, _ in counts),
            skipped=sum(skipped for _, _, skipped in counts),
            passed_names=passed - failed,
            failed_names=failed,
            broken=unloaded or any(output.lines["broken"] for _, output in runs),
            cut_short=any(output.lines["fail_fast"] for _, output in runs),
            by_package=any(output.by_package for _, output in runs),
            summaries=sum(output.lines["summary"] or 1 for _, output in runs) or 1,
        )

    def reading(self, output: str, score_pattern: str | None = None) -> Reading:
        """The counts are of all that was fed. The words are from `output`, which may be only its head and tail."""
        unwrapped = unwrap(lines_of(output))
        exit_line = unwrapped.pop()[1] if len(unwrapped) > 1 and re.fullmatch(_EXIT, unwrapped[-1][1]) else ""
        shown = [line for _, line in unwrapped]
        if not any(shown):
            return Reading()
        lines = [squeeze(line) for line in shown]
        weights = [weigh(line) for line in lines]
        counts = self._counts([project for project, _ in unwrapped], lines)
        if counts and re.match(_KILLED, next(filter(None, reversed(lines)))):
            counts = counts._replace(stage=Stage.BROKEN)  # half a run has fewer failures
        headline = _headline(lines[: naming_line(shown, weights) + 1], counts)
        if exit_line and ((counts and counts.passing) or says_all_clear(lines)):
            headline = exit_line
        score = _last_number(score_pattern, _in_pieces(output)) if score_pattern else None
        rating = None if counts and counts.tool and counts.failing else _last_number(_RATING, lines)
        if rating == 0 and max(weights) >= Weight.FAILURE:
            rating = None  # a zero beside an error says only that there was nothing to rate
        telling = [line for line, weight in zip(lines, weights, strict=True) if weight > Weight.CHATTER]
        if counts and counts.tool:  # it names its items, so lines that repeat are not among them
            telling = list({denoise(line) for line in telling})
        listing = WordList.of(telling) if score is None and rating is None else None
        reading = Reading(_signature(lines, weights, counts), headline, score=score, rating=rating, listing=listing)
        if not counts:
            return reading
        reading = replace(reading, tool=counts.tool, stage=counts.stage)
        if reading.broken:
            return replace(reading, errors=counts.failing)
        return replace(reading, failing=counts.failing, passing=counts.passing, ran=counts.ran)

    def _counts(self, labels: list[str], lines: list[str]) -> Counts | None:
        """Those of all projects, added up."""
        texts: defaultdict[str, list[str]] = defaultdict(list)
        for label, line in zip(labels, lines, strict=True):
            texts[label].append(line)
        found = {
            project: counts
            for project in sorted({*texts, *self._projects})
            if (counts := _project_counts(list(self._projects.get(project, {}).values()), texts[project]))
        }
        if len(found) > 1 and "" in found and not found[""].tool:
            del found[""]  # the wrapper's own count of tasks
        return added_up(list(found.values())) if found else None


def read_check(output: str, score_pattern: str | None = None) -> Reading:
    kept = plain(clip(output, MAX_CHARS))
    # Compiling the patterns of all tools would take longer than the reading.
    reader = OutputReader(tuple(tool for tool in (*TEST_RUNNERS, *CHECKERS) if _has_sign(tool, kept)))
    reader.feed(kept)
    return reader.reading(output, score_pattern)


def read_tests(output: str) -> TestRun:
    reader = OutputReader()
    reader.feed(output)
    return reader.tests()


def _has_sign(tool: Tool, text: str) -> bool:
    return any(sign in text for sign in tool.signs)


def _not_hidden(outputs: Sequence[ToolOutput]) -> list[ToolOutput]:
    hidden = {output.tool.hides for output in outputs}
    return [output for output in outputs if output.tool.name not in hidden]


def _project_counts(outputs: list[ToolOutput], lines: list[str]) -> Counts | None:
    """Its tests' counts. Once those pass, or if it has none, a checker's, and failing that a guess."""
    text = "\n".join(lines)
    real = [each for each in outputs if each.ran_tests or _has_sign(each.tool, "\n".join([text, *each.reports[:1]]))]
    counted = {each: counts for each in real if (counts := each.counts())}
    suites = [counted[each] for each in _not_hidden([each for each in counted if each.tool in TEST_RUNNERS])]
    tests = added_up(suites) if suites else None
    if tests and (tests.failing or tests.stage is Stage.BROKEN):
        return tests
    checkers = [counts for each, counts in counted.items() if each.tool in CHECKERS]
    rest = added_up(checkers) if checkers else guess_counts(_after_tests(lines) if tests else lines)
    if tests and rest and rest.failing and rest.stage is not Stage.BROKEN:
        return tests._replace(tool=rest.tool, failing=rest.failing, reports=rest.reports)
    return rest if checkers or not tests else tests


def _after_tests(lines: list[str]) -> list[str]:
    ends = "|".join(pattern for tool in TEST_RUNNERS for pattern in (tool.summary, tool.success, tool.other) if pattern)
    return list(takewhile(lambda line: not re.match(ends, line), reversed(lines)))[::-1]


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


def _signature(lines: list[str], weights: list[Weight], counts: Counts | None) -> str:
    # Where we know how the tool reports failures, the lines about them say it all. Anywhere else, a line that
    # looks like mere context may be the only one that changes as the run improves.
    known = (*counts.names, *counts.reports) if counts else ()
    least = min(Weight.FAILURE if known else Weight.CONTEXT, max(weights))
    telling = {line for line, weight in zip(lines, weights, strict=True) if weight >= least}
    if known or Weight.ERROR in weights:  # warnings come and go, and are not what failed
        telling = {line for line in telling if weigh(line) is Weight.ERROR or not re.search(_WARNING, line)}
    telling.update(known)
    if counts and (counts.reports or (counts.stage is Stage.CHECKED and not counts.tool)):
        telling.update(_places(lines))
    return digest(sorted({denoise(line) for line in telling} - {""}), counts and (counts.failing, counts.passing))


def _places(lines: list[str]) -> list[str]:
    """The files that a checker names and the source that it points at, which tell equal messages apart."""
    pointed_at = [re.sub(_GUTTER, "", line) for line, below in pairwise(lines) if re.match(_POINTER, below)]
    return pointed_at + [match[1] for match in matches(_FILE, lines)]


def _headline(up_to_error: list[str], counts: Counts | None) -> str:
    error = up_to_error[-1].strip().removeprefix("E ")
    if counts and counts.names[: counts.failing] and counts.stage is Stage.TESTED:
        error = f"{_failed_tests(counts.names[: counts.failing], up_to_error)} failed: {error}"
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
