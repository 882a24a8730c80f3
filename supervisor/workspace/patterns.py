"""The patterns of .gitignore, and the `protect` globs, which are spelt the same way."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

_TOKEN = re.compile(r"\\.|\*+|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|.", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w+):\]|(\\.|.)(?:-(\\.|.))?", re.DOTALL)
_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_NOTHING = "(?!)"
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


@dataclass(frozen=True)
class _Pattern:
    negated: bool
    anchored: bool  # otherwise it matches a name at any depth
    folders_only: bool
    segments: tuple[str, ...]

    @classmethod
    def parse(cls, line: str) -> Self:
        body = line.removeprefix("!").removesuffix("/")
        return cls(line.startswith("!"), "/" in body, line.endswith("/"), tuple(body.removeprefix("/").split("/")))

    @property
    def regex(self) -> str:
        *folders, last = self.segments
        start = "" if self.anchored else "(?:.*/)?"
        middle = "".join("(?:.*/)?" if _is_any_depth(folder) else _name_regex(folder) + "/" for folder in folders)
        return start + middle + (".*[^/]" if _is_any_depth(last) else "(?=[^/])" + _name_regex(last))


class IgnoreRules:
    """One folder's ignore patterns, on top of those of the folders above it."""

    def __init__(self, folder: str = "", text: str = "", above: Self | None = None) -> None:
        self._folder = folder
        self._above = above
        # The last pattern that matches decides, and a regex takes the first alternative.
        self._patterns = [_Pattern.parse(line) for line in reversed(_pattern_lines(text))]
        choices = (f"{pattern.regex}{'/' if pattern.folders_only else '/?'}()" for pattern in self._patterns)
        self._regex = re.compile("|".join(choices) or _NOTHING, re.DOTALL)

    def ignores(self, path: str) -> bool:
        """Paths are absolute, and a folder's ends with a slash. Whether a parent is ignored is not asked."""
        match = self._regex.fullmatch(path[len(self._folder) :])
        if match and match.lastindex:
            return not self._patterns[match.lastindex - 1].negated
        return self._above is not None and self._above.ignores(path)


class Globs:
    """`protect` globs. Each covers what it matches and all beneath it. Paths are relative to the workspace."""

    def __init__(self, globs: Iterable[str], workspace: str = "") -> None:
        lines = [line for glob in globs for line in _alternatives(glob.strip())]
        patterns = [_Pattern.parse(_as_ignore_line(line, workspace)) for line in lines]
        self._tests = [(_covering(pattern), not pattern.negated) for pattern in reversed(patterns)]
        wanted = [pattern for pattern in patterns if not pattern.negated]
        self._anywhere = not all(pattern.anchored for pattern in wanted)
        self._stems = tuple(map(_stem, wanted))

    def __bool__(self) -> bool:
        return bool(self._stems)

    def cover(self, path: str) -> bool:
        for regex, verdict in self._tests:
            if regex.fullmatch(path):
                return verdict
        return False

    def may_cover_within(self, folder: str) -> bool:
        return self._anywhere or f"{folder}/".startswith(self._stems) or self.spell_out(folder)

    def spell_out(self, path: str) -> bool:
        """Whether a glob names `path` with no wildcard, as `.env` and `data/**` name `.env` and `data`."""
        return any(stem.startswith(f"{path}/") for stem in self._stems)


def _pattern_lines(text: str) -> list[str]:
    lines = (_without_trailing_spaces(line.removesuffix("\r")) for line in text.split("\n"))
    return [line for line in lines if line and not line.startswith("#")]


def _without_trailing_spaces(line: str) -> str:
    bare = line.rstrip(" ")
    is_escaped = (len(bare) - len(bare.rstrip("\\"))) % 2
    return line[: len(bare) + is_escaped]


def _is_any_depth(segment: str) -> bool:
    return len(segment) > 1 and not segment.strip("*")


def _name_regex(segment: str) -> str:
    runs = [""]  # what lies between the stars
    for token in _TOKEN.findall(segment):
        if token.startswith("*"):
            runs.append("")
        elif token.startswith("["):
            runs[-1] += _set_regex(token[1:-1]) if len(token) > 1 else _NOTHING
        else:
            runs[-1] += {"?": "[^/]", "\\": _NOTHING}.get(token, re.escape(token[-1]))
    if len(runs) == 1:
        return runs[0]
    # Atomic groups, or a pattern such as *a*a*a*a*b would take ages to fail.
    return runs[0] + "".join(f"(?>[^/]*?{run})" for run in runs[1:-1]) + "[^/]*" + runs[-1]


def _set_regex(body: str) -> str:
    negated = body.startswith(("!", "^"))
    members = ""
    for name, first, last in _MEMBER.findall(body[negated:]):
        if name and name not in _CLASSES:
            return _NOTHING
        low, high = first[-1:], max(first[-1:], last[-1:])
        members += _CLASSES[name] if name else f"{re.escape(low)}-{re.escape(high)}"
    return f"(?!/)[{'^' * negated}{members}]"


def _alternatives(glob: str) -> list[str]:
    """Expand braces, as in *.{js,ts}."""
    if not (braces := _BRACES.search(glob)):
        return [glob]
    before, after = glob[: braces.start()], glob[braces.end() :]
    return [line for choice in braces[1].split(",") for line in _alternatives(before + choice + after)]


def _as_ignore_line(glob: str, workspace: str) -> str:
    """Accept the ways to write a path that .gitignore doesn't: `.`, `./tests`, and in full."""
    sign, body = ("!", glob[1:]) if glob.startswith("!") else ("", glob)
    if workspace and f"{body}/".startswith(f"{workspace}/"):
        body = "." + body[len(workspace) :]
    body = re.sub(r"^\.(/|$)|//+", "/", body)
    if body.endswith("/**"):  # also covers a file or a link that takes the folder's place
        body = "/" + body.removesuffix("/**").removeprefix("/")
    return sign + ("**" if body == "/" else body)


def _covering(pattern: _Pattern) -> re.Pattern[str]:
    regex = pattern.regex + ("/.*" if pattern.folders_only else "(?:/.*)?")
    # People write app/[id]/page.tsx as it is on disk.
    as_written = re.escape("/".join(pattern.segments)) + "(?:/.*)?"
    return re.compile(f"{regex}|{as_written}", re.DOTALL)


def _stem(pattern: _Pattern) -> str:
    """The segments before the first wildcard, each followed by a slash."""
    literal = takewhile(lambda segment: not re.search(r"[*?\[\\]", segment), pattern.segments)
    return "".join(f"{segment}/" for segment in literal)
