"""The sandbox on Linux: each command gets namespaces of its own, with only what it may use mounted in them."""

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from shlex import quote

from supervisor.errors import SetupError
from supervisor.model.text import one_line
from supervisor.process.confinement import CERTIFICATE_VARIABLES, Access, Confined, Sandbox
from supervisor.process.files import Files
from supervisor.process.programs import folders_of, path_outside
from supervisor.process.sandbox import denials
from supervisor.process.sandbox.denials import Denial
from supervisor.process.sandbox.git import GitStandIn
from supervisor.process.sandbox.logins import Login
from supervisor.process.sandbox.mounts import Mounts, bound_sockets, kept_from_others, pythons_of, toolchains
from supervisor.process.sandbox.network import PROXY_VARIABLES, REFUSAL, SOCKETS, Network, open_network

_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--die-with-parent", "--new-session", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"),
)
# Root may change the kernel's settings with no capability at all. It needs this one to start Codex's own sandbox.
_FOR_ROOT = ("--ro-bind", "/proc/sys", "/proc/sys", "--cap-add", "CAP_SETFCAP")
_TMP = Path("/tmp")
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/usr/sbin"
_INSTALL = "Install bubblewrap, socat and tinyproxy, as with: apt install bubblewrap socat tinyproxy-bin"
UNIT_OBSTACLES = ("RestrictNamespaces", "ProtectKernelTunables", "ProtectKernelLogs", "ProtectHostname")
"""Settings of systemd. The first forbids namespaces. The others cover parts of /proc, which then cannot be mounted."""
_NO_NAMESPACES = (
    "This system may forbid user namespaces. On Ubuntu 24.04 or later, give /usr/bin/bwrap an AppArmor profile with "
    "`userns,`. Elsewhere, see that the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone are "
    f"not 0. A systemd unit must not turn on any of {', '.join(UNIT_OBSTACLES)}. "
    "In a container, use `sandbox: {command: [...]}`, or let the container be the sandbox."
)


@dataclass(frozen=True)
class _Command(Confined):
    started: Path
    on_poll: Callable[[], None]
    on_output: Callable[[str], None]

    def poll(self) -> None:
        self.on_poll()

    def exited(self, output: str) -> None:
        if not (self.started.exists() and self.started.stat().st_size):
            is_forbidden = any(words in output for words in ("namespace", "not permitted", "uid map"))
            remedy = _NO_NAMESPACES if is_forbidden else "See to that, or change the goal's `sandbox`."
            raise SetupError(f"The sandbox cannot start ({one_line(output, 400)}). {remedy}")
        self.on_output(output)


