"""Hosts die, freeze and are cut off, and the servers restart."""

import signal

import psutil
import pytest

from tests.branches.repository import FIXES, git
from tests.model_server import ModelServer, Say, shell
from tests.pool.laptop import HOSTS, note, stall
from tests.support import alive, wait_for

pytestmark = pytest.mark.pool

LAUNCH = note("launches", "$SUPERVISOR_HOST_NAME $SUPERVISOR_ITERATION")


def launches(laptop):
    return [tuple(line.split()) for line in laptop.lines("launches")]


def outcomes(laptop, run):
    return [attempt.body["outcome"] for attempt in laptop.supervisor.attempts(run.id)]


def wait_until_ended(pid):
    wait_for(lambda: not alive(pid), f"process {pid} to be ended")


def test_a_host_is_killed_in_the_agent(laptop):
    laptop.join(*HOSTS)
    steps = f"1) echo kept > first.txt ;; 2) echo lost > second.txt; {stall('agent')} ;; *) {FIXES} ;;"
    run = laptop.submit(f"{LAUNCH}; case $SUPERVISOR_ITERATION in {steps} esac")
    host, agent = laptop.stalled("agent")

    laptop.lose(host)

    run = laptop.until(run, "succeeded")
    assert not alive(agent)
    assert launches(laptop) == [(host, "1"), (host, "2"), (run.host, "3")]
    assert outcomes(laptop, run) == ["failure", "failure", "success"]
    assert laptop.pushed(run) == ["Find the answer"]
    assert git(laptop.remote, "diff", "--name-only", "main", run.branch).split() == ["answer.txt", "first.txt"]


def test_the_built_in_agent_is_told_that_it_has_moved_and_its_spend_is_kept(laptop):
    laptop.join("a", "b")

    def script(request):
        if "moved to another machine" not in request.text:
            return Say(calls=[shell(f"echo lost > half.txt; {stall('tool')}")])
        return "Fixed" if "Wrote the answer" in "".join(request.results) else Say(calls=[shell(FIXES)])

    with ModelServer(script) as model:
        run = laptop.submit(model.agent())
        host, _ = laptop.stalled("tool")
        spent = laptop.supervisor.get(run.id).tokens_used

        laptop.lose(host)

        run = laptop.until(run, "succeeded")
    assert (run.tokens_used > spent > 0, outcomes(laptop, run)) == (True, ["success"])
    assert git(laptop.remote, "diff", "--name-only", "main", run.branch) == "answer.txt"


def test_a_host_is_killed_in_the_check(laptop):
    laptop.join(*HOSTS)
    check = f"test -e made-by-setup && grep -q 42 answer.txt && {stall('check')}"
    run = laptop.submit(f"{LAUNCH}; {FIXES}", check=check, setup="touch made-by-setup")
    host, _ = laptop.stalled("check")

    laptop.lose(host)

    run = laptop.until(run, "succeeded")
    assert (run.verified, launches(laptop), outcomes(laptop, run)) == (True, [(host, "1")], ["success"])
    assert laptop.pushed(run) == ["Find the answer"]
    assert git(laptop.remote, "diff", "--name-only", "main", run.branch) == "answer.txt"


def test_hosts_are_killed_before_and_after_the_push_that_lands_a_task(laptop):
    laptop.commit({"PLAN.md": "- [ ] First\n- [ ] Second\n"}, "Plan")
    laptop.git("push", "-q")
    laptop.before_pushing_a_branch(f"if test -e $ROOT/launches; then {stall('before')}; fi")
    after = laptop.remote / "hooks" / "post-receive"
    lands = "grep -q ' refs/heads/' && test -e $ROOT/before"
    after.write_text(f"#!/bin/sh\nROOT={laptop.root} SUPERVISOR_HOST_NAME=remote\n{lands} && {stall('after')}\n")
    after.chmod(0o755)
    laptop.join(*HOSTS)
    agent = f"{LAUNCH}; touch task-$SUPERVISOR_TASK_ID; echo DONE"
    run = laptop.submit(agent, plan=str(laptop.workspace / "PLAN.md"), check="true")

    laptop.lose(laptop.stalled("before")[0])
    laptop.stalled("after")
    assert laptop.pushed(run) == ["First"]
    laptop.lose(laptop.supervisor.get(run.id).host)  # the plan itself lands its tasks
    laptop.go_on("after")

    run = laptop.until(run, "succeeded")
    assert laptop.pushed(run) == ["Second", "First"]
    assert [task.commit for task in run.tasks[::-1]] == git(laptop.remote, "rev-list", "-2", run.branch).split()
    assert len(launches(laptop)) == 2


def test_a_host_is_killed_once_the_forge_has_its_pull_request(laptop):
    (laptop.root / "slow-forge").touch()
    laptop.join(*HOSTS)
    run = laptop.submit(f"{LAUNCH}; {FIXES}", deliver="pull-request")
    host, _ = laptop.stalled("delivering")

    laptop.lose(host)

    run = laptop.until(run, "succeeded")
    assert (laptop.lines("requests"), run.pull_request) == ([run.branch], "https://forge.example/pull/1")
    assert (launches(laptop), laptop.pushed(run)) == ([(host, "1")], ["Find the answer"])
    assert git(laptop.remote, "rev-parse", run.branch) == run.commit


