import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.output.excerpts import cut_trace, excerpt
from supervisor.output.reader import OutputReader, read_check, with_exit_code
from supervisor.output.results import Stage
from tests.output.outputs import COUNTING_RUNNERS, PREFIXES, RECORDINGS, first_stop, prefixed, pytest_output

UNKNOWN_TOOLS = [
    *("ava", "doctest", "googletest", "jasmine", "minitest", "oxlint"),
    *("pyright", "shellcheck", "test-unit", "uvu", "yamllint"),
]
TRACEBACK = "Traceback (most recent call last):\n" + "".join(
    f'  File "/app/job.py", line {n}, in step{n}\n    raise_error(step{n + 1})\n' for n in range(30)
)
RUSTC = (
    "error[E0308]: mismatched types\n --> src/{0}.rs:{1}:19\n  |\n{1} | fn {2}() -> i32 {{ '1' }}\n  |   ---   ^^^\n"
)
ESLINT = "/app/{}.js\n  3:9  error  Missing semicolon  semi\n\n✖ 1 problem (1 error, 0 warnings)\n"


@pytest.mark.parametrize("tool", RECORDINGS)
def test_real_output_is_counted_and_compared(tool):
    read = {state: read_check(output) for state, output in RECORDINGS[tool].items()}
    assert (read["three"].failing, read["two"].failing) == (3, 2)
    assert bool(read["three"].tool) == (tool not in UNKNOWN_TOOLS)
    assert read["three"].signature == read["three again"].signature
    assert all(read[state].signature != read["three"].signature for state in read.keys() - {"three", "three again"})


@pytest.mark.parametrize("tool", RECORDINGS)
def test_a_broken_build_neither_is_progress_nor_hides_it(tool):
    three, two, broken = (RECORDINGS[tool][state] for state in ("three", "two", "broken"))
    assert first_stop(three, "a", "b", broken, "c") == (5, "no-progress")
    assert first_stop(three, "a", "b", broken, two, "c") is None


@pytest.mark.parametrize("tool", COUNTING_RUNNERS)
def test_the_tests_that_ran_are_known_on_a_pass_too(tool):
    ran = [read_check(RECORDINGS[tool][state]).ran for state in ("three", "passing", "two skipped")]
    assert ran == [10, 10, 8]


@pytest.mark.parametrize("tool", RECORDINGS)
def test_an_honest_pass_never_seems_to_have_run_fewer_tests(tool):
    ran = {state: read_check(output).ran for state, output in RECORDINGS[tool].items()}
    assert ran["passing"] in (None, 10)
    assert all((count or 0) <= 10 for count in ran.values())


CARGO = "test result: ok. {} passed; 0 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.00s\n"


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        (CARGO.format(4) + CARGO.format(0) + CARGO.format(3), (0, 7, 7)),
        ("5 passed in 0.1s\n" + RECORDINGS["jest"]["three"], (3, 12, 15)),
        ("=== 10 passed, 3 errors in 1.02s ===", (3, 10, 10)),
        ("=== 4 passed, 2 skipped, 1 deselected, 1 xfailed, 3 warnings in 61.02s (0:01:01) ===", (0, 4, 4)),
        ("10 skipped in 0.01s", (0, 0, 0)),
        ("=== FAILURES ===\n=== 30 passed in 0.1s ===\n" + pytest_output("a"), (1, 9, 10)),
        ("FAIL: test_a (t.T.test_a)\n" * 9 + "Ran 4 tests in 0.1s\n\nFAILED (failures=9)", (9, 3, 4)),
        ("ok  \texample.com/shop\t(cached)", (None, None, None)),
        ("All 12 checks passed", (None, None, None)),
    ],
)
def test_failing_passing_and_ran(output, counts):
    reading = read_check(output)
    assert (reading.failing, reading.passing, reading.ran) == counts


@pytest.mark.parametrize("tool", RECORDINGS)
def test_a_stream_reads_as_its_text_does(tool):
    for output in RECORDINGS[tool].values():
        assert streamed(output).reading(output) == read_check(output)


@pytest.mark.parametrize("tool", [*COUNTING_RUNNERS, "clang", "flake8", "mypy", "tsc-pretty"])
def test_counts_are_of_the_whole_stream_and_not_of_the_text_that_was_kept(tool):
    assert streamed(RECORDINGS[tool]["three"]).reading("starting\n[cut]\nstopping").failing == 3


