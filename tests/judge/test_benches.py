"""On a branch, a pass counts only on a bench; results are remembered; and nobody is blamed for a flaky test."""

import subprocess

import pytest

from supervisor.judge.roles import builds_the_code
from tests.judge.till import FILES, FIX, UNITTEST, by_iteration
from tests.plans.night import plan_goal, statuses, tasks

GREEN = FILES | {"till.py": "def total(net):\n    return net * 2\n"}
WRITES = "echo $SUPERVISOR_TASK_ID >> $ROOT/launches; touch $SUPERVISOR_TASK_ID.txt; echo DONE"


def with_test(script):
    """One that passes if the shell script does."""
    test = f"class Odd(unittest.TestCase):\n    def test_odd(self):\n        assert not os.system({script!r})\n"
    return {"tests/test_odd.py": f"import os, unittest\n{test}"}


def test_work_that_needs_an_ignored_file_goes_back_with_its_name(repo):
    repo.commit({".gitignore": "goal.yaml\n*.gen\n"})
    agent = by_iteration(
        "echo 42 > real.gen; ln -sf real.gen answer.txt",
        "cat > $ROOT/told; cp --remove-destination real.gen answer.txt",
    )
    repo.on_branch(agent)
    run = repo.json("start")
    assert (run["verified"], run["iterations"], repo.git("show", f"{run['commit']}:answer.txt")) == (True, 2, "42")
    assert "real.gen" in "\n".join(repo.lines("told"))


def test_such_a_file_is_not_lost_with_the_worktree(repo):
    repo.commit({".gitignore": "goal.yaml\n*.gen\n"})
    repo.on_branch("echo 42 > real.gen; ln -sf real.gen answer.txt")
    run = repo.json("start", exits=2)
    assert "setup" in run["escalation"]["summary"]
    repo.run("runs", "cancel", run["id"])
    assert repo.lines(f"{run['workspace']}/real.gen") == ["42"]


def test_an_edit_of_what_the_setup_built_is_no_pass(repo):
    repo.commit({".gitignore": "goal.yaml\nnode_modules\n"})
    setup = "mkdir -p node_modules/a; echo 0 > node_modules/a/index.js"
    repo.on_branch("echo 42 > node_modules/a/index.js", setup=setup, check="grep -q 42 node_modules/a/index.js")
    assert not repo.json("start", exits=2)["verified"]


def test_the_setup_runs_again_only_when_a_manifest_changes(repo):
    repo.commit({".gitignore": "goal.yaml\ninstalled\n", "requirements.txt": "a\n"})
    agent = f"test $SUPERVISOR_TASK_ID = c && echo b >> requirements.txt; {WRITES}"
    setup, check = (
        "echo x >> $ROOT/setups; cp requirements.txt installed",
        "echo x >> $ROOT/checks; cmp requirements.txt installed",
    )
    plan_goal(repo, "".join(f"- [ ] Write\n  id: {name}\n" for name in "abcde"), agent, setup=setup, check=check)
    assert repo.json("start")["status"] == "succeeded"
    assert [len(repo.lines(name)) for name in ("launches", "checks", "setups")] == [5, 6, 4]


def test_a_flake_at_the_start_excuses_no_real_break(repo):
    repo.commit(GREEN | with_test("! mkdir $ROOT/once && ! test -e a.txt"))
    plan_goal(repo, tasks("a"), WRITES, check=UNITTEST)
    assert statuses(repo.json("start", exits=2)) == {"a": "parked"}


def test_a_flake_during_the_work_costs_no_iteration_and_is_named(repo):
    repo.commit(GREEN | with_test("! test -e a.txt || ! mkdir $ROOT/once"))
    plan_goal(repo, tasks("a"), WRITES, check=UNITTEST)
    assert (statuses(repo.json("start")), repo.lines("launches")) == ({"a": "landed"}, ["a"])
    assert "test_odd" in repo.run("runs", "show", "last").stdout.partition("Flaky")[2]


TIP = "echo 'TIP = 1' >> till.py; echo '    def test_tip(self): __import__(\"till\").TIP' >> tests/test_till.py"
IDLE = "echo '# TIP' >> till.py; echo '        assert \"TIP\"' >> tests/test_till.py"


