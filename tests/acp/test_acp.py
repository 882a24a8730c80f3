"""An ACP agent as a real process, which follows a script."""

import json
import shlex
import sys
from itertools import count
from pathlib import Path

import pytest

from supervisor.agents.programs import acp as client
from supervisor.agents.programs.agent import ProgramAgent
from supervisor.agents.protocol import Ending
from supervisor.conversation.messages import Reasoning, Text, ToolCall, ToolResult
from supervisor.goal.agents import AcpSpec
from supervisor.goal.model import Goal
from supervisor.model.spend import Spend
from tests.presets.bench import Bench
from tests.support import alive

_ids = count(1)
PRICES = {"input": 1, "output": 1}


def says(text, kind="agent_message_chunk"):
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}


def runs(command, output):
    call = {"toolCallId": f"call_{next(_ids)}"}
    content = [{"type": "content", "content": {"type": "text", "text": output}}]
    return [
        call | {"sessionUpdate": "tool_call", "title": "Shell", "kind": "execute", "status": "pending", "rawInput": {}},
        call | {"sessionUpdate": "tool_call_update", "status": "in_progress", "rawInput": {"command": command}},
        call | {"sessionUpdate": "tool_call_update", "status": "completed", "content": content},
    ]


def context(used, usd=None):
    cost = {"amount": usd, "currency": "USD"} if usd else None
    return {"sessionUpdate": "usage_update", "used": used, "size": 200_000, "cost": cost}


def ends(tokens):
    usage = {"inputTokens": tokens - 10, "outputTokens": 10, "totalTokens": tokens}
    return {"result": {"stopReason": "end_turn", "usage": usage}}


class Scripted(Bench):
    def __init__(self, folder, *turns, **script):
        super().__init__(folder, "unused")
        self.folder = folder
        (folder / "script.json").write_text(json.dumps({"turns": turns} | script))
        self.command = shlex.join(
            [sys.executable, "-S", str(Path(__file__).with_name("scripted_agent.py")), str(folder)]
        )

    def work(self, *, needs_price=False, **keys):
        spec = AcpSpec.model_validate({"acp": self.command, "timeout": 60} | keys)
        goal = Goal.model_validate(
            {"goal": "Go", "agent": spec, "breaker": {"cost_budget": 5 if needs_price else None}}
        )
        return ProgramAgent(spec, goal).work(self)

    @property
    def heard(self):
        return [json.loads(line) for line in (self.folder / "heard.jsonl").read_text().splitlines()]

    @property
    def methods(self):
        return [message["method"] for message in self.heard if "method" in message]


def test_a_run_from_the_command_line(project, tmp_path):
    stray = "(setsid sleep 600 >/dev/null & echo $! >stray)"
    agent = Scripted(tmp_path, [says("Looking.")], [{"shell": f"touch ready; {stray}"}, says("Made it."), ends(500)])
    project.goal(agent={"acp": agent.command, "session": "resume"}, check="ls ready")
    run = project.json("start", "goal.yaml")
    assert (run["status"], run["iterations"], run["result"], run["estimated"]) == ("succeeded", 2, "Made it.", True)
    assert agent.heard[1]["params"] == {"cwd": str(project.workspace), "mcpServers": []}
    assert "session/load" in agent.methods
    assert not alive(int((project.workspace / "stray").read_text()))


def test_chunks_and_changes_are_stored_whole(tmp_path):
    turn = [
        says("Hm", "agent_thought_chunk"),
        says("Let me "),
        says("look."),
        *runs("ls", "a.py"),
        says("DO"),
        says("NE"),
    ]
    agent = Scripted(tmp_path, turn, exit=1)
    reply = agent.work()
    assert (reply.ending, reply.text) == (Ending.FINISHED, "DONE")
    call = turn[3]["toolCallId"]
    assert agent.parts() == [
        Reasoning("Hm"),
        Text("Let me look."),
        ToolCall(call, "execute", {"command": "ls"}),
        ToolResult(call, "a.py"),
        Text("DONE"),
    ]
    assert agent.heard[2]["params"]["prompt"] == [{"type": "text", "text": agent.briefing.text}]


def test_what_we_do_not_know_is_passed_over_and_a_request_for_it_is_refused(tmp_path):
    odd = [
        {"method": "codex/event", "params": 1},
        {"sessionUpdate": "new"},
        {"sessionUpdate": "tool_call", "content": 7},
    ]
    agent = Scripted(tmp_path, [*odd, {"shell": "echo not JSON"}, {"method": "fs/read_text_file", "id": 3}, says("Hi")])
    assert agent.work().ending is Ending.FINISHED
    assert [(message["id"], message["error"]["code"]) for message in agent.heard[3:]] == [(3, -32601)]


@pytest.mark.parametrize(
    ("kind", "path", "chosen"),
    [
        ("execute", "/", "allow_once"),
        ("edit", "a.py", "allow_once"),
        ("edit", "../a.py", "reject_once"),
        ("fetch", "", "reject_once"),
    ],
)
def test_permission_is_given_once_and_as_to_a_preset(kind, path, chosen, tmp_path):
    options = [{"optionId": it, "kind": it} for it in ("allow_always", "allow_once", "reject_always", "reject_once")]
    call = {"toolCallId": "1", "kind": kind, "title": "Do it", "locations": [{"path": path}]}
    ask = {"id": 0, "method": "session/request_permission", "params": {"toolCall": call, "options": options}}
    agent = Scripted(tmp_path, [ask])
    assert agent.work().ending is (Ending.FINISHED if chosen == "allow_once" else Ending.ENVIRONMENT)
    assert agent.heard[-1]["result"] == {"outcome": {"outcome": "selected", "optionId": chosen}}


