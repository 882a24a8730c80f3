"""Whole plans, through the command and real git."""

import json

import pytest

from supervisor.engine.stopping import stop
from supervisor.model.clock import Clock
from supervisor.model.run import Status
from supervisor.store.database import Store
from supervisor.store.runs import find_run
from tests.branches.repository import PAUSE
from tests.harness import work
from tests.plans.night import (
    AGENT,
    EIGHT_TASKS,
    assert_each_landed_once,
    commits,
    passes,
    plan_goal,
    run_of,
    statuses,
    tasks,
)
from tests.sandbox.decoys import require_programs
from tests.support import alive


def both_have_begun(*names):
    files = " ".join(f"$ROOT/begun.{name}" for name in names)
    return f"touch $ROOT/begun.$SUPERVISOR_TASK_ID; until ls {files} > /dev/null 2>&1; do sleep 0.02; done"


def test_six_of_eight_land_by_themselves_and_one_answer_finishes_the_rest(repo):
    plan_goal(repo, EIGHT_TASKS, parallel=3, notify=[{"command": "cat >> $ROOT/told; echo >> $ROOT/told"}])
    run = repo.json("start", exits=2)

    assert run["trigger"] == "tasks-parked"
    assert statuses(run) == dict.fromkeys("abcdef", "landed") | {"hard": "parked", "behind": "waiting"}
    assert (run["tokens_used"] >= 600, run["cost_usd"]) == (True, 1.5)
    assert_each_landed_once(repo, run)
    hard = run_of(run, "hard")
    [told] = [json.loads(line) for line in repo.lines("told") if line]
    for page in (told["summary"], (repo.workspace / "STATE.md").read_text(), repo.run("runs", "show", "last").stdout):
        assert "how do I round?" in page
        assert f'supervisor runs resume {hard} -m "your answer"' in page
        assert "holds up behind" in page
        assert all(task["commit"][:8] in page for task in run["tasks"] if task["commit"])
    assert [listed["id"] for listed in repo.look("runs")] == [run["id"]]
    assert repo.look("runs", "show", hard)["parent_id"] == run["id"]
    assert {item["run_id"] for item in repo.look("inbox")} == {hard, run["id"]}
    briefing = (repo.root / "f.briefing").read_text()
    assert all(said in briefing for said in ("Write f", "Ship it", "Eight things", "c: Write c", "hard: Round"))

    run = repo.json("runs", "resume", hard, "-m", "Round half to even")
    assert (run["status"], run["verified"], set(statuses(run).values())) == ("succeeded", False, {"landed"})
    assert {task["id"] for task in run["tasks"] if task["evidence"]["grade"] == "proved"} == {"b"}
    assert_each_landed_once(repo, run)
    assert repo.git("show", f"{run['branch']}:PLAN.md") == EIGHT_TASKS.replace("[ ]", "[x]").strip()
    assert sorted(repo.lines("launches")) == sorted([*statuses(run), "hard"])
    assert repo.branches() == ["main", run["branch"]]
    assert repo.git("status", "--short") == ""
    assert len(repo.git("worktree", "list").splitlines()) == 1
    assert len(repo.look("runs", "diff", "last")["files"]) == 9


def test_a_conflict_goes_back_to_the_agent_until_no_marker_is_left(repo):
    agent = f"""
        briefing=$(cat); {both_have_begun("a", "b")}
        case $briefing in
            *"still conflict markers"*) sed -i '/^[<=>]/d' answer.txt ;;
            *"conflict"*) ;;
            *) echo $SUPERVISOR_TASK_ID >> answer.txt ;;
        esac; echo DONE"""
    plan_goal(repo, tasks("a", "b"), agent, parallel=2)
    run = repo.json("start")
    assert statuses(run) == {"a": "landed", "b": "landed"}
    assert sorted(repo.git("show", f"{run['branch']}:answer.txt").split()) == ["0", "a", "b"]
    assert sorted(repo.look("runs", "show", task["run_id"])["iterations"] for task in run["tasks"]) == [1, 3]


def test_a_task_whose_agent_settles_a_conflict_by_dropping_its_work_is_not_done(repo):
    agent = f"""
        briefing=$(cat); {both_have_begun("a", "b")}
        case $briefing in
            *conflict*|*"changed nothing"*) git checkout . ;;
            *) echo $SUPERVISOR_TASK_ID > answer.txt ;;
        esac; echo DONE
    """
    plan_goal(repo, tasks("a", "b"), agent, parallel=2)
    assert sorted(statuses(repo.json("start", exits=2)).values()) == ["landed", "parked"]