@dataclass(eq=False)
class Bubblewrap(Sandbox):
    workspace: Path
    """For a run on a branch, the top of its worktree."""
    folder: Path
    """The run's private home and /tmp are kept here from one command to the next."""
    state_folder: Path
    """$SUPERVISOR_HOME, which stays hidden even inside a folder that is shown."""
    env: Mapping[str, str]
    on_denial: Callable[[Denial], None]

    def __post_init__(self) -> None:
        self._home = Path(os.path.normpath(self.env.get("HOME") or Path.home()))
        self._mutex = threading.RLock()
        self._log_offset = 0
        self._toolchains: dict[tuple[Path, ...], list[Path]] = {}

    @contextmanager
    def confine(self, argv: Sequence[str], env: Mapping[str, str], access: Access) -> Iterator[Confined]:
        if sys.platform != "linux":
            raise SetupError("`sandbox: true` needs Linux. Here, name a wrapper: `sandbox: {command: [...]}`.")
        git = self._git
        with (
            git.in_use() if git else nullcontext(),
            tempfile.TemporaryDirectory(dir=self.folder / "commands") as folder,
            ExitStack() as stack,
        ):
            mounts = self._mounts(access, env)
            logins = [stack.enter_context(closing(login)) for login in _logins(access, mounts)]

            def poll() -> None:
                self._read_refusals()
                for login in logins:
                    login.sync()

            poll()
            stack.callback(self._read_refusals)
            words, passed = self._command_line(argv, env, access, mounts, Path(folder))
            complaints = partial(self._read_complaints, mounts, access, Path(env["PWD"]))
            yield _Command(words, passed, Path(folder, "started"), poll, complaints)

    def files(self, cwd: Path, access: Access) -> Files:
        mounts = self._mounts(access, {**self.env, "PWD": str(cwd)})

        def permits(path: Path, writing: bool) -> bool:
            if not (permitted := mounts.may_write(path) if writing else mounts.shows(path)):
                self.on_denial(denials.of_path(path, mounts, self.state_folder, writing=writing))
            return permitted

        return Files(cwd, permits)

    def writable(self, access: Access) -> list[Path]:
        return [path for path in (*([self._git.git_dir] if self._git else []), *access.write) if path.is_dir()]

    def source_of(self, path: Path, access: Access) -> Path:
        mount = self._mounts(access, {**self.env, "PWD": str(self.workspace)}).at(path)
        return mount.source_of(path) if mount and mount.source else path

    def _command_line(
        self, argv: Sequence[str], env: Mapping[str, str], access: Access, mounts: Mounts, folder: Path
    ) -> tuple[list[str], dict[str, str]]:
        bwrap, network = self._program("bwrap"), self._network(access, env, folder)
        if network.inside:
            (folder / "sockets").mkdir()
            mounts.stand_in(SOCKETS, folder / "sockets", writable=False)
            mounts.show([Path(self._program("socat"))])
        passed = access.passed(env) | {"TMPDIR": str(_TMP), **(network.env or {})}
        # These load code, perhaps from the workspace, so the programs that run outside must not have them.
        loaders = {name: passed.pop(name) for name in list(passed) if name.startswith(("LD_", "GCONV_"))}
        # bubblewrap ignores SIGTERM, or its death would kill the command before that has had its time to stop.
        outside = f"{network.outside}\ntrap '' TERM; exec \"$@\" 3>{quote(str(folder / 'started'))}"
        inside = f'{network.inside}\necho >&3; exec 3>&-; unset OLDPWD; exec "$@"'
        words = [
            *["/bin/sh", "-c", outside, "sandbox", bwrap, *_ISOLATION],
            *([] if access.shares_network else ["--unshare-net"]),
            *(_FOR_ROOT if os.geteuid() == 0 else ()),
            *mounts.arguments(),
            *(word for variable in loaders.items() for word in ("--setenv", *variable)),
            *["--chdir", env["PWD"], "/usr/bin/env", "--default-signal=TERM"],
            *["/bin/sh", "-c", inside, "/bin/sh", *argv],
        ]
        return words, passed

    def _mounts(self, access: Access, env: Mapping[str, str]) -> Mounts:
        mounts, git = Mounts(), self._git
        mounts.stand_in(_TMP, self.folder / "tmp")
        if self._home != Path("/"):
            mounts.stand_in(self._home, self.folder / "home")
        for path in access.write:
            if not os.path.lexists(path):
                path.mkdir(mode=0o700, parents=True)
        mounts.show([self.workspace, *access.write], writable=True)
        named = [Path(env[name]) for name in CERTIFICATE_VARIABLES if os.path.isabs(env.get(name, ""))]
        mounts.show([*access.read, *named, Path("/etc/resolv.conf"), *self._tools(mounts, env)])
        for path in access.private:
            if not mounts.may_write(path):
                mounts.stand_in(path, self._own_folder(path))
                mounts.show(inner for inner in access.read if path in inner.parents)
        for path, content in access.copied:
            mounts.stand_in(path, self._copy_of(path, content))
        mounts.fix(access.fixed)
        if git:
            git.mount(mounts)
        else:
            mounts.fix([self.workspace / ".git"] if self._had_repository else [])
        self._hide(mounts, listed={*access.read, *access.write})
        return mounts

    def _hide(self, mounts: Mounts, listed: set[Path]) -> None:
        for path in {*self._system_secrets, *bound_sockets()} - {path.resolve() for path in listed}:
            if mounts.shows(path):
                mounts.hide(path)
        mounts.hide(self.state_folder)
        # A write beside the workspace should fail, and not vanish into the private home or /tmp.
        beside = mounts.at(self.workspace.parent)
        if beside and beside.private and beside.path != self.workspace.parent:
            mounts.hide(self.workspace.parent)

    def _tools(self, mounts: Mounts, env: Mapping[str, str]) -> list[Path]:
        folders = tuple(folder for folder in folders_of(env.get("PATH", "")) if not mounts.may_write(folder))
        if folders not in self._toolchains:
            self._toolchains[folders] = toolchains(folders, self._home)
        found = [*self._toolchains[folders], *pythons_of(Path(env["PWD"]), self._home)]
        return [path for path in found if not (self._home.is_relative_to(path) or _TMP.is_relative_to(path))]

    def _network(self, access: Access, env: Mapping[str, str], folder: Path) -> Network:
        if access.shares_network:
            return Network(env={name: env[name] for name in PROXY_VARIABLES if name in env})
        try:
            programs = {name: self._program(name) for name in ("socat", "tinyproxy", "setpriv")}
        except SetupError:
            if access.hosts:
                raise
            return Network()  # all that the proxy would do is name the hosts that it refuses
        return open_network(access.hosts, folder, self.folder / "proxy.log", env, **programs)

    def _program(self, name: str) -> str:
        if found := shutil.which(name, path=self._trusted_path):
            return found
        raise SetupError(f"The sandbox cannot start without `{name}`. {_INSTALL}")

    @cached_property
    def _trusted_path(self) -> str:
        """The sandbox's own programs run outside it, so they are never taken from the workspace."""
        return os.pathsep.join([path_outside(self.workspace, self.env.get("PATH", "")), _SYSTEM_PATH])

    def _own_folder(self, path: Path) -> Path:
        """Outside the run's private home, which the checks see too."""
        own = self.folder / "state" / "-".join(path.parts[-2:])
        own.mkdir(mode=0o700, parents=True, exist_ok=True)
        return own

    def _copy_of(self, path: Path, content: bytes) -> Path:
        copy = self.folder / "copies" / path.name
        if not copy.exists():
            Files(self.folder).write(f"copies/{path.name}", content)
        return copy

    @property
    def _git(self) -> GitStandIn | None:
        with self._mutex:
            return self._opened

    @cached_property
    def _opened(self) -> GitStandIn | None:
        """Makes our folders at their first use, where a failure can be escalated."""
        shutil.rmtree(self.folder / "commands", ignore_errors=True)
        if not self.folder.exists() and os.path.lexists(self.workspace / ".git"):
            self.folder.mkdir(mode=0o700, parents=True)
            (self.folder / "had-repository").touch()
        for name in ("commands", "home", "tmp"):
            (self.folder / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.folder / "proxy.log").write_bytes(b"")
        try:
            git = self._program("git")
        except SetupError:
            return None
        return GitStandIn.of(self.workspace, git, self.env, self.folder / "git")

    @property
    def _had_repository(self) -> bool:
        """One that git could not open for us. One that the agent makes is its own."""
        return (self.folder / "had-repository").exists()

    @cached_property
    def _system_secrets(self) -> list[Path]:
        return list(kept_from_others(Path("/etc")))

    def _read_refusals(self) -> None:
        with self._mutex, (self.folder / "proxy.log").open("rb") as log:
            log.seek(self._log_offset)
            lines = log.read().rpartition(b"\n")[0]
            self._log_offset += len(lines)
        for host in REFUSAL.findall(lines.decode(errors="replace")):
            self.on_denial(Denial("network", one_line(host, 100)))

    def _read_complaints(self, mounts: Mounts, access: Access, cwd: Path, output: str) -> None:
        for denial in denials.in_output(output, cwd, mounts, self.state_folder):
            if not (denial.key == "network" and access.shares_network):
                self.on_denial(denial)


def _logins(access: Access, mounts: Mounts) -> Iterator[Login]:
    for path in access.logins:
        if (mount := mounts.at(path)) and mount.private and mount.path in access.private:
            yield Login(path, mount.source_of(path))
