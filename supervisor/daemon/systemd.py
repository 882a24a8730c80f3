"""systemd: the user unit of this installation, made from the one in deploy/, and what the daemon tells it."""

import os
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path

from supervisor.errors import SupervisorError

UNIT = "loop-supervisor.service"


def unit_path() -> Path:
    return _config_folder() / "systemd" / "user" / UNIT


def environment_path() -> Path:
    return _config_folder() / "loop-supervisor" / "environment"


def user_unit(home: Path) -> str:
    """The unit for a daemon that runs this very program and keeps its state in `home`."""
    settings = {
        "ExecStart": f"{_quoted(_program())} daemon",
        "Environment": _quoted(f"SUPERVISOR_HOME={home.absolute()}"),
        # This one takes no quotes, and is read as a glob.
        "EnvironmentFile": "-" + re.sub(r"[\\*?\[]", r"\\\g<0>", _literal(str(environment_path()))),
    }
    lines = (line.partition("=") for line in _deployed(f"user/{UNIT}").splitlines())
    return "".join(f"{key}{equals}{settings.get(key, value)}\n" for key, equals, value in lines)


def write_unit(home: Path) -> bool:
    """Write the unit, and say whether it has replaced a different one. That one is kept beside it, as `.bak`."""
    path, text = unit_path(), user_unit(home).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{UNIT}.tmp")
    draft.write_bytes(text)
    replaces = path.exists() and path.read_bytes() != text
    if replaces:
        path.replace(path.with_name(f"{UNIT}.bak"))
    draft.replace(path)
    return replaces


def write_environment() -> bool:
    """Write the environment file, for its owner's eyes only, unless there is one. Says whether it did."""
    path, text = environment_path(), _deployed("environment")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


def _config_folder() -> Path:
    configured = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    return configured if configured.is_absolute() else Path.home() / ".config"


def _deployed(name: str) -> str:
    """A file of deploy/, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).parent.parent
    folder = package / "deploy" if (package / "deploy").is_dir() else package.parent / "deploy"
    return (folder / name).read_text(encoding="utf-8")


def _program() -> str:
    """The `supervisor` command of this installation. The one on the PATH may be another's."""
    for program in (Path(sys.executable).with_name("supervisor"), Path(sys.argv[0]).absolute()):
        if program.name == "supervisor" and program.is_file():
            if re.search(r"""["'\\]""", str(program)):
                raise SupervisorError(f"systemd runs no program with a quote or a backslash in its path: {program}.")
            return str(program)
    raise SupervisorError(f"There is no `supervisor` command beside {sys.executable}. Install the package with pip.")


def _quoted(word: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", _literal(word)) + '"'


def _literal(text: str) -> str:
    """`text` with nothing that systemd would take for a specifier or for the end of the line."""
    if re.search("[\0-\x1f\x7f\ud800-\udfff]", text):
        raise SupervisorError(f"A systemd unit cannot hold the path in {text!a}. Rename that folder.")
    return text.replace("%", "%%")


def notify(message: str) -> None:
    """Send a state such as READY=1. It never raises or blocks: runs matter more than a manager that does not listen."""
    address = os.environ.get("NOTIFY_SOCKET", "")
    if address.startswith("@"):  # in Linux's abstract namespace
        address = "\0" + address[1:]
    elif not address.startswith("/"):
        return
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.setblocking(False)
        channel.sendto(message.encode(errors="replace"), address)


def watchdog_interval() -> float | None:
    """The seconds from one WATCHDOG=1 to the next: half of systemd's patience. None if it is not watching us."""
    if os.environ.get("WATCHDOG_PID", str(os.getpid())) != str(os.getpid()):
        return None
    try:
        microseconds = int(os.environ.get("WATCHDOG_USEC", ""))
    except ValueError:
        return None
    return microseconds / 2_000_000 if microseconds > 0 else None
