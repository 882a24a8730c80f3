"""Faults that users of agent loops meet, each through the real command with real processes."""

import json
import os
import resource
import signal
import sqlite3
import sys
import zlib
from contextlib import closing

import psutil
import pytest

from supervisor.ledger.markdown import END
from tests.support import Project, alive, wait_for

LAUNCH = "echo $$ >> ../launches"


def test_an_agent_that_announces_success_is_not_believed(project):
    project.goal(
        agent={"command": "cat >> ../briefings; echo All tests pass; echo DONE"},
        check="echo 'AssertionError: total was 41, not 42'; false",
    )
    assert project.json("start", exits=2)["verified"] is False
    assert "total was 41, not 42" in "\n".join(project.lines("briefings")).split("## Goal")[2]


def test_a_grandchild_that_escapes_is_dead_before_the_check(project):
    project.write(
        "agent.sh",
        """
        #!/bin/sh
        setsid flock ../lock sh -c 'trap "" TERM; echo $$ > ../grandchild; sleep 600; touch late' &
        sleep 600
        """,
    )
    project.goal(
        agent={"command": "./agent.sh", "timeout": "2s"}, check="test -s ../grandchild && flock -n ../lock true"
    )
    assert project.json("start")["iterations"] == 1
    assert not alive(project.lines("grandchild")[0])


def test_after_kill_9_the_agent_is_gone_and_the_run_carries_on(project):
    hang = "[ $SUPERVISOR_ITERATION != 3 ] || { setsid sleep 600 & echo $! > ../child; wait; }"
    project.goal(
        agent={"command": f"""{LAUNCH}; {hang}; echo '{{"tokensUsed": 100}}'"""},
        check="echo the same error; false",
        breaker={"max_iterations": 5},
    )
    process = project.spawn("start")
    [child] = project.wait_for_lines("child")
    process.kill()
    process.wait()
    [run] = project.look("runs")
    assert (run["status"], run["tokens_used"]) == ("interrupted", 200)
    assert not any(map(alive, [child, *project.lines("launches")]))
    assert run["id"] in project.run("inbox").stdout

    again = project.json("start", exits=2)
    assert (again["id"], again["trigger"], again["iterations"], again["tokens_used"]) == (
        run["id"],
        "stagnation",
        4,
        300,
    )
    assert len(project.lines("launches")) == 4
    assert [a.get("interrupted") for a in project.look("runs", "ledger", "last")["attempts"]] == [
        None,
        None,
        True,
        None,
    ]


def test_a_crash_in_the_check_repeats_only_the_check(project):
    project.goal(
        agent={"command": f"{LAUNCH}; touch ok"},
        check="test -f ok && { test -f ../checking || { echo $$ > ../checking; sleep 600; }; }",
    )
    process = project.spawn("start")
    project.wait_for_lines("checking")
    process.kill()
    process.wait()
    assert project.json("start")["iterations"] == 1
    assert len(project.lines("launches")) == 1


def test_no_agent_hangs_on_input(project):
    steps = "case $SUPERVISOR_ITERATION in 1) cat > /dev/null; echo read;; 2) read a < /dev/tty;; 3) sleep 600;; esac"
    project.goal(agent={"command": steps, "timeout": "2s"}, breaker={"max_iterations": 3})
    terminal, its_end = os.openpty()
    try:
        project.run("start", exits=2, stdin=its_end, preexec_fn=lambda: (os.setsid(), open(os.ttyname(0)).close()))  # noqa: PTH123
    finally:
        os.close(terminal)
        os.close(its_end)
    read, asked, slept = project.look("runs", "ledger", "last")["attempts"]
    assert read["action"] == "read"
    assert "/dev/tty" in asked["error"]
    assert "timed out" in slept["error"]


def attempt_in_bounds(project, **agent):
    project.goal(agent=agent, breaker={"max_iterations": 1})
    process = project.spawn("start", forked=False)  # its own memory, and none of a parent's
    watched, largest = psutil.Process(process.pid), 0

    def ended():
        nonlocal largest
        largest = max(largest, watched.memory_info().rss)
        return process.poll() is not None

    wait_for(ended)
    assert process.returncode == 2
    assert largest < 150_000_000
    assert sum(path.stat().st_size for path in [process.output, *project.home.rglob("*")]) < 5_000_000
    return project.look("runs", "ledger", "last")["attempts"][0]


def test_huge_output_is_bounded_and_its_result_is_read(project):
    line = (
        """printf HEAD; head -c 20000000 /dev/zero | tr '\\0' x; echo TAIL; echo '{"action": "big", "tokensUsed": 9}'"""
    )
    attempt = attempt_in_bounds(project, command=line)
    assert (attempt["action"], attempt["tokensUsed"]) == ("big", 9)
    reply = project.look("runs", "messages", "last")[1]["parts"][0]["text"]
    assert (reply[:5], reply[-5:]) == ("HEADx", "xTAIL")


def test_endless_output_is_bounded_and_meets_the_timeout(project):
    assert "timed out" in attempt_in_bounds(project, command="yes", timeout="2s")["action"]


