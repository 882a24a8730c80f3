import os
import shutil
import subprocess
import sys
import time
import tracemalloc

import pytest

from supervisor.judge import reports
from supervisor.judge.reports import ReportError, read_reports
from supervisor.output.reader import read_tests

SUITE = """import pytest
@pytest.fixture
def leaky():
    yield
    raise OSError("still open")
def test_ok(): pass
def test_legacy(leaky): assert 1 == 2
@pytest.mark.xfail
def test_known(): assert False
class TestCart:
    @pytest.mark.parametrize("item", ["a.b c"])
    def test_add(self, item): pass
"""
NODE_SUITE = """const {describe, it} = require('node:test');
describe('cart', () => {
  it('adds', () => {}); it('sums', () => { throw new Error('off by one') });
  it.skip('later', () => {}); it.todo('some day', () => { throw new Error('no') });
});
"""
PASSING = '<testsuite name="s"><testcase classname="com.shop.CartTest" name="café"/></testsuite>'


def read(folder, text, encoding="utf-8"):
    (folder / "r.xml").write_text(text, encoding=encoding)
    return read_reports(folder, "*.xml", 0)


def counts(evidence):
    return evidence.passing, evidence.failing, evidence.skipped


def run_pytest(folder, source):
    (folder / "tests").mkdir()
    (folder / "tests/test_shop.py").write_text(source)
    began = time.time()
    command = [sys.executable, "-m", "pytest", "-v", "--junitxml=out/r.xml"]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False).stdout
    return read_reports(folder, "**/*.xml", began), read_tests(output)


def test_pytests_report_has_the_names_that_pytest_prints(tmp_path):
    report, printed = run_pytest(tmp_path, SUITE)
    assert counts(report.evidence) == counts(printed) == (2, 1, 1)
    assert report.evidence.failed_names == printed.failed_names == {"tests/test_shop.py::test_legacy"}
    assert report.evidence.passed_names == printed.passed_names
    assert "tests/test_shop.py::test_legacy: assert 1 == 2" in report.failures


def test_a_collection_error_is_broken(tmp_path):
    report, printed = run_pytest(tmp_path, "def (:")
    assert (report.evidence.broken, report.evidence.failed_names) == (True, printed.failed_names)
    assert "SyntaxError" in report.failures


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_nodes_report(tmp_path):
    (tmp_path / "a.test.js").write_text(NODE_SUITE)
    command = ["node", "--test", "--test-reporter=junit", "--test-reporter-destination=r.xml"]
    subprocess.run(command, cwd=tmp_path, check=False)
    evidence = read_reports(tmp_path, "r.xml", 0).evidence
    assert (counts(evidence), evidence.failed_names) == ((1, 1, 2), {"cart > sums"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings(tmp_path, encoding):
    assert read(tmp_path, PASSING, encoding).evidence.passed_names == {"com.shop.CartTest.café"}


@pytest.mark.parametrize("suite", ['<testsuite errors="1"/>', '<testsuite><error message="no db"/></testsuite>'])
def test_a_failure_outside_any_test_is_no_pass(tmp_path, suite):
    evidence = read(tmp_path, suite).evidence
    assert (evidence.failing, evidence.broken) == (1, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no element found"),
        (PASSING[:-5], "not JUnit XML"),
        ("<coverage/>", "begins with <coverage>"),
        ('<?xml version="1.0" encoding="klingon"?><testsuite/>', "encoding"),
        ('<!DOCTYPE t [<!ENTITY a "b">]><testsuite>&a;</testsuite>', "declares an entity"),
        ("<testsuite>" * 200, "nested"),
    ],
)
def test_a_malformed_report_is_refused(tmp_path, text, cause):
    with pytest.raises(ReportError, match=rf"r\.xml .*{cause}"):
        read(tmp_path, text)


def case(owner, name, inside=""):
    return f'<testcase classname="{owner}" name="{name}">{inside}</testcase>'


def suite(name, *cases):
    return f'<testsuite name="{name}">{"".join(cases)}</testsuite>'


FAILURE = '<failure message="no"/>'
GO = '<properties><property name="go.version" value="go1.26"/></properties>'


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        # pytest writes an empty case for each failed try, and under xdist they are not in a row.
        (suite("pytest", *[case("test_a", "test_a"), case("test_a", "test_b")] * 2), (2, 0, 0)),
        (suite("pytest", case("test_a", "test_a") * 2, case("test_a", "test_a", FAILURE)), (0, 1, 0)),
        (f'<testsuites name="pytest tests">{suite("mine", case("test_a", "test_a") * 2)}</testsuites>', (1, 0, 0)),
        (suite("a", GO, case("a", "TestA", FAILURE), case("a", "TestB", FAILURE) * 3, case("a", "TestA")), (1, 1, 0)),
        (suite("a.Cart", case("a.Cart", "adds()", FAILURE), case("a.Cart", "adds()")), (1, 0, 0)),
        # These are not tries of one test.
        (suite("a.test.js", case("a.test.js", "adds", FAILURE), case("a.test.js", "adds")), (1, 1, 0)),
        (suite("a.Cart", case("a.Cart", "withData", FAILURE), case("a.Cart", "withData")), (1, 1, 0)),
        (suite("all", suite("pytest", case("a", "b", FAILURE)), suite("pytest", case("a", "b"))), (1, 1, 0)),
    ],
)
def test_a_test_counts_once_by_its_last_outcome(tmp_path, report, expected):
    tests = read(tmp_path, report).evidence
    assert (counts(tests), len(tests.failed_names), tests.broken) == (expected, expected[1], False)


