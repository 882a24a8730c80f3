"""The file system as a confined command sees it, toolchains included. What is not mounted is not there."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/sys", "/nix/store")))

_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
# What stands beside `bin` in an installation, or in a version manager's folder.
_PARTS = (
    *_PROGRAM_FOLDERS,
    *("lib", "lib64", "libexec", "include", "share", "ssl", "conf", "pkg", "Cellar", "opt"),
    *("pyvenv.cfg", "conda-meta", "release", "version", "versions", "installs", "plugins", "tools"),
)
# Where a program keeps its compilers and its packages, in the home folder.
_KEPT_AT_HOME = {
    "cargo": (".rustup", ".cargo/registry", ".cargo/git"),
    "go": ("go/pkg/mod",),
    "mvn": (".m2/repository",),
    "uv": (".local/share/uv/python",),
    "asdf": (".tool-versions",),
    "mise": (".config/mise",),
}
_SYSTEM_FOLDERS = (Path("/usr/bin"), Path("/usr/sbin"))
_MOST_LINKS = 10


@dataclass(frozen=True)
class Mount:
    path: Path
    source: Path | None
    """None for an empty folder."""
    writable: bool = False
    private: bool = False
    """It stands in for what the host has at `path`."""

    def source_of(self, path: Path) -> Path:
        assert self.source
        return self.source / path.relative_to(self.path)


class Mounts:
    """The deepest mount decides, so the order of the calls matters only where they say so."""

    def __init__(self) -> None:
        """It starts with the system's folders."""
        self._mounts: dict[tuple[str, ...], Mount] = {}
        for path in filter(os.path.exists, _SYSTEM):
            self._add(Mount(path, path))

    def at(self, path: Path) -> Mount | None:
        parts = path.parts
        while parts and parts not in self._mounts:
            parts = parts[:-1]
        return self._mounts.get(parts)

    def shows(self, path: Path) -> bool:
        """Whether the host's own file is seen there."""
        mount = self.at(path)
        return mount is not None and not mount.private

    def may_write(self, path: Path) -> bool:
        mount = self.at(path)
        return mount is not None and mount.writable and not mount.private

    def show(self, paths: Iterable[Path], *, writable: bool = False) -> None:
        """Call it for the writable ones first. A path inside one of those may be the agent's link to anywhere."""
        for path in sorted(paths):
            if self.may_write(path) or not os.path.exists(path):
                continue
            source = path.resolve()
            for place in (path, source):
                if not (self.may_write(place) or (self.shows(place) and (not writable or place != source))):
                    self._add(Mount(place, source, writable))

    def stand_in(self, path: Path, source: Path, *, writable: bool = True) -> None:
        self._add(Mount(path, source, writable, private=True))

    def hide(self, path: Path) -> None:
        self._add(Mount(path, None if os.path.isdir(path) else Path(os.devnull), private=True))

    def fix(self, paths: Iterable[Path]) -> None:
        """Make read-only those that are in a writable folder. Nothing can be mounted on a link."""
        for path in paths:
            if self.may_write(path) and (mount := self.at(path)):
                source = mount.source_of(path)
                if os.path.exists(source) and source.resolve() == source:
                    self._add(Mount(path, source))

    def arguments(self) -> list[str]:
        """For bubblewrap."""
        for mount in list(self._mounts.values()):
            self._secure_way_to(mount.path)
        words, empty = [], [Path("/")]
        for _, mount in sorted(self._mounts.items()):
            if (path := mount.path) in _SYSTEM and path.is_symlink():
                words += ["--symlink", str(path.readlink()), str(path)]
            elif mount.source:
                words += ["--bind" if mount.writable else "--ro-bind", str(mount.source), str(path)]
            else:
                words += ["--tmpfs", str(path)]
                empty.append(path)
        return words + [word for path in empty for word in ("--remount-ro", str(path))]

    def _add(self, mount: Mount) -> None:
        self._mounts[mount.path.parts] = mount

    def _secure_way_to(self, path: Path) -> None:
        """Keep the agent from moving a mount aside with its parent, or from steering the next one with a link."""
        above = self.at(path.parent)
        if not (above and above.writable):
            return
        step = above.path
        for name in path.parts[len(step.parts) :]:
            step /= name
            source = above.source_of(step)
            if above.private and source.is_symlink():
                source.unlink(missing_ok=True)
            elif not above.private and step != path:
                self._add(Mount(step, source, writable=True))