def test_any_bytes_in_any_locale(project):
    project.goal(
        goal="目標 ✓", agent={"command": r"printf 'caf\351 \000 \377\n'"}, check=r"printf '\376\000 bad'; false"
    )
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "stagnation" in project.run("start", exits=2, env=ascii_only).stdout
    assert "目標 ✓" in (project.workspace / "STATE.md").read_text(encoding="utf-8")


def test_a_full_disk_stops_the_run_clearly_and_loses_nothing(project):
    project.goal(
        agent={"command": f"{LAUNCH}; echo x >> n; head -c 30000 /dev/urandom | base64"},
        check="[ $(wc -l < n) -ge 12 ]",
        breaker={"max_iterations": None, "stagnation": None, "no_progress": None},
    )
    project.write("n", "")
    project.run("runs")
    limited = project.run(
        "start", exits=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, -1))
    )
    assert "Storage error" in limited.stderr
    assert "has room" in limited.stderr
    assert (project.workspace / "STATE.md").read_text().rstrip().endswith(END)
    assert project.lines("launches")
    run = project.json("start")
    assert run["iterations"] == len(project.lines("launches")) == 12


@pytest.mark.new_home
def test_many_commands_at_once_meet_no_lock_error(project, tmp_path):
    others = [Project(tmp_path, f"other-{n}") for n in range(4)]
    for other in others:
        other.goal(
            agent={"command": f"{LAUNCH}; until [ -f ../go ]; do sleep 0.1; done; touch ok; {LAUNCH}"},
            check="test -f ok",
        )
    try:
        processes = [other.spawn("start") for other in others] + [project.spawn("runs") for _ in range(16)]
        project.wait_for_lines("launches", 4)
        with closing(sqlite3.connect(project.home / "supervisor.db", timeout=60, isolation_level=None)) as outsider:
            outsider.execute("BEGIN IMMEDIATE")
            (tmp_path / "go").touch()
            project.wait_for_lines("launches", 8)
            # Readers go on, while all four runs wait to store their agent's reply.
            for _ in range(3):
                assert [run["status"] for run in project.json("runs")] == ["running"] * 4
        assert [process.wait() for process in processes] == [0] * 20, [p.output.read_text() for p in processes]
    finally:
        for other in others:
            other.close()
    assert [run["status"] for run in project.look("runs")] == ["succeeded"] * 4


def test_no_byte_of_a_secret_is_kept(project):
    secret = "zq9X" + "4f7Kw2Lm8Rt5" * 3
    project.write(
        "leak.py",
        """
        import os, sys
        key = os.environ["SERVICE_API_KEY"]
        open("../received", "w").write(key)
        for letter in f"Error: bad key {key}\\n":
            os.write(1, letter.encode())
        for shift in range(40):  # so that wherever the output is cut, a key lies across the cut
            print("x" * shift + key * 200, file=sys.stderr if shift % 2 else sys.stdout)
        sys.exit(1)
        """,
    )
    leak = f"{sys.executable} leak.py"
    project.goal(goal=f"Use {secret}", agent={"command": leak}, check=leak, notify=[{"command": "cat >> ../told"}])
    env = {"SERVICE_API_KEY": secret}
    done = project.run("start", exits=2, env=env)
    project.run("runs", "tell", "last", f"It is {secret}", env=env)
    assert project.lines("received") == [secret]
    assert project.lines("told")
    with closing(sqlite3.connect(project.home / "supervisor.db")) as db:
        bodies = [body for table in ("messages", "attempts") for (body,) in db.execute(f"SELECT body FROM {table}")]
    files = [*project.home.rglob("*"), project.workspace / "STATE.md", project.root / "told"]
    kept = [
        done.stdout.encode(),
        done.stderr.encode(),
        *(path.read_bytes() for path in files if path.is_file() and "checkpoints" not in path.parts),
    ]
    kept += [body if body.startswith(b"{") else zlib.decompress(body) for body in bodies]
    pieces = {secret[start : start + 6].encode() for start in range(len(secret) - 5)}
    assert not [piece for piece in pieces for data in kept if piece in data]


def test_a_crash_gives_back_no_budget(project):
    report = json.dumps({"tokensUsed": 100, "costUsd": 1})
    hang_once = "[ $SUPERVISOR_ITERATION != 5 ] || { echo $$ > ../hanging; sleep 600; }"
    project.goal(
        agent={"command": f"{hang_once}; date +%N > n; echo '{report}'"},
        breaker={"token_budget": 500, "cost_budget": 5, "time_budget": "1h"},
    )
    process = project.spawn("start")
    project.wait_for_lines("hanging")
    began = project.look("runs", "show", "last")["seconds_used"]
    worked = wait_for(lambda: (used := project.look("runs", "show", "last")["seconds_used"]) > began and used)
    process.send_signal(signal.SIGKILL)
    process.wait()
    run = project.json("start", exits=2)
    assert (run["trigger"], run["tokens_used"], run["cost_usd"]) == ("token-budget", 500, 5)
    assert run["seconds_used"] > worked
