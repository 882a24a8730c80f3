"""Runs the benchmarks, or those named, and prints a Markdown table. `make bench` installs what they need."""

import os
import platform
import sqlite3
import sys

from commands import iteration, start_up
from crowd import many_runs
from large_trees import first_checkpoint, large_trees
from plans import night, plan_length, plan_rate
from pools import pool_host, pool_iteration, pool_rate
from sandbox import sandbox
from steps import at_length, beside_peers
from worktrees import worktree

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        beside_peers,
        at_length,
        iteration,
        large_trees,
        first_checkpoint,
        start_up,
        many_runs,
        worktree,
        plan_rate,
        plan_length,
        night,
        sandbox,
        pool_rate,
        pool_iteration,
        pool_host,
    )
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {min(unknown)}. Choose from {', '.join(BENCHMARKS)}.")
    versions = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    print(f"{os.cpu_count()} cores, {platform.machine()}, {versions}\n")
    print("| Work | Ours | Against | Ratio | Target |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or BENCHMARKS:
        for figure in BENCHMARKS[name]():
            print(figure, flush=True)
