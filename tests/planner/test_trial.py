"""`supervisor plan --try`, with real test runners."""

import sys

import pytest

from supervisor.judge.assertions import asserts_nothing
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
        "hollow-beside-a-red-test": ("passes", UNITTEST, {"test_e.py": unit("assert self")}),
        "hollow-with-the-goals-check": ("passes", None, {"test_f.py": unit("assert self")}),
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
        "export-to-come": ("fails", *own("a", "import {total} from './shop.mjs'; assert(total());")),
        "throws-a-syntax-error": ("fails", *own("b", "test('it', () => assert(new RegExp('(')));")),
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


def test_what_is_missing_must_be_some_tasks_to_write(repo):
    repo.commit({"Makefile": "all:\nwrapped:\n\tpython3 inner.py\n"})
    cases = {
        "a": ("cannot start", "make test-export"),
        "b": ("cannot start", "python3 scripts/smoke.py"),
        "c": ("cannot start", "cd frontend && true"),
        "d": ("cannot start", "bash ./verify.sh"),
        "e": ("cannot start", "python3 -m exporter"),
        "f": ("cannot start", "make wrapped"),
        "g": ("fails", "python3 -c 'import exporter'"),
        "h": ("fails", "grep -q CSV docs/exports.md"),
        "lint": ("cannot start", "make lint"),
        "the lint target": ("fails", "make lint"),
        "export.py": ("fails", "python3 ./export.py"),
        "backend": ("fails", "test -d backend"),
        "later": ("fails", "cd backend && true"),
    }
    assert_outcomes(repo, cases)


def test_so_must_an_npm_script(repo):
    npm, node = needs_program("npm"), needs_program("node")
    repo.commit({"package.json": "{}"})
    cases = {
        "a": ("cannot start", f"{npm} --no-update-notifier run test:unit"),
        "b": ("cannot start", f"{node} smoke.js"),
        "c": ("fails", f"{node} -e \"require('./smoke.js')\""),
        "the build script": ("fails", f"{npm} --no-update-notifier run build"),
    }
    assert_outcomes(repo, cases)


