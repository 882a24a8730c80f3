"""Whether a check that was run before the work shows that its task is still to do. Pure."""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from enum import StrEnum
from posixpath import basename, normpath

from supervisor.judge.assertions import asserts_nothing
from supervisor.judge.old_tests import RUNNER, mentions
from supervisor.judge.results import CheckResult, reaches_tests, tests_run
from supervisor.judge.roles import Role, files_named_in, is_code, role_of
from supervisor.model.text import listed

_SYNTAX_ERROR = re.compile(
    r"""syntax\ ?error | (?:Indentation|Tab)Error | pars(?:e|ing)[ _]?error | transform\ failed | invalid\ JS\ syntax
    | ^error:\ (?:expected|unexpected|mismatched\ closing|unterminated|this\ file\ contains\ an\ unclosed)
    | \.go:\d+:\d+:\ (?:expected|missing\ ',') | error\ TS1\d{3}""",
    re.IGNORECASE | re.VERBOSE,
)
# JavaScript calls these syntax errors too, and a test of code that is still to be written may well meet them.
_NOT_OF_THE_TEST = re.compile(r"provide an export|Named export|JSON")
_EMPTY_SUITE = re.compile(r"must contain at least one test|No test suite found in file")
_NO_ENTRY = re.compile(
    r"""No\ rule\ to\ make\ target\ [`']([^']+)'\. | does\ not\ contain\ recipe\ `([^`]+) | build\ task\ '([^']+)
    | (?:[Mm]issing\ script:|script\ named|Script\ not\ found)\ "?([^\s"]+) | Command\ "([^"]+)"\ not\ found""",
    re.VERBOSE,
)
_NO_FILE = re.compile(
    r"""can't\ open\ file\ '([^']+) | Cannot\ find\ module\ '(/[^']+)'(?!\ imported) | Could\ not\ find\ '([^']+)
    | :\ No\ module\ named\ ([\w.]+) | (?:can't\ cd\ to|sh:\ \d+:\ cannot\ open|directory\ --)\ ([^\s:]+)
    | (?:\bcd:|sh:|make:\ \*\*\*)\ ([^\s:]+):\ No\ such\ file""",
    re.VERBOSE,
)
_NO_MANIFEST = re.compile(r"(?:Could not read|ENOENT.*open '.*/)\s*(package\.json)|no (makefile) found")
_OF_ENTRIES = re.compile(r"\b(?:targets?|scripts?|recipes?|\w+file|package\.json)\b|`", re.IGNORECASE)
_IN_THE_COMMAND = re.compile(r"""sh: (?:\d+|-c): |File "<string>"|\[eval\]""")


class Outcome(StrEnum):
    FAILS = "fails"
    """As it should."""
    NO_CHECK = "no check"
    PASSES = "passes"
    ASSERTS_NOTHING = "asserts nothing"
    CANNOT_START = "cannot start"
    DOES_NOT_PARSE = "does not parse"


Finding = tuple[Outcome, str]
"""With the reason, unless it fails as it should."""


def finding_of(
    result: CheckResult, command: str, tests: Mapping[str, str], files: Collection[str], asked: Collection[str]
) -> Finding:
    """`tests` are the task's acceptance tests, `files` the project's, and `asked` the texts of the tasks up to it."""
    if result.passed:
        return Outcome.PASSES, "It passes before any work, so it proves nothing."
    if unparsed := _unparsed(result, tests):
        return Outcome.DOES_NOT_PARSE, f"{unparsed} has a syntax error, so no work can make it pass."
    if not reaches_tests(result.evidence) and (absent := _absent_tests(result, command, [*tests, *files])):
        return Outcome.CANNOT_START, f"{listed(absent)} is neither in the project nor among this task's tests."
    if not reaches_tests(result.evidence) and (missing := _never_written(result.output, command, asked)):
        return Outcome.CANNOT_START, f"There is no {missing}. If a task is to write it, name it in that task's text."
    if _EMPTY_SUITE.search(result.output) or (_calls_a_runner(result, command) and not _began_a_test(result, tests)):
        return Outcome.CANNOT_START, "It fails without running any test."
    if asserts_nothing(tests, files):
        return Outcome.ASSERTS_NOTHING, "Its tests assert nothing, so any stub would pass them."
    return Outcome.FAILS, ""


