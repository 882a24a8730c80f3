"""kill -9 at seeded random moments of a plan. `TEST_KILLS=200` makes it long."""

import os
import random
import shutil
from itertools import count
from math import inf

import pytest

from supervisor import Supervisor
from tests.branches.repository import PAUSE, Repository
from tests.plans.night import EIGHT_TASKS, assert_each_landed_once, plan_goal, run_of, statuses, tasks
from tests.support import wait_for

KILLS = int(os.environ.get("TEST_KILLS", "5"))
# A kill that cuts an agent short uses an iteration, and these limits are not what is tested.
UNLIMITED = dict.fromkeys(("max_iterations", "stagnation", "oscillation", "no_progress", "idle"))


@pytest.mark.usefixtures("repo")
def test_each_task_lands_once_whenever_the_process_is_killed(tmp_path):
    """Moments are counted in git commands. In seconds, on a busy machine, every kill would fall at the start."""
    chance, kills, trace = random.Random(16), 0, tmp_path / "git-trace"

    def commands():
        return trace.read_bytes().count(b"built-in: git")

    def reach(process, moment):
        while process.poll() is None and (done := commands()) < moment:
            wait_for(lambda: process.poll() is not None or commands() > done)

    def work(repo, supervisor, *command):
        """Until the plan comes to rest by itself."""
        nonlocal kills
        while True:
            trace.write_bytes(b"")
            process = repo.spawn(*command, env={"GIT_TRACE": str(trace)})
            wait_for(lambda: process.poll() is not None or "started" in process.output.read_text())  # noqa: B023
            reach(process, commands() + chance.randrange(120) if kills < KILLS else inf)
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
            print(f"{kills} kills in {night + 1} plans")
            return


@pytest.mark.parametrize("whose", ["workspace-place1-*", "workspace-????????????"], ids=["a task's", "the plan's"])
def test_files_that_a_kill_left_half_written_are_not_saved_as_work(repo, whose):
    repo.commit({"old.txt": "ok\n"})
    plan_goal(repo, tasks("a", "b"))
    halfway = f"test -e $ROOT/paused || rm old.txt; {PAUSE}"
    writing = f'case "${{PWD##*/}} $*" in {whose}" "*"--reset -u"*) {halfway};; esac'
    repo.program("git", f'{writing}\nexec {shutil.which("git")} "$@"')
    repo.kill_at_pause("start")

    run = repo.json("start")
    assert (repo.branches(), repo.git("show", f"{run['branch']}:old.txt")) == (["main", run["branch"]], "ok")
