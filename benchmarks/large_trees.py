"""Checkpoints of large workspaces, against git on the same files."""

import json
import os
import resource
import time
from functools import partial
from pathlib import Path

from commands import AGENT, CHECK
from measuring import SUPERVISOR, Figure, medians, scratch, seconds

SIZES = [int(size) for size in os.environ.get("BENCH_FILES", "50000 100000").split()]
GIT_CHECKPOINT = ["sh", "-c", "echo x >> work; git add -A; git write-tree"]


def repository(folder, files):
    workspace = Path(folder, "workspace")
    for n in range(files):
        path = workspace / f"package{n // 2500}" / f"part{n // 50 % 50}" / f"module{n}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{n}\n" * 100)
    commit = "git -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 commit -qm files"
    seconds(["sh", "-c", f"git init -q && git add -A && {commit} && git gc -q"], folder, workspace)
    return workspace


def write_goal(workspace, iterations):
    breaker = {"max_iterations": iterations, "stagnation": None, "no_progress": None}
    goal = {"goal": "Get the tests to pass", "agent": {"command": AGENT}, "check": CHECK, "breaker": breaker}
    (workspace / "goal.yaml").write_text(json.dumps(goal))


def cpu_seconds(*arguments, **options):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds(*arguments, **options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run_for(iterations, folder, workspace):
    write_goal(workspace, iterations)
    return cpu_seconds([SUPERVISOR, "start", "--new"], folder, workspace, exits=2)


def git_checkpoint(folder, workspace, times=10):
    return sum(cpu_seconds(GIT_CHECKPOINT, folder, workspace) for _ in range(times)) / times


def large_trees(few=2, many=22):
    """The difference between a long run and a short one, which leaves out starting up and the first checkpoint."""
    for files in SIZES:
        with scratch() as folder:
            place = (folder, repository(folder, files))
            time.sleep(2)  # a file that is about as new as an index is read again
            measures = (partial(run_for, few, *place), partial(run_for, many, *place), partial(git_checkpoint, *place))
            short, long, git = (1000 * cpu for cpu in medians(*measures, rounds=3))
        ours = (long - short) / (many - few)
        work = f"CPU for an iteration on {files:,} files, against `git add -A` and `git write-tree`"
        yield Figure(work, f"{ours:.0f} ms", f"{git:.0f} ms", ours / git, "1.6")


def first_checkpoint(files=10_000):
    """Room that is the run's alone: a file that is also in the repository has two links."""
    with scratch() as folder:
        workspace = repository(folder, files)
        run_for(1, folder, workspace)
        sizes = [path.stat() for path in Path(folder, "home").glob("runs/*/checkpoints/**/*") if path.is_file()]
        ours = sum(size.st_size for size in sizes if size.st_nlink == 1) / 1000
        git = sum(path.stat().st_size for path in (workspace / ".git/objects/pack").iterdir()) / 1000
    work = f"Room for a run's checkpoints of {files:,} committed files, against the repository's"
    yield Figure(work, f"{ours:.0f} KB", f"{git:.0f} KB", ours / git, "0.05")
