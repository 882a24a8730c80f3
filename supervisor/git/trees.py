"""Reading, comparing and making the trees of any git directory. Nothing here needs a folder of files."""

import hashlib
import os
import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple

from supervisor.errors import SupervisorError
from supervisor.git.command import Git, GitError, printable
from supervisor.git.repository import with_folders
from supervisor.model.text import one_line

FILE, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000
MAX_DIFF_CHARACTERS = 2_000_000

_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_FOUND = re.compile(rb"[0-9a-f]+ (\w+) (\d+)\n")
_DIFF = ("diff-tree", "-r", "--ignore-submodules=none")
_BLOBS_AT_ONCE = 100
_SHA1_DIGITS = 40
_NO_REF = b"refs/supervisor/none"
_CONTROLS = bytes([*range(1, 9), *range(14, 27), *range(28, 32)])


class CheckpointError(SupervisorError):
    """A tree, or the record of the protected files, cannot be written or read."""


class Entry(NamedTuple):
    mode: int
    id: str


class Content(NamedTuple):
    """An entry that git does not hold yet."""

    mode: int
    data: bytes


class EntryChange(NamedTuple):
    old: Entry | None
    new: Entry | None


@dataclass(frozen=True)
class FileChange:
    path: str
    renamed_from: str | None
    added: int | None
    removed: int | None
    """Lines. None for a binary file."""
    patch: str
    """From its `diff --git` line on, in whole lines."""
    cut: bool
    """Whether the patch goes on."""