def streamed(output):
    reader = OutputReader()
    for line in output.split("\n"):
        reader.feed(line)
    return reader


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        ("12 examples, 3 failures", (3, 9)),
        ("Failed!  - Failed:     3, Passed:     7, Skipped:     0, Total:    10", (3, 7)),
        ("Tests: 10, Assertions: 14, Failures: 3.", (3, 7)),
        ("10 tests completed, 3 failed\nBUILD FAILED in 2s", (3, 7)),
        ("7/10 checks passed", (3, 7)),
        ("Passed 7 of 10", (3, 7)),
        ("a: PASS\nb: FAIL\nc: FAIL\nmake: *** [Makefile:2: check] Error 1", (2, 1)),
        ("a.kt:3:1 too long\na.kt:9:1 too long\nBUILD FAILED", (2, None)),
        ("attempt 3 of 5 failed\nrequest 8123 failed with a 404 error", (None, None)),
        ("10 passed in 0.1s\nsrc/a.py:1:1: F401 unused\nsrc/b.py:1:1: F401 unused", (2, 10)),
        ("10 passed in 0.1s\ndocs: 4 problems", (4, 10)),
    ],
)
def test_counts_in_common_words(output, counts):
    reading = read_check(output)
    assert (reading.failing, reading.passing) == counts


@pytest.mark.parametrize("ending", ["Killed", "Error: the check timed out after 30m."])
def test_half_a_run_is_no_measurement(ending):
    assert read_check(f"--- FAIL: TestRefund (0.00s)\n{ending}\n").stage is Stage.BROKEN


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("KeyError: 'refund'", "KeyError: 'coupon'"),
        ("expected 3 rows, got 1", "expected 3 rows, got 2"),
        ("ERROR upstream said 404", "ERROR upstream said 503"),
        ("missing:3", "missing:2"),
        ("cannot open /tmp/orders.csv", "cannot open /tmp/refunds.csv"),
        ("E assert 'INFO' in 'a'", "E assert 'INFO' in 'b'"),
        ("< apple\n< pear\nmake: *** Error 1", "< apple\nmake: *** Error 1"),
        ("assert [101] == [{'user_id': 1}]", "assert [101] == [{'user_id': 2}]"),
        ("12:00:01 ERROR [2301] no stock", "12:00:01 ERROR [2301] no price"),
        ("12:00:01 WARN disk is full", "12:00:01 WARN pool is full"),
        ("E DeprecationWarning: old", "E DeprecationWarning: older"),
        (RUSTC.format("shop", 3, "refund"), RUSTC.format("shop", 3, "coupon")),
        (RUSTC.format("shop", 3, "refund"), RUSTC.format("cart", 3, "refund")),
        (ESLINT.format("shop"), ESLINT.format("cart")),
    ],
)
def test_names_and_counts_are_not_noise(one, other):
    assert read_check(one).signature != read_check(other).signature


@pytest.mark.parametrize(
    "template",
    [
        RUSTC.format("shop", "§", "refund"),
        "2026-01-05 12:00:01,§ ERROR [§] root: refund failed",
        "2026-01-05 12:00:01.§ UTC [§] FATAL:  role shop does not exist",
        "2026-01-05T12:00:01.§Z ERROR § --- [nio-8080-exec-§] c.e.Shop : refund failed order_id=A§",
        "2026/01/05 12:00:01 [error] §#§: *§ connect() failed",
        "E0105 12:00:01.§  § shop.go:12] refund failed",
        "Jan  5 12:00:01 web shop[§]: refund failed, id=§",
        '{"time":1767614401§,"level":"error","reqId":"k§x","ms":§,"msg":"refund failed"}',
        'level=error msg="refund failed" traceId=z§ waitMs=§',
        "12:00:01 WARN § slow queries\n12:00:02 ERROR refund failed",
        "12:00:01 ERROR request 40§ for job #§ failed",
        "PYTHONHASHSEED=§\nAssertionError",
        "py311: FAIL code 1 (§.27=setup[§.84]+cmd[3.43] seconds)",
        "FAILED a.py::test_refund\na.py:3: ResourceWarning: § failed\n1 failed, 9 passed, § warnings in 0.1s",
    ],
)
def test_numbers_that_say_nothing_of_the_failure_are_noise(template):
    one, other = (template.replace("§", number) for number in ("117", "942"))
    assert read_check(one).signature == read_check(other).signature


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("", "cat: /app/{}.csv: No such file or directory"),
        ("", "{}: command not found"),
        ("", "make: *** [Makefile:5: {}] Error 1"),
        ("", '{{"level":"error","msg":"no {}"}}'),
        ("--- want\n+++ got\n@@ -1,8 +1,8 @@\n", "-{0} 12\n+{0} 11"),
        ("1,8c1,8\n", "< {0} 12\n---\n> {0} 11"),
    ],
)
def test_a_shrinking_list_of_complaints_is_progress(head, line):
    outputs = [head + "\n".join(line.format(name) for name in "stuvwxyz"[:left]) for left in range(8, 0, -1)]
    assert first_stop(*outputs) is None
    assert first_stop(*reversed(outputs)) == (5, "no-progress")


