"""What the benchmarks share."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = HERE.parent / ".cache" / "bench"
SUPERVISOR = str(Path(sys.executable).with_name("supervisor"))


@dataclass(frozen=True)
class Figure:
    work: str
    ours: str
    against: str
    ratio: float
    target: str

    def __str__(self):
        return f"| {self.work} | {self.ours} | {self.against} | {self.ratio:.2f} | {self.target} |"


def scratch():
    """On the checkout's disk: the temporary folder may be memory, where a sync is free."""
    CACHE.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=CACHE)


def bare_environment(folder):
    """No key, login or setting of this machine's user."""
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "SUPERVISOR_HOME": f"{folder}/home",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def seconds(command, folder, cwd=None, exits=0):
    began = time.perf_counter()
    done = subprocess.run(command, cwd=cwd or folder, env=bare_environment(folder), capture_output=True, check=False)
    if done.returncode != exits:
        sys.exit(f"{command} exited with {done.returncode}:\n{done.stderr.decode()}")
    return time.perf_counter() - began


def medians(*measures, rounds):
    """Taken in turns, so that a machine whose speed drifts treats them alike."""
    return [
        statistics.median(times)
        for times in zip(*([measure() for measure in measures] for _ in range(rounds)), strict=True)
    ]
