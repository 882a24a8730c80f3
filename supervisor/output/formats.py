"""What we know of each tool's output. To teach the reader another tool, add an entry and a recording.

Patterns are matched at the start of a line that has no colours and single spaces; an indented line starts with one.
"""

import re
import shlex
from typing import NamedTuple


class Tool(NamedTuple):
    name: str
    signs: tuple[str, ...]
    """Its failures come with one of these, which tells them from lines that merely look alike."""
    summary: str = ""
    """A line of counts, such as `3 failed, 7 passed`. Several are added up. Its group, if it has one, holds them."""
    failure: str = ""
    """A line for each thing that failed; its groups, if it has any, are the name. Counted where there is no summary."""
    success: str = ""
    """A line for each test that passed. Counted where the tool has no summary. It names a test as `failure` would."""
    skip: str = ""
    """A line for each test that was skipped, where no summary counts them."""
    present: str = ""
    """A line that shows the runner at work and counts no test, such as its report that it ran none."""
    package: str = ""
    """The line that ends a package, from a runner that may name no passing test. Groups: `ok` or `FAIL`, its name."""
    finished: str = ""
    """In spite of failures, every test has had its turn: in the package, if the runner has such lines."""
    fail_fast: str = ""
    """The runner stopped at a failure, and left other tests unrun."""
    unloaded: str = ""
    """Some tests could not be imported or compiled. Others may have run."""
    broken: str = ""
    """The tool gave up early, so its counts leave out an unknown number of failures."""
    recounts: bool = False
    """It counts a test again for each subtest that fails, or for its teardown. Its names are unique."""
    suite: str = ""
    """A line that shows a name to be a suite's and not a test's: its group, or else the last name given."""
    other: str = ""
    """Further lines that its own class in `known_tools` follows."""
    hides: str = "TAP"
    """A runner whose lines are part of this one's output, and so no further tests."""


_PYTEST_COUNT = r"\d+ (?:subtests? )?(?:x?passed|x?failed|errors?|skipped|deselected|warnings?|rerun)"
_PYTEST_TIME = r" in [\d.]+(?:s| seconds)(?: \(.*\))?(?: =+)?$"
_PYTEST_ID = r"(\S+\.(?:py|rst|txt|md)(?:::[^\s\[]+(?:\[.*?\])?)?)"
_UNITTEST_ID = r"(\w+ \([\w.]+\))"
_NODE_NAME = r"(?!failing tests:|.* # (?i:skip|todo))(.*?)(?: \([\d.]+ms\))?$"
_CARGO_NAME = r"(?:test )?(\S+(?: - .*)?) (?:\.\.\.|---) "
_GO_BROKEN = r"FAIL \S+ \[(?:build|setup) failed\]|panic: (?:test timed out|.*\[recovered)"

