"""How long a run on a branch takes to reach its agent."""

import json
import subprocess
import time
from itertools import count
from pathlib import Path

from measuring import SUPERVISOR, Figure, bare_environment, medians, scratch, seconds
from workload import read


def worktree(files=10_000, rounds=5):
    """Our start-up is the same wait for a run with no branch, in an empty folder."""
    with scratch() as folder:
        repository, empty, launched = (Path(folder, name) for name in ("repository", "empty", "launched"))
        empty.mkdir()
        for n in range(files):
            (path := repository / f"package{n % 100}" / f"module{n}.txt").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(read(n))
        Path(folder, ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n")
        for command in ("init -q", "add -A", "commit -qm Start", "repack -qad"):
            seconds(["git", *command.split()], folder, repository)
        goal = {"goal": "Finish", "agent": {"command": f"touch {launched} done"}, "check": "test -f done"}
        numbers = count()

        def to_launch(workspace, **keys):
            Path(folder, "goal.yaml").write_text(json.dumps(goal | keys | {"workspace": str(workspace)}))
            (workspace / "done").unlink(missing_ok=True)
            began = time.time()
            subprocess.check_output([SUPERVISOR, "start"], cwd=folder, env=bare_environment(folder))
            return launched.stat().st_mtime - began

        def git_alone():
            return seconds(["git", "worktree", "add", "-q", f"../tree{next(numbers)}"], folder, repository)

        (empty / ".git").mkdir()  # or the checkout that holds the scratch folder would count as its repository
        to_launch(empty)
        ours, git, start_up = medians(
            lambda: to_launch(repository, branch=True), git_alone, lambda: to_launch(empty), rounds=rounds
        )
    work = f"From `start` to the agent on a branch of {files:,} files, against `git worktree add` and our start-up"
    yield Figure(work, f"{ours:.2f} s", f"{git:.2f} s + {start_up:.2f} s", ours / (git + start_up), "1.5")
