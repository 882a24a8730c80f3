import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from supervisor.store.notifications import undelivered
from tests.harness import detach, wait_until, work
from tests.support import wait_for


@pytest.fixture
def hook():
    """A web hook that refuses its first request."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(503 if len(server.posts) == 1 else 200)
            self.end_headers()

        def log_message(self, *_): ...

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def test_a_url_is_retried_until_it_is_delivered_and_its_secret_is_never_stored(
    project, store, serve, hook, monkeypatch
):
    monkeypatch.setenv("HOOK_PATH", "k8Zq2LmV0pXw")
    project.goal(
        agent={"command": "echo 'BLOCKED: which?'"}, notify=[f"json://127.0.0.1:{hook.server_port}/${{HOOK_PATH}}"]
    )
    run = work(project)
    assert "k8Zq2LmV0pXw" not in str(undelivered(store))
    serve()
    wait_for(lambda: not undelivered(store))
    refused, (path, body) = hook.posts
    assert refused == (path, body)
    assert (path, body["title"]) == ("/k8Zq2LmV0pXw", "Needs you (blocked): Make the check pass")
    assert f"supervisor runs resume {run.id}" in body["message"]


def test_a_terminals_run_tells_the_goals_command_and_everyones_and_text_stays_text(project):
    question = "$(touch pwned) `touch pwned`; touch pwned"
    project.write("question", f"BLOCKED: {question}")
    project.goal(
        agent={"command": "grep -q magic && echo DONE || cat question"}, notify=[{"command": "cat >> ../told"}]
    )
    env = {"SUPERVISOR_NOTIFY_COMMAND": f"cat >> {project.root}/everyone"}
    run = project.json("start", exits=2, env=env)
    project.run("runs", "resume", "last", "-m", "magic", env=env)
    for file in ("told", "everyone"):
        escalated, succeeded = map(json.loads, project.lines(file))
        assert (escalated["event"], escalated["run"]["id"], succeeded["event"]) == ("escalated", run["id"], "succeeded")
        assert question in escalated["reason"]
    assert not list(project.root.rglob("pwned"))


def test_a_target_that_hangs_holds_up_neither_a_run_nor_another_target(project, store, serve):
    hangs = "until [ -f ../go ]; do sleep 0.05; done"
    project.goal(agent={"command": "echo DONE"}, notify=[{"command": hangs}, {"command": "cat >> ../told"}])
    serve(max_runs=1)
    for count in (1, 2):
        wait_until(store, detach(store, project), "succeeded")
        project.wait_for_lines("told", count)
    (project.root / "go").touch()
    wait_for(lambda: not undelivered(store))
