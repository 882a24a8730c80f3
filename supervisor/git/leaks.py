"""The gate before a commit or a push: the lines that it would add, and that hold a secret or a private file."""

import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from supervisor.errors import SetupError
from supervisor.git.command import Git, GitError, printable, unquoted
from supervisor.git.trees import Content, Trees
from supervisor.model.text import listed
from supervisor.process.masking import MASK, Masker
from supervisor.process.secrets import SHORTEST, is_template

# No setting of the user's, and no attribute of the agent's, may change what the patch shows.
_PATCH = ("-p", "-U0", "--inter-hunk-context=0", "--text", "--no-renames", "--no-prefix", "--no-textconv")
_LOG = ("log", "--cc", "--root", "--no-ext-diff", "--no-color", "--no-relative", "--no-show-signature", "--no-notes")
_MESSAGE = "--format=commit %h%n%w(0,1,1)%B%n%an %ae%n%cn %ce"
_HUNK = re.compile(r"(@@+) [-\d, ]+\+(\d+)")
_LINES_AT_ONCE = 10_000
_MOST_NAMED = 100
# A private file is known by how it and its lines begin, so one of any size costs the same.
_FILE_START, _LINE_START, _MOST_PRIVATE_FILES = 20_000, 200, 1_000


class Leak(NamedTuple):
    path: str
    """From the repository's top. Empty for a commit's message, and the names that it bears."""
    line: int
    """0 for the file's name."""
    commit: str = ""
    copy_of: str = ""


@dataclass(frozen=True)
class HeldBy:
    """Which texts a commit's files hold. Git is asked only once something looks like a secret, and once for each."""

    git: Git
    commit: str | None
    _known: dict[str, bool] = field(default_factory=dict, repr=False)

    def __call__(self, texts: Collection[str]) -> set[str]:
        if self.commit and (new := [text for text in texts if text not in self._known]):
            lines, found = {line for text in new for line in text.splitlines() if line.strip()}, ""
            with suppress(GitError):
                asked = ("grep", "--text", "--no-color", "-hF", "-f-", self.commit, "--", ":/")
                found = self.git.attempt(*asked, stdin="\n".join(lines)).output
            self._known.update({text: all(line in found for line in text.splitlines()) for text in new})
        return {text for text in texts if self._known.get(text)}


