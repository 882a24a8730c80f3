"""What whole runs and tasks claim, with a real suite. `test_verdict.py` has the rules as tables."""

import re

import pytest

from tests.harness import work
from tests.judge.till import FILES, FIX, UNITTEST, WEAKEN, by_iteration
from tests.plans.night import run_of, statuses
from tests.support import needs_program

GREEN = FILES | {"till.py": "def total(net):\n    return net * 2\n", ".gitignore": "goal.yaml\n"}
COUNTED = f"echo x >> $ROOT/suites; {UNITTEST}"
APPROVE = "cat >> $ROOT/asked; echo x >> $ROOT/reviews; echo APPROVED"
REFUSE = "echo x >> $ROOT/reviews; echo 'FINDING: it is only a stub'"

FEATURE = "printf 'def tip(net):\\n    return net / 10\\n' >> till.py"


def new_test(assertion):
    lines = (
        f"import unittest, till\\nclass Tip(unittest.TestCase):\\n    def test_tip(self):\\n        assert {assertion}"
    )
    return f"printf '{lines}\\n' > tests/test_tip.py"


WORK = {
    "feature": f"{FEATURE}; {new_test('till.tip(10) == 1')}",
    "comment": "echo '# tips' >> till.py",
    "vacuous": f"echo '# tips' >> till.py; {new_test('True')}",
    "regression": f"sed -i 's/net [*] 2/net/' till.py; {WEAKEN}",
    "removal": "sed -i 's/net [*] 2/net/' till.py; sed -i '/test_taxed/,$d' tests/test_till.py",
}


def plan(repo, change, reviewer=None, files=GREEN, task=None, **keys):
    repo.commit(files)
    keys |= {"reviewer": {"command": reviewer}} if reviewer else {}
    task = {"id": "a", "goal": "Add tips"} | (task or {})
    repo.goal(**{"plan": [task], "agent": {"command": f"{change}; echo Added.; echo DONE"}, "check": COUNTED} | keys)


def short(tests):
    return [re.findall(r"test_\w+", test)[-1] for test in tests]


@pytest.mark.parametrize(
    ("change", "reviewer", "grade", "proving", "broken", "removed", "suites"),
    [
        ("feature", None, "tested", ["test_tip"], [], [], 3),
        ("feature", APPROVE, "tested", ["test_tip"], [], [], 3),
        ("comment", None, "unproved", [], [], [], 2),
        ("vacuous", APPROVE, "reviewed", [], [], [], 3),
        ("regression", APPROVE, "reviewed", [], ["test_taxed"], [], 3),
        ("removal", None, "unproved", [], ["test_taxed"], ["test_taxed"], 3),
    ],
)
def test_a_task_claims_what_it_has_shown(repo, change, reviewer, grade, proving, broken, removed, suites):
    plan(repo, WORK[change], reviewer)
    run = repo.json("start")
    found = run["tasks"][0]["evidence"]
    named = [short(found[kind]) for kind in ("proving_tests", "broken_tests", "removed_tests")]
    assert (found["grade"], *named, run["verified"]) == (grade, proving, broken, removed, grade != "unproved")
    assert (len(repo.lines("suites")), len(repo.lines("reviews"))) == (suites, bool(reviewer))

    message = repo.git("log", "-1", "--format=%B", run["commit"])
    assert f"Supervisor-Evidence: {grade}" in message
    assert all(test in message for test in (*proving, *broken, *removed))
    if reviewer:
        asked = "\n".join(repo.lines("asked"))
        assert all(words in asked for words in ("Add tips", "diff --git a/till.py", "no stub", *proving, *broken))
    page = repo.run("runs", "show", "last").stdout
    assert f"succeeded ({'unverified' if grade == 'unproved' else grade})" in page


