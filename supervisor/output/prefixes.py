"""What turbo, pnpm, lerna, concurrently, docker and the like put before each line of the commands that they run."""

import re
from collections import defaultdict

from supervisor.output.formats import CHECKERS, TEST_RUNNERS
from supervisor.output.noise import squeeze

_PREFIX = re.compile(
    r"""(?x)
    (?: \#\d+\ \d+\.\d+                                       # docker build
      | \d{4}-\d\d-\d\dT[\d:.]+Z                              # a time
      | (?P<project>
          [@\w][\w@/.:\#-]*(?:(?<!:)\ [a-z][\w:-]*)?:         # turbo, lerna and nx; pnpm
        | \[(?!INFO|WARN|ERROR|DEBUG|gw\d)[\w@/.:\ -]+\]:?    # concurrently, yarn
        | [a-z][\w.-]*\ +\|                                   # docker compose, foreman
        )
    )(?:\ |$)"""
)
_TASK = r"[@a-z][\w@/-]*[:#][a-z][a-z:-]*:|[\w@.-]+/[\w/-]+ [a-z][\w:-]*:"
_SUMMARY = "|".join(tool.summary for tool in (*TEST_RUNNERS, *CHECKERS) if tool.summary)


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