@pytest.mark.parametrize(
    ("when", "change", "own", "grade"),
    [
        ("! grep -q TIP till.py || grep -q TIP tests/test_till.py", TIP, "", "tested"),
        ("grep -q TIP till.py || ! grep -q TIP tests/test_till.py", IDLE, "", "unproved"),
        ("false", "echo '# TIP' >> till.py", f"  check: {UNITTEST}\n", "unproved"),
    ],
    ids=["with the old tests", "on the old code", "before the work"],
)
def test_a_flake_neither_proves_nor_breaks(repo, when, change, own, grade):
    repo.commit(GREEN | with_test(f"{when} || ! mkdir $ROOT/once"))
    plan_goal(repo, f"- [ ] Add tips\n{own}", f"{change}; echo DONE", check=None if own else UNITTEST)
    [task] = repo.json("start")["tasks"]
    assert (task["evidence"]["grade"], task["evidence"]["broken_tests"]) == (grade, [])
    assert (repo.root / "once").exists()


def test_the_old_tests_on_unchanged_code_are_known_already(repo):
    repo.commit(GREEN)
    agent, check = "echo '# tidy' >> tests/test_till.py; echo DONE", f"echo x >> $ROOT/checks; {UNITTEST}"
    repo.on_branch(agent, check=check, until="agent")
    assert (repo.json("start")["status"], len(repo.lines("checks"))) == ("succeeded", 2)


def test_a_bench_gets_a_copied_file_again_once_the_user_has_mended_it(repo):
    repo.commit({".gitignore": "goal.yaml\n.env\n"})
    repo.write(".env", "PORT=0\n")
    repo.on_branch("touch work", check="test -e work && grep -q PORT=80 .env", branch={"copy": [".env"]})
    run = repo.json("start", exits=2)
    repo.write(".env", "PORT=80\n")
    assert repo.json("runs", "resume", run["id"])["status"] == "succeeded"


def test_a_pass_is_forgotten_once_a_copied_file_has_changed(repo):
    repo.commit({".gitignore": "goal.yaml\n.env\n"})
    repo.write(".env", "PORT=80\n")
    checks = [{"name": "port", "run": "grep -q PORT=80 .env"}, {"name": "go", "run": "test -e work -a -e $ROOT/go"}]
    repo.on_branch("touch work", check=checks, branch={"copy": [".env"]})
    run = repo.json("start", exits=2)
    repo.write(".env", "PORT=0\n")
    (repo.root / "go").touch()
    assert [check["passed"] for check in repo.json("runs", "resume", run["id"], exits=2)["checks"]] == [False, True]


def test_two_checks_that_want_one_port_cost_no_agent_call(repo):
    # The first to come holds the port until the other has failed for want of it.
    check = """
        test -e a.txt -o -e b.txt || exit 0
        mkdir $ROOT/port || { touch $ROOT/clashed; exit 1; }
        until test -e $ROOT/clashed; do sleep 0.02; done; rmdir $ROOT/port
    """
    plan_goal(repo, tasks("a", "b", after=[]), WRITES, check=check, parallel=2)
    assert (statuses(repo.json("start")), sorted(repo.lines("launches"))) == (dict.fromkeys("ab", "landed"), ["a", "b"])


@pytest.mark.parametrize("killed", [False, True])
def test_in_place_what_a_person_edits_while_the_old_tests_run_stays(repo, killed):
    repo.commit(FILES)
    edits = "echo mine > notes.txt; echo '# mine' >> till.py; echo '# mine' >> tests/test_till.py"
    pause = "echo now > $ROOT/paused; sleep 600" if killed else edits
    on_old_tests = "grep -q '[*] 2' till.py && ! grep -q reworded tests/test_till.py && ! test -e $ROOT/seen"
    check = f"if {on_old_tests}; then touch $ROOT/seen; {pause}; fi; {UNITTEST}"
    repo.goal(agent={"command": f"{FIX}; sed -i '1i # reworded' tests/test_till.py"}, check=check)
    if killed:
        repo.kill_at_pause("start")
        subprocess.run(["sh", "-c", edits], cwd=repo.workspace, check=True)
    repo.run(*(("runs", "resume", "last") if killed else ("start",)), exits=None)
    assert [repo.lines(f"workspace/{name}")[-1] for name in ("notes.txt", "till.py", "tests/test_till.py")] == [
        "mine",
        "# mine",
        "# mine",
    ]