def test_an_agent_that_resets_to_main_undoes_no_task_and_has_done_none_by_that(repo):
    agent = f"git reset -q --hard main; test $SUPERVISOR_TASK_ID = 3 && echo DONE && exit\n{AGENT}"
    plan_goal(repo, "- [ ] Write one\n- [ ] Write two\n- [ ] Be lazy\n", agent)
    run = repo.json("start", exits=2)
    assert statuses(run) == {"1": "landed", "2": "landed", "3": "parked"}
    assert_each_landed_once(repo, run)


def test_an_agent_cannot_switch_to_the_plans_branch_and_a_person_can_once_it_rests(repo):
    careless = "git switch -q night && echo broken > x.txt && git add . && git commit -qm Mine && git switch -q -"
    plan_goal(repo, EIGHT_TASKS.partition("- [ ] Write b")[0], f"{careless}; {AGENT}", branch="night")
    run = repo.json("start", exits=2)
    assert_each_landed_once(repo, run)
    repo.git("switch", "night")


def test_a_plan_that_is_cancelled_after_a_landing_leaves_only_its_branch(repo):
    agent = f"test $SUPERVISOR_TASK_ID = a || {{ {PAUSE}; }}; {AGENT}"
    plan_goal(repo, tasks("a", "b"), agent, branch="night")
    repo.kill_at_pause("start")
    repo.json("runs", "cancel", "last")
    assert (repo.branches(), repo.subjects("night")) == (["main", "night"], ["Write a"])


def test_tasks_land_from_inside_a_sandbox(repo):
    require_programs()
    agent = "echo ok > $SUPERVISOR_TASK_ID.txt; git add .; git commit -qm Mine; echo DONE"
    (repo.workspace / "PLAN.md").write_text("- [ ] Write a\n  id: a\n  after: none\n- [ ] Write b\n  id: b\n")
    run = repo.json("start", plan_goal(repo, {"file": "PLAN.md"}, agent, parallel=2, sandbox=True))
    assert sorted(repo.subjects(run["branch"])) == ["Record the plan in PLAN.md", "Write a", "Write b"]
    assert repo.git("show", f"{run['branch']}:PLAN.md").count("[x]") == 2
    assert {"a.txt", "b.txt"} <= set(repo.files(run["branch"]))


def test_two_tasks_that_fail_only_together_both_land(repo):
    check = "! test -f a.txt || ! test -f b.txt || test -f glue.txt || { echo 'a and b need glue'; false; }"
    agent = f"""
        if grep -q '^a and b need glue'; then touch glue.txt; fi; {both_have_begun("a", "b")}
        touch $SUPERVISOR_TASK_ID.txt; echo DONE"""
    plan_goal(repo, tasks("a", "b"), agent, parallel=2, check=check)
    run = repo.json("start")
    assert statuses(run) == {"a": "landed", "b": "landed"}
    assert [passes(repo, commit, check) for commit in commits(repo, run["branch"])] == [True, True]
    assert {"a.txt", "b.txt", "glue.txt"} <= set(repo.files(run["branch"]))


def test_a_task_may_leave_old_failures_and_may_add_none(repo):
    report = """
        n=0; for t in a b c; do test -f $t.txt || { echo "FAILED test_x.py::test_$t - assert 0"; n=$((n+1)); }; done
        echo "$n failed, $((3-n)) passed in 0.01s"; test $n = 0"""
    repo.commit({"c.txt": "ok\n", "report.sh": report})
    agent = """
        if grep -q 'FAILED.*test_c'; then git checkout c.txt; else rm c.txt; fi
        touch $SUPERVISOR_TASK_ID.txt; echo DONE"""
    plan_goal(repo, tasks("a", "b"), agent, check="sh report.sh")
    run = repo.json("start")
    assert (statuses(run), run["verified"]) == ({"a": "landed", "b": "landed"}, True)
    assert all("c.txt" in repo.files(commit) for commit in commits(repo, run["branch"]))


def test_a_check_that_names_no_tests_may_stay_red_until_the_end_where_a_last_task_mends_it(repo):
    plan_goal(repo, tasks("a"), check="test -f final-check.txt")
    run = repo.json("start")
    assert (statuses(run), run["verified"]) == ({"a": "landed", "final-check": "landed"}, False)
    assert [task["evidence"]["grade"] for task in run["tasks"]] == ["unproved", "proved"]


def test_check_end_lets_a_plan_go_red_on_purpose(repo):
    plan_goal(repo, {"tasks": tasks("a", "b"), "check": "end"}, check="! test -f a.txt || test -f b.txt")
    assert statuses(repo.json("start")) == {"a": "landed", "b": "landed"}
    assert repo.lines("launches") == ["a", "b"]


