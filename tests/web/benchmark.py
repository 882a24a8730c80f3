"""Times the pages over HTTP on a large database: python -m tests.web.benchmark

Real runs are made first, and their rows are then copied many times.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

from supervisor import Supervisor
from supervisor.store import tables
from supervisor.web.server import WebServer
from tests.harness import work
from tests.model_server import ModelServer, Say, shell
from tests.support import Project
from tests.web.client import Site, blocked, rows_of
from tests.web.spending import add_spend

RUNS, ESCALATED, ITERATIONS, STEPS = 10_000, 1_000, 1_000, 20_000


def add_many_runs(store, project):
    run = blocked(project)
    with store.writing() as db:
        [row], [escalation] = rows_of(db, tables.runs, run), rows_of(db, tables.escalations, run)
        state, ids = rows_of(db, tables.state, run), [f"{number:012x}" for number in range(RUNS)]
        copies = [row | {"id": name, "goal_file": name, "trend": [9, 7, 4, 4, 2]} for name in ids]
        db.execute(tables.runs.insert(), copies[:ESCALATED] + [c | {"status": "succeeded"} for c in copies[ESCALATED:]])
        db.execute(tables.escalations.insert(), [escalation | {"id": name, "run_id": name} for name in ids[:ESCALATED]])
        db.execute(tables.state.insert(), [item | {"run_id": name} for name in ids[:ESCALATED] for item in state])
    add_spend(store, ids, days=90)


def run_of_many_iterations(store, project):
    """Each with as much of the check's output as is ever kept."""
    run = blocked(project, check="seq 20000; echo '3 failed, 1 passed in 0.1s'; false")
    with store.writing() as db:
        [row] = rows_of(db, tables.attempts, run)
        db.execute(tables.attempts.insert(), [row | {"iteration": number} for number in range(2, ITERATIONS + 1)])
        db.execute(tables.runs.update().where(tables.runs.c.id == run.id).values(iterations=ITERATIONS))
    return run


def run_of_many_steps(store, project):
    with ModelServer([Say(calls=[shell("seq 500")]), "BLOCKED: What now?"]) as server:
        project.goal(agent=server.agent(), check="false")
        run = work(project)
        with store.writing() as db:
            step = sorted(rows_of(db, tables.messages, run), key=lambda row: row["seq"])[1:3]
            copies = [row | {"seq": seq} for seq, row in enumerate(step * STEPS, run.last_seq + 1)]
            db.execute(tables.messages.insert(), copies)
            db.execute(tables.runs.update().where(tables.runs.c.id == run.id).values(last_seq=copies[-1]["seq"]))
        return work(project)  # in which the agent reduces its view, and stores it


def milliseconds(site, path):
    began = time.process_time()
    site.get(path)
    return 1000 * (time.process_time() - began)


def main(root):
    os.environ["SUPERVISOR_HOME"] = str(root / "home")
    os.environ.pop("SUPERVISOR_DATABASE_URL", None)
    with Supervisor() as supervisor:
        store = supervisor.store
        add_many_runs(store, Project(root, "runs"))
        long = f"/runs/{run_of_many_iterations(store, Project(root, 'iterations')).id}"
        steps = f"/runs/{run_of_many_steps(store, Project(root, 'steps')).id}/transcript"
        paths = ["/", "/?page=50", "/?q=nothing", "/runs", "/runs?page=200", "/runs?q=nothing", "/start", "/metrics"]
        paths += [long, f"{long}/iterations/500", "/api/runs/last", f"/api{long}"]
        paths += ["/spend", "/spend?days=90", "/api/spend", "/api/spend?by=agent", "/api/spend?by=day&since=7d"]
        paths += ["/api/runs", "/api/runs?offset=9950", "/api/runs?q=nothing", "/api/inbox", "/api/inbox?offset=950"]
        paths += ["/runs?status=escalated", "/api/runs?status=succeeded", "/api/inbox?q=nothing"]
        server = WebServer(supervisor, "127.0.0.1", 0)
        with server.serving():
            for path in [*paths, steps, f"{steps}?from=20000", f"{steps}?iteration=2"]:
                first, *later = (milliseconds(Site(server.sign_in_url), path) for _ in range(10))
                print(f"{path:50} first {first:4.0f} ms of CPU, then {statistics.median(later):3.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