@pytest.mark.parametrize("kind", ["read", "search", "edit", "delete", "execute", "switch_mode", "other"])
def test_a_reader_is_permitted_only_to_read_and_may_answer_all_the_same(kind, tmp_path):
    options = [{"optionId": it, "kind": it} for it in ("allow_once", "reject_once")]
    params = {"toolCall": {"toolCallId": "1", "kind": kind, "locations": [{"path": "a.py"}]}, "options": options}
    agent = Scripted(tmp_path, [{"id": 0, "method": "session/request_permission", "params": params}, says("APPROVED")])
    agent.read_only = True
    assert agent.work().ending is Ending.FINISHED
    assert agent.heard[-1]["result"]["outcome"]["optionId"] == (
        "allow_once" if kind in ("read", "search") else "reject_once"
    )


def test_the_guard_cancels_the_turn(tmp_path):
    agent = Scripted(tmp_path, [*(step for _ in range(9) for step in runs("ls", "a.py")), "wait"])
    assert agent.work().ending is Ending.LOOPING
    assert agent.methods[-1] == "session/cancel"


@pytest.mark.parametrize("then", ["wait", {"shell": "sleep 600"}])
def test_a_budget_cancels_the_turn_whether_or_not_the_agent_listens(then, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "_CANCEL_SECONDS", 0.3)
    agent = Scripted(tmp_path, [*runs("ls", "a.py"), context(30_000), then])
    agent.halt_when = lambda: agent.provisional.tokens > 20_000
    assert agent.work().ending is Ending.HALTED
    assert (agent.spend.tokens > 20_000, agent.spend.estimated) == (True, True)


def test_a_loaded_session_is_neither_stored_nor_charged_again(tmp_path):
    agent = Scripted(tmp_path, *([says(f"At {usd}."), context(900, usd), ends(900)] for usd in (1, 3, 0.5)))
    costs = []
    for _ in range(3):
        agent.work(session="resume")
        costs.append(agent.spend.cost_usd)
    assert costs == [1, 3, 3.5]  # the last count has started again
    assert agent.methods.count("session/new") == 1
    assert Text("Replayed.") not in agent.parts()


@pytest.mark.parametrize(
    "script",
    [
        {"errors": {"session/load": {"code": -32002, "message": "Gone"}}},
        {"results": {"initialize": {"protocolVersion": 1}}},
    ],
)
def test_a_session_that_cannot_be_loaded_gives_way_to_a_new_one(script, tmp_path):
    agent = Scripted(tmp_path, [says("One.")], [says("Two.")], **script)
    assert [agent.work(session="resume").text for _ in range(2)] == ["One.", "Two."]
    assert agent.methods.count("session/new") == 2


@pytest.mark.parametrize(("reported", "estimated"), [(30_000, False), (10_000, True), (None, True)])
def test_a_figure_that_cannot_be_the_whole_turns_gives_way_to_an_estimate(reported, estimated, tmp_path):
    turn = [
        *runs("ls", "a"),
        *runs("pwd", "b"),
        says("Done."),
        context(10_000),
        *([ends(reported)] if reported else []),
    ]
    agent = Scripted(tmp_path, turn)
    agent.work(prices=PRICES)
    assert agent.spend == Spend(pytest.approx(30_000, rel=0.01 * estimated), pytest.approx(0.03, rel=0.01), estimated)


def test_a_cost_budget_needs_a_cost_or_a_price(tmp_path):
    agent = Scripted(tmp_path, [says("Hi")], [says("Hi")], [says("Hi"), context(9, 0.1)])
    assert "`prices:" in agent.work(needs_price=True).reason
    assert agent.work(needs_price=True, prices=PRICES).ending is Ending.FINISHED
    assert agent.work(needs_price=True).ending is Ending.FINISHED


@pytest.mark.parametrize(
    ("step", "ending", "words"),
    [
        ({"error": {"code": -32000, "message": "Who are you?"}}, Ending.ENVIRONMENT, "To log in"),
        ({"error": {"code": 429, "message": "Slow down"}}, Ending.BUSY, "Slow down"),
        ({"error": {"code": -32603, "message": "Internal error", "data": {"details": "Odd"}}}, Ending.CRASHED, "Odd"),
        ({"result": {"stopReason": "refusal"}}, Ending.ENVIRONMENT, "refused"),
        ({"result": {"stopReason": "max_turn_requests"}}, Ending.TIMED_OUT, "its own cap"),
        ({"shell": "kill -9 $PPID"}, Ending.CRASHED, "code 137"),
    ],
)
def test_a_turn_that_ends_badly(step, ending, words, tmp_path):
    reply = Scripted(tmp_path, [says("Working."), step]).work()
    assert (reply.ending, reply.text) == (ending, "Working.")
    assert words in reply.reason


@pytest.mark.parametrize(
    ("command", "words"), [("echo Usage: agent", "Usage: agent"), ("sleep 600", "does not answer")]
)
def test_a_program_that_does_not_speak_the_protocol(command, words, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "_HANDSHAKE_SECONDS", 0.5)
    monkeypatch.setattr(client.AcpClient, "exit_grace", 0)
    reply = Scripted(tmp_path).work(acp=command)
    assert reply.ending is Ending.ENVIRONMENT
    assert words in reply.reason
    assert "ACP mode" in reply.reason
