"""Gitea, through `tea api`."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from supervisor.forge.client import Client, Row, run
from supervisor.forge.github import has_label, is_named, issue_from, pull_request, requests_from
from supervisor.forge.interface import Forge, act_of, login_of
from supervisor.forge.model import (
    Act,
    Comment,
    HiddenError,
    Issue,
    Job,
    LoginError,
    Opened,
    Outcome,
    Request,
    Thread,
    Verdict,
)
from supervisor.git.command import Git

_DRAFT = re.compile(r"^(?:wip:|\[wip\])\s*", re.IGNORECASE)
_EVENT = re.compile(r" \((?:push|pull_request\w*)\)$")
_STAMP = ("updated_at", "comments", "review_comments")
_TIME = re.compile(r'datetime=\\"([\d:TZ+-]+)\\"')
_STAMP_LAG = timedelta(seconds=1)
"""An event and the issue's time of change are two readings of the clock."""
_VERDICTS: dict[str, Verdict] = {"APPROVED": "approved", "REQUEST_CHANGES": "changes requested"}
_OUTCOMES: dict[str, Outcome] = {"success": "passed", "failure": "failed", "error": "failed", "pending": "running"}


@dataclass(frozen=True)
class Tea(Client):
    login: str = ""
    """Its name in `tea`, which otherwise falls back to a login on any other host."""
    site: str = ""
    """The address of its pages."""

    def pages(self, path: str, **query: object) -> list[Row]:
        """Until an empty one: a server has its own page size, and not every list says whether it has more."""
        pages: list[list[Row]] = []
        for number in count(1):
            answer = self.get(path, **query, limit=50, page=number)
            parts = answer.values() if isinstance(answer, dict) else [answer]  # some come beside their count
            page = next((part for part in parts if isinstance(part, list)), None)
            if not page or page in pages:
                break
            pages.append(page)
        return [row for page in pages for row in page]

    def _options(self, fields: Row, folder: Path) -> list[str]:
        """Each field goes by a file, since `tea` splits an argument at its commas."""
        for name, value in fields.items():
            (folder / name).write_text(f"{value}\n", "utf-8", "replace")
        return ["--login", self.login, *(f"--Field={name}=@{folder}/{name}" for name in fields)]


