"""GitHub, through `gh api`. Only its GraphQL says who edited a text, and looks at many requests in one call."""

import json
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property

from supervisor.forge.client import Row, version
from supervisor.forge.interface import Forge, act_of, login_of
from supervisor.forge.model import Act, Comment, HiddenError, Issue, Job, Opened, Outcome, Request, Thread, Verdict

_WHO = "{ __typename login }"
_SAID = f"id body createdAt publishedAt author {_WHO} editor {_WHO}"
_STAMP = """state updatedAt headRefOid mergeable comments(first: 1) { totalCount } reviews(first: 1) { totalCount }
    commits(last: 1) { nodes { commit { statusCheckRollup { contexts(last: 100) {
        nodes { ... on CheckRun { databaseId } ... on StatusContext { createdAt } }
        checkRunCountsByState { state count } statusContextCountsByState { state count } } } } } }"""
_JOB = """... on StatusContext { name: context state title: description createdAt }
    ... on CheckRun { databaseId name conclusion title summary
        checkSuite { workflowRun { event workflow { name } } } }"""
_AT_ONCE = 50
_VERDICTS: dict[str, Verdict] = {"APPROVED": "approved", "CHANGES_REQUESTED": "changes requested"}
_OUTCOMES: dict[str | None, Outcome] = {
    "SUCCESS": "passed", None: "running", "PENDING": "running", "EXPECTED": "running",
    "FAILURE": "failed", "ERROR": "failed", "TIMED_OUT": "failed", "STARTUP_FAILURE": "failed",
}  # fmt: skip


class GitHub(Forge):
    program, least_version, host_word, host_variable = "gh", (2, 4), "github", "GH_HOST"

    def create(self, branch: str, target: str, request: Request) -> Opened:
        owner = self.head.name.partition("/")[0]
        fields = {"title": request.title, "body": request.text, "draft": request.draft, "base": target}
        if self.head != self.base and self.base.name.startswith(f"{owner}/"):
            fields["head_repo"] = self.head.name
        return pull_request(self.client.send("POST", f"{self.path}/pulls", head=f"{owner}:{branch}", **fields))

    def update(self, opened: Opened, text: str, *, ready: bool) -> None:
        row = self.client.send("PATCH", f"{self.path}/pulls/{opened.number}", body=text)
        if ready:
            change = "markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId }"
            self.client.graphql(f"mutation($id: ID!) {{ {change} }}", id=row["node_id"])

    def request(self, number: int) -> Opened:
        return pull_request(self.client.get(f"{self.path}/pulls/{number}"))

    def labelled(self, label: str) -> dict[int, str]:
        rows = self.client.pages(f"{self.path}/issues", labels=label, state="open", sort="created", direction="asc")
        return {row["number"]: row["updated_at"] for row in rows if "pull_request" not in row}

    def stamps(self, requests: Iterable[int]) -> dict[int, str]:
        numbers, stamps = list(requests), {}
        for start in range(0, len(numbers), _AT_ONCE):
            some = numbers[start : start + _AT_ONCE]
            asked = " ".join(f"r{number}: pullRequest(number: {number}) {{ ...stamp }}" for number in some)
            query = f"query {{ {self._named} {{ {asked} }} }} fragment stamp on PullRequest {{ {_STAMP} }}"
            found = self.client.graphql(query)["repository"] or {}
            for number in some:
                row = found.get(f"r{number}") or {}
                # Each push to the base makes it UNKNOWN for a while, which is no news.
                stamps[number] = json.dumps(row | {"mergeable": row.get("mergeable") != "CONFLICTING"})
        return stamps

    def jobs(self, commit: str) -> list[Job]:
        rollup = f"... on Commit {{ statusCheckRollup {{ {_list('contexts', _JOB)} }} }}"
        query = f"query($after: String) {{ {self._named} {{ object(oid: {json.dumps(commit)}) {{ {rollup} }} }} }}"
        latest = {}
        rows = self.client.nodes(query, "repository.object.statusCheckRollup.contexts")
        for row in sorted(rows, key=lambda row: row.get("databaseId", 0)):
            run = row.get("checkSuite", {}).get("workflowRun")
            name = f"{run['workflow']['name']} / {row['name']}" if run else row["name"]
            outcome = _OUTCOMES.get(row.get("state") or row["conclusion"], "skipped")
            summary = "\n".join(filter(None, [row["title"], row.get("summary")]))
            log_path = f"{self.path}/actions/jobs/{row['databaseId']}/logs" if run else None
            attempt = f"{commit} {row.get('databaseId') or row['createdAt']}"
            latest[name, run and run["event"]] = Job(name, outcome, summary, attempt, log_path)
        return list(latest.values())

    @cached_property
    def login(self) -> str:
        return login_of(self.client.graphql("query { viewer { login } }")["viewer"])  # an app may not GET /user

    def _is_writer(self, login: str) -> bool:
        path = f"{self.path}/collaborators/{login}/permission"
        return not login.endswith("[bot]") and self.client.get(path)["permission"] in ("admin", "write")

    def _open_requests(self, branch: str) -> list[Opened]:
        rows = self.client.pages(f"{self.path}/pulls", state="open", head=f"{self.head.name.split('/')[0]}:{branch}")
        return requests_from(rows, self.head.id, branch)

    def _issue(self, number: int, label: str | None) -> tuple[Issue, list[Act]]:
        row = self.client.get(f"{self.path}/issues/{number}")
        events = self.client.pages(f"{self.path}/issues/{number}/events")
        added = [each for each in events if each["event"] == "labeled" and is_named(each["label"], label)]
        issue = issue_from(row, label, [act_of(each, "actor") for each in added])
        edits = self._all("issue", number, "userContentEdits", f"editedAt editor {_WHO}")
        renamings = [act_of(each, "actor") for each in events if each["event"] == "renamed"]
        return issue, renamings + [act_of(each, "editor", "editedAt") for each in edits]

    def _comments(self, thread: Thread, number: int) -> list[Comment]:
        rows = self._all("issue" if thread == "issue" else "pullRequest", number, "comments", _SAID)
        if thread == "request":
            reviews = self._all("pullRequest", number, "reviews", f"{_SAID} state")
            rows += [row for row in reviews if row["body"] or row["state"] in _VERDICTS]
            on_lines = f"isResolved comments(last: 100) {{ nodes {{ {_SAID} state path line originalLine }} }}"
            for each in self._all("pullRequest", number, "reviewThreads", on_lines):
                rows += [row | {"resolved": each["isResolved"]} for row in each["comments"]["nodes"]]
        return [_comment(row) for row in rows if row.get("state") != "PENDING"]

    def _log(self, path: str) -> str:
        # From 2.97 `gh` refuses a log in colour without this flag, and before that it refuses the flag.
        is_old = (version(self.client.git, self.program) or (2, 97)) < (2, 97)
        return self.client.call("GET", path, None, *([] if is_old else ["--allow-escape-sequences"])).text

    @property
    def _named(self) -> str:
        owner, name = map(json.dumps, self.base.name.split("/"))
        return f"repository(owner: {owner}, name: {name})"

    def _all(self, kind: str, number: int, name: str, fields: str) -> list[Row]:
        query = f"query($after: String) {{ {self._named} {{ {kind}(number: {number}) {{ {_list(name, fields)} }} }} }}"
        return self.client.nodes(query, f"repository.{kind}.{name}")


