"""What a person does with a plan's tasks: looking at one, finishing it by hand, revising it, dropping it, merging."""

from dataclasses import replace
from pathlib import Path

import pytest

from supervisor import Supervisor
from supervisor.errors import SupervisorError
from supervisor.git.merging import merge_lines
from supervisor.ledger.breaker import Trigger
from supervisor.reports.evidence import claim
from supervisor.reports.page import escalation_page
from supervisor.reports.totals import status_line
from supervisor.store import transitions
from tests.branches.repository import PAUSE
from tests.harness import work
from tests.plans.night import AGENT, NOTHING_BROKEN, commits, passes, plan_goal, run_of, statuses, tasks

PLAN = "- [ ] Write a\n- [ ] Write b\n- [ ] Write c\n  after: 1\n- [ ] Write d\n"
LOGGING = f'echo "- $SUPERVISOR_TASK_ID" >> CHANGELOG.md\n{AGENT}'


def refs(repo):
    return repo.git("for-each-ref")


def test_a_task_is_named_by_its_id_and_finished_by_hand_with_no_agent_paid(repo):
    plan_goal(repo, [*tasks("a", "hard")], breaker={"max_iterations": 1})
    landed = repo.json("start", exits=2)["tasks"][0]
    assert (landed["change"], landed["files"]["source"]) == ("1 file, +1 -0", ["a.txt"])
    assert landed["summary"].startswith("Wrote a.txt")
    assert repo.look("runs", "diff", "last", "--task", "a")["files"] == ["a.txt"]
    assert {line["run_id"] for line in repo.look("runs", "logs", "last", "--task", "a")} == {landed["run_id"]}
    assert "Its tasks are a, hard" in repo.run("runs", "show", "last", "--task", "z", exits=1).stderr
    assert "no worktree any more" in repo.run("runs", "path", "last", "--task", "a", exits=1).stderr
    assert "which of its tasks" in repo.run("runs", "resume", "last", "--done", exits=1).stderr

    folder = Path(repo.run("runs", "path", "last", "--task", "hard").stdout.strip())
    assert "cannot land as it is" in repo.run("runs", "resume", "last", "--task", "hard", "--done", exits=2).stdout
    (folder / "hard.txt").unlink()
    repo.run("runs", "resume", "last", "--task", "hard", "--done", exits=2)  # nothing at all is no work
    (folder / "hard.txt").write_text("mine\n")
    run = repo.json("runs", "resume", "last", "--task", "hard", "--done", "-m", "I rounded it.")

    assert (statuses(run), repo.lines("launches")) == ({"a": "landed", "hard": "landed"}, ["a", "hard"])
    assert repo.git("show", f"{run['branch']}:hard.txt") == "mine"
    assert "Finished by hand. I rounded it." in repo.git("log", "-1", "--format=%B", run["branch"])


def test_a_plan_that_is_at_work_does_not_give_out_its_own_folder(repo):
    plan_goal(repo, tasks("a"))
    repo.run("start", "--detach")
    assert "Name one of its tasks" in repo.run("runs", "path", "last", exits=1).stderr


def test_an_edit_in_a_resting_plans_own_folder_is_kept_when_it_goes_on(repo):
    plan_goal(repo, tasks("a", "hard"))
    run = work(repo)
    said = repo.run("runs", "path", "last")
    assert "--task" in said.stderr
    Path(said.stdout.strip(), "a.txt").write_text("mine\n")
    repo.run("runs", "resume", "last", "-m", "half to even")
    assert repo.git("show", f"{run.branch}-unfinished-{run.id}:a.txt") == "mine"
    assert repo.git("show", f"{run.branch}:a.txt") == "ok"


@pytest.mark.parametrize(("test", "grade"), [("true", "unproved"), ("grep -q mine hard.txt", "proved")])
def test_a_test_that_was_changed_by_hand_proves_only_what_it_still_asks(repo, test, grade):
    plan_goal(repo, tasks("hard", check="sh tests/hard.sh", acceptance={"tests/hard.sh": "false"}))
    work(repo)
    folder = Path(repo.run("runs", "path", "last", "--task", "hard").stdout.strip())
    (folder / "hard.txt").write_text("mine")
    (folder / "tests/hard.sh").write_text(test)
    assert repo.json("runs", "resume", "last", "--task", "hard", "--done")["evidence"]["grade"] == grade