class Trees:
    """A tree is given by its full id. Nothing is masked, and no filter is run: a file is as git stores it.

    Paths are literal, and relative to the folder `prefix`, with `../` for those outside it. Lists have them
    `printable`, `files` and `entries` have them as the file system does, and either spelling may be given.
    Only the text of a patch names files from the tree's top, so that it applies there.
    """

    def __init__(self, git: Git, prefix: str = "") -> None:
        self._git = git.with_options("--literal-pathspecs", "-c", "core.quotePath=false", "-c", "core.ignoreCase=false")
        self._prefix = posixpath.normpath(f"/{prefix}").strip("/")
        self._compared = lru_cache(maxsize=32)(self._compare)

    def files(self, tree: str, paths: Iterable[str] = ()) -> dict[str, Entry]:
        """All of them, or those at or under `paths`. A submodule counts as a file."""
        with self._explained("read", tree):
            lines = self._git.names("ls-tree", "-r", "--full-tree", tree, "--", *map(self._from_top, paths))
        listed = ((about.split(), path) for about, _, path in (line.partition("\t") for line in lines))
        return {self.relative(path): Entry(int(mode, 8), name) for (mode, _, name), path in listed}

    def paths(self, tree: str) -> list[str]:
        return in_order(self.files(tree))

    def entries(self, before: str, after: str) -> Mapping[str, EntryChange]:
        """Each file that was added, modified or deleted. Trees never change, so git is asked once."""
        return {} if before == after else self._compared(before, after)

    def changed(self, before: str, after: str) -> list[str]:
        return in_order(self.entries(before, after))

    def read(self, tree: str, path: str) -> bytes | None:
        """A file's content, or a link's target. None if there is neither."""
        return self.read_many(tree, [path])[path]

    def read_many(self, tree: str, paths: Iterable[str]) -> dict[str, bytes | None]:
        names = {path: f"{tree}:{self._from_top(path)}" for path in paths}
        # Such a name does not fit on a line, or may stand for other bytes.
        if odd := {path for path in names if "\\" in path or not path.isprintable()}:
            ids = {name: entry.id for path, entry in self.files(tree).items() for name in (printable(path), path)}
            names |= {path: ids.get(path, tree) for path in odd}
        with self._explained("read", tree):
            top, *contents = self._objects([f"{tree}^{{tree}}", *names.values()])
            if top is None:
                raise GitError("Its tree is not there.")
        files = (found[1] if found and found[0] == "blob" else None for found in contents)
        return dict(zip(names, files, strict=True))

    def blobs(self, ids: Sequence[str]) -> Iterator[bytes]:
        """The content that each id stands for, read a few at a time. Git itself would not notice a forged object."""
        for start in range(0, len(ids), _BLOBS_AT_ONCE):
            batch = ids[start : start + _BLOBS_AT_ONCE]
            for name, found in zip(batch, self._objects(batch), strict=True):
                digest = hashlib.sha1 if len(name) == _SHA1_DIGITS else hashlib.sha256
                if not found or digest(b"blob %d\0%s" % (len(found[1]), found[1])).hexdigest() != name:
                    raise GitError(f"The object {name} is missing or damaged.")
                yield found[1]

    def overlay(self, base: str, source: str, paths: Iterable[str]) -> str:
        """A new tree: `base`, with these files as they are in `source`."""
        chosen = set(paths)
        changes = self.entries(base, source).items()
        return self.with_entries(base, {path: new for path, (_, new) in changes if {path, printable(path)} & chosen})

    def joined(self, base: str, ours: str, theirs: str) -> str | None:
        """Both changes in one tree, or None if that takes a merge: they meet in a path, or one may hold a rename."""
        our, their = self.entries(base, ours), self.entries(base, theirs)
        if not all(new for _, new in (*our.values(), *their.values())) or _meet(our, their) or _meet(their, our):
            return None
        return self.with_entries(ours, {path: new for path, (_, new) in their.items()})

    def with_files(self, base: str, files: Mapping[str, bytes | None]) -> str:
        """A new tree: `base`, with these files written, or removed for None. An executable file stays so."""
        had = self.files(base, files) if files else {}
        modes = {path: EXECUTABLE for path, entry in had.items() if entry.mode == EXECUTABLE}
        written = {path: Content(modes.get(path, FILE), data) for path, data in files.items() if data is not None}
        return self.with_entries(base, dict.fromkeys(had.keys() & files.keys()) | written)

    def with_entries(self, base: str, entries: Mapping[str, Entry | Content | None]) -> str:
        """A new tree: `base`, with these entries set, or removed for None. What is in their way goes.

        `fast-import` needs no index, and reads only the folders that change. No ref is left on its commit.
        """
        if not entries:
            return base
        script = [b'commit %s\ncommitter <> 0 +0000\ndata 0\nM 040000 %s ""\n' % (_NO_REF, base.encode())]
        script += [b"D %s\n" % self._quoted(path) for path, entry in entries.items() if not entry]
        for path, entry in entries.items():
            if isinstance(entry, Entry):
                script.append(b"M %o %s %s\n" % (entry.mode, entry.id.encode(), self._quoted(path)))
            elif entry:
                script += [
                    b"M %o inline %s\ndata %d\n" % (entry.mode, self._quoted(path), len(entry.data)),
                    entry.data,
                    b"\n",
                ]
        script.append(b'ls ""\n\nreset %s\n\ndone\n' % _NO_REF)
        with self._explained("build on", base), self._writing() as git:
            return git.raw("fast-import", "--quiet", "--done", stdin=b"".join(script)).split()[2].decode()

    def diff(self, before: str, after: str, stat: bool = False) -> str:
        """The whole patch as text, which only names binary files; or with `stat` a line for each file."""
        if stat:
            return self._diff(before, after, "--stat=100").decode(errors="replace")
        return "".join(self.patches(before, after))

    def patches(self, before: str, after: str) -> list[str]:
        """One for each file. Its content alone makes it binary: no attribute or setting does, nor a stray NUL."""
        whole = self._diff(before, after, "--patch", "--text")
        return [_as_text(patch) for patch in re.split(rb"(?m)^(?=diff --git )", whole)[1:]]

    def write_patch(self, before: str, after: str, into: IO[bytes]) -> None:
        """The whole patch, byte for byte as `git apply` takes it. Git writes it, so `into` must have a descriptor."""
        into.flush()
        self._diff(before, after, "--patch", "--binary", into=into)

    def file_changes(self, before: str, after: str, patch_bytes: int) -> list[FileChange]:
        """Every file, with up to `patch_bytes` of its patch while they come to less than MAX_DIFF_CHARACTERS in all."""
        fields = iter(self._diff(before, after, "--numstat", "-z").decode(errors="backslashreplace").split("\0")[:-1])
        changes = []
        with tempfile.TemporaryFile() as whole:
            self._diff(before, after, "--patch", into=whole)
            whole.seek(0)
            for counts, (patch, cut) in zip(fields, _patches(whole, patch_bytes), strict=True):
                *lines, path = counts.split("\t", 2)
                old_path, path = (None, path) if path else (self.relative(next(fields)), next(fields))
                added, removed = (None if number == "-" else int(number) for number in lines)
                text = patch.decode(errors="replace")
                changes.append(FileChange(self.relative(path), old_path, added, removed, text, cut))
        return changes

    def renames(self, before: str, after: str) -> list[tuple[str, str]]:
        """Each old name with its new one."""
        listed = self._diff(before, after, "--name-status", "--diff-filter=R", "-z").decode(errors="backslashreplace")
        names = [self.relative(field) for field in listed.split("\0")[:-1]]
        return list(zip(names[1::3], names[2::3], strict=True))

    def _writing(self) -> AbstractContextManager[Git]:
        """The git with which new objects are written."""
        return nullcontext(self._git)

    def _compare(self, before: str, after: str) -> dict[str, EntryChange]:
        with self._explained("compare", before, after):
            fields = self._git.names(*_DIFF, "--no-renames", before, after)
        changes = {}
        for about, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old, new, _ = about.removeprefix(":").split()
            changes[self.relative(path)] = EntryChange(_entry(old_mode, old), _entry(new_mode, new))
        return changes

    def _diff(self, before: str, after: str, *form: str, into: IO[bytes] | None = None) -> bytes:
        with self._explained("compare", before, after):
            return self._git.raw(*_DIFF, "-M", *form, before, after, into=into)

    def _objects(self, names: Sequence[str]) -> Iterator[tuple[str, bytes] | None]:
        """The kind and the content of each."""
        answers = BytesIO(self._git.raw("cat-file", "--batch", stdin=os.fsencode("".join(f"{n}\n" for n in names))))
        for _ in names:
            found = _FOUND.fullmatch(answers.readline())
            yield (found[1].decode(), answers.read(int(found[2]) + 1)[:-1]) if found else None

    @contextmanager
    def _explained(self, action: str, *trees: str) -> Iterator[None]:
        if unknown := [tree for tree in trees if not _OBJECT_ID.fullmatch(tree)]:
            raise CheckpointError(f"There is no checkpoint {one_line(unknown[0], 64)}.")
        try:
            yield
        except GitError as error:
            if unknown := [tree for tree in trees if self._lacks(tree)]:
                raise CheckpointError(f"There is no checkpoint {unknown[0]}.") from error
            raise CheckpointError(f"Cannot {action} the checkpoint {' and '.join(trees)}: {error}") from error

    def _lacks(self, tree: str) -> bool:
        try:
            return self._git.ask("cat-file", "-e", f"{tree}^{{tree}}") is None
        except GitError:
            return False

    def _from_top(self, path: str) -> str:
        """One that leads out of the tree is in no tree, and neither is `.git`."""
        whole = posixpath.normpath(posixpath.join(self._prefix, path))
        return ".git" if whole.partition("/")[0] in ("", ".", "..") else whole

    def relative(self, path: str) -> str:
        """Of a path from the tree's top."""
        if not self._prefix or path.startswith(f"{self._prefix}/"):
            return path.removeprefix(f"{self._prefix}/")
        return posixpath.relpath(f"/{path}", f"/{self._prefix}")

    def _quoted(self, path: str) -> bytes:
        if ".git" in (whole := self._from_top(path)).lower().split("/"):
            raise CheckpointError(f"A tree cannot hold {one_line(printable(path))}. Give a path within the project.")
        return b'"%s"' % re.sub(rb'["\\\n]', lambda found: b"\\%03o" % ord(found[0]), os.fsencode(whole))


