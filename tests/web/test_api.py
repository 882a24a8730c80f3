"""The JSON API, over real HTTP. Every reply is held to the OpenAPI document."""

import json
import re

import jsonschema
import pytest

from tests.branches.conftest import repo  # noqa: F401
from tests.daemon.conftest import serve  # noqa: F401
from tests.harness import detach, work
from tests.plans.night import plan_goal, tasks
from tests.support import Project
from tests.web.client import blocked

ASKS = "if grep -q 'the blue one'; then touch choice; else echo 'BLOCKED: Which one?'; fi"


class Api:
    def __init__(self, site):
        self.site = site
        self.document = json.loads(site.get("/api/openapi.json").body)

    def send(self, method, path, body=None, headers=None):
        text = body if body is None or isinstance(body, str) else json.dumps(body)
        headers = {"Content-Type": "application/json"} | (self.site.bearer if headers is None else headers)
        self.reply = self.site.send(method, path, headers, text)
        value, schema = json.loads(self.reply.body), {"$ref": "#/components/schemas/Problem"}
        if self.reply.status == 200:
            operation = self.document["paths"][re.sub(r"/runs/\w+", "/runs/{run}", path.partition("?")[0])]
            schema = operation[method.lower()]["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.validate(value, schema | {"components": self.document["components"]})
        return value

    def get(self, path):
        return self._good(self.send("GET", path))

    def post(self, path, **body):
        return self._good(self.send("POST", path, body or None))

    def refusal(self, *request):
        problem = self.send(*request)
        return self.reply.status, problem["error"]

    def _good(self, value):
        assert self.reply.status == 200, value
        return value


@pytest.fixture
def api(site):
    return Api(site)


def test_a_goal_is_started_answered_and_finished(project, api, supervisor, serve):  # noqa: F811
    goal = {"goal": "Choose", "agent": ASKS, "check": "test -e choice", "workspace": str(project.workspace)}
    run = api.post("/api/runs", **goal, keys={"breaker": {"max_iterations": 9}})
    assert (run["status"], run["max_iterations"]) == ("queued", 9)
    assert "No daemon is running" in run["warnings"][-1]
    path = f"/api/runs/{run['id']}"
    assert api.post(f"{path}/pause")["status"] == "paused"
    api.post(f"{path}/tell", message="Take your time")
    api.post(f"{path}/resume")
    daemon = serve()
    supervisor.wait(run["id"])
    daemon.stop()

    [escalation] = api.get("/api/inbox")
    assert api.get(path) == project.look("runs", "show", "last")
    assert "Which one?" in (project.workspace / "STATE.md").read_text()
    assert api.refusal("POST", f"{path}/pause") == (409, "escalated")
    for action in ("resume", "accept", "cancel"):
        assert api.refusal("POST", f"{path}/{action}", {"escalation_id": "older"}) == (409, "conflict")
    assert api.refusal("POST", f"{path}/resume", {"restore": True}) == (409, "conflict")
    assert api.refusal("POST", f"{path}/resume", {"caps": {"cost_budget": True}}) == (422, "invalid")
    assert api.refusal("POST", f"{path}/resume", {"caps": {"max_iterations": 1}}) == (422, "cap-reached")
    answer = {"message": "Use the blue one", "escalation_id": escalation["id"], "caps": {"cost_budget": "$5"}}
    assert api.post(f"{path}/resume", **answer)["cost_budget"] == 5
    serve()
    assert supervisor.wait(run["id"]).verified
    assert api.get(f"{path}/diff")["files"] == ["choice"]
    assert api.get("/api/spend?by=day&since=7d") == project.look("spend", "--by", "day")
    assert api.send("POST", f"{path}/resume", answer) | {"message": ""} == {
        "error": "ended",
        "message": "",
        "run_id": run["id"],
    }


def test_a_goal_file_has_one_run_until_a_new_one_is_asked_for(project, api):
    first, file = blocked(project), str(project.workspace / "goal.yaml")
    assert api.post("/api/runs", goal_file=file)["escalation"]["run_id"] == first.id
    assert api.post("/api/runs/last/accept")["status"] == "queued"
    assert api.refusal("POST", "/api/runs/last/resume", {"message": "Again"}) == (409, "conflict")
    assert api.post("/api/runs", goal_file=file, new=True, goal="Another")["goal"] == "Another"
    api.post("/api/runs/last/cancel")
    assert [run["status"] for run in api.get("/api/runs")] == ["cancelled", "cancelled"]


def test_tampering_is_undone_with_the_answer(project, api):
    project.write("spec", "kept")
    project.goal(agent={"command": "echo changed > spec"}, check="false", protect=["spec"])
    assert work(project).trigger == "tampering"
    assert api.post("/api/runs/last/resume", restore=True)["status"] == "queued"
    assert (project.workspace / "spec").read_text() == "kept"


def test_a_plan_is_shown_merged_and_revised(repo, api):  # noqa: F811
    plan_goal(repo, tasks("a"))
    work(repo)
    assert [task["status"] for task in api.get("/api/runs")[0]["tasks"]] == ["landed"]
    assert api.post("/api/runs/last/merge")["changed"]
    assert (repo.workspace / "a.txt").exists()
    assert api.post("/api/runs/last/revise", message="Shorter")["goal"].startswith("Shorter")


def test_following_the_links_lists_each_run_once(project, api, store):
    project.goal(agent={"command": "true"})
    files = [project.write(f"{number}.yaml", (project.workspace / "goal.yaml").read_text()) for number in range(4)]
    ids = [detach(store, project, file).id for file in files]
    blocked(Project(project.root, "other"))
    pages, path = [], "/api/runs?status=queued&status=paused&limit=2&q=check+pass"
    while path:
        pages.append([run["id"] for run in api.get(path)])
        path = api.reply.headers["link"] and re.fullmatch('<(.+)>; rel="next"', api.reply.headers["link"])[1]
    assert pages == [[ids[3], ids[2]], [ids[1], ids[0]]]
    assert api.get("/api/inbox?offset=1") == api.get("/api/runs?q=%00%ff") == []


def test_each_refusal_is_typed_and_starts_nothing(project, api, site):
    here = {"goal": "Go", "agent": "true", "workspace": str(project.workspace)}
    refusals = {
        (401, "unauthorized"): [("GET", "/api/runs", None, {}), ("GET", "/api/openapi.json", None, {})],
        (403, "forbidden"): [("POST", "/api/runs", here, site.bearer | {"Origin": "http://other.invalid"})],
        (400, "bad-request"): [("GET", "/api/runs", None, site.bearer | {"Host": "other.invalid"})],
        (405, "bad-request"): [("DELETE", "/api/runs/last")],
        (404, "not-found"): [("GET", "/api"), ("GET", "/api/runs/%00"), ("POST", "/api/runs/last/cancel")],
        (413, "too-large"): [("POST", "/api/runs", None, site.bearer | {"Content-Length": "600000"})],
        (422, "invalid"): [
            *(("GET", f"/api/runs?{query}") for query in ("page=2", "limit=0", "status=done", f"offset={10**30}")),
            *(("GET", f"/api/spend?{query}") for query in ("by=week", "since=soon", "since=0001-01-01")),
            *(("POST", "/api/runs", body) for body in (None, "{", "[]", "goal=Go", {"goal": "Go", "agent": "true"})),
            *(("POST", "/api/runs", here | {"workspace": folder}) for folder in (".", "/\0", "/\ud800", 3)),
            ("POST", "/api/runs", here | {"chek": "true"}),
            *(("POST", f"/api/runs/last/{action}", {"into": "main"}) for action in ("merge", "pause", "cancel")),
        ],
        (422, "invalid-goal"): [
            ("POST", "/api/runs", here | {"keys": {"chek": "true"}}),
            ("POST", "/api/runs", here | {"workspace": f"{project.workspace}/missing"}),
            ("POST", "/api/runs", {"goal_file": f"{project.workspace}/missing.yaml"}),
        ],
    }
    for expected, requests in refusals.items():
        for request in requests:
            assert api.refusal(*request) == expected, request
    assert api.get("/api/runs") == []


def test_a_plans_task_is_named_by_its_id(repo, site, supervisor):  # noqa: F811
    api, plan = Api(site), supervisor.start(plan_goal(repo, tasks("a", "b", "hard")))
    assert api.get("/api/runs/last?task=hard")["trigger"] == "blocked"
    assert api.get("/api/runs/last/diff?task=b")["files"] == ["b.txt"]
    assert api.refusal("POST", "/api/runs/last/drop", {"task": "z"}) == (404, "not-found")
    assert api.post("/api/runs/last/drop", task="a")["tasks"] == ["a"]
    assert [task["change"] for task in api.get("/api/runs/last")["tasks"]] == [None, "1 file, +1 -0", None]
    assert api.post("/api/runs/last/resume", task="hard", done=True)["id"] == plan.id