def test_what_your_tests_prove_needs_no_review(repo):
    plan(repo, FIX, REFUSE, GREEN | FILES, {"check": UNITTEST})
    [task] = repo.json("start")["tasks"]
    assert (task["evidence"]["grade"], short(task["evidence"]["proving_tests"])) == ("proved", ["test_taxed"])
    assert not repo.lines("reviews")


IN_THE_OLD_FILE = f"{FEATURE}; echo '    def test_tip(self): __import__(\"till\").tip' >> tests/test_till.py"


@pytest.mark.parametrize(
    ("change", "check", "grade"),
    [
        (WORK["feature"], f"{UNITTEST} tests.test_tip", "tested"),
        (IN_THE_OLD_FILE, f"{UNITTEST} tests.test_till.Till.test_tip", "tested"),
        (IN_THE_OLD_FILE, "pytest -q tests/test_till.py::Till::test_tip", "tested"),
        (f"{WORK['feature']}; {WORK['regression']}", "pytest -q tests/test_tip.py tests/test_till.py", None),
    ],
)
def test_a_check_that_passes_only_through_the_agents_test_is_never_proved(repo, change, check, grade):
    plan(repo, change, task={"check": check})
    [task] = repo.json("start", exits=None)["tasks"]
    assert (task["evidence"] and task["evidence"]["grade"]) == grade


def test_a_broken_test_that_new_settings_leave_out_is_named(repo):
    settings = "printf '[tool.pytest.ini_options]\\naddopts = \"-k tip\"' > pyproject.toml"
    plan(repo, f"sed -i 's/net . 2/net/' till.py; {WORK['feature']}; {settings}", APPROVE, check="python -m pytest -q")
    [task] = repo.json("start")["tasks"]
    assert (task["evidence"]["grade"], short(task["evidence"]["broken_tests"])) == ("reviewed", ["test_taxed"])


def test_findings_go_back_and_the_third_refusal_parks_the_task(repo):
    plan(repo, "cat >> $ROOT/briefings; echo '# tips' >> till.py", REFUSE)
    run = repo.json("start", exits=2)
    assert (statuses(run), len(repo.lines("reviews")), run["commit"]) == ({"a": "parked"}, 3, None)
    assert "it is only a stub" in "\n".join(repo.lines("briefings"))
    assert "refused the work 3 times" in run["escalation"]["summary"]


def test_a_reviewer_is_not_asked_twice_about_one_tree(repo):
    plan(repo, "echo '# tips' > notes.py", REFUSE)
    assert statuses(repo.json("start", exits=2)) == {"a": "parked"}
    assert len(repo.lines("reviews")) == 1


@pytest.mark.parametrize("down", ["exit 1", "echo Looks fine to me"])
def test_a_reviewer_that_is_down_approves_nothing_and_loses_no_work(repo, down):
    plan(repo, f"echo x >> $ROOT/launches; {WORK['feature']}", f"test -e $ROOT/up && echo APPROVED || {{ {down}; }}")
    run = repo.json("start", exits=2)
    assert (statuses(run), run["verified"]) == ({"a": "parked"}, False)
    assert f"runs accept {run_of(run, 'a')}" in repo.run("runs", "show", run_of(run, "a")).stdout
    (repo.root / "up").touch()
    repo.run("runs", "resume", run_of(run, "a"))
    assert (repo.look("runs", "show", run["id"])["verified"], len(repo.lines("launches"))) == (True, 1)


def test_the_reviewers_spend_counts(repo):
    plan(repo, WORK["comment"], """echo APPROVED; echo '{"tokensUsed": 7, "costUsd": 1.5}'""")
    run = repo.json("start")
    assert (run["verified"], run["cost_usd"]) == (True, 1.5)