@contextmanager
def explained(action: str, directory: Path) -> Iterator[None]:
    """Turn trouble with the disk, or with what we keep in `directory`, into a CheckpointError."""
    try:
        yield
    except OSError as error:
        place = printable(os.fsdecode(error.filename or directory))
        raise CheckpointError(
            f"Cannot {action}: {error.strerror} ({place}). Check free space and permissions there, then try again."
        ) from error
    except GitError as error:
        raise CheckpointError(
            f"Cannot {action}: {error}\nCheck free space and permissions in {directory}. "
            "If its files are damaged, put them back from a backup, or start a new run."
        ) from error
    except (KeyError, ValueError) as error:
        raise CheckpointError(
            f"Cannot {action}: the files in {directory} are damaged. Put them back from a backup, or start a new run."
        ) from error


def in_order(paths: Iterable[str]) -> list[str]:
    return [printable(path) for path in sorted(paths)]


def _meet(paths: Iterable[str], others: Iterable[str]) -> bool:
    return not with_folders(paths).isdisjoint(others)


def _entry(mode: str, name: str) -> Entry | None:
    return Entry(int(mode, 8), name) if int(mode) else None


def _as_text(patch: bytes) -> str:
    """Text has next to no control characters, and in UTF-16 its NULs come singly."""
    head, mark, lines = patch.partition(b"\n--- ")
    if b"\0" in lines and (len(lines) - len(lines.translate(None, _CONTROLS)) + lines.count(b"\0\0")) * 100 > len(
        lines
    ):
        old, new = (name.removeprefix(b"+++ ").rstrip() for name in lines.split(b"\n", 2)[:2])
        mark, lines = b"\n", b"Binary files %s and %s differ\n" % (old, new)
    return (head + mark + lines.replace(b"\0", b"")).decode(errors="replace")


def _patches(lines: Iterable[bytes], limit: int) -> Iterator[tuple[bytearray, bool]]:
    header, patch, cut, room = b"", bytearray(), False, MAX_DIFF_CHARACTERS
    for line in lines:
        if line.startswith(b"diff --git ") and line != header:  # a file that became a link has its header twice
            if header:
                yield patch, cut
            header, patch, cut, room = line, bytearray(), False, room - len(patch)
        cut = cut or len(patch) + len(line) > min(limit, room)
        if not cut:
            patch += line
    if header:
        yield patch, cut