HOLLOW = {
    "test_a.py": [
        "def test_checkout(): pass",
        "def test_it(): pass  # should assert the total",
        'def test_it():\n    """It must raise.\n    assert x"""',
        "def test_it(): assert True",
        "def test_it(): assert 1 + 1 == 2, total",
        "def test_it(): assert total() or True",
        "def test_it(): assert total == total",
        "def test_it(): assert (total() == 2, 'wrong')",
        "def test_it(self): self.assertEqual(1, 1); self.assertTrue(True)",
        "def test_it(): raise NotImplementedError",
        "from shop import check_stock\ndef test_it(): expected = check_stock()",
        "@pytest.mark.skip(reason='later')\ndef test_it(): assert total()",
        "def test_it():\n    pytest.skip()\n    assert total()",
        "def test_it(snapshot): assert total() == snapshot",
    ],
    "a.test.ts": [
        "import {\n  expect,\n} from 'vitest'; const assert = require('assert');\ntest('should equal', () => {});",
        "test('a', () => { /* expect(a).toBe(1) */ }); // assert(a)",
        "test.skip('a', () => { expect(f(')')).toBe(2); });",
        "describe.skip('a', () => { it('b', () => { expect(f()).toBe(2); }); });",
        "test('a', {skip: true}, () => { assert(f()); });",
        "test('a', () => { expect.assertions(1); expect(f(1) === 2); });",
        "test('a', () => { expect(f()).toBeTruthy; });",
        "test('a', () => { expect(true).toBe(true); assert.ok(1); });",
        "test('a', () => { expect(f()).toMatchSnapshot(); });",
        "test('a', () => { expect(f()).toMatchInlineSnapshot(); });",
    ],
    "a_test.go": [
        "func TestCheck(t *testing.T) { t.Log(F()) }",
        "func TestA(t *testing.T) { t.Skip(); t.Fail() }",
        "func TestA(t *testing.T) { assert.Equal(t, 1, 1) }",
    ],
    "tests/a.rs": ["#[test] fn a() { f(); assert!(true); }", "#[test] #[ignore] fn a() { assert!(f()); }"],
    "a_spec.rb": ["it 'should work' do\n  f # expect\nend"],
}
SOUND = {
    "test_a.py": [
        "def test_it(): assert total('#') == 2",
        "def test_it(): assert f'{total()}' == '2'",
        "def test_it():\n    with pytest.raises(ValueError): total()",
        "def test_it(self): self.assertEqual(2, total())",
        "def test_it(mock): total(mock); mock.assert_called_once_with(2)",
        "def test_it(mock): total(mock); mock.assert_called()",
        "def test_it():\n    if total(): assert False",
        "def test_it():\n    if total(): self.fail('no')",
        "def test_it(): subprocess.run(['shop'], check=True)",
        "from tests.helpers import check_total\ndef test_it(): check_total(2)",
        "@pytest.mark.skipif(WINDOWS, reason='')\ndef test_it(): assert total()",
        "@pytest.mark.skip\ndef test_a(): pass\ndef test_b(): assert total()",
        "def test_it(pytester): pytester.runpytest().stdout.fnmatch_lines(['a'])",
        "def test_it():\n    with pytest.deprecated_call(): total()",
        "def test_it(): jsonschema.validate(total(), SCHEMA)",
        "def test_it(): assert_parses('1 + 2')",
        '"""\n>>> total()\n2\n"""',
    ],
    "a.test.ts": [
        "import {f} from './f'; test('a', () => { expect(f('http://a'))\n  .not.toBe(2); });",
        "test.skip('a', () => {}); test('b', async () => { await expect(f()).rejects.toThrow(); });",
        "test('a', () => { expect(2).toBe(f()); });",
        "test('a', () => { expect(`${f()}`).toBe('2'); });",
        "it('a', () => { expect(f()).to.be.true; });",
        "it('a', () => request(app).get('/').expect(200));",
        "it('a', () => { f().should.equal(2); });",
        "test('a', t => { t.is(f(), 2); });",
        "test('a', () => { expect(f()).toMatchInlineSnapshot(`2`); });",
        "test('a', () => { expect(f()).toMatchSnapshot(); expect(f()).toBe(2); });",
        "test('a', () => { expect(t('hello', 'es')).toBe('hola'); });",
        "test('a', () => { expect($('#a').text()).toBe('x'); });",
        "test('a', function named(){ expect(f()).toBe(2); });",
        "it('a', () => { ruleTester.run('a', rule, {valid: ['b']}); });",
        "const {strictEqual} = require('assert'); strictEqual(f(), 2);",
        "if (f() !== 2) throw new Error('no');",
    ],
    "a_test.go": ['func TestA(t *testing.T) { if F() { t.Fatal("no") } }', "func TestA(t *testing.T) { same(t, F()) }"],
    "tests/a.rs": [
        "#[test] fn a(){ assert_eq!(f(), 2); }",
        "#[test] fn a() { let t = f(); assert_eq!(t, 3); }",
        "#[test] fn a() -> Result<()> { f()?; Ok(()) }",
        "#[test] #[should_panic] fn a() { f(); }",
    ],
    "tests/cases/x.js": ["let a = 1;"],
    "a_spec.rb": ["expect(f).to eq 2", "expect(2).to eq f", "expect { f }.to raise_error", "assert_equal 2, f"],
    "tests/a.sh": ["test -e a"],
}


@pytest.mark.parametrize(
    ("path", "text", "is_hollow"),
    [(path, text, table is HOLLOW) for table in (HOLLOW, SOUND) for path, texts in table.items() for text in texts],
)
def test_which_tests_assert_nothing(path, text, is_hollow):
    assert asserts_nothing({path: text, "tests/data.json": "{}"}, ["__snapshots__/other.test.ts.snap"]) is is_hollow


def test_a_stored_snapshot_is_an_assertion():
    test, stored = {"a.test.js": "it('a', () => expect(f()).toMatchSnapshot());"}, "__snapshots__/a.test.js.snap"
    assert not asserts_nothing(test | {stored: "2"}, [])
    assert not asserts_nothing(test, [stored])


@pytest.mark.parametrize("keys", [{"parallel": 2}, {"pool": "night"}, {"issues": True}, {"goal_file": "gone.md"}])
def test_the_goal_file_is_read_as_it_will_be_beside_the_plan(repo, keys):
    hands_in(repo, sound("a"), plan=None, **keys)
    assert "start --plan" in repo.run("plan", "--yes", "Write a").stdout
    assert "1 seen to fail" in repo.run("plan", "--try", "PLAN.md").stdout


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