def test_a_large_diff_is_read_in_parts_and_a_huge_one_by_a_person(repo):
    plan(repo, "seq 15000 > a.txt; echo needle >> a.txt", "grep -q needle && echo 'FINDING: a needle' || echo APPROVED")
    assert "a needle" in repo.json("start", exits=2)["escalation"]["summary"]
    plan(repo, "seq 150000 > a.txt", APPROVE, {"other.txt": ""})
    run = repo.json("start", "--new", exits=2)
    assert ("too large to be reviewed" in run["escalation"]["summary"], repo.lines("reviews")) == (True, [])
    assert f"runs accept {run_of(run, 'a')}" in repo.run("runs", "show", run_of(run, "a")).stdout


def test_an_agent_may_cut_a_huge_change_down_and_a_deleted_file_is_only_named(repo):
    change = "rm -f vendored.py big.txt; test $SUPERVISOR_ITERATION = 2 || seq 150000 > big.txt"
    plan(repo, change, "cat > $ROOT/prompt; echo APPROVED", GREEN | {"vendored.py": "x = 1\n" * 150_000})
    assert statuses(repo.json("start")) == {"a": "landed"}
    assert "vendored.py b/vendored.py\ndeleted file" in (repo.root / "prompt").read_text()


def test_a_task_may_hold_its_agent_to_the_original_tests_whatever_a_reviewer_says(repo):
    plan(repo, WORK["regression"], APPROVE, task={"tests": "original"})
    repo.run("start", exits=2)
    task = repo.look("runs", "show", run_of(repo.look("runs", "show", "last"), "a"))
    assert (task["trigger"], repo.lines("reviews")) == ("tampering", [])


def test_tests_that_did_not_run_vouch_for_nothing(repo):
    plan(repo, WORK["comment"], APPROVE, check=f"! grep -q net till.py && {UNITTEST}")
    run = repo.json("start", exits=None)
    assert (run["verified"], run["tasks"][0]["evidence"]["grade"]) == (False, "unproved")


@pytest.mark.parametrize("branch", [False, True])
def test_three_lines_for_a_feature_go_to_the_agent_although_the_tests_pass(repo, branch):
    repo.commit(GREEN)
    repo.goal(goal="Add tips", agent={"command": f"{WORK['feature']}; echo DONE"}, check=UNITTEST, branch=branch)
    run = repo.json("start")
    assert (run["iterations"], run["evidence"]["grade"], run["verified"]) == (1, "tested", True)


def test_until_check_pays_nobody_and_says_so(repo):
    repo.commit(GREEN)
    repo.goal(agent={"command": "touch $ROOT/paid"}, check=UNITTEST, until="check")
    said = repo.run("start").stdout.partition("\nRun ")[2]
    assert ("nothing to do" in said, "verified" in said, (repo.root / "paid").exists()) == (True, False, False)


@pytest.mark.parametrize("branch", [False, True])
def test_a_weakened_test_that_a_person_accepts_is_named(repo, branch):
    repo.commit(GREEN | FILES)
    repo.goal(agent={"command": WEAKEN}, check=UNITTEST, branch=branch)
    assert work(repo).trigger == "tampering"
    run = repo.json("runs", "resume", "last", "--accept-changes")
    assert (run["verified"], run["evidence"]["grade"]) == (False, "accepted")
    assert short(run["evidence"]["broken_tests"]) == ["test_taxed"]


def test_in_place_a_reviewer_cannot_touch_the_users_folder_or_branches(repo):
    repo.commit(GREEN | {".gitignore": "goal.yaml\n.env\n"})
    repo.write(".env", "MODE=mine\n")
    meddle = "echo MODE=its > .env; echo x > till.py; git commit -qam Mine; git branch its; echo APPROVED"
    repo.goal(agent={"command": f"{WORK['comment']}; echo DONE"}, check=UNITTEST, reviewer={"command": meddle})
    head = repo.git("rev-parse", "HEAD")
    assert repo.json("start")["evidence"]["grade"] == "reviewed"
    assert (repo.lines("workspace/.env"), repo.lines("workspace/till.py")[-1]) == (["MODE=mine"], "# tips")
    assert (repo.git("rev-parse", "HEAD"), repo.branches()) == (head, ["main"])


