"""What turbo, pnpm, lerna, concurrently, docker and the like put before each line of the commands that they run."""

import re

_PREFIX = re.compile(
    r"""(?x)
    (?: \#\d+\ \d+\.\d+                                       # docker build
      | \d{4}-\d\d-\d\dT[\d:.]+Z                              # a time
      | (?P<project>
          [@\w][\w@/.:\#-]*(?:\ [a-z][\w:-]*)?:               # turbo, lerna and nx; pnpm
        | \[[\w@/.:\ -]+\]:?                                  # concurrently, yarn
        | [\w.-]+\ +\|                                        # docker compose, foreman
        )
    )(?:\ |$)"""
)


def split_prefix(line: str) -> tuple[str, str]:
    """The project that `line` may be labelled with, and the rest. `error: no file` has that shape too."""
    match = _PREFIX.match(line)
    return (" ".join((match["project"] or "").split()), line[match.end() :]) if match else ("", line)
