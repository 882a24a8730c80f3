"""kill -9 at seeded random moments of a plan. `TEST_KILLS=200` makes it long."""

import os
import random
import subprocess
from contextlib import suppress
from itertools import count

import pytest

from supervisor import Supervisor
from tests.branches.repository import Repository
from tests.plans.night import EIGHT_TASKS, assert_each_landed_once, plan_goal, run_of, statuses
from tests.support import wait_for

KILLS = int(os.environ.get("TEST_KILLS", "5"))
# A kill that cuts an agent short uses an iteration, and these limits are not what is tested.
UNLIMITED = dict.fromkeys(("max_iterations", "stagnation", "oscillation", "no_progress", "idle"))


@pytest.mark.usefixtures("repo")
def test_each_task_lands_once_whenever_the_process_is_killed(tmp_path):
    chance, kills = random.Random(16), 0

    def work(repo, supervisor, *command):
        """Until the plan comes to rest by itself."""
        nonlocal kills
        while True:
            process = repo.spawn(*command)
            # From when it is at work, so that no kill is spent on starting up.
            wait_for(lambda: process.poll() is not None or "started" in process.output.read_text())  # noqa: B023
            with suppress(subprocess.TimeoutExpired):
                process.wait(chance.uniform(0, 1.5) if kills < KILLS else 300)
            if process.poll() is None:
                kills += 1
                process.kill()
                process.wait()
            run = supervisor.get("last")
            if run.status in ("escalated", "succeeded"):
                return run.to_dict()
            assert run.status == "interrupted", process.output.read_text()
            command = ("start",)

    for night in count():
        repo = Repository(tmp_path, f"night-{night}")
        plan_goal(repo, EIGHT_TASKS, parallel=3, breaker=UNLIMITED)
        try:
            with Supervisor() as supervisor:
                run = work(repo, supervisor, "start")
                expected = dict.fromkeys("abcdef", "landed") | {"hard": "parked", "behind": "waiting"}
                assert statuses(run) == expected, supervisor.escalation(run["id"]).summary
                run = work(repo, supervisor, "runs", "resume", run_of(run, "hard"), "-m", "Round half to even")
                assert run["status"] == "succeeded", supervisor.escalation(run["id"]).summary
                assert set(statuses(run).values()) == {"landed"}
                children = [supervisor.get(task["run_id"]) for task in run["tasks"]]
                assert run["tokens_used"] == sum(child.tokens_used for child in children)
        finally:
            repo.close()
        assert_each_landed_once(repo, run)
        assert repo.branches() == ["main", run["branch"]]
        if kills >= KILLS:
            return
