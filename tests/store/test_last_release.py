"""Runs that the last release was working when it was killed, one in each phase, go on to their end."""

import io
import json
import os
import subprocess
import sys
import tarfile

import pytest
from sqlalchemy import create_engine, text

from supervisor import Supervisor
from supervisor.git.checkpoints import Checkpoints
from tests.folder import Folder
from tests.harness import attempts_of, work
from tests.support import ROOT, Project, wait_for

RELEASE = "65df231"
HANG = "[ -f ../upgraded ] || { echo >> ../hanging; sleep 99; }"
CHECK = "test -f ok"
STOPPED_IN = {
    "setup": {"setup": HANG},
    "first-check": {"check": f"{HANG}; {CHECK}"},
    "briefing": {"agent": {"command": "[ -f ../upgraded ] || { echo >> ../hanging; exit 75; }; touch ok"}},
    "agent": {"agent": {"command": f"touch half; {HANG}; touch ok"}},
    "check": {"check": f"{CHECK} && {{ {HANG}; }}"},
}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE, "supervisor", "migrations"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE}, which a shallow clone lacks")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    return folder


def phases(home):
    url = os.environ.get("SUPERVISOR_DATABASE_URL", f"sqlite:///{home}/supervisor.db")
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.connect() as db:
        stored = db.scalars(text("SELECT CAST(value AS TEXT) FROM state WHERE key = 'position'")).all()
    engine.dispose()
    return sorted(json.loads(position)["phase"] for position in stored)


@pytest.mark.new_home
def test_a_run_stopped_in_any_phase_goes_on(any_database, project, release):
    projects = {phase: Project(project.root, phase) for phase in STOPPED_IN}
    processes = []
    try:
        for phase, each in projects.items():
            each.goal(**{"agent": {"command": "touch ok"}, "check": CHECK, "protect": "goal.yaml"} | STOPPED_IN[phase])
            command, env = [sys.executable, "-m", "supervisor", "start"], os.environ | {"PYTHONPATH": str(release)}
            processes.append(subprocess.Popen(command, cwd=each.workspace, env=env, stdout=subprocess.DEVNULL))
        project.wait_for_lines("hanging", len(projects))
        wait_for(lambda: phases(project.home) == sorted(projects), "a run in each phase")
    finally:
        for process in processes:
            process.kill()
            process.wait()
    (project.root / "upgraded").touch()
    ended = {phase: work(each) for phase, each in projects.items()}
    assert {(run.status, run.verified) for run in ended.values()} == {("succeeded", True)}
    with Supervisor() as supervisor:
        assert supervisor.restore(ended["agent"].id, 0).removed == ["half", "ok"]
    assert [attempt["files"] for attempt in attempts_of(ended["agent"])] == [["half"], ["ok"]]


def test_its_checkpoints_open(release, tmp_path):
    """It wrote a pack for each, so a long run has more than can be open at once."""
    script = """if True:
        from pathlib import Path
        from supervisor.workspace.checkpoints import Checkpoints
        checkpoints = Checkpoints(Path("../checkpoints"), Path.cwd())
        for turn in range(70):
            Path("src/turn").write_text(str(turn))
            print(checkpoints.take())
    """
    folder = Folder(tmp_path / "old")
    folder.write({".gitignore": ".env", ".env": "mine", "src/turn": ""})
    taken = folder.sh(f"PYTHONPATH={release} {sys.executable} -c '{script}'").split()
    checkpoints = Checkpoints(tmp_path / "checkpoints", folder.path)
    assert checkpoints.take() == taken[-1]
    assert [checkpoints.read(checkpoint, "src/turn") for checkpoint in taken] == [b"%d" % turn for turn in range(70)]
    assert "-0\n" in checkpoints.diff(taken[0], taken[-1])
    folder.write({".gitignore": "", "new": ""})
    checkpoints.restore(taken[0])
    assert folder.sh("ls -A; cat src/turn").split() == [".env", ".gitignore", "src", "0"]
