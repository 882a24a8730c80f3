"""Which files the programs on a PATH need, without the projects and the logins that lie beside them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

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


def toolchains(folders: Sequence[Path], home: Path) -> list[Path]:
    """For the folders of a PATH. Links are followed, so none of them may be the agent's to change."""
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
