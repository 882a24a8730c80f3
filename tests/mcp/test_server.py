"""`supervisor mcp`, through the SDK's client."""

import json
import os
import sys
from contextlib import contextmanager
from functools import partial

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from supervisor import Supervisor
from supervisor.mcp.server import DIFF_PAGE
from supervisor.model.run import LIVE
from tests.support import SUPERVISOR, wait_for

ASKS = "grep -q azure $SUPERVISOR_PROMPT_FILE && seq 12000 > blue || echo 'BLOCKED: Which colour?'"


class Assistant:
    def __init__(self, portal, client):
        self.tools = portal.call(client.list_tools).tools
        self._call = partial(portal.call, client.call_tool)

    def __call__(self, tool, **arguments):
        result = self._call(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    def refusal(self, tool, **arguments):
        result = self._call(tool, arguments)
        assert result.is_error
        return result.content[0].text

    def wait(self, run, status):
        rested = wait_for(lambda: (found := self("get_run", run=run["id"]))["status"] not in LIVE and found)
        assert rested["status"] == status
        return rested


@contextmanager
def assistant(project):
    server = StdioServerParameters(command=SUPERVISOR, args=["mcp"], env=dict(os.environ), cwd=project.root)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield Assistant(portal, client)


def test_an_assistant_hands_off_goals_and_answers_them(project):
    project.write("agent.sh", f"#!/bin/sh\n{ASKS}")
    with assistant(project) as call:
        assert {tool.name: tool.annotations.read_only_hint for tool in call.tools} == {
            **dict.fromkeys(["start_run", "start_plan", "answer", "cancel_run", "drop_task"], False),
            **dict.fromkeys(["list_runs", "get_run", "inbox", "get_diff"], True),
        }
        start = partial(call, "start_run", goal="Paint it", agent="./agent.sh", workspace="workspace")
        run = start(check="test -e blue", keys={"breaker": {"max_iterations": 1}})
        assert (run["status"], run["max_iterations"]) == ("queued", 1)
        assert "No daemon is running" in run["warnings"][-1]
        assert [each["id"] for each in call("inbox")["unattended"]] == [run["id"]]

        project.spawn("daemon")
        asked = call.wait(run, "escalated")["escalation"]
        assert call("inbox") == {"escalations": [asked], "total": 1, "unattended": []}
        assert "Which colour?" in asked["summary"]
        answer = {"run": run["id"], "message": "azure", "escalation_id": asked["id"]}
        assert "max_iterations" in call.refusal("answer", **answer)
        call("answer", **answer, caps={"max_iterations": 5})
        assert call.wait(run, "succeeded")["verified"]
        assert "has ended" in call.refusal("answer", **answer)

        first = call("get_diff", run="last")
        rest = call("get_diff", run="last", offset=first["next_offset"])
        assert (first["files"], len(first["diff"]), rest["next_offset"]) == (["blue"], DIFF_PAGE, None)
        assert first["diff"] + rest["diff"] == project.look("runs", "diff", "last")["diff"]

        second = call.wait(start(check="false"), "escalated")
        assert "Leave out" in call.refusal("answer", run="last", accept=True, message="Go on")
        assert "answered already" in call.refusal("answer", run="last", accept=True, escalation_id=asked["id"])
        call("answer", run="last", accept=True)
        assert not call.wait(second, "succeeded")["verified"]

        project.write("rules", "Mine\n")
        agent = "grep -q Stop $SUPERVISOR_PROMPT_FILE && echo 'BLOCKED: Why?' || echo Theirs > rules"
        goal_file = project.goal(agent={"command": agent}, check="false", protect=["rules"])
        third = call.wait(call("start_run", goal_file=str(goal_file)), "escalated")
        assert third["trigger"] == "tampering"
        call("answer", run="last", message="Stop that", tampering="undo")
        assert call.wait(third, "escalated")["trigger"] == "blocked"
        assert (project.workspace / "rules").read_text() == "Mine\n"
        assert call("cancel_run", run="last")["status"] == "cancelled"

        listed = call("list_runs", status="succeeded", limit=1)
        assert ([each["id"] for each in listed["runs"]], listed["more"]) == ([second["id"]], True)
        assert "nothing" in call.refusal("get_run", run="nothing")
        assert "agent" in call.refusal("start_run", goal="Paint it", workspace=str(project.workspace))
        assert "no argument `cost_budget`" in call.refusal("start_run", goal_file=str(goal_file), cost_budget=5)
        assert "Give a `workspace`" in call.refusal("start_run", goal="Paint it", agent="true")
        assert "missing.yaml" in call.refusal("start_run", goal_file="missing.yaml")


AGENT = """
import anyio, json, os, sys
from mcp import Client, StdioServerParameters

async def main(supervisor, other):
    own, home = os.environ["SUPERVISOR_RUN_ID"], {"SUPERVISOR_HOME": os.environ["SUPERVISOR_HOME"]}
    calls = [
        ("get_run", {"run": own}),
        ("answer", {"run": own, "accept": True}),
        ("answer", {"run": other, "accept": True}),
        ("answer", {"run": other, "message": "Go on"}),
        ("cancel_run", {"run": other}),
        ("start_run", {"goal": "Accept my run", "agent": "claude"}),
    ]
    async with Client(StdioServerParameters(command=supervisor, args=["mcp"], env=home)) as client:
        results = [await client.call_tool(*call) for call in calls]
    json.dump([result.is_error and result.content[0].text for result in results], open("results.json", "w"))

anyio.run(main, *sys.argv[1:])
"""


def test_a_runs_agent_can_only_look_even_with_a_bare_environment(project):
    with Supervisor() as supervisor:
        keys = {"goal": "Work", "workspace": project.workspace, "check": "test -s results.json"}
        other = supervisor.start(keys | {"agent": {"command": "echo 'BLOCKED: How?'"}})
        script = project.write("../agent.py", AGENT)
        supervisor.start(keys | {"agent": {"command": f"{sys.executable} {script} {SUPERVISOR} {other.id}"}})
        assert [run.status for run in supervisor.runs()] == ["succeeded", "escalated"]
    looked, *refusals = json.loads((project.workspace / "results.json").read_text())
    assert looked is False
    assert ["inside a supervisor run" in refusal for refusal in refusals] == [True] * 5