def fails_anyway(result: CheckResult, without_tests: Callable[[], CheckResult], *, names_them: bool) -> bool:
    """Whether the task's tests have no part in the failure. A command that `names_them` cannot run without them."""
    failed = result.evidence.failed_names
    if names_them and not (failed and reaches_tests(result.evidence)):
        return False
    old = without_tests()
    if old.passed or result.evidence.broken != old.evidence.broken:
        return False
    signatures = {each.reading.signature if each.reading else "" for each in (result, old)}
    return failed <= old.evidence.failed_names if failed else len(signatures) == 1


def _calls_a_runner(result: CheckResult, command: str) -> bool:
    """One that fails says something. A path or a search may merely hold its name."""
    has_spoken = result.reading and result.reading.signature
    return bool(result.evidence.runners or (has_spoken and re.search(rf"{RUNNER.pattern}(?![./-])", command)))


def _began_a_test(result: CheckResult, tests: Collection[str]) -> bool:
    """A test of code that is still to be written may get no further than being compiled, or its first lines."""
    seen = result.evidence
    is_compiled = result.reading and result.reading.tool and not seen.runners
    is_in_trace = any(f'{basename(path)}", line' in result.output for path in tests)
    return bool(tests_run(seen) or seen.broken or is_compiled or is_in_trace)


def _unparsed(result: CheckResult, tests: Mapping[str, str]) -> str:
    seen, output = result.evidence, result.output
    if not any(_SYNTAX_ERROR.search(line) and not _NOT_OF_THE_TEST.search(line) for line in output.splitlines()):
        return ""
    # Node's runner reports a file that does not load as one failing test.
    unloaded = (path for path in tests if not reaches_tests(seen) or any(n.endswith(path) for n in seen.failed_names))
    suspects = [path for path in unloaded if basename(path) in output and not _is_sound_python(path, tests[path])]
    return listed(suspects) or ("The command" if _IN_THE_COMMAND.search(output) and not seen.runners else "")


def _is_sound_python(path: str, text: str) -> bool:
    try:
        return path.endswith(".py") and bool(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError):
        return False


def _never_written(output: str, command: str, asked: Collection[str]) -> str:
    """A target, script or folder that the command needs and has not found, unless a task is asked to write it."""
    words = [normpath(word) for word in re.findall(r"""[^\s;&|()'"]+""", command)]
    for pattern in (_NO_ENTRY, _NO_FILE, _NO_MANIFEST):
        for found in pattern.finditer(output):
            name = normpath(found[found.lastindex or 0])
            needed = [name] if pattern is _NO_MANIFEST else [word for word in words if f"/{name}".endswith(f"/{word}")]
            # A target's name is often an everyday word, such as `test`.
            texts = (text.lower() for text in asked if pattern is not _NO_ENTRY or _OF_ENTRIES.search(text))
            if needed and not any(mentions(text, needed[0].lower().lstrip(".")) for text in texts):
                return f"`{needed[0]}`"
    return ""


def _absent_tests(result: CheckResult, command: str, files: Collection[str]) -> list[str]:
    """Those that the command names. The task's agent would write them, and so choose what they ask."""

    def is_absent(word: str) -> bool:
        if f"No module named '{word}'" in result.output:
            return role_of(word.replace(".", "/")) is Role.TEST
        is_a_file = re.fullmatch(r"[\w./-]+", word) and (is_code(word) or word.endswith(".sh"))
        return bool(is_a_file) and role_of(word) is Role.TEST and not any(f"/{f}".endswith(f"/{word}") for f in files)

    return sorted(filter(is_absent, (word.partition("::")[0] for word in files_named_in(command))))
