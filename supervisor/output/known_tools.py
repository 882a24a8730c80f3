"""Counting what a tool in `formats` prints, a line at a time and in bounded memory."""

import re
from collections import Counter
from collections.abc import Iterable

from supervisor.output.counts import Counts, from_summary, numbers_in
from supervisor.output.formats import CHECKERS, Tool
from supervisor.output.results import Stage

MAX_NAMES = 100_000
"""The most names that are kept of a runner's passing tests, and of its failing ones. Counting goes on past it."""

_KINDS_OF_LINE = (
    *("summary", "failure", "success", "skip", "suite", "package", "finished"),
    *("present", "fail_fast", "unloaded", "broken", "other"),
)
_NOT_RUN = "skipped|ignored|pending|todo|deselected|xfailed|filtered out|expected failures"
_SKIPPED = rf"(?i)(\d+) (?:{_NOT_RUN}|expected fail)\b(?![:=])|(?:{_NOT_RUN})(?:[:=] ?| (?=\d+$))(\d+)"

Matches = dict[str, re.Match[str]]
"""By the kind of line."""


class LineMatcher:
    def __init__(self, tools: tuple[Tool, ...]) -> None:
        patterns = [
            (tool, kind, pattern) for tool in tools for kind in _KINDS_OF_LINE if (pattern := getattr(tool, kind))
        ]
        self._each = [(tool, kind, re.compile(pattern).match) for tool, kind, pattern in patterns]
        # Most lines are no tool's, and one pattern says so sooner than a hundred.
        self._any = re.compile("|".join(pattern for _, _, pattern in patterns)).match

    def __call__(self, line: str) -> dict[Tool, Matches]:
        """The tools that print such a line."""
        found: dict[Tool, Matches] = {}
        if self._any(line):
            for tool, kind, match in self._each:
                if matched := match(line):
                    found.setdefault(tool, {})[kind] = matched
        return found


class ToolOutput:
    """The lines of one project's output that one tool could have printed."""

    def __init__(self, tool: Tool, kept: Counter[tuple[str, str]]) -> None:
        self.tool = tool
        self.lines: Counter[str] = Counter()
        """How many there were of each kind."""
        self.reports: list[str] = []
        self._kept = kept  # shared among projects, so that more of them take no more memory
        self._numbers: Counter[str] = Counter()
        self._names: dict[str, dict[str, None]] = {"success": {}, "failure": {}, "suite": {}}
        self._last_kind = self._last_name = ""

    def read(self, line: str, found: Matches) -> None:
        for kind, match in found.items():
            self.lines[kind] += 1
            name = "::".join(filter(None, match.groups()))
            if kind == "summary":
                self._numbers.update(_numbers(name or match.string))  # unlike +, this keeps a count of zero
            elif kind == "finished" and not self.tool.package:
                self.lines["fail_fast"] = 0
            elif kind in self._names and self._kept[self.tool.name, kind] < MAX_NAMES:
                self._kept[self.tool.name, kind] += 1
                if name or kind == "suite":
                    self._last_name = name or self._last_name
                    self._keep(kind, self._last_name)
                elif kind == "failure":
                    self.reports.append(match.string)
            self._last_kind = kind

    def _keep(self, kind: str, name: str) -> None:
        self._names[kind][name] = None

    @property
    def ran_tests(self) -> bool:
        """It is a test runner, and was really at work."""
        return self.tool not in CHECKERS and bool(self.lines["summary"] or self.lines["present"])

    @property
    def by_package(self) -> bool:
        return False

    def names(self, kind: str) -> list[str]:
        if kind == "failure" and self.lines["summary"] and not (self.tests()[1] or self.lines["unloaded"]):
            return []  # those that failed passed at a later try
        lasting = _without_lines(self._names["success"] | self._names["failure"])
        return [lasting.get(name, name) for name in self._names[kind] if name not in self._names["suite"]]

    def tests(self) -> tuple[int, int, int]:
        """Passing, failing and skipped, with each test counted once."""
        lines = self.lines
        if not self.tool.summary:
            return lines["success"], lines["failure"], lines["skip"]
        numbers = self._numbers.copy()
        numbers["skipped"] += lines["skip"]
        if self.tool.recounts and lines["failure"] == from_summary(numbers)[0] < MAX_NAMES:
            numbers["failed"], numbers["errors"] = len(self._names["failure"]), 0
        failing, passing, _ = from_summary(numbers)
        return passing, failing, numbers["skipped"]

    def counts(self) -> Counts | None:
        """For the breaker, to which one failing subtest fewer is progress too."""
        lines, name = self.lines, self.tool.name
        failing, ran = lines["failure"], None
        passing = None if self.tool.summary else lines["success"] or None
        if lines["summary"]:
            (failing, _, ran), passing = from_summary(self._numbers), self.tests()[0]
        elif not (failing or passing or lines["broken"]):
            return None
        names, reports = tuple(self.names("failure")), tuple(self.reports)
        if lines["broken"] or (lines["unloaded"] and not passing):
            return Counts(name, Stage.BROKEN, failing or None, names=names, reports=reports)
        if self.tool in CHECKERS:
            return Counts(name, Stage.CHECKED, failing, reports=reports)
        return Counts(name, Stage.TESTED, failing, passing, ran or (passing and passing + failing), names)


