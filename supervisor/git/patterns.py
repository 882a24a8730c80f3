"""The patterns of .gitignore, and the `protect` globs, which are spelt the same way."""

import io
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import takewhile
from typing import Self

from dulwich.ignore import Pattern, read_ignore_patterns
from dulwich.wildmatch import MalformedPattern

from supervisor.git.repository import with_folders

_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
# dulwich matches by backtracking, and would take years over *a*a*a*a*a*a*a*a*b.
_TOO_MANY_STARS = re.compile(rb"\*(?:[^*/]+\*+){4}")


class IgnoreRules:
    """One folder's ignore patterns, on top of those of the folders above it."""

    def __init__(self, folder: str = "", text: str = "", above: Self | None = None) -> None:
        self._folder = folder
        self._above = above
        self._patterns = _compiled(read_ignore_patterns(io.BytesIO(os.fsencode(text))))[::-1]  # the last one decides
        self.ignores = cache(self._ignores)  # matching costs more than listing

    def _ignores(self, path: str, is_folder: bool) -> bool:
        """Paths are absolute. Whether a parent is ignored is not asked."""
        name = os.fsencode(path[len(self._folder) :])
        for pattern in self._patterns:
            if pattern.matches(name, is_folder):
                return pattern.is_exclude
        return self._above is not None and self._above._ignores(path, is_folder)


class Globs:
    """`protect` globs. Each covers what it matches and all beneath it. Paths are relative to the workspace."""

    def __init__(self, globs: Iterable[str], workspace: str = "") -> None:
        lines = [_as_ignore_line(line, workspace) for glob in globs for line in _alternatives(glob.strip())]
        # People write app/[id]/page.tsx as it is on disk, so each line also stands for itself.
        spellings = (os.fsencode(spelling) for line in lines for spelling in (line, _as_written(line)))
        self._patterns = _compiled(spellings)[::-1]
        wanted = [line.removesuffix("/") for line in lines if not line.startswith("!")]
        self._anywhere = not all("/" in line for line in wanted)
        self._stems = tuple(map(_stem, wanted))
        self.cover = cache(self._cover)

    def __bool__(self) -> bool:
        return bool(self._stems)

    def may_cover_within(self, folder: str) -> bool:
        return self._anywhere or f"{folder}/".startswith(self._stems) or self.spell_out(folder)

    def spell_out(self, path: str) -> bool:
        """Whether a glob names `path` with no wildcard, as `.env` and `data/**` name `.env` and `data`."""
        return any(stem.startswith(f"{path}/") for stem in self._stems)

    def _cover(self, path: str) -> bool:
        names = [(os.fsencode(name), name != path) for name in with_folders([path])]
        matching = (pattern for pattern in self._patterns if any(pattern.matches(*name) for name in names))
        return next((pattern.is_exclude for pattern in matching), False)


def _compiled(lines: Iterable[bytes]) -> list[Pattern]:
    """As in git, a malformed pattern matches nothing."""
    patterns = []
    for line in lines:
        with suppress(MalformedPattern):
            if not _TOO_MANY_STARS.search(line):
                patterns.append(Pattern(line))
    return patterns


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


def _as_written(line: str) -> str:
    return re.sub(r"[\[\\]", r"\\\g<0>", line)


def _stem(line: str) -> str:
    """The segments before the first wildcard, each followed by a slash."""
    literal = takewhile(lambda segment: not re.search(r"[*?\[\\]", segment), line.removeprefix("/").split("/"))
    return "".join(f"{segment}/" for segment in literal)
