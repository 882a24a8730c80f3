"""As much of GitHub's REST and GraphQL APIs as we use, refusing what GitHub's documents say that it refuses."""

import time
from collections import Counter

from graphql import GraphQLError, build_schema

from tests.forge.mock import BOT, ME, MockForge, Refusal, connection

_PAGED = "(first: Int, last: Int, after: String)"
_SAID = "id: ID!, body: String!, createdAt: DateTime!, publishedAt: DateTime, author: Actor, editor: Actor"
_LISTED = ("IssueComment", "UserContentEdit", "PullRequestReview", "PullRequestReviewThread")
SCHEMA = build_schema(
    "\n".join(
        f"type {name}Connection {{ nodes: [{name}], totalCount: Int!, pageInfo: PageInfo! }}"
        for name in (*_LISTED, "PullRequestReviewComment", "PullRequestCommit")
    )
    + f"""
    scalar DateTime
    scalar LargeInt
    type PageInfo {{ hasNextPage: Boolean!, endCursor: String }}
    interface Actor {{ login: String! }}
    type User implements Actor {{ login: String! }}
    type Bot implements Actor {{ login: String! }}
    type Query {{ viewer: User!, repository(owner: String!, name: String!): Repository }}
    type Repository {{
        issue(number: Int!): Issue, pullRequest(number: Int!): PullRequest, object(oid: String): GitObject
    }}
    type Issue {{ comments{_PAGED}: IssueCommentConnection!, userContentEdits{_PAGED}: UserContentEditConnection }}
    type UserContentEdit {{ editedAt: DateTime!, editor: Actor }}
    type IssueComment {{ {_SAID} }}
    type PullRequest {{
        state: String!, updatedAt: DateTime!, headRefOid: String!, mergeable: String!
        comments{_PAGED}: IssueCommentConnection!, reviews{_PAGED}: PullRequestReviewConnection
        reviewThreads{_PAGED}: PullRequestReviewThreadConnection!, commits{_PAGED}: PullRequestCommitConnection!
    }}
    type PullRequestReview {{ {_SAID}, state: String! }}
    type PullRequestReviewThread {{ isResolved: Boolean!, comments{_PAGED}: PullRequestReviewCommentConnection! }}
    type PullRequestReviewComment {{ {_SAID}, state: String!, path: String!, line: Int, originalLine: Int }}
    type PullRequestCommit {{ commit: Commit! }}
    union GitObject = Commit
    type Commit {{ statusCheckRollup: StatusCheckRollup }}
    type StatusCheckRollup {{ contexts{_PAGED}: Contexts! }}
    type Contexts {{
        nodes: [Context], pageInfo: PageInfo!, checkRunCountsByState: [Count!], statusContextCountsByState: [Count!]
    }}
    type Count {{ state: String!, count: Int! }}
    union Context = CheckRun | StatusContext
    type StatusContext {{ context: String!, state: String!, description: String, createdAt: DateTime! }}
    type CheckRun {{
        databaseId: LargeInt, name: String!, conclusion: String, detailsUrl: String, title: String, summary: String
        checkSuite: CheckSuite!
    }}
    type CheckSuite {{ workflowRun: WorkflowRun }}
    type WorkflowRun {{ event: String!, workflow: Workflow! }}
    type Workflow {{ name: String! }}
    input Ready {{ pullRequestId: ID! }}
    type Done {{ clientMutationId: String }}
    type Mutation {{ markPullRequestReadyForReview(input: Ready!): Done }}
    """
)
_REPO = "/repos/team/app"
_STATES = {"passed": "SUCCESS", "failed": "FAILURE", "running": "PENDING"}
_EVENTS = {"label": "labeled", "unlabel": "unlabeled", "title": "renamed"}


def listed(rows, **more):
    return connection(rows, must_limit=True, **more)


def user(login):
    return {"login": f"{login}[bot]" if login == BOT else login}


def actor(login):
    return login and {"__typename": "Bot" if login == BOT else "User", "login": login}


