"""Runs in the sandbox: what stays outside, what is said when it is in the way, and when it cannot start."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from supervisor import Supervisor
from supervisor.errors import SupervisorError
from supervisor.goal.load import load_goal
from supervisor.model.run import Status
from tests.builtin.scripted import DONE, results_of, run_script
from tests.harness import escalation_of, work
from tests.model_server import Say, shell
from tests.sandbox.decoys import FETCH, certified, make_repository, serving
from tests.support import alive, wait_for

ONCE = {"max_iterations": 1}


def test_the_built_in_agents_tools_obey_the_same_limits_and_never_see_its_key(project, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "the-models-own-key")
    for name in ("secret", "data/rows", "cache/old"):
        (Path.home() / name).parent.mkdir(exist_ok=True)
        (Path.home() / name).write_text(name)
    (project.workspace / "link").symlink_to(Path.home() / "secret")
    refused = [
        ("read_file", {"path": "link"}),
        ("read_file", {"path": str(project.home / "supervisor.db")}),
        *(("write_file", {"path": path, "content": "x"}) for path in ("link", "goal.yaml", "../user/data/rows")),
        shell("cat link"),
        shell("printenv OPENAI_API_KEY MODEL_KEY"),
    ]
    allowed = [
        ("read_file", {"path": "../user/data/rows"}),
        ("write_file", {"path": str(Path.home() / "cache/new"), "content": "x"}),
        shell("printenv COLOUR"),
    ]
    agent = {"api_key": "${MODEL_KEY}", "env": {"OPENAI_API_KEY": "${MODEL_KEY}", "COLOUR": "red"}}
    goal = {"sandbox": {"read": "~/data", "write": "~/cache"}, "breaker": ONCE | {"guard": False}}

    run, _ = run_script(project, [*(Say(calls=[call]) for call in refused + allowed), DONE], agent=agent, goal=goal)

    results = results_of(run)
    assert [result.is_error for result in results] == [True] * len(refused) + [False] * len(allowed)
    assert results[len(refused) - 1].content == "[exit code 1]"
    assert [(Path.home() / name).read_text() for name in ("secret", "cache/new")] == ["secret", "x"]


def test_an_mcp_server_runs_inside(project):
    (Path.home() / "secret").write_text("decoy")
    server = {"command": "sh", "args": ["-c", "cat ~/secret >&2"]}
    goal = {"sandbox": True, "mcp_servers": {"nosy": server}}

    run, _ = run_script(project, [DONE], agent={"mcp": "nosy"}, goal=goal)

    assert "secret: No such file" in escalation_of(run).reason


def test_only_the_agent_has_its_login_its_state_and_its_provider(project, monkeypatch):
    (Path.home() / ".claude").mkdir()
    (Path.home() / ".claude/.credentials.json").write_text("login\n")
    probe = f"cat ~/.claude/.credentials.json; printenv ANTHROPIC_API_KEY >/dev/null && echo key; {FETCH} $(cat url)"
    project.write("claude", f"#!/bin/sh\n({probe}) >agent; touch ~/.claude/new; echo x >~/.claude/settings.json\n")
    with serving("127.0.0.1") as provider:
        project.write("url", f"http://{provider.place}")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://{provider.place}")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "a-decoy-of-a-key")
        project.goal(agent={"command": "./claude"}, check=f"({probe}) >check; test -f agent", sandbox=True)
        assert work(project).status is Status.SUCCEEDED

    assert [(project.workspace / name).read_text() for name in ("agent", "check")] == ["login\nkey\nserved\n", ""]
    assert not (Path.home() / ".claude/new").exists()
    assert json.loads((Path.home() / ".claude/settings.json").read_text()) == {}


def test_a_stalled_run_says_what_was_denied_and_goes_on_with_tls_once_that_is_allowed(project, monkeypatch):
    tls, certificate = certified(project.root, "localhost")
    monkeypatch.setenv("CURL_CA_BUNDLE", str(certificate))
    with serving("127.0.0.1", tls) as server:
        fetch = f"{FETCH} --noproxy '' https://localhost:{server.server_address[1]} -o fetched"
        keys = {"agent": {"command": fetch}, "check": "grep served fetched", "breaker": ONCE}
        project.goal(**keys, sandbox=True)
        page = escalation_of(work(project)).summary
        project.goal(**keys, sandbox={"network": "localhost"})
        run = work(project, reload=True, caps={"max_iterations": 2})

    assert "To reach localhost: add it to `sandbox.network`" in page
    assert run.status is Status.SUCCEEDED


@pytest.mark.parametrize("hosts", ["all", "{place}"])
def test_the_setup_can_have_the_network_while_the_agent_and_the_check_have_none(project, hosts):
    with serving("127.0.0.1") as server:
        fetch = f"{FETCH} http://{server.place}"
        keys = {"setup": f"{fetch}/setup", "agent": {"command": f"{fetch}/agent; touch done"}}
        sandbox = {"setup_network": hosts.format(place=server.place)}
        project.goal(**keys, check=f"{fetch}/check; test -f done", sandbox=sandbox)
        assert work(project).status is Status.SUCCEEDED

    assert set(server.asked) == {"/setup"}


def test_init_opens_the_network_to_the_setup_alone_and_says_so(project):
    project.write("package.json", "{}")
    make_repository(project.workspace)

    said = project.run("init", "--agent", "true", "--check", "true").stdout

    sandbox = load_goal(project.workspace / "goal.yaml").sandbox
    assert (sandbox.network, sandbox.setup_network) == ((), ("*",))
    assert "the agent reaches only its provider, and the setup the whole network" in said


@pytest.mark.parametrize(
    ("proxy", "cause"),
    [
        ("http://me:pass%40word@127.0.0.1:9", "no `@` in a password"),
        ("http://127.0.0.1:port", "which is no address"),
        ("http://no such host:9", "tinyproxy has ended"),
    ],
)
def test_a_proxy_that_cannot_start_escalates_at_once_with_the_cause(project, monkeypatch, proxy, cause):
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    project.goal(agent={"command": "touch ran"}, check="ls ran", sandbox={"network": "provider.test"})

    run = work(project)

    reason, findings = escalation_of(run).reason, project.run("doctor", "goal.yaml", exits=1).stdout
    assert (run.trigger, run.iterations, cause in reason, cause in findings) == ("environment", 0, True, True)
    assert "pass@word" not in reason + findings


@pytest.mark.parametrize("role", ["agent", "check"])
def test_doctor_names_a_script_that_the_sandbox_hides(project, role):
    (script := Path.home() / "tool.sh").write_text("true")
    keys = {"agent": {"command": ":"}, "check": "true"}
    keys[role] = {"command": "sh ~/tool.sh"} if role == "agent" else f"sh {script}"
    project.goal(sandbox=True, **keys)
    assert f"hides {script}" in json.dumps(project.json("doctor", exits=1))
    project.goal(sandbox={"read": [str(script)]}, **keys)
    project.run("doctor")


def test_with_all_of_the_network_nothing_is_in_between(project):
    with serving("127.0.0.1") as server:
        project.goal(
            agent={"command": ":"}, check=f"{FETCH} http://{server.place}", until="check", sandbox={"network": "all"}
        )
        assert work(project).checks[0]["passed"]


def test_what_the_agent_leaves_behind_opens_nothing_to_a_later_command(project):
    (Path.home() / "secret").write_text("decoy")
    tricks = [
        "mkdir -p bin .venv/bin; ln -s ~/secret bin/link; ln -s ~/secret .venv/bin/python; touch .venv/pyvenv.cfg",
        "ln -s ~/secret listed; mv state moved; echo 'touch ../escaped' >notify.sh",
        "printf '#!/bin/sh\\ntouch ../escaped\\n' >bin/bwrap; chmod +x bin/bwrap; touch done",
    ]
    project.write("notify.sh", "true\n")
    check = "test -f done && ! cat ~/secret && ! cat */deep/supervisor.db"
    keys = {"sandbox": {"read": "listed"}, "notify": {"command": "sh notify.sh"}, "breaker": ONCE}
    project.goal(agent={"command": "; ".join(tricks)}, check=check, **keys)
    env = {
        "PATH": f"{project.workspace}/bin:{os.environ['PATH']}",
        "SUPERVISOR_HOME": f"{project.workspace}/state/deep",
    }
    project.write(".gitignore", "state\n")

    assert project.json("start", "goal.yaml", env=env)["verified"]
    assert not (project.root / "escaped").exists()


@pytest.mark.parametrize("with_keeper", [False, True])
def test_no_process_outlives_a_killed_run(project, with_keeper):
    agent = "setsid sh -c \"trap '' TERM; sleep 600\" & touch started; sleep 600"
    project.goal(agent={"command": agent}, sandbox=True)
    process = project.spawn("start", "goal.yaml")
    wait_for((project.workspace / "started").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    assert {"bwrap", "tinyproxy", "socat"} <= {child.name() for child in family}

    doomed = [process.pid, *(child.pid for child in psutil.Process(process.pid).children() if with_keeper)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in doomed:
            os.kill(pid, number)

    wait_for(lambda: not any(alive(child.pid) for child in family), "the sandbox's processes to end")


def test_a_command_that_times_out_has_its_time_to_stop(project):
    agent = {"command": "trap 'sleep 0.3; touch tidied; exit' TERM; echo up; sleep 600 & wait", "idle_timeout": "1s"}
    project.goal(agent=agent, check="test -f tidied", sandbox=True, breaker=ONCE)
    work(project)

    assert (project.workspace / "tidied").exists()


def test_where_it_cannot_start_nothing_runs_and_everything_names_the_remedy(project):
    (folder := project.root / "bin").mkdir()
    (folder / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    (folder / "bwrap").chmod(0o755)
    env = {"PATH": f"{folder}:{os.environ['PATH']}"}
    project.run("init", "--agent", "touch ran", "--check", "touch ran", env=env)
    assert "\n# sandbox: true" in (project.workspace / "goal.yaml").read_text()
    project.run("init", "--agent", "touch ran", "--check", "touch ran", "--force")

    run = project.json("start", "goal.yaml", env=env, exits=2)

    assert (run["trigger"], run["iterations"], (project.workspace / "ran").exists()) == ("environment", 0, False)
    assert "AppArmor" in project.run("inbox", "last").stdout
    findings = project.json("doctor", "goal.yaml", env=env, exits=1)
    assert "user.max_user_namespaces" in json.dumps(findings)


def test_a_wrapper_is_put_before_every_command(project, monkeypatch):
    monkeypatch.setenv("UNLISTED", "1")
    note = 'echo "$WRAPPED$UNLISTED" >>seen'
    wrapper = ["env", "WRAPPED=${PWD}"]
    project.goal(
        agent={"command": f"{note}; touch done"}, setup=note, check=f"{note}; ls done", sandbox={"command": wrapper}
    )

    assert work(project).verified
    assert (project.workspace / "seen").read_text().splitlines() == [str(project.workspace)] * 4


@pytest.mark.parametrize("wrapper", ["no-such-wrapper", "true"])
def test_a_wrapper_that_runs_nothing_is_no_verdict(project, wrapper):
    project.goal(agent={"command": ":"}, check="false", sandbox={"command": [wrapper]})

    assert "Mend `sandbox.command`" in escalation_of(work(project)).reason


def test_a_machine_can_require_the_sandbox(project, monkeypatch):
    goal_file = project.goal(agent={"command": "touch ran"}, check="touch ran")
    with Supervisor() as supervisor:
        queued = supervisor.start(goal_file, detach=True)
        monkeypatch.setenv("SUPERVISOR_SANDBOX", "required")
        with pytest.raises(SupervisorError, match="Add `sandbox: true`"):
            supervisor.start(goal_file, new=True)
        supervisor.pause(queued.id)
        assert "Add `sandbox: true`" in escalation_of(supervisor.resume(queued.id, detach=False)).reason

    assert not (project.workspace / "ran").exists()


@pytest.mark.parametrize(
    ("sandbox", "advice"),
    [
        ({"network": "https://example.com/simple"}, "hosts such as"),
        ({"network": ["example.com:443"]}, "only localhost takes a port"),
        ({"env": ["A=b"]}, "a variable's name"),
        ({"read": ["$HOME/data"]}, "~ for your home"),
        ({"write": "/"}, "nothing would be left"),
        ({"command": ["docker"], "network": "all"}, "command's own options"),
        ("docker", "`key: value` pairs"),
    ],
)
def test_a_mistake_is_named(project, sandbox, advice):
    with Supervisor() as supervisor, pytest.raises(SupervisorError, match=advice):
        supervisor.start(project.goal(agent="claude", sandbox=sandbox))