def _list(name: str, fields: str) -> str:
    return f"{name}(first: 100, after: $after) {{ pageInfo {{ hasNextPage endCursor }} nodes {{ {fields} }} }}"


def _comment(row: Row) -> Comment:
    return Comment(
        id=row["id"],
        author=login_of(row["author"]),
        at=datetime.fromisoformat(row["publishedAt"] or row["createdAt"]),
        text=row["body"],
        editor=login_of(row["editor"]),
        verdict=_VERDICTS.get(row.get("state", "")),
        path=row.get("path"),
        line=row.get("line") or row.get("originalLine"),
        resolved=row.get("resolved", False),
    )


# Gitea's issues and requests have GitHub's shape, so it reads them with these too.


def pull_request(row: Row) -> Opened:
    return Opened(
        number=row["number"],
        url=row["html_url"],
        author=login_of(row["user"]),
        title=row["title"],
        text=row["body"] or "",
        draft=row["draft"],
        state="merged" if row["merged_at"] else row["state"],
        head=row["head"]["sha"],
        target=row["base"]["ref"],
        conflicts=None if row.get("mergeable") is None else not row["mergeable"],
    )


def requests_from(rows: list[Row], repository: int, branch: str) -> list[Opened]:
    """A request whose fork has been deleted has no repository."""
    ours = (row for row in rows if ((row["head"]["repo"] or {}).get("id"), row["head"]["ref"]) == (repository, branch))
    return [pull_request(row) for row in ours]


def issue_from(row: Row, label: str | None, labellings: list[Act]) -> Issue:
    if row.get("pull_request"):
        raise HiddenError(f"{row['html_url']} is a pull request, not an issue.")
    return Issue(
        number=row["number"],
        url=row["html_url"],
        is_open=row["state"] == "open",
        author=login_of(row["user"]),
        title=row["title"],
        text=row["body"] or "",
        closed_by=login_of(row.get("closed_by")),
        labelled=labellings[-1] if labellings and has_label(row, label) else None,
    )


def has_label(row: Row, label: str | None) -> bool:
    return any(is_named(each, label) for each in row["labels"])


def is_named(row: Row | None, label: str | None) -> bool:
    return bool(row and label and row["name"].casefold() == label.casefold())