class _Pytest(ToolOutput):
    def __init__(self, tool: Tool, kept: Counter[tuple[str, str]]) -> None:
        super().__init__(tool, kept)
        self._quoted_runs: int | None = None
        """While failures are being shown: how many runs that they quote have begun and not ended."""
        # A test counts as passed, and as failed too, when only its teardown or a subtest fails.
        self._failed_in_part: set[str] = set()
        self._failed_itself: set[str] = set()

    def read(self, line: str, found: Matches) -> None:
        if self._is_quoted(line, found):
            return
        if (again := re.match(r"run-last-failure: rerun previous (\d+) ", line)) and int(again[1]) == self.tests()[1]:
            self._forget_failures()
        elif self.lines["failure"] + len(self._failed_in_part) < MAX_NAMES:
            if teardown := re.match(r"_+ ERROR at teardown of (.*) _+$", line):
                self._failed_in_part.add(teardown[1])
            elif "failure" in found and not line.startswith("ERROR"):
                tests = self._failed_itself if line.startswith("FAILED") else self._failed_in_part
                tests.add(found["failure"][1].partition("::")[2].replace("::", "."))
        super().read(line, found)

    def _is_quoted(self, line: str, found: Matches) -> bool:
        """pytest shows what a failing test printed, which may be a whole run of pytest."""
        if self._quoted_runs is None:
            self._quoted_runs = 0 if re.match(r"=+ (?:FAILURES|ERRORS) ", line) else None
        elif re.match(r"=+ test session starts ", line):
            self._quoted_runs += 1
        elif "summary" in found:
            if self._quoted_runs:
                self._quoted_runs -= 1
                return True
            if not from_summary(numbers_in(line))[0]:  # the summary that ends these failures will count them
                return True
            self._quoted_runs = None
        return bool(self._quoted_runs)

    def _forget_failures(self) -> None:
        """They are all to be run again, and counted then."""
        passing, _, skipped = self.tests()
        self._numbers = Counter(passed=passing, skipped=skipped)
        self.lines["failure"], self._names["failure"] = 0, {}
        self._failed_in_part, self._failed_itself = set(), set()

    def tests(self) -> tuple[int, int, int]:
        passing, failing, skipped = super().tests()
        return max(0, passing - len(self._failed_in_part - self._failed_itself)), failing, skipped


class _Mocha(ToolOutput):
    def read(self, line: str, found: Matches) -> None:
        # After its summary it lists the failures again, under the names of their suites.
        if not ("failure" in found and self._last_kind == "summary"):
            super().read(line, found)


