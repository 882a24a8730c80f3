"""A populated state folder of each released format still opens, whole, and its runs can be worked to their end.

When the format changes, add one for the new format, and leave the others as they are:
TEST_UPDATE=1 pytest tests/store/test_formats.py
"""

import json
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from supervisor.api import Supervisor, changes
from supervisor.api.schedules import add
from supervisor.model.clock import now
from supervisor.store.database import Store
from supervisor.store.escalations import inbox
from supervisor.store.notifications import undelivered
from supervisor.store.records import read_attempts, read_guidance, read_messages
from supervisor.store.runs import list_runs
from supervisor.store.schedules import list_schedules
from supervisor.store.tables import REVISION
from tests.harness import work
from tests.model_server import ModelServer, Say, shell
from tests.support import Project

FORMATS = Path(__file__).with_name("formats")
PLACE, PATH = "/PLACE", "/usr/bin:/bin"
CHECK = "test -f ok || { echo 2 failed, 1 passed in 0.1s; false; }"


def contents(store):
    runs = list_runs(store)
    with Supervisor(store.home) as supervisor:
        view = supervisor.view(runs[0].id)
    return {
        "runs": [[run.id, run.goal, run.status, run.trigger, run.iterations, run.tokens_used] for run in runs],
        "attempts": [attempt.body for run in runs for attempt in read_attempts(store, run.id)],
        "messages": [stored.to_dict() for run in runs for stored in read_messages(store, run.id)],
        "guidance": [words for run in runs for words in read_guidance(store, run.id, 0, 99)],
        "changes": [changes.diff(store, run).files for run in runs],
        "view": [message.to_dict() for message in view.messages],
        "inbox": [[escalation.id, escalation.reason, escalation.command] for escalation in inbox(store)],
        "notifications": sorted(notification.event["title"] for notification in undelivered(store)),
        "schedules": [schedule.id for schedule in list_schedules(store)],
    }


def move(home, old, new):
    """A state folder holds the paths of its workspaces."""
    for file in home.rglob("*.json*"):
        file.write_text(file.read_text().replace(str(old), str(new)))
    with closing(sqlite3.connect(home / "supervisor.db")) as db:
        db.execute("PRAGMA secure_delete = ON")
        for table, column in [
            ("runs", "workspace"),
            ("runs", "goal_file"),
            ("state", "value"),
            ("schedules", "goal_file"),
            ("escalations", "summary"),
            ("notifications", "event"),
            ("notifications", "target"),
        ]:
            db.execute(
                f"UPDATE {table} SET {column} = replace({column}, ?, ?) WHERE instr({column}, ?)",
                [str(old), str(new), str(old)],
            )
        db.commit()
        db.execute("VACUUM")


def populate(root):
    stuck, paused = Project(root, "stuck"), Project(root, "paused")
    stuck.write("spec", "protected")
    keys = {
        "check": CHECK,
        "protect": ["spec"],
        "notify": [{"command": "true"}],
        "schedule": "@daily",
        "state_file": None,
    }
    goal_file = stuck.goal(agent={"command": "echo x >> work; grep -q magic && touch ok; echo tried"}, **keys)
    work(stuck)
    work(stuck, message="Try again")
    with ModelServer(lambda request: Say(reasoning="Next.", calls=[shell(f"seq {request.number} 400")])) as server:
        manager = {"type": "sliding_window", "params": {"window_size": 6}}
        agent = server.agent("anthropic", base_url="${MODEL_URL}", conversation_manager=manager)
        paused.goal(agent=agent, check=CHECK, state_file=None)
        os.environ["MODEL_URL"] = server.url
        work(paused, stop=lambda: "paused" if server.answered > 8 else None)
    with Store() as store:
        add(store, goal_file, now())
        (root / "contents.json").write_text(json.dumps(contents(store)))


def test_the_current_format_has_a_stored_example(tmp_path, monkeypatch):
    archive = FORMATS / f"{REVISION}.tar.gz"
    if os.environ.get("TEST_UPDATE") and not archive.exists():
        monkeypatch.setenv("PATH", PATH)
        monkeypatch.setenv("MODEL_URL", "")
        populate(tmp_path)
        move(tmp_path / "home", tmp_path, PLACE)
        shutil.rmtree(tmp_path / "home/locks")
        with tarfile.open(archive, "w:gz") as tar:
            for name in ("home", "stuck", "paused", "contents.json"):
                tar.add(tmp_path / name, name)
    assert archive.exists()


@pytest.mark.parametrize("archive", sorted(FORMATS.glob("*.tar.gz")), ids=lambda path: path.name)
def test_it_opens_whole_and_its_runs_go_on(archive, tmp_path, monkeypatch):
    stuck, paused = Project(tmp_path, "stuck"), Project(tmp_path, "paused")
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="data")
    move(tmp_path / "home", PLACE, tmp_path)
    with Store() as store:
        assert json.loads(json.dumps(contents(store))) == json.loads((tmp_path / "contents.json").read_text())
    run = work(stuck, message="magic")
    assert (run.status, run.iterations) == ("succeeded", 7)
    with ModelServer([Say(calls=[shell("touch ok")]), "Finished"]) as server:
        monkeypatch.setenv("MODEL_URL", server.url)
        run = work(paused)
    assert (run.status, run.iterations, server.invalid) == ("succeeded", 1, [])
