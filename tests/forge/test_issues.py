"""From an issue to a mergeable request, step by step, against the mock of GitHub with a stand-in for `gh`."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from threading import Barrier

import pytest
from ruamel.yaml import YAML

from supervisor import SupervisorError
from supervisor.api.doctor import sandbox_fault
from supervisor.api.goals import read_goal
from supervisor.api.issues import take_issues
from supervisor.api.polling import Poller
from supervisor.api.schedules import tick
from supervisor.errors import ConflictError
from supervisor.store.transitions import create
from supervisor.web.server import WebServer
from tests.branches.repository import git
from tests.docs.test_recipes import RECIPES
from tests.forge.mock import BOT, FRIEND, STRANGER
from tests.forge.sites import only_on
from tests.forge.team import ASKS, LABEL, WORKS
from tests.support import NO_SHORTCUTS, PATIENCE
from tests.web.client import Site

pytestmark = only_on("stand-in")
slow = pytest.mark.forges


def test_an_issue_is_judged_as_a_task_and_starts_from_the_default_branch(repo, site, team):
    repo.git("checkout", "-qb", "private")
    repo.commit({"private.txt": "Not for the team"})
    team.push("main", {"new.txt": "Nobody has pulled this"})
    team.agent_does(f"if [ $(wc -l < $ROOT/calls) = 1 ]; then echo DONE; exit; fi{WORKS}")
    team.opened()
    run, [request] = team.last, site.all_requests()
    assert "has changed nothing" in team.briefings
    assert (run.iterations, run.evidence["grade"], run.verified) == (2, "reviewed", True)
    assert repo.files(run.commit) == [".gitignore", "answer.txt", "new.txt"]
    assert (request["title"], request["target"]) == ("Give the answer", "main")
    assert f"Closes #{team.issue}" in request["text"]

    team.poll()
    shown = repo.look("runs", "show", run.id)
    assert (shown["following"], shown["looked_at"]) == ("waits for a review", team.clock.now().isoformat())
    assert shown["issue"].endswith(f"/{team.issue}")
    assert "(issue 1, request 2: waits for a review; looked at" in repo.run("runs").stdout
    with (server := WebServer(team.supervisor, "127.0.0.1", 0, ())).serving():
        pages = Site(server.sign_in_url)
        for path in ("/runs", f"/runs/{run.id}"):
            assert "waits for a review · looked at" in pages.send("GET", path, pages.bearer).text
    assert team.supervisor.prune(timedelta(0)) == []
    site.merge(team.request)
    team.poll()
    assert "(issue 1, request 2: merged)" in repo.run("runs").stdout


def test_a_label_is_one_order_and_taking_it_off_cancels(site, team):
    team.stand()
    number = team.label(STRANGER)
    team.poll()
    with pytest.raises(ConflictError):  # as another host would be
        create(team.supervisor.store, replace(team.last, id="b", host="b"), {})
    site.close("issue", number)
    team.poll()
    assert [(run.status, run.following) for run in team.runs] == [("cancelled", "its issue was closed")]

    site.issues[number].state = "open"
    assert team.supervisor.prune(timedelta(0))
    site.open_issue(STRANGER, "A title", "", LABEL)
    team.poll()
    assert not team.runs
    assert "#1 needs its label anew, #2 was labelled by nobody" in team.supervisor.schedules()[0].last_result

    site.later()
    site.label(number, FRIEND, LABEL)
    team.poll()
    site.unlabel(number, FRIEND, LABEL)
    team.poll()
    assert [(run.status, run.following) for run in team.runs] == [("cancelled", "its issue's label was taken off")]


@slow
def test_a_label_that_comes_back_follows_the_request_that_is_open(site, team):
    team.opened()
    site.unlabel(team.issue, FRIEND, LABEL)
    team.poll()
    site.later()
    site.label(team.issue, FRIEND, LABEL)
    team.poll()
    assert [run.following for run in team.runs] == ["waits for a review"]
    assert team.supervisor.cancel("last").following == "not followed"
    team.poll()
    assert team.last.following == "not followed"


@slow
def test_three_rounds_end_in_a_question_that_no_bot_answers(site, team):
    request = team.opened(trust=[BOT])
    for _ in range(4):
        site.comment("request", request, BOT, "One more nit")
        run = team.step()
    assert [each.status for each in team.runs] == ["succeeded"] * 4 + ["escalated"]
    assert (run.trigger, len(team.repo.lines("calls"))) == ("no-progress", 4)
    team.poll()
    site.comment("request", request, BOT, "Go on")
    assert team.step().following == "waits for a reply on the request"
    site.comment("request", request, FRIEND, "Yes, do that too")
    assert team.step().status == "succeeded"
    assert "Yes, do that too" in team.briefings


@slow
def test_the_budget_holds_over_all_rounds_and_no_reply_lifts_it(site, team):
    team.agent_does(f"""{WORKS}\necho '{{"costUsd": 2}}'""")
    request = team.opened(breaker={"cost_budget": 4}, reviewer="none")
    for words in ("Rename it", "And again"):
        site.comment("request", request, FRIEND, words)
        team.step()
    team.poll()
    site.comment("request", request, FRIEND, "Go on")
    team.step()
    assert [(run.cost_budget, run.cost_usd, run.trigger) for run in team.runs[1:]] == [
        (2, 2, None),
        (4, 0, "cost-budget"),
    ]
    assert "Only whoever runs supervisor" in team.ours("request", request)[-1]
    assert team.supervisor.resume("last").status == "succeeded"


def test_a_persons_commits_are_kept_whenever_they_come(repo, site, team):
    request, branch = team.opened(), team.last.branch
    rewritten = team.push(branch, {"theirs.txt": "1"}, "--amend")
    base = team.push("main", {"answer.txt": "7\n"})
    team.poll()
    meanwhile = team.push(branch, {"theirs.txt": "2"})
    run = team.work()
    assert (run.status, run.iterations, run.verified) == ("succeeded", 1, True)
    assert {rewritten, base, meanwhile, run.commit} < set(team.history())
    assert team.runs[0].commit not in team.history()
    assert len(team.history()) == 6
    assert [repo.git("show", f"{run.commit}:{name}") for name in ("answer.txt", "theirs.txt")] == ["both", "2"]
    assert team.forge.request(request).conflicts is False


@slow
def test_a_rewrite_during_a_round_stands_and_a_commit_that_was_never_pushed_is_kept(repo, site, team):
    request, first = team.opened(), team.last
    site.comment("request", request, FRIEND, "Rename it")
    team.poll()
    rewritten = team.push(first.branch, {"theirs.txt": "1"}, "--amend")
    run = team.work()
    assert (run.status, run.iterations, team.history()[:2]) == ("succeeded", 1, [run.commit, rewritten])
    assert (first.commit in team.history(), "rounds.txt" in repo.files(run.commit)) == (False, True)

    repo.git("switch", "-q", first.branch)
    mine = repo.commit({"mine.txt": "1"})
    repo.git("switch", "-q", "main")
    theirs = team.push(first.branch, {"theirs.txt": "2"})
    site.comment("request", request, FRIEND, "And again")
    assert team.step().status == "succeeded"
    assert {mine, theirs} < set(team.history())


@slow
def test_a_conflict_that_a_person_has_resolved_alike_by_a_rebase_ends_its_round(repo, site, team):
    team.opened()
    branch, clone = team.last.branch, repo.root / "colleague"
    team.push("main", {"answer.txt": "7\n"})
    team.poll()
    (clone / "answer.txt").write_text("both\n")
    git(clone, "commit", "-qam", "Rebased")
    git(clone, "push", "-qf", "origin", f"HEAD:{branch}")
    run = team.work()
    assert (run.status, run.iterations, team.history()[0]) == ("succeeded", 1, git(clone, "rev-parse", "HEAD"))


@slow
def test_a_conflict_that_needs_no_agent_pays_none_and_a_cancel_leaves_the_branch(repo, site, team):
    team.agent_does("echo Ours > CHANGELOG.md; echo DONE")
    team.opened()
    team.push("main", {"CHANGELOG.md": "Theirs\n"})
    merged = team.step()
    assert (merged.status, merged.iterations) == ("succeeded", 0)
    assert sorted(repo.git("show", f"{merged.commit}:CHANGELOG.md").split()) == ["Ours", "Theirs"]

    team.agent_does("echo 'BLOCKED: Which side?'")
    team.push("main", {"CHANGELOG.md": "Rewritten\n"})
    assert team.step().trigger == "blocked"
    site.close("request", team.request)
    team.poll()
    assert (team.last.status, team.last.following) == ("cancelled", "closed")
    assert team.last.on_forge == "issue 1, request 2: closed"
    assert repo.git("rev-parse", merged.branch) == merged.commit


@slow
def test_a_conflict_that_a_merge_does_not_meet_starts_nothing(site, team, monkeypatch):
    team.opened()
    team.push("main", {"other.txt": "1"})
    monkeypatch.setattr(site, "conflicts", lambda _: True)
    team.poll()
    assert len(team.runs) == 1


@slow
def test_a_conflict_that_only_the_forge_meets_is_merged_for_it(repo, site, team, monkeypatch):
    repo.commit({".gitattributes": "answer.txt merge=union\n"})
    repo.git("push", "-q")
    team.opened()
    base = team.push("main", {"answer.txt": "7\n"})
    monkeypatch.setattr(site, "conflicts", lambda _: True)
    assert (team.step().iterations, base in team.history()) == (0, True)


@slow
def test_a_round_opens_no_second_request(site, team):
    request = team.opened()
    site.comment("request", request, FRIEND, "Rename it")
    team.poll()
    site.merge(request)
    assert team.work().status == "cancelled"
    assert len(site.all_requests()) == 1


@slow
def test_a_failed_job_waits_for_the_others_but_not_for_ever(site, team):
    team.opened()
    site.set_status(team.last.commit, "lint", "failed")
    site.set_status(team.last.commit, "never", "running")
    team.poll()
    assert [run.following for run in team.runs] == ["waits for CI: never"]
    team.poll(minutes=15)
    assert team.last.goal.startswith("Mend CI.")


@slow
def test_a_plain_revision_brings_the_news_once(repo, site, team):
    team.goal(follow=False)
    first = repo.json("start", "--issue", site.open_issue(FRIEND, "Give the answer", ""))
    assert "has no news" in repo.run("runs", "revise", "last", exits=1).stderr
    site.review(team.request, FRIEND, "changes requested", "", [("answer.txt", 1, "Why 42?")])
    team.agent_does("echo 'It is the answer.'; echo DONE")
    revision = repo.json("runs", "revise", first["id"])
    assert "friend wrote, on answer.txt, line 1:\nWhy 42?" in team.briefings
    assert revision["commit"] == first["commit"]
    [answer] = team.ours("request", team.request)
    assert "Nothing was changed." in answer
    assert "It is the answer." in answer
    with pytest.raises(SupervisorError, match="has no news"):
        team.supervisor.revise(first["id"])
    assert "has the open request" in repo.run("start", "--issue", 1, exits=1).stderr


@slow
def test_one_issue_is_started_by_hand_with_any_goal_file(repo, site, team):
    team.goal()
    assert "schedules add" in repo.run("start", exits=1).stderr
    team.goal(issues=None, goal="Something else")
    team.agent_does(ASKS)
    assert "write access" in repo.run("start", "--issue", site.open_issue(STRANGER, "A title", ""), exits=1).stderr
    number = site.open_issue(FRIEND, "Give the answer", "")
    site.comment("issue", number, FRIEND, "In digits")
    assert "In digits" in repo.run("start", "--issue", number, "--dry-run").stdout
    for _ in range(2):
        repo.run("start", "--issue", number, exits=2)
    team.goal(issues=None, goal="Something else", check="test -f answer.txt")
    run = team.supervisor.resume("last", "Use blue", reload=True)
    assert (len(team.runs), run.status, run.goal[:15]) == (1, "succeeded", "Give the answer")
    assert "Something else" not in team.briefings


def test_an_expired_login_is_in_the_inbox_once_until_it_works(site, team):
    team.opened()
    token = site.token
    site.expire_login()
    team.poll()
    team.poller = Poller(team.supervisor.store, team.worker)
    tick(team.poller, *team.supervisor.schedules())
    [waiting] = team.supervisor.inbox()
    assert "has expired" in waiting.reason
    assert "has expired" in team.runs[0].following
    assert team.supervisor.resume(waiting.run_id).status == "escalated"
    site.token = token
    team.poll()
    assert (team.supervisor.inbox(), team.runs[0].following) == ([], "waits for a review")
    assert len(team.repo.lines("calls")) == 1


@slow
def test_the_recipe_works_in_its_sandbox_through_a_conflict(repo, site, team):
    if not NO_SHORTCUTS and sandbox_fault():
        pytest.skip("needs bubblewrap")
    agent = {"command": "touch $HOME/escaped; echo $(grep -c '<<<<' answer.txt) marks > answer.txt; echo DONE"}
    keys = YAML(typ="safe").load(RECIPES["Hand"]) | {"agent": agent, "reviewer": {"command": "echo APPROVED"}}
    team.supervisor.add_schedule(repo.write("goal.yaml", json.dumps(keys | {"check": "test -s answer.txt"})))
    site.open_issue(FRIEND, "Give the answer", "", "supervisor")
    assert team.step().verified
    base = team.push("main", {"answer.txt": "7\n"})
    run = team.step()
    assert (run.verified, repo.git("show", f"{run.commit}:answer.txt")) == (True, "1 marks")
    assert base in team.history()
    assert not (Path.home() / "escaped").exists()


@slow
def test_two_daemons_that_meet_at_an_issue_give_it_one_run(any_database, site, team, monkeypatch):
    team.stand()
    answer, both_have_looked = site.answer, Barrier(2, timeout=PATIENCE)

    def meeting(method, address, *rest):
        if address.path.endswith("/events"):  # each has found the issue free by now
            both_have_looked.wait()
        return answer(method, address, *rest)

    team.label()
    goal, [due] = read_goal(team.goal()), team.supervisor.schedules()
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as threads:
        patch.setattr(site, "answer", meeting)
        pollers = [Poller(team.supervisor.store, team.worker) for _ in range(2)]
        assert list(threads.map(lambda poller: take_issues(poller, goal, due), pollers)) == ["1 labelled issue"] * 2
    assert len(team.runs) == 1
    team.work()
    site.comment("request", team.request, FRIEND, "Rename it")
    assert (team.step().status, len(team.runs), len(site.all_requests())) == ("succeeded", 2, 1)


def test_a_command_agent_is_said_to_have_no_reviewer(repo, team):
    keys = json.loads(team.goal().read_text())
    for reviewer, is_said in (({}, True), ({"reviewer": "none"}, False)):
        repo.write("goal.yaml", json.dumps({key: keys[key] for key in keys if key != "reviewer"} | reviewer))
        assert ("has no reviewer" in repo.run("schedules", "add", "goal.yaml").stderr) is is_said


@slow
@pytest.mark.parametrize("command", ["start", "follow"])
def test_with_no_daemon_a_question_is_put_on_the_issue_and_its_reply_is_heard(repo, site, team, command):
    goal, number = team.goal(follow=False), site.open_issue(FRIEND, "Give the answer", "")
    team.agent_does(ASKS)
    assert "supervisor runs follow" in repo.run("start", "--issue", number, exits=2).stdout
    assert team.last.following == "waits for a reply on the issue"
    began, replies = team.clock.now(), []

    def reply_later():
        if not replies and team.clock.now() > began + timedelta(seconds=90):
            replies.append(site.comment("issue", number, FRIEND, "Use blue"))

    if command == "start":
        site.comment("issue", number, FRIEND, "Use blue")
        run = team.supervisor.start(goal, issue=number)
    else:
        run = team.supervisor.follow("last", stop=reply_later)
    [question] = team.ours("issue", number)
    assert (run.status, len(team.runs), "Which colour?" in question) == ("succeeded", 1, True)