def test_a_run_in_place_that_was_handed_back_goes_to_its_agent_again(repo):
    repo.on_branch("echo x >> $ROOT/launches; echo 'BLOCKED: so?'", branch=False)
    work(repo)
    assert (work(repo, done=True).trigger, len(repo.lines("launches"))) == ("not-done", 1)
    assert (work(repo, message="Go on").trigger, len(repo.lines("launches"))) == ("blocked", 2)
    repo.write("answer.txt", "42\n")
    assert (work(repo, done=True).status, len(repo.lines("launches"))) == ("succeeded", 2)


def test_a_task_leaves_an_ended_plan_with_those_after_it_and_its_tick(repo):
    plan_goal(repo, PLAN, LOGGING)
    before = work(repo)
    dropped = repo.json("runs", "drop", "last", "1")
    run = repo.look("runs", "show", "last")

    assert (dropped["tasks"], dropped["reverted"]) == (["1", "3"], False)
    assert statuses(run) == {"1": "dropped", "2": "landed", "3": "dropped", "4": "landed"}
    assert commits(repo, run["branch"]) == [task["commit"] for task in run["tasks"] if task["commit"]]
    assert (run["status"], run["commit"]) == ("succeeded", dropped["commit"])
    assert repo.git("rev-parse", *dropped["kept_on"]) == before.commit
    assert repo.look("runs", "diff", "last")["files"] == ["2.txt", "4.txt", "CHANGELOG.md", "PLAN.md"]
    assert len(repo.git("worktree", "list").splitlines()) == 1

    assert "Not in it (dropped): 1, 3" in repo.run("runs", "merge", "last").stdout
    assert (repo.workspace / "CHANGELOG.md").read_text() == "- 2\n- 4\n"
    ticked = PLAN.replace("[ ] Write b", "[x] Write b").replace("[ ] Write d", "[x] Write d")
    assert (repo.workspace / "PLAN.md").read_text() == ticked

    assert repo.json("runs", "drop", "last", "2")["reverted"]  # main has its commit by now
    repo.run("runs", "merge", "last")
    assert not (repo.workspace / "2.txt").exists()


def test_a_pushed_branch_gets_reverts_and_the_plan_goes_on_from_them(repo):
    remote = repo.add_remote()
    plan_goal(repo, [*tasks("a", "b", "hard"), *tasks("later", after="hard")], LOGGING, deliver="push")
    before = work(repo)
    with Supervisor() as supervisor:
        dropped = supervisor.drop(before.id, "a")
        assert supervisor.drop(before.id, "later").commit is None
        assert "1 landed, 1 parked, 2 dropped" in supervisor.escalation(before.id).summary
    assert repo.git("rev-parse", f"{dropped.commit}^") == before.commit
    assert repo.git("ls-remote", remote, before.branch).split()[0] == dropped.commit

    run = repo.json("runs", "resume", "last", "--task", "hard", "-m", "half to even", "--reload")
    assert statuses(run) == {"a": "dropped", "b": "landed", "hard": "landed", "later": "dropped"}
    assert "a.txt" not in repo.files(run["branch"])
    assert not any("unfinished" in name for name in repo.branches())


