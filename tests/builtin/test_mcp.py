import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import uvicorn
from starlette.responses import Response

from supervisor.agents.builtin.mcp_servers import Servers
from supervisor.agents.builtin.watch import Stop, Watch
from supervisor.agents.protocol import Ending
from supervisor.goal.load import load_goal
from supervisor.model.run import Status
from supervisor.process.executor import Executor
from supervisor.process.masking import Masker
from tests.builtin import warehouse
from tests.builtin.scripted import DONE, results_of, run_script
from tests.harness import ScriptedClock, escalation_of
from tests.model_server import Say
from tests.support import alive, free_port

WAREHOUSE = str(Path(__file__).with_name("warehouse.py"))


def use(project, server, *calls, before=lambda request: None, **options):
    def script(request):
        before(request)
        if request.number == len(calls):
            return DONE
        name, arguments = calls[request.number]
        return Say(calls=[(next(tool for tool in request.tools if tool.startswith(f"db___{name}")), arguments)])

    run, _ = run_script(project, script, agent={"mcp": ["db"]}, goal={"mcp_servers": {"db": server}}, **options)
    return run, results_of(run)


def test_a_server_on_stdio_through_errors_a_hang_and_its_death(project, monkeypatch):
    monkeypatch.setenv("OUR_TEAM", "blue")
    server = {"command": sys.executable, "args": [WAREHOUSE], "env": {"TEAM": "${OUR_TEAM}"}, "timeout": "5s"}
    calls = [("whoami", {}), ("charts_draw", {}), ("query", {"sql": "?"}), ("query", {}), ("hang", {}), ("die", {})]

    run, (first, chart, refused, invalid, hung, dead, second) = use(project, server, *calls, ("whoami", {}))

    assert run.status is Status.SUCCEEDED
    assert chart.content == "[image: png, 5 bytes]"
    for result, words in [(refused, "cannot parse ?"), (invalid, "sql"), (hung, "no answer"), (dead, "out of cheese")]:
        assert result.is_error
        assert words in result.content
    (old, team), (new, _) = first.content.split(), second.content.split()
    assert (team, old != new, alive(old), alive(new)) == ("blue", True, False, False)


def test_a_server_on_http_gets_its_headers_and_may_die(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        process = subprocess.Popen([sys.executable, WAREHOUSE, str(listener.fileno())], pass_fds=[listener.fileno()])
    try:
        calls = [("whoami", {}), ("die", {}), ("whoami", {})]
        run, (me, dying, dead) = use(project, {"url": url, "headers": {"X-Team": "red"}, "timeout": "60s"}, *calls)
    finally:
        process.kill()
        process.wait()

    assert (run.status, me.content) == (Status.SUCCEEDED, f"{process.pid} red")
    assert "has gone" in dying.content
    assert "did not start" in dead.content


def test_a_server_that_cannot_start_escalates_with_its_last_words(project):
    run, _ = use(project, {"command": "sh", "args": ["-c", "echo no licence >&2"]})

    assert (run.trigger, run.iterations) == ("environment", 0)
    assert "no licence" in escalation_of(run).reason


class Gateway:
    """The SDK's server as an older one that has sessions, behind a gateway that can refuse."""

    def __init__(self):
        self.app = warehouse.server.streamable_http_app()
        self.refusals, self.sessions, self.expired = [], set(), set()
        self.on_expiry = None

    async def __call__(self, scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if session := headers.get(b"mcp-session-id"):
            self.sessions.add(session)
        if scope["type"] == "http" and self.refusals:
            await Response(status_code=self.refusals.pop())(scope, receive, send)
        elif headers.get(b"mcp-method") == b"server/discover":
            await Response(status_code=400)(scope, receive, send)
        elif session in self.expired and self.on_expiry:
            await self.on_expiry(scope, receive, send)
        elif session in self.expired:
            await self.app(scope | {"headers": [*(headers | {b"mcp-session-id": b"gone"}).items()]}, receive, send)
        else:
            await self.app(scope, receive, send)


@pytest.fixture
def gateway():
    gateway = Gateway()
    server = uvicorn.Server(uvicorn.Config(gateway, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        gateway.keys = {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield gateway
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize("answer", [None, Response("No valid session ID", 400)], ids=["404", "400"])
def test_an_expired_session_is_replaced_and_the_model_never_knows(project, gateway, answer):
    gateway.on_expiry = answer
    run, results = use(
        project, gateway.keys, ("count", {}), ("count", {}), before=lambda _: gateway.expired.update(gateway.sessions)
    )

    assert (run.status, len(gateway.sessions)) == (Status.SUCCEEDED, 3)
    assert [result.content for result in results] == ['Counted\n{"rows": 7}'] * 2


def test_a_large_result_is_read_and_the_servers_instructions_are_sent(project, gateway):
    systems = []
    _, [dump] = use(project, gateway.keys, ("dump", {}), before=lambda request: systems.append(request.system))

    assert (dump.is_error, dump.content[:4], dump.content[-7:]) == (False, "row\n", "the end")
    assert [system.count("Never drop a table.") for system in systems] == [1, 1]


def test_a_server_that_is_unavailable_is_waited_for(project, gateway):
    gateway.refusals = [503] * 4
    run, [counted] = use(project, gateway.keys, ("count", {}), clock=ScriptedClock())

    assert (run.status, run.iterations, counted.is_error) == (Status.SUCCEEDED, 1, False)


def test_a_call_that_a_gateway_refuses_says_with_which_status(project, gateway):
    _, [refused] = use(project, gateway.keys, ("count", {}), before=lambda _: gateway.refusals.append(503))
    assert "HTTP 503" in refused.content


def test_an_address_with_no_server_escalates_at_first_and_is_waited_for_later(project):
    goal = {"mcp_servers": {"db": {"url": f"http://127.0.0.1:{free_port()}/mcp"}}}
    run, _ = run_script(project, [DONE], agent={"mcp": ["db"]}, goal=goal)
    assert "Check mcp_servers.db" in escalation_of(run).reason

    specs, executor = load_goal(Path(run.goal_file)).mcp_servers, Executor(project.workspace, {}, Masker())
    with Servers(specs, executor, iteration=2) as servers, pytest.raises(Stop) as stop:
        servers.tools_of("db", Watch(lambda: None, None, None))
    assert stop.value.reply.ending is Ending.BUSY


def test_a_server_that_wants_a_login_escalates_with_its_status(project, gateway):
    gateway.refusals = [401] * 4
    run, _ = use(project, gateway.keys)

    assert run.trigger == "environment"
    assert "HTTP 401 Unauthorized" in escalation_of(run).reason
