"""Lists the files of a workspace that count, by today's ignore rules or by those of an earlier moment."""

import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from supervisor.home import home
from supervisor.workspace.patterns import Globs, IgnoreRules
from supervisor.workspace.repository import TrackedFiles, read_rules, repository_excludes, user_excludes, with_folders

Files = dict[str, os.stat_result]  # by path within the workspace
RuleBook = dict[str, str]  # the ignore patterns of each folder that has any, by its absolute path with a last slash

# Running the tests writes these, so they are nobody's work, even once an agent has committed them.
_NEVER_LISTED = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".eslintcache", ".DS_Store"}
)
_IGNORED_BY_DEFAULT = "node_modules/\n.venv/\n.tox/\n.nox/\n.nyc_output/\n.coverage\n*.pyc\n.*.sw[a-p]\n"

_Identity = TypeVar("_Identity")


class _Folder(NamedTuple):
    path: str  # absolute, with a last slash
    rules: IgnoreRules
    repository: str | None
    is_ignored: bool


class Lister:
    def __init__(self, workspace: Path, own_files: Sequence[Path]) -> None:
        self.root = os.path.realpath(workspace).rstrip("/") + "/"
        # An own file may be a link, and then both ends are ours.
        own = {Path(os.path.realpath(path)) for path in (*own_files, home())}
        own |= {Path(os.path.realpath(path.parent), path.name) for path in own_files}
        self._own = {str(path) for path in own}
        self._twins = re.compile("|".join(re.escape(f"{path.parent}/.{path.name}.") + r"[^/]*\.tmp" for path in own))
        self._tracked = TrackedFiles()
        self._rules = lru_cache(maxsize=1024)(IgnoreRules)
        self._no_rules = IgnoreRules()
        self._verdicts: dict[str, tuple[IgnoreRules, dict[str, bool]]] = {}

    def now(self) -> tuple[Files, RuleBook]:
        """What git would track, nested repositories included, and the rules that said so."""
        book = dict(self._outer_rules)

        def rules_of(folder: str, names: set[str]) -> str:
            if text := self._rules_on_disk(folder, names):
                book[folder] = book.get(folder, "") + text
            return book.get(folder, "")

        tracked = cache(self._tracked.of)
        return self._walk(book, rules_of, lambda path, top: top is not None and path in tracked(top)), book

    def by(self, book: RuleBook, *, also: Iterable[str] = (), only: Globs | None = None) -> Files:
        """What the rules in `book` let through, and the paths in `also`, whatever today's ignore files say."""
        forced = {self.root + path for path in with_folders(list(also))}
        return self._walk(book, lambda folder, _: book.get(folder, ""), lambda path, _: path in forced, only)

    def _walk(
        self,
        book: RuleBook,
        rules_of: Callable[[str, set[str]], str],
        is_forced: Callable[[str, str | None], bool],
        only: Globs | None = None,
    ) -> Files:
        rules = self._no_rules
        for above in sorted(folder for folder in book if len(folder) < len(self.root)):
            rules = self._rules(above, book[above], rules)
        files: Files = {}
        pending = [_Folder(self.root, rules, self._enclosing_repository, is_ignored=False)]
        while pending:
            folder, entries = self._enter(pending.pop(), rules_of)
            for entry, is_folder, is_ignored in self._judged(folder, entries):
                path = entry.path[len(self.root) :]
                if only is not None:
                    if not (only.may_cover_within(path) if is_folder else only.cover(path)):
                        continue
                    is_ignored = is_ignored and not only.spell_out(path)
                if is_ignored and not is_forced(entry.path, folder.repository):
                    continue
                if is_folder:
                    pending.append(folder._replace(path=entry.path + "/", is_ignored=is_ignored))
                elif status := _status(entry):
                    files[path] = status
        return files

    def _enter(
        self, folder: _Folder, rules_of: Callable[[str, set[str]], str]
    ) -> tuple[_Folder, list[os.DirEntry[str]]]:
        entries: list[os.DirEntry[str]] = []
        # Any other error must not pass for an empty folder.
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder.path) as scan:
            entries = list(scan)
        names = {entry.name for entry in entries}
        if text := rules_of(folder.path, names):
            folder = folder._replace(rules=self._rules(folder.path, text, folder.rules))
        return (folder._replace(repository=folder.path) if ".git" in names else folder), entries

    def _judged(
        self, folder: _Folder, entries: list[os.DirEntry[str]]
    ) -> Iterator[tuple[os.DirEntry[str], bool, bool]]:
        """Each entry that is neither ours nor a cache, with whether it is a folder and whether it is ignored."""
        # Matching costs more than listing, so a folder's verdicts stand for as long as its rules do.
        rules, verdicts = self._verdicts.get(folder.path, (None, {}))
        if rules is not folder.rules or len(verdicts) > 2 * len(entries):
            verdicts = {}
            self._verdicts[folder.path] = (folder.rules, verdicts)
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            path = entry.path + "/" if is_folder else entry.path
            if path not in verdicts:
                if entry.name in _NEVER_LISTED or entry.path in self._own or self._twins.fullmatch(path):
                    continue
                verdicts[path] = folder.rules.ignores(path)
            yield entry, is_folder, folder.is_ignored or verdicts[path]

    @staticmethod
    def _rules_on_disk(folder: str, names: set[str]) -> str:
        excludes = repository_excludes(folder) + "\n" if ".git" in names else ""
        return excludes + (read_rules(folder + ".gitignore") if ".gitignore" in names else "")

    @cached_property
    def _enclosing_repository(self) -> str | None:
        tops = (str(folder).rstrip("/") + "/" for folder in (Path(self.root), *Path(self.root).parents))
        return next((top for top in tops if os.path.lexists(top + ".git")), None)

    @cached_property
    def _outer_rules(self) -> RuleBook:
        """Our defaults, the user's excludes, and the rules of a repository that the workspace is a part of."""
        top = self._enclosing_repository or self.root
        general = _IGNORED_BY_DEFAULT + user_excludes(top) + "\n"
        book, rules, folder = {top: general}, self._no_rules, top
        for name in self.root[len(top) :].split("/")[:-1]:
            names = {".git", ".gitignore"} if folder == top else {".gitignore"}
            book[folder] = book.get(folder, "") + self._rules_on_disk(folder, names)
            rules = IgnoreRules(folder, book[folder], rules)
            folder += name + "/"
            if rules.ignores(folder):  # it is no part after all, as under a home folder that is kept in git
                return {self.root: general}
        return book


