"""What says nothing about a failure: colours, a wrapper's labels, and all that changes between two runs of it."""

import re
from collections import defaultdict
from functools import lru_cache
from hashlib import blake2b

from supervisor.model.text import clip, plain
from supervisor.output.formats import CHECKERS, TEST_RUNNERS

MAX_CHARS = 500_000
MAX_LINE = 500
CACHED_LINES = 2_048
"""Most lines of one attempt are in the next too."""

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_UNIT = "(?:[nuµm]?s|secs?|seconds?|millis(?:econds?)?|mins?|minutes?)"

# Patterns are compiled at their first use, by re's own cache: most commands need few of them.
# These run on text of any length, so every repetition is bounded.
_CLOCKS = rf"""(?x)
      \b\d{{4}}[-/]\d\d[-/]\d\d(?:[T_]\d\d[-_:]\d\d[-_:]\d\d(?:[._,]\d{{1,9}})?(?:Z|[+-]\d\d:?\d\d)?)?
    | \b\d\d?:\d\d(?::\d\d(?:[.,]\d{{1,9}})?|\.\d{{1,9}})(?:\ ?[AP]M|Z)?
    | \b\d{{1,9}}(?:\.\d{{1,20}}\ ?{_UNIT}|\ ?[nuµm]s)\b
    | \b0x[0-9a-fA-F]{{5,16}}\b
"""
_NOISE = rf"""(?x)
    # temporary folders, and the names that mktemp and its kin make
      (?<![\w.])(?:/private)?(?:/var/folders/[^/ ]+/[^/ ]+/T|/var/tmp|/tmp|/dev/shm)/
        (?:pytest-of-[^/ ]+/pytest-\d+(?:/popen-gw\d+)? | te?mp[\w.-]+ | [\w.-]+(?=/) | [\w.-]*\d[\w-]*)
    | \\Temp\\[\w.-]+ | (?<=[/\\])\.?tmp[\w.-]{{6,}}
    # durations, with the brackets that some runners leave out when a test is quick; rates
    | \ ?[(\[]\d+(?:\.\d+)?(?:=\S+)?\ ?{_UNIT}[)\]]
    | (?<![\w.])(?:\d+h\ ?)?(?:\d+m\ ?)?\d+(?:[.,]\d+)?\ ?(?:{_UNIT}|wallclock\ secs.*|[A-Za-z]+/s)\b
    # dates and times
    | \b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),?\ )?(?:\d\d?[ /-]{_MONTH}[ /-]\d{{4}}:? | {_MONTH}\ \d\d?\b)
    | \b\d\d?/\d\d?/\d{{4}}\b | \b1\d{{9}}(?:\d{{3}}){{0,3}}(?:\.\d+)?\b | ^\[\ ?\d+\.\d+\] | \(previous\ run:.*?\)
    | {_CLOCKS.removeprefix("(?x)")}
    # addresses and ids
    | \b[0-9a-fA-F]{{8}}(?:-[0-9a-fA-F]{{4}}){{3}}-[0-9a-fA-F]{{12}}\b | (?<=\w@)[0-9a-f]{{5,8}}\b
    | (?<![^\W_])(?<!\d\.)(?:(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{{7,}}|[0-9a-f]{{12,}})\b
    | \b\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?::\d+|',\ \d+)?\b
    | \b(?i:(?:request|req|trace|span|correlation|session|run|job|build|txn?)[-_\ ]?id)["']?[=:\ ]+["']?[\w-]+
    | \b(?i:req|request|trace)(?:=|[-_](?=[a-zA-Z]*\d))[\w-]+
    | \b(?i:p?pid|tid|port|process|thread|goroutine|worker|[a-z_]*seed|fd
        | (?:duration|elapsed|latency|took|time)(?:_?m?s)?)
        ["']?[-=:\ \#]+(?>\d+(?:\.\d+)?)\b(?!\ ?{_UNIT}\b)
    | (?<=\w)\[\d+\](?=:) | (?<='\ )\(\d+\) | \(node:\d+\) | ==\d+== | \[gw\d+\]
    # a place in a file, or a port after a host's name
    | (?P<kept>\.[A-Za-z]\w*+|(?<![a-z])[A-Z][a-z]+file)(?:(?::\d+){{1,2}}\b|\ ?@\ ?\d+\b|\(\d+\)(?=[:\ ]|$))
    | (?<=[A-Za-z>\]:]):(?:\d+:\d+|\d{{4,5}}|\d+(?=:))\b
    | (?<=\w)(?:\(\d+,\ ?\d+\)|:\[\d+,\d+\]) | ^\ ?\d+:\d+\b | \b(?i:lines?|ln|col|column|position)[:.\ ]+\d+
    | \b[LPC]:\ ?\d+ | ^\ ?L?\d+\ (?=[|│]) | \#L\d+\b
    # how many warnings a test run gave, which depends on what was cached
    | ,\ \d+\ warnings?(?=\ in\ )
    # a position in a list, which follows the order
    | ^\ ?\d+\) | (?<=\bok\ )\d+ | \[\ ?\d+%\] | ^\ ?\d+/\d+\ Test\ \#\d+
"""
# In a line of a log, which starts with its time, more is known to be noise than in an assertion.
_LOG_LINE = r"""\S{0,20}(?:\ \S{1,12}){0,3}?\ ?\d\d:\d\d:\d\d|\{.*"(?:level|severity)":|.*\blevel="""
_LOG_NOISE = r"""(?x)
    # the process and the thread
      (?<!\S)\[[\w.-]*\d\] | \b\d+\#\d+:(?:\ \*\d+)? | \b\d+(?=\ ---\ |\ \S+:\d+\]|\ (?:ERROR|FATAL)\b)
    # ids and durations
    | \b(?i:request|job|connection|session)\ \#?[\w-]*\d[\w-]*
    | \b(?:id|ms|rid|conn|\w+(?:_id|Id|ID|_ms|Ms))"?[=:]\ ?"?[\w.-]+
"""
_RULE = re.compile(r"([-=_*~^.─━⎯!])\1{2,}")
# What turbo, pnpm, docker and the like put before each line of the commands that they run.
_PREFIX = re.compile(
    r"""(?x)
    (?: \#\d+\ \d+\.\d+                                       # docker build
      | \d{4}-\d\d-\d\dT[\d:.]+Z                              # a time
      | (?P<project>
          (?!\S*:\d+:)                                        # no place in a file
          [@\w][\w@/.:\#-]*(?:(?<!:)\ [a-z][\w:-]*)?:         # turbo, lerna and nx; pnpm
        | \[(?!INFO|WARN|ERROR|DEBUG|gw\d)[\w@/.:\ -]+\]:?    # concurrently, yarn
        | [a-z][\w.-]*\ +\|                                   # docker compose, foreman
        )
    )(?:\ |$)"""
)
_TASK = r"[@a-z][\w@/-]*[:#][a-z][a-z:-]*:|[\w@.-]+/[\w/-]+ [a-z][\w:-]*:"
_SUMMARY = "|".join(tool.summary for tool in (*TEST_RUNNERS, *CHECKERS) if tool.summary)


