"""Lists the files of a workspace that count, by today's ignore rules or by those of an earlier moment."""

import errno
import os
import re
import stat
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from supervisor.git.patterns import Globs, IgnoreRules
from supervisor.git.repository import TrackedFiles, read_rules, repository_excludes, user_excludes, with_folders
from supervisor.model.home import home

Version = tuple[int, ...]  # a file's mode, then what else any write to it changes
Files = dict[str, Version]  # by path within the workspace

RESTORE_DRAFT = ".supervisor-restoring"
# Running the tests writes these, so they are nobody's work, even once an agent has committed them.
NEVER_LISTED = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".eslintcache", ".DS_Store"}
) | {RESTORE_DRAFT}
_TOOL_FOLDERS = ("node_modules", ".venv", ".tox", ".nox", ".nyc_output")
_IGNORED_BY_DEFAULT = "".join(f"{name}/\n" for name in _TOOL_FOLDERS) + ".coverage\n*.pyc\n.*.sw[a-p]\n"
LEFT_BY_TOOLS = NEVER_LISTED | {*_TOOL_FOLDERS, ".coverage"}
# What a path gives once it has been removed, or something of another kind has taken its place.
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO)

_version = attrgetter("st_mode", "st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")
_Identity = TypeVar("_Identity")


class RuleBook(NamedTuple):
    """All that decided which files were seen, at one moment."""

    root: str
    """Where the workspace was. It may have moved since."""
    folders: dict[str, str]
    """The ignore patterns of each folder that had any. Like `root`, it is an absolute path with a last slash."""


class Listing(NamedTuple):
    files: Files
    rules: RuleBook
    folder_modes: dict[str, int]
    empty_folders: list[str]


class _Folder(NamedTuple):
    prefix: str  # within the workspace: empty, or with a last slash
    rules: IgnoreRules
    repository: str | None
    is_ignored: bool


class _Scan(NamedTuple):
    folder: _Folder
    root: str
    names: list[str]
    are_folders: list[bool]


class _Choice(NamedTuple):
    """Which of a folder's entries count. It is kept until the folder's names or rules change."""

    scan: _Scan
    forced: Container[str]
    files: dict[int, str]  # by their place among the names
    folders: list[_Folder]


