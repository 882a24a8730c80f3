"""GitLab, through `glab api`. Only its GraphQL says who edited a note, and looks at many requests in one call."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from urllib.parse import quote

from supervisor.forge.client import Client, Row, run
from supervisor.forge.interface import Forge, act_of, login_of
from supervisor.forge.model import Act, Comment, Issue, Job, Opened, Outcome, Repository, Request, Thread, Verdict
from supervisor.git.command import Git

_DRAFT = re.compile(r"^(?:draft:|\[draft\]|\(draft\))\s*", re.IGNORECASE)
_DEVELOPER = 30
_NOTE = """id body createdAt system internal resolved systemNoteMetadata { action }
    author { username } lastEditedBy { username } position { filePath newLine oldLine }"""
# `updatedAt` moves at most once a minute. `mergeStatusEnum` stays unchecked until `request` has it checked.
_STAMP = """iid state updatedAt diffHeadSha mergeStatusEnum notes(last: 1) { nodes { id } }
    headPipeline { id status finishedAt }"""
_AT_ONCE = 50
_EDITS = ("title", "description", "task")
"""An edit that ticks a box is noted as only that, whatever else it changes."""
_VERDICTS: dict[str, Verdict] = {"approved": "approved", "requested_changes": "changes requested"}
_OUTCOMES: dict[str, Outcome] = {
    "success": "passed", "failed": "failed", "canceled": "skipped", "skipped": "skipped", "manual": "skipped",
}  # fmt: skip


class GitLab(Forge):
    program, least_version, host_word, host_variable = "glab", (1, 36), "gitlab", "GITLAB_HOST"

    @classmethod
    def client_for(cls, git: Git, host: str) -> Client | None:
        if not (client := super().client_for(git, host)):
            return None
        return replace(client, folder=run(git, "glab", "config", "get", "subfolder", "--host", host).output.strip())

    @staticmethod
    def repository(client: Client, name: str) -> Repository:
        row = client.get(f"projects/{quote(name, safe='')}")
        is_fork = bool(row.get("forked_from_project"))
        return Repository(row["id"], row["path_with_namespace"], row["default_branch"], is_fork)

    @property
    def path(self) -> str:
        return f"projects/{self.base.id}"

    def create(self, branch: str, target: str, request: Request) -> Opened:
        words = {"title": "Draft: " * request.draft + request.title, "description": request.text}
        where = {"source_branch": branch, "target_branch": target, "target_project_id": self.base.id}
        return _merge_request(self.client.send("POST", f"projects/{self.head.id}/merge_requests", **words, **where))

    def update(self, opened: Opened, text: str, *, ready: bool) -> None:
        title = {"title": _DRAFT.sub("", opened.title)} if ready else {}
        self.client.send("PUT", f"{self.path}/merge_requests/{opened.number}", description=text, **title)

    def request(self, number: int) -> Opened:
        return _merge_request(self.client.get(f"{self.path}/merge_requests/{number}"))

    def labelled(self, label: str) -> dict[int, str]:
        rows = self.client.pages(f"{self.path}/issues", labels=label, state="opened", order_by="created_at", sort="asc")
        return {row["iid"]: row["updated_at"] for row in rows}

    def stamps(self, requests: Iterable[int]) -> dict[int, str]:
        numbers = [str(number) for number in requests]
        found: dict[str, Row] = {}
        for start in range(0, len(numbers), _AT_ONCE):
            asked = f"mergeRequests(iids: {json.dumps(numbers[start : start + _AT_ONCE])}) {{ nodes {{ {_STAMP} }} }}"
            if project := self.client.graphql(f"query {{ {self._named} {{ {asked} }} }}")["project"]:
                found |= {row["iid"]: row for row in project["mergeRequests"]["nodes"]}
        return {int(number): json.dumps(found.get(number)) for number in numbers}

    def jobs(self, commit: str) -> list[Job]:
        return self._jobs(self.path, commit)

    def request_jobs(self, request: Opened) -> list[Job]:
        """Its pipeline may have run in the fork, or on a merge of its head with the target."""
        asked = f'mergeRequest(iid: "{request.number}") {{ headPipeline {{ sha project {{ fullPath }} }} }}'
        project = self.client.graphql(f"query {{ {self._named} {{ {asked} }} }}")["project"] or {}
        if not (pipeline := (project.get("mergeRequest") or {}).get("headPipeline")):
            return []
        return self._jobs(f"projects/{quote(pipeline['project']['fullPath'], safe='')}", pipeline["sha"])

    def _jobs(self, project: str, commit: str) -> list[Job]:
        latest = {}
        for row in sorted(self.client.pages(f"{project}/repository/commits/{commit}/statuses"), key=lambda r: r["id"]):
            status = "skipped" if row["allow_failure"] and row["status"] == "failed" else row["status"]
            about = row["description"] or "", str(row["id"]), f"{project}/jobs/{row['id']}/trace"
            latest[row["name"]] = Job(row["name"], _OUTCOMES.get(status, "running"), *about)
        return list(latest.values())

    def _is_writer(self, login: str) -> bool:
        members = self.client.pages(f"{self.path}/members/all", query=login)  # it finds like names too
        writers = (row for row in members if row["username"] == login and row["access_level"] >= _DEVELOPER)
        return any(row["state"] == "active" and not self.client.get(f"users/{row['id']}")["bot"] for row in writers)

    def _open_requests(self, branch: str) -> list[Opened]:
        rows = self.client.pages(f"{self.path}/merge_requests", state="opened", source_branch=branch)
        return [_merge_request(row) for row in rows if row["source_project_id"] == self.head.id]

    def _issue(self, number: int, label: str | None) -> tuple[Issue, list[Act]]:
        row = self.client.get(f"{self.path}/issues/{number}")
        events = self.client.pages(f"{self.path}/issues/{number}/resource_label_events")
        added = [event for event in events if event["action"] == "add" and event["label"]]
        acts = [act_of(event) for event in added if event["label"]["name"] == label]
        issue = Issue(
            number=number,
            url=row["web_url"],
            is_open=row["state"] == "opened",
            author=login_of(row["author"]),
            title=row["title"],
            text=row["description"] or "",
            closed_by=login_of(row.get("closed_by")),
            labelled=max(acts, key=lambda act: act.at, default=None) if label in row["labels"] else None,
        )
        notes = self._notes("issue", number)
        return issue, [act_of(note, "author", "createdAt") for note in notes if _action(note) in _EDITS]

    def _comments(self, thread: Thread, number: int) -> list[Comment]:
        """Without internal notes, since what an agent reads may come out in a public answer."""
        notes = [note for note in self._notes(thread, number) if not note["internal"]]
        found = [_comment(note) for note in notes if not note["system"] or _action(note) in _VERDICTS]
        approvals = [each for each in found if each.verdict == "approved"]
        return [replace(each, verdict="approved") if _came_with(each, approvals) else each for each in found]

    def _comments_path(self, thread: Thread, number: int) -> str:
        return f"{self.path}/{'issues' if thread == 'issue' else 'merge_requests'}/{number}/notes"

    @property
    def _named(self) -> str:
        return f"project(fullPath: {json.dumps(self.base.name)})"

    def _notes(self, thread: Thread, number: int) -> list[Row]:
        kind = "issue" if thread == "issue" else "mergeRequest"
        notes = f"notes(after: $after) {{ pageInfo {{ hasNextPage endCursor }} nodes {{ {_NOTE} }} }}"
        query = f'query($after: String) {{ {self._named} {{ {kind}(iid: "{number}") {{ {notes} }} }} }}'
        return self.client.nodes(query, f"project.{kind}.notes")


def _merge_request(row: Row) -> Opened:
    return Opened(
        number=row["iid"],
        url=row["web_url"],
        author=login_of(row["author"]),
        title=row["title"],
        text=row["description"] or "",
        draft=row["draft"],
        state=row["state"] if row["state"] in ("merged", "closed") else "open",
        head=row["sha"],
        target=row["target_branch"],
        conflicts=row["has_conflicts"] if row["merge_status"] in ("can_be_merged", "cannot_be_merged") else None,
    )


def _comment(note: Row) -> Comment:
    position = note["position"] or {}
    return Comment(
        id=note["id"],
        author=login_of(note["author"]),
        at=datetime.fromisoformat(note["createdAt"]),
        text="" if note["system"] else note["body"],
        editor=login_of(note["lastEditedBy"]),
        verdict=_VERDICTS.get(_action(note)),
        path=position.get("filePath"),
        line=position.get("newLine") or position.get("oldLine"),
        resolved=note["resolved"],
    )


def _came_with(comment: Comment, approvals: list[Comment]) -> bool:
    """GitLab keeps the words of an approving review as a note of their own, made in the same moment."""
    near = (each for each in approvals if abs((each.at - comment.at).total_seconds()) <= 2)
    return not (comment.path or comment.verdict) and any(each.author == comment.author for each in near)


def _action(note: Row) -> str:
    return str((note["systemNoteMetadata"] or {}).get("action"))
