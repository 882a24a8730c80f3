"""Plans for tests, and what must hold of any plan's branch."""

import subprocess
import tempfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from supervisor.model.spend import NOTHING
from supervisor.model.task import Child, TaskStatus

# It writes a file named after its task. The task `hard` asks a question until it has been answered.
AGENT = """
briefing=$(cat); t=$SUPERVISOR_TASK_ID
echo "$briefing" > $ROOT/$t.briefing; echo $t >> $ROOT/launches
case $t:$briefing in
    hard:*"half to even"*) ;;
    hard:*) echo broken > hard.txt; echo 'BLOCKED: how do I round?'; exit ;;
esac
echo ok > $t.txt; echo "Wrote $t.txt"; echo DONE; echo '{"tokensUsed": 100, "costUsd": 0.25}'
"""
NOTHING_BROKEN = "! grep -q broken *.txt"
EIGHT_TASKS = """\
# Eight things

- [ ] Write a
  id: a
- [ ] Round the totals
  id: hard
- [ ] Write b
  id: b
  check: test -f b.txt
- [ ] Show the totals
  id: behind
  after: hard
- [ ] Write c
  id: c
  after: a, b
- [ ] Write d
  id: d
- [ ] Write e
  id: e
- [ ] Write f
  id: f
  after: c
"""


def plan_goal(repo, plan, agent=AGENT, **keys):
    """A `plan` that is text is committed as PLAN.md."""
    if isinstance(plan, str):
        repo.commit({"PLAN.md": plan}, "Plan")
        plan = "PLAN.md"
    return repo.goal(**{"goal": "Ship it", "plan": plan, "agent": {"command": agent}, "check": NOTHING_BROKEN} | keys)


def tasks(*ids, **keys):
    return [{"id": name, "goal": f"Write {name}", **keys} for name in ids]


def statuses(run):
    return {task["id"]: task["status"] for task in run["tasks"]}


def run_of(run, task_id):
    return next(task["run_id"] for task in run["tasks"] if task["id"] == task_id)


def commits(repo, branch):
    """Oldest first."""
    return repo.git("rev-list", "--reverse", f"main..{branch}").split()


def passes(repo, commit, check):
    with tempfile.TemporaryDirectory() as folder:
        script = f"git -C {repo.workspace} archive {commit} | tar x && {check}"
        return subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True, check=False).returncode == 0


def assert_each_landed_once(repo, run, check=NOTHING_BROKEN):
    """Every tip that the branch has ever had is one task's commit, ticks that task alone, and passes."""
    landed = {task["commit"]: task["id"] for task in run["tasks"] if task["status"] == "landed"}
    assert sorted(commits(repo, run["branch"])) == sorted(landed)
    tips = set(repo.git("reflog", "--format=%H", run["branch"]).split())
    assert tips <= {*landed, repo.git("rev-parse", "main")}
    for commit, task_id in landed.items():
        assert passes(repo, commit, check)
        assert repo.git("show", "--format=", "--numstat", commit).splitlines() == sorted(
            ["1\t1\tPLAN.md", f"1\t0\t{task_id}.txt"], key=lambda line: line.split()[-1]
        )


START = datetime(2030, 1, 1, tzinfo=UTC)


def begun(task, status, minute=0, /, **facts):
    at = START + timedelta(minutes=minute)
    facts = {"status": "running", "agent": "claude"} | facts
    child = Child(id=f"run-{task.id}", iterations=1, spend=NOTHING, started_at=START, updated_at=at, **facts)
    return replace(task, status=TaskStatus(status), child=child)
