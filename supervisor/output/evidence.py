"""What a check's output proves about the tests: which runners reported, and what passed, failed or was skipped."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache

from supervisor.model.text import plain
from supervisor.output.count_words import from_summary, numbers_in
from supervisor.output.formats import TEST_RUNNERS, Tool
from supervisor.output.noise import shorten, squeeze
from supervisor.output.prefixes import split_prefix
from supervisor.output.results import TestRun

MAX_NAMES = 100_000
"""The most names that are kept of a runner's passing tests, and of its failing ones. Counting goes on past it."""
MAX_PROJECTS = 1_000

_KINDS_OF_LINE = (
    *("summary", "failure", "success", "skip", "suite", "package", "finished"),
    *("present", "fail_fast", "unloaded", "broken"),
)
_NOT_RUN = "skipped|ignored|pending|todo|deselected|xfailed|filtered out|expected failures"
_SKIPPED = rf"(?i)(\d+) (?:{_NOT_RUN}|expected fail)\b(?![:=])|(?:{_NOT_RUN})(?:[:=] ?| (?=\d+$))(\d+)"
# pytest shows what a failing test printed, which may be a whole run of pytest.
_FAILURES_BEGIN = r"=+ (?:FAILURES|ERRORS) =+$"
# pytest counts a test as passed, and as failed too, when only its teardown or a subtest fails.
_TEARDOWN_FAILED = r"_+ ERROR at teardown of (.*) _+$"
_SESSION_BEGINS = r"=+ test session starts =+$"


@dataclass
class _Seen:
    """The lines of one project's output that one runner could have printed."""

    lines: Counter[str] = field(default_factory=Counter)
    """How many there were of each kind."""
    latest: str = ""
    """The kind of the last one."""
    numbers: Counter[str] = field(default_factory=Counter)
    """The sum of the summaries."""
    packages: Counter[str] = field(default_factory=Counter)
    names: dict[str, set[str]] = field(default_factory=lambda: {"success": set(), "failure": set(), "suite": set()})
    last_name: str = ""
    failed_beside: set[str] = field(default_factory=set)
    failed_itself: set[str] = field(default_factory=set)
    """pytest's tests whose teardown or subtest failed, and those whose own body did, as its headings name them."""
    quoted_runs: int | None = None
    """While failures are being shown: how many runs that they quote have begun and not ended."""
    failures_placed: int = 0
    """How many failures had been named when the last package ended."""
    unplaced: list[tuple[str, str]] = field(default_factory=list)
    """The kind and name of each test since then."""

    @property
    def counts_packages(self) -> bool:
        return bool(self.packages) and not (self.lines["success"] or self.lines["skip"])

    def tests(self, kind: str) -> set[str]:
        lasting = _without_lines(self.names["success"] | self.names["failure"])
        return {lasting.get(name, name) for name in self.names[kind] - self.names["suite"]}

    def end_package(self, verdict: str, package: str) -> None:
        """Tests in different packages may share a name, so each takes its package's too."""
        self.packages[verdict] += 1
        failed_in_full = self.latest == "finished" and self.lines["failure"] > self.failures_placed
        self.lines["fail_fast"] += verdict == "FAIL" and not failed_in_full
        for kind, name in self.unplaced:
            self.names[kind].discard(name)
            self.names[kind].add(f"{package}::{name}")
        self.failures_placed, self.unplaced = self.lines["failure"], []


class EvidenceReader:
    """Reads output of any length a line at a time, in linear time and bounded memory."""

    def __init__(self) -> None:
        self._projects: dict[str, defaultdict[Tool, _Seen]] = {"": defaultdict(_Seen)}
        self._names_kept: Counter[tuple[str, str]] = Counter()

    def feed(self, line: str) -> None:
        for shown in plain(line).splitlines():
            shown = shorten(shown)
            if not self._read("", squeeze(shown)):
                project, rest = split_prefix(shown)
                if rest != shown:
                    self._read(project, squeeze(rest))

    def result(self) -> TestRun:
        reports = [report for runners in self._projects.values() for report in _reports(runners)]
        everything = [seen for runners in self._projects.values() for seen in runners.values()]
        counts = [_counts(tool, seen) for tool, seen in reports]
        failed = frozenset(name for _, seen in reports for name in seen.tests("failure"))
        return TestRun(
            runners=tuple(dict.fromkeys(tool.name for tool, _ in reports)),
            passing=sum(passing for passing, _, _ in counts),
            failing=sum(failing for _, failing, _ in counts),
            skipped=sum(skipped for _, _, skipped in counts),
            passed_names=frozenset(name for _, seen in reports for name in seen.tests("success")) - failed,
            failed_names=failed,
            broken=any(seen.lines["broken"] for _, seen in reports)
            or any(seen.lines["unloaded"] for seen in everything),
            cut_short=any(seen.lines["fail_fast"] for _, seen in reports),
            by_package=any(seen.counts_packages for _, seen in reports),
        )

    def _read(self, project: str, line: str) -> bool:
        """Take note of `line`, and say whether any runner prints such lines."""
        if not _any_pattern().match(line):
            return False
        if project not in self._projects and len(self._projects) >= MAX_PROJECTS:
            project = ""
        runners = self._projects.setdefault(project, defaultdict(_Seen))
        for tool, patterns in _patterns().items():
            if tool.nests and _is_quoted(tool, runners[tool], line):
                return True
            if tool.name == "pytest":
                _note_part_that_failed(tool, runners[tool], line)
            for kind, pattern in patterns:
                if match := pattern.match(line):
                    self._note(tool, runners[tool], kind, match, project)
        return True

    def _note(self, tool: Tool, seen: _Seen, kind: str, match: re.Match[str], project: str) -> None:
        if tool.recaps and kind == "failure" and seen.latest == "summary":
            return
        seen.lines[kind] += 1
        group = match[match.lastindex] if match.lastindex else ""
        if kind == "summary":
            seen.numbers.update(_numbers(group or match.string))
        elif kind == "package":
            seen.end_package(match[1], match[2])
        elif kind == "finished" and not tool.package:
            seen.lines["fail_fast"] = 0
        elif kind in seen.names and (group or kind == "suite") and self._names_kept[tool.name, kind] < MAX_NAMES:
            self._names_kept[tool.name, kind] += 1
            seen.last_name = f"{project} {group}".lstrip() if group else seen.last_name
            seen.names[kind].add(seen.last_name)
            if tool.package:
                seen.unplaced.append((kind, seen.last_name))
        seen.latest = kind