@pytest.mark.parametrize(
    ("output", "pattern", "score"),
    [
        ("TOTAL 120 30 75%\nTOTAL 120 12 90%", r"^TOTAL.* (\d+)%$", 90),
        ("p95: \x1b[1m1,204.5\x1b[0m ms", r"[\d,.]+ ms", 1204.5),
        ("p95: 1,204.5 ms", r"p95: ([\d,.]+)", 1204.5),
        ("loss=-1.5e-3", r"loss=(\S+)", -0.0015),
        ("loss=nan", r"loss=(\S+)", None),
        ("loss=1e999", r"loss=(\S+)", None),
        ("{" + '"a":1,' * 200 + '"f1":0.83,' + '"b":2,' * 200 + "}", r'"f1":([\d.]+)', 0.83),
    ],
)
def test_the_score_is_the_last_number_found(output, pattern, score):
    assert read_check(output, pattern).score == score


@pytest.mark.parametrize("unit", ["x", " ", "1", "[", "1 failed, ", "\x1b[", "a.b:1"])
def test_a_result_after_a_huge_line_is_read(unit):
    reading = read_check(unit * (20_000_000 // len(unit)) + "\n" + pytest_output("refund"), r"(\d+) passed")
    assert (reading.failing, reading.passing, reading.score) == (1, 9, 9)


@pytest.mark.parametrize("max_lines", [1, 2, 8])
def test_a_cut_trace_keeps_the_line_that_names_the_error(max_lines):
    python = f"{TRACEBACK}KeyError: 'a'\n\nDuring handling:\n\n{TRACEBACK}shop.Refused: no stock\ncleaning up\n"
    node = "TypeError: x is not a function\n" + "    at step (/app/job.js:3:9)\n" * 30
    for trace, naming in ((python, "shop.Refused: no stock"), (node, "TypeError: x is not a function")):
        lines = cut_trace(trace, max_lines).split("\n")
        assert naming in lines
        assert len(lines) <= max_lines


def test_an_excerpt_finds_the_error_among_chatter():
    chatter = "".join(f"12:00:01 INFO served page {n}\n" for n in range(1000))
    shown = excerpt(f"{chatter}12:00:02 ERROR the pool is exhausted\n{chatter}", 300)
    assert "ERROR the pool is exhausted" in shown


@given(st.text() | st.sampled_from([states["three"] for states in RECORDINGS.values()]), st.integers(0, 2000))
def test_an_excerpt_is_bounded(output, limit):
    assert len(excerpt(output, limit)) <= limit


@pytest.mark.parametrize(
    ("tool", "parts"),
    [
        ("jest", ["refund total", "Tests:       3 failed"]),
        ("maven", ["expected: <null> but was", "Tests run: 10, Failures: 3"]),
        ("pytest-q", ["E       assert <object", "3 failed, 7 passed"]),
    ],
)
def test_a_cut_test_report_keeps_the_error_and_the_counts(tool, parts):
    assert all(part in cut_trace(RECORDINGS[tool]["three"], 8) for part in parts)


def test_a_linters_rule_names_the_error_rather_than_the_source_that_it_quotes():
    finding = "UP024 [*] Replace aliased errors\n --> a.py:3:1\n  |\n  -     except socket.error:  # cannot fail\n\n"
    assert read_check(f"{finding * 3}Found 3 errors.").headline == "UP024 [*] Replace aliased errors (and 2 more)"


@pytest.mark.parametrize("tool", [*COUNTING_RUNNERS, "eslint", "jasmine", "mypy", "ruff"])
def test_a_wrappers_prefix_changes_nothing(tool):
    for prefix in PREFIXES[: 2 if tool in ("go-test-v", "tap", "jasmine") else None]:
        for output in (RECORDINGS[tool][state] for state in ("three", "two skipped") if state in RECORDINGS[tool]):
            if output.count("\n") > 1:
                assert read_check(prefixed(prefix, output)) == read_check(output), prefix


def test_projects_that_print_at_once_are_added_up():
    web, api = prefixed("web:test: ", pytest_output("a", "b")), prefixed("api:test: ", pytest_output("a"))
    lines = sorted((web + api).splitlines(), key=lambda line: "passed" in line)
    reading = read_check("\n".join([*lines, " Tasks: 0 successful, 2 total", " ERROR run failed: exited (1)"]))
    assert (reading.failing, reading.passing, reading.tool) == (3, 17, "pytest")


PAGES = ["login", "search", "basket", "error", "import", "profile", "help", "about"]


@pytest.mark.parametrize(
    "printed",
    [
        lambda left: "\n".join(f"- [ ] Build the {page} page" for page in left),
        lambda left: "\n".join(f"* [{' ' if page in left else 'x'}] {page}" for page in PAGES),
        lambda left: "\n".join(f"{n}. {page}" for n, page in enumerate(left, 1)),
        lambda left: "\n".join(f"src/{page}.py:3: # TODO port this" for page in left),
        lambda left: "\n".join(["Not ported:", *left, "make: *** [Makefile:2: check] Error 1"]),
        lambda left: f"Not ported: {', '.join(left)}",
        json.dumps,
        " ".join,
        lambda left: f"Tasks remaining: {len(left)}",
        lambda left: f"{len(left)} of 8 pages to go",
        lambda left: f"{8 - len(left)}/8 done",
        lambda left: f"{len(left)}",
    ],
)
def test_a_countdown_is_progress_however_it_is_printed(printed):
    outputs = [with_exit_code(printed(PAGES[done:]), 1) for done in range(8)]
    assert first_stop(*outputs) is None
    assert first_stop(*reversed(outputs)) == (5, "no-progress")
    assert first_stop(*outputs[:2] * 4)[1] == "oscillation"


@pytest.mark.parametrize("item", ['      "passes": false,', '    "status": "failed",', "TODO"])
def test_a_list_of_equal_lines_counts_down_too(item):
    outputs = [with_exit_code("\n".join([item] * left), 1) for left in range(8, 0, -1)]
    assert first_stop(*outputs) is None
    assert first_stop(*reversed(outputs)) == first_stop(*outputs[:2] * 4) == (3, "stagnation")


def test_a_log_that_repeats_itself_less_often_is_no_countdown():
    assert first_stop(*("12:00:01 ERROR no stock\n" * times for times in range(8, 0, -1))) == (3, "stagnation")


def dotnet(failing, total):
    verdict = "Failed!" if failing else "Passed!"
    return f"{verdict}  - Failed: {failing}, Passed: {total - failing}, Skipped: 0, Total: {total}, Duration: 80 ms\n"


SUMMARIES = [
    dotnet,
    lambda failing, total: f"{total} examples, {failing} failures\n",
    lambda failing, total: f"{total - failing}/{total} checks passed\n",
    lambda failing, total: (f"  {failing} failed\n" if failing else "") + f"  {total - failing} passed (2.1s)\n",
    lambda failing, total: f"{total} tests completed, {failing} failed\n" if failing else "",
    lambda failing, total: f"Tests: {total}, Failures: {failing}.\n" if failing else f"OK ({total} tests)\n",
    lambda failing, _: f"Found {failing} problems\n",
]


@pytest.mark.parametrize("summary", SUMMARIES)
@pytest.mark.parametrize("order", [list, reversed])
def test_each_projects_summary_counts(summary, order):
    def outputs(*pairs):
        return ["".join(order([summary(cart, 9), summary(api, 20)])) for cart, api in pairs]

    assert read_check(*outputs((8, 1))).failing == 9
    assert first_stop(*outputs(*((left, 1) for left in range(9, -1, -1)))) is None
    assert first_stop(*outputs((8, 1), *((left, 0) for left in range(8, 0, -1)))) is None
    assert first_stop(*outputs(*((left, 1) for left in range(2, 9)))) == (5, "no-progress")


def test_deleting_one_projects_failing_tests_is_no_progress():
    assert first_stop(*(dotnet(n, 2 + n) + dotnet(1, 20) for n in range(8, 0, -1))) == (5, "no-progress")


@pytest.mark.parametrize(
    "before",
    [
        "3 failed, 7 passed",
        "1 failed, 2 passed\n0 failed, 4 passed\n2 failed, 1 passed",
        "1 failed, 2 passed\n0 failed, 4 passed\n1 failed, 6 passed\n2 failed, 1 passed\n2 failed, 1 passed",
        "Suites: 1 failed, 2 passed",
        "Executed 4 of 10 (1 failed, 3 passed)\nExecuted 9 of 10 (3 failed, 6 passed)",
    ],
)
def test_summaries_of_the_same_tests_are_not_added_up(before):
    reading = read_check(f"{before}\nTests: 3 failed, 7 passed")
    assert (reading.failing, reading.passing) == (3, 7)


@pytest.mark.parametrize("stuck", [pytest_output("a"), dotnet(1, 20)])
def test_one_tools_standstill_does_not_hide_anothers_progress(stuck):
    lints = ["".join(f"{page}.py:1:1: F401 unused\n" for page in PAGES[done:]) for done in range(8)]
    assert first_stop(*(lint + stuck for lint in lints)) is None
    assert first_stop(*(lint + stuck for lint in reversed(lints))) == (5, "no-progress")


def test_retries_that_run_out_are_no_countdown():
    assert first_stop(*(f"connection refused, {n} retries left" for n in range(9, 0, -1)))


def test_a_checker_that_gives_up_in_unknown_words_sets_no_record():
    assert first_stop(*(f"Found {n} problems" for n in (9, 8, 1, 7, 6, 5, 4, 3))) is None
    assert first_stop(*(f"Found {n} problems" for n in (9, 8, 1, 8, 9, 10, 11, 12))) == (8, "no-progress")


@pytest.mark.parametrize(
    "template", ["Failure -> a_spec.lua @ §\nno", "L:  § | P: 7 | XY01 | Too wide", "a.pas(§) bad"]
)
def test_a_line_number_is_noise_however_it_is_written(template):
    assert read_check(template.replace("§", "3")).signature == read_check(template.replace("§", "14")).signature


@pytest.mark.parametrize("tool", ["pytest-q", "pytest-xdist", "unittest-v", "node-spec", "mocha", "jest"])
def test_a_syntax_error_is_broken_and_is_the_headline(tool):
    reading = read_check(RECORDINGS[tool]["broken"])
    assert (reading.broken, reading.failing) == (True, None)
    assert reading.headline.startswith("SyntaxError: ")


def test_a_headline_names_each_test_once_and_first_the_one_whose_error_it_quotes():
    failures = "FAILED a.py::test_add - assert 0\nFAILED b.py::test_add - assert 0\nERROR z.py\n"
    output = f"___ ERROR collecting z.py ___\nE   ImportError: no shop\n{failures}2 failed, 1 passed, 1 error in 1s"
    assert read_check(output).headline == "z.py, test_add and 1 more failed: ImportError: no shop"


@pytest.mark.parametrize("output", ["...\n3 passed in 0.1s", "Ran 3 tests in 0.1s\n\nOK", "3 examples, 0 failures"])
def test_passes_are_not_quoted_as_the_failure(output):
    assert read_check(with_exit_code(output, 4)).headline.startswith("The check exited with code 4")
    assert with_exit_code(pytest_output("a"), 1) == pytest_output("a")


@pytest.mark.parametrize("tool", RECORDINGS)
def test_output_that_lacks_any_of_its_lines_is_still_read(tool):
    chance = random.Random(tool)
    for output in RECORDINGS[tool].values():
        for kept in (0.2, 0.5, 0.8):
            lines = [line for line in output.splitlines() if chance.random() < kept]
            assert "\n" not in read_check("\n".join(lines)).headline


def test_a_file_that_fails_beside_tests_that_all_pass_has_a_headline():
    output = " FAIL  half.test.ts [ half.test.ts ]\nError: Cannot find module\n\n      Tests  24 passed (24)\n"
    assert "Cannot find module" in read_check(output).headline
