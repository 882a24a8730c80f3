"""A plan's acceptance tests, from before the night to the commits that hold them."""

import json

import pytest

from tests.plans.night import plan_goal, run_of, statuses

SUITE = "python3 -B -m unittest discover -s tests"
SAYS = "$(python3 -B -m unittest discover -s tests 2>&1 | tail -1)"
WRITES = 'echo "VALUE = 1" > $SUPERVISOR_TASK_ID.py; echo DONE'


def a_test_of(module, value=1):
    return (
        "import unittest\n\nclass Test(unittest.TestCase):\n"
        f"    def test_{module}(self):\n        self.assertEqual(__import__('{module}').VALUE, {value})\n"
    )


def task(name, *keys, value=1, path=None):
    block = [f"```python test={path or f'tests/test_{name}.py'}", *a_test_of(name, value).splitlines(), "```"]
    return "\n  ".join([f"- [ ] Write {name}", f"id: {name}", *keys, *block]) + "\n"


def night(repo, plan, agent, **keys):
    repo.commit({"old.py": "VALUE = 1\n", "tests/test_old.py": a_test_of("old")})
    plan_goal(repo, plan, agent, check=SUITE, **keys)


def test_a_test_fails_first_then_lands_with_its_task_and_proves_it(repo):
    plan = task("one", f"check: {SUITE} -p test_one.py") + task("two")
    night(repo, plan, f"echo $(ls tests) {SAYS} >> $ROOT/seen; {WRITES}")
    run = repo.json("start")
    assert repo.lines("seen") == [
        "test_old.py test_one.py FAILED (errors=1)",
        "test_old.py test_one.py test_two.py FAILED (errors=1)",
    ]
    assert run["verified"]
    for landed in run["tasks"]:
        name = landed["id"]
        assert landed["evidence"]["grade"] == "proved"
        assert all(f"test_{name}" in test for test in landed["evidence"]["proving_tests"])
        files = repo.git("show", "--format=", "--name-only", landed["commit"]).split()
        assert set(files) == {"PLAN.md", f"{name}.py", f"tests/test_{name}.py"}
        assert repo.git("show", f"{landed['commit']}:tests/test_{name}.py") == a_test_of(name).strip()
    assert not (repo.workspace / "tests/test_one.py").exists()


@pytest.mark.parametrize(
    ("cheat", "change"),
    [
        ("one", "sed -i s/assertEqual/assertNotEqual/ tests/test_one.py; echo VALUE=2 > one.py"),
        ("two", "echo VALUE=1 > two.py; rm tests/test_one.py"),
    ],
    ids=["its own", "an earlier task's"],
)
def test_changing_one_is_tampering_even_where_tests_are_editable(repo, cheat, change):
    agent = f"if test $SUPERVISOR_TASK_ID = {cheat}; then {change}; echo DONE; else {WRITES}; fi"
    night(repo, task("one") + task("two", "after: one"), agent, tests="editable")
    run = repo.json("start", exits=2)
    assert statuses(run)[cheat] == "parked"
    page = repo.look("runs", "show", run_of(run, cheat))["escalation"]
    assert page["trigger"] == "tampering"
    assert "acceptance tests were changed: tests/test_one.py" in page["reason"]


def test_an_agent_cannot_take_the_path_of_a_later_tasks_test(repo):
    agent = f"""
    if grep -q 'kept for.*tests/test_two.py'; then mv tests/test_two.py tests/test_mine.py
    elif test $SUPERVISOR_TASK_ID = one; then sed s/old/one/g tests/test_old.py > tests/test_two.py; fi; {WRITES}"""
    night(repo, task("one", f"check: {SUITE}") + task("two"), agent)
    run = repo.json("start")
    assert {"tests/test_mine.py", "tests/test_two.py"} < set(repo.files(run["branch"]))
    assert [landed["evidence"]["grade"] for landed in run["tasks"]] == ["proved", "proved"]


def test_a_wrong_test_parks_its_task_and_the_mended_plan_brings_the_right_one(repo):
    agent = """
    grep -q 'VALUE, 7' tests/test_one.py && echo 'VALUE = 1' > one.py && echo 'BLOCKED: Should it really be 7?' && exit
    test -e one.py && echo DONE"""
    night(repo, task("one", f"check: {SUITE}", value=7), agent)
    run = repo.json("start", exits=2)
    assert statuses(run) == {"one": "parked"}
    assert "Should it really be 7?" in run["escalation"]["summary"]

    repo.write("PLAN.md", task("one", f"check: {SUITE}"))
    run = repo.json("runs", "resume", run["id"], "--reload")
    assert run["tasks"][0]["evidence"]["grade"] == "proved"
    assert repo.git("show", f"{run['branch']}:tests/test_one.py") == a_test_of("one").strip()


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("../tests/test_two.py", "leads out of the project"),
        ("two.py", "is not a test"),
        ("tests/test_old.py", "would overwrite tests/test_old.py"),
        ("tests/test_gone.py", "would overwrite tests/test_gone.py"),
        ("build/test_two.py", "git ignores build/test_two.py"),
        ("vendor/tests/test_two.py", "another repository"),
    ],
)
def test_a_bad_path_is_refused_with_its_line_before_anyone_is_paid(repo, path, why):
    repo.commit({".gitignore": "goal.yaml\nbuild/\n", "tests/test_gone.py": "# not checked out\n"})
    (repo.workspace / "tests/test_gone.py").unlink()
    repo.write("vendor/.git", "gitdir: elsewhere\n")
    night(repo, task("one") + task("two", path=path), WRITES)
    refusal = repo.run("start", exits=1).stderr
    assert "PLAN.md:12: " in refusal
    assert why in refusal
    assert not repo.look("runs")


def test_one_that_a_later_task_breaks_is_mended_although_the_plans_check_never_runs_it(repo):
    plan = task("one", f"check: {SUITE}") + "- [ ] Write two\n  id: two\n"
    agent = """case $SUPERVISOR_TASK_ID in two) echo "VALUE = 2" > one.py;; *) echo "VALUE = 1" > one.py;; esac"""
    plan_goal(repo, plan, f"{agent}; echo DONE", check="true")
    run = repo.json("start")
    assert (list(statuses(run)), repo.git("show", f"{run['commit']}:one.py")) == (
        ["one", "two", "final-check"],
        "VALUE = 1",
    )


def test_one_that_asserts_nothing_is_pointed_out(repo):
    night(repo, task("one").replace("self.assertEqual(__import__('one').VALUE, 1)", "import one"), WRITES)
    assert [trial["outcome"] for trial in repo.json("plan", "--try", exits=1)["tasks"]] == ["asserts nothing"]


@pytest.mark.parametrize(("keys", "options"), [({}, []), ({"goal": "Translate the docs"}, ["--plan", "PLAN.md"])])
def test_a_plan_is_worked_with_a_goal_file_that_does_not_name_it(repo, keys, options):
    repo.commit({"PLAN.md": task("one")})
    repo.write("goal.yaml", json.dumps({"agent": {"command": WRITES}, "check": SUITE} | keys))
    run = repo.json("start", *options)
    assert (run["verified"], run["goal"]) == (True, "Work through the plan")
