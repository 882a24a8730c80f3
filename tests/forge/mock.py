"""What the mocks of GitHub and GitLab share: a forge's state over real git repositories, and its HTTP server.

The public methods are what people do there. real_gitea.py has the same ones, so one test serves all three forges.
"""

import json
import re
import socketserver
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.branches.repository import git

ME, FRIEND, STRANGER, BOT = "tester", "friend", "stranger", "linter"
"""Our own login, which is the repository's admin; someone who can push; someone who can only read; a bot."""
TOKEN = "dummy"


class Refusal(Exception):  # noqa: N818 - it also carries a redirect
    def __init__(self, status, message, headers=None):
        self.answer = status, headers or {}, {"message": message}


@dataclass
class Note:
    id: int
    by: str
    at: str
    text: str
    editor: str | None = None
    verdict: str | None = None
    """On a review: `approved`, `changes requested` or `commented`."""
    path: str | None = None
    line: int | None = None


@dataclass
class Topic:
    """An issue or, if it has a branch, a request."""

    number: int
    by: str
    title: str
    text: str
    updated: str
    state: str = "open"
    closed_by: str | None = None
    labels: set = field(default_factory=set)
    events: list = field(default_factory=list)
    """Each is what happened (`label`, `unlabel`, `title` or `text`), by whom, when, and the label."""
    notes: list = field(default_factory=list)
    repository: str | None = None
    branch: str | None = None
    target: str | None = None
    draft: bool = False


@dataclass
class CiJob:
    id: int
    commit: str
    name: str
    outcome: str
    log: str | None
    """None for the status of an outside service."""
    at: str