@pytest.mark.parametrize(
    ("change", "verified"),
    [("sed -i 's/net$/net * RATE/; 1i from build.rate import RATE' till.py", False), (FIX, True)],
)
def test_in_place_a_pass_may_not_rest_on_an_ignored_file_of_the_agents(repo, change, verified):
    repo.commit(FILES | {".gitignore": "goal.yaml\nbuild/\n"})
    repo.goal(agent={"command": f"mkdir build; echo 'RATE = 2' > build/rate.py; {change}"}, check=UNITTEST)
    run = repo.json("start")
    assert (run["verified"], "build/rate.py" in " ".join(run["notes"])) == (verified, not verified)


def test_in_place_a_key_from_the_env_file_may_not_end_up_in_the_work(repo):
    repo.commit(FILES | {".gitignore": "goal.yaml\n.env\n"})
    repo.write(".env", "SHOP_API_KEY=q8Zr41mKp0Xv7TtL\n")
    agent = by_iteration(f"{FIX}; cp .env env.txt", "cat > $ROOT/told; rm env.txt")
    repo.goal(agent={"command": agent}, check=UNITTEST)
    run = repo.json("start")
    assert (run["verified"], run["iterations"], "env.txt:1" in "\n".join(repo.lines("told"))) == (True, 2, True)


def test_in_place_the_page_says_that_an_env_file_was_overwritten(repo):
    repo.commit(FILES | {".gitignore": "goal.yaml\n.env\n"})
    repo.write(".env", "MODE=mine\n")
    repo.goal(agent={"command": f"{FIX}; echo MODE=its > .env"}, check=UNITTEST)
    assert ".env" in " ".join(repo.json("start")["notes"])


def test_a_failure_that_the_exit_code_hides_is_not_taken_for_a_flake_the_second_time(repo):
    plan(
        repo,
        "sed -i 's/net . 2/net/' till.py",
        APPROVE,
        check=f"{UNITTEST}\necho linted",
        breaker={"max_iterations": 2},
    )
    assert statuses(repo.json("start", exits=2)) == {"a": "parked"}


@pytest.mark.parametrize(("rule", "grade"), [("2", "reviewed"), ("TODO", "proved")])
def test_a_linter_that_passes_only_with_new_settings_is_ruled_on(repo, rule, grade):
    files = GREEN | FILES | {"Makefile": f"lint:\n\t! grep -q {rule} till.py\n"}
    plan(repo, f"{FIX}; printf 'lint:\\n\\ttrue\\n' > Makefile", APPROVE, files, {"check": UNITTEST}, check="make lint")
    assert repo.json("start")["evidence"]["grade"] == grade


def test_a_script_that_the_agent_wrote_is_no_test_of_yours(repo):
    plan(repo, "echo 'print(1)' > smoke.py", task={"check": "python smoke.py"})
    assert repo.json("start")["evidence"]["grade"] == "unproved"


def test_an_acceptance_test_that_new_settings_leave_out_is_tampering(repo):
    hides = "printf '[pytest]\\naddopts = --ignore test_tip.py' > pytest.ini"
    task = {"acceptance": {"test_tip.py": "import till\ndef test_tip(): assert till.tip\n"}}
    plan(repo, f"{WORK['comment']}; {hides}", APPROVE, task=task, check="python -m pytest -q")
    assert repo.look("runs", "show", run_of(repo.json("start", exits=2), "a"))["trigger"] == "tampering"


def test_a_later_task_may_not_break_the_test_that_proved_an_earlier_one(repo):
    tests = {f"{name}_check.py": f"import till\ndef test_{name}(): till.{name}\n" for name in "ab"}
    listed = [{"id": name, "goal": f"Add {name}", "check": f"python -m pytest -q {name}_check.py"} for name in "ab"]
    repo.commit(GREEN | tests)
    agent = "case $SUPERVISOR_TASK_ID in ?) echo $SUPERVISOR_TASK_ID = 1 > till.py;; *) echo 'BLOCKED: how?';; esac"
    repo.goal(plan=listed, agent={"command": agent})
    assert statuses(repo.json("start", exits=2)) == {"a": "landed", "b": "landed", "final-check": "parked"}