class IdentityCache(Generic[_Identity]):
    """Reads a file again only if it may have changed."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[tuple[int, ...], _Identity]] = {}

    def identify(self, files: Files, read: Callable[[str, os.stat_result], _Identity]) -> dict[str, _Identity]:
        """`read`'s answer for each file that is still there."""
        now, identities, known = time.time_ns(), {}, {}
        for path, status in files.items():
            version = (status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode)
            cached = self._known.get(path)
            if cached and cached[0] == version:
                identities[path], known[path] = cached[1], cached
                continue
            with suppress(FileNotFoundError):
                identities[path] = read(path, status)
                if _has_settled(status.st_ctime_ns, now):
                    known[path] = (version, identities[path])
        self._known = known
        return identities


def printable(path: str) -> str:
    """A path as text that can be stored: bytes that are not UTF-8 become escapes."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _has_settled(changed_ns: int, now_ns: int) -> bool:
    """A second write within one tick of the file system's clock leaves the times as they are."""
    tick_ns = 30_000_000 if changed_ns % 1_000_000_000 else 2_030_000_000
    return changed_ns + tick_ns < now_ns


def _status(entry: os.DirEntry[str]) -> os.stat_result | None:
    """None for a socket, a pipe or a device, and for a file that is gone or out of reach."""
    try:
        status = entry.stat(follow_symlinks=False)
    except (FileNotFoundError, PermissionError):
        return None
    return status if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) else None
