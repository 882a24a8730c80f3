"""Requests through a second process, as a daemon with many slots makes them."""

import signal
import threading
from contextlib import closing, suppress

import psutil
import pytest

from supervisor.agents.builtin.agent import BuiltinAgent
from supervisor.agents.builtin.relay import Relay, _Line
from supervisor.store.runs import Status
from tests.builtin.scripted import DONE, having, page_tool, run_script
from tests.harness import ScriptedClock, escalation_of, work
from tests.model_server import FORMATS, Fail, ModelServer, Say
from tests.support import PATIENCE, Project, alive, wait_for

HUNG = "supervisor.agents.builtin.relay.HUNG_SECONDS"


@pytest.fixture(scope="module")
def relay():
    with closing(Relay()) as relay:
        yield relay


def through(relay, *tools):
    return lambda spec, goal: BuiltinAgent(spec, goal, relay.connect, tools=tools)


def relay_of(pid=None):
    [process] = [child for child in psutil.Process(pid).children() if alive(child.pid) and is_relay(child)]
    return process


def is_relay(process):
    return process.cmdline()[-1].endswith("relay_process")


def connections_to(model, process):
    return [each for each in process.net_connections() if each.raddr and model.url.endswith(f":{each.raddr.port}")]


@pytest.mark.parametrize("wire", FORMATS)
def test_requests_and_spend_are_the_same_as_without_it(project, relay, wire):
    """With a window that slides, a refusal for size, and messages larger than a socket holds."""
    tool = page_tool(lambda number: f"é {number} " * (60_000 if number == 3 else 100))
    agent = {"conversation_manager": {"params": {"window_size": 8}}, "prices": {"input": 1, "output": 2}}

    def script(request):
        if request.number == 9:
            return Fail(400, "prompt is too long")
        text = "long " * (100_000 if request.number == 11 else 1)
        return Say(text, [("page", {"number": request.number})], reasoning="hm") if request.number < 14 else DONE

    direct, directly = run_script(project, script, wire, agent=agent, make_agent=having(tool))
    other = Project(project.root, "other")
    relayed, by_relay = run_script(other, script, wire, agent=agent, make_agent=through(relay, tool))

    assert [request.body for request in by_relay.requests] == [request.body for request in directly.requests]
    assert (relayed.status, relayed.tokens_used, relayed.cost_usd) == ("succeeded", direct.tokens_used, direct.cost_usd)


def test_a_providers_fault_keeps_its_meaning(project, relay):
    clock = ScriptedClock()
    began = clock.now()
    script = [Fail(429, headers={"Retry-After": "40"}), Fail(401, "No such key")]
    run, _ = run_script(project, script, make_agent=through(relay), clock=clock)

    assert (clock.now() - began).total_seconds() >= 40
    assert (run.trigger, run.iterations) == ("environment", 0)
    assert "No such key. Check the key" in escalation_of(run).reason


def test_a_model_that_cannot_be_set_up_escalates_with_the_cause(project, relay):
    run, _ = run_script(
        project, [DONE], agent={"model": "bedrock:any"}, make_agent=through(relay), clock=ScriptedClock()
    )
    assert run.trigger == "environment"
    assert escalation_of(run).reason.startswith("Cannot use Bedrock: You must specify a region")


def test_a_pause_hangs_up_on_the_model(project, relay):
    released = threading.Event()
    with ModelServer(lambda _: released.wait(PATIENCE) and DONE) as model:
        project.goal(agent=model.agent())
        run = work(project, make_agent=through(relay), stop=lambda: Status.PAUSED if model.requests else None)
        assert run.status is Status.PAUSED
        wait_for(lambda: not connections_to(model, relay_of()), "the request to be cancelled")
        released.set()
        assert work(project, make_agent=through(relay)).status is Status.SUCCEEDED


def test_a_managers_own_types_pass_as_their_values(project, relay):
    project.write(
        "managers.py",
        """
        from enum import StrEnum
        from supervisor.conversation import ConversationManager, Message

        class Hint(StrEnum):
            BRIEF = "Be brief."

        class Hinting(ConversationManager):
            def apply_management(self, messages):
                messages.append(Message.user(Hint.BRIEF))
        """,
    )
    agent = {"conversation_manager": {"type": "./managers.py:Hinting"}}
    _, model = run_script(project, [DONE], agent=agent, make_agent=through(relay), clock=ScriptedClock())
    assert model.requests[0].text.endswith("Be brief.")


def test_it_shows_that_it_is_alive_while_a_model_is_slow(project, relay, monkeypatch):
    heard, receive = [], _Line.receive
    monkeypatch.setattr(_Line, "receive", lambda *given: heard.append(receive(*given)) or heard[-1])
    run, model = run_script(project, lambda _: wait_for(lambda: heard) and DONE, make_agent=through(relay))
    assert (run.status, model.answered, heard[0]) == (Status.SUCCEEDED, 1, None)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_one_that_dies_or_hangs_is_replaced_and_uses_no_iteration(project, relay, monkeypatch, fate):
    def script(request):
        if request.number == 1:
            process = relay_of()
            monkeypatch.setattr(HUNG, 1 if fate == signal.SIGSTOP else PATIENCE)
            with suppress(psutil.NoSuchProcess):
                process.send_signal(fate)
            wait_for(lambda: not alive(process.pid))
        return Say(calls=[("page", {"number": 1})]) if request.number == 0 else DONE

    def listen(event):
        events.append(event)
        if event["event"] == "waiting":
            monkeypatch.setattr(HUNG, PATIENCE)

    events = []
    options = {"make_agent": through(relay, page_tool()), "clock": ScriptedClock(), "listener": listen}
    run, model = run_script(project, script, **options)

    assert (run.status, run.iterations) == (Status.SUCCEEDED, 1)
    assert model.requests[1].body == model.requests[2].body
    [wait] = [event for event in events if event["event"] == "waiting"]
    assert "relay process died or hung" in wait["reason"]


def test_a_daemon_with_many_slots_has_one_that_does_not_outlive_it(project):
    released = threading.Event()
    with ModelServer(lambda _: released.wait(PATIENCE) and DONE) as model:
        project.goal(agent=model.agent())
        project.run("start", "goal.yaml", "--detach")
        daemon = project.spawn("daemon", "--max-runs", 100)
        wait_for(lambda: model.requests, "a request")
        process = relay_of(daemon.pid)
        assert connections_to(model, process)
        daemon.kill()
        wait_for(lambda: not alive(process.pid), "the relay to end")
        released.set()