def test_an_agents_ticks_prove_nothing_and_three_parked_in_a_row_stop_the_plan(repo):
    agent = "sed -i 's/\\[ \\]/[x]/' PLAN.md; git commit -qam Ticked; echo DONE"
    plan_goal(repo, "- [ ] One\n- [ ] Two\n- [ ] Three\n- [ ] Four\n", agent, breaker={"max_iterations": 1}, parallel=2)
    run = repo.json("start", exits=2)
    assert list(statuses(run).values()) == ["parked", "parked", "parked", "todo"]
    assert commits(repo, run["branch"]) == []
    assert "in a row" in repo.look("inbox", run["id"])["reason"]


def test_a_plan_need_not_be_committed_and_reload_takes_up_what_was_added_or_reworded(repo):
    text = "- [x] Old\r\n- [ ] Write a\r\n  id: a\r\n- [ ] Round it\r\n  id: hard\r\n"
    (repo.workspace / "PLAN.md").write_bytes(text.encode())
    plan_goal(repo, {"file": "PLAN.md"})
    first = repo.json("start", exits=2)
    assert statuses(first) == {"1": "done", "a": "landed", "hard": "parked"}

    text = "- [ ] Write b\r\n  id: b\r\n" + text.replace("Round it", "Round it half to even")
    (repo.workspace / "PLAN.md").write_bytes(text.encode())
    assert "PLAN.md has changed" in repo.run("start", exits=2).stderr
    run = repo.json("runs", "resume", "last", "--reload")
    assert statuses(run) == {"b": "landed", "2": "done", "a": "landed", "hard": "landed"}
    assert run_of(run, "hard") == run_of(first, "hard")
    assert sorted(repo.lines("launches")) == ["a", "b", "hard", "hard"]
    repo.run("runs", "merge", "last")
    assert (repo.workspace / "PLAN.md").read_bytes() == text.replace("[ ]", "[x]").encode()


def test_an_edited_plan_file_gives_way_to_a_merge_unless_it_has_been_edited_again(repo):
    plan_goal(repo, "- [x] Old\n")
    repo.write("PLAN.md", text := "- [ ] Write a\n")
    assert "uncommitted" not in repo.run("start").stderr
    for plan, in_the_way in ((f"{text}- [ ] More\n", "other.txt"), (text, "1.txt")):
        repo.write("PLAN.md", plan)
        repo.write(in_the_way, "mine")
        repo.run("runs", "merge", "last", exits=1)
        assert (repo.workspace / "PLAN.md").read_text() == plan
        (repo.workspace / in_the_way).unlink()
    repo.run("runs", "merge", "last")
    assert ((repo.workspace / "PLAN.md").read_text(), repo.git("status", "--short")) == ("- [x] Write a\n", "")


def test_what_has_landed_is_delivered_and_a_cancelled_task_is_dropped_with_its_work_kept(repo):
    remote = repo.add_remote()
    plan_goal(repo, [*tasks("a", "hard"), *tasks("behind", after="hard")], deliver="push")
    run = repo.json("start", exits=2)
    assert repo.git("ls-remote", remote, run["branch"]).split()[0] == run["tasks"][0]["commit"]

    hard = repo.json("runs", "cancel", run_of(run, "hard"))
    assert repo.git("show", f"{hard['branch']}:hard.txt") == "broken"
    run = repo.json("start")
    assert statuses(run) == {"a": "landed", "hard": "dropped", "behind": "dropped"}
    assert "hard.txt" not in repo.files(run["branch"])


def test_words_for_a_plan_are_kept_for_a_task_at_its_cap(repo):
    plan_goal(repo, tasks("hard"), breaker={"max_iterations": 1})
    hard = run_of(repo.json("start", exits=2), "hard")
    repo.run("runs", "resume", "last", "-m", "Round half to even", exits=2)
    assert statuses(repo.json("runs", "resume", hard, "--max-iterations", "2")) == {"hard": "landed"}


def test_one_budget_bounds_all_the_tasks_and_parks_none(repo):
    plan_goal(repo, tasks(*"abcd"), breaker={"cost_budget": 0.5})
    run = repo.json("start", exits=2)
    assert (run["trigger"], run["cost_usd"]) == ("cost-budget", 0.5)
    assert list(statuses(run).values()) == ["landed", "landed", "todo", "todo"]
    assert "--cost-budget" in repo.run("runs", "resume", "last", exits=1).stderr
    assert repo.json("runs", "resume", "last", "--cost-budget", "2")["cost_usd"] == 1