class Gitea(Forge):
    program, least_version, host_word = "tea", (0, 12), "gitea"
    client: Tea

    @classmethod
    def client_for(cls, git: Git, host: str) -> Client | None:
        with suppress(ValueError):
            logins = json.loads(run(git, "tea", "login", "list", "--output", "json").output)
            for login in sorted(logins, key=lambda login: login["default"] != "true"):
                if host in (urlsplit(login["url"]).hostname, login["ssh_host"].partition(":")[0]):
                    return Tea(git, "tea", host, urlsplit(login["url"]).path, login["name"], login["url"].rstrip("/"))
        return None

    def create(self, branch: str, target: str, request: Request) -> Opened:
        head = branch if self.head == self.base else f"{self.head.name.partition('/')[0]}:{branch}"
        words = {"title": "WIP: " * request.draft + request.title, "body": request.text}
        return pull_request(self.client.send("POST", f"{self.path}/pulls", head=head, base=target, **words))

    def update(self, opened: Opened, text: str, *, ready: bool) -> None:
        title = {"title": _DRAFT.sub("", opened.title)} if ready else {}
        self.client.send("PATCH", f"{self.path}/pulls/{opened.number}", body=text, **title)

    def request(self, number: int) -> Opened:
        opened = pull_request(self.client.get(f"{self.path}/pulls/{number}"))
        return replace(opened, conflicts=None) if opened.draft else opened  # a draft is never called mergeable

    def labelled(self, label: str) -> dict[int, str]:
        # For a label that it does not know, it lists them all.
        rows = self.client.pages(f"{self.path}/issues", labels=label, state="open", type="issues")
        return dict(sorted((row["number"], row["updated_at"]) for row in rows if has_label(row, label)))

    def stamps(self, requests: Iterable[int]) -> dict[int, str]:
        stamps = dict.fromkeys(requests, "not open")
        for row in self.client.pages(f"{self.path}/pulls", state="open") if stamps else ():
            if row["number"] in stamps:
                head = row["head"]["sha"]  # each change in its CI adds a status
                statuses = self.client.call("GET", f"{self.path}/commits/{head}/statuses?limit=1").headers
                # A check that is under way looks like a conflict, so the base tells one from a later real one.
                merge = row["mergeable"] or row["base"]["sha"]
                stamps[row["number"]] = json.dumps([head, merge, statuses["x-total-count"], *map(row.get, _STAMP)])
        return stamps

    def jobs(self, commit: str) -> list[Job]:
        rows = self.client.pages(f"{self.path}/commits/{commit}/status")
        logs = self._log_paths(commit) if any(row["status"] == "failure" for row in rows) else {}
        return [_job(row, commit, logs.get(urlsplit(row["target_url"]).path)) for row in rows]

    def _log_paths(self, commit: str) -> dict[str, str]:
        """By the page of each job of Gitea Actions."""
        jobs: list[Row] = []
        with suppress(HiddenError):
            for each in self.client.pages(f"{self.path}/actions/runs", head_sha=commit):
                jobs += self.client.pages(f"{self.path}/actions/runs/{each['id']}/jobs")
        return {urlsplit(job["html_url"]).path: f"{self.path}/actions/jobs/{job['id']}/logs" for job in jobs}

    def _is_writer(self, login: str) -> bool:
        """Gitea tells only the repository's admins of anyone's access but their own."""
        access = self.client.get(f"{self.path}/collaborators/{login}/permission")["permission"]
        return access in ("owner", "admin", "write")

    def _open_requests(self, branch: str) -> list[Opened]:
        return requests_from(self.client.pages(f"{self.path}/pulls", state="open"), self.head.id, branch)

    def _issue(self, number: int, label: str | None) -> tuple[Issue, list[Act]]:
        """A change that nothing accounts for may have been an edit by the issue's author."""
        row = self.client.get(f"{self.path}/issues/{number}")
        events = self.client.pages(f"{self.path}/issues/{number}/timeline")
        added = [each for each in events if each["type"] == "label" and each["body"] and is_named(each["label"], label)]
        closed_by = next((each["user"] for each in reversed(events) if each["type"] == "close"), None)
        issue = issue_from(row | {"closed_by": closed_by}, label, [act_of(each) for each in added])
        edits = [act_of(each) for each in events if each["type"] == "change_title"]
        explained = [issue.labelled.at] if issue.labelled else []
        with suppress(HiddenError, LoginError):
            edits += [Act(issue.author, at) for at in self._times_of_edits(number)]
            explained = [act.at + _STAMP_LAG for act in (*edits, *map(act_of, events))]
        change = Act(issue.author, datetime.fromisoformat(row["updated_at"]))
        return issue, edits if any(change.at <= at for at in explained) else [*edits, change]

    def _times_of_edits(self, number: int) -> list[datetime]:
        """Of an issue's text. The API has none. Its page has, for a repository that needs no login to be read."""
        history = f"{self.client.site}/{self.base.name}/issues/{number}/content-history/list?comment_id=0"
        said = self.client.call("GET", history).text
        times = _TIME.findall(said)
        if not said.startswith('{"results":') or len(times) != said.count('"value":'):
            raise HiddenError("The issue's history is behind a login, or has another form.")
        return [datetime.fromisoformat(at) for at in times[:-1]]  # the last is its first text

    def _comments(self, thread: Thread, number: int) -> list[Comment]:
        found = [_comment(row) for row in self.client.get(self._comments_path(thread, number))]
        for review in self.client.pages(f"{self.path}/pulls/{number}/reviews") if thread == "request" else ():
            if review["state"] in (*_VERDICTS, "COMMENT"):
                said = _comment(review | {"id": f"review-{review['id']}", "created_at": review["submitted_at"]})
                verdict = None if review["dismissed"] else _VERDICTS.get(review["state"])
                found += [replace(said, verdict=verdict)] if verdict or said.text else []
                if review["comments_count"]:
                    found += map(
                        _comment, self.client.get(f"{self.path}/pulls/{number}/reviews/{review['id']}/comments")
                    )
        return found


def _comment(row: Row) -> Comment:
    return Comment(
        id=str(row["id"]),
        author=login_of(row["user"]),
        at=datetime.fromisoformat(row["created_at"]),
        text=row["body"],
        path=row.get("path"),
        line=row.get("position") or row.get("original_position") or None,
        resolved=bool(row.get("resolver")),
    )


def _job(row: Row, commit: str, log_path: str | None) -> Job:
    outcome = _OUTCOMES.get(row["status"], "skipped")
    return Job(_EVENT.sub("", row["context"]), outcome, row["description"], f"{commit} {row['id']}", log_path)
