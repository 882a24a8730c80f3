"""python-telegram-bot, against a Bot API server on loopback."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from urllib.parse import parse_qsl

import pytest

from supervisor import Supervisor
from supervisor.api import control
from supervisor.errors import ConflictError
from supervisor.store.notifications import undelivered
from tests.harness import detach, escalation_of, wait_until, work
from tests.support import wait_for

TOKEN, BOT, OWNER, STRANGER = "42:dummy-token-for-the-test", 42, 7, 8
ASKS = {"command": "grep -q magic && echo DONE || echo 'BLOCKED: which *word*?'"}


def user(number):
    return {"id": number, "is_bot": number == BOT, "first_name": "Test", "username": f"user{number}"}


def message(number, sender, text, **more):
    return {
        "message_id": number,
        "date": 1,
        "chat": {"id": OWNER, "type": "private"},
        "from": user(sender),
        "text": text,
    } | more


class BotApi(BaseHTTPRequestHandler):
    def do_POST(self):
        given = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        status, result = self.server.call(self.path.removeprefix(f"/bot{TOKEN}/"), given)
        body = {"ok": True, "result": result} if status == 200 else {"ok": False, "description": result}
        with suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_): ...


class Chat(ThreadingHTTPServer):
    """Keeps each update until a poll confirms it, as Telegram does."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), BotApi)
        self.sent, self.pop_ups, self.updates, self.confirmed, self.down = [], [], [], 0, 0
        self.changed = threading.Condition()

    def call(self, method, given):
        if method == "getUpdates":
            if self.down:
                self.down -= 1
                return 502, "Bad Gateway"
            with self.changed:
                self.confirmed = max(self.confirmed, int(given.get("offset", 0)))
                self.changed.wait_for(lambda: self.updates[self.confirmed :], 1)
                return 200, self.updates[self.confirmed :]
        if method == "sendMessage":
            if len(given["text"].encode("utf-16-le")) > 2 * 4096 or "parse_mode" in given:
                return 400, "Bad Request: message is too long"
            markup = {"reply_markup": json.loads(given["reply_markup"])} if "reply_markup" in given else {}
            self.sent.append(message(len(self.sent) + 1, BOT, given["text"], **markup))
            return 200, self.sent[-1]
        if method == "answerCallbackQuery":
            self.pop_ups.append(given["text"])
        if method.startswith("/"):
            return 401, "Unauthorized"
        return 200, user(BOT) if method == "getMe" else True

    def add(self, **update):
        with self.changed:
            self.updates.append({"update_id": len(self.updates)} | update)
            self.changed.notify_all()

    def reply(self, asked, text, sender=OWNER):
        self.add(message=message(1000, sender, text, reply_to_message=asked))

    def press(self, asked, label, sender=OWNER):
        [data] = [key["callback_data"] for key in asked["reply_markup"]["inline_keyboard"][0] if label in key["text"]]
        assert len(data.encode()) <= 64
        self.add(callback_query={"id": "1", "from": user(sender), "chat_instance": "1", "message": asked, "data": data})

    def saying(self, words, times=1):
        def found():
            messages = [each for each in self.sent if words in each["text"]]
            return messages[times - 1 :]

        return wait_for(found, f"the bot to say {words!r}")[0]

    def drain(self):
        wait_for(lambda: self.confirmed == len(self.updates))


@pytest.fixture
def chat(monkeypatch):
    with Chat() as chat:
        monkeypatch.setenv("SUPERVISOR_TELEGRAM_TOKEN", TOKEN)
        monkeypatch.setenv("SUPERVISOR_TELEGRAM_USERS", str(OWNER))
        monkeypatch.setenv("SUPERVISOR_TELEGRAM_URL", f"http://127.0.0.1:{chat.server_port}")
        threading.Thread(target=chat.serve_forever, args=[0.02]).start()
        yield chat
        chat.shutdown()