def kept_from_others(folder: Path) -> Iterator[Path]:
    """What we may read there and other users may not, such as /etc/shadow for root, or the daemon's own keys."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                continue
            if not entry.stat().st_mode & stat.S_IROTH:
                yield from [Path(entry)] if os.access(entry, os.R_OK) else []
            elif entry.is_dir():
                yield from kept_from_others(Path(entry))


def bound_sockets() -> set[Path]:
    """A Unix socket can be connected to even through a read-only mount."""
    table = os.fsdecode(Path("/proc/net/unix").read_bytes())
    names = set(re.findall(r"^(?:\S+ +){7}(/.*)$", table, re.MULTILINE))
    return {Path(name).resolve() for name in names if _is_socket(name)}


def _is_socket(name: str) -> bool:
    with suppress(OSError):
        return stat.S_ISSOCK(os.lstat(name).st_mode)
    return False


def toolchains(folders: Sequence[Path], home: Path) -> list[Path]:
    """What the programs in these folders need, without the projects and the logins that lie beside them.

    Links are followed, so none of the folders may be the agent's to change.
    """
    found: list[Path] = []
    for folder in folders:
        if folder.resolve() not in _SYSTEM_FOLDERS:
            found += [*_installation(folder, home), *_installation(folder.resolve(), home)]
            with suppress(OSError), os.scandir(folder) as entries:
                links = [Path(entry) for entry in entries if entry.is_symlink()]
                found += [path for link in links for target in _targets(link) for path in _needed_by(target, home)]
        for program, places in _KEPT_AT_HOME.items():
            found += [home / place for place in places if os.path.lexists(folder / program)]
    return [path for path in dict.fromkeys(found) if os.path.exists(path)]


def pythons_of(workspace: Path, home: Path) -> Iterator[Path]:
    """What the workspace's virtualenvs were made from. The agent can change their links, so only a Python counts."""
    for settings in workspace.glob("*/pyvenv.cfg"):
        for python in _targets(settings.parent / "bin/python"):
            if not python.is_relative_to(workspace) and any(python.parent.parent.glob("lib/python3*/os.py")):
                yield from (path for path in _installation(python.parent, home) if path.name in ("bin", "lib"))


def _targets(link: Path) -> Iterator[Path]:
    """Each step of a chain of links."""
    with suppress(OSError, RuntimeError):
        for _ in range(_MOST_LINKS):
            link = Path(os.path.normpath(link.parent.resolve() / link.readlink()))
            yield from dict.fromkeys([link, link.parent.resolve() / link.name])


def _needed_by(program: Path, home: Path) -> list[Path]:
    if "node_modules" in program.parts:
        return [Path(*program.parts[: program.parts.index("node_modules") + 1])]
    return _installation(program.parent, home) if program.parent.name in _PROGRAM_FOLDERS else [program]


def _installation(folder: Path, home: Path) -> list[Path]:
    prefix = folder.parent
    if prefix.name == "node_modules":
        return [prefix]
    if folder.name not in _PROGRAM_FOLDERS:
        return [folder]
    if prefix in (home, home / ".local", Path("/")):  # their `share` holds every program's data
        return [folder, prefix / "lib"]
    if os.path.isdir(prefix / "pkg/tool"):  # Go compiles its library from source
        return [prefix]
    return [prefix / part for part in _PARTS]
