"""A plan's rate, what a task costs in a short plan and in a long one, and a night with a slow setup and suite."""

import json
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

from measuring import SUPERVISOR, Figure, bare_environment, medians, scratch

AGENT = "cat > /dev/null; {}echo x > $SUPERVISOR_TASK_ID.txt; echo DONE"


def landings(folder, plan, agent, parallel, pool=None, remote=None, variables=None, **keys):
    """Seconds from the start of the first task to each landing."""
    workspace, environment = Path(folder, "workspace"), variables or bare_environment(folder)
    workspace.mkdir()
    (workspace / "PLAN.md").write_text(plan)
    goal = {"plan": "PLAN.md", "agent": {"command": agent}, "check": "true", "parallel": parallel, "pool": pool}
    (workspace / "goal.yaml").write_text(json.dumps(goal | keys))
    identity = "git config --global user.name Bench && git config --global user.email bench@example.com"
    set_up = f"{identity} && git init -q -b main && git add . && git commit -qm Start"
    set_up += f" && git remote add origin {remote}" if remote else ""
    subprocess.run(["sh", "-c", set_up], cwd=workspace, env=environment, check=True)
    done = subprocess.run(
        [SUPERVISOR, "start", "--log-format", "json"], cwd=workspace, env=environment, capture_output=True, check=False
    )
    if done.returncode:
        sys.exit(f"The plan exited with {done.returncode}:\n{done.stdout.decode()}")
    events = [json.loads(line) for line in done.stderr.splitlines() if line.startswith(b"{")]
    began, *landed = (
        datetime.fromisoformat(event["timestamp"])
        for event in [next(e for e in events if e["event"] == "task_started")]
        + [e for e in events if e["event"] == "task_landed"]
    )
    return [(moment - began).total_seconds() for moment in landed]


def checklist(tasks):
    return "".join(f"- [ ] Write file {number}\n" for number in range(tasks)) + "  after: none\n"


def plan_rate(tasks=24, parallel=4, seconds=2):
    def measure():
        with scratch() as folder:
            return landings(folder, checklist(tasks), AGENT.format(f"sleep {seconds}; "), parallel)[-1]

    [ours], ideal = medians(measure, rounds=3), tasks * seconds / parallel
    work = f"A plan of {tasks} independent tasks of {seconds} s, {parallel} at once, against the ideal rate"
    yield Figure(work, f"{tasks / ours:.2f}/s", f"{tasks / ideal:.2f}/s", ideal / ours, "at least 0.85")


def plan_length(few=100, many=1000):
    """Every task is worked. They all write one file, so that the repository's size is not what is measured."""

    def each(tasks):
        with scratch() as folder:
            agent = "cat > /dev/null; echo $SUPERVISOR_TASK_ID > work; echo DONE"
            return 1000 * landings(folder, checklist(tasks), agent, 1)[-1] / tasks

    short, long = each(few), each(many)
    work = f"A task in a plan of {many:,}, against one in a plan of {few:,}"
    yield Figure(work, f"{long:.0f} ms", f"{short:.0f} ms", long / short, "1.1")


def night(tasks=20, agent=10, setup=10, suite=5):
    """All of `supervisor start` counts: the setups, the first check and the last."""
    with scratch() as folder:
        began, keys = time.perf_counter(), {"setup": f"sleep {setup}", "check": f"sleep {suite}"}
        landings(folder, checklist(tasks), AGENT.format(f"sleep {agent}; "), 1, **keys)
        ours, least = time.perf_counter() - began, tasks * (agent + suite)
    work = f"A night of {tasks} tasks of {agent} s, with a setup of {setup} s and a suite of {suite} s"
    yield Figure(f"{work}, against the agent and one check each", f"{ours:.0f} s", f"{least} s", ours / least, "1.15")
