"""The file system as a confined command sees it. What is not mounted is not there."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/sys", "/nix/store")))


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
