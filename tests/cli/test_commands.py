"""The commands, as a person or a script uses them."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from tests.harness import work
from tests.support import PATIENCE, ROOT, alive, path_for_examples, wait_for

WAITS_FOR_GO = "cat >> ../briefings; echo $$ >> ../launches; until [ -f ../go ]; do sleep 0.05; done; touch ok"


@pytest.fixture
def live(project):
    """A run whose agent works until the file `go` appears."""
    project.goal(agent={"command": WAITS_FOR_GO}, check="test -f ok")
    process = project.spawn("start")
    project.wait_for_lines("launches")
    return process


@pytest.fixture
def escalated(project):
    project.goal(agent={"command": "grep -q magic && touch ok; echo tried"}, check="test -f ok")
    return work(project)


@pytest.mark.slow
def test_the_demo_succeeds_and_leaves_the_checkout_as_it_was(tmp_path):
    before = sorted((ROOT / "examples").rglob("*"))
    env = os.environ | {"PATH": path_for_examples(tmp_path)}
    done = subprocess.run(["sh", ROOT / "examples/demo.sh"], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    for said in ("3 seen to fail", "escalated: stagnation", "Evidence: 3 proved", "Merged supervisor/"):
        assert said in done.stdout
    assert sorted((ROOT / "examples").rglob("*")) == before


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("start --no-such-flag", "No such option"),
        ("start missing.yaml", "missing.yaml"),
        ("runs show last", "no runs yet"),
        ("runs --status asleep", "Choose from queued"),
        ("runs resume last --max-iterations 1.5", "--max-iterations"),
    ],
)
def test_a_mistake_exits_1_and_says_why(project, arguments, says):
    done = project.run(*arguments.split(), exits=1)
    assert says in done.stderr
    assert done.stdout == ""


def test_version_and_completion(project, escalated):
    assert project.run("--version").stdout.startswith("supervisor 0.")
    asking = {"_SUPERVISOR_COMPLETE": "complete_bash", "COMP_WORDS": "supervisor runs show ", "COMP_CWORD": "3"}
    assert project.run(env=asking).stdout.split() == ["last", escalated.id]


@pytest.mark.new_home
def test_a_dry_run_prints_the_briefing_and_does_nothing(project):
    project.goal(agent={"command": "touch ran"}, check="touch checked", setup="touch set-up")
    assert "Make the check pass" in project.run("start", "--dry-run").stdout
    assert [path.name for path in project.workspace.iterdir()] == ["goal.yaml"]
    assert not project.home.exists()


@pytest.mark.new_home
def test_a_check_that_already_passes_says_that_there_is_nothing_to_do(project):
    project.goal(agent={"command": "true"}, check="true", until="check")
    assert "nothing to do" in project.run("start").stdout
    assert project.home.stat().st_mode & 0o077 == 0


def test_an_escalation_is_one_page_with_a_command_that_works(project, escalated):
    [escalation] = project.look("inbox")
    page = project.run("inbox", escalated.id[:4]).stdout
    assert page == escalation["summary"] + "\n" == project.run("start", exits=2).stdout.lstrip()
    assert all(part in page for part in ("Make the check pass", "stagnation", "tried", "3 of 10 iterations"))
    assert escalation["command"] == f'supervisor runs resume {escalated.id} -m "what to try instead"'
    done = project.run("runs", "resume", escalated.id, "-m", "magic", "--json", "--log-format", "json")
    assert json.loads(done.stdout)["status"] == "succeeded"
    events = [json.loads(line) for line in done.stderr.splitlines()]
    assert {event["run_id"] for event in events} == {escalated.id}
    assert events == project.look("runs", "logs", "last")[-len(events) :]
    assert project.look("inbox") == []
    assert project.look("runs", "diff", "last")["files"] == ["ok"]


def test_a_runs_ledger_is_one_that_the_ledger_command_reads(project, escalated):
    ledger = project.run("runs", "ledger", "last").stdout
    assert project.run("ledger", "--check", input=ledger, exits=2).stdout.startswith("ESCALATE [stagnation]")


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, "paused"), (signal.SIGTERM, "interrupted"), (signal.SIGHUP, "interrupted")]
)
def test_a_signal_ends_the_agent_and_keeps_the_run(project, live, number, status):
    live.send_signal(number)
    assert live.wait(PATIENCE) == 3
    assert not alive(project.lines("launches")[0])
    assert f"Status: {status}" in (project.workspace / "STATE.md").read_text()
    (project.root / "go").touch()
    run = work(project)
    assert (run.status, run.iterations) == ("succeeded", 2)


def test_a_live_run_holds_its_workspace_and_can_be_told_paused_and_followed(project, live):
    follower = project.spawn("runs", "logs", "last", "--follow")
    assert "one run at a time" in project.run("start", exits=1).stderr
    other = project.write("other.yaml", (project.workspace / "goal.yaml").read_text())
    assert "one run at a time" in project.run("start", other, exits=1).stderr
    project.run("runs", "tell", "last", "Mind the cache")
    assert project.json("runs", "pause", "last")["status"] == "paused"
    assert (live.wait(PATIENCE), follower.wait()) == (3, 0)
    assert "iteration 1" in follower.output.read_text()
    (project.root / "go").touch()
    assert work(project).status == "succeeded"
    assert "Mind the cache" in project.lines("briefings")


def test_a_cancelled_run_stays_ended(project, live):
    assert project.json("runs", "cancel", "last")["status"] == "cancelled"
    assert live.wait(PATIENCE) == 3
    assert "has ended" in project.run("runs", "resume", "last", exits=1).stderr


def test_start_names_the_choices_when_the_goal_has_changed(project):
    project.goal(agent={"command": "true"}, check="false")
    first = work(project, stop=lambda: "paused")
    project.goal(agent={"command": "touch ok"}, check="test -f ok")
    refusal = project.run("start", exits=1).stderr
    assert "--reload" in refusal
    assert "--new" in refusal
    assert project.json("start", "--new")["id"] != first.id
    assert [run["id"] for run in project.look("runs", "--status", "cancelled")] == [first.id]


def test_the_terminal_shows_the_run_and_obeys_nothing_that_the_agent_prints(project):
    project.write("evil", "[bold red]markup[/] \x1b]0;title\x07\x1b[2Jcleared\n")
    project.goal(
        agent={"command": f"cat evil; {WAITS_FOR_GO}"},
        check="test -f ok || { echo 3 failed, 1 passed in 0.1s; false; }",
        breaker={"token_budget": "2M"},
    )
    terminal, its_end = os.openpty()
    process = project.spawn("start", stdout=its_end, stderr=its_end, env={"TERM": "xterm", "COLUMNS": "100"})
    os.close(its_end)
    screen = bytearray()

    def shown(text):
        screen.extend(os.read(terminal, 65536))
        return text in screen

    wait_for(lambda: shown(b"[bold red]markup[/] cleared"))
    (project.root / "go").touch()
    with suppress(OSError):
        wait_for(lambda: shown(b"To see the work"))
    assert process.wait() == 0
    os.close(terminal)
    assert all(text in screen for text in (b"iteration 1", b"elapsed", b"of 2,000,000 tokens", b"Trend"))
    listed = project.run("runs", "messages", "last").stdout.encode()
    assert not any(code in shown for code in (b"\x1b]0;", b"\x1b[2J") for shown in (screen, listed))


def test_doctor_gives_a_remedy_for_each_problem(project):
    project.goal(agent="claude", check="no-such-runner -q", protect=["tset/**"], notify=["json://${HOOK}"])
    (project.root / "git").symlink_to(shutil.which("git"))
    findings = {f["subject"]: f for f in project.json("doctor", exits=1, env={"PATH": str(project.root)})}
    assert {name for name, f in findings.items() if f["status"] == "problem"} == {"agent", "check", "variables"}
    assert {name for name, f in findings.items() if f["status"] == "warning"} == {"protect"}
    assert "no-such-runner" in findings["check"]["detail"]
    assert findings["database"]["status"] == findings["disk"]["status"] == "ok"


@pytest.mark.parametrize("role", ["reviewer", "fallback", "race"])
def test_doctor_tries_every_agent_of_the_goal(project, role):
    works, absent = {"command": "true"}, {"command": "no-such-agent"}
    project.goal(agent=works, check="true", **{role: [works, absent] if role == "race" else absent})
    problems = {f["subject"]: f["detail"] for f in project.json("doctor", exits=1) if f["status"] == "problem"}
    assert "no-such-agent" in problems[role]


def test_a_git_that_is_too_old_is_named_with_the_remedy(project):
    project.goal(agent={"command": "true"}, check="true", branch=True, protect=["tests"])
    (project.root / "git").write_text("#!/bin/sh\necho git version 2.30.2")
    (project.root / "git").chmod(0o755)
    env = {"PATH": f"{project.root}:{os.environ['PATH']}"}
    [problem] = [finding for finding in project.json("doctor", exits=1, env=env) if finding["status"] == "problem"]
    assert "2.30.2. Install git 2.34" in problem["detail"]
    assert "Install git 2.34" in project.run("start", exits=1, env=env).stderr
    assert project.json("runs") == []


def test_a_backup_taken_while_a_run_works_opens(project, live):
    project.run("backup", "../copy.db")
    assert "--force" in project.run("backup", "../copy.db", exits=1).stderr
    with closing(sqlite3.connect(project.root / "copy.db")) as copy:
        assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert copy.execute("SELECT status, (SELECT count(*) FROM messages) FROM runs").fetchall() == [("running", 1)]


def test_prune_removes_only_ended_runs_and_frees_their_space(project, escalated):
    project.run("runs", "cancel", "last")
    project.goal(agent={"command": "head -c 40000 /dev/urandom | base64"}, check="false")
    kept = work(project)
    assert project.look("runs", "prune", "--older-than", "1h") == {"removed": []}
    assert project.look("runs", "prune", "--older-than", "0.001s") == {"removed": [escalated.id]}
    assert [path.name for path in (project.home / "runs").iterdir()] == [kept.id]
    with closing(sqlite3.connect(project.home / "supervisor.db")) as db:
        assert db.execute("SELECT DISTINCT run_id FROM messages").fetchall() == [(kept.id,)]
        assert db.execute("PRAGMA freelist_count").fetchone() == (0,)
