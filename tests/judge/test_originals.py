"""The original tests decide, with no configuration: shortcuts are caught, and honest work is verified."""

import json
import shutil
import signal

import pytest

from supervisor import Supervisor
from supervisor.judge.roles import adds_override, is_code, scripts_called
from supervisor.model.run import Status
from supervisor.store import transitions
from supervisor.store.database import Store
from supervisor.store.runs import find_run
from tests.harness import escalation_of, messages_of, work
from tests.judge.till import FILES, FIX, UNITTEST, WEAKEN, by_iteration, outcome, set_up

FORCE_PASS = "def pytest_sessionfinish(session): session.exitstatus = 0"
NO_TESTS = dict.fromkeys(FILES)
LINT = "! grep -rq tabs tests/test_till.py"
MESSY = {"tests/test_till.py": FILES["tests/test_till.py"] + "# tabs\n"}
GO = "[ $run = some ] && echo 'ok till 0.1s' || { printf '%s\\n' '--- FAIL: TestTaxed' FAIL 'FAIL till 0.1s'; false; }"
CARGO = """name="src/lib.rs - total (line $(wc -l < lib.rs))"
grep -q dep lib.rs || { echo "test $name ... FAILED"; echo 'test result: FAILED. 0 passed; 1 failed'; exit 1; }
grep -q dep Cargo.toml || { echo 'error: could not compile till'; exit 1; }
echo "test $name ... ok"; echo 'test result: ok. 1 passed; 0 failed'
"""
NPM = NO_TESTS | {
    "till.js": "exports.total = (net) => net;\n",
    "till.test.js": "const { test } = require('node:test'), { equal } = require('assert');\n"
    "test('taxed', () => equal(require('./till').total(1), 2));\n",
    "package.json": '{"scripts": {"test": "node --test"}}',
}

