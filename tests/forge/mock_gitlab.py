"""As much of GitLab's REST and GraphQL APIs as we use, refusing what GitLab's documents say that it refuses."""

import re
import time

from graphql import build_schema

from tests.forge.mock import BOT, FRIEND, ME, STRANGER, MockForge, Refusal, connection

_NOTES = "notes(first: Int, last: Int, after: String): NoteConnection!"
SCHEMA = build_schema(f"""
    type PageInfo {{ hasNextPage: Boolean!, endCursor: String }}
    type Query {{ project(fullPath: ID!): Project }}
    type Project {{
        fullPath: ID!, issue(iid: String): Issue, mergeRequest(iid: String!): MergeRequest
        mergeRequests(iids: [String!]): MergeRequestConnection
    }}
    type Issue {{ {_NOTES} }}
    type MergeRequestConnection {{ nodes: [MergeRequest] }}
    type MergeRequest {{
        iid: String!, state: String!, updatedAt: String!, diffHeadSha: String, mergeStatusEnum: String
        headPipeline: Pipeline, {_NOTES}
    }}
    type Pipeline {{ id: ID!, sha: String, status: String!, finishedAt: String, project: Project }}
    type NoteConnection {{ nodes: [Note], pageInfo: PageInfo! }}
    type Note {{
        id: ID!, body: String!, createdAt: String!, system: Boolean!, internal: Boolean, resolved: Boolean!
        author: User, lastEditedBy: User, position: DiffPosition, systemNoteMetadata: SystemNoteMetadata
    }}
    type User {{ username: String! }}
    type DiffPosition {{ filePath: String!, newLine: Int, oldLine: Int }}
    type SystemNoteMetadata {{ action: String }}
""")
_ANY, _BASE = r"/api/v4/projects/([^/]+)", r"/api/v4/projects/(?:1|team%2Fapp)"
_USERS = (ME, FRIEND, STRANGER, BOT, f"{STRANGER}-in-law")
_STATES = {"passed": "success", "failed": "failed", "running": "running"}
_ACTIONS = {"title": "title", "text": "description", "approved": "approved", "changes requested": "requested_changes"}


def user(login):
    return login and {"id": _USERS.index(login), "username": login, "state": "active"}