@pytest.mark.parametrize(
    ("report", "broken"),
    [
        (suite("b.test.js", case("Test suite failed to run", "b.test.js", "<error/>")), True),
        (suite("my b.test.ts", case("my b.test.ts", "my b.test.ts", FAILURE)), True),
        (suite("b.ts", case("b.ts", "cart > adds", "<skipped/>"), case("b.ts", "cart", FAILURE)), True),
        (f"<testsuites>{case('test', '/shop/b.test.js', FAILURE)}</testsuites>", True),
        (suite("shop/b", GO, case("", "TestMain", FAILURE)), True),
        (suite("b.test.ts", case("b.test.ts", "reads config.js", FAILURE)), False),
        (suite("cart", case("cart reads config.js", "cart reads config.js", FAILURE)), False),
        (f"<testsuites>{case('test', '/shop/b.test.js')}</testsuites>", False),
    ],
)
def test_a_case_that_stands_for_tests_that_never_began_is_broken(tmp_path, report, broken):
    assert read(tmp_path, report).evidence.broken is broken


def test_a_report_that_another_run_left_behind_is_passed_over(tmp_path):
    for name in ("before.xml", "now.xml", "renamed.xml"):
        (tmp_path / name).write_text(PASSING, encoding="utf-8")
        os.utime(tmp_path / name, (0, 200 if name == "now.xml" else 0))
    assert counts(read_reports(tmp_path, "*.xml", 100).evidence) == (1, 0, 0)


def test_a_missing_stale_or_huge_report_is_refused(tmp_path):
    with pytest.raises(ReportError, match="no file matches"):
        read_reports(tmp_path, "*.xml", 0)
    read(tmp_path, PASSING)
    with pytest.raises(ReportError, match="older than this run"):
        read_reports(tmp_path, "*.xml", time.time() + 2)
    os.truncate(tmp_path / "r.xml", reports.MAX_BYTES + 1)
    with pytest.raises(ReportError, match="more than 256 MB"):
        read_reports(tmp_path, "*.xml", 0)
    with pytest.raises(ReportError, match="a tag of more than 16 MB"):
        read(tmp_path, f'<testsuite name="{"x" * 18 * 2**20}"/>')


def test_many_tests_are_read_without_holding_the_file(tmp_path):
    case = '<testcase classname="C" name="t{}"><failure message="no">{}</failure></testcase>'
    cases = "".join(case.format(n, "trace " * 700) for n in range(5000))
    (tmp_path / "r.xml").write_text(f"<testsuite>{cases}</testsuite>")
    tracemalloc.start()
    report = read_reports(tmp_path, "r.xml", 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(report.evidence.failed_names) == report.evidence.failing == 5000
    assert peak < len(cases) / 3
    assert len(report.failures) < 40_000