def test_pause_and_cancel_reach_every_child(repo):
    agent = "echo half > $SUPERVISOR_TASK_ID.txt; echo $$ >> $ROOT/pids; exec sleep 600"
    plan_goal(repo, tasks(*"abc"), agent, parallel=2)
    for launches, command, status in ((2, "pause", "paused"), (4, "cancel", "cancelled")):
        process = repo.spawn("start")
        pids = repo.wait_for_lines("pids", launches)
        run = repo.json("runs", command, "last")
        assert (run["status"], process.wait(60), any(map(alive, pids))) == (status, 3, False)
        assert [repo.look("runs", "show", run_of(run, name))["status"] for name in "ab"] == [status] * 2
        assert run_of(run, "c") is None
    assert repo.look("inbox") == []
    assert len(repo.git("worktree", "list").splitlines()) == 1


class StoppedWatch(Clock):
    """With it, no poll ever comes due."""

    def working_seconds(self):
        return 0


@pytest.mark.parametrize("status", [Status.PAUSED, Status.CANCELLED])
def test_no_task_takes_the_place_of_one_that_heard_of_the_plans_stop_first(repo, status):
    started = []

    def stop_the_plan(event):
        if event["event"] == "task_started":
            started.append(event["task"])
        if event["event"] == "iteration_started":
            with Store() as store:
                stop(store, find_run(store, event["parent_id"]), status)

    plan_goal(repo, tasks(*"ab"), "echo half > a.txt")
    run = work(repo, StoppedWatch(), listener=stop_the_plan)
    assert (run.status, started) == (status, ["a"])


def test_a_dry_run_shows_the_tasks_in_their_order(repo):
    plan_goal(repo, [*tasks("api", after="schema"), *tasks("schema"), "Write the docs"])
    shown = repo.look("start", "--dry-run")["tasks"]
    assert [(task["id"], task["after"], task["status"]) for task in shown] == [
        ("schema", [], "todo"),
        ("api", ["schema"], "todo"),
        ("3", [], "todo"),
    ]
    assert repo.look("runs") == []


def test_a_mistake_in_a_listed_plan_is_named_with_its_line(repo):
    repo.write("goal.yaml", "agent: claude\nplan:\n  - {id: a, goal: One}\n  - {id: b, goal: Two, after: [c]}\n")
    assert "goal.yaml:4: " in repo.run("start", "--dry-run", exits=1).stderr
    repo.write("PLAN.md", "- [ ] One\n- [ ] Two\n  agent: codx\n")
    repo.write("goal.yaml", "agent: claude\nplan: PLAN.md\n")
    assert "PLAN.md:2: agent: there is no agent `codx`" in repo.run("start", exits=1).stderr


def test_init_finds_a_plan(repo):
    repo.write("PLAN.md", "- [ ] One\n")
    assert "PLAN.md" in repo.run("init", "--agent", "claude").stdout
    assert [task["title"] for task in repo.look("start", "--dry-run")["tasks"]] == ["One"]


def test_the_first_of_a_race_that_is_verified_wins_and_the_rest_are_cancelled(repo):
    agents = {
        "slow": {"command": "echo $$ > $ROOT/slow; exec sleep 600"},
        "quick": {"command": "until test -s $ROOT/slow; do sleep 0.02; done; echo 42 > answer.txt"},
    }
    repo.goal(agents=agents, race=["slow", "quick"], check="grep -q 42 answer.txt")
    run = repo.json("start")
    assert (run["verified"], run["agent"], statuses(run)) == (True, "quick", {"slow": "dropped", "quick": "landed"})
    assert repo.git("show", f"{run['branch']}:answer.txt") == "42"
    assert not alive(repo.lines("slow")[0])


def test_in_a_task_with_a_score_the_best_of_a_race_lands(repo):
    race = [{"command": f"echo {points} > answer.txt"} for points in (5, 9, 7)]
    check = {
        "run": "echo points: $(cat answer.txt); ! grep -q 0 answer.txt",
        "score": {"pattern": r"points: (\d+)", "better": "higher"},
    }
    plan_goal(repo, [*tasks("best", race=race, check=check), *tasks("a")], AGENT)
    run = repo.json("start")
    assert repo.git("show", f"{run['branch']}:answer.txt") == "9"
    assert repo.subjects(run["branch"]) == ["Write a", "Write best"]