class MockGitLab(MockForge):
    program, host = "glab", "127.0.0.1"
    routes = (
        ("POST", "/api/graphql", "graphql"),
        ("GET", "/api/v4/user()", "get_user"),
        ("GET", r"/api/v4/users/(\d+)", "get_user"),
        ("GET", _ANY, "get_project"),
        ("GET", rf"{_BASE}/members/all", "list_members"),
        ("GET", rf"{_BASE}/issues", "list_issues"),
        ("GET", rf"{_BASE}/issues/(\d+)", "get_issue"),
        ("GET", rf"{_BASE}/issues/(\d+)/resource_label_events", "list_label_events"),
        ("POST", rf"{_BASE}/(issue|merge_request)s/(\d+)/notes", "create_note"),
        ("GET", rf"{_BASE}/merge_requests", "list_requests"),
        ("POST", rf"{_ANY}/merge_requests", "create_request"),
        ("GET", rf"{_BASE}/merge_requests/(\d+)", "get_request"),
        ("PUT", rf"{_BASE}/merge_requests/(\d+)", "update_request"),
        ("GET", rf"{_ANY}/repository/commits/(\w+)/statuses", "list_statuses"),
        ("GET", rf"{_ANY}/jobs/(\d+)/trace", "get_trace"),
    )

    def __init__(self, folder):
        super().__init__(folder)
        self.writers.add(f"{STRANGER}-in-law")
        self.commands = []
        """The quick actions that it has obeyed."""

    def limit_rate(self, seconds):
        headers = {"Retry-After": seconds, "RateLimit-Remaining": 0, "RateLimit-Reset": int(time.time()) + seconds}
        self.faults.append((429, headers, "Retry later"))

    def review(self, number, by, verdict, text, on_lines=()):
        """The verdict is a note of the system's, and the text another."""
        self.comment("request", number, by, text)
        super().review(number, by, verdict, verdict, on_lines)

    def _project(self, name):
        name = dict(enumerate(self.repositories, 1)).get(int(name)) if name.isdigit() else name.lower()
        if name not in self.repositories:
            raise Refusal(404, "404 Project Not Found")
        return name

    def _obeyed(self, text):
        self.commands += re.findall(r"(?m)^/\w+", re.sub(r"(?ms)^```.*?^```$", "", text))
        return text

    def get_user(self, _, number):
        login = _USERS[int(number or 0)]
        return user(login) | {"bot": login == BOT}

    def get_project(self, _, name):
        number = self.repositories.index(name := self._project(name)) + 1
        project = {"id": number, "path_with_namespace": name, "default_branch": "main"}
        return project | ({"forked_from_project": {"id": 1}} if number > 1 else {})

    def list_members(self, query):
        """All the others are reporters, who can label an issue but cannot push."""
        rows = [user(login) | {"access_level": 30 if login in self.writers else 20} for login in reversed(_USERS)]
        return self.page([row for row in rows if query.get("query", "") in row["username"]], query, 20)

    def list_issues(self, query):
        wanted = set(query["labels"].split(","))
        rows = [self.get_issue(query, number) for number, topic in self.issues.items() if wanted <= topic.labels]
        return self.page(self._filtered(rows, query), query, 20)

    def _filtered(self, rows, query):
        if query.get("state", "all") not in ("opened", "closed", "merged", "all"):
            raise Refusal(400, "state does not have a valid value")
        rows = [row for row in rows if query.get("state", "all") in ("all", row["state"])]
        return rows if query.get("sort") == "asc" else rows[::-1]

    def get_issue(self, _, number):
        return self._row(self.topic("issue", number), "issues")

    def _row(self, topic, kind):
        return {
            "iid": topic.number,
            "web_url": f"http://{self.host}/{self.name}/-/{kind}/{topic.number}",
            "author": user(topic.by),
            "title": topic.title,
            "description": topic.text or None,
            "state": "opened" if topic.state == "open" else topic.state,
            "closed_by": topic.closed_by and user(topic.closed_by),
            "updated_at": topic.updated,
            "labels": list(topic.labels),
        }

    def list_label_events(self, query, number):
        rows = [
            {"action": "add" if what == "label" else "remove", "label": {"name": name}}
            | {"user": user(by), "created_at": at.replace("Z", ".500Z")}
            for what, by, at, name in self.topic("issue", number).events
            if name
        ]
        return self.page(rows, query, 20)

    def create_note(self, given, thread, number):
        return 201, {}, {"id": self.comment(thread, number, ME, self._obeyed(given["body"]))}

    def list_requests(self, query):
        """By the branch's name, whichever project it is in."""
        rows = [self._request(r) for r in self.requests.values() if query.get("source_branch") in (None, r.branch)]
        return self.page(self._filtered(rows, query), query, 20)

    def create_request(self, given, source):
        """It is asked of the project that has the branch."""
        where = self._project(source), given["source_branch"], given["target_branch"]
        if self._project(str(given.get("target_project_id", source))) != self.name:
            raise Refusal(422, "This mock keeps only the requests of team/app")
        if not (self.tip(*where[:2]) and self.tip(self.name, where[2])):
            raise Refusal(400, "The branch does not exist")
        if self.has_request(*where):
            raise Refusal(409, "Another open merge request already exists for this source branch")
        return 201, {}, self.update_request(given, self.add_request(ME, *where, "", "").number)

    def get_request(self, _, number):
        request = self.topic("request", number)
        status = self._merge_status(request)
        return self._request(request) | {"merge_status": status, "has_conflicts": status == "cannot_be_merged"}

    def _merge_status(self, request):
        return "cannot_be_merged" if self.conflicts(request) else "can_be_merged"

    def update_request(self, given, number):
        request = self.topic("request", number)
        request.text, request.title = self._obeyed(given["description"]), given.get("title", request.title)
        request.draft = request.title.startswith("Draft:")
        return self._request(request)

    def _request(self, request):
        return self._row(request, "merge_requests") | {
            "draft": request.draft,
            "sha": self.tip(request.repository, request.branch),
            "source_project_id": self.get_project({}, request.repository)["id"],
            "target_branch": request.target,
            "merge_status": "unchecked",
            "has_conflicts": False,
        }

    def _pipeline_project(self, commit):
        """A fork's request runs its pipeline in the fork."""
        requests = (r for r in self.requests.values() if self.tip(r.repository, r.branch) == commit)
        return next((request.repository for request in requests), self.name)

    def list_statuses(self, query, project, commit):
        is_here = self._project(project) == self._pipeline_project(commit)
        rows = [
            {"id": job.id, "name": job.name, "status": _STATES[job.outcome], "allow_failure": job.name == "optional"}
            | {"target_url": None, "description": None if job.log else f"{job.name}: {job.outcome}"}
            for job in self.jobs
            if job.commit == commit and is_here
        ]
        return self.page(rows, query, 20)

    def get_trace(self, _, project, job_id):
        [job] = (job for job in self.jobs if job.id == int(job_id))
        if job.log is None or self._project(project) != self._pipeline_project(job.commit):
            raise Refusal(404, "404 Not found")
        sections = {"step_script": job.log, "cleanup_file_variables": "tidy"}
        return "".join(
            f"section_start:1:{n}\r\x1b[0K{text}\nsection_end:2:{n}\r\x1b[0K" for n, text in sections.items()
        )

    def graphql(self, body):
        project = {
            "issue": lambda _, iid: (int(iid) in self.issues and self._topic_node(self.issues[int(iid)])) or None,
            "mergeRequest": lambda _, iid: next(iter(self._request_nodes([iid])), None),
            "mergeRequests": lambda _, iids: {"nodes": self._request_nodes(iids)[:100]},
        }
        return self.execute(SCHEMA, {"project": lambda _, **by: project if by["fullPath"] == self.name else None}, body)

    def _topic_node(self, topic):
        said = {"system": False, "internal": False, "resolved": False}
        notes = [
            said
            | {"id": f"event-{n}", "body": f"changed the {what}", "createdAt": at, "author": user(by)}
            | {"system": True, "systemNoteMetadata": {"action": _ACTIONS[what]}}
            for n, (what, by, at, name) in enumerate(topic.events)
            if not name
        ] + [
            said
            | {"id": note.id, "body": note.text, "createdAt": note.at}
            | {"author": user(note.by), "lastEditedBy": user(note.editor)}
            | ({"position": {"filePath": note.path, "newLine": note.line}} if note.path else {})
            | ({"system": True, "systemNoteMetadata": {"action": _ACTIONS.get(note.verdict)}} if note.verdict else {})
            for note in topic.notes
        ]
        return {"notes": connection(notes)}

    def _request_nodes(self, iids):
        return [self._request_node(request) for number, request in self.requests.items() if str(number) in iids]

    def _request_node(self, request):
        row = self._request(request)
        outcomes = {job.name: job.outcome for job in self.jobs if job.commit == row["sha"]}.values()
        status = next((outcome for outcome in ("running", "failed", "passed") if outcome in outcomes), None)
        pipeline = {"id": row["sha"], "sha": row["sha"], "project": {"fullPath": request.repository}}
        # It ends anew with each later job. The job's id stands for that time.
        ended = status != "running" and max((job.id for job in self.jobs if job.commit == row["sha"]), default=None)
        pipeline["finishedAt"] = str(ended) if ended else None
        return self._topic_node(request) | {
            "iid": str(request.number),
            "state": row["state"],
            "updatedAt": request.updated,
            "diffHeadSha": row["sha"],
            "mergeStatusEnum": lambda _: self._merge_status(request).upper(),
            "headPipeline": status and pipeline | {"status": _STATES[status].upper()},
        }
