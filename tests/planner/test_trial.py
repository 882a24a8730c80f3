"""`supervisor plan --try`, with real test runners."""

import sys

from tests.planner.drafts import hands_in, sound, task
from tests.support import NO_SHORTCUTS, needs_program

MANY = 200 if NO_SHORTCUTS else 10
PYTEST = f"{sys.executable} -B -m pytest -q --disable-plugin-autoload -p no:cacheprovider"
UNITTEST = "python3 -B -m unittest"
EMPTY_SUITE = "Your test suite must contain at least one test."
NODE = "import test from 'node:test'; import assert from 'node:assert';"


def assert_outcomes(repo, cases, **keys):
    """Each case is an outcome, a check and its tests."""
    hands_in(repo, **keys)
    repo.write("PLAN.md", "".join(task(name, *case[1:]) for name, case in cases.items()))
    tried = repo.json("plan", "--try", exits=1)["tasks"]
    assert {each["task"]: each["outcome"] for each in tried} == {name: case[0] for name, case in cases.items()}, tried


def unit(line):
    return f"import unittest\nclass T(unittest.TestCase):\n    def test_it(self):\n        {line}"


def test_in_python(repo):
    repo.commit({"shop.py": "TAX = 1\n", "py2.py": "print 'old'\n", "test_red.py": unit("assert 0")})

    def own(name, text, runner=PYTEST):
        return f"{runner} test_{name}.py", {f"test_{name}.py": text}

    cases = {
        "wrong-value": ("fails", *own("a", "import shop\ndef test_it(): assert shop.TAX == 2")),
        "code-to-come": ("fails", *own("b", "from shop import total\ndef test_it(): assert total()")),
        "code-that-does-not-parse": ("fails", *own("c", "import py2\nassert py2", UNITTEST)),
        "only-an-import": ("asserts nothing", *own("m", "from shop import total\ndef test_it(): total()")),
        "hollow": ("passes", *own("d", unit("pass"), UNITTEST)),
        "hollow-beside-a-red-test": ("passes", UNITTEST, {"test_e.py": unit("assert 1")}),
        "hollow-with-the-goals-check": ("passes", None, {"test_f.py": unit("assert 1")}),
        "with-the-goals-check": ("fails", None, {"test_g.py": unit("assert 0")}),
        "syntax": ("does not parse", *own("h", "def test_it(:")),
        "no-test-in-it": ("cannot start", *own("i", "import shop")),
        "agents-own-test": ("cannot start", f"{PYTEST} tests/test_j.py::test_it"),
        "agents-own-module": ("cannot start", f"{UNITTEST} test_k"),
        "no-runner": ("cannot start", "python3 -S -m pytest test_l.py", {"test_l.py": unit("assert 0")}),
    }
    assert_outcomes(repo, cases, check=UNITTEST)


def test_in_javascript(repo):
    node = needs_program("node")
    repo.commit({"shop.mjs": "export const tax = 1;\n"})

    def own(name, text):
        return f"{node} --test {name}.test.mjs", {f"{name}.test.mjs": f"{NODE}\n{text}"}

    cases = {
        "export-to-come": ("fails", *own("a", "import {total} from './shop.mjs';")),
        "throws-a-syntax-error": ("fails", *own("b", "test('it', () => new RegExp('('));")),
        "hollow": ("passes", *own("c", "test('it', () => assert.ok(true));")),
        "syntax": ("does not parse", *own("d", "test('it', () => {")),
    }
    assert_outcomes(repo, cases)


def test_in_the_shell(repo):
    cases = {
        "fails": ("fails", "test -e new.txt"),
        "passes": ("passes", "test -e answer.txt"),
        "never-runs-its-test": ("passes", "test -e new.txt", {"tests/unrun.sh": "true"}),
        "words": ("no check",),
        "no-program": ("cannot start", "no-such-runner"),
        "no-script": ("cannot start", "./verify"),
        "no-test": ("cannot start", "sh tests/typo.sh", {"tests/a.sh": "false"}),
        "nothing-runs-it": ("cannot start", None, {"tests/b.sh": "false"}),
        "empty-suite": ("cannot start", "sh tests/d.sh", {"tests/d.sh": f"echo '{EMPTY_SUITE}'; false"}),
        "command": ("does not parse", "test -e (new"),
        "script": ("does not parse", "sh tests/c.sh", {"tests/c.sh": "if true; then"}),
    }
    assert_outcomes(repo, cases, check=None)


def test_many_tasks_share_one_bench_and_one_setup_and_nothing_is_left(repo):
    hands_in(repo, setup="echo $PWD >> $ROOT/setups")
    test = "echo $PWD $(ls tests) >> $ROOT/checks; false"
    manifest = task("manifest", "test ! -e tests/requirements.txt", {"tests/requirements.txt": "more"})
    repo.write("PLAN.md", "- [x] Done\n  check: true\n" + manifest + "".join(sound(f"t{n}", test) for n in range(MANY)))
    assert f"tasks: {MANY + 1} seen to fail." in repo.run("plan", "--try").stdout
    [bench] = repo.lines("setups")
    assert repo.lines("checks") == [f"{bench} t{n}.sh" for n in range(MANY)]
    assert repo.lines("launches") == repo.look("runs") == list(repo.home.glob("[wr]*/*")) == []
    assert len(repo.git("worktree", "list").splitlines()) == len(repo.branches()) == 1


def test_it_needs_no_goal_file_and_writes_none(repo):
    assert "No plan" in repo.run("plan", "--try", exits=1).stderr
    repo.write("later.md", sound("a", after="z"))
    assert "later.md:1: " in repo.run("plan", "--try", "later.md", exits=1).stderr
    repo.write("TODO.md", sound("a") + task("b"))
    assert "1 seen to fail, 1 with no check" in repo.run("plan", "--try").stdout
    assert not (repo.workspace / "goal.yaml").exists()
