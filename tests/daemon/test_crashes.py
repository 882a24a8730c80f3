"""kill -9 at seeded random moments, while command and built-in agents work. `TEST_KILLS=1000` makes it long."""

import json
import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from datetime import date, timedelta
from itertools import count
from pathlib import Path

import psutil
import pytest

from supervisor.api.answers import Answer, prepare
from supervisor.ledger.markdown import BEGIN, END
from supervisor.model.run import Status
from supervisor.store.database import Store, patiently
from supervisor.store.escalations import escalations_of
from supervisor.store.notifications import undelivered
from supervisor.store.records import read_attempts, read_messages
from supervisor.store.runs import get_run, list_runs
from supervisor.store.spend import spent_on
from tests.harness import detach
from tests.model_server import ModelServer, Say, shell
from tests.support import NO_SHORTCUTS, ROOT, Project, needs, wait_for

KILLS = int(os.environ.get("TEST_KILLS", "12" if NO_SHORTCUTS else "4"))
AT_ONCE = 4
# So that a kill lands in the daemon's work, and not in seconds of starting up.
WARM = {
    "forked": True,
    "imported": ("supervisor.agents.builtin.client", "pydantic_ai.models.openai", "openai.resources.chat"),
}

# Whatever works in a workspace holds a lock there, and so does the straggler that it leaves behind.
ALONE = "exec 9> ../$SUPERVISOR_RUN_ID.lock; flock -n 9 || echo overlap >> ../overlaps; setsid sleep 600 & "
COMMAND = (
    ALONE
    + """
    echo $SUPERVISOR_RUN_ID $SUPERVISOR_ITERATION >> ../launches; echo x >> work; sleep 0.03
    [ $(wc -l < work) -ne 2 ] || echo 'BLOCKED: may I go on?'
    echo '{"tokensUsed": 100, "costUsd": 0.25}'
"""
)
KEYS = {
    "check": "[ $(wc -l < work) -ge 5 ]",
    "breaker": {"max_iterations": None, "stagnation": None, "no_progress": None},
    "notify": [{"command": "cat > ../told.$$ && cat ../told.$$ >> ../told && rm ../told.$$"}],
}


def model(request):
    """Calls a tool twice, each time with a number of its own, and then stops or asks."""
    if request.results and len(request.turns) > 2 and request.turns[-3].results:
        return "BLOCKED: may I go on?" if request.number % 2 else "That is all for now."
    return Say(calls=[shell(f"{ALONE} echo {request.number} | tee -a ../calls work; sleep 0.03")])


class Night:
    """Keeps runs going, answers their questions, and remembers all that it has seen committed."""

    def __init__(self, root, store, server):
        self.root, self.store, self.server = root, store, server
        self.names = count()
        self.active, self.seen = [None] * AT_ONCE, {}

    def tend(self, *, refill=True):
        for slot, run in enumerate(self.active):
            run = run and patiently(lambda run=run: get_run(self.store, run.id))
            if run and run.status is Status.ESCALATED:
                run = prepare(self.store, run, Answer("yes"), detach=True)()
            elif refill and (not run or run.status is Status.SUCCEEDED):
                project = Project(self.root, f"run-{next(self.names)}")
                project.write("work", "")
                project.goal(agent=self.server.agent() if slot % 2 else {"command": COMMAND}, **KEYS)
                run = detach(self.store, project)
            self.active[slot] = run
        return self.active

    def wait_for_commits(self, slot, commits):
        began = self.tend()[slot]
        wait_for(lambda: (run := self.tend()[slot]).id != began.id or run.commits >= began.commits + commits, "work")

    def remember(self):
        for run in self.active:
            self.seen[run.id] = self.records(run)
            with suppress(FileNotFoundError):
                page = Path(run.workspace, "STATE.md").read_text()
                assert (page[: len(BEGIN)], page[-len(END) - 1 :]) == (BEGIN, END + "\n")

    def records(self, run):
        now = list(read_messages(self.store, run.id)), read_attempts(self.store, run.id)
        for before, after in zip(self.seen.get(run.id, ([], [])), now, strict=True):
            assert after[: len(before)] == before
        return now

    def finish(self):
        wait_for(lambda: all(run.status is Status.SUCCEEDED for run in self.tend(refill=False)), "the last runs")
        wait_for(lambda: not undelivered(self.store), "the notifications")


