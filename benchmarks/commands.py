"""Whole commands, and a whole iteration."""

import json
import subprocess
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

from measuring import CACHE, SUPERVISOR, Figure, medians, scratch, seconds
from workload import read

from supervisor.model.clock import now
from supervisor.model.run import Run, Status
from supervisor.store.database import Store
from supervisor.store.tables import runs

IMPORTS = [sys.executable, "-c", "import typer, sqlalchemy"]
AGENT = "cat > /dev/null; echo x >> work; echo edited"
CHECK = "echo 'FAILED test_a.py::test_a - assert 1 == 2'; echo '1 failed, 9 passed in 0.01s'; false"
LOOP_CONTEXT = CACHE / "loop-context" / "node_modules" / ".bin" / "loop-context"
# It is spared the work of appending to its ledger.
SHELL_LOOP = f"""
for _ in $(seq "$1"); do
    {LOOP_CONTEXT} --check --ledger ../ledger.json --max-iterations 99 --stagnation 99 --no-progress 99 || exit
    {LOOP_CONTEXT} --inject --ledger ../ledger.json | sh -c "{AGENT}"
    sh -c "{CHECK}" || true
done
"""


def write_ledger(folder):
    attempts = [
        {
            "iteration": n,
            "action": f"Edit {n}",
            "outcome": "failure",
            "error": f"{20 - n} failed, {n} passed in 1s\n{read(n)}",
        }
        for n in range(1, 11)
    ]
    Path(folder, "ledger.json").write_text(json.dumps({"goal": "Get the tests to pass", "attempts": attempts}))


def iteration(few=5, many=55):
    """The difference between a long run and a short one, which leaves out starting up and the first checkpoint."""
    with scratch() as folder:
        write_ledger(folder)
        workspace = Path(folder, "workspace")
        for n in range(1000):
            (path := workspace / f"package{n % 40}" / f"module{n}.txt").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(read(n))
        subprocess.run(["git", "init", "-q", workspace], check=True)

        def ours(iterations):
            breaker = {"max_iterations": iterations, "stagnation": None, "no_progress": None}
            goal = {"goal": "Get the tests to pass", "agent": {"command": AGENT}, "check": CHECK, "breaker": breaker}
            (workspace / "goal.yaml").write_text(json.dumps(goal))
            return seconds([SUPERVISOR, "start", "--new"], folder, workspace, exits=2)

        def theirs(iterations):
            return seconds(["sh", "-c", SHELL_LOOP, "sh", str(iterations)], folder, workspace)

        ours(1)
        times = medians(*(partial(loop, count) for loop in (ours, theirs) for count in (few, many)), rounds=3)
    our, their = (1000 * (long - short) / (many - few) for short, long in (times[:2], times[2:]))
    work = "An iteration on 1,000 files, against a shell loop round loop-context"
    yield Figure(work, f"{our:.0f} ms", f"{their:.0f} ms", our / their, "1.0")


def start_up():
    with scratch() as folder:
        write_ledger(folder)
        with Store(Path(folder, "home")) as store, store.writing() as db:
            alike = {"goal_file": "/goal.yaml", "workspace": "/", "host": store.host, "agent": "claude"}
            made = (
                Run(goal=read(n)[:200], status=Status.SUCCEEDED, created_at=now() - timedelta(hours=n), **alike)
                for n in range(10_000)
            )
            db.execute(runs.insert(), [vars(run) for run in made])
        check = [SUPERVISOR, "ledger", "--check", "--ledger", "ledger.json", "--max-iterations", "99"]
        commands = (IMPORTS, [SUPERVISOR, "runs"], check)
        imports, *ours = (
            1000 * s for s in medians(*(partial(seconds, command, folder) for command in commands), rounds=21)
        )
    works = ("`supervisor runs`, 10,000 runs", "`supervisor ledger --check`, 10 attempts")
    for work, ms, target in zip(works, ours, ("1.6", "1.0"), strict=True):
        yield Figure(
            f"{work}, against importing typer and SQLAlchemy", f"{ms:.0f} ms", f"{imports:.0f} ms", ms / imports, target
        )
