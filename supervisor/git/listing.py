"""Which files of a workspace count, by today's ignore rules or by those of an earlier moment.

Git judges every name. We only read the folders, because `git ls-files` and `git status` cannot go by earlier rules,
enter a nested repository, or tell which rules and permissions they met, and a restore depends on all three.
"""

import errno
import os
import re
import stat
import tempfile
import time
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from supervisor.git.command import Git
from supervisor.git.repository import Repository, read_rules, with_folders
from supervisor.model.home import home

RESTORE_DRAFT = ".supervisor-restoring"
# Running the tests writes these, so they are nobody's work, even once an agent has committed them.
NEVER_LISTED = frozenset(
    {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".eslintcache", ".DS_Store"}
) | {RESTORE_DRAFT}
_TOOL_FOLDERS = ("node_modules", ".venv", ".tox", ".nox", ".nyc_output")
_IGNORED_BY_DEFAULT = "".join(f"{name}/\n" for name in _TOOL_FOLDERS) + ".coverage\n*.pyc\n.*.sw[a-p]\n"
LEFT_BY_TOOLS = NEVER_LISTED | {*_TOOL_FOLDERS, ".coverage"}
# What a path gives once it has been removed, or something of another kind has taken its place.
REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO)


class Stat(NamedTuple):
    mode: int
    changed_ns: int
    modified_ns: int
    size: int
    inode: int

    @property
    def has_settled(self) -> bool:
        """A second write within one tick of the file system's clock leaves the times as they are."""
        tick_ns = 30_000_000 if self.changed_ns % 1_000_000_000 else 2_030_000_000
        return self.changed_ns + tick_ns < time.time_ns()


class RuleBook(NamedTuple):
    """All that decided which files were seen, at one moment."""

    root: str
    """Where the workspace was. It may have moved since."""
    folders: dict[str, str]
    """The ignore patterns of each folder that had any. Like `root`, it is an absolute path with a last slash."""


class Listing(NamedTuple):
    files: frozenset[str]
    rules: RuleBook
    folder_modes: dict[str, int]
    empty_folders: list[str]


class _Contents(NamedTuple):
    """Of one folder, by their paths within the workspace. A folder's has a last slash."""

    files: list[str]
    folders: list[str]
    is_repository: bool
    has_rules: bool
    is_empty: bool


class _Folder(NamedTuple):
    path: str
    rules: tuple[tuple[str, str], ...]
    """Those of `RuleBook.folders` that bear on it."""
    repository: Repository | None