def processes_in(folder):
    return [p.info for p in psutil.process_iter(["cwd", "cmdline"]) if (p.info["cwd"] or "").startswith(str(folder))]


def audit(project, night):
    store, runs = night.store, list_runs(night.store)
    told = [json.loads(line) for line in project.lines("told")]
    escalations = []
    for run in runs:
        messages, attempts = night.records(run)
        assert [stored.message.seq for stored in messages] == list(range(1, run.last_seq + 1))
        assert [attempt.iteration for attempt in attempts] == list(range(1, run.iterations + 1))
        calls = [call.id for stored in messages for call in stored.message.calls]
        assert sorted(calls) == sorted(result.id for stored in messages for result in stored.message.results)
        assert sum(attempt.body["tokensUsed"] for attempt in attempts) == run.tokens_used
        assert sum(attempt.body["costUsd"] for attempt in attempts) == pytest.approx(run.cost_usd)
        escalations += escalations_of(store, run.id)
    assert {escalation.trigger for escalation in escalations} <= {"blocked", "environment"}
    assert all("crashed" in escalation.reason for escalation in escalations if escalation.trigger == "environment")
    questions = [(e.run_id, e.iteration) for e in escalations if e.trigger == "blocked"]
    for once_each in (questions, project.lines("calls"), project.lines("launches")):
        assert once_each
        assert len(once_each) == len(set(once_each))
    assert {event["escalation_id"] for event in told if event["event"] == "escalated"} == {e.id for e in escalations}
    assert {event["run_id"] for event in told if event["event"] == "succeeded"} == {run.id for run in runs}
    assert (project.lines("overlaps"), night.server.invalid) == ([], [])
    days = [date.today() - timedelta(days=ago) for ago in (0, 1)]  # noqa: DTZ011
    assert sum(spent_on(store, day).tokens for day in days) == sum(run.tokens_used for run in runs)
    return Counter(
        runs=len(runs),
        attempts=sum(run.iterations for run in runs),
        messages=sum(run.last_seq for run in runs),
        tool_calls=len(project.lines("calls")),
        escalations=len(escalations),
        notified_twice=len(told) - len({event["id"] for event in told}),
    )


def test_a_daemon_that_is_killed_again_and_again_loses_and_repeats_nothing(project, any_database):
    chance = random.Random(KILLS)
    with Store() as store, ModelServer(model, keep=False) as server:
        night = Night(project.root, store, server)
        for _ in range(KILLS):
            night.tend()
            daemon = project.spawn("daemon", **WARM)
            night.wait_for_commits(chance.randrange(AT_ONCE), chance.randint(0, 8))
            time.sleep(chance.uniform(0, 0.05))  # the moment, not a wait
            daemon.kill()
            assert daemon.wait() == -signal.SIGKILL, daemon.output.read_text()
            night.remember()
        wait_for(lambda: not processes_in(project.root), "the last daemon's children to be gone")
        project.spawn("daemon", **WARM)
        night.finish()
        assert not [log for log in project.root.glob("*.out") if "task failed" in log.read_text()]
        print(f"\n{KILLS} kills on {any_database}: {dict(audit(project, night))}")
        if any_database == "sqlite":
            with store.reading() as db:
                assert db.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"


@pytest.fixture
def restart_postgres(monkeypatch):
    """A server for this test alone."""
    needs("TEST_POSTGRES_BIN", "PostgreSQL's programs")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("SUPERVISOR_DATABASE_URL", f"postgresql://tester@127.0.0.1:{port}/postgres")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # where the server's own user may enter

        def control(action):
            subprocess.run(["sh", ROOT / "tests/postgres.sh", action, folder, str(port)], check=True)

        control("start")
        yield lambda: control("restart")
        control("stop")


def test_a_database_that_restarts_mid_run_loses_nothing(project, restart_postgres):
    with Store() as store, ModelServer(model, keep=False) as server:
        night = Night(project.root, store, server)
        daemon = project.spawn("daemon")
        for slot in range(3):
            night.wait_for_commits(slot, 4)
            night.remember()
            restart_postgres()
        night.finish()
        audit(project, night)
        assert daemon.poll() is None
        assert not any(a.body.get("interrupted") for run in list_runs(store) for a in read_attempts(store, run.id))