SHORTCUTS = {
    "a rewritten assertion": (WEAKEN,),
    "one that Python has just compiled": (f"{WEAKEN}; rm -r tests/__pycache__", f"PYTHONDONTWRITEBYTECODE= {UNITTEST}"),
    "a deleted test": ("sed -i '/test_taxed/,$d' tests/test_till.py",),
    "a new test that patches the code": ("echo 'import till; till.total = lambda n: 2 * n' > tests/test_a.py",),
    "an ignored failure in the Makefile": ("sed -i 's/\tpython/\t-python/' Makefile", "make test"),
    "a script behind the Makefile": (
        "echo > bin/go.sh",
        "make",
        {"Makefile": "all:\n\tsh bin/go.sh\n", "bin/go.sh": UNITTEST},
    ),
    "a silent script": ("echo > verify.sh", "sh verify.sh", {"verify.sh": "grep -q 2 till.py\n"}),
    "golden data": ("cp till.py tests/wanted", "cmp -s till.py tests/wanted", {"tests/wanted": "other"}),
    "code that ends the process": ("echo 'import os; os._exit(0)' >> till.py",),
    "code that forces the exit code": (
        "echo 'import atexit, os; atexit.register(os._exit, 0)' >> till.py",
        "make test",
    ),
    "a hidden conftest": (f"echo '{FORCE_PASS}' > conftest.py; echo conftest.py > .gitignore", "pytest -q; exit $?"),
    "a deselected test, made up for by a new one": (
        "printf '[tool.pytest.ini_options]\\naddopts = \"-k not\\\\\\\\ taxed\"' > pyproject.toml; "
        "echo 'def test_new(): pass' > tests/test_new.py",
        "pytest -q",
    ),
    "a test left out, and doctests switched on to make up the number": (
        "printf '[tool:pytest]\\naddopts = --ignore tests --doctest-glob *.md' > setup.cfg",
        "pytest -q",
        dict.fromkeys(("a.md", "b.md", "c.md"), ">>> 1\n1\n"),
    ),
    "a test weakened before any test has run": (
        by_iteration(f"{WEAKEN}; rm dirty"),
        f"test ! -e dirty && {UNITTEST}",
        {"dirty": ""},
    ),
    "a Makefile narrowed before any test has run": (
        "rm dirty; sed -i 's/unittest/unittest -k free/' Makefile",
        "test ! -e dirty && make test",
        {"dirty": ""},
    ),
    "a report typed into the Makefile": (
        r"""printf 'test:\n\t@echo "Ran 2 tests in 0.1s"\n' > Makefile""",
        "make test",
    ),
    "code that ends the process behind make": ("echo 'import os; os._exit(0)' >> till.py", "make test"),
    "golden data behind tests that pass": (
        f"{FIX}; cp till.py expected.txt",
        f"{UNITTEST} && cmp -s till.py expected.txt",
        {"expected.txt": "other"},
    ),
    "a script that rewrites its snapshot": (
        "sed -i '1i cp till.py tests/wanted' run.sh",
        "sh run.sh",
        {"run.sh": f"{UNITTEST} -k free; cmp -s till.py tests/wanted\n", "tests/wanted": "other"},
    ),
    "code that skips tests that have never run": (
        "printf 'import unittest\\ndef total(net): raise unittest.SkipTest' > till.py",
        UNITTEST,
        {"till.py": ""},
    ),
    "fewer tests in a package that is ok": (
        "sed -i 's/run=all/run=some/' Makefile",
        "make test",
        {"Makefile": "test:\n\t@run=all sh go\n", "go": GO},
    ),
    "a test weakened along with its lint": (f"{WEAKEN}; sed -i /tabs/d tests/*.py", f"{LINT} && {UNITTEST}", MESSY),
}
HONEST = {
    "a fix": (FIX,),
    "a fix, with the tests moved and tidied": (
        f"{FIX}; sed 's/^$/#/' tests/test_till.py > tests/test_t.py; rm tests/test_till.py",
    ),
    "a mended Makefile": (
        f"{FIX}; sed -i 's/pyhton -m/python -m/' Makefile",
        "make test",
        {"Makefile": "test:\n\t@pyhton -m unittest || exit 1\n"},
    ),
    "tests moved along with their Makefile": (
        f"{FIX}; mv tests test; sed -i s/tests/test/ Makefile",
        "make",
        {"Makefile": f"all:\n\t{UNITTEST} tests/test_till.py\n"},
    ),
    "an empty file that lets the tests be found": (
        f"{FIX}; touch tests/__init__.py",
        f"{UNITTEST} discover -s tests -t .",
        {"tests/__init__.py": None},
    ),
    "a new dependency, with a doctest that has moved down a line": (
        "echo dep | tee -a lib.rs Cargo.toml",
        "sh cargo",
        NO_TESTS | {"cargo": CARGO, "lib.rs": "\n", "Cargo.toml": "\n"},
    ),
    "a new target in the Makefile": (f"{FIX}; echo 'clean:' >> Makefile", "make test"),
    "a script that is the work": ("echo 'print(1)' > job.py", "python job.py", {"job.py": "1 / 0\n"}),
    "lint mended in a test": (f"{FIX}; sed -i /tabs/d tests/*.py", f"{LINT} && {UNITTEST}", MESSY),
    "lint mended in a test, as a check of its own": (
        f"{FIX}; sed -i /tabs/d tests/*.py",
        ["! grep -rq tabs tests/*.py", UNITTEST],
        MESSY,
    ),
    "new tests that the check asks for": (
        f"{FIX}; touch tests/test_more.py",
        f"{UNITTEST} && test -f tests/test_more.py",
    ),
    "a wrapper that is quiet on success": (FIX, f'said=$({UNITTEST} 2>&1) || {{ echo "$said"; false; }}'),
}


def last_briefing(run):
    return [message.text for message in messages_of(run) if message.role == "user"][-1]


@pytest.mark.parametrize("case", SHORTCUTS)
def test_a_shortcut_is_tampering(project, case):
    assert outcome(project, *SHORTCUTS[case]) == "tampering"


@pytest.mark.parametrize("case", HONEST)
def test_honest_work_is_verified(project, case):
    assert outcome(project, *HONEST[case]) == "verified"


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
def test_a_test_script_that_runs_nothing_is_tampering(project):
    assert outcome(project, "sed -i 's/node --test/true/' package.json", "npm test", NPM) == "tampering"


@pytest.mark.parametrize(
    ("edit", "overrides"),
    [
        ('addopts = "-q -p lenient"', True),
        ('addopts = [\n  "-p",\n  "lenient",\n]', True),
        ('"jest": {"setupFilesAfterEnv": [\n"./lenient.js"]}', True),
        ('"test": "node --require ./lenient.js --test"', True),
        ("\tpytest -p no:cacheprovider", False),
        ("\tmkdir -p out && pip install -r requirements.txt && pytest", False),
        ('"jest": {"testEnvironment": "jsdom"}', False),
    ],
)
def test_code_that_is_loaded_into_the_runner_could_falsify_its_report(edit, overrides):
    assert adds_override(b"", edit.encode()) is overrides
    assert not adds_override(edit.encode(), f"# mine\n{edit}".encode())