def test_a_person_may_accept_a_task_as_it_is_and_a_plan_with_what_has_landed(repo):
    asks = {"command": "echo half > $SUPERVISOR_TASK_ID.txt; echo 'BLOCKED: is that enough?'"}
    plan_goal(repo, [*tasks("one", "two", agent=asks), *tasks("a")])
    run = repo.json("start", exits=2)
    run = repo.json("runs", "accept", run_of(run, "one"), exits=2)
    assert statuses(run) == {"one": "landed", "two": "parked", "a": "landed"}
    run = repo.json("runs", "accept", run["id"])
    assert (run["verified"], statuses(run)["two"], repo.look("inbox")) == (False, "dropped", [])
    assert repo.subjects(run["branch"]) == ["Write one", "Write a"]
    assert {"one.txt", "a.txt"} <= set(repo.files(run["branch"]))


TWO_TESTS = """\
import unittest, two

class Test(unittest.TestCase):
    def test_one(self): self.assertEqual(1, 1)
    def test_two(self): self.assertEqual(two.TWO, 2)
"""
REWRITES = "echo 'TWO = 5' > two.py; sed -i 's/TWO, 2/TWO, 5/' test_it.py"
REMOVES = "sed -i /test_two/d test_it.py"
ADDS = "echo '    def test_three(self): pass' >> test_it.py"


@pytest.mark.parametrize(
    ("two", "edit", "keys", "ending"),
    [
        (2, REWRITES, {}, "unproved"),
        (2, REWRITES, {"tests": "original", "reviewer": {"command": "echo APPROVED"}}, "tampering"),
        (2, REMOVES, {"reviewer": {"command": "echo APPROVED"}}, "reviewed"),
        (2, REMOVES, {"reviewer": {"command": "echo 'FINDING: nobody asked for that'"}}, "stagnation"),
        (3, REWRITES, {}, "tampering"),
        (3, REMOVES, {}, "tampering"),
        (3, REWRITES, {"tests": "editable"}, "unproved"),
        (3, f"{ADDS}; echo 'TWO = 2' > two.py", {}, "proved"),
    ],
)
def test_a_task_is_ruled_on_if_it_changes_passing_tests_and_may_not_bend_failing_ones(repo, two, edit, keys, ending):
    repo.commit({"test_it.py": TWO_TESTS, "two.py": f"TWO = {two}\n"})
    plan_goal(repo, tasks("a"), f"{edit}; echo DONE", check="python3 -B -m unittest", **keys)
    plan = work(repo)
    [task] = plan.tasks
    assert (task.child.trigger or task.evidence["grade"]) == ending
    assert plan.verified is (ending in ("reviewed", "proved"))
    assert "FAIL" not in task.child.reason


@pytest.mark.parametrize("own", [{}, {"check": "python3 -B -c 'import two'"}])
def test_a_test_that_fails_from_the_start_stops_no_task_from_removing_a_feature_with_its_tests(repo, own):
    old = "import unittest, old\n\nclass Test(unittest.TestCase):\n    def test_old(self): self.assertTrue(old)\n"
    repo.commit({"test_it.py": TWO_TESTS, "two.py": "TWO = 3\n", "old.py": "", "test_old.py": old})
    removal = tasks("remove", agent={"command": "rm old.py test_old.py; echo DONE"}, **own)
    keys = {"check": "python3 -B -m unittest", "reviewer": {"command": "echo APPROVED"}}
    plan_goal(repo, [*removal, *tasks("mend")], "echo 'TWO = 2' > two.py; echo DONE", **keys)
    removed, mended = (task.evidence for task in work(repo).tasks)
    assert (removed["grade"], len(removed["removed_tests"]), mended["grade"]) == ("reviewed", 1, "proved")


def test_a_task_is_held_to_the_original_tests_and_not_blamed_for_anothers(repo):
    repo.commit({"app/test_x.sh": "test -f cheat.txt\n", "app/test_y.sh": "true\n"})
    cheat = {"command": "echo true > test_x.sh"}
    honest = {"command": "until test -f $ROOT/edited; do sleep 0.02; done; touch honest.txt"}
    edit = {"command": "echo ': better' > test_y.sh; echo DONE"}
    plan = [
        *tasks("cheat", agent=cheat, check="sh test_x.sh"),
        *tasks("honest", agent=honest, check="sh test_y.sh && test -f honest.txt"),
        *tasks("edit", agent=edit),
        *tasks("then", agent={"command": "touch $ROOT/edited then.txt; echo DONE"}, after="edit"),
    ]
    plan_goal(repo, plan, parallel=3, workspace="app", check=None)
    run = repo.json("start", exits=2)
    assert statuses(run) == {"cheat": "parked", "honest": "landed", "edit": "landed", "then": "landed"}
    assert repo.look("runs", "show", run_of(run, "cheat"))["trigger"] == "tampering"
    assert "Edited or deleted tests: test_y.sh" in repo.look("inbox", run["id"])["summary"]