@dataclass(frozen=True)
class Gate:
    """Each question costs one command. `git` is in the user's repository."""

    git: Git
    mask: Masker
    private: Sequence[Path] = ()
    """The user's files that `copy` brings. They may hold secrets that nothing marks as such, so no copy passes."""

    def in_tree(self, old: str, new: str) -> list[Leak]:
        return [] if old == new else self._read("diff-tree", "-r", *_PATCH, old, new)

    def with_masks(self) -> "Gate":
        return replace(self, mask=self.mask.with_its_mask())

    def in_commits(self, base: str, tip: str) -> list[Leak]:
        """With their messages. What a remote has already cannot be kept from it."""
        return [] if base == tip else self._read(*_LOG, *_PATCH, _MESSAGE, tip, "--not", base, "--remotes", "--")

    def not_yet_pushed(self, base: str, pushed: str) -> list[Leak]:
        """In a person's own commits, which a push takes along. Only known values count, since a shape may be a dummy.

        Once the branch has been `pushed`, a commit on it makes no secret public.
        """
        mask = replace(self.mask, by_shape=False, public=HeldBy(self.git, self.git.commit_of(pushed) or base))
        read = partial(replace(self, mask=mask)._read, *_LOG, *_PATCH, _MESSAGE, base, "--not", "--remotes", "--")
        if not read():
            return []
        self.git.ask("fetch", "--quiet", "--no-write-fetch-head", "--all")  # they may be others', and pushed long ago
        return read()

    def in_file(self, path: str, data: bytes) -> list[Leak]:
        return self._in_text(Leak(path, 1), _text(data))

    def masked(self, old: str, new: str) -> str:
        """The tree `new`, with a mask in place of each secret that it adds. For work that must be kept as it stands."""
        if not (paths := {leak.path for leak in self.in_tree(old, new)}):
            return new
        trees = Trees(self.git)
        files, data = trees.files(new, paths), trees.read_many(new, paths)
        entries = {self.mask(path): Content(files[path].mode, self._masked(path, data[path] or b"")) for path in files}
        return trees.with_entries(new, dict.fromkeys(files) | entries)

    def places(self, leaks: Sequence[Leak]) -> str:
        """In words, and never with the value."""
        places = []
        for path, line, commit, copy_of in leaks:
            place = "the message" if not path else f"{path}:{line}" if line else f"the name of {path}"
            place += copy_of and f" (a copy of the private {copy_of})"
            places.append(self.mask(printable(place)) + (commit and f" in commit {commit}"))
        return listed(places)

    def require_none(self, leaks: Sequence[Leak], remedy: str) -> None:
        if leaks:
            raise SetupError(f"There is a secret at {self.places(leaks)}. {remedy}")

    def _masked(self, path: str, data: bytes) -> bytes:
        masked = self.mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        for original in self._copied_in(path, _text(masked)):
            private = {line.strip() for line in original.read_bytes().split(b"\n")} - {b""}
            masked = b"\n".join(MASK.encode() if line.strip() in private else line for line in masked.split(b"\n"))
        return MASK.encode() if self.mask.spans(_text(masked)) else masked  # in another encoding

    def _read(self, *command: str) -> list[Leak]:
        with tempfile.TemporaryFile() as patch:
            self.git.raw(*command, into=patch)
            patch.seek(0)
            return [leak for first, text in _additions(map(_text, patch)) for leak in self._in_text(first, text)]

    def _in_text(self, first: Leak, text: str) -> list[Leak]:
        below = {text.count("\n", 0, start) for start, _ in self.mask.spans(text)[:_MOST_NAMED]}
        leaks = [first._replace(line=first.line + lines) for lines in sorted(below)]
        is_content = first.path and first.line
        if is_content and not leaks:
            return [first._replace(copy_of=original.name) for original in self._copied_in(first.path, text)]
        return leaks

    def _copied_in(self, path: str, text: str) -> list[Path]:
        """The private files of which `text` has half or more, by their lines that the project does not hold.

        A template such as `.env.example` is rightly made from one, so it is a copy only if it leaves nothing out.
        """
        lines, share = _lines(text) if self.private else set(), 1 if is_template(Path(path).name) else 0.5

        def has_enough_of(original: set[str]) -> bool:
            return _size(original & lines) >= max(share * _size(original), 2 * SHORTEST)

        suspects = {file: own for file, own in self._private_lines.items() if _size(own & lines) >= 2 * SHORTEST}
        return [file for file, own in suspects.items() if has_enough_of(own.difference(self.mask.public(own)))]

    @cached_property
    def _private_lines(self) -> dict[Path, set[str]]:
        found = {}
        for file in sorted(self.private, key=lambda file: len(file.parts))[:_MOST_PRIVATE_FILES]:
            with suppress(OSError):
                if file.is_file():
                    with file.open("rb") as opened:
                        found[file] = _lines(_text(opened.read(_FILE_START)))
        return found


def _lines(text: str) -> set[str]:
    return {line.strip()[:_LINE_START] for line in text.split("\n")} - {""}


def _size(lines: Iterable[str]) -> int:
    return sum(map(len, lines))


def _text(data: bytes) -> str:
    """As a child's output is read, so that UTF-16 hides nothing."""
    return data.replace(b"\0", b"").decode(errors="replace")


def _additions(patch: Iterable[str]) -> Iterator[tuple[Leak, str]]:
    """Each file's name, each commit's message and each run of added lines, with where it begins."""
    where, lines = Leak("", 1), list[str]()
    added: str | None = None
    for line in patch:
        if added and line.startswith(added):
            lines.append(line[len(added) :])
            if len(lines) < _LINES_AT_ONCE:
                continue
        if lines:
            yield where, "".join(lines)
            where, lines = where._replace(line=where.line + len(lines)), []
        if line.startswith("commit "):
            where, added = Leak("", 1, line.split()[1]), " "
        elif line.startswith("diff --"):
            kind, _, names = line.removeprefix("diff --").removesuffix("\n").partition(" ")
            path = unquoted(names[: len(names) // 2] if kind == "git" else names)
            where, added = Leak(path, 0, where.commit), None
            yield where, path
        elif hunk := _HUNK.match(line):  # a merge has a column for each parent
            where, added = where._replace(line=int(hunk[2])), "+" * (len(hunk[1]) - 1)
        elif added and line[: len(added)] != added and not line[: len(added)].strip(" +"):  # one parent's line
            where = where._replace(line=where.line + 1)
    if lines:
        yield where, "".join(lines)
