"""Answering and steering a run over HTTP."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisor.store.records import read_guidance
from tests.harness import escalation_of, work
from tests.support import wait_for
from tests.web.client import blocked, now_of


def guidance_of(store, run):
    return read_guidance(store, run.id, 0, 100)


def test_answers_from_many_places_at_once_resume_once(any_database, site, store, project):
    run = blocked(project)
    fields = {"escalation": escalation_of(run).id, "message": "Use the blue one"}
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: site.post(f"/runs/{run.id}/resume", **fields), range(6)))
    assert sorted(reply.status for reply in replies) == [303] + [409] * 5
    assert guidance_of(store, run) == ["Use the blue one"]
    assert work(project).status == "succeeded"


def test_fields_that_come_without_a_content_type_are_refused_rather_than_lost(site, project):
    run = blocked(project)
    reply = site.send("POST", f"/runs/{run.id}/resume", site.bearer, b"message=Use+the+blue+one")
    assert (reply.status, now_of(run).status) == (415, "escalated")


def test_an_old_page_neither_answers_nor_cancels_a_newer_escalation(site, project):
    run = blocked(project)
    old = escalation_of(run).id
    work(project, message="Not sure")
    for action in ("resume", "cancel"):
        reply = site.post(f"/runs/{run.id}/{action}", escalation=old, message="My <long> answer")
        assert reply.status == 409
        assert "has been answered already" in reply.text
    assert site.post(f"/runs/{run.id}/resume", escalation="").status == 409
    assert now_of(run).status == "escalated"


def test_the_page_says_when_no_daemon_will_take_the_run(site, project):
    run = blocked(project)
    assert "No daemon is running, so a resumed run waits" in site.get("/").text
    for back in (site.post(f"/runs/{run.id}/resume", back="inbox").headers["location"], f"/runs/{run.id}"):
        assert "No daemon is running" in site.get(back).text
    assert (now_of(run).status, now_of(run).detached) == ("queued", True)


def test_the_cap_that_tripped_is_offered_raised_and_a_refusal_names_its_field(site, store, project):
    project.goal(agent={"command": "true"}, check="false", breaker={"max_iterations": 1, "cost_budget": 5})
    run = work(project)
    assert 'name="max_iterations" value="2"' in site.get("/").body
    for typed, said in [
        ({"max_iterations": "lots"}, "Max iterations: `lots` is not a count"),
        ({"max_iterations": "1"}, "Max iterations: the run has used that much already"),
        ({"max_iterations": "3", "cost_budget": "-1"}, "Cost budget: `-1` is negative"),
        ({"max_iterations": "3", "agent": "nobody"}, "nobody"),
    ]:
        reply = site.post(f"/runs/{run.id}/resume", message="Try harder", **typed)
        assert reply.status == 422
        assert said in reply.text
    assert (now_of(run).status, guidance_of(store, run)) == ("escalated", [])
    assert site.post(f"/runs/{run.id}/resume", max_iterations="none", token_budget="2M", cost_budget="").status == 303
    assert (now_of(run).max_iterations, now_of(run).token_budget, now_of(run).cost_budget) == (None, 2_000_000, 5)


def test_a_script_is_told_of_what_would_otherwise_be_ignored(site, project):
    path = f"/runs/{(run := blocked(project)).id}/resume"
    assert "There is no field 'mesage'" in site.post(path, mesage="Use the blue one").body
    assert "takes keep, accept" in site.post(path, workspace="undo").body
    assert "at most 20,000 characters" in site.post(path, message="x" * 20_001).body
    assert site.send("POST", path, site.bearer | {"Content-Type": "application/json"}, '{"message": "x"}').status == 415
    assert site.post(f"/runs/{run.id}/explode").status == 404
    assert now_of(run).status == "escalated"


def test_the_goal_file_can_be_read_again(site, project):
    run = blocked(project, breaker={"max_iterations": 1})
    project.goal(goal="Another goal", agent={"command": "true"}, check="true", breaker={"max_iterations": 4})
    assert site.post(f"/runs/{run.id}/resume", reload="on").status == 303
    assert (now_of(run).goal, now_of(run).max_iterations) == ("Another goal", 4)


@pytest.mark.parametrize(
    ("choice", "content", "status"),
    [("restore", "strict\n", "succeeded"), ("accept", "lax\n", "succeeded"), ("keep", "lax\n", "escalated")],
)
def test_tampering_has_the_ways_on_that_the_commands_have(site, project, choice, content, status):
    rules = project.write("rules", "strict\n")
    agent = "if [ $SUPERVISOR_ITERATION = 1 ]; then echo lax > rules; else touch done; fi"
    project.goal(agent={"command": agent}, check="test -e done", protect=["rules"])
    run = work(project)
    assert f'name="workspace" value="{choice}"' in site.get("/").body
    assert site.post(f"/runs/{run.id}/resume", escalation="stale", workspace="restore").status == 409
    assert rules.read_text() == "lax\n"
    reply = site.post(f"/runs/{run.id}/resume", escalation=escalation_of(run).id, workspace=choice)
    assert ("To undo that" in site.get(reply.headers["location"]).text) == (choice == "restore")
    assert (work(project).status, rules.read_text()) == (status, content)


def test_the_workspace_can_go_back_to_its_best_iteration(site, project):
    failing = project.write("failing", "5")
    agent = "echo $((SUPERVISOR_ITERATION * 2)) > failing"
    check = 'echo "$(cat failing) failed, $((9 - $(cat failing))) passed in 0.1s"; false'
    project.goal(agent={"command": agent}, check=check, breaker={"max_iterations": 2})
    run = work(project)
    assert "back to iteration 1, the best so far" in site.get("/").text
    files = {path: path.read_text() for path in project.workspace.iterdir()}
    assert site.post(f"/runs/{run.id}/resume", workspace="best", max_iterations="3", agent="nobody").status == 422
    assert {path: path.read_text() for path in project.workspace.iterdir()} == files
    assert site.post(f"/runs/{run.id}/resume", workspace="best", max_iterations="3").status == 303
    assert failing.read_text() == "2\n"


def test_no_way_back_is_offered_to_an_iteration_that_was_no_better(site, project):
    project.write("failing", "5")
    check = 'echo "$(cat failing) failed, 4 passed in 0.1s"; false'
    project.goal(agent={"command": "echo 3 > failing"}, check=check, breaker={"max_iterations": 2})
    assert work(project).iterations == 2
    assert "the workspace back" not in site.get("/").text


def test_a_live_run_can_be_watched_told_paused_and_resumed(site, store, project):
    project.goal(agent={"command": "echo 'thinking <hard>'; exec sleep 600"}, check="false")
    process = project.spawn("start")
    wait_for(lambda: "thinking <hard>" in site.send("GET", "/runs/last", site.bearer).text, "the agent's output")
    assert site.post("/runs/last/resume").status == 409
    assert site.post("/runs/last/tell", message=" ").status == 422
    assert site.post("/runs/last/tell", message="Look\r\nthere").status == 303
    run_id = site.post("/runs/last/pause").headers["location"].rpartition("=")[2]
    assert process.wait(60) == 3
    assert read_guidance(store, run_id, 0, 100) == ["Look\nthere"]
    assert "This run is paused" in site.get("/runs/last").text
    assert [site.post("/runs/last/resume", escalation="").status for _ in range(2)] == [303, 409]