class _GoTest(ToolOutput):
    def __init__(self, tool: Tool, kept: Counter[tuple[str, str]]) -> None:
        super().__init__(tool, kept)
        self._packages: Counter[str] = Counter()
        self._failures_placed = 0
        """How many failures there had been when the last package ended."""
        self._unplaced: list[tuple[str, str]] = []
        """The kind and name of each test since then."""

    def read(self, line: str, found: Matches) -> None:
        if "package" in found:
            self._end_package(*found["package"].groups())
        super().read(line, found)

    def _keep(self, kind: str, name: str) -> None:
        super()._keep(kind, name)
        self._unplaced.append((kind, name))

    def _end_package(self, verdict: str, package: str) -> None:
        """Tests in different packages may share a name, so each takes its package's too."""
        self._packages[verdict] += 1
        failed_in_full = self._last_kind == "finished" and self.lines["failure"] > self._failures_placed
        self.lines["fail_fast"] += verdict == "FAIL" and not failed_in_full
        for kind, name in self._unplaced:
            self._names[kind].pop(name, None)
            self._names[kind][f"{package}::{name}"] = None
        self._failures_placed, self._unplaced = self.lines["failure"], []

    @property
    def ran_tests(self) -> bool:
        return any(self.lines[kind] for kind in ("package", "success", "failure", "present"))

    @property
    def by_package(self) -> bool:
        return bool(self._packages) and not (self.lines["success"] or self.lines["skip"])

    def tests(self) -> tuple[int, int, int]:
        return (self._packages["ok"], self._packages["FAIL"], 0) if self.by_package else super().tests()


class _Gotestsum(ToolOutput):
    """With `--rerun-fails`, each summary counts all the tries so far, and the last lists every one that failed."""

    def __init__(self, tool: Tool, kept: Counter[tuple[str, str]]) -> None:
        super().__init__(tool, kept)
        self._failed_tries = self._failed_last = 0
        self._listed: dict[str, int] = {}
        """Since the last summary: the last run in which each test failed."""

    def read(self, line: str, found: Matches) -> None:
        super().read(line, found)
        if "failure" in found and len(self._listed) < MAX_NAMES:
            rerun = re.search(r" \(re-run (\d{1,9})\) ", line)
            self._listed["::".join(found["failure"].groups())] = int(rerun[1]) + 1 if rerun else 1
        elif "summary" in found:
            self._failed_tries = self._failed_last = numbers_in(line)["failed"]
            self._listed = {}
        elif "other" in found:
            mended = [name for name, run in self._listed.items() if str(run) != found["other"][1]]
            for name in mended:
                self._names["failure"].pop(name, None)
            tries = numbers_in(line)["failed"]
            failed = len(self._listed) - len(mended) if self._listed else tries - self._failed_tries
            self._numbers["failed"] += failed - self._failed_last
            self._failed_tries, self._failed_last, self._listed = tries, failed, {}


def output_of(tool: Tool, kept: Counter[tuple[str, str]]) -> ToolOutput:
    own = {"pytest": _Pytest, "mocha": _Mocha, "go test": _GoTest, "gotestsum": _Gotestsum}
    return own.get(tool.name, ToolOutput)(tool, kept)


def _numbers(summary: str) -> Counter[str]:
    numbers = numbers_in(re.sub(r"\d+ subtests passed", "", summary))
    numbers["skipped"] = sum(int(before or after) for before, after in re.findall(_SKIPPED, summary))
    if unexpected := re.search(r"(\d+) xpassed", summary):
        numbers["passed"] += int(unexpected[1])
    return numbers


def _without_lines(names: Iterable[str]) -> dict[str, str]:
    """A Rust doctest is named by its line, which any edit above it changes. Its place among its item's lasts."""
    doctests = [match for name in names if (match := re.fullmatch(r"(.*) \(line (\d+)\).*", name))]
    places: Counter[str] = Counter()
    lasting = {}
    for doctest in sorted(doctests, key=lambda match: int(match[2])):
        places[doctest[1]] += 1
        lasting[doctest.string] = f"{doctest[1]} (example {places[doctest[1]]})"
    return lasting
