"""What has been proved stays so: at a plan's end, while it rests, and through its revisions."""

import pytest

from supervisor.plans.children import paths_named
from tests.harness import work
from tests.plans.night import plan_goal, statuses, tasks

PROVED = tasks("a", check="sh tests/a.sh", acceptance={"tests/a.sh": "grep -q ok a.txt"})


@pytest.mark.parametrize(
    ("command", "folder", "path"),
    [
        ("pytest -q 'tests/test_a.py::test_b'", ".", "/tests/test_a.py"),
        ("cd api && pytest ./tests/", "apps", "/apps/api/tests"),
        ("go test ./sums/...", ".", "/sums"),
        ("python -m unittest tests.test_a", ".", "/tests/test_a.py"),
    ],
)
def test_the_paths_that_a_check_names(command, folder, path):
    assert path in paths_named(command, folder)


def test_a_check_whose_tests_a_later_task_has_moved_is_left_out(repo):
    repo.commit({".gitignore": "goal.yaml\n__pycache__\n", "app.py": "", "tests/keep": ""})
    test = "import app, unittest\nclass T(unittest.TestCase):\n def test_two(self): self.assertEqual(app.two, 2)"
    writes = {"command": f"echo two = 2 > app.py; echo '{test}' > tests/test_two.py"}
    moves = {"command": "mv tests/test_two.py .; echo DONE"}
    first = tasks("two", agent=writes, check="python3 -m unittest -v tests/test_two.py")
    plan_goal(repo, [*first, *tasks("move", agent=moves, after="two")])
    run = repo.json("start")
    assert run["tasks"][0]["evidence"]["proving_tests"] != ["check"]
    assert statuses(run) == {"two": "landed", "move": "landed"}


def test_a_resting_plan_whose_proof_is_broken_is_not_merged(repo):
    breaks = tasks("b", after="a", agent={"command": "echo no > a.txt; echo DONE"})
    plan_goal(repo, [*PROVED, *breaks, *tasks("hard")])
    assert "`sh tests/a.sh` fails on the plan's branch" in repo.run("start", exits=2).stdout
    assert "git merge" in repo.run("runs", "merge", "last", exits=1).stderr
    repo.run("runs", "drop", "last", "b")
    repo.run("runs", "merge", "last")


@pytest.mark.parametrize(("was", "exits"), [("ok", 1), ("broken", 0)])
def test_a_resting_plan_is_merged_only_if_its_check_is_no_worse(repo, was, exits):
    repo.commit({"old.txt": was})
    plan_goal(repo, [*tasks("hard"), *tasks("asks", agent={"command": "echo 'BLOCKED: which?'"})])
    work(repo)
    repo.run("runs", "accept", "last", "--task", "hard", exits=2)
    repo.run("runs", "merge", "last", exits=exits)


def test_a_revision_must_pass_the_plans_proofs_and_is_not_begun_twice(repo):
    agent = "if test -e a.txt; then echo no > a.txt; else echo ok > a.txt; fi; echo DONE"
    plan_goal(repo, PROVED, agent, breaker={"max_iterations": 1})
    plan = work(repo)
    revision = repo.json("runs", "revise", plan.id, "-m", "Tidy it", exits=2)
    for command in (["start"], ["runs", "revise", plan.id, "-m", "Again"]):
        assert f"runs resume {revision['id']}" in repo.run(*command, exits=1).stderr


def test_merging_a_revision_names_the_unverified_work_that_it_brings(repo):
    plan_goal(repo, tasks("a"), "echo more >> a.txt; echo DONE")
    plan = work(repo)
    for is_new in (True, False):
        revision = repo.json("runs", "revise", "last", "-m", "Say more")
        said = repo.run("runs", "merge", revision["id"]).stdout
        assert (f"From run {plan.id}: Not verified (unproved): a" in said) is is_new


def test_a_budget_that_runs_out_in_a_raced_task_stops_the_plan(repo):
    spends = {"command": """echo more >> a.txt; echo '{"tokensUsed": 5, "costUsd": 6}'"""}
    plan_goal(repo, tasks("a", check="false", race=[spends, spends]), breaker={"cost_budget": 10})
    assert repo.json("start", exits=2)["trigger"] == "cost-budget"