class MockForge:
    name = "team/app"
    host: str
    routes: tuple
    """Each is a method, a pattern of the path, and the name of what answers."""

    def __init__(self, folder):
        self.folder, self.repositories, self.ids = folder, [], count(1)
        self.issues, self.requests, self.jobs = {}, {}, []
        self.writers = {ME, FRIEND, BOT}
        self.calls = []
        """The method and path of each."""
        self.faults = []
        """Answers that the next calls get in place of their own."""
        self.broken = {}
        """The status that every call gets whose path has this ending."""
        self.token = TOKEN
        self._time = datetime.now(UTC).replace(microsecond=0)
        self._add_repository(self.name, "init", "-b", "main")

    # What people do.

    def url(self, name=None):
        return f"http://{self.host}/{name or self.name}.git"

    def is_empty(self):
        return not self.tip(self.name, "main")

    def fork(self, by):
        """Returns its name."""
        self._add_repository(f"{by}/app", "clone", self._folder(self.name))
        return f"{by}/app"

    def later(self):
        """Let the forge's clock move on."""
        self._time += timedelta(seconds=1)

    def open_issue(self, by, title, text, label=None):
        number = self._next_number(self.issues)
        self.issues[number] = Topic(number, by, title, text, self.now())
        if label:
            self.label(number, by, label)
        return number

    def label(self, number, by, label):
        self.issues[number].labels.add(label)
        self._record(number, "label", by, label)

    def unlabel(self, number, by, label):
        self.issues[number].labels.remove(label)
        self._record(number, "unlabel", by, label)

    def edit_issue(self, number, by, **words):
        for what, value in words.items():
            setattr(self.issues[number], what, value)
            self._record(number, what, by)

    def close(self, thread, number, by=ME):
        topic = self.topic(thread, number)
        topic.state, topic.closed_by = "closed", by

    def open_request(self, by, repository, branch, text=""):
        return self.add_request(by, repository, branch, "main", "Theirs", text).number

    def edit_request(self, number, text):
        self.requests[number].text = text

    def all_requests(self):
        return [vars(request) for request in self.requests.values()]

    def merge(self, number):
        request = self.requests[number]
        git(self._folder(request.repository), "push", "-q", self._folder(self.name), f"{request.branch}:main")
        request.state = "merged"

    def comment(self, thread, number, by, text, **more):
        note = Note(next(self.ids), by, self.now(), text, **more)
        self.topic(thread, number).notes.append(note)
        self.topic(thread, number).updated = self.now()
        return note.id

    def edit_comment(self, note_id, by, text):
        topics = (*self.issues.values(), *self.requests.values())
        [note] = (note for topic in topics for note in topic.notes if note.id == note_id)
        note.text, note.editor = text, by

    def review(self, number, by, verdict, text, on_lines=()):
        """Each of `on_lines` is a path, a line and a text."""
        self.comment("request", number, by, text, verdict=verdict)
        for path, line, words in on_lines:
            self.comment("request", number, by, words, path=path, line=line)

    def set_status(self, commit, name, outcome):
        """As an outside service does. Its summary is `NAME: OUTCOME`."""
        self.jobs.append(CiJob(next(self.ids), commit, name, outcome, None, self.now()))

    def run_job(self, commit, outcome, log):
        """The forge's own CI runs its job `test`."""
        self.jobs.append(CiJob(2**35 + next(self.ids), commit, "test", outcome, log, self.now()))

    def go_down(self):
        self.faults.append((502, {}, "<html><body>Bad Gateway</body></html>"))

    def expire_login(self):
        self.token = "another"

    # What the two APIs are made of.

    def now(self):
        return self._time.strftime("%Y-%m-%dT%H:%M:%SZ")

    def topic(self, thread, number):
        if not (topic := (self.issues if thread == "issue" else self.requests).get(int(number))):
            raise Refusal(404, "Not Found")
        return topic

    def tip(self, repository, branch):
        return git(self._folder(repository), "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")

    def conflicts(self, request):
        folder = self._folder(self.name)
        git(folder, "fetch", "-q", self._folder(request.repository), request.branch)
        merge = ["git", "merge-tree", "--write-tree", request.target, "FETCH_HEAD"]
        return subprocess.run(merge, cwd=folder, capture_output=True, check=False).returncode == 1

    def add_request(self, by, repository, branch, target, title, text, draft=False):
        number = self._next_number(self.requests)
        where = {"repository": repository, "branch": branch, "target": target, "draft": draft}
        self.requests[number] = Topic(number, by, title, text, self.now(), **where)
        return self.requests[number]

    def has_request(self, *where):
        return any((r.repository, r.branch, r.target, r.state) == (*where, "open") for r in self.requests.values())

    def page(self, rows, query, usual):
        size, page = min(int(query.get("per_page", usual)), 100), int(query.get("page", 1))
        link = {"Link": f'<http://{self.host}/?page={page + 1}>; rel="next"'} if page * size < len(rows) else {}
        return 200, link, rows[(page - 1) * size : page * size]

    def execute(self, schema, root, body):
        from graphql import graphql_sync

        result = graphql_sync(schema, body["query"], root, variable_values=body.get("variables"))
        errors = [{"message": error.message, **(error.extensions or {})} for error in result.errors or ()]
        return {"data": result.data} | ({"errors": errors} if errors else {})

    def answer(self, method, address, headers, data):
        self.calls.append((method, address.path))
        if self.faults:
            return self.faults.pop(0)
        for ending in filter(address.path.endswith, self.broken):
            raise Refusal(self.broken[ending], "Not now")
        if f"{headers['Authorization']} {headers['Private-Token']}".split().count(self.token) == 0:
            raise Refusal(401, "Bad credentials")
        if data and "json" not in headers.get("Content-Type", ""):
            raise Refusal(415, "Unsupported Media Type")
        given = json.loads(data) if data else dict(parse_qsl(address.query))
        for verb, pattern, name in self.routes:
            if verb == method and (found := re.fullmatch(pattern, address.path)):
                answer = getattr(self, name)(given, *map(unquote, found.groups()))
                return answer if isinstance(answer, tuple) else (200, {}, answer)
        raise Refusal(404, "Not Found")

    def _record(self, number, what, by, label=None):
        self.issues[number].events.append((what, by, self.now(), label))
        self.issues[number].updated = self.now()

    def _next_number(self, topics):
        return len(topics) + 1

    def _folder(self, name):
        return self.folder / f"{name}.git"

    def _add_repository(self, name, command, *arguments):
        git(self.folder, command, "-q", "--bare", *arguments, self._folder(name))
        git(self.folder, "config", "--global", f"url.{self._folder(name)}.insteadOf", self.url(name))
        self.repositories.append(name)


def connection(rows, *, must_limit=False, **more):
    """A GraphQL list, in pages of at most 100."""

    def resolve(_, first=None, last=None, after=None):
        if must_limit and not 0 < (first or last or 0) <= 100:
            raise ValueError("Give `first` or `last`, from 1 to 100")
        start = max(0, len(rows) - last) if last else int(after or 0)
        end = start + min(first or last or 100, 100)
        page = {"hasNextPage": end < len(rows), "endCursor": str(end)}
        return {"nodes": rows[start:end], "totalCount": len(rows), "pageInfo": page, **more}

    return resolve


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, headers, body = self.server.forge.answer(self.command, urlsplit(self.path), self.headers, data)
        except Refusal as refusal:
            status, headers, body = refusal.answer
        kind, text = ("text/plain", body) if isinstance(body, str) else ("application/json", json.dumps(body))
        self.send_response(status)
        for name, value in ({"Content-Type": kind, "Content-Length": len(text.encode())} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = do_PUT = do_PATCH = answer  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def serving(forge, socket=None):
    """On a Unix socket, or else on a loopback port."""
    server = (
        socketserver.UnixStreamServer(socket, Handler) if socket else ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    )
    server.forge = forge
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
