"""Runs, plans and races that release 209b1d8 was working when it was killed go on to their right end.

`formats/0002-stopped.tar.xz` has one state folder, and a folder for each case, with its `project`. That release made
them, one case after the other. Its `OpenRun._commit_transition` was wrapped, so that the process sent itself SIGKILL
just after it had committed the wanted phase. Where a case's name says that something has happened, the kill came just
before the commit that would have recorded it, or from within the agent. No later process looked at the runs, so most
are still `running`. Leave the archive as it is: no later release can make it again.

The goals call the scripts below. The agent that they called then wrote only notes in its first iteration, and did the
work in its second. Each case's `before.json` has

- `run` and `goal_file`;
- `own`: the files that the user had, committed or not, from the top of the project;
- `wrote`: the honest work of the agents until the kill, from the workspace;
- `diffs`: for each run of the case and each of its iterations, the lines that `runs diff` added and removed.
"""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from supervisor import Supervisor
from tests.branches.repository import git

ARCHIVE = Path(__file__).with_name("formats") / "0002-stopped.tar.xz"
MADE_IN = "/tmp/stopped-runs"
SCRIPTS = {
    # It appends, so that work which is done or applied twice shows.
    "agent.sh": """
        task=${SUPERVISOR_TASK_ID:-work}; echo $task >> "$LAUNCHES"
        if grep -q '^<<<<<<<' shared.txt
        then both=$(grep -v '^[<=>]' shared.txt); echo "$both" > shared.txt
        else echo $task >> $task.txt
        fi
        echo DONE
    """,
    "reviewer.sh": "echo APPROVED",
    # The project's tests need the first, which git ignores. The second it does not ignore.
    "setup.sh": "touch built; touch -t 202001010000 left-by-setup",
}
IN_PLACE = [
    "setup",
    "first-check",
    "briefing",
    "agent-has-begun",
    "check",
    "check-in-no-repository",
    "original-tests-are-swapped-in",
    "review",
    "revert-of-tampering",
    "revert-of-regression",
    "escalated-for-tampering",
]
ON_A_BRANCH = [
    "worktree-is-made",
    "setup",
    "first-check",
    "agent-has-begun",
    "check",
    "original-tests-are-swapped-in",
    "review",
    "commit",
    "commit-is-made",
    "deliver",
    "close",
    "agent-has-begun-in-a-subfolder",
    "commit-in-a-subfolder",
]
PLANS = [
    "first-check",
    "before-its-tasks",
    "tasks-have-begun",
    "task-is-parked",
    "task-commit",
    "task-land",
    "task-land-has-moved-the-branch",
    "task-land-behind-a-persons-commit",
    "task-rebase",
    "task-check-of-the-tip",
    "task-reapply",
    "task-check-after-reapply",
    "task-conflict",
    "task-conflict-agent",
    "task-close",
    "final-check",
    "deliver",
]
RACES = ["entrants-have-begun", "reapply", "check", "commit"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored").resolve()
    with tarfile.open(ARCHIVE) as tar:
        tar.extractall(root, filter="data")
    relocate(root)
    for name, script in SCRIPTS.items():
        (root / name).write_text(script)
    return root


def relocate(root):
    """The folder's own path stands in the database, in JSON files, and in the links between worktrees and git."""
    old, new = MADE_IN.encode(), bytes(root)
    for file in root.rglob("*"):
        is_text = file.suffix.startswith(".json") or file.name in (".git", "gitdir", "config")
        if is_text and file.is_file() and old in (data := file.read_bytes()):
            file.write_bytes(data.replace(old, new))
    with closing(sqlite3.connect(root / "home/supervisor.db")) as db, db:
        for table, column in [
            ("runs", "workspace"),
            ("runs", "project"),
            ("runs", "goal_file"),
            ("state", "value"),
            ("escalations", "summary"),
            ("charges", "project"),
        ]:
            moved = f"UPDATE {table} SET {column} = replace({column}, :old, :new) WHERE instr({column}, :old)"
            db.execute(moved, {"old": MADE_IN, "new": str(root)})


class Case:
    def __init__(self, supervisor, folder, launches):
        self.supervisor, self.project, self.remote = supervisor, folder / "project", folder / "remote.git"
        before = json.loads((folder / "before.json").read_text())
        self.id, self.own, self.wrote, self.diffs = (before[key] for key in ("run", "own", "wrote", "diffs"))
        self.goal_file, self._launches = Path(before["goal_file"]), launches

    def finish(self, answer=None):
        """As a person would: by an `answer`, or else by starting the goal again."""
        self.assert_old_iterations_show()
        run = answer() if answer else self.supervisor.start(self.goal_file)
        assert (run.id, run.status) == (self.id, "succeeded"), self.supervisor.escalation(run.id)
        self.assert_old_iterations_show()
        return run

    def assert_old_iterations_show(self):
        for run_id, iterations in self.diffs.items():
            for number, lines in enumerate(iterations, 1):
                patch = self.supervisor.diff(run_id, number).diff
                assert [line for line in patch.splitlines() if line.startswith(("+", "-"))] == lines

    @property
    def launches(self):
        return sorted(self._launches.read_text().split())

    def unfinished(self, *tasks):
        """No agent is paid again for work that it had finished."""
        return [task for task in tasks if f"{task}.txt" not in self.wrote]

    def in_checkout(self, names):
        return {name: (self.project / name).read_text() for name in names}

    def assert_branch_adds(self, run, work):
        """And nothing else, such as what `copy` or the setup made. The user's checkout is as it was."""
        inside = self.goal_file.parent.relative_to(self.project)
        changed = git(self.project, "diff", "--name-only", "main", run.branch).splitlines()
        found = {name: git(self.project, "show", f"{run.branch}:{name}") + "\n" for name in changed}
        assert found == {str(inside / name): text for name, text in (self.wrote | work).items()}
        assert self.in_checkout(self.own) == self.own
        assert git(self.project, "status", "--porcelain") == "?? draft.txt"
        if self.remote.exists():
            assert git(self.remote, "rev-parse", run.branch) == git(self.project, "rev-parse", run.branch)

    def commits_of(self, run, name):
        return git(self.project, "rev-list", f"main..{run.branch}", "--", f":(glob)**/{name}").split()


@pytest.fixture
def open_case(stored, tmp_path, monkeypatch):
    launches = tmp_path / "launches"
    launches.touch()
    monkeypatch.setenv("STORED", str(stored))
    monkeypatch.setenv("LAUNCHES", str(launches))
    with Supervisor(stored / "home") as supervisor:
        yield lambda name: Case(supervisor, stored / name, launches)


@pytest.mark.parametrize("stopped", IN_PLACE)
def test_a_run_in_place(open_case, stopped):
    case = open_case(f"in-place-{stopped}")

    def restore_and_resume():
        assert case.supervisor.get(case.id).trigger == "tampering"
        case.supervisor.restore(case.id)
        return case.supervisor.resume(case.id)

    case.finish(restore_and_resume if stopped == "escalated-for-tampering" else None)

    expected = case.own | case.wrote | {"work.txt": "work\n"}
    assert case.in_checkout(expected) == expected
    assert case.launches == case.unfinished("work")


@pytest.mark.parametrize("stopped", ON_A_BRANCH)
def test_a_run_on_a_branch(open_case, stopped):
    case = open_case(f"branch-{stopped}")

    run = case.finish()

    case.assert_branch_adds(run, {"work.txt": "work\n"})
    assert len(case.commits_of(run, "work.txt")) == 1
    assert case.launches == case.unfinished("work")


@pytest.mark.parametrize("stopped", PLANS)
def test_a_plan(open_case, stopped):
    """Its tasks `a` and `b` work side by side. Where `b` is parked, `c` waits for it."""
    case = open_case(f"plan-{stopped}")
    runs = {task.id: task.run_id for task in case.supervisor.get(case.id).tasks}

    def answer():
        assert case.supervisor.get(runs["b"]).trigger == "blocked"
        return case.supervisor.resume(runs["b"], "Round half to even")

    run = case.finish(answer if stopped == "task-is-parked" else None)

    work = {f"{task}.txt": f"{task}\n" for task in runs} | {"PLAN.md": case.own["PLAN.md"].replace("[ ]", "[x]")}
    work |= {"shared.txt": "a\nb\n"} if "conflict" in stopped else {}
    work |= {"by-hand.txt": "mine\n"} if "persons-commit" in stopped else {}
    case.assert_branch_adds(run, work)
    assert {task.id: (task.status, [task.commit]) for task in run.tasks} == {
        task: ("landed", case.commits_of(run, f"{task}.txt")) for task in runs
    }
    assert case.launches == (["b"] if "conflict" in stopped else case.unfinished(*runs))


@pytest.mark.parametrize("stopped", RACES)
def test_a_race(open_case, stopped):
    case = open_case(f"race-{stopped}")

    run = case.finish()

    case.assert_branch_adds(run, {"work.txt": "work\n"})
    assert len(case.commits_of(run, "work.txt")) == 1
    assert set(case.launches) == set(case.unfinished("work"))