TEST_RUNNERS = (
    Tool(
        "pytest",
        signs=(" passed", " failed", " error", " skipped", " deselected", " xfailed", "FAILED ", "no tests ran"),
        summary=rf"(?:=+ )?(?:{_PYTEST_COUNT}(?:, \d+ [a-z ]+)*|no tests ran){_PYTEST_TIME}",
        failure=rf"(?:FAILED|ERROR|SUBFAIL.*?) {_PYTEST_ID}(?: .*)?$",
        success=rf"(?:\[gw\d+\] (?:\[.*?\] )?)?PASSED {_PYTEST_ID}$|{_PYTEST_ID} (?:<- \S+ )?PASSED\b",
        present=rf"(?:=+ )?(?:no|[\d/]+) tests? collected.*{_PYTEST_TIME}",
        fail_fast=r"!+ (?:\S+ )?(?:stopping after \d+ failures|Interrupted: Test failed|KeyboardInterrupt|\S+\.Exit:)",
        unloaded=r"_+ ERROR collecting |ERROR [^\s:]+\.py(?: - |$)|ImportError while loading conftest ",
        broken=r"!+ Interrupted: \d+ errors? during collection",
        other=r"=+ (?:FAILURES|ERRORS|test session starts) =+$|_+ ERROR at teardown of |run-last-failure: ",
        recounts=True,
    ),
    Tool(
        "unittest",
        signs=("Ran ",),
        summary=r"Ran \d+ tests? in |(?:FAILED|OK) \([a-z ]+=\d+",
        failure=rf"(?:FAIL|ERROR): {_UNITTEST_ID}",
        success=rf"{_UNITTEST_ID} \.\.\. ok$",
        broken=r"ERROR: \S+ \(unittest\.loader\._FailedTest",
        recounts=True,
    ),
    Tool(
        "node:test",
        signs=("# tests ", "ℹ tests "),  # noqa: RUF001
        summary=r"[#ℹ] (?:pass|fail|cancelled|skipped|todo) \d+$",  # noqa: RUF001
        failure=rf" ?(?:not ok \d+(?: -)?+|✖) {_NODE_NAME}",
        success=rf" ?(?:ok \d+(?: -)?+|✔) {_NODE_NAME}",
        suite=r" ?▶ (.*)| type: 'suite'$",
        unloaded=r"(?:not ok \d+ -|✖) \S+\.[cm]?[jt]s(?: \([\d.]+ms\))?$",
    ),
    Tool(
        "jest",
        signs=("Tests: ",),
        summary=r"Tests: (?:\d+ \w+, )*\d+ total$",
        failure=r" ● (?!Console$|Test suite failed to run)(.*)",
        present=r"No tests found(?:, exiting with code| related to files changed)",
        fail_fast=r"Test Suites: .* \d+ of \d+ total$",
        unloaded=r" ● Test suite failed to run",
        broken=r"Tests: 0 total",
    ),
    Tool(
        "vitest",
        signs=("Test Files ",),
        summary=r" Tests (?:\d+ [a-z ]+(?:\| )?)+\(\d+\)$",
        failure=r" FAIL (.*)",
        broken=r" Tests no tests",
        success=r" ✓ (.+ > .+?)(?: \d+m?s)?$",
        present=r" Tests no tests|No test files found, exiting with code",
        unloaded=r"⎯+ Failed Suites",
    ),
    Tool(
        "mocha",
        signs=(" passing (",),
        summary=r" \d+ (?:passing \(\d+\w+\)|failing|pending)$",
        failure=r" \d+\) (.*[^:])$",
        success=r" [✔✓] (.*?)(?: \(\d+ms\))?$",
        unloaded=r" Exception during run: ",
    ),
    Tool(
        "cargo test",
        signs=("test result: ",),
        summary=r"test result: \w+\. \d+ passed; \d+ failed",
        failure=rf"{_CARGO_NAME}FAILED$",
        success=rf"{_CARGO_NAME}ok$",
        fail_fast=r"error: test failed, to rerun pass ",
        finished=r"error: \d+ targets? failed:",
        unloaded=r"error: could not compile ",
    ),
    Tool(
        "go test",
        signs=("--- FAIL: ", "--- PASS: ", " failed]", "panic: "),
        failure=r" ?--- FAIL: (\S+)",
        success=r" ?--- PASS: (\S+)",
        skip=r" ?--- SKIP: ",
        present=r"(?:ok|\?) \S+ .*\[no test(?: files|s to run)\]$|FAIL \S+ \[(?:build|setup) failed\]",
        package=r"(ok|FAIL) (\S+) (?:[\d.]+s|\(cached\))(?: coverage: .*)?$",
        finished=r"FAIL$",
        broken=_GO_BROKEN,
    ),
    Tool(
        "gotestsum",
        signs=("DONE ",),
        summary=r"DONE (\d+ tests?(?:, \d+ (?:skipped|failures?))*)(?:, \d+ errors?)? in [\dhm.]+s$",
        failure=r"=== FAIL: (\S+) ([^\s(]\S*) \(",
        fail_fast=r"=== FAIL: .* \(unknown\)$",
        unloaded=r"=== FAIL: \S+ \(",
        broken=rf"(?:bad output from test2json: )?{_GO_BROKEN}",
        other=r"DONE (\d+) runs, ",
        hides="go test",
    ),
    Tool(
        "maven",
        signs=("Tests run: ",),
        summary=r"(?:\[\w+\] )?Tests run: \d+, Failures: \d+(?:, \w+: \d+)*$",
        failure=r"(?:\[ERROR\] )?(?!Tests run)(\S+) (?:-- )?Time elapsed: .* <<< (?:FAILURE|ERROR)!",
        present=r"\[INFO\] (?:No tests to run|Tests are skipped)\.$",
        unloaded=r"\[ERROR\] COMPILATION ERROR",
    ),
    Tool(
        "ctest",
        signs=("% tests passed",),
        summary=r"\d+% tests passed, \d+ tests failed out of \d+",
        failure=r" \d+ - (\S+) \((?!Skipped|Disabled)",
        success=r" ?\d+/\d+ Test #\d+: (\S+) \.* Passed ",
        skip=r" \d+ - \S+ \(Skipped\)",
        present=r"No tests were found!!!",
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
        success=r"ok \d+\b(?!.*# (?i:skip|todo)) ?-? ?(.*)",
        skip=r"(?:not )?ok\b.*# (?i:skip|todo)",
        present=r"1\.\.\d+(?: #.*)?$",
        broken=r"Bail out!",
        hides="",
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


_PROGRAMS = {
    ("pytest",): "pytest",
    ("py.test",): "pytest",
    ("unittest",): "unittest",
    ("jest",): "jest",
    ("vitest",): "vitest",
    ("mocha",): "mocha",
    ("cargo", "test"): "cargo test",
    ("go", "test"): "go test",
    ("ctest",): "ctest",
    ("prove",): "prove",
}
_LAUNCHERS = r"""(?x)^(?:
      \w+=\S*\  | (?:env|exec|time|nice)\  | timeout\ \S+[ ]
    | (?:(?:uv|poetry|pdm|pipenv|hatch)\ run|npx|uvx|(?:pnpm|npm)\ exec)\ (?:--?[\w=-]*\ )*
    | (?:\S*/)?(?:python[\d.]*|coverage\ run)\ (?:-[WX]\ \S+\ |-\S+\ )*?-m[ ]
    )*(?:\S*/)?"""
# With one of these, a runner prints no report, or one in another form.
_OTHER_REPORT = r"-qq+|-R|-Q|--?json|--(?:test-)?reporters?(?:=.*)?|--no-run|--list\w*|--help|--version|no:terminal"


def runner_called(command: str) -> str | None:
    """The test runner that a shell line calls so plainly that it always prints its report."""
    lexer = shlex.shlex(command.strip().replace("\\\n", " ").replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = " ".join(re.sub(r"\s", "_", word) for word in lexer)
    except ValueError:  # an unclosed quote
        return None
    # Behind a condition the runner may rightly never start, and a group's output may be redirected as a whole.
    if re.search(r"(?:^| )(?:\|\||[({]|if|case|for|while|exit|exec \d? ?>)(?: |$)|`", words):
        return None
    for simple in re.split(" (?:&&|;) ", words.replace(" 2 >& 1", "")):
        program, *arguments = re.sub(_LAUNCHERS, "", simple).split() or [""]
        if any(re.fullmatch(rf"[|&>]+|{_OTHER_REPORT}", word) for word in arguments) or arguments.count("-q") > 1:
            continue
        if program == "node" and "--test" in arguments:
            return "node:test"
        if runner := _PROGRAMS.get((program,)) or _PROGRAMS.get((program, *arguments[:1])):
            return runner
    return None