def test_a_pools_plan_at_rest_offers_no_drop_and_says_what_to_do_instead(repo):
    plan_goal(repo, [*tasks("a", "hard"), *tasks("later", after="hard")])
    run = work(repo)
    first, hard, _ = run.tasks
    with Supervisor() as supervisor:
        progress = supervisor.progress(run.id)
        transitions.change(supervisor.store, run, replace(run, pool="night"))
        ways = {"a": f"git revert {first.commit[:12]}", "hard": f"runs cancel {hard.run_id}", "later": "--reload"}
        for task, way in ways.items():
            with pytest.raises(SupervisorError, match=f"Nothing was changed.*{way}"):
                supervisor.drop(run.id, task)
    alone, pooled = (
        escalation_page(replace(progress, run=replace(progress.run, pool=pool)), Trigger.TASKS_PARKED, "Parked.")
        for pool in (None, "night")
    )
    assert all(way in alone and way not in pooled for way in ("runs drop", "runs path"))
    assert ("runs merge" in alone, "git revert" in pooled) == (True, True)


@pytest.mark.parametrize("ids", [("a", "b"), ("a", "b", "hard")], ids=["ended", "resting"])
def test_a_command_that_has_delivered_a_task_delivers_its_drop(repo, ids):
    command = "test ! -e $ROOT/down && echo $(git rev-parse HEAD) $(ls [ab].txt) >> $ROOT/delivered"
    plan_goal(repo, tasks(*ids), deliver={"command": command})
    before = work(repo)
    (repo.root / "down").touch()
    with Supervisor() as supervisor:
        dropped = supervisor.drop(before.id, "a")
        assert dropped.reverted
        assert "not delivered yet" in dropped.warnings[0]
        (repo.root / "down").unlink()
        assert supervisor.drop(before.id, "a").warnings == []
    assert repo.lines("delivered") == [f"{before.commit} a.txt b.txt", f"{dropped.commit} b.txt"]
    assert not any("unfinished" in name for name in repo.branches())
    assert "hard" in ids or len(repo.git("worktree", "list").splitlines()) == 1


@pytest.mark.parametrize(
    ("second", "why"),
    [
        ({"agent": {"command": "echo better > a.txt; echo DONE"}}, "conflicts in a.txt"),
        ({"check": "cat a.txt b.txt"}, "`cat a.txt b.txt` fails"),
    ],
)
def test_a_drop_that_is_not_clean_changes_nothing(repo, second, why):
    plan_goal(repo, [*tasks("a"), *tasks("b", **second)])
    run, before = work(repo), refs(repo)
    with Supervisor() as supervisor:
        with pytest.raises(SupervisorError, match=why):
            supervisor.drop(run.id, "a")
        assert [task.status for task in supervisor.get(run.id).tasks] == ["landed", "landed"]
    assert (refs(repo), len(repo.git("worktree", "list").splitlines())) == (before, 1)


@pytest.mark.parametrize("is_pushed", [False, True])
def test_a_drop_that_conflicts_gives_commands_that_work(repo, is_pushed):
    repo.add_remote()
    edits = {"command": "echo better > a.txt; echo DONE"}
    plan_goal(repo, [*tasks("a"), *tasks("b", agent=edits), *tasks("c")], **({"deliver": "push"} if is_pushed else {}))
    run = work(repo)
    said = repo.run("runs", "drop", "last", "a", exits=1).stderr
    assert f"supervisor runs drop {run.id} b && supervisor runs drop {run.id} a\n" in said
    assert f"supervisor runs revise {run.id} --task a -m" in said
    with Supervisor() as supervisor:
        supervisor.drop(run.id, "b")
        assert repo.files(supervisor.drop(run.id, "a").commit) == [".gitignore", "answer.txt", "c.txt"]


def test_a_plan_at_work_drops_a_task_itself_and_lands_the_rest_without_it(repo):
    slow = {"command": f"echo now > $ROOT/begun; until test -e $ROOT/go; do sleep 0.02; done\n{AGENT}"}
    plan_goal(repo, [*tasks("a"), *tasks("b", agent=slow), *tasks("c", after="a")])
    process = repo.spawn("start")
    repo.wait_for_lines("begun")
    assert repo.look("runs", "diff", "last")["files"] == ["a.txt"]
    assert "Dropped a, c." in repo.run("runs", "drop", "last", "a").stdout
    (repo.root / "go").touch()
    assert process.wait(90) == 0
    run = repo.look("runs", "show", "last")
    assert (repo.subjects(run["branch"]), repo.lines("launches")) == (["Write b"], ["a", "b"])
    assert "a.txt" not in repo.files(run["branch"])


