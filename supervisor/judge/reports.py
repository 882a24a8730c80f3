"""Reading the JUnit XML reports that a check writes, which give names and counts for any test runner."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from glob import iglob
from pathlib import Path
from xml.parsers import expat

from supervisor.errors import SupervisorError
from supervisor.model.text import clip, count, one_line
from supervisor.output.excerpts import cut_trace
from supervisor.output.known_tools import MAX_NAMES
from supervisor.output.results import TestRun

MAX_BYTES = 256 * 2**20
"""Of all the reports of one check together."""
MAX_TAG_BYTES = 16 * 2**20
MAX_DEPTH = 100
FAILURES_SHOWN = 20

_CHUNK = 2**20
_DETAIL_CHARS = 20_000
_CLOCK_TICK = 0.01
"""Files are stamped by a coarser clock than time.time(), which may be this many seconds behind it."""
_NOT_LOADED = r"collection failure|Test suite failed to run|\[(?:build|setup) failed\]"
_NO_TEST = r".+\.[cm]?[jt]sx?|TestMain"
"""What Vitest, node and gotestsum call the case that stands in for a file or package whose tests never began."""

REPORT_ENV = {"JEST_JUNIT_REPORT_TEST_SUITE_ERRORS": "true"}
"""Without this, jest-junit leaves a file that did not load out of its report."""


class ReportError(SupervisorError):
    """A check's report is missing, stale, malformed or too large, so it proves nothing."""


@dataclass(frozen=True)
class Report:
    evidence: TestRun
    failures: str
    """The first failed tests with their messages, and the counts. Empty if none failed."""


def read_reports(workspace: Path, glob: str, written_since: float) -> Report:
    """The files that `glob` matches. Those older than `written_since`, a `time.time()`, are left from another run."""
    found = iglob(glob, root_dir=workspace, recursive=True, include_hidden=True)  # noqa: PTH207
    names = sorted({name for name in found if (workspace / name).is_file()})
    if not names:
        raise ReportError(
            f"The check wrote no report: no file matches `{glob}`. See that the check gets as far as its tests, "
            "and that `report` names the JUnit XML file that it writes, starting at the workspace."
        )
    results, room, stale = _Results(), MAX_BYTES, 0
    for name in names:
        try:
            info = (workspace / name).stat()
            if _is_stale(info.st_mtime, written_since):
                if (stale := stale + 1) < len(names):
                    continue
                raise ReportError("is older than this run of the check. Have the check write it anew.")
            if (room := room - info.st_size) < 0:
                raise ReportError(_too_large(f"brings the reports to more than {MAX_BYTES // 2**20} MB"))
            _Parser(results).read(workspace / name)
        except OSError as error:
            raise ReportError(f"The report {name} cannot be read: {error.strerror}. See to its permissions.") from None
        except ReportError as error:
            raise ReportError(f"The report {name} {error}") from None
    return results.report()


def _is_stale(written: float, since: float) -> bool:
    whole_seconds = written.is_integer()  # some file systems keep no more
    return written < (math.floor(since - _CLOCK_TICK) if whole_seconds else since - _CLOCK_TICK)


def _too_large(cause: str) -> str:
    return f"{cause}. Have the runner leave the tests' output out of it."


def _malformed(cause: str) -> str:
    return f"is not JUnit XML: {cause}. See that the runner writes that format, and is not stopped half way."


@dataclass
class _Case:
    name: str
    outcome: str = "passed"
    message: str = ""
    detail: str = ""
    is_suite: bool = False
    """It stands for tests that did not run."""
    key: tuple[str, str] | None = None
    """Equal only for tries of one test. None if that cannot be known."""


