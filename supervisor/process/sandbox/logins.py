"""A program's login, of which the sandbox has a copy beside the run's own transcripts."""

import re
from contextlib import suppress
from pathlib import Path

from supervisor.process.files import FileError, Files

_LARGEST = 1_000_000
_REFRESH_TOKEN = re.compile(rb'"refresh_?(?:token)?"\s*:\s*"([^"]+)"', re.IGNORECASE)


class Login:
    """Whichever side renews it, the other follows. Programs replace the file, which a mount of it would not survive."""

    def __init__(self, original: Path, copy: Path) -> None:
        self._original, self._copy = original.resolve(), copy
        self._agreed = b""

    def sync(self) -> None:
        with suppress(FileError):  # the next call tries again
            original, copy = _read(self._original), _read(self._copy)
            if original != self._agreed:
                if original:
                    Files(self._copy.parent).write(self._copy.name, original)
                    self._agreed = original
            elif original and copy != original and _is_renewal(original, copy):
                Files(self._original.parent).write(self._original.name, copy)
                self._agreed = copy

    def close(self) -> None:
        """No token stays in the run's folder."""
        self.sync()
        with suppress(OSError):
            self._copy.unlink()


def _is_renewal(old: bytes, new: bytes) -> bool:
    """A program that loses a race to renew its token forgets it, and must not log the user out with that."""
    before, after = set(_REFRESH_TOKEN.findall(old)), set(_REFRESH_TOKEN.findall(new))
    return bool(new) and not after < before


def _read(file: Path) -> bytes:
    """Never through a link out of its folder, which the agent could have made."""
    with suppress(FileError), Files(file.parent).open(file.name) as stream:
        return stream.read(_LARGEST)
    return b""