@pytest.mark.parametrize(
    ("setup", "check", "builds"),
    [
        ("pip install .", "pytest", True),
        ("python3 -m venv .venv && .venv/bin/pip install -q pytest '.[dev]'", "pytest", True),
        ("pip install -q -e '.[dev]' && cd .", "pytest", None),
        ("pip install -r ./requirements.txt ../library ninja", "pytest", None),
        ("npm ci && npm run build", "npm test", True),
        ("npm ci", "npm test", None),
        ("cmake -B out && cmake --build out", "ctest --test-dir out", True),
        ("cc -o tests tests.c", "./tests", True),
        ("./configure && make -j 4", "./run_tests", True),
        ("./configure && make -j 4", "make check", False),
        ("make deps", "pytest", None),
        ("cargo build --release", "bats tests", True),
        ("cargo build --tests", "cargo test", False),
        ("cargo test --no-run", "cargo test", False),
        ("./mvnw -q package", "sh smoke.sh", True),
        ("mvn dependency:go-offline", "sh smoke.sh", None),
    ],
)
def test_which_setups_build_the_code(setup, check, builds):
    assert builds_the_code(setup, check) == builds


@pytest.mark.parametrize(
    ("script", "setups"),
    [
        ("cp answer.txt built", 2),
        ("cp parts/*.txt . && cat 3.txt > built; rm [0-9].txt", 2),
        ("git show :answer.txt > built || npm run build", 2),
        ("cp answer.txt built; false && cargo build", 1),
        ("cat parts/1.txt > built", 1),
        ("git status", 1),
        ("cat README.md version.py; false && pip install -e .", 1),
    ],
)
def test_a_setup_runs_again_on_the_bench_when_what_it_builds_from_has_changed(repo, script, setups):
    files = {"set_up.sh": f"pwd >> $ROOT/setups; {script}\n", "parts/1.txt": "1", "parts/2.txt": "2"}
    repo.commit({".gitignore": "goal.yaml\nbuilt\n", "empty": "", "README.md": "-", "version.py": "-"} | files)
    agent, check = "echo 42 | tee answer.txt parts/3.txt README.md version.py", "grep -q 42 built || ! echo cargo"
    repo.on_branch(agent, setup="sh set_up.sh", check=check, breaker={"max_iterations": 1})
    assert repo.json("start", exits=None)["verified"] == (setups == 2)
    assert sum("bench" in folder for folder in repo.lines("setups")) == setups


def test_new_tests_meet_a_build_of_the_old_code(repo):
    repo.commit(GREEN | {".gitignore": "goal.yaml\nbuilt.py\n"})
    test = "import built, unittest\nclass T(unittest.TestCase):\n    def test_new(self): assert built.NEW\n"
    agent = f"echo 'NEW = 1' >> till.py; printf '%s' '{test}' > tests/test_new.py; echo DONE"
    repo.on_branch(agent, setup="cp till.py built.py", check=UNITTEST)
    assert repo.json("start")["evidence"]["grade"] == "tested"


@pytest.mark.parametrize("keys", [{}, {"plan": tasks("a")}])
def test_source_that_an_ignore_rule_catches_is_asked_about_once_then_named_and_kept(repo, keys):
    repo.commit({".gitignore": "goal.yaml\nlib/\n", "src/main.js": ""})
    agent = "cat >> $ROOT/told; mkdir -p src/lib; echo csv > src/lib/csv.js; echo 42 | tee src/main.js answer.txt"
    repo.on_branch(f"{agent}; echo DONE", **keys)
    assert "Left out of the commit: src/lib/csv.js." in repo.run("start").stdout
    assert "Git ignores these new files" in "\n".join(repo.lines("told"))
    assert [file.read_text() for file in repo.home.glob("runs/*/left-out/**/src/lib/csv.js")] == ["csv\n"]


def test_a_link_into_the_agents_worktree_does_not_land(repo):
    repo.commit({".gitignore": "goal.yaml\n*.gen\n"})
    repo.on_branch("echo 42 > real.gen; ln -sf $PWD/real.gen answer.txt", breaker={"max_iterations": 1})
    assert "lead into a worktree" in repo.json("start", exits=2)["escalation"]["summary"]


def test_a_check_is_not_called_flaky_for_an_iteration_that_began_with_an_objection(repo):
    agent = "echo 42 > answer.txt; git init -q inner; git -C inner commit -q --allow-empty -m Inner"
    repo.on_branch(by_iteration(agent, "true", "rm -rf inner"), breaker={"max_iterations": 2})
    repo.run("start", exits=2)
    run = repo.json("runs", "resume", "last", "--max-iterations", "3")
    assert (run["evidence"]["grade"], run["notes"]) == ("proved", [])
