import socket
import subprocess
import sys
from pathlib import Path

from supervisor.run import Status
from tests.builtin.scripted import DONE, results_of, run_script
from tests.harness import escalation_of
from tests.model_server import Say
from tests.support import alive

WAREHOUSE = str(Path(__file__).with_name("warehouse.py"))


def use(project, server, *calls):
    def script(request):
        if request.number == len(calls):
            return DONE
        name, arguments = calls[request.number]
        return Say(calls=[(next(tool for tool in request.tools if tool.startswith(f"db___{name}")), arguments)])

    run, _ = run_script(project, script, agent={"mcp": ["db"]}, goal={"mcp_servers": {"db": server}})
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