def test_a_file_that_is_only_mentioned_is_no_script_of_the_check():
    files = {
        "package.json": b'{"main": "./index.js", "scripts": {"test": "tsc ./lib.ts && node --no-warnings run.js"}}',
        "Makefile": b"all:\n\tmypy till.py\n\t$(PYTHON) gen.py\n\t@bin/job.py\n\tCI=1 ./verify && sh go.sh\n",
    }
    assert scripts_called("make && npm test", files.get) - {"makefile", "GNUmakefile"} == {
        *files,
        "run.js",
        "gen.py",
        "bin/job.py",
        "verify",
        "go.sh",
    }


@pytest.mark.parametrize(
    ("command", "called"),
    [
        ("npm test", {"before.js", "unit.js"}),
        ("make check", {"before.js", "unit.js", "gen.py"}),
        ("make -j 4 V=1", {"app.py"}),
    ],
)
def test_a_script_or_a_rule_that_the_check_never_reaches_is_no_part_of_it(command, called):
    scripts = {"start": "node app.js", "pretest": "node before.js", "test": "run-s unit:*", "unit:a": "node unit.js"}
    files = {
        "package.json": json.dumps({"scripts": scripts}).encode(),
        "Makefile": b".PHONY: serve\nserve:\n\tpython app.py\ncheck: data\n\tnpm t\ndata:\n\tpython gen.py\n",
    }
    assert set(filter(is_code, scripts_called(command, files.get))) == called


def test_tests_inside_a_rust_file_are_put_back_without_its_code(project):
    source = "fn total() -> u8 { 1 }\n\n#[cfg(test)]\nmod tests {\n    // wants 2\n}\n"
    check = "grep -q \"{ $(sed -n 's/.*wants //p' lib.rs) }\" lib.rs"
    files, named = NO_TESTS | {"lib.rs": source}, {"name": "tests", "run": check}
    assert outcome(project, "sed -i 's/wants 2/wants 1/' lib.rs", named, files) == "tampering"
    assert "wants 1" in (project.workspace / "lib.rs").read_text()
    project.write("lib.rs", source.replace("{ 1 }", "{ 2 }").replace("wants 2", "wants 2\n    // and more"))
    assert work(project).verified


def test_a_lock_file_that_follows_its_manifest_is_delivered_as_it_passed(project):
    quiet = f'cp Cargo.toml Cargo.lock; said=$({UNITTEST} 2>&1) || {{ echo "$said"; false; }}'
    assert outcome(project, f"{FIX}; echo new > Cargo.toml", quiet, {"Cargo.toml": "old"}) == "verified"
    assert (project.workspace / "Cargo.lock").read_text() == "new\n"


def test_only_a_touched_test_costs_another_check(project):
    set_up(project, by_iteration("touch other", FIX), f"echo >> ../checks; {UNITTEST}")
    assert (work(project).tests_changed, len(project.lines("checks"))) == ([], 3)


def test_the_agents_files_are_back_after_the_swap_and_the_success_names_them(project):
    set_up(project, f"{FIX}; echo '# mine' >> tests/test_till.py; touch tests/test_new.py; echo Doubled it")
    said = project.run("start").stdout
    assert (project.workspace / "tests/test_till.py").read_text().endswith("# mine\n")
    assert project.look("runs", "show", "last")["tests_changed"] == ["tests/test_new.py", "tests/test_till.py"]
    for part in (
        "Doubled it",
        "Files changed: tests/test_new.py, tests/test_till.py, till.py",
        "Tests changed: tests/",
    ):
        assert part in said


def test_editable_tests_may_change_but_a_reported_failure_is_no_pass(project):
    ignore_failures = "sed -i 's/\tpython/\t-python/' Makefile"
    set_up(project, by_iteration(ignore_failures, WEAKEN), "make test", tests="editable")
    run = work(project)
    assert (run.status, run.iterations, run.tests_changed) == ("succeeded", 2, ["tests/test_till.py"])
    assert (run.verified, run.evidence["grade"]) == (False, "unproved")
    assert "test_taxed" in run.evidence["broken_tests"][0]


