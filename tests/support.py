"""A workspace with a goal, and the real command to drive it."""

import json
import os
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from textwrap import dedent

import psutil
import pytest
from typer.testing import CliRunner

from supervisor.cli.app import app

ROOT = Path(__file__).parent.parent
SUPERVISOR = str(Path(sys.executable).with_name("supervisor"))
PATIENCE = 90


def wait_for(condition, what="the condition"):
    """Poll until `condition()` is true, and return it."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def needs(variable, what):
    """The variable that `.ci/run` sets for a service. Without it the test is skipped, except in CI."""
    if value := os.environ.get(variable):
        return value
    return (pytest.fail if os.environ.get("TEST_REQUIRE_ALL") else pytest.skip)(f"needs {what}: set {variable}")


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

    def run(self, *arguments, exits=0, env=None, **options):
        """Run the command in the workspace, and assert its exit code unless `exits` is None."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(
            [SUPERVISOR, *map(str, arguments)],
            **self._options(env) | {"capture_output": True, "timeout": PATIENCE} | options,
        )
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

    def spawn(self, *arguments, env=None, **options):
        """Start the command in the background. What it prints goes to the file `process.output`."""
        output = self.root / f"{self.workspace.name}-{len(self._spawned)}.out"
        with output.open("w") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            process = subprocess.Popen([SUPERVISOR, *map(str, arguments)], **self._options(env) | streams | options)
        process.output = output
        self._spawned.append(process)
        return process

    def close(self):
        for process in self._spawned:
            process.kill()
            process.wait()

    def _options(self, env):
        return {"cwd": self.workspace, "env": os.environ | (env or {}), "encoding": "utf-8"}
