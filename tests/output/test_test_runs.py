import shutil
import subprocess
import sys

import pytest

from supervisor.output import known_tools
from supervisor.output.formats import runner_called
from supervisor.output.reader import read_check, read_tests
from supervisor.output.results import TestRun
from tests.output.outputs import COUNTING_RUNNERS, PREFIXES, RECORDINGS, prefixed, pytest_output


def counts(output):
    read = read_tests(output)
    return read.passing, read.failing, read.skipped


@pytest.mark.parametrize("prefix", ["", *PREFIXES])
@pytest.mark.parametrize("tool", COUNTING_RUNNERS)
def test_real_runners_are_counted(tool, prefix):
    outputs = {state: prefixed(prefix, output) for state, output in RECORDINGS[tool].items()}
    assert counts(outputs["three"]) == (7, 3, 0)
    assert counts(outputs["passing"]) == (10, 0, 0)
    assert counts(outputs["two skipped"]) == (8, 0, 0 if tool == "ctest" else 2)
    assert len(read_tests(outputs["three"]).runners) == 1


@pytest.mark.parametrize("tool", COUNTING_RUNNERS)
def test_a_test_has_one_name_whether_it_passes_or_fails(tool):
    failing, passing = (read_tests(RECORDINGS[tool][state]) for state in ("two", "passing"))
    assert all(any(test in name for name in failing.failed_names) for test in ("address", "discount"))
    assert not passing.passed_names or failing.failed_names <= passing.passed_names
    assert (failing.broken, passing.broken, passing.failed_names) == (False, False, set())


@pytest.mark.parametrize("tool", sorted({*COUNTING_RUNNERS, "go-test"} - {"ctest", "tap"}))
def test_tests_that_cannot_be_loaded_are_broken(tool):
    assert read_tests(RECORDINGS[tool]["broken"]).broken


@pytest.mark.parametrize("tool", ["clang", "eslint", "flake8", "go-build", "javac", "mypy", "ruff", "tsc-pretty"])
def test_a_linter_is_no_test_runner(tool):
    assert read_tests(RECORDINGS[tool]["three"]) == TestRun()


@pytest.mark.parametrize(
    "output",
    [
        "no tests ran in 0.01s",
        "a.py::test_a\n\n3 tests collected in 0.01s",
        "=== 2/3 tests collected (1 deselected) in 0.01s ===",
        "Ran 0 tests in 0.000s\n\nOK",
        "No tests found, exiting with code 0",
        "ok  \tshop\t0.002s [no tests to run]",
        "?   \tshop\t[no test files]",
    ],
)
def test_a_runner_that_ran_nothing_has_reported(output):
    assert read_tests(output).runners
    assert counts(output) == (0, 0, 0)


QUOTED = "=== FAILURES ===\n--- Captured stdout call ---\n"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("1 failed, 4 passed, 2 skipped, 1 deselected, 1 xfailed, 1 xpassed, 2 errors in 1s", (5, 3, 4)),
        ("2 passed, 30 subtests passed in 1s", (2, 0, 0)),
        ("Ran 6 tests in 0.1s\n\nFAILED (failures=1, errors=1, skipped=1, expected failures=1)", (2, 2, 2)),
        ("Ran 6 tests in 0.1s\n\nOK (expected failures=2)", (4, 0, 2)),
        ("Tests:       1 skipped, 2 todo, 3 passed, 6 total", (3, 0, 3)),
        ("ok  \ta\t(cached)\n--- FAIL: TestA (0s)\n--- FAIL: TestB (0s)\nFAIL\nFAIL\tb\t0.1s", (1, 1, 0)),
        (f"{QUOTED}30 passed in 1s\n{pytest_output('a')}", (9, 1, 0)),
        (f"{QUOTED}=== test session starts ===\n{pytest_output('x', 'y')}{pytest_output('a')}", (9, 1, 0)),
        (pytest_output("a") + RECORDINGS["jest"]["three"], (16, 4, 0)),
    ],
)
def test_each_test_counts_once(output, expected):
    assert counts(output) == expected


@pytest.mark.parametrize("form", ["pkgname", "testname", "standard-verbose", "no list"])
def test_gotestsums_reruns_count_by_the_last(form):
    output = RECORDINGS["gotestsum"][f"reruns, {form}"]
    assert (counts(output), read_check(output).failing) == ((9, 1, 0), 1)
    assert read_tests(output).failed_names == (set() if form == "no list" else {"cart::Test_refund"})


def test_one_gotestsums_reruns_mend_nothing_of_anothers():
    mended, other = RECORDINGS["gotestsum"]["reruns, all pass"], RECORDINGS["gotestsum"]["other three"]
    assert (read_tests(mended), read_check(mended).failing) == (TestRun(("gotestsum",), passing=10), 0)
    assert (counts(other + mended), len(read_tests(other + mended).failed_names)) == ((17, 3, 0), 3)


@pytest.mark.parametrize(("again", "expected", "names"), [(2, (9, 1, 0), {"b"}), (1, (9, 2, 0), {"a", "b"})])
def test_pytests_last_failures_count_anew_if_they_are_those_that_just_failed(again, expected, names):
    rerun = f"run-last-failure: rerun previous {again} failures\n{pytest_output('b', total=2)}"
    output = pytest_output("a", "b") + rerun
    assert counts(output) == expected
    assert read_tests(output).failed_names == {f"test_shop.py::test_{name}" for name in names}