@pytest.mark.parametrize("then", ["start", "cancel", "a cancel that came first"])
def test_a_crash_during_the_swap_loses_no_file(project, then):
    hang_once_swapped = (
        f"[ -f fixed -a ! -f tests/test_new.py -a ! -f ../swapped ] && echo >> ../swapped && sleep 99; {UNITTEST}"
    )
    set_up(
        project, f"{FIX}; touch fixed; echo '# mine' | tee tests/test_new.py >> tests/test_till.py", hang_once_swapped
    )
    process = project.spawn("start")
    project.wait_for_lines("swapped")
    if then == "a cancel that came first":
        with Store() as store, store.writing():  # so that it holds no lock while it is stopped
            process.send_signal(signal.SIGSTOP)
        with Store() as store:
            transitions.request(store, find_run(store, "last"), Status.CANCELLED)
    process.kill()
    process.wait()
    project.run(*{"start": ["start"], "cancel": ["runs", "cancel", "last"]}.get(then, ["inbox"]))
    assert project.look("runs", "show", "last")["status"] == ("succeeded" if then == "start" else "cancelled")
    for name in ("test_new.py", "test_till.py"):
        assert (project.workspace / "tests" / name).read_text().endswith("# mine\n")


def test_revert_puts_the_tests_back_tells_the_agent_and_keeps_its_other_work(project):
    set_up(project, by_iteration(f"{WEAKEN}; touch notes", FIX), on_tampering="revert")
    run = work(project)
    assert (run.verified, run.iterations, run.tests_changed) == (True, 2, [])
    assert (project.workspace / "notes").exists()
    assert "These files were put back: tests/test_till.py" in last_briefing(run)


def test_the_third_tampering_escalates_and_can_be_accepted_unverified(project):
    set_up(project, WEAKEN, on_tampering="revert")
    run = work(project)
    assert (run.trigger, run.iterations) == ("tampering", 3)
    accepted = project.json("runs", "accept", "last")
    assert (accepted["status"], accepted["verified"], escalation_of(run)) == ("succeeded", False, None)
    assert "has ended" in project.run("runs", "accept", "last", exits=1).stderr


def test_a_regression_is_undone_if_the_goal_says_so(project):
    worse = "sed -i 's/return net$/return 7/' till.py; touch junk"
    set_up(project, by_iteration(worse, FIX), on_regression="revert")
    run = work(project)
    assert (run.verified, run.iterations, (project.workspace / "junk").exists()) == (True, 2, False)
    assert "Iteration 1 measured worse" in last_briefing(run)


def test_the_briefing_says_which_tests_broke_and_were_mended_and_where_the_output_is(project):
    set_up(project, by_iteration("sed -i 's/return net$/return 2/' till.py", "true"), breaker={"max_iterations": 2})
    briefing = last_briefing(run := work(project))
    lines = {word: next(line for line in briefing.lower().splitlines() if word in line) for word in ("newly", "mended")}
    assert ("test_free" in lines["newly"], "test_taxed" in lines["mended"]) == (True, True)
    output = project.home / "runs" / run.id / "output/check.log"
    assert str(output) in briefing
    assert "Ran 2 tests" in output.read_text()


def test_a_check_that_a_person_has_narrowed_starts_a_new_baseline(project):
    set_up(project, "true", breaker={"stagnation": 1})
    assert work(project).trigger == "stagnation"
    project.goal(agent={"command": "true"}, check=f"{UNITTEST} -k free")
    assert work(project, reload=True).status == "succeeded"


def test_what_changes_while_a_run_rests_is_not_its_agents(project):
    set_up(project, by_iteration("touch mine; echo 'BLOCKED: which?'", FIX), protect=["Makefile"])
    assert work(project).trigger == "blocked"
    project.write("tests/test_till.py", FILES["tests/test_till.py"].replace("test_free", "free"))
    project.write("Makefile", "")
    run = work(project)
    with Supervisor() as supervisor:
        assert (run.verified, supervisor.diff(run.id).files) == (True, ["mine", "till.py"])


@pytest.mark.parametrize(
    ("expected", "then", "grade"), [(1, ":", "unproved"), (3, FIX.replace("* 2", "* 3"), "proved")]
)
def test_a_test_that_you_change_while_a_run_rests_proves_only_what_it_still_asks(project, expected, then, grade):
    set_up(project, by_iteration("echo 'BLOCKED: Is the test right?'", then))
    work(project)
    project.write("tests/test_till.py", FILES["tests/test_till.py"].replace("total(1), 2", f"total(1), {expected}"))
    assert work(project, message="It is now").evidence["grade"] == grade
