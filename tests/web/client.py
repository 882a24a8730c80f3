"""A client for the real server, and goals that end in known ways."""

import html
import re
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from urllib.parse import urlencode, urlsplit

from sqlalchemy import select

from supervisor.model.clock import now
from supervisor.model.run import new_id
from supervisor.store import tables
from supervisor.store.database import Store
from supervisor.store.runs import get_run
from tests.harness import work
from tests.support import wait_for

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script> [a](http://a.invalid) ![b](/b) [red]c"


@dataclass
class Reply:
    status: int
    headers: HTTPMessage
    body: str

    @property
    def text(self):
        """What a person would read."""
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.body)).split())


class Site:
    def __init__(self, sign_in_url):
        self.sign_in_url = sign_in_url
        self.url, _, self.token = sign_in_url.partition("/?token=")
        self.port = urlsplit(self.url).port
        self.bearer = {"Authorization": f"Bearer {self.token}"}

    def send(self, method, path, headers=None, body=None):
        """With no headers but those given, and without following a redirect."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=90)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, path, status=200):
        reply = self.send("GET", path, self.bearer | {"Accept": "text/html"})
        assert reply.status == status, reply.body
        return reply

    def post(self, path, headers=None, **fields):
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        return self.send("POST", path, form | (self.bearer if headers is None else headers), urlencode(fields))


def site_of(process):
    def printed():
        assert process.poll() is None, process.output.read_text()
        return re.search(r"Sign in at (\S+)\n", process.output.read_text())

    return Site(wait_for(printed, "the sign-in link")[1])


def blocked(project, **keys):
    """A run whose agent asks a question, and finishes once its briefing says `Use the blue one`."""
    agent = "if grep -q 'Use the blue one'; then echo blue > choice; echo Chose; else echo 'BLOCKED: Which one?'; fi"
    project.goal(**{"agent": {"command": agent}, "check": "test -e choice"} | keys)
    return work(project)


def marked_up(project):
    """A run with markup in its goal, its action, its error, and a file's name and content."""
    project.write("said", f"{MARKUP} \x1b[31mred\x1b]0;title\x07\n")
    agent = "cat said > '<img src=y>'; cat said"
    project.goal(goal=MARKUP, agent={"command": agent}, check="cat said; false", breaker={"max_iterations": 1})
    return work(project)


def now_of(run):
    with Store() as store:
        return get_run(store, run.id)


def copy_of(store, run, **columns):
    """Another run in the same state, which is quicker than working one."""
    name = new_id()
    columns.setdefault("project", columns.get("workspace", run.project))
    with store.writing() as db:
        [row] = rows_of(db, tables.runs, run)
        db.execute(tables.runs.insert(), row | {"id": name, "goal_file": f"/{name}.yaml"} | columns)
        db.execute(tables.state.insert(), [row | {"run_id": name} for row in rows_of(db, tables.state, run)])
        for row in rows_of(db, tables.escalations, run):
            db.execute(tables.escalations.insert(), row | {"id": new_id(), "run_id": name, "created_at": now()})
    return get_run(store, name)


def rows_of(db, table, run):
    key = table.c.id if table is tables.runs else table.c.run_id
    return [row._asdict() for row in db.execute(select(table).where(key == run.id))]