class Lister:
    def __init__(self, workspace: Path, own_files: Sequence[Path]) -> None:
        self.root = os.path.realpath(workspace).rstrip("/") + "/"
        # An own file may be a link, and then both ends are ours.
        own = {Path(os.path.realpath(path)) for path in (*own_files, home())}
        own |= {Path(os.path.realpath(path.parent), path.name) for path in own_files}
        self._own = {str(path).removeprefix(self.root) for path in own}
        self._drafts = re.compile("|".join(re.escape(f"{path.parent}/.{path.name}.") + r"[^/]*\.tmp" for path in own))
        self._tracked = TrackedFiles(self.root)
        self._rules = lru_cache(maxsize=1024)(IgnoreRules)
        self._no_rules = IgnoreRules()
        self._choices: dict[str, _Choice] = {}

    @cached_property
    def repository(self) -> str | None:
        """The top of the git repository that the workspace is in."""
        tops = (str(folder).rstrip("/") + "/" for folder in (Path(self.root), *Path(self.root).parents))
        return next((top for top in tops if os.path.lexists(top + ".git")), None)

    def now(self) -> Listing:
        """What git would track, nested repositories included."""
        book = RuleBook(self.root, dict(self._outer_rules))

        def note_rules(folder: str, names: set[str] | None) -> None:
            # What cannot be read counts as ignored, so that nothing in it is later taken for new.
            if text := "*" if names is None else self._rules_on_disk(folder, names):
                book.folders[folder] = book.folders.get(folder, "") + text

        return self._walk(book, cache(lambda top: self._tracked.of(top) if top else ()), on_folder=note_rules)

    def by(self, book: RuleBook, *, also: Iterable[str] = (), only: Globs | None = None) -> Listing:
        """What the rules in `book` let through, and the paths in `also`, whatever today's ignore files say."""
        forced = with_folders(also)
        return self._walk(book, lambda _: forced, only)

    def _walk(
        self,
        book: RuleBook,
        forced_in: Callable[[str | None], Container[str]],
        only: Globs | None = None,
        on_folder: Callable[[str, set[str] | None], None] = lambda folder, names: None,
    ) -> Listing:
        rules = self._no_rules
        for above in sorted(folder for folder in book.folders if len(folder) < len(book.root)):
            rules = self._rules(above, book.folders[above], rules)
        listing = Listing({}, book, {}, [])
        pending = [_Folder("", rules, self.repository, is_ignored=False)]
        while pending:
            folder = pending.pop()
            place, place_in_book = self.root + folder.prefix, book.root + folder.prefix
            try:
                with _unless_replaced(), _scanned(place) as (mode, entries):
                    names = {entry.name for entry in entries}
                    on_folder(place, names)
                    if text := book.folders.get(place_in_book):
                        folder = folder._replace(rules=self._rules(place_in_book, text, folder.rules))
                    if ".git" in names:
                        folder = folder._replace(repository=place)
                    listing.folder_modes[folder.prefix[:-1]] = mode
                    if not entries:
                        listing.empty_folders.append(folder.prefix[:-1])
                    pending += self._add(listing, folder, entries, forced_in(folder.repository), only)
            except PermissionError:  # any other error must not pass for an empty folder
                on_folder(place, None)
        return listing

    def _add(
        self,
        listing: Listing,
        folder: _Folder,
        entries: list[os.DirEntry[str]],
        forced: Container[str],
        only: Globs | None,
    ) -> list[_Folder]:
        """Add one folder's files to the listing, and return the folders to go into."""
        names, kinds = [entry.name for entry in entries], [entry.is_dir(follow_symlinks=False) for entry in entries]
        scan, files = _Scan(folder, listing.rules.root, names, kinds), listing.files
        choices = self._choices if only is None else {}
        choice = choices.get(folder.prefix)
        if not (choice and choice.forced is forced and choice.scan == scan):
            choice = choices[folder.prefix] = self._choose(scan, forced, only)
        for index, path in choice.files.items():
            try:
                version = _version(entries[index].stat(follow_symlinks=False))
            except FileNotFoundError:
                continue
            if stat.S_ISREG(version[0]) or stat.S_ISLNK(version[0]):
                files[path] = version
        return choice.folders

    def _choose(self, scan: _Scan, forced: Container[str], only: Globs | None) -> _Choice:
        folder, root, names, kinds = scan
        choice = _Choice(scan, forced, {}, [])
        for index, (name, is_folder) in enumerate(zip(names, kinds, strict=True)):
            path = folder.prefix + name
            is_draft = name[0] == "." and self._drafts.fullmatch(self.root + path)
            if name in NEVER_LISTED or path in self._own or is_draft:
                continue
            if only is not None and not (only.may_cover_within(path) if is_folder else only.cover(path)):
                continue
            if is_folder or path not in forced:
                is_ignored = folder.is_ignored or folder.rules.ignores(root + path, is_folder)
                is_ignored = is_ignored and not (only and only.spell_out(path))
                if is_ignored and path not in forced:
                    continue
                if is_folder:
                    choice.folders.append(folder._replace(prefix=path + "/", is_ignored=is_ignored))
                    continue
            choice.files[index] = path
        return choice

    @staticmethod
    def _rules_on_disk(folder: str, names: set[str]) -> str:
        excludes = repository_excludes(folder) + "\n" if ".git" in names else ""
        return excludes + (read_rules(folder + ".gitignore") if ".gitignore" in names else "")

    @cached_property
    def _outer_rules(self) -> dict[str, str]:
        """Our defaults, the user's excludes, and the rules of a repository that the workspace is a part of."""
        top = self.repository or self.root
        general = _IGNORED_BY_DEFAULT + user_excludes(top) + "\n"
        book, rules, folder = {top: general}, self._no_rules, top
        for name in self.root[len(top) :].split("/")[:-1]:
            names = {".git", ".gitignore"} if folder == top else {".gitignore"}
            book[folder] = book.get(folder, "") + self._rules_on_disk(folder, names)
            rules = IgnoreRules(folder, book[folder], rules)
            folder += name + "/"
            if rules.ignores(folder[:-1], True):  # it is no part after all, as under a home folder that is kept in git
                return {self.root: general}
        return book


class IdentityCache(Generic[_Identity]):
    """Reads a file again only if it may have changed."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._versions: Files = {}
        self._identities: dict[str, _Identity] = {}

    def identify(self, files: Files, read: Callable[[str, os.stat_result], _Identity]) -> dict[str, _Identity]:
        """`read`'s answer for each file that is still there. It gets the absolute path."""
        now, versions, identities = time.time_ns(), self._versions.copy(), self._identities.copy()
        stale = [path for path, version in files.items() if versions.get(path) != version]
        for path in (*stale, *(identities.keys() - files.keys())):
            versions.pop(path, None)
            identities.pop(path, None)
        for path in stale:
            with _unless_replaced():
                status = os.lstat(self._root + path)
                identities[path] = read(self._root + path, status)
                if _has_settled(status.st_ctime_ns, now):
                    versions[path] = _version(status)
        self._versions, self._identities = versions, identities
        return identities


def printable(path: str) -> str:
    """A path as text that can be stored: bytes that are not UTF-8 become escapes."""
    return os.fsencode(path).decode(errors="backslashreplace")


def modified_at(version: Version) -> float:
    return version[2] / 1e9


def is_unwritten(status: os.stat_result, version: Version) -> bool:
    """Whether a file's content is as it was. Removing another link to it changes the rest of its version."""
    return _version(status)[2:] == version[2:]


def _has_settled(changed_ns: int, now_ns: int) -> bool:
    """A second write within one tick of the file system's clock leaves the times as they are."""
    tick_ns = 30_000_000 if changed_ns % 1_000_000_000 else 2_030_000_000
    return changed_ns + tick_ns < now_ns


@contextmanager
def _scanned(folder: str) -> Iterator[tuple[int, list[os.DirEntry[str]]]]:
    """Its mode and its entries. They are looked up from the open folder, which is quicker than by whole paths."""
    descriptor = os.open(Path(folder), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        with os.scandir(descriptor) as entries:
            yield os.fstat(descriptor).st_mode, list(entries)
    finally:
        os.close(descriptor)


@contextmanager
def _unless_replaced() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _REPLACED:
            raise
