"""A pool on a good day."""

import json
from datetime import timedelta

import pytest

from supervisor import SupervisorError
from tests.branches.repository import FIXES, KEY, everything_in, git
from tests.model_server import Fail, ModelServer
from tests.pool.laptop import HOSTS, PATIENCE, histories_of, note, stall
from tests.support import wait_for

pytestmark = pytest.mark.pool


def test_a_run_is_followed_from_the_laptop_and_seen_when_its_host_is_gone(laptop, site):
    laptop.commit({"local.txt": "never pushed\n"}, "Unpushed")
    laptop.join("a")
    second_time = f"if test $SUPERVISOR_ITERATION = 2; then {FIXES}; else echo 1 > answer.txt; fi"
    agent = f"{note('agent', '$PWD')}; echo thinking; {second_time}"
    laptop.goal(**laptop.keys(agent, notify={"command": note("told")}))

    following = laptop.spawn("start")

    assert following.wait(PATIENCE) == 0, following.output.read_text()
    assert laptop.wait_for_lines("told") == ["a"]
    laptop.lose("a")
    run = laptop.supervisor.get("last")
    assert (run.status, run.verified, run.host, run.pool) == ("succeeded", True, "a", laptop.pool)
    assert all(folder.startswith(str(laptop.root / "a")) for folder in laptop.lines("agent"))
    assert laptop.pushed(run) == ["Find the answer", "Unpushed"]
    assert laptop.git("status", "--porcelain", "--ignored") == "!! goal.yaml"
    assert "+42" in laptop.run("runs", "diff", "last").stdout
    assert "+1" in laptop.supervisor.diff("last", 1).diff
    assert "| thinking" in laptop.run("runs", "logs", "last").stdout
    assert "thinking" in site.get(f"/runs/{run.id}/log").text
    assert "+42" in site.get(f"/runs/{run.id}/changes").text
    laptop.run("runs", "merge", "last")
    assert (laptop.workspace / "answer.txt").read_text() == "42\n"

    [history] = histories_of(laptop.servers, f"supervisor-{run.id}")
    assert [event["eventType"] for event in history["events"]].count("EVENT_TYPE_ACTIVITY_TASK_SCHEDULED") == 1
    assert laptop.supervisor.prune(timedelta(0)) == [run.id]
    assert git(laptop.remote, "for-each-ref", "--format=%(refname:short)").split() == ["main", run.branch]


def test_no_checkpoint_with_a_secret_reaches_the_remote(laptop):
    laptop.join("a")
    leak = f"echo mine {KEY[:9]}''{KEY[9:]} > notes.txt; git add -A; git commit -qm Mine"
    agent = f"if grep -q 'for one, at notes.txt:1'; then sed -i 's/ .*//' notes.txt; {FIXES}; else {leak}; fi"

    run = laptop.until(laptop.submit(agent), "succeeded")

    assert (run.iterations, laptop.pushed_file(run, "notes.txt")) == (2, "mine")
    assert KEY not in everything_in(laptop.remote)


def test_a_secret_in_an_unpushed_commit_is_not_handed_to_the_pool(laptop, monkeypatch):
    monkeypatch.setenv("SUPERVISOR_TEMPORAL_ADDRESS", f"127.0.0.1:{laptop.servers.temporal.port}")
    monkeypatch.setenv("DEPLOY_TOKEN", KEY)
    laptop.commit({"notes.txt": KEY}, "By mistake")
    laptop.commit({"notes.txt": "gone"}, "Take it out")

    with pytest.raises(SupervisorError, match="There is a secret at notes"):
        laptop.submit()

    assert KEY not in everything_in(laptop.remote)


def test_a_plan_spreads_over_the_hosts_within_their_slots(laptop):
    plan = laptop.write("PLAN.md", "".join(f"- [ ] Task {number}\n" for number in range(4)) + "  after: none\n")
    laptop.join(*HOSTS)
    slot = "$ROOT/slot-$SUPERVISOR_HOST_NAME"
    all_at_work = "until test $(sort -u $ROOT/hosts | wc -l) = 3; do sleep 0.5; done"
    work = f"mkdir {slot} || echo >> $ROOT/crowded; {note('hosts')}; {all_at_work}; rmdir {slot}"

    run = laptop.submit(f"{work}; touch task-$SUPERVISOR_TASK_ID; echo DONE", plan=str(plan), parallel=4, check="true")

    run = laptop.until(run, "succeeded")
    assert [task.status for task in run.tasks] == ["landed"] * 4
    assert (len(laptop.lines("hosts")), laptop.lines("crowded")) == (4, [])
    assert sorted(laptop.pushed(run)) == ["Record the plan in PLAN.md", *(f"Task {number}" for number in range(4))]
    assert laptop.pushed_file(run, "PLAN.md").count("[x]") == 4
    assert len(laptop.supervisor.diff(run.id).files) == 5