def test_a_host_that_is_stopped_hands_its_run_on(laptop):
    laptop.join("a", "b")
    run = laptop.submit(f"if ! test -e $ROOT/agent; then echo kept > half.txt; fi; {stall('agent')}; {FIXES}")
    host, _ = laptop.stalled("agent")

    laptop.hosts[host].terminate()

    assert laptop.hosts[host].wait() == 0
    run = laptop.until(run, "succeeded")
    assert (run.host != host, laptop.pushed_file(run, "half.txt")) == (True, "kept")


def test_a_frozen_host_that_wakes_ends_its_agent_and_changes_nothing(laptop):
    laptop.join("a", "b")
    run = laptop.submit(f"{LAUNCH}; {stall('first')}; {stall('second')}; echo $SUPERVISOR_HOST_NAME > by; {FIXES}")
    host, agent = laptop.stalled("first")
    daemon = psutil.Process(laptop.hosts[host].pid)

    daemon.suspend()
    other, _ = laptop.stalled("second")
    before = laptop.supervisor.get(run.id), git(laptop.remote, "for-each-ref")
    daemon.resume()

    wait_until_ended(agent)
    laptop.wait_until_said(host, "run let go")
    now = laptop.supervisor.get(run.id)
    assert (now.host, now.epoch, now.commits) == (other, before[0].epoch, before[0].commits)
    assert git(laptop.remote, "for-each-ref") == before[1]
    laptop.go_on("second")
    assert laptop.pushed_file(laptop.until(run, "succeeded"), "by") == other != host
    assert outcomes(laptop, run) == ["failure", "success"]


def test_the_remote_refuses_the_push_that_a_frozen_host_had_begun(laptop):
    laptop.before_pushing_a_branch(f"if test -e $ROOT/first; then {stall('second')}; fi; {stall('first')}")
    laptop.join("a", "b")
    run = laptop.submit(deliver="pull-request")
    host, hook = laptop.stalled("first")
    push = psutil.Process(int(hook)).parent()

    laptop.hosts[host].send_signal(signal.SIGSTOP)
    laptop.stalled("second")
    laptop.go_on("first")
    for process in (*push.children(recursive=True)[::-1], push):  # their keeper froze them too, and they wake first
        process.resume()
    wait_until_ended(push.pid)
    laptop.hosts[host].send_signal(signal.SIGCONT)
    laptop.wait_until_said(host, "run let go")

    assert (laptop.branches(laptop.remote), laptop.lines("requests")) == (["main"], [])
    laptop.go_on("second")
    run = laptop.until(run, "succeeded")
    assert (laptop.pushed(run), laptop.lines("requests")) == (["Find the answer"], [run.branch])


def test_a_host_that_is_cut_off_ends_its_agent_before_another_starts_one(laptop):
    laptop.join("a", by_cable=True)
    overlaps = f"if test -e $ROOT/agent && kill -0 $(cut -d' ' -f2 $ROOT/agent); then {note('overlaps')}; fi"
    run = laptop.submit(f"{LAUNCH}; {overlaps}; {stall('agent')}; {FIXES}")
    laptop.stalled("agent")
    laptop.join("b")

    laptop.plugged.clear()
    run = laptop.until(run, "succeeded")
    laptop.plugged.set()

    laptop.wait_until_said("a", "run let go")
    assert (launches(laptop), laptop.lines("overlaps")) == ([("a", "1"), ("b", "2")], [])
    assert (laptop.supervisor.get(run.id).host, outcomes(laptop, run)) == ("b", ["failure", "success"])
    laptop.lose("b")
    assert laptop.until(laptop.submit(), "succeeded").host == "a"


@pytest.mark.parametrize(("server", "noticed"), [("postgres", "pool failed"), ("git", "waiting for remote")])
def test_a_run_waits_for_the_database_or_the_remote(laptop, server, noticed):
    laptop.join("a")
    run = laptop.submit(f"{LAUNCH}; {stall('agent')}; {FIXES}")
    _, agent = laptop.stalled("agent")

    with getattr(laptop.servers, server).down():
        laptop.go_on("agent")
        wait_until_ended(agent)
        laptop.wait_until_said("a", noticed)

    run = laptop.until(run, "succeeded")
    assert (launches(laptop), laptop.pushed(run)) == ([("a", "1")], ["Find the answer"])


@pytest.mark.parametrize("loses_its_data", [False, True])
def test_runs_wait_for_temporal_and_so_does_one_that_it_never_heard_of(laptop, loses_its_data):
    laptop.join("a", slots=2)
    run = laptop.submit(f"if ! test -e $ROOT/agent; then echo kept > half.txt; fi; {stall('agent')}; {FIXES}")
    _, agent = laptop.stalled("agent")

    with laptop.servers.temporal.down():
        for file in laptop.servers.folder.glob("temporal.db*") if loses_its_data else ():
            file.unlink()
        unheard = laptop.submit()
        wait_until_ended(agent)
        wait_for(lambda: not laptop.supervisor.hosts()[0].is_up, "the host to count as down")

    assert laptop.pushed_file(laptop.until(run, "succeeded"), "half.txt") == "kept"
    assert laptop.pushed(laptop.until(unheard, "succeeded")) == ["Find the answer"]
