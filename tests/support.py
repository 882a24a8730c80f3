"""A workspace with a goal, and the real command to drive it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from textwrap import dedent

import psutil
import pytest
from typer.testing import CliRunner

from supervisor.cli.app import app
from tests.forker import Forked

ROOT = Path(__file__).parent.parent
SUPERVISOR = str(Path(sys.executable).with_name("supervisor"))
PATIENCE = int(os.environ.get("TEST_PATIENCE", "90"))
"""Seconds that a test waits for anything. A crowded machine needs more."""
NO_SHORTCUTS = bool(os.environ.get("TEST_REQUIRE_ALL"))


def wait_for(condition, what="the condition", patience=PATIENCE):
    """Poll until `condition()` is true, and return it."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def needs(variable, what):
    """The variable that `.ci/run` sets for a service. Without it the test is skipped, except in CI."""
    if value := os.environ.get(variable):
        return value
    return (pytest.fail if NO_SHORTCUTS else pytest.skip)(f"needs {what}: set {variable}")


def needs_program(name):
    """The path of a program that `.ci/run` installs. Without it the test is skipped, except in CI."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(ROOT / ".cache" / name / "bin")])
    return shutil.which(name, path=path) or (pytest.fail if NO_SHORTCUTS else pytest.skip)(f"needs {name}")


def path_for_examples(folder):
    """With our command on it. As a shortcut the sandbox cannot start, so `plan` writes a quicker goal without it."""
    if not NO_SHORTCUTS:
        (folder / "bwrap").symlink_to(shutil.which("false"))
    return os.pathsep.join([str(folder), str(Path(SUPERVISOR).parent), os.environ["PATH"]])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def listening(command, port, **options):
    """Run a server, from when it takes connections to the end of the block."""

    def is_up():
        assert process.poll() is None, f"{command[0]} has exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, **options) as process:
        try:
            wait_for(is_up, command[0])
            yield process
        finally:
            process.kill()


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Project:
    def __init__(self, root, name="workspace"):
        self.root = root
        self.workspace = root / name
        self.workspace.mkdir()
        self.home = Path(os.environ["SUPERVISOR_HOME"])
        self._spawned = []

    def write(self, name, text):
        path = self.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"))
        if path.read_text().startswith("#!"):
            path.chmod(0o755)
        return path

    def lines(self, name):
        """Of a file outside the workspace, where agents note what they did: `echo ... >> ../name`."""
        path = self.root / name
        return path.read_text().splitlines() if path.exists() else []

    def wait_for_lines(self, name, count=1):
        return wait_for(lambda: len(lines := self.lines(name)) >= count and lines, f"{count} lines in {name}")

    def goal(self, **keys):
        """Write goal.yaml. JSON is YAML."""
        return self.write("goal.yaml", json.dumps({"goal": "Make the check pass"} | keys, indent=1))

    def run(self, *arguments, exits=0, input="", **options):  # noqa: A002 - as subprocess names it
        """Run the command in the workspace, and assert its exit code unless `exits` is None."""
        with TemporaryFile("w+") as stdin, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
            print(input, end="", file=stdin)
            stdin.seek(0)
            process = self._start(arguments, **{"stdin": stdin, "stdout": stdout, "stderr": stderr} | options)
            code = process.wait(PATIENCE)
            stdout.seek(0)
            stderr.seek(0)
            done = subprocess.CompletedProcess(process.args, code, stdout.read(), stderr.read())
        assert "Traceback" not in done.stderr, done.stderr
        assert exits in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def look(self, *arguments):
        """The JSON of a command that only reads, run in this process: starting another takes a second."""
        with chdir(self.workspace):
            done = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    def spawn(self, *arguments, **options):
        """Start the command in the background. What it prints goes to the file `process.output`."""
        output = self.root / f"{self.workspace.name}-{len(self._spawned)}.out"
        with output.open("w") as file, Path(os.devnull).open() as nothing:
            process = self._start(arguments, **{"stdin": nothing, "stdout": file, "stderr": file} | options)
        process.output = output
        return process

    def close(self):
        for process in self._spawned:
            process.kill()
            process.wait()

    def _start(self, arguments, env=None, forked=not NO_SHORTCUTS, **options):
        """A fork is quicker, and only a fresh start shows what the command imports."""
        start = Forked if forked and "preexec_fn" not in options else subprocess.Popen
        process = start([SUPERVISOR, *map(str, arguments)], cwd=self.workspace, env=os.environ | (env or {}), **options)
        self._spawned.append(process)
        return process
