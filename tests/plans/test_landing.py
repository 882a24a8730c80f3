"""The merge queue, where tasks get in each other's way, or a person in theirs."""

import pytest

from supervisor import Supervisor
from supervisor.errors import SupervisorError
from supervisor.web.questions import Question
from tests.plans.night import commits, plan_goal, run_of, statuses, tasks

# Both tasks begin before either has landed.
SIDE_BY_SIDE = """
t=$SUPERVISOR_TASK_ID; echo $t >> $ROOT/launches
until test $(wc -l < $ROOT/launches) -ge 2; do sleep 0.02; done
if test $SUPERVISOR_ITERATION = 1; then {}; echo "Did $t."; else {}; echo 'Resolved the conflict.'; fi; echo DONE
"""


def side_by_side(repo, first, later=":"):
    return plan_goal(repo, tasks("a", "b", after=[]), SIDE_BY_SIDE.format(first, later), parallel=2, check="true")


def test_lines_that_tasks_add_to_a_changelog_are_all_kept_with_no_agent_called(repo):
    repo.commit({"CHANGELOG.md": "# Changes\n\n- old\n"})
    side_by_side(repo, 'sed -i "2a - $t" CHANGELOG.md')
    run = repo.json("start")
    assert sorted(repo.git("show", f"{run['commit']}:CHANGELOG.md").splitlines()[2:]) == ["- a", "- b", "- old"]
    assert len(repo.lines("launches")) == 2


def test_after_a_conflict_the_commit_says_what_the_task_did(repo):
    side_by_side(repo, "echo $t > answer.txt", "echo a b > answer.txt")
    run = repo.json("start")
    assert "Did " in repo.git("log", "-1", "--format=%b", run["commit"]).splitlines()[0]


@pytest.mark.parametrize(("settling", "launches"), [(["--done"], 0), (["-m", "Keep theirs"], 1)])
def test_one_side_of_a_conflict_is_kept_only_on_a_persons_word(repo, settling, launches):
    side_by_side(repo, 'printf "\\0$t" > logo.png; touch $t.txt')
    parked = next(task["run_id"] for task in repo.json("start", exits=2)["tasks"] if task["status"] == "parked")
    assert sorted(statuses(repo.json("runs", "resume", parked, exits=2)).values()) == ["landed", "parked"]
    before = len(repo.lines("launches"))
    repo.run("runs", "resume", parked, *settling, "--max-iterations", "30")
    assert len(repo.lines("launches")) == before + launches


@pytest.mark.parametrize("command", ["merge", "rebase", "cherry-pick"])
def test_an_agents_own_half_done_merge_goes_back_to_it(repo, command):
    repo.git("switch", "-qc", "other")
    repo.commit({"answer.txt": "other\n"})
    repo.git("switch", "-q", "main")
    agent = f"""
        cat > $ROOT/told
        if test $SUPERVISOR_ITERATION = 1; then echo own > answer.txt; git commit -qam Own; git {command} other
        else echo both > answer.txt; fi; echo DONE
    """
    plan_goal(repo, tasks("a"), agent)
    assert repo.git("show", f"{repo.json('start')['commit']}:answer.txt") == "both"
    assert "conflict markers" in "\n".join(repo.lines("told"))


@pytest.mark.parametrize("undo", ["revert --no-edit HEAD", "reset --hard HEAD^", "revert -n HEAD; commit -m Wrong"])
def test_the_plan_follows_its_branch(repo, undo):
    plan_goal(repo, [*tasks("a"), *tasks("hard", after=[]), *tasks("b", after=["a", "hard"])])
    run = repo.json("start", exits=2)
    repo.git("switch", "-q", run["branch"])
    for command in undo.split(";"):
        repo.git(*command.split())
    repo.git("switch", "-q", "main")
    repo.run("runs", "resume", run_of(run, "hard"), "-m", "half to even", exits=None)
    run = repo.look("runs", "show", run["id"])
    assert (statuses(run)["a"], statuses(run)["hard"], "b" in repo.lines("launches")) == ("dropped", "landed", False)
    assert ("a.txt" in repo.files(commits(repo, run["branch"])[-1]), run["verified"]) == (False, False)


def test_a_task_that_has_begun_goes_with_the_reverted_one_before_it(repo):
    plan_goal(repo, [*tasks("a"), *tasks("hard", after="a")])
    repo.git("switch", "-q", repo.json("start", exits=2)["branch"])
    repo.git("revert", "--no-edit", "HEAD")
    repo.git("switch", "-q", "main")
    run = repo.json("runs", "resume", "last", "-m", "half to even", exits=None)
    assert (statuses(run), run["verified"]) == ({"a": "dropped", "hard": "dropped"}, False)
    assert repo.lines("launches") == ["a", "hard"]


def test_a_race_on_a_check_that_passes_has_its_first_score_to_beat(repo):
    racers = [{"command": f"echo {score} > answer.txt"} for score in (0, 7)]
    check = {"run": "echo score $(cat answer.txt)", "score": {"pattern": r"score (\d+)", "better": "higher"}}
    repo.goal(race=racers, check=check, breaker={"max_iterations": 2})
    assert repo.git("show", f"{repo.json('start')['commit']}:answer.txt") == "7"


def test_a_task_at_a_conflict_is_not_offered_for_accepting_until_that_is_resolved(repo):
    side_by_side(repo, "echo $t > answer.txt", "test -e $ROOT/go && echo both > answer.txt; echo 'BLOCKED: so?'; exit")
    [parked] = [task["run_id"] for task in repo.json("start", exits=2)["tasks"] if task["status"] == "parked"]
    with Supervisor() as supervisor:

        def offers():
            run, escalation = supervisor.get(parked), supervisor.escalation(parked)
            return "runs accept" in escalation.summary, Question.of(supervisor, run, escalation).has_work_to_accept

        assert offers() == (False, False)
        with pytest.raises(SupervisorError, match=r"conflict in answer\.txt"):
            supervisor.accept(parked)
        (repo.root / "go").touch()
        supervisor.resume(parked, "Keep both")
        assert offers() == (True, True)
        assert repo.git("show", f"{supervisor.accept(parked).commit}:answer.txt") == "both"
