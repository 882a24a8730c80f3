"""The built-in agent's step, beside the same work on DBOS, LangGraph and Strands."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

from measuring import CACHE, HERE, Figure, bare_environment, medians, scratch
from workload import MARK_EVERY, payload

PEERS = ("dbos", "langgraph", "strands")


def marks(name, folder, steps):
    python = CACHE / name / "bin" / "python" if name in PEERS else sys.executable
    command = [python, HERE / "contenders.py", name, folder, str(steps)]
    done = subprocess.run(command, env=bare_environment(folder), capture_output=True, text=True, check=False)
    if not done.stdout:
        sys.exit(f"{name} did not finish:\n{done.stderr[-2000:]}")
    return {int(step): mark for step, mark in json.loads(done.stdout.splitlines()[-1]).items()}


def cpu_ms(name):
    steps = 300 if name == "strands" else 2000  # it recurses at each step, and runs out of stack soon after
    with scratch() as folder:
        found = marks(name, folder, steps)
    return 1000 * (found[steps]["cpu"] - found[0]["cpu"]) / steps


def beside_peers():
    ours, *others = medians(*(partial(cpu_ms, name) for name in ("supervisor", *PEERS)), rounds=3)
    peers = dict(zip(PEERS, others, strict=True))
    against = ", ".join(f"{name} {ms:.1f} ms" for name, ms in peers.items())
    yield Figure("CPU for each step, 2,000 steps", f"{ours:.2f} ms", against, ours / min(peers.values()), "0.5")


def at_length():
    with scratch() as long, scratch() as short:
        found = marks("supervisor", long, 20_000)
        marks("supervisor", short, 200)
        early, late = (
            (found[end]["wall"] - found[end - MARK_EVERY]["wall"]) * 1000 / MARK_EVERY for end in (2000, 20_000)
        )
        yield Figure(
            "Time for each step at 20,000, against 2,000", f"{late:.2f} ms", f"{early:.2f} ms", late / early, "1.2"
        )
        early, late = found[2000]["mb"], found[20_000]["mb"]
        yield Figure("Memory at step 20,000, against 2,000", f"{late:.0f} MB", f"{early:.0f} MB", late / early, "1.2")
        late, early = medians(*(partial(resume_ms, folder) for folder in (long, short)), rounds=7)
        yield Figure("Resuming 20,000 steps, against 200", f"{late:.0f} ms", f"{early:.0f} ms", late / early, "1.5")
        used, sent = disk(Path(long, "home")) / 1e6, payload(20_000) / 1e6
        yield Figure(
            "Disk, with the log, for each byte of message", f"{used:.1f} MB", f"{sent:.1f} MB", used / sent, "1.4"
        )


def resume_ms(folder):
    """From opening the store to asking the model."""
    return 1000 * marks("supervisor", folder, 0)[0]["wall"]


def disk(home):
    with closing(sqlite3.connect(home / "supervisor.db")) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # it has a fixed size, whatever is stored
    return sum(path.stat().st_blocks * 512 for path in home.rglob("*"))
