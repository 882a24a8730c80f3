"""What a confined command may use, and what the executor asks of a sandbox."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from pathlib import Path

from supervisor.process.files import Files

CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_ALWAYS_PASSED = (
    *("PATH", "PWD", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "LC_*", "CI", "NO_COLOR"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "JAVA_HOME", "GOROOT", "GOPATH"),
    *("CARGO_HOME", "RUSTUP_HOME", "GIT_AUTHOR_*", "GIT_COMMITTER_*"),
    *CERTIFICATE_VARIABLES,
)


@dataclass(frozen=True, kw_only=True)
class Access:
    """What is granted beyond the workspace, the system and the toolchains."""

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    fixed: tuple[Path, ...] = ()
    """Read-only though inside a writable folder, because something outside the sandbox obeys them."""
    private: tuple[Path, ...] = ()
    """Folders in place of which the run has its own, unless `write` has them. What `read` names in one is shown."""
    logins: tuple[Path, ...] = ()
    """Files of a private folder that are kept the same as the user's, since a renewal voids the old token."""
    copied: tuple[tuple[Path, bytes], ...] = field(default=(), repr=False)
    """Files that a program must be able to change, each with what it holds at first. Its changes stay with the run."""
    hosts: tuple[str, ...] = ()
    """Names, `*.domain`, `localhost:PORT`, or `*` for this machine's own network."""
    variables: tuple[str, ...] = ()
    """Names, with `*` for any letters."""
    withheld: tuple[str, ...] = field(default=(), repr=False)
    """Values that no variable may carry in."""

    def __or__(self, other: "Access") -> "Access":
        return Access(**{f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self)})

    @property
    def shares_network(self) -> bool:
        return "*" in self.hosts

    def lists(self, variable: str) -> bool:
        return any(fnmatchcase(variable, pattern) for pattern in self.variables)

    def passed(self, env: Mapping[str, str]) -> dict[str, str]:
        granted = self | Access(variables=_ALWAYS_PASSED)
        return {
            name: value for name, value in env.items() if granted.lists(name) and value.strip() not in self.withheld
        }


@dataclass(frozen=True)
class Confined:
    """A command as it is started outside, in order to run inside."""

    argv: Sequence[str]
    env: dict[str, str]

    def poll(self) -> None:
        """Called several times a second while it runs."""

    def exited(self, output: str) -> None:
        """Raises `SetupError` if it was the sandbox that failed, and not the command."""


class Sandbox(ABC):
    """One for each run. `env` is all of a command's environment, of which it passes on what `access` allows."""

    @abstractmethod
    def confine(self, argv: Sequence[str], env: Mapping[str, str], access: Access) -> AbstractContextManager[Confined]:
        """Raises `SetupError` if the sandbox cannot start."""

    @abstractmethod
    def files(self, cwd: Path, access: Access) -> Files: ...

    def writable(self, access: Access) -> list[Path]:
        """The folders to name to an agent that has a sandbox of its own inside this one."""
        return []

    def source_of(self, path: Path, access: Access) -> Path:
        """Where we find what a command sees at `path`."""
        return path
