"""Spend belongs to the agent that spent it, counts once, and outlives its run."""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from supervisor import Supervisor, SupervisorError
from tests.branches.conftest import repo  # noqa: F401
from tests.harness import ScriptedClock, work
from tests.plans.night import plan_goal, tasks
from tests.store.test_last_release import release  # noqa: F401


def paid(command, dollars):
    return {"command": f"""{command}; echo '{{"tokensUsed": {dollars * 100}, "costUsd": {dollars}}}'"""}


def spent(by, since=None, clock=None):
    with Supervisor(clock=clock) as supervisor:
        return [tuple(vars(row).values()) for row in supervisor.spend(by=by, since=since)]


def test_a_run_that_changes_agent_overnight_and_is_reviewed(any_database, project):
    clock = ScriptedClock(datetime(2026, 3, 1, 12).astimezone())
    agents = {"dear": paid("echo 'BLOCKED: how?'", 30), "cheap": paid("touch ok", 1), "judge": paid("echo APPROVED", 2)}
    project.goal(agents=agents, agent="dear", check=["test -f ok", {"review": "It is good", "agent": "judge"}])
    work(project, clock)
    clock.moment += timedelta(days=1)
    assert work(project, clock, agent="cheap").cost_usd == 33
    clock.moment += timedelta(hours=2)
    with Supervisor(clock=ScriptedClock(datetime.now(UTC) + timedelta(days=9000))) as supervisor:
        assert supervisor.prune(timedelta(0))

    assert spent("agent") == [("dear", 1, 3000, 30), ("judge", 1, 200, 2), ("cheap", 1, 100, 1)]
    assert spent("day") == [("2026-03-01", 1, 3000, 30), ("2026-03-02", 1, 300, 3)]
    assert spent("project") == [(str(project.workspace), 1, 3300, 33)]
    for since in ("3h", timedelta(hours=3), "2026-03-02", datetime(2026, 3, 2).astimezone()):
        assert spent("day", since, clock) == [("2026-03-02", 1, 300, 3)]
    assert spent("day", "1h", clock) == []


def test_a_plan_counts_once_and_the_loser_of_its_race_counts_too(repo):  # noqa: F811
    def scores(points):
        return f"echo {points} > points.txt; echo DONE"

    agents = {"loser": paid(scores(5), 4), "winner": paid(scores(9), 2), "plain": paid("touch $$.txt; echo DONE", 1)}
    check = {"run": "echo points: $(cat points.txt); test -f points.txt"}
    check["score"] = {"pattern": r"points: (\d+)", "better": "higher"}
    plan = [*tasks("best", race=["loser", "winner"], check=check), *tasks("a", "b", agent="plain")]
    plan_goal(repo, plan, agents=agents)
    run = repo.json("start")

    assert spent("agent") == [("loser", 1, 400, 4), ("plain", 1, 200, 2), ("winner", 1, 200, 2)]
    assert repo.look("spend") == [{"name": run["project"], "runs": 1, "tokens_used": 800, "cost_usd": run["cost_usd"]}]
    assert repo.run("spend", "--by", "agent").stdout.split()[-3:] == ["Total", "800", "$8.00"]


@pytest.mark.new_home
def test_the_runs_of_the_last_release_are_included(any_database, project, release):  # noqa: F811
    def old(*arguments):
        command, env = [sys.executable, "-m", "supervisor", *arguments], os.environ | {"PYTHONPATH": str(release)}
        subprocess.run(command, cwd=project.workspace, env=env, stdout=subprocess.DEVNULL, check=False)

    agents = {"dear": paid("echo 'BLOCKED: how?'", 30), "cheap": paid("echo 'BLOCKED: and now?'", 1)}
    project.goal(agents=agents, agent="dear", check="seq 2000; false")
    old("start")
    old("runs", "resume", "last", "--agent", "cheap")
    assert spent("agent") == [("dear", 1, 3000, 30), ("cheap", 1, 100, 1)]
    work(project, message="Again")
    assert spent("project", "1h") == [(str(project.workspace), 1, 3200, 32)]


@pytest.mark.parametrize(
    ("asked", "said"),
    [({"by": "week"}, "project, agent, day"), ({"since": "7"}, "7d"), ({"since": "2026-13-01"}, "2026-03-31")],
)
def test_a_bad_question_is_refused_with_a_good_one(project, asked, said):
    with Supervisor() as supervisor, pytest.raises(SupervisorError, match=said):
        supervisor.spend(**asked)