def lines_of(output: str) -> list[str]:
    """The lines as a terminal would show them.

    Each is cut to `MAX_LINE`, so that no pattern, however it backtracks, makes reading worse than linear.
    """
    return [shorten(line.rstrip()) for line in plain(clip(output, MAX_CHARS)).split("\n")]


def shorten(line: str) -> str:
    return line if len(line) <= MAX_LINE else f"{line[: MAX_LINE - 101]}…{line[-100:]}"


def squeeze(line: str) -> str:
    """`line` with single spaces. An indented line keeps one in front."""
    words = " ".join(line.split())
    return f" {words}" if words and line[0].isspace() else words


def split_prefix(line: str) -> tuple[str, str]:
    """The project that `line` may be labelled with, and the rest. `error: no file` has that shape too."""
    match = _PREFIX.match(line)
    return (" ".join((match["project"] or "").split()), line[match.end() :]) if match else ("", line)


def unwrap(lines: list[str]) -> list[tuple[str, str]]:
    """Each line's project, and the line as it would be with no wrapper."""
    split = [split_prefix(line) for line in lines]
    labelled: defaultdict[str, list[str]] = defaultdict(list)
    for line, (project, rest) in zip(lines, split, strict=True):
        if rest != line:
            labelled[project].append(rest)
    wrappers = {project for project, rests in labelled.items() if _is_wrapper(project, rests)}
    return [pair if pair[0] in wrappers else ("", line) for line, pair in zip(lines, split, strict=True)]


def _is_wrapper(project: str, lines: list[str]) -> bool:
    if any(re.match(_SUMMARY, squeeze(line)) for line in lines):
        return True
    # A tool's own label, such as `error:`, does not come before blank lines.
    return sum(map(bool, lines)) > 1 and bool(re.fullmatch(_TASK, project) or lines.count("") > 1)


@lru_cache(CACHED_LINES)
def denoise(line: str) -> str:
    """`line` without times, durations, addresses, ports, ids, temporary folders and line numbers."""
    line = squeeze(line)
    if is_logged(line):
        line = re.sub(_LOG_NOISE, "", line)
    return " ".join(_RULE.sub("", re.sub(_NOISE, r"\g<kept>", line)).split())


def is_logged(line: str) -> bool:
    return bool(re.match(_LOG_LINE, line))


def without_clocks(text: str) -> str:
    """`text` without timestamps, timings and addresses. It keeps ids and countdowns, which are news to a poller."""
    return re.sub(_CLOCKS, "", text)


def digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=6).hexdigest()
