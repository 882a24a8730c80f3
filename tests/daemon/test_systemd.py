import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from supervisor.api.doctor import unit_fault
from supervisor.cli.serve import install
from supervisor.daemon.systemd import UNIT, environment_path, notify, unit_path, watchdog_interval
from supervisor.errors import SupervisorError
from tests.support import ROOT, SUPERVISOR

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has abstract sockets")


@pytest.fixture
def short_folder():
    """pytest's own are too long for a socket's address."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


@pytest.fixture(params=["", pytest.param("@", marks=on_linux)], ids=["file", "abstract"])
def manager(request, short_folder, monkeypatch):
    address = f"{request.param}{short_folder}/notify"
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(re.sub("^@", "\0", address))
        listener.setblocking(False)
        yield listener


def test_a_message_reaches_the_manager(manager):
    notify("READY=1\nSTATUS=2 runs…")
    assert manager.recv(100).decode() == "READY=1\nSTATUS=2 runs…"


def test_a_manager_that_does_not_read_holds_nothing_up(manager):
    for _ in range(2000):
        notify("WATCHDOG=1")
    assert manager.recv(100) == b"WATCHDOG=1"


@pytest.mark.parametrize("address", ["", "relative", "{}/gone", "{}/" + "x" * 200])
def test_a_manager_that_is_not_there_is_no_error(address, short_folder, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", address.format(short_folder))
    assert notify("READY=1") is None


@pytest.mark.parametrize(
    ("variables", "interval"),
    [
        ({}, None),
        ({"WATCHDOG_USEC": "30000000"}, 15),
        ({"WATCHDOG_USEC": "30000000", "WATCHDOG_PID": "{}"}, 15),
        ({"WATCHDOG_USEC": "30000000", "WATCHDOG_PID": "{}0"}, None),
        ({"WATCHDOG_USEC": "0"}, None),
        ({"WATCHDOG_USEC": "soon"}, None),
    ],
)
def test_watchdog_interval(variables, interval, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(os.getpid()))
    assert watchdog_interval() == interval


def test_install_writes_the_unit_and_a_private_environment_file(tmp_path, capsys):
    install()
    unit = (tmp_path / "user/.config/systemd/user" / UNIT).read_text()
    assert f'\nExecStart="{SUPERVISOR}" daemon\n' in unit
    assert f'\nEnvironment="SUPERVISOR_HOME={tmp_path}/home"\n' in unit
    assert f"\nEnvironmentFile=-{environment_path()}\n" in unit
    assert environment_path().stat().st_mode & 0o777 == 0o600
    said = capsys.readouterr().out
    assert f"systemctl --user enable --now {UNIT}" in said
    assert "loginctl enable-linger" in said


def test_a_second_install_loses_nothing():
    install()
    written = unit_path().read_text()
    unit_path().write_text("my unit")
    environment_path().write_text("KEY=mine")
    install()
    install()
    assert unit_path().read_text() == written
    assert unit_path().with_name(f"{UNIT}.bak").read_text() == "my unit"
    assert environment_path().read_text() == "KEY=mine"


def test_print_writes_nothing(tmp_path, capsys):
    install(print_only=True)
    assert "\nType=notify\n" in capsys.readouterr().out
    assert not list((tmp_path / "user").iterdir())


def test_what_cannot_be_installed_is_a_clear_error(tmp_path, monkeypatch):
    (tmp_path / "user/.config").touch()
    with pytest.raises(SupervisorError, match=r"Cannot write .*\.config"):
        install()
    monkeypatch.setenv("SUPERVISOR_HOME", f"{tmp_path}/two\nlines")
    with pytest.raises(SupervisorError, match="cannot hold the path"):
        install(print_only=True)


def analyze(*arguments, **variables):
    return subprocess.run(["systemd-analyze", *arguments], env=os.environ | variables, capture_output=True, text=True)


def verify(unit, **variables):
    """A user manager needs a session, so every unit is read as the system's: the syntax is the same."""
    return analyze("verify", "--recursive-errors=no", "--man=no", unit, **variables)


@needs_systemd
@pytest.mark.parametrize("kind", ["user", "system"])
def test_systemd_accepts_the_shipped_unit(kind, tmp_path):
    shipped = (ROOT / "deploy" / kind / UNIT).read_text()
    unit = tmp_path / UNIT
    unit.write_text(re.sub(r"ExecStart=\S+", f'ExecStart="{SUPERVISOR}"', shipped))
    assert (done := verify(unit)).returncode == 0, done.stderr
    unit.write_text(unit.read_text().replace("KillMode", "KilMode"))
    assert verify(unit).returncode != 0


@needs_systemd
def test_systemd_reads_awkward_paths_back_as_they_are(tmp_path, monkeypatch):
    folder = tmp_path / "100% my $HOME é"
    folder.mkdir()
    (folder / "supervisor").symlink_to(SUPERVISOR)
    monkeypatch.setattr(sys, "executable", str(folder / "python"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder))
    monkeypatch.setenv("SUPERVISOR_HOME", str(folder / 'a"b\\c'))
    install()
    done = verify(Path(shutil.copy(unit_path(), tmp_path)), SYSTEMD_LOG_LEVEL="debug")
    assert done.returncode == 0, done.stderr
    assert f'Environment: SUPERVISOR_HOME={folder}/a"b\\c\n' in done.stdout
    assert f"EnvironmentFile: -{environment_path()}\n" in done.stdout


@needs_systemd
def test_the_system_unit_is_hardened():
    def passes(kind):
        return analyze("security", "--offline=true", "--threshold=40", ROOT / "deploy" / kind / UNIT).returncode == 0

    assert passes("system")
    assert not passes("user")


@pytest.mark.parametrize("kind", ["system", "user"])
def test_our_units_allow_the_sandbox_and_doctor_names_a_setting_that_does_not(kind, tmp_path):
    unit = Path(shutil.copy(ROOT / "deploy" / kind / UNIT, tmp_path))
    assert unit_fault(unit) is None

    (changes := tmp_path / f"{UNIT}.d").mkdir()
    (changes / "1.conf").write_text("[Service]\nRestrictNamespaces=yes\nProtectHostname = true\n")
    (changes / "2.conf").write_text("[Service]\nRestrictNamespaces=no\n# ProtectKernelLogs=yes\n")
    assert unit_fault(unit).endswith("[Service]: ProtectHostname=no")
