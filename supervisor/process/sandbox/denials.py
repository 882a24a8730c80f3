"""What the sandbox refused, and the key of the goal that would allow it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from supervisor.process.sandbox.mounts import Mounts

_READ_ONLY = "Read-only file system|read-only file system|EROFS|resource busy"
_ABSENT = "[Nn]o such file|ENOENT|Directory nonexistent|: not found"
_COMPLAINT = re.compile(rf"{_READ_ONLY}|{_ABSENT}|[Cc]onnection refused|ECONNREFUSED|Failed to connect")
_PATH = re.compile(r"(?<![\w/.:~-])(?:\.\.)?/[\w.@+/-]*\w")
_PORT = re.compile(r"(?:localhost|127\.0\.0\.1)\W+(?:port[ =])?(\d{2,5})")
_AROUND = 300
_MOST_COMPLAINTS = 50


@dataclass(frozen=True)
class Denial:
    key: Literal["read", "write", "network"]
    what: str
    allowable: bool = True

    @property
    def action(self) -> str:
        return f"{'reach' if self.key == 'network' else self.key} {self.what}"

    @property
    def remedy(self) -> str:
        if self.key == "network":
            return "add it to `sandbox.network`, or to `sandbox.setup_network` if only the setup needs it"
        return f"add it to `sandbox.{self.key}`" if self.allowable else "no key allows it"


def of_path(path: Path, mounts: Mounts, state_folder: Path, *, writing: bool) -> Denial:
    above = next((mount for place in path.parents if (mount := mounts.at(place)) and mount.writable), None)
    guarded = mounts.may_write(path.parent) or (above is not None and ".git" in above.path.parts)
    return Denial("write" if writing else "read", str(path), not (guarded or path.is_relative_to(state_folder)))


def in_output(output: str, workspace: Path, mounts: Mounts, state_folder: Path) -> Iterator[Denial]:
    """The kernel reports a refused file or port only to the command, so its complaints are held against the host."""
    for complaint in islice(_COMPLAINT.finditer(output), _MOST_COMPLAINTS):
        before, after = output[max(0, complaint.start() - _AROUND) : complaint.start()], output[complaint.start() :]
        line = before.rpartition("\n")[2] + after[:_AROUND].partition("\n")[0]
        writing = bool(re.search(rf"{_READ_ONLY}|cannot (?:create|touch)", line))
        for name in _PATH.findall(line):
            path = Path(os.path.normpath(workspace / name))
            if _is_refused(path, mounts, writing=writing):
                yield of_path(path, mounts, state_folder, writing=writing)
        yield from (Denial("network", f"localhost:{port}") for port in _PORT.findall(line) if _is_served(int(port)))


def _is_refused(path: Path, mounts: Mounts, *, writing: bool) -> bool:
    mount = mounts.at(path)
    if path.parts[1:2] in (("proc",), ("dev",)) or mounts.may_write(path):
        return False
    if mount and mount.writable:  # a private folder, which lacks what the host has there
        wanted = path.parent if writing else path
        return mount.path in wanted.parents and os.path.exists(wanted) and not os.path.lexists(mount.source_of(wanted))
    if writing:
        return not (mounts.shows(path) and os.path.isfile(path) and os.access(path, os.X_OK))  # who complains
    return not mounts.shows(path) and os.path.exists(path)


def _is_served(port: int) -> bool:
    listening = re.compile(rf":{port:04X} 0+:0000 0A ")
    return any(listening.search(table.read_text()) for table in Path("/proc/net").glob("tcp*"))