def test_a_race_is_won_on_another_host(laptop):
    laptop.join("a", "b")
    agents = {
        "slow": {"command": stall("slow")},
        "quick": {"command": f"until test -e $ROOT/slow; do sleep 0.5; done; {FIXES}"},
    }
    keys = laptop.keys(agents=agents, race=["slow", "quick"])
    del keys["agent"]

    run = laptop.until(laptop.supervisor.start(keys, detach=True), "succeeded")

    assert (laptop.pushed(run), laptop.pushed_file(run, "answer.txt")) == (["Find the answer"], "42")


def test_a_wait_for_a_provider_or_a_person_holds_no_slot(laptop):
    laptop.join("a", slots=1)
    with ModelServer([Fail(429, "Rate limit reached", headers={"retry-after": "3600"})]) as model:
        limited = laptop.until(laptop.submit(model.agent()), "waiting")
        asks = f"if grep -q 'Use 42'; then {FIXES}; else echo 'BLOCKED: Which number?'; fi"
        asking = laptop.until(laptop.submit(asks), "escalated")
        assert laptop.supervisor.hosts()[0].working == 0

        laptop.run("runs", "resume", asking.id, "-m", "Use 42", "--detach")

        assert laptop.pushed_file(laptop.until(asking, "succeeded"), "answer.txt") == "42"
        assert laptop.supervisor.get(limited.id).status == "waiting"
        assert laptop.supervisor.cancel(limited.id).status == "cancelled"


def test_tampering_is_undone_from_the_laptop(laptop, site):
    laptop.commit({"rules.txt": "strict\n"})
    laptop.join("a")
    agent = f"if test $SUPERVISOR_ITERATION = 1; then echo lax > rules.txt; echo kept > half.txt; else {FIXES}; fi"
    run = laptop.until(laptop.submit(agent, protect=["rules.txt"]), "escalated")
    assert "+lax" in site.get("/").text

    laptop.run("runs", "restore", run.id)
    laptop.run("runs", "resume", run.id, "--detach")

    run = laptop.until(run, "succeeded")
    assert git(laptop.remote, "diff", "--name-only", "main", run.branch).split() == [
        "answer.txt",
        "half.txt",
        "rules.txt",
    ]
    assert laptop.pushed_file(run, "rules.txt") == "strict"
    assert list((laptop.home / "worktrees").iterdir()) == []


def test_the_lowest_daily_budget_holds_on_every_host(laptop):
    laptop.join("a", flags=["--daily-cost-budget", 1])
    laptop.hosts["a"].terminate()
    laptop.hosts["a"].wait()
    laptop.join("b", flags=["--daily-cost-budget", 100])
    report = json.dumps({"action": "Tried", "costUsd": 2})

    run = laptop.submit(f"{note('launches')}; date +%N > tried; echo '{report}'")

    run = laptop.until(run, "waiting")
    assert (run.waiting_for, run.cost_usd, laptop.lines("launches")) == ("daily-budget", 2, ["b"])
    assert run.waiting_until.utctimetuple()[3:6] == (0, 0, 0)


def test_the_hosts_are_shown_and_a_run_is_cancelled_from_the_laptop(laptop, site):
    laptop.join("a", "<b>", slots=2)
    laptop.hosts["<b>"].terminate()
    laptop.hosts["<b>"].wait()
    run = laptop.submit(f"touch half.txt; {stall('agent')}")
    laptop.stalled("agent")

    address = {"SUPERVISOR_TEMPORAL_ADDRESS": f"127.0.0.1:{laptop.servers.temporal.port}"}
    said = laptop.run("doctor", env=address).stdout
    assert f"{laptop.pool} has a, with 1 of 2 slots in use" in said
    assert "cut off from Temporal: <b>." in said
    assert "in the namespace default" in said
    metrics = site.get("/metrics").body
    for name, host, value in [("up", "a", 1), ("up", "<b>", 0), ("slots", "a", 2), ("runs", "a", 1)]:
        assert f'supervisor_pool_host_{name}{{host="{host}",pool="{laptop.pool}"}} {value}.0' in metrics
    page = site.get("/runs").text
    assert f"<b> in the pool {laptop.pool} down 0 of 2" in page
    assert f"a in the pool {laptop.pool} up 1 of 2" in page

    laptop.supervisor.cancel(run.id, timeout=PATIENCE)
    wait_for(lambda: laptop.supervisor.hosts()[-1].working == 0, "the slot to be free")
    assert laptop.supervisor.get(run.id).status == "cancelled"
    assert laptop.supervisor.diff(run.id).files == ["half.txt"]


def test_what_a_pool_lacks_is_refused_with_the_remedy_and_nothing_is_stored(laptop):
    laptop.goal(**laptop.keys())
    assert f"supervisor daemon --pool {laptop.pool}" in laptop.run("start", exits=1).stderr

    address = {"SUPERVISOR_TEMPORAL_ADDRESS": f"127.0.0.1:{laptop.servers.temporal.port}"}
    with laptop.servers.git.down():
        assert "remote `origin` cannot be used" in laptop.run("start", exits=1, env=address).stderr
    laptop.git("remote", "remove", "origin")
    assert "git remote add origin URL" in laptop.run("start", exits=1, env=address).stderr
    assert laptop.supervisor.runs() == []