def test_a_reply_answers_once_and_only_a_listed_users(project, store, chat, serve, monkeypatch):
    monkeypatch.setenv("SUPERVISOR_WEB_URL", "https://inbox.example.com/?token=never-sent")
    project.goal(agent={"command": f"env >> ../env; {ASKS['command']}"})
    run = detach(store, project)
    serve()
    asked = chat.saying("which *word*?")
    assert f"https://inbox.example.com/runs/{run.id}\n" in asked["text"]

    chat.reply(asked, "magic", STRANGER)
    chat.press(asked, "Cancel", STRANGER)
    chat.reply(asked | {"from": user(STRANGER)}, "magic")
    chat.drain()
    assert escalation_of(run)
    assert [each["text"][:9] for each in chat.sent[1:]] == ["To answer"]

    chat.reply(asked, "magic")
    chat.press(asked, "Cancel")
    chat.saying("goes on")
    chat.saying("answered already")
    chat.saying("Succeeded")
    assert wait_until(store, run, "succeeded").iterations == 2
    assert "never-sent" not in str(chat.sent)
    assert TOKEN not in str(project.lines("env"))


@pytest.mark.parametrize(("label", "status"), [("Accept", "succeeded"), ("Cancel", "cancelled")])
def test_a_button_ends_the_run(project, store, chat, serve, label, status):
    project.goal(agent=ASKS, check="false")
    run = work(project)
    serve()
    chat.press(chat.saying("Needs you"), label)
    assert not wait_until(store, run, status).verified


def test_a_button_of_an_earlier_escalation_does_not_answer_the_next(project, store, chat, serve):
    project.goal(agent={"command": "date +%N > work"}, check="false", breaker={"max_iterations": 1})
    run = work(project)
    serve()
    first = chat.saying("Needs you")
    chat.press(first, "Double the cap")
    chat.saying("max_iterations of 2")
    chat.saying("Needs you", times=2)
    for label in ("Double the cap", "Accept", "Cancel"):
        chat.press(first, label)
    chat.saying("answered already", times=3)
    assert wait_until(store, run, "escalated").iterations == 2


def test_tampering_has_no_resume_and_a_press_on_a_very_old_message_is_answered(project, store, chat, serve):
    project.goal(agent={"command": "touch rules"}, check="false", protect=["rules"])
    work(project)
    serve()
    asked = chat.saying("tampering")
    assert [key["text"] for key in asked["reply_markup"]["inline_keyboard"][0]] == ["Accept as it is", "Cancel the run"]
    chat.reply(asked, "Go on")
    chat.saying("First undo or accept")
    chat.press(asked | {"date": 0}, "Cancel")
    assert "is cancelled" in wait_for(lambda: chat.pop_ups)[0]


def test_a_cancel_loses_to_an_answer_that_came_in_between(project, store):
    project.goal(agent=ASKS)
    seen = work(project)
    escalation = escalation_of(seen)
    with Supervisor() as supervisor:
        supervisor.resume(seen.id, detach=True)
        with patch.object(control, "open_escalation", return_value=escalation), pytest.raises(ConflictError):
            control.cancel(store, seen, escalation.id)
        with pytest.raises(ConflictError, match="answered already"):
            supervisor.cancel(seen.id, escalation_id=escalation.id)
        assert supervisor.get(seen.id).status == "queued"


def test_a_token_that_is_rejected_is_reported_and_not_shown(project, chat):
    daemon = project.spawn("daemon", env={"SUPERVISOR_TELEGRAM_TOKEN": "42:revoked-dummy-token"})
    assert "revoked" not in wait_for(lambda: "rejected" in (said := daemon.output.read_text()) and said)


def test_an_answer_survives_a_restart_and_an_outage(project, store, chat, serve):
    project.goal(agent=ASKS)
    run = project.json("start", exits=2)
    chat.reply(chat.saying("Needs you"), "magic")
    chat.down = 1
    serve()
    chat.saying(f"Run {run['id']} goes on")
    chat.saying("Succeeded")


def test_a_long_page_is_cut_and_can_still_be_answered(project, store, chat, serve):
    project.write("question", "🙂 " * 3000 + "\nBLOCKED: " + "🙂?" * 1000)
    project.goal(agent={"command": "grep -q magic && echo DONE || cat question"})
    run = work(project)
    serve()
    asked = chat.saying("characters cut")
    assert escalation_of(run).command in asked["text"]
    chat.reply(asked, "magic")
    wait_until(store, run, "succeeded")
    wait_for(lambda: not undelivered(store))


def test_a_bot_that_could_hear_nobody_is_refused_with_the_remedy(project, chat):
    env = {"SUPERVISOR_TELEGRAM_USERS": "@name"}
    assert "numeric ids" in project.run("daemon", env=env, exits=1).stderr
    assert "numeric ids" in project.run("doctor", env=env, exits=1).stdout