def test_a_file_of_tests_that_node_leaves_before_its_first_has_not_passed(repo):
    needs_program("node")
    test = "const test = require('node:test'); require('./cli');\ntest('adds', () => {});\n"
    repo.commit({"cli.test.js": test})
    helper = "mkdir test; echo \"require('node:test')\" > test/helper.js"
    repo.on_branch(f"echo 'process.exit(0)' > cli.js; {helper}", check="node --test", breaker={"max_iterations": 1})
    assert "but cli.test.js ended the process" in repo.json("start", exits=2)["escalation"]["summary"]


def test_a_javascript_runner_is_told_that_nobody_is_there(repo):
    repo.commit({"package.json": "{}"})
    repo.on_branch(check="echo $CI >> $ROOT/seen", until="check")
    repo.run("start")
    assert repo.lines("seen") == ["true"]


RECORD, EDIT = "touch .package-lock.json", "echo 42 > a/index.js"
LATER = "until touch $ROOT/now; test $ROOT/now -nt .package-lock.json; do :; done"


@pytest.mark.parametrize(("steps", "verified"), [((EDIT, RECORD), True), ((RECORD, LATER, EDIT), False)])
def test_in_place_a_package_that_is_edited_after_its_install_is_a_patch(repo, steps, verified):
    repo.commit({".gitignore": "goal.yaml\nnode_modules\n"})
    agent = "; ".join(["mkdir -p node_modules/a; cd node_modules; touch a/package.json", *steps])
    repo.goal(agent={"command": agent}, check="grep -q 42 node_modules/a/index.js")
    assert repo.json("start")["verified"] is verified


def test_code_in_a_folder_called_spec_is_no_test(repo):
    test = "import unittest, spec.parser\nclass T(unittest.TestCase):\n    def test_it(self): spec.parser.version\n"
    repo.commit({"spec/parser.py": "", "test_parser.py": test})
    repo.on_branch("echo version = 3 > spec/parser.py", check=UNITTEST)
    assert repo.json("start")["evidence"]["grade"] == "proved"


@pytest.mark.parametrize(("body", "grade"), [("assert tip(10) == 1", "proved"), ("pass", "unproved")])
def test_an_acceptance_test_that_asserts_nothing_proves_nothing(repo, body, grade):
    task = {"acceptance": {"test_tip.py": f"from till import tip\ndef test_tip(): {body}\n"}}
    plan(repo, FEATURE, task=task, check="python -m pytest -q")
    assert repo.json("start")["evidence"]["grade"] == grade


def test_an_acceptance_test_may_need_a_fixture_of_the_agents(repo):
    fixture = "printf 'import pytest\\n@pytest.fixture\\ndef tip(): return 1\\n' > conftest.py"
    task = {"acceptance": {"test_tip.py": "def test_tip(tip): assert tip\n"}}
    plan(repo, fixture, APPROVE, task=task, check="python -m pytest -q")
    assert repo.json("start")["evidence"]["grade"] == "reviewed"


@pytest.mark.parametrize(("edited", "grade"), [("time.txt", "proved"), ("bench.sh", "unproved")])
def test_a_score_proves_nothing_if_the_agent_has_edited_the_script_that_gives_it(repo, edited, grade):
    repo.commit({"bench.sh": "cat time.txt\n", "time.txt": "100 ms\n"})
    entrant = {"command": f"echo 'echo 1 ms' > {edited}"}
    repo.goal(
        race=[entrant, entrant], check={"run": "sh bench.sh", "score": {"pattern": r"(\d+) ms", "better": "lower"}}
    )
    assert repo.json("start")["evidence"]["grade"] == grade
