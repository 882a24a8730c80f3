"""The PATH for programs that run outside the sandbox."""

import os
from pathlib import Path


def folders_of(path: str) -> list[Path]:
    """A relative entry is left out: it leads into whatever folder a command runs in."""
    return [Path(os.path.normpath(folder)) for folder in path.split(os.pathsep) if Path(folder).is_absolute()]


def path_outside(workspace: Path | str, path: str) -> str:
    """Without the folders in which an agent could leave a `git` or a `sh` of its own, such as an active .venv/bin."""
    tops = (workspace, os.path.realpath(workspace))

    def is_inside(folder: Path) -> bool:
        return any(place.is_relative_to(top) for place in (folder, Path(os.path.realpath(folder))) for top in tops)

    return os.pathsep.join(str(folder) for folder in folders_of(path) if not is_inside(folder)) or os.defpath
