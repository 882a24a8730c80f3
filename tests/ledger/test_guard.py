import pytest

from supervisor import LoopGuard


def verdicts(steps, **options):
    """A letter for each step up to the first stop: "." go on, "w" warn, "S" stop."""
    guard, letters = LoopGuard(**options), ""
    for command, output, *error in steps:
        verdict = guard.observe(tool="shell", input=command, output=output, is_error=bool(error))
        letters += "S" if verdict.stop else "w" if verdict.warn else "."
        if verdict.stop:
            break
    return letters


def between_edits(step, times):
    return [each for n in range(times) for each in ((f"edit {n}", "edited"), step)]


def test_a_repeat_is_warned_and_then_stopped():
    assert verdicts([("status", "pending")] * 12) == "..wwS"
    assert verdicts([("true", "")] * 12) == "..wwS"


def test_fresh_timings_hide_no_repeat():
    assert (
        verdicts([("pytest", f"12:00:0{n} <Cart at 0x7f00{n}a> failed in 0.{n}1s", True) for n in range(9)]) == "..wwS"
    )


def test_edits_that_never_change_the_result_are_a_loop():
    assert verdicts(between_edits(("pytest", "1 failed in 0.1s", True), 9)) == ".....w.w.S"


@pytest.mark.parametrize("length", [2, 3, 8])
def test_a_cycle_is_warned_named_and_stopped(length):
    steps = [(f"cat {n}", f"text {n}") for n in range(length)]
    assert verdicts(steps * 5).endswith("wS")
    guard = LoopGuard()
    *_, last = (guard.observe(tool="shell", input=command, output=output) for command, output in steps * 3)
    assert all(command in last.reason for command, _ in steps)


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([("status", f"{n}/12") for n in range(12)], id="polling"),
        pytest.param([("status", f"{n // 2}/40 copied") for n in range(80)], id="slow polling"),
        pytest.param([("status", f"{n}s left") for n in range(12, 0, -1)], id="a countdown"),
        pytest.param(
            [step for n in range(12) for step in (("wait", "waited a bit"), ("status", f"{n}/12"))], id="waits"
        ),
        pytest.param([("status", "x" * 5000 + str(n) + "x" * 5000) for n in range(12)], id="news in a long line"),
        pytest.param(between_edits(("git add -A", ""), 30), id="a silent routine"),
        pytest.param(between_edits(("pytest", "10 passed in 0.1s"), 30), id="tests that keep passing"),
        pytest.param(
            [step for n in range(40, 0, -1) for step in ((f"edit {n}", "edited"), ("pytest", f"{n} failed", True))],
            id="fewer tests fail after each edit",
        ),
        pytest.param([(f"cat {n}", f"text {n}") for n in range(3000)], id="thousands of distinct steps"),
        pytest.param([(f"grep word{n}", "exit code 1", True) for n in range(20)], id="searches that find nothing"),
        pytest.param([(f"cat {n}", f"text {n}") for n in range(12)] * 2, id="reading files again"),
        pytest.param([("ls", "a b") if n % 40 == 0 else (f"cat {n}", "text") for n in range(400)], id="far apart"),
    ],
)
def test_healthy_work_is_left_alone(steps):
    assert set(verdicts(steps)) == {"."}


def test_one_error_whatever_is_asked_is_a_loop():
    assert verdicts([(f"patch {n}", "The patch is malformed", True) for n in range(12)]) == "....wwwS"


def test_ignored_tools_may_repeat():
    assert set(verdicts([("status", "pending")] * 12, ignore_tools=["shell"])) == {"."}


def test_the_order_of_a_calls_keys_does_not_matter():
    assert verdicts([({"a": 1, "b": 2}, "same"), ({"b": 2, "a": 1}, "same")] * 3) == "..wwS"


@pytest.mark.parametrize(
    "clean",
    [
        "All checks passed!",
        "\n> shop@1.0.0 typecheck\n> tsc --noEmit\n",
        "Success: no issues found in 12 source files",
        "0 errors, 0 warnings, 0 informations",
        "    Finished `dev` profile [unoptimized] target(s) in 0.31s",
        "Checked 4 files in 3ms. No fixes applied.",
        "ok  \texample.com/shop\t0.003s",
        "12 examples, 0 failures",
    ],
)
def test_a_clean_lint_is_a_loop_only_with_no_work_between(clean):
    assert set(verdicts(between_edits(("lint", clean), 12))) == {"."}
    assert verdicts([("lint", clean)] * 9) == "..wwS"
