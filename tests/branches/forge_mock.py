"""As much of GitHub's and GitLab's APIs as `gh` and `glab` ask for when they list, open and edit a request."""

import json
import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        answer = {"data": self.github(body)} if self.path.endswith("graphql") else self.gitlab(body)
        data = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = answer  # noqa: N815

    def log_message(self, *_):
        pass

    def github(self, body):
        requests, query, given = self.server.requests, body["query"], body.get("variables", {}).get("input")
        url = "http://github.localhost/team/app/pull/1"
        if "createPullRequest" in query:
            requests.append({"head": given["headRefName"], "base": given["baseRefName"], "text": given["body"]})
            return {"createPullRequest": {"pullRequest": {"id": "1", "url": url}}}
        if "updatePullRequest" in query:
            requests[0]["text"] = given["body"]
            return {}
        nodes = [{"id": "1", "number": 1, "url": url, "state": "OPEN", "headRefName": r["head"]} for r in requests]
        if "pullRequests(" in query:
            return {"repository": {"pullRequests": {"nodes": nodes}}}
        if "pullRequest(" in query:
            return {"repository": {"pullRequest": nodes[0] if "PullRequestByNumber" in query else {}}}
        repository = {"id": "1", "name": "app", "owner": {"login": "team"}, "defaultBranchRef": {"name": "main"}}
        return {"repository": repository} if "RepositoryInfo" in query else {}

    def gitlab(self, body):
        requests, address = self.server.requests, urlsplit(self.path)
        site = f"http://{self.headers['Host']}/team/app"
        request = {"id": 1, "iid": 1, "web_url": f"{site}/-/merge_requests/1", "state": "opened", "title": "A title"}
        if "merge_requests" not in address.path:
            project = {"id": 1, "path_with_namespace": "team/app", "default_branch": "main", "web_url": site}
            project |= {"http_url_to_repo": f"{site}.git", "permissions": {"project_access": {"access_level": 40}}}
            return project | {"merge_requests_enabled": True, "merge_requests_access_level": "enabled"}
        if self.command == "POST":
            requests.append({"head": body["source_branch"], "base": body["target_branch"], "text": body["description"]})
        elif self.command == "PUT":
            requests[0]["text"] = body["description"]
        elif address.path.endswith("merge_requests"):
            return [request for r in requests if [r["head"]] == parse_qs(address.query)["source_branch"]]
        return request


@contextmanager
def serving(socket=None):
    """On a Unix socket, or else on a loopback port."""
    server = (
        socketserver.UnixStreamServer(socket, Handler) if socket else ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    )
    server.requests = []
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
