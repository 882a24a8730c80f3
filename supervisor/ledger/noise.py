"""What changes between two runs of the same failure, and says nothing about it."""

import re
from hashlib import blake2b

from supervisor.text import clip, plain

MAX_CHARS = 1_000_000
MAX_LINE = 500

_TIME_UNIT = r"(?:[nuµm]?s|secs?|seconds?|millis(?:econds?)?|mins?|minutes?)"
_NOISE = re.compile(
    rf"""
    # temporary folders, and the names that mktemp and its kin make
      (?<![\w.])(?:/private)?(?:/var/folders/[^/ ]+/[^/ ]+/T|/var/tmp|/tmp|/dev/shm)/
        (?:pytest-of-[^/ ]+/pytest-\d+(?:/popen-gw\d+)? | [\w.-]+(?=/) | [\w.-]*\d[\w-]*)
    | \\Temp\\[\w.-]+
    | (?<=[/\\])\.?te?mp[\w.-]{{6,}}
    # dates and times
    | \b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),?\ )?
        (?:\d\d?[ /-](?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[ /-]\d{{4}}
        | (?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\ \d\d?\b)
    | \b\d{{4}}[-/]\d\d[-/]\d\d(?:[T_]\d\d[-_:]\d\d[-_:]\d\d(?:[._,]\d+)?(?:Z|[+-]\d\d:?\d\d)?)?
    | \b\d\d?/\d\d?/\d{{4}}\b
    | \b\d\d?:\d\d(?::\d\d(?:[.,]\d+)?|\.\d+)(?:\ ?[AP]M|Z)?
    | \b1\d{{9}}(?:\d{{3}}){{0,3}}(?:\.\d+)?\b
    # durations, with the brackets that some runners leave out when a test is quick
    | \ ?[(\[]\d+(?:\.\d+)?\ ?{_TIME_UNIT}[)\]]
    | (?<![\w.])(?:\d+h\ ?)?(?:\d+m\ ?)?\d+(?:[.,]\d+)?\ ?{_TIME_UNIT}\b
    # addresses and ids
    | \b0x[0-9a-fA-F]{{5,}}\b | (?<=\w@)[0-9a-f]{{5,8}}\b
    | \b[0-9a-fA-F]{{8}}(?:-[0-9a-fA-F]{{4}}){{3}}-[0-9a-fA-F]{{12}}\b
    | (?<![^\W_])(?<!\d\.)(?:(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{{7,}}|[0-9a-f]{{16,}})\b
    | \b\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?::\d+|',\ \d+)?\b | (?:localhost|\]|::):\d{{2,5}}\b
    | \b(?i:(?:request|req|trace|span|correlation|session|run|job|build|txn?)[-_\ ]?id)["']?[=:\ ]+["']?[\w-]+
    | \b(?i:req|request|trace)(?:=|[-_](?=[a-zA-Z]*\d))[\w-]+
    | \b(?i:p?pid|tid|port|process|thread|goroutine|worker|seed|(?:duration|elapsed|latency|took|time)(?:_?m?s)?)
        ["']?[-=:\ \#]+\d+(?:\.\d+)?\b
    | (?<=\w)\[\d+\](?=:) | (?<='\ )\(\d+\) | \(node:\d+\) | ==\d+== | \[gw\d+\]
    # places in a file, and ports after a host's name
    | (?<=[A-Za-z>])(?::\d+){{1,2}}\b | (?<=\d\.[a-z])(?::\d+)+ | (?<=\w)(?:\(\d+,\ ?\d+\)|:\[\d+,\d+\]) | ^\ ?\d+:\d+\b
    | \b(?i:lines?|col|column)[:\ ]+\d+
    # a position in a list, which follows the order
    | ^\ ?\d+\) | (?<=\bok\ )\d+ | \[\ ?\d+%\]
    """,
    re.VERBOSE,
)
_RULE = re.compile(r"([-=_*~^─━⎯!])\1{2,}")


def lines_of(output: str) -> list[str]:
    """The lines as a terminal would show them.

    Each is cut to `MAX_LINE`, so that no pattern, however it backtracks, makes reading worse than linear.
    """
    return [_shorten(line.rstrip()) for line in plain(clip(output, MAX_CHARS)).split("\n")]


def _shorten(line: str) -> str:
    return line if len(line) <= MAX_LINE else f"{line[: MAX_LINE - 101]}…{line[-100:]}"


def squeeze(line: str) -> str:
    """`line` with single spaces. An indented line keeps one in front."""
    words = " ".join(line.split())
    return f" {words}" if words and line[0].isspace() else words


def denoise(line: str) -> str:
    """`line` without times, durations, addresses, ports, ids, temporary folders and line numbers."""
    return " ".join(_RULE.sub("", _NOISE.sub("", squeeze(line))).split())


def digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=6).hexdigest()