class _Results:
    """The tests of all the reports so far."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.names: dict[str, set[str]] = {"passed": set(), "failed": set()}
        self.shown: list[str] = []
        self.broken = False

    def add(self, case: _Case) -> None:
        self.counts[case.outcome] += 1
        if case.outcome in self.names and len(self.names[case.outcome]) < MAX_NAMES:
            self.names[case.outcome].add(case.name)
        if case.outcome != "failed":
            return
        self.broken |= case.is_suite or bool(re.search(_NOT_LOADED, f"{case.name} {case.message}"))
        if len(self.shown) < FAILURES_SHOWN:
            detail = clip(cut_trace(case.detail.strip(), 8), 1000)
            self.shown.append(f"FAILED {case.name}: {one_line(case.message, 300)}".removesuffix(": ") + f"\n{detail}")

    def report(self) -> Report:
        passing, failing, skipped = (self.counts[outcome] for outcome in ("passed", "failed", "skipped"))
        failed = frozenset(self.names["failed"])
        passed = frozenset(self.names["passed"] - failed)
        evidence = TestRun(("JUnit XML",), passing, failing, skipped, passed, failed, self.broken)
        more = [f"… and {count(failing - len(self.shown), 'other test')}"] if failing > len(self.shown) else []
        parts = [*map(str.strip, self.shown), *more, f"{failing} failed, {passing} passed, {skipped} skipped"]
        return Report(evidence, "\n\n".join(parts) if failing else "")


class _Parser:
    """Streams one file into `results`, holding no more than the outcomes of one suite."""

    def __init__(self, results: _Results) -> None:
        self._results = results
        self._open: list[str] = []
        self._suites: list[str] = []
        self._case: _Case | None = None
        self._tries: dict[tuple[str, str], _Case] = {}
        """In this suite, the last try so far of each test that is known to have no namesake."""
        self._groups: set[str] = set()
        """In this suite, what holds the tests that were skipped."""
        self._names_differ = False
        """The runner gives no two tests one name, as pytest and Go do not."""
        self._failures_claimed = self._failures_listed = False

    def read(self, path: Path) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.EntityDeclHandler = self._text, _refuse_entity
        try:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK):
                    parser.Parse(chunk, False)
                    if file.tell() - parser.CurrentByteIndex > MAX_TAG_BYTES:
                        raise ReportError(_too_large(f"has a tag of more than {MAX_TAG_BYTES // 2**20} MB"))
            parser.Parse(b"", True)
        except (expat.ExpatError, ValueError, LookupError) as error:  # the last two are for unknown encodings
            raise ReportError(_malformed(str(error))) from None
        if self._failures_claimed and not self._failures_listed:
            message = "The report counts failures, but names no test that failed."
            self._results.add(_Case(path.name, "failed", message, is_suite=True))

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open and tag not in ("testsuites", "testsuite"):
            raise ReportError(_malformed(f"it begins with <{one_line(tag, 40)}>, not <testsuites> or <testsuite>"))
        if len(self._open) == MAX_DEPTH:
            raise ReportError(_malformed(f"its elements are nested more than {MAX_DEPTH} deep"))
        self._open.append(tag)
        if tag in ("testsuites", "testsuite"):
            self._failures_claimed |= any(re.match("[1-9]", attributes.get(key, "")) for key in ("failures", "errors"))
            self._names_differ |= attributes.get("name") in ("pytest", "pytest tests")
        if tag == "testsuite":
            self._suites.append(attributes.get("name", ""))
        elif tag == "property":
            self._names_differ |= attributes.get("name") == "go.version"
        elif tag == "testcase":
            owner, own_name = attributes.get("classname", ""), attributes.get("name", "")
            name = _name(self._suites, owner, own_name)
            not_run = attributes.get("status") in ("notrun", "disabled", "skipped")
            self._case = _Case(one_line(name, 500), "skipped" if not_run else "passed")
            stands_alone = self._suites[-1:] == [own_name] or not owner or (owner == "test" and not self._suites)
            self._case.is_suite = name in self._groups or (stands_alone and bool(re.fullmatch(_NO_TEST, own_name)))
            # Elsewhere two tests may share a title, and the one that passes must not hide the other.
            if self._names_differ or re.fullmatch(r"\w+\(\)", own_name):
                self._case.key = (owner, own_name)
        elif tag in ("failure", "error"):
            self._failed(attributes.get("message", ""))
        elif tag == "skipped" and self._case and (self._case.outcome == "passed" or attributes.get("type") == "todo"):
            self._case.outcome, self._case.message = "skipped", attributes.get("type", "")

    def _failed(self, message: str) -> None:
        self._failures_listed = True
        if not (case := self._case):  # a whole suite failed, outside any of its tests
            self._results.add(_Case(one_line(" > ".join(self._suites), 500), "failed", message, is_suite=True))
        elif (case.outcome, case.message) != ("skipped", "todo"):  # node runs such a test, and lets it fail
            case.message = case.message if case.outcome == "failed" else message
            case.outcome = "failed"

    def _text(self, text: str) -> None:
        if self._case and self._open[-1] in ("failure", "error"):
            self._case.detail = clip(self._case.detail + text, _DETAIL_CHARS)

    def _end(self, tag: str) -> None:
        self._open.pop()
        if tag == "testcase" and (case := self._case):
            self._case = None
            if case.outcome == "skipped" and len(self._groups) < MAX_NAMES:
                self._groups.update(case.name[: gap.start()] for gap in re.finditer(" > ", case.name))
            if case.key and (case.key in self._tries or len(self._tries) < MAX_NAMES):
                self._keep_try(case.key, case)
            else:
                self._results.add(case)
        elif tag in ("testsuites", "testsuite"):
            for case in self._tries.values():
                self._results.add(case)
            self._tries, self._groups = {}, set()
            if tag == "testsuite":
                self._suites.pop()

    def _keep_try(self, key: tuple[str, str], case: _Case) -> None:
        """A test counts by its last try. If that fails again, as at its teardown, the first failure says more."""
        earlier = self._tries.get(key)
        if not (earlier and earlier.outcome == case.outcome == "failed"):
            case.message, case.detail = clip(case.message, 1000), clip(case.detail, 2000)
            self._tries[key] = case


def _refuse_entity(*_: object) -> None:
    raise ReportError(_malformed("it declares an entity, which no test runner does"))


def _name(suites: list[str], owner: str, name: str) -> str:
    """As near as the report allows to what the runner itself calls the test."""
    if suites == ["pytest"]:
        module, *classes = re.split(r"\.(?=[A-Z][^.]*(?:\.[A-Z][^.]*)*$)", (owner or name)[:500])
        return "::".join([f"{module.replace('.', '/')}.py", *classes, *([name] if owner else [])])
    if owner in ("", "test"):  # node:test gives every test this class, and nests its suites
        return " > ".join([*filter(None, suites), name])
    if name.startswith(owner):
        return name
    is_class = re.fullmatch(r"(?:[\w$]+\.)*[A-Z][\w$]*", owner)
    return f"{owner}{'.' if is_class else ' > '}{name}"
