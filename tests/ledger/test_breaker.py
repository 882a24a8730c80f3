import random
import uuid
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor import BreakerConfig, Ledger, check_circuit_breaker
from supervisor.ledger.breaker import Totals, check_caps, decide
from supervisor.ledger.model import Attempt
from supervisor.ledger.tally import Tally
from tests.output.outputs import UNCAPPED, first_stop, ledger_of, pytest_output

NOOP = {"outcome": "noop"}
IDLE = {"outcome": "noop", "changed": False}
SUCCESS = {"outcome": "success"}


def failing(*counts, total=10):
    """No two of them are the same failure."""
    return [pytest_output(*(f"{n}_{k}" for k in range(count)), total=total) for n, count in enumerate(counts)]


def scored(*scores, better="higher"):
    return [{"error": "below the threshold", "score": score, "better": better} for score in scores]


def workspaces(fingerprints):
    return [SUCCESS | {"fingerprint": fingerprint} for fingerprint in fingerprints]


def lint(tool, count):
    code = {"ruff": "1: F401 unused", "mypy": " error: Bad"}[tool]
    return "".join(f"shop.py:{n}:{code} name{n}\n" for n in range(1, count + 1))


@pytest.mark.parametrize(
    ("attempts", "stop"),
    [
        ("AAA", (3, "stagnation")),
        (["A", NOOP, "A", NOOP, "A"], (5, "stagnation")),
        (["A", "A", SUCCESS, "A", "A"], None),
        ([{"error": "A", "repeated": 2}, "A"], (2, "stagnation")),
        (["A", "A", {"error": "B", "interrupted": True}, "A"], (4, "stagnation")),
        (["A", "A", {"error": "A", "interrupted": True}], None),
        ([{"error": "A", "agent": name} for name in "xxyy"], None),
        ([{"action": "same"}] * 3, (3, "stagnation")),
        ([{}] * 5, (5, "no-progress")),
        ("ABABA", (5, "oscillation")),
        ("ABCAB", (5, "oscillation")),
        ([{"error": error, "fingerprint": error} for error in "ABAB"], (4, "oscillation")),
        (workspaces("xyxy"), (4, "oscillation")),
        (workspaces("xyzxyz"), (6, "oscillation")),
        (workspaces("xxxxyzxw"), None),
        ("ABCDG", (5, "no-progress")),
        ([*"ABCD", NOOP, *"GHIJ"], None),
        ([IDLE] * 3, (3, "idle")),
        ([IDLE, IDLE, NOOP, IDLE, IDLE], None),
        ([NOOP | {"fingerprint": "x"}] * 4, (4, "idle")),
        ([NOOP] * 9, None),
    ],
)
def test_streaks(attempts, stop):
    assert first_stop(*attempts) == stop


@pytest.mark.parametrize(
    ("attempts", "stop"),
    [
        pytest.param(failing(8, 7, 6, 5, 4, 3, 2, 1), None, id="improving"),
        pytest.param(failing(4, 3, 4, 3, 4, 3, 4), 7, id="a flaky count"),
        pytest.param([pytest_output(*"abcdef"[:n], total=4 + n) for n in range(6, 1, -1)], 5, id="deleting tests"),
        pytest.param(
            [pytest_output("a", total=n) for n in range(2, 10)], None, id="more pass before the first failure"
        ),
        pytest.param([*failing(8), pytest_output("a", total=1), *failing(7, 6, 5, 4, 3)], None, id="no false record"),
        pytest.param([*failing(1), SUCCESS, *failing(8, 7, 6, 5, 4, 3)], None, id="new work after a success"),
        pytest.param([*"ABCD", *failing(8, 8)], None, id="the tests run at last"),
        pytest.param([*"ABCD", *scored(1, 0.5)], None, id="a score at last"),
        pytest.param([*(f"{c}Error\nscore: 0" for c in "ABCD"), "score: 0"], None, id="a zero for a crash is no score"),
        pytest.param([lint("ruff", 1), *(lint("mypy", n) for n in range(9, 1, -1))], None, id="the next checker"),
        pytest.param([*failing(3), *(lint("mypy", n) for n in range(9, 1, -1))], 5, id="the build broke"),
        pytest.param(
            [*failing(1), *("10 passed in 1s\n" + lint("ruff", n) for n in range(9, 1, -1))], None, id="then lint"
        ),
        pytest.param(scored(1, 2, 3, 4, 5, 6), None, id="a rising score"),
        pytest.param(scored(1, 2, 3, 4, 5, 6, better="lower"), 5, id="a rising latency"),
        pytest.param(scored(6, 5, 4, 3, 2, 1, better="lower"), None, id="a falling latency"),
        pytest.param([f"Too low. Total coverage: {n}%" for n in range(70, 78)], None, id="a score in the output"),
        pytest.param([{"error": "no", "failing": n} for n in range(8, 0, -1)], None, id="a stated count"),
    ],
)
def test_progress(attempts, stop):
    assert first_stop(*attempts) == (stop and (stop, "no-progress"))


def test_reasons_quote_their_evidence():
    a, b, c = (pytest_output(name) for name in ("refund", "coupon", "wallet"))
    assert "test_refund" in check_circuit_breaker(ledger_of(a, a, a)).reason
    cycle = check_circuit_breaker(ledger_of(a, b, c, a, b)).reason
    assert all(name in cycle for name in ("3 states", "test_refund", "test_coupon", "test_wallet"))


