"""What we know of each tool's output. To teach the reader another tool, add an entry and a recording.

Patterns are matched at the start of a line that has no colours and single spaces; an indented line starts with one.
"""

from typing import NamedTuple


class Tool(NamedTuple):
    name: str
    signs: tuple[str, ...]
    """Its output holds one of these. Only then are its patterns compiled and tried."""
    summary: str = ""
    """A line of counts, such as `3 failed, 7 passed`. Several are added up. Its group, if it has one, holds them."""
    failure: str = ""
    """A line for each thing that failed; its group, if it has one, is the name. Counted where there is no summary."""
    success: str = ""
    """A line for each test that passed. Counted where there is no summary."""
    broken: str = ""
    """The tool gave up early, so its counts leave out an unknown number of failures."""
    miscounts: str = ""
    """Its counts are good for comparing, but are not the number of tests that ran."""
    nests: bool = False
    """A failure may quote a whole run of the same tool, with its summary."""


TEST_RUNNERS = (
    Tool(
        "pytest",
        signs=(" passed", " failed", " error", " skipped", " deselected", " xfailed", "FAILED ", "no tests ran"),
        summary=r"(?:=+ )?(?:(?:\d+ [a-z ]+, )*\d+ [a-z ]+|no tests ran) in [\d.]+(?:s| seconds)(?: \(.*\))?(?: =+)?$",
        failure=r"(?:FAILED|ERROR|SUBFAIL\S*) (\S+\.py(?:::\S+)?)(?: .*)?$",
        broken=r"!+ Interrupted: \d+ errors? during collection",
        miscounts=r"SUBFAIL|_+ ERROR collecting|.* \d+ subtests failed|(?:run-last-failure|stepwise|testmon): ",
        nests=True,
    ),
    Tool(
        "unittest",
        signs=("Ran ",),
        summary=r"Ran \d+ tests? in |(?:FAILED|OK) \([a-z ]+=\d+",
        failure=r"(?:FAIL|ERROR): (\w+) \([\w.]+\)",
        broken=r"ERROR: \S+ \(unittest\.loader\._FailedTest",
    ),
    Tool(
        "node:test",
        signs=("# tests ", "ℹ tests "),  # noqa: RUF001
        summary=r"[#ℹ] (?:pass|fail|cancelled) \d+$",  # noqa: RUF001
        failure=r" ?(?:not ok \d+ -|✖) (?!failing tests:)(.*?)(?: \([\d.]+ms\))?$",
    ),
    Tool(
        "jest",
        signs=("Tests: ",),
        summary=r"Tests: (?:\d+ \w+, )*\d+ total$",
        failure=r" ● (?!Console$)(.*)",
        broken=r"Tests: 0 total",
        miscounts=r" ● Test suite failed to run|Ran all test suites related to changed files",
    ),
    Tool(
        "vitest",
        signs=("Test Files ",),
        summary=r" Tests (?:\d+ [a-z ]+(?:\| )?)+\(\d+\)$",
        failure=r" FAIL (.*)",
        broken=r" Tests no tests",
        miscounts=r"⎯+ Failed Suites",
    ),
    Tool(
        "mocha",
        signs=(" passing (",),
        summary=r" \d+ (?:passing \(\d+\w+\)|failing)$",
        failure=r" \d+\) (.*[^:])$",
        miscounts=r' (?:\d+\) )?(?:"(?:before|after) (?:all|each)" hook|Uncaught )',
    ),
    Tool(
        "cargo test",
        signs=("test result: ",),
        summary=r"test result: \w+\. \d+ passed; \d+ failed",
        failure=r"(?:test )?(\S+(?: - .*)?) (?:\.\.\.|---) FAILED$",
    ),
    Tool(
        "go test",
        signs=("--- FAIL: ", "--- PASS: ", " failed]", "panic: "),
        failure=r" ?--- FAIL: (\S+)",
        success=r" ?--- PASS: ",
        broken=r"FAIL \S+ \[(?:build|setup) failed\]|panic: (?:test timed out|.*\[recovered)",
    ),
    Tool(
        "maven",
        signs=("Tests run: ",),
        summary=r"(?:\[\w+\] )?Tests run: \d+, Failures: \d+(?:, \w+: \d+)*$",
        failure=r"(?:\[ERROR\] )?(?!Tests run)(\S+) (?:-- )?Time elapsed: .* <<< (?:FAILURE|ERROR)!",
    ),
    Tool(
        "ctest",
        signs=("% tests passed",),
        summary=r"\d+% tests passed, \d+ tests failed out of \d+",
        failure=r" \d+ - (\S+) \((?!Skipped|Disabled)",
    ),
    Tool(
        "prove",
        signs=("Files=",),
        summary=r"Files=\d+, Tests=\d+,|\S+ \(Wstat: .* (Failed: \d+)\)",
        failure=r"# Failed test '(.*)'",
        broken=r" Parse errors: ",
    ),
    Tool(
        "TAP",
        signs=("1..",),
        failure=r"not ok\b ?\d* ?-? ?(?!.*# (?i:todo))(.*)",
        success=r"ok \d+\b(?!.*# (?i:skip|todo))",
        broken=r"Bail out!",
    ),
)