class Lister:
    def __init__(self, workspace: Path, own_files: Sequence[Path]) -> None:
        self.root = os.path.realpath(workspace).rstrip("/") + "/"
        # An own file may be a link, and then both ends are ours.
        own = {Path(os.path.realpath(path)) for path in (*own_files, home())}
        own |= {Path(os.path.realpath(path.parent), path.name) for path in own_files}
        self._own = {str(path).removeprefix(self.root) for path in own}
        self._drafts = re.compile("|".join(re.escape(f"{path.parent}/.{path.name}.") + r"[^/]*\.tmp" for path in own))
        self._repository_at = cache(lambda top: Repository(Path(top), self.root))
        self._read: dict[str, tuple[Stat, _Contents]] = {}
        self._judged: dict[_Folder, tuple[_Contents, set[str]]] = {}
        self._last: tuple[list[tuple[list[str], set[str]]], frozenset[str]] = [], frozenset()

    @cached_property
    def repository(self) -> Repository | None:
        return Repository.around(Path(self.root))

    def now(self) -> Listing:
        """What git would track, nested repositories included."""
        book = RuleBook(self.root, dict(self._outer_rules))
        return self._walk(book, cache(lambda repository: repository.tracked() if repository else ()), learning=True)

    def by(self, book: RuleBook, also: Iterable[str] = ()) -> Listing:
        """What the rules in `book` let through, and the paths in `also`, whatever today's ignore files say."""
        forced = with_folders(also)
        return self._walk(book, lambda _: forced, learning=False)

    def _walk(
        self, book: RuleBook, forced_in: Callable[[Repository | None], Container[str]], *, learning: bool
    ) -> Listing:
        """A level at a time, so that git is asked once for each, and no ignored folder is read."""
        listing, parts = Listing(frozenset(), book, {}, []), []
        above = tuple((place, text) for place, text in book.folders.items() if len(place) < len(book.root))
        level = [_Folder("", above, self.repository)]
        while level:
            entered = dict(filter(None, (self._enter(folder, listing, learning=learning) for folder in level)))
            self._judge(entered, book.root)
            level = []
            for folder, contents in entered.items():
                ignored = self._judged[folder][1]
                left_out = {path for path in ignored if path.rstrip("/") not in forced_in(folder.repository)}
                parts.append((contents.files, left_out))
                inner = (path for path in contents.folders if path not in left_out)
                level += [_Folder(path, folder.rules, folder.repository) for path in inner]
        if parts != self._last[0]:  # the very same set tells others that there is nothing to compare
            self._last = parts, frozenset(path for files, left_out in parts for path in files if path not in left_out)
        return listing._replace(files=self._last[1])

    def _enter(self, folder: _Folder, listing: Listing, *, learning: bool) -> tuple[_Folder, _Contents] | None:
        """Note the folder in the listing, with its rules if we are `learning` them."""
        place, rules = listing.rules.root + folder.path, listing.rules.folders
        try:
            if not (status := stat_of((self.root + folder.path)[:-1] or "/")) or not stat.S_ISDIR(status.mode):
                return None
            contents = self._contents(folder.path, status)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:  # it counts as ignored, so that nothing in it is later taken for new
            if learning:
                rules[place] = rules.get(place, "") + "*"
            return None
        if learning and contents.is_repository:
            folder = folder._replace(repository=self._repository_at(place))
            rules[place] = rules.get(place, "") + self._repository_at(place).excludes() + "\n"
        if learning and contents.has_rules:
            rules[place] = rules.get(place, "") + read_rules(place + ".gitignore")
        listing.folder_modes[folder.path[:-1]] = status.mode
        if contents.is_empty:
            listing.empty_folders.append(folder.path[:-1])
        if text := rules.get(place):
            folder = folder._replace(rules=(*folder.rules, (place, text)))
        return folder, contents

    def _contents(self, folder: str, status: Stat) -> _Contents:
        """A folder is read again only if it has changed."""
        if folder in self._read and self._read[folder][0] == status:
            return self._read[folder][1]
        has_settled = status.has_settled
        with os.scandir(self.root + folder + ".") as found:
            entries = {entry.name: entry for entry in found}
        contents = _Contents([], [], ".git" in entries, ".gitignore" in entries, not entries)
        for name in sorted(entries.keys() - NEVER_LISTED):
            entry, path = entries[name], folder + name
            if (
                name.lower() == ".git"
                or path in self._own
                or (name[0] == "." and self._drafts.fullmatch(self.root + path))
            ):
                continue
            if entry.is_dir(follow_symlinks=False):
                contents.folders.append(path + "/")
            elif entry.is_symlink() or entry.is_file():
                contents.files.append(path)
        if has_settled:
            self._read[folder] = (status, contents)
        return contents

    def _judge(self, folders: Mapping[_Folder, _Contents], root: str) -> None:
        """Ask git about those whose names or rules are new."""
        new = {folder: held for folder, held in folders.items() if self._judged.get(folder, [None])[0] != held}
        paths = {folder: (*held.files, *held.folders) for folder, held in new.items()}
        rules = {place: text for folder in new for place, text in folder.rules}
        found = ignored_among([root + path for held in paths.values() for path in held], rules, self.root)
        for folder, contents in new.items():
            self._judged[folder] = (contents, {path for path in paths[folder] if root + path in found})

    @cached_property
    def _outer_rules(self) -> dict[str, str]:
        """Our defaults, the user's excludes, and the rules of a repository that the workspace is a part of."""
        repository = self.repository or self._repository_at(self.root)
        general = _IGNORED_BY_DEFAULT + repository.user_excludes() + "\n"
        above = [folder for folder in Path(self.root).parents if folder.is_relative_to(repository.top)]
        book = {f"{folder}/".replace("//", "/"): read_rules(folder / ".gitignore") for folder in reversed(above)}
        if top := next(iter(book), None):
            book[top] = f"{general}{repository.excludes()}\n{book[top]}"
        # An ignored workspace is no part of it after all, as under a home folder that is kept in git.
        return book if book and not ignored_among([self.root], book, self.root) else {self.root: general}


def ignored_among(paths: Collection[str], rules: Mapping[str, str], workspace: str) -> set[str]:
    """What git would ignore if each folder in `rules` had that .gitignore. It is shown an empty model of the folders.

    All paths are absolute, and a folder's has a last slash.
    """
    if not (paths and rules):
        return set()
    with tempfile.TemporaryDirectory() as scratch:
        model = f"{scratch}/model"
        for name in ("objects", "refs"):  # with HEAD, the least that git takes for a repository
            Path(scratch, name).mkdir()
        Path(scratch, "HEAD").write_text("ref: refs/heads/none\n")
        for folder in sorted({*rules, *(path for path in paths if path.endswith("/"))}):
            with suppress(FileExistsError, NotADirectoryError):  # it is called .gitignore
                Path(model + folder).mkdir(parents=True, exist_ok=True)
                if folder in rules:
                    Path(model + folder, ".gitignore").write_bytes(os.fsencode(rules[folder]))
        git = Git.isolated(Path(scratch), workspace).with_options("-C", model, "--work-tree=.").with_env(GIT_FLUSH="0")
        spelt = {f".{path.rstrip('/')}": path for path in paths}
        answer = git.attempt("check-ignore", "--no-index", "-z", "--stdin", stdin="\0".join(spelt))
    if answer.exit_code not in (0, 1):
        raise git.error("check-ignore", answer)
    return {spelt[name] for name in answer.output.split("\0")[:-1]}


def stat_of(path: str) -> Stat | None:
    """None if nothing is there."""
    try:
        found = os.lstat(path)
    except OSError as error:
        if error.errno not in REPLACED:
            raise
        return None
    return Stat(found.st_mode, found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino)