@pytest.mark.parametrize(
    ("rule", "attempts"),
    [("stagnation", "AAA"), ("oscillation", workspaces("xyxy")), ("no_progress", "ABCDG"), ("idle", [IDLE] * 3)],
)
def test_a_streak_warns_one_iteration_ahead_and_can_be_turned_off(rule, attempts):
    warnings = [bool(check_circuit_breaker(ledger_of(*attempts[:n])).warning) for n in (-2, -1)]
    assert warnings == [False, True]
    assert first_stop(*attempts, config=replace(UNCAPPED, **{rule: None})) is None


def test_a_high_limit_of_rounds_is_counted():
    assert first_stop(*workspaces("wxyz" * 9), config=replace(UNCAPPED, oscillation=8)) == (32, "oscillation")


def test_caps_trip_in_order_on_reaching_the_limit():
    config = BreakerConfig(token_budget=100, cost_budget=0.8, time_budget=60)
    totals = Totals(10, 100, sum([0.1] * 8), 60)
    order = []
    for cap in ("token_budget", "cost_budget", "time_budget", "max_iterations"):
        order.append(check_caps(totals, config).trigger)
        config = replace(config, **{cap: None})
    assert order == ["token-budget", "cost-budget", "time-budget", "max-iterations"]
    assert not check_caps(Totals(9, 99, 0.79, 59), BreakerConfig(token_budget=100, cost_budget=0.8)).escalate


@pytest.mark.parametrize("limit", [0, -1, True, "3", float("nan")])
def test_a_senseless_limit_is_refused(limit):
    with pytest.raises(ValueError, match="stagnation must be a positive number"):
        BreakerConfig(stagnation=limit)


def test_the_first_check_sets_the_level_and_starts_no_streak():
    first, *later = ledger_of(*failing(5, 6, 3, 4)).attempts
    tally = Tally().observe(first)
    assert (tally.attempts, tally.streaks.stalled, tally.best_iteration) == (0, 0, 0)
    for attempt in later:
        tally = tally.add(attempt)
    assert (tally.trend, tally.best_iteration, tally.streaks.stalled) == ((5, 6, 3, 4), 3, 1)


def test_the_best_iteration_is_a_pass_if_there_was_one():
    assert Tally.of(ledger_of(*failing(5), SUCCESS, *failing(4, 3))).best_iteration == 2
    assert Tally.of(ledger_of(*(SUCCESS | {"score": score} for score in (1, 9, 4)))).best_iteration == 2


def test_the_tally_stays_small():
    attempts = ({"error": f"Error: {n} {'x' * 300}", "action": "y" * 999, "fingerprint": str(n)} for n in range(200))
    assert len(Tally.of(ledger_of(*attempts)).model_dump_json()) < 20_000


EVENTS = st.lists(st.sampled_from([*failing(2, 3, 3, 4), "A", SUCCESS, IDLE, "resume", "check"]), max_size=14)


@settings(max_examples=40)
@given(EVENTS)
def test_a_live_run_and_its_exported_ledger_agree(events):
    tally, exported = Tally(), []
    for event in events:
        if event == "resume":
            tally = tally.clear_streaks()
        elif event == "check":
            tally = tally.observe(Attempt(outcome="failure", error=failing(4)[0]))
        else:
            attempt = tally.annotate(ledger_of(event).attempts[0])
            tally = tally.add(attempt)
            exported.append(attempt.to_dict())
            ledger = Ledger.model_validate({"goal": "g", "attempts": exported})
            assert check_circuit_breaker(ledger) == decide(tally, Totals(len(exported)), BreakerConfig())
        tally = Tally.model_validate_json(tally.model_dump_json())


def service_log(causes, noise):
    def line(level, text):
        stamp = datetime.fromtimestamp(noise.uniform(1e9, 2e9), UTC).isoformat()
        return f"{stamp} \x1b[{noise.randint(31, 36)}m{level}\x1b[0m pid={noise.randint(2, 99999)} {text}"

    lines = [line("INFO", f"served {noise.randint(1, 99)} pages") for _ in range(noise.randint(0, 3))]
    for cause in causes * noise.randint(1, 2):
        place = f"/tmp/tmp{noise.getrandbits(32):x}/shop.py:{noise.randint(1, 999)}"
        peer = f"localhost:{noise.randint(1024, 65535)}"
        ids = f"{uuid.UUID(int=noise.getrandbits(128))} <Pool at 0x7f{noise.getrandbits(40):010x}>"
        lines.append(line("ERROR", f"{cause} failed at {place} via {peer} after {noise.random() * 99:.2f}ms {ids}"))
    noise.shuffle(lines)
    return noise.choice(["\n", "\r\n"]).join(["=" * noise.randint(3, 80), *lines])


@settings(max_examples=40)
@given(st.lists(st.sampled_from([["refund"], ["coupon"], ["refund", "wallet"]]), min_size=3, max_size=6), st.integers())
def test_noise_never_changes_a_verdict(run, seed):
    noise = random.Random(seed)
    noisy = [service_log(causes, noise) for causes in run]
    quiet = ["\n".join(f"ERROR {cause} failed" for cause in causes) for causes in run]
    assert first_stop(*noisy) == first_stop(*quiet)
