"""A real Gitea on loopback, with the methods of `MockForge` for what people do there."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

from tests.branches.repository import git
from tests.forge.mock import BOT, FRIEND, ME, STRANGER
from tests.support import free_port, listening, wait_for

PASSWORD = "not-a-secret"
SETTINGS = """
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$10$50
[api]
MAX_RESPONSE_ITEMS = 10
[queue.push_update]
TYPE = immediate
[git.config]
core.hooksPath = {folder}/hooks
[cron.update_checker]
ENABLED = false
"""
# Each of Gitea's own three hooks starts it anew, for its internal pushes too. Only this one tells it of a push.
POST_RECEIVE = '#!/bin/sh\n[ "$GITEA_INTERNAL_PUSH" = true ] || GOGC=off exec {command} hook post-receive\n'
WORKFLOW = "name: ci\non: [push]\njobs:\n  test:\n    runs-on: any\n    steps:\n      - run: make\n"
_STATES = {"passed": "success", "failed": "failure", "running": "pending"}
_REVIEWS = {"approved": "APPROVED", "changes requested": "REQUEST_CHANGES"}


@contextmanager
def running(program):
    """Gives a client of its API, with our four people and the organisation `team`."""
    with tempfile.TemporaryDirectory() as folder:
        port, user = free_port(), "nobody" if os.getuid() == 0 else None  # it refuses to run as root
        Path(folder, "app.ini").write_text(SETTINGS.format(folder=folder, port=port))
        command = [shutil.copy(program, folder), "--config", f"{folder}/app.ini"]
        Path(folder, "hooks").mkdir()
        Path(folder, "hooks/post-receive").write_text(POST_RECEIVE.format(command=" ".join(command)))
        Path(folder, "hooks/post-receive").chmod(0o755)
        for path in (folder, f"{folder}/app.ini") if user else ():
            shutil.chown(path, user)
        options = {"user": user, "cwd": folder, "env": {"PATH": os.defpath, "HOME": folder, "USER": "gitea"}}
        account = f"--admin --username root --password {PASSWORD} --email root@example.com"
        subprocess.check_output([*command, "migrate"], **options)
        subprocess.check_output([*command, "admin", "user", "create", *account.split()], **options)
        client = httpx2.Client(base_url=f"http://127.0.0.1:{port}/api/v1", auth=("root", PASSWORD), timeout=60)
        with listening([*command, "web"], port, stdout=subprocess.DEVNULL, **options), client as api:
            for name in (ME, FRIEND, STRANGER, BOT):
                person = {"username": name, "email": f"{name}@example.com", "password": PASSWORD}
                api.post("/admin/users", json=person | {"must_change_password": False}).raise_for_status()
            api.post("/orgs", json={"username": "team"}, auth=(ME, PASSWORD)).raise_for_status()
            yield api


class RealGitea:
    """One new repository. Gitea has no bots, so ours is an account with no access."""

    program, host = "tea", "127.0.0.1"

    def __init__(self, api, folder):
        self.api, self.site, self._short = api, f"http://{self.host}:{api.base_url.port}", f"app-{os.urandom(4).hex()}"
        self.name, self._labels = f"team/{self._short}", {}
        self.ask(ME, "POST", "/orgs/team/repos", name=self._short, default_branch="main")
        self.ask(ME, "PUT", f"collaborators/{FRIEND}", permission="write")
        self.token = self.ask(ME, "POST", f"/users/{ME}/tokens", name=self._short, scopes=["all"])["sha1"]
        git(folder, "config", "--global", "credential.helper", f"!echo username=root; echo password={PASSWORD}; :")

    def ask(self, by, method, path, **fields):
        """A path that does not start with a slash is the repository's."""
        path = path if path.startswith("/") else f"/repos/{self.name}/{path}"
        reply = self.api.request(method, path, json=fields if method != "GET" else None, auth=(by, PASSWORD))
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def url(self, name=None):
        return f"{self.site}/{name or self.name}.git"

    def is_empty(self):
        """It takes a moment to see the first push."""
        return self.ask(ME, "GET", f"/repos/{self.name}")["empty"]

    def fork(self, by):
        return self.ask(by, "POST", "forks")["full_name"]

    def later(self):
        second = int(time.time())
        wait_for(lambda: int(time.time()) > second)

    def open_issue(self, by, title, text, label=None):
        labels = [self._label_id(label)] if label else []
        return self.ask(by, "POST", "issues", title=title, body=text, labels=labels)["number"]

    def label(self, number, by, label):
        self.ask(by, "POST", f"issues/{number}/labels", labels=[self._label_id(label)])

    def unlabel(self, number, by, label):
        self.ask(by, "DELETE", f"issues/{number}/labels/{self._label_id(label)}")

    def _label_id(self, label):
        if label not in self._labels:
            self._labels[label] = self.ask(ME, "POST", "labels", name=label, color="#ffffff")["id"]
        return self._labels[label]

    def edit_issue(self, number, by, **words):
        self.ask(by, "PATCH", f"issues/{number}", **{key.replace("text", "body"): new for key, new in words.items()})

    def close(self, _, number, by=ME):
        self.ask(by, "PATCH", f"issues/{number}", state="closed")

    def open_request(self, by, repository, branch, text=""):
        head = f"{repository.partition('/')[0]}:{branch}"
        return self.ask(by, "POST", "pulls", head=head, base="main", title="Theirs", body=text)["number"]

    def edit_request(self, number, text):
        self.ask(FRIEND, "PATCH", f"pulls/{number}", body=text)

    def all_requests(self):
        return [
            {"number": row["number"], "by": row["user"]["login"], "title": row["title"], "text": row["body"]}
            | {"repository": row["head"]["repo"]["full_name"], "branch": row["head"]["ref"]}
            | {"target": row["base"]["ref"], "draft": row["draft"]}
            for row in sorted(self.ask(ME, "GET", "pulls?state=all"), key=lambda row: row["number"])
        ]

    def merge(self, number):
        """Gitea refuses while it checks the request, which it may begin at any moment after a push."""
        path = f"/repos/{self.name}/pulls/{number}/merge"
        wait_for(lambda: self.api.post(path, json={"Do": "merge"}, auth=(ME, PASSWORD)).is_success, "the merge")

    def comment(self, _, number, by, text):
        return self.ask(by, "POST", f"issues/{number}/comments", body=text)["id"]

    def edit_comment(self, note_id, by, text):
        self.ask(by, "PATCH", f"issues/comments/{note_id}", body=text)

    def review(self, number, by, verdict, text, on_lines=()):
        comments = [{"path": path, "new_position": line, "body": words} for path, line, words in on_lines]
        self.ask(by, "POST", f"pulls/{number}/reviews", event=_REVIEWS[verdict], body=text, comments=comments)

    def set_status(self, commit, name, outcome):
        status = {"state": _STATES[outcome], "context": name, "description": f"{name}: {outcome}"}
        self.ask(ME, "POST", f"statuses/{commit}", **status)

    def run_job(self, commit, outcome, log):
        """We play the runner of Gitea Actions. The commit must hold `WORKFLOW`, and be the next that waits for one."""
        headers = {}

        def call(procedure, **fields):
            address = f"{self.site}/api/actions/runner.v1.RunnerService/{procedure}"
            return self.api.post(address, json=fields, headers=headers, auth=None).raise_for_status().json()

        token = self.ask(ME, "POST", "actions/runners/registration-token")["token"]
        runner = call("Register", name="runner", token=token, labels=["any"])["runner"]
        headers |= {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
        task = wait_for(lambda: call("FetchTask").get("task"), "a job")
        assert task["context"]["sha"] == commit
        rows = [{"time": "2026-01-01T00:00:00Z", "content": line} for line in log.split("\n")]
        call("UpdateLog", taskId=task["id"], rows=rows, noMore=True)
        call("UpdateTask", state={"id": task["id"], "result": f"RESULT_{_STATES[outcome].upper()}"})

    def expire_login(self):
        self.ask(ME, "DELETE", f"/users/{ME}/tokens/{self._short}")
