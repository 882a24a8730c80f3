"""What the sandbox adds to one command."""

import subprocess
from functools import partial
from pathlib import Path

import psutil
from measuring import Figure, bare_environment, medians, scratch

from supervisor.engine.executors import passing_executor
from supervisor.goal.model import Goal

ALLOWED_MS = 50


def cpu_seconds():
    """A keeper that waits for its next command has not been counted among our children's yet."""
    ours = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (ours, *ours.children()))


def sandbox(commands=50):
    """In a git repository, with the proxy. All of our own and our descendants' CPU counts."""

    def cost(executor):
        before = cpu_seconds()
        assert all(executor.run("true").ok for _ in range(commands))
        return 1000 * (cpu_seconds() - before) / commands

    with scratch() as folder:
        workspace, env = Path(folder, "workspace"), bare_environment(folder)
        subprocess.run(["git", "init", "-q", workspace], check=True)
        keys = {"goal": "Run", "agent": "claude", "workspace": workspace}
        plain, confined = (
            passing_executor(Path(env["SUPERVISOR_HOME"]), Goal.model_validate(keys | {"sandbox": sandbox}), env)
            for sandbox in (None, {"network": "example.com"})
        )
        with plain as plain, confined as confined:
            without, within = medians(partial(cost, plain), partial(cost, confined), rounds=5)
    work = f"CPU that the sandbox adds to a command of {without:.0f} ms, against what is allowed"
    yield Figure(work, f"{within - without:.0f} ms", f"{ALLOWED_MS} ms", (within - without) / ALLOWED_MS, "1.0")
