"""A real ntfy server, and a phone that does what its buttons say."""

import json
import os
from contextlib import contextmanager

import httpx2
import pytest

from supervisor import Supervisor
from supervisor.model.clock import now
from supervisor.reports.by_apprise import sender_for
from supervisor.reports.notifier import LAST_CHANCE, send_now
from supervisor.store.notifications import mark_failed, undelivered
from supervisor.web.server import WebServer
from tests.harness import escalation_of, wait_until, work
from tests.support import PATIENCE, free_port, listening, needs_program, wait_for

ASKS = {"command": "test -e ../answered && echo DONE || echo 'BLOCKED: may I?'"}


@contextmanager
def ntfy_server(project, monkeypatch, settings=""):
    """Yields a function that gives the messages so far."""
    port = free_port()
    config = project.write("../ntfy.yml", f"listen-http: 127.0.0.1:{port}\nlog-level: error\n{settings}")
    monkeypatch.setenv("SUPERVISOR_NOTIFY", f"ntfy://127.0.0.1:{port}/runs?image=no")
    with listening([needs_program("ntfy"), "serve", "--config", config], port):
        yield lambda: [*map(json.loads, httpx2.get(f"http://127.0.0.1:{port}/runs/json?poll=1").text.splitlines())]


@pytest.fixture
def messages(project, monkeypatch):
    with ntfy_server(project, monkeypatch) as messages:
        yield messages


@pytest.fixture
def web(monkeypatch):
    """Each use is a new server, on the same port."""
    port = free_port()
    monkeypatch.setenv("SUPERVISOR_WEB_URL", f"http://127.0.0.1:{port}")

    @contextmanager
    def serving():
        with Supervisor() as supervisor, WebServer(supervisor, "127.0.0.1", port, []).serving():
            yield

    return serving


def escalate(project, store, **keys):
    project.goal(**keys)
    run = work(project)
    send_now(store, run.id, None)
    return run


def press(action):
    return httpx2.request(action["method"], action["url"], content=action["body"])


@pytest.mark.parametrize("word", ["word ", "слово ", "🙂 "])
def test_a_long_escalation_arrives_as_text_with_its_command(project, store, messages, word):
    project.write("question", f"{word * 1500}\nBLOCKED: {word * 600}?")
    run = escalate(project, store, agent={"command": "cat question"})

    [message] = messages()
    assert len(escalation_of(run).summary.encode()) > 4096
    assert escalation_of(run).command in message["message"]
    assert not {"attachment", "actions"} & message.keys()


@pytest.mark.parametrize(
    ("url", "buttons"), [("https://ntfy.sh/runs", [True]), ("ntfy://me:pw@a.test/runs,json://b.test", [True, False])]
)
def test_ntfy_alone_gets_the_buttons_however_it_is_named(tmp_path, url, buttons):
    event = {"url": "https://inbox.test/runs/1", "run_id": "1", "escalation_id": "2", "trigger": "blocked"}
    assert ["actions=" in service.url() for service in sender_for(url, event, tmp_path)] == buttons


def test_doctor_finds_a_url_that_would_never_work(project):
    said = project.run("doctor", env={"SUPERVISOR_NOTIFY": "https://ntfy.example.com/private"}, exits=1).stdout
    assert ("ntfys://HOST/TOPIC" in said, "private" in said) == (True, False)


def test_a_refusal_is_shown_for_a_day_and_then_dropped(project, store, monkeypatch):
    monkeypatch.setattr("supervisor.reports.notifier.FLUSH_SECONDS", PATIENCE)  # time for all its tries
    with ntfy_server(project, monkeypatch, f"auth-file: {project.root}/users.db\nauth-default-access: deny-all"):
        run = escalate(project, store, agent=ASKS)
        [kept] = undelivered(store)
        assert (kept.tries, "HTTP 403" in kept.error) == (3, True)
        assert kept.due_at > now() + LAST_CHANCE / 2
        mark_failed(store, kept, kept.error, now())
        send_now(store, run.id, None)
    assert not undelivered(store)


def test_a_button_resumes_once_even_after_a_restart(project, store, messages, web, serve):
    with web():
        run = escalate(project, store, agent=ASKS)
    [message] = messages()
    resume, _, cancel = message["actions"]
    assert message["click"].endswith(f"/runs/{run.id}")
    assert message["message"].endswith(message["click"])
    (project.root / "answered").touch()

    with web():
        assert "waits for a daemon" in press(resume).text
        for late in map(press, (resume, cancel)):
            assert (late.status_code, "answered already" in late.text) == (409, True)
    serve()
    wait_until(store, run, "succeeded")


def test_a_secret_is_good_for_its_own_escalation_and_nothing_else(project, store, messages, web, serve):
    first = escalate(project, store, agent=ASKS)
    serve()
    with web():
        old = messages()[0]["actions"][0]
        assert press(old).status_code == 200
        _, accept, _ = wait_for(lambda: messages()[1:])[0]["actions"]

        assert press(old).status_code == 409
        assert [press(accept | {"body": body}).status_code for body in (old["body"], "")] == [403, 403]
        bearer = {"Authorization": f"Bearer {accept['body']}"}
        assert httpx2.get(messages()[0]["click"], headers=bearer).status_code == 401
        assert press(accept).status_code == 200
    assert not wait_until(store, first, "succeeded").verified


def test_the_server_answers_to_the_name_in_its_links(project, web, monkeypatch):
    address = os.environ["SUPERVISOR_WEB_URL"]
    monkeypatch.setenv("SUPERVISOR_WEB_URL", "https://inbox.example.com:8443/")
    with web():
        replies = [httpx2.get(address, headers={"Host": name}) for name in ("inbox.example.com", "other.example.com")]
    assert [reply.status_code for reply in replies] == [401, 400]