def test_a_failed_try_is_no_failed_test_if_the_summary_has_none():
    tried = "[ERROR] shop.CartTest.adds -- Time elapsed: 0.01 s <<< FAILURE!\n"
    output = f"{tried}[WARNING] Tests run: 3, Failures: 0, Errors: 0, Skipped: 0, Flakes: 1"
    assert read_tests(output) == TestRun(("maven",), passing=3)


def test_a_file_that_pytest_only_lists_as_an_error_did_not_load():
    assert read_tests("ERROR tests/test_b.py\n2 passed, 1 error in 0.1s").broken
    assert not read_tests("ERROR tests/test_b.py::test_a - OSError: a.py\n2 passed, 1 error in 0.1s").broken


def test_projects_are_added_up_and_their_names_kept_apart():
    read = read_tests(prefixed("web:test: ", pytest_output("a[x y]")) + prefixed("api:test: ", pytest_output("a")))
    assert (read.passing, read.failing) == (18, 2)
    assert read.failed_names == {"web:test: test_shop.py::test_a[x y]", "api:test: test_shop.py::test_a"}


def test_fail_fast_is_noticed():
    assert read_tests("!!! stopping after 1 failures !!!\n1 failed, 1 passed in 0.06s").cut_short
    assert not read_tests(pytest_output("a")).cut_short


def test_cargo_stops_at_a_failure_unless_it_goes_on_to_list_them():
    stopped = "test result: FAILED. 1 passed; 1 failed\nerror: test failed, to rerun pass `--lib`\n"
    assert read_tests(stopped).cut_short
    assert not read_tests(f"{stopped}error: 1 target failed:\n    `--lib`").cut_short


@pytest.mark.parametrize("line", [9, 70])
def test_a_doctest_keeps_its_name_when_it_moves(line):
    tests = f"test a.rs - f (line {line + 5}) ... FAILED\ntest a.rs - f (line {line}) ... ok\n"
    assert read_tests(f"{tests}test result: FAILED. 1 passed; 1 failed").failed_names == {"a.rs - f (example 2)"}


def test_counting_goes_on_past_the_cap_on_names(monkeypatch):
    monkeypatch.setattr(known_tools, "MAX_NAMES", 5)
    read = read_tests("".join(f"--- PASS: Test{n} (0.00s)\n" for n in range(20)))
    assert (read.passing, len(read.passed_names)) == (20, 5)


@pytest.mark.parametrize(
    ("command", "runner"),
    [
        ("pytest -q", "pytest"),
        ("ruff check . && CI='a b' /usr/bin/python3.12 -B -m pytest -k 'a or b' 2>&1", "pytest"),
        ("cd api; uv run --frozen python -m unittest", "unittest"),
        ("ruff check . > lint.txt\n.venv/bin/pytest", "pytest"),
        ("npx --yes vitest run", "vitest"),
        ("node --test test/", "node:test"),
        ("timeout 60 go test ./...", "go test"),
        ("cargo test -q", "cargo test"),
        *((command, None) for command in ("make test", "npm test", "./check.sh", "cargo build", "echo pytest", "")),
        *((f"pytest {rest}", None) for rest in ("> log", "| tail -1", "&>log", "-qq", "'unclosed")),
        *((command, None) for command in ("out=$(pytest)", "(cd a && pytest -q; ls) > log", "test -f ok || pytest")),
        ("mocha --reporter json", None),
    ],
)
def test_a_runner_called_plainly(command, runner):
    assert runner_called(command) == runner


SUBTESTS = """import unittest
class Cart(unittest.TestCase):
    def test_empty(self): pass
    def test_sums(self):
        for n in range(3):
            with self.subTest("a sum", n=n, m=1): self.fail()
"""
LEAK = """import pytest
@pytest.fixture
def leaky():
    yield
    raise OSError
def test_empty(): pass
def test_sums(leaky): pass
"""
NESTED = "const {describe, it} = require('node:test'); describe('a', () => { it('b', () => {}); it('sums', () => c) })"


@pytest.mark.parametrize(
    ("source", "command"),
    [
        (SUBTESTS, [sys.executable, "-m", "unittest"]),
        (SUBTESTS, [sys.executable, "-m", "pytest", "-q"]),
        (LEAK, [sys.executable, "-m", "pytest", "-q"]),
        (NESTED, ["node", "--test", "--test-reporter=tap"]),
        (NESTED, ["node", "--test", "--test-reporter=spec"]),
    ],
)
def test_subtests_teardowns_and_suites_are_no_further_tests(tmp_path, source, command):
    if not (program := shutil.which(command[0])):
        pytest.skip(f"needs {command[0]}")
    (tmp_path / ("a.test.js" if source == NESTED else "test_a.py")).write_text(source)
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ran = subprocess.run([program, *command[1:]], cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    [name] = read_tests(ran.stdout + ran.stderr).failed_names
    assert "sums" in name
    assert counts(ran.stdout + ran.stderr) == (1, 1, 0)