@pytest.mark.parametrize("moment", ["check", "move"])
def test_a_drop_that_is_killed_is_finished_by_the_next(repo, moment):
    plan_goal(repo, tasks("a", "b"), check=f"if test -e $ROOT/check; then {PAUSE}; fi; {NOTHING_BROKEN}")
    before = work(repo)
    (repo.root / moment).touch()
    moved = f'test $1 = committed && test -e $ROOT/move && grep -q "{before.branch}$" && rm $ROOT/move'
    repo.hook("reference-transaction", f"{moved} && echo now > $ROOT/paused && sleep 2; true")
    repo.kill_at_pause("runs", "drop", "last", "a")

    assert repo.subjects(before.branch) == (["Write b"] if moment == "move" else ["Write b", "Write a"])
    assert passes(repo, before.branch, NOTHING_BROKEN)
    repo.run("runs", "drop", "last", "a")
    assert statuses(repo.look("runs", "show", "last")) == {"a": "dropped", "b": "landed"}
    assert "-dropped-a-" in repo.git("branch", "--contains", before.commit)
    repo.run("runs", "merge", "last")
    assert [path.name for path in repo.workspace.glob("?.txt")] == ["b.txt"]


def test_a_red_plan_is_not_merged_until_the_task_that_broke_it_is_dropped(repo):
    breaks = {"command": "echo broken > a.txt; echo DONE"}
    listed = [*tasks("a", agent=breaks), *tasks("b")]
    plan_goal(repo, {"tasks": listed, "check": "end"}, breaker={"max_iterations": 1})
    run = work(repo)
    assert "fails on" in repo.run("runs", "merge", run.id, exits=1).stderr
    assert "To go on with the plan" in repo.run("runs", "drop", run.id, "a").stdout
    assert work(repo).status == "succeeded"
    assert "Not verified (unproved): b" in repo.run("runs", "merge", run.id).stdout


def test_a_landed_task_is_revised_by_one_more_task_and_a_cancel_says_what_goes_with_it(repo):
    plan_goal(repo, [*tasks("a", "hard"), *tasks("later", after="hard")])
    work(repo)
    run = repo.json("runs", "revise", "last", "--task", "a", "-m", "Say more", exits=2)
    assert (statuses(run)["a-revised"], repo.subjects(run["branch"])) == ("landed", ["Say more", "Write a"])
    reloaded = repo.json("runs", "resume", "last", "--reload", exits=2)["tasks"][-1]
    assert (reloaded["id"], reloaded["after"], reloaded["status"]) == ("a-revised", ["a"], "landed")
    assert "Write a" in (repo.root / "a-revised.briefing").read_text()
    assert "is a task" in repo.run("runs", "merge", run_of(run, "a"), exits=1).stderr
    assert "dropped with it: later" in repo.run("runs", "cancel", "last", "--task", "hard").stdout


def test_the_winner_of_a_race_does_the_revising(repo):
    agents = {name: {"command": f"echo {n} >> answer.txt; echo DONE"} for name, n in (("low", 5), ("high", 9))}
    score = {"pattern": r"points: (\d+)", "better": "higher"}
    repo.goal(agents=agents, race=["low", "high"], check={"run": "echo points: $(tail -1 answer.txt)", "score": score})
    assert "Winner: high" in repo.run("start").stdout
    assert repo.json("runs", "revise", "last", "-m", "More")["agent"] == "high"


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("a b c", "A b c", "a B c", "A B c"),
        ("a b", "a", "a b c", "a c"),
        ("a", "", "a b", "b"),
        ("a b", "A b", "A b", "A b"),
        ("a b", "A b", "1 b", None),
    ],
)
def test_only_edits_of_one_line_conflict_in_a_list(base, ours, theirs, merged):
    def lines(words):
        return None if words is None else "".join(f"{word}\n" for word in words.split()).encode()

    assert merge_lines(lines(base), lines(ours), lines(theirs)) == lines(merged)