@cache
def _patterns() -> dict[Tool, list[tuple[str, re.Pattern[str]]]]:
    return {
        tool: [(kind, re.compile(pattern)) for kind in _KINDS_OF_LINE if (pattern := getattr(tool, kind))]
        for tool in TEST_RUNNERS
    }


@cache
def _any_pattern() -> re.Pattern[str]:
    each = [pattern.pattern for patterns in _patterns().values() for _, pattern in patterns]
    return re.compile("|".join([*each, _FAILURES_BEGIN, _SESSION_BEGINS, _TEARDOWN_FAILED]))


def _is_quoted(tool: Tool, seen: _Seen, line: str) -> bool:
    """Whether `line` belongs to a run that a failing test printed."""
    if seen.quoted_runs is None:
        seen.quoted_runs = 0 if re.match(_FAILURES_BEGIN, line) else None
    elif re.match(_SESSION_BEGINS, line):
        seen.quoted_runs += 1
    elif re.match(tool.summary, line):
        if seen.quoted_runs:
            seen.quoted_runs -= 1
            return True
        if not from_summary(numbers_in(line))[0]:  # the summary that ends these failures will count them
            return True
        seen.quoted_runs = None
    return bool(seen.quoted_runs)


def _note_part_that_failed(pytest: Tool, seen: _Seen, line: str) -> None:
    if len(seen.failed_beside) + len(seen.failed_itself) >= MAX_NAMES:
        return
    if teardown := re.match(_TEARDOWN_FAILED, line):
        seen.failed_beside.add(teardown[1])
    elif line.startswith(("FAILED", "SUBFAIL")) and (failure := re.match(pytest.failure, line)):
        tests = seen.failed_itself if line.startswith("FAILED") else seen.failed_beside
        tests.add(failure[1].partition("::")[2].replace("::", "."))


def _without_lines(names: set[str]) -> dict[str, str]:
    """A Rust doctest is named by its line, which any edit above it changes. Its place among its item's lasts."""
    doctests = [match for name in names if (match := re.fullmatch(r"(.*) \(line (\d+)\).*", name))]
    places: Counter[str] = Counter()
    lasting = {}
    for doctest in sorted(doctests, key=lambda match: int(match[2])):
        places[doctest[1]] += 1
        lasting[doctest.string] = f"{doctest[1]} (example {places[doctest[1]]})"
    return lasting


def _numbers(summary: str) -> Counter[str]:
    numbers = numbers_in(re.sub(r"\d+ subtests passed", "", summary))
    numbers["skipped"] = sum(int(before or after) for before, after in re.findall(_SKIPPED, summary))
    if unexpected := re.search(r"(\d+) xpassed", summary):
        numbers["passed"] += int(unexpected[1])
    return numbers


def _reports(runners: dict[Tool, _Seen]) -> list[tuple[Tool, _Seen]]:
    """The runners that really ran in one project, among all whose lines look like some of its output."""
    reports = [(tool, seen) for tool, seen in runners.items() if _has_reported(tool, seen)]
    # Bare TAP is also what some of the others print.
    return [(tool, seen) for tool, seen in reports if tool.name != "TAP"] or reports


def _has_reported(tool: Tool, seen: _Seen) -> bool:
    proofs = ("package", "success", "failure") if tool.package else ("summary",)
    return any(seen.lines[kind] for kind in (*proofs, "present"))


def _counts(tool: Tool, seen: _Seen) -> tuple[int, int, int]:
    """Passing, failing and skipped."""
    lines = seen.lines
    if lines["summary"]:
        numbers = seen.numbers.copy()
        numbers["skipped"] += lines["skip"]
        all_named = lines["failure"] == from_summary(numbers)[0] and lines["failure"] < MAX_NAMES
        if tool.recounts and all_named:
            numbers["failed"], numbers["errors"] = len(seen.names["failure"]), 0
        failing, passing, _ = from_summary(numbers)
        passing = max(0, passing - len(seen.failed_beside - seen.failed_itself))
        return passing, failing, numbers["skipped"]
    if seen.counts_packages:
        return seen.packages["ok"], seen.packages["FAIL"], 0
    return (0, 0, 0) if tool.summary else (lines["success"], lines["failure"], lines["skip"])
