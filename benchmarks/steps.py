"""The built-in agent's step, beside the same work on DBOS, LangGraph and Strands."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from measuring import CACHE, HERE, Figure, bare_environment, medians, scratch
from workload import PACED_STEPS, TURN, payload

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
    target = "0.5"
    yield Figure("CPU for each step, 2,000 steps", f"{ours:.2f} ms", against, ours / min(peers.values()), target)


def paced(folder, steps):
    """Ours, once it has come to its last steps and waits for its turn."""
    command = [sys.executable, HERE / "contenders.py", "supervisor", folder, str(steps)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    process = subprocess.Popen(command, env=bare_environment(folder) | {"PACED": "1"}, **pipes)
    process.stdout.readline()
    os.sched_setaffinity(process.pid, {min(os.sched_getaffinity(0))})  # shared cores differ in speed
    return process


def step_ms(process):
    began = time.perf_counter()
    process.stdin.write("\n")
    process.stdout.readline()
    return 1000 * (time.perf_counter() - began) / TURN


def last_mb(process):
    *_, last = json.loads(process.communicate("\n")[0]).values()
    return last["mb"]


def at_length():
    with scratch() as long, scratch() as middling, scratch() as short:
        both = paced(long, 20_000), paced(middling, 2000)
        late, early = medians(*(partial(step_ms, process) for process in both), rounds=PACED_STEPS // TURN)
        yield Figure(
            "Time for each step at 20,000, against 2,000", f"{late:.2f} ms", f"{early:.2f} ms", late / early, "1.2"
        )
        late, early = map(last_mb, both)
        yield Figure("Memory at step 20,000, against 2,000", f"{late:.0f} MB", f"{early:.0f} MB", late / early, "1.2")
        marks("supervisor", short, 200)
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
    # The checkout round the scratch folder lends its objects as hard links, which take no room.
    return sum(found.st_blocks * 512 for found in map(Path.stat, home.rglob("*")) if found.st_nlink == 1)