def test_a_plan_is_verified_by_the_tasks_that_a_person_has_not_dropped(repo):
    proved = [task for name in "ab" for task in tasks(name, check=f"test -e {name}.txt")]
    plan_goal(repo, [*proved, *tasks("unproved", "hard"), *tasks("later", after="hard")])
    run = work(repo)
    with Supervisor() as supervisor:
        supervisor.drop(run.id, "unproved")
        supervisor.cancel(run.id, task="hard")
        assert (supervisor.resume(run.id).status, supervisor.get(run.id).verified) == ("succeeded", False)
        supervisor.drop(run.id, "hard")
        assert supervisor.get(run.id).verified
        supervisor.drop(run.id, "b")
        run = supervisor.get(run.id)
    assert (status_line(run), claim(run)) == ("succeeded (proved, 4 dropped)", "Ended with 1 of 5 tasks landed")


def test_a_drop_that_brings_an_old_failure_back_leaves_the_plan_unverified(repo):
    check = "test -e a.txt && echo 1 passed in 0.1s || ! printf 'FAILED test_a.py::test_a\\n1 failed in 0.1s'"
    plan_goal(repo, [*tasks("a", check="test -e a.txt"), *tasks("b", check="test -e b.txt")], check=check)
    run = work(repo)
    with Supervisor() as supervisor:
        assert run.verified
        assert supervisor.drop(run.id, "a").warnings
        supervisor.drop(run.id, "a")
        assert not supervisor.get(run.id).verified
        assert "fails on the branch" in supervisor.merge(run.id, dry_run=True).remarks[0]


@pytest.mark.parametrize("merged", ["merge --squash {}", "merge --squash {}^", "cherry-pick -n main..{}"])
def test_a_drop_reaches_work_that_was_merged_as_other_commits(repo, merged):
    plan_goal(repo, "- [ ] Write a\n\n- [ ] Write b\n\n- [ ] Write c\n")
    run = work(repo)
    repo.git(*merged.format(run.branch).split())
    repo.commit({"other.txt": "other\n"})
    with Supervisor() as supervisor:
        assert [supervisor.drop(run.id, task).reverted for task in "21"] == [True, True]
        assert [supervisor.merge(run.id).changed for _ in range(2)] == [True, False]
    assert repo.files("main") == [".gitignore", "3.txt", "PLAN.md", "answer.txt", "other.txt"]
    assert repo.git("status", "--porcelain", "-uno") == ""


def test_dropped_work_that_was_edited_after_a_squash_is_left_to_a_person(repo):
    plan_goal(repo, tasks("a", "b"))
    run = work(repo)
    repo.git("merge", "--squash", run.branch)
    repo.git("commit", "-m", "Squashed")
    edited = repo.commit({"a.txt": "edited since\n"})
    with Supervisor() as supervisor:
        assert supervisor.drop(run.id, "a").reverted
        with pytest.raises(SupervisorError, match=f"git merge -s ours {run.commit[:12]} && git merge"):
            supervisor.merge(run.id)
    assert repo.git("rev-parse", "HEAD") == edited


@pytest.mark.parametrize("way", ["squash", "rebase"])
def test_work_that_was_merged_as_other_commits_is_not_merged_again(repo, way):
    plan_goal(repo, tasks("a", "b"))
    run = work(repo)
    repo.commit({"other.txt": "other\n"})
    if way == "squash":
        repo.git("merge", "--squash", run.branch)
        repo.git("commit", "-m", "Squashed")
    else:
        repo.git("cherry-pick", f"main..{run.branch}")
    with Supervisor() as supervisor:
        assert not supervisor.merge(run.id, dry_run=True).changed
        edited = repo.commit({"a.txt": "edited since\n"})
        assert (supervisor.merge(run.id).changed, repo.git("rev-parse", "HEAD")) == (False, edited)
        repo.git("rm", "a.txt")
        repo.git("commit", "-m", "Taken out again")
        assert supervisor.merge(run.id).changed