_PLACE = r"(?:\S+\.\w+:\d+(?::\d+)?)"

CHECKERS = (
    Tool(
        "tsc",
        signs=("error TS",),
        failure=r"(?:\S.*(?:\): | - ))?error TS\d+: ",
        broken=r".*error TS1\d{3}: .*(?:expected|Unterminated|Invalid character|Unexpected)",
    ),
    Tool(
        "mypy",
        signs=(".py:", ".pyi:"),
        summary=r"Found \d+ errors? in \d+ files? \(",
        failure=r"\S+\.pyi?:\d+(?::\d+)?: error: ",
        broken=r"Found .*\(errors prevented further checking\)",
    ),
    Tool(
        "ruff, flake8 and pylint",
        signs=(".py:",),
        summary=r"Found \d+ errors?\.$",
        failure=rf"{_PLACE}: [A-Z]+\d{{3,4}}:? |[A-Z]+\d{{3,4}} \S",
        broken=rf"(?:{_PLACE}: )?(?:E999 |E0001: |invalid-syntax: )|{_PLACE}: SyntaxError: ",
    ),
    Tool(
        "eslint and stylelint",
        signs=(" problem",),
        summary=r"✖ \d+ problems? ",
        failure=r" \d+:\d+ (?:error|warning|✖) ",
        broken=r" \d+:\d+ (?:error Parsing error: |.*SyntaxError$)",
    ),
    Tool(
        "rustc and clippy",
        signs=(" --> ",),
        summary=r"error: (?:could not compile .*|aborting) due to \d+ previous error",
        failure=r"error(?:\[E\d+\])?: (?!could not compile|aborting due to|test failed)",
        broken=r"error: (?:expected|unexpected|mismatched closing|unterminated|this file contains an unclosed) ",
    ),
    Tool(
        "javac",
        signs=(".java:",),
        summary=r"(?:\[INFO\] )?\d+ errors?$",
        failure=r"\S+\.java:\d+: error: |\[ERROR\] \S+\.java:\[\d+,\d+\] ",
        broken=r".*\.java:\S+ (?:error: )?(?:.* expected$|illegal start of|reached end of file|unclosed )",
    ),
    Tool(
        "go build and go vet",
        signs=(".go:",),
        failure=r"(?:vet: )?\S+\.go:\d+:\d+: ",
        broken=r"(?:vet: )?\S+\.go:\d+:\d+: (?:syntax error|expected |missing ',')",
    ),
    Tool(
        "gcc and clang",
        signs=("error: ", "undefined reference"),
        failure=r"\S+\.(?:[ch]|[ch]pp|cc|cxx|mm?):\d+(?::\d+)?: (?:fatal )?error: |.*: undefined reference to ",
        broken=rf"{_PLACE}: (?:fatal error: (?!too many errors)|error: (?:expected|unterminated|missing term))",
    ),
)