class MockGitHub(MockForge):
    program, host = "gh", "github.localhost"
    routes = (
        ("POST", "/graphql", "graphql"),
        ("GET", "/", "root"),
        ("GET", r"/repos/([^/]+/[^/]+)", "get_repository"),
        ("GET", rf"{_REPO}/collaborators/([^/]+)/permission", "get_permission"),
        ("GET", rf"{_REPO}/issues", "list_issues"),
        ("GET", rf"{_REPO}/issues/(\d+)", "get_issue"),
        ("GET", rf"{_REPO}/issues/(\d+)/events", "list_events"),
        ("POST", rf"{_REPO}/issues/(\d+)/comments", "create_comment"),
        ("GET", rf"{_REPO}/pulls", "list_pulls"),
        ("POST", rf"{_REPO}/pulls", "create_pull"),
        ("GET", rf"{_REPO}/pulls/(\d+)", "get_pull"),
        ("PATCH", rf"{_REPO}/pulls/(\d+)", "update_pull"),
        ("GET", rf"{_REPO}/actions/jobs/(\d+)/logs", "redirect_to_log"),
        ("GET", r"/blobs/(\d+)", "get_log"),
    )
    is_computing = False
    """Whether it has yet to work out which requests conflict, as after each push to their base."""

    def limit_rate(self, seconds, how="primary"):
        spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + seconds}
        answers = {
            "primary": (403, spent, {"message": "API rate limit exceeded for user ID 1."}),
            "secondary": (403, {"Retry-After": seconds}, {"message": "You have exceeded a secondary rate limit."}),
            "graphql": (200, spent, {"errors": [{"type": "RATE_LIMITED", "message": "API rate limit exceeded"}]}),
        }
        self.faults.append(answers[how])

    def _next_number(self, _):
        return len(self.issues) + len(self.requests) + 1

    def _thread(self, number):
        return "request" if int(number) in self.requests else "issue"

    def root(self, _):
        return {}

    def get_repository(self, _, name):
        if name.lower() not in self.repositories:
            raise Refusal(404, "Not Found")
        number = self.repositories.index(name.lower())
        return {"id": number + 1, "full_name": name.lower(), "default_branch": "main", "fork": number > 0}

    def get_permission(self, _, login):
        if ME not in self.writers:
            raise Refusal(403, "Must have push access to view collaborator permission.")
        return {"permission": "write" if login.removesuffix("[bot]") in self.writers else "read"}

    def list_issues(self, query):
        """Requests are issues too."""
        topics = sorted((self.issues | self.requests).items(), reverse=query.get("direction") != "asc")
        wanted = set(query["labels"].lower().split(","))
        rows = [
            self.get_issue(query, number) for number, topic in topics if wanted <= set(map(str.lower, topic.labels))
        ]
        return self.page([row for row in rows if row["state"] == query.get("state", "open")], query, 30)

    def get_issue(self, _, number):
        topic = self.topic(self._thread(number), number)
        return {
            "number": topic.number,
            "html_url": f"http://{self.host}/{self.name}/{'pull' if topic.branch else 'issues'}/{number}",
            "user": user(topic.by),
            "title": topic.title,
            "body": topic.text or None,
            "state": "open" if topic.state == "open" else "closed",
            "closed_by": topic.closed_by and user(topic.closed_by),
            "updated_at": topic.updated,
            "labels": [{"name": name} for name in topic.labels],
        } | ({"pull_request": {"url": "elsewhere"}} if topic.branch else {})

    def list_events(self, query, number):
        rows = [
            {"event": _EVENTS[what], "actor": user(by), "created_at": at} | ({"label": {"name": name}} if name else {})
            for what, by, at, name in self.topic(self._thread(number), number).events
            if what in _EVENTS
        ]
        return self.page(rows, query, 30)

    def create_comment(self, given, number):
        return 201, {}, {"id": self.comment(self._thread(number), number, ME, self._body(given))}

    def list_pulls(self, query):
        """A `head` with no owner filters nothing, and one with an owner covers all of that owner's repositories."""
        head = query.get("head", "")
        found = [r for r in self.requests.values() if r.state == query.get("state", "open")]
        found = [r for r in found if ":" not in head or head == f"{r.repository.split('/')[0]}:{r.branch}"]
        return self.page([self._pull(request) for request in reversed(found)], query, 30)

    def create_pull(self, given):
        owner, _, branch = given["head"].rpartition(":")
        repository = given.get("head_repo") or f"{owner or 'team'}/app"
        if repository not in self.repositories or not self.tip(repository, branch):
            raise Refusal(422, "Validation Failed: head is invalid")
        if not self.tip(self.name, given.get("base")):
            raise Refusal(422, "Validation Failed: base is invalid")
        if self.tip(self.name, given["base"]) == self.tip(repository, branch):
            raise Refusal(422, "Validation Failed: no commits between them")
        if self.has_request(repository, branch, given["base"]):
            raise Refusal(422, f"Validation Failed: a pull request already exists for {given['head']}")
        if not given.get("title") or not isinstance(given.get("draft", False), bool):
            raise Refusal(422, "Invalid request")
        words = given["title"], self._body(given), given.get("draft", False)
        return 201, {}, self._pull(self.add_request(ME, repository, branch, given["base"], *words))

    def get_pull(self, _, number):
        request = self.topic("request", number)
        is_known = request.state == "open" and not self.is_computing
        return self._pull(request) | {"mergeable": not self.conflicts(request) if is_known else None}

    def update_pull(self, given, number):
        """It cannot change `draft`."""
        request = self.topic("request", number)
        request.text, request.title = self._body(given), given.get("title", request.title)
        return self._pull(request)

    def redirect_to_log(self, _, job_id):
        raise Refusal(302, "Found", {"Location": f"http://api.{self.host}/blobs/{job_id}"})

    def get_log(self, _, job_id):
        [job] = (job for job in self.jobs if job.id == int(job_id))
        lines = [*job.log.split("\n"), "##[error]Process completed with exit code 1.", "Post job cleanup.", "tidy"]
        return "\ufeff" + "".join(f"2026-01-01T00:00:00.0000000Z {line}\n" for line in lines)

    def _body(self, given):
        if len(given["body"]) > 65_536:
            raise Refusal(422, "Validation Failed: body is too long")
        return given["body"]

    def _pull(self, request):
        head = {"ref": request.branch, "sha": self.tip(request.repository, request.branch)}
        return self.get_issue({}, request.number) | {
            "node_id": f"PR_{request.number}",
            "draft": request.draft,
            "merged_at": request.updated if request.state == "merged" else None,
            "head": head | {"repo": self.get_repository({}, request.repository)},
            "base": {"ref": request.target},
        }

    def graphql(self, body):
        def finder(topics, shape):
            def find(_, number):
                if number not in topics:
                    raise GraphQLError(f"Could not resolve {number}", extensions={"type": "NOT_FOUND"})
                return shape(topics[number])

            return find

        def mark_ready(_, **given):
            self.requests[int(given["input"]["pullRequestId"].removeprefix("PR_"))].draft = False

        repository = {
            "issue": finder(self.issues, self._issue_node),
            "pullRequest": finder(self.requests, self._request_node),
            "object": lambda _, oid: self._commit_node(oid),
        }
        root = {
            "viewer": {"login": ME},
            "repository": lambda _, owner, name: repository if f"{owner}/{name}" == self.name else None,
            "markPullRequestReadyForReview": mark_ready,
        }
        return self.execute(SCHEMA, root, body)

    def _issue_node(self, topic):
        edits = [{"editedAt": at, "editor": actor(by)} for what, by, at, _ in topic.events if what == "text"]
        comments = [self._note_node(note) for note in topic.notes if not (note.verdict or note.path)]
        return {"userContentEdits": listed(edits[::-1]), "comments": listed(comments)}

    def _request_node(self, request):
        head = self.tip(request.repository, request.branch)

        def mergeable(_):
            if self.is_computing or request.state != "open":
                return "UNKNOWN"
            return "CONFLICTING" if self.conflicts(request) else "MERGEABLE"

        on_lines = [self._note_node(note) for note in request.notes if note.path]
        return self._issue_node(request) | {
            "state": request.state.upper(),
            "updatedAt": request.updated,
            "headRefOid": head,
            "mergeable": mergeable,
            "reviews": listed([self._note_node(note) for note in request.notes if note.verdict]),
            "reviewThreads": listed([{"isResolved": False, "comments": listed([node])} for node in on_lines]),
            "commits": listed([{"commit": self._commit_node(head)}]),
        }

    def _note_node(self, note):
        said = {"id": note.id, "body": note.text, "createdAt": note.at, "publishedAt": note.at}
        where = {"path": note.path, "line": note.line, "originalLine": note.line}
        state = (note.verdict or "submitted").upper().replace(" ", "_")
        return said | where | {"author": actor(note.by), "editor": actor(note.editor), "state": state}

    def _commit_node(self, commit):
        """A status replaces the one of its name, while each try of a job stays."""
        jobs = [job for job in self.jobs if job.commit == commit]
        statuses = {job.name: job for job in jobs if job.log is None}.values()
        runs = [job for job in jobs if job.log is not None]
        nodes = [
            {"__typename": "StatusContext", "context": job.name, "state": _STATES[job.outcome]}
            | {"description": f"{job.name}: {job.outcome}", "createdAt": job.at}
            for job in statuses
        ] + [
            {"__typename": "CheckRun", "databaseId": job.id, "name": job.name}
            | {"conclusion": None if job.outcome == "running" else _STATES[job.outcome]}
            | {"checkSuite": {"workflowRun": {"event": "push", "workflow": {"name": "ci"}}}}
            for job in reversed(runs)
        ]

        def counts(some):
            return [{"state": state, "count": n} for state, n in Counter(_STATES[j.outcome] for j in some).items()]

        contexts = listed(nodes, checkRunCountsByState=counts(runs), statusContextCountsByState=counts(statuses))
        return {"__typename": "Commit", "statusCheckRollup": {"contexts": contexts} if jobs else None}
