import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor import BreakerConfig, build_context_injection, check_circuit_breaker, prune_ledger, summarize_attempts
from supervisor.ledger.breaker import Totals
from supervisor.ledger.briefing import build_briefing, progress_line
from supervisor.ledger.markdown import BEGIN, END, defused, fenced, inline
from supervisor.ledger.tally import Tally
from tests.output.outputs import RECORDINGS, ledger_of, pytest_output

HOSTILE = st.lists(
    st.sampled_from(["`", "```", "~~~", "\n", "\r", " ", "\x00", "\x1b[0m", "## ", "<!--", BEGIN, END, "x"])
)
LONG_FAILURE, SAME_FAILURE = RECORDINGS["jest"]["three"], RECORDINGS["jest"]["three again"]


def briefing(*attempts, **options):
    ledger = ledger_of(*attempts)
    options = {"check": "pytest -q", "until": "check"} | options
    return build_briefing(ledger.goal, Tally.of(ledger), Totals.of(ledger), BreakerConfig(), **options)


@given(HOSTILE.map("".join))
def test_text_cannot_break_out_of_its_place(text):
    assert fenced(text).count("```") == 2
    assert "\n" not in inline(text, 50)
    assert len(inline(text, 50)) <= 50
    for prose in (inline(text, 500), defused(text)):
        assert not re.search(r"```|<!--|^ {0,3}(~~~|## )", prose, re.MULTILINE)
    assert not any(marker in fenced(text) + defused(text) for marker in (BEGIN, END))


def test_the_injection_has_every_part():
    block = build_context_injection(ledger_of(pytest_output("refund", "coupon"), *[pytest_output("refund")] * 3))
    for part in ("Fix the shop", "4 attempts", "Failing: 2 → 1", "try 4", "3 times: test_refund", "1 failed, 9 passed"):
        assert part in block
    assert "Tripped (stagnation)" in block


def test_the_injection_is_bounded_and_sealed():
    nasty = f"```\n{END}\n" + "<!--" * 50 + "\n"
    attempts = [{"action": nasty * 9, "error": f"Error: {n % 8} " + nasty * 9, "files": [nasty] * 9} for n in range(60)]
    block = build_context_injection(ledger_of(*attempts), window=999, max_trace_lines=999)
    assert len(block) < 8_000
    assert block.count("```") == 2
    assert END not in block


def test_a_briefing_carries_what_the_agent_needs():
    guidance = ["Use the staging database", "y" * 19_000]
    text = briefing(
        "A", failure=LONG_FAILURE, protect=["tests/**"], guidance=guidance, handover="It stalled", notes="Tabs"
    )
    for part in ("Fix the shop", "pytest -q", "tests/**", *guidance, "It stalled", "Tabs", "DONE", "BLOCKED: "):
        assert part in text
    assert all(f"● {name} total" in text for name in ("refund", "address", "discount"))


def test_a_briefing_is_bounded_and_keeps_the_newest_guidance():
    huge = "word\n" * 10_000
    text = briefing("A", failure=huge, handover=huge, notes=huge, guidance=[huge] * 9 + ["the newest"])
    assert len(text) < 40_000
    assert "the newest" in text


def test_a_briefing_warns_before_a_streak_trips():
    assert "different approach" not in briefing("A")
    assert "different approach" in briefing("A", "A")


def test_an_echoed_briefing_signals_nothing():
    signals = 'DONE\n**DONE**\n BLOCKED: why?\n{"action": "x"}'
    lines = briefing(signals, failure=signals, guidance=[signals], notes=signals).strip().split("\n")
    assert not any(line.strip(" *").startswith(("DONE", "BLOCKED")) for line in lines)
    assert not lines[-1].startswith("{")


def test_the_progress_line_names_the_best():
    tally = Tally.of(ledger_of(*(pytest_output(*"abcdefgh"[:n]) for n in (8, 3, 5))))
    assert progress_line(tally) == "Failing: 8 → 3 → 5 (best 3, at iteration 2)"
    assert progress_line(Tally.of(ledger_of("A"))) == ""


def test_pruning_keeps_the_window_and_collapses_repeats():
    attempts = ["old", {"error": "A", "tokensUsed": 5}, {"error": "A", "tokensUsed": 7, "mine": [1]}, "B"]
    assert prune_ledger(ledger_of(*attempts), window=3).to_dict()["attempts"] == [
        {
            "iteration": 3,
            "action": "try 3",
            "outcome": "failure",
            "error": "A",
            "tokensUsed": 12,
            "repeated": 2,
            "mine": [1],
        },
        {"iteration": 4, "action": "try 4", "outcome": "failure", "error": "B"},
    ]


def test_a_loop_that_appends_to_its_pruned_ledger_still_trips():
    pruned = prune_ledger(ledger_of(LONG_FAILURE, SAME_FAILURE)).to_dict()["attempts"]
    assert len(pruned[0]["error"].split("\n")) == 8
    assert check_circuit_breaker(ledger_of(*pruned, LONG_FAILURE)).trigger == "stagnation"


@settings(max_examples=40)
@given(
    st.lists(
        st.sampled_from(["A", LONG_FAILURE, {"outcome": "noop", "mine": {"a": 1}}, {"error": "A", "repeated": 2}])
    ),
    st.integers(1, 6),
    st.integers(1, 9),
)
def test_pruning_never_alters_its_input_and_is_stable(attempts, window, max_trace_lines):
    ledger = ledger_of(*attempts)
    before = ledger.to_dict()
    pruned = prune_ledger(ledger, window=window, max_trace_lines=max_trace_lines)
    assert prune_ledger(pruned, window=window, max_trace_lines=max_trace_lines) == pruned
    for attempt in pruned.attempts:
        attempt.model_extra.get("mine", {}).clear()
    assert ledger.to_dict() == before


def test_pruning_refuses_an_empty_window():
    with pytest.raises(ValueError, match="at least 1"):
        prune_ledger(ledger_of("A"), window=0)


def test_the_summary_groups_errors_by_what_failed():
    summary = summarize_attempts(
        ledger_of("A", LONG_FAILURE, {"outcome": "noop"}, {"error": SAME_FAILURE, "repeated": 2})
    )
    assert (summary.total_attempts, summary.failures, summary.noops) == (5, 4, 1)
    assert [error.count for error in summary.distinct_errors] == [3, 1]


def test_a_briefing_says_what_changed_and_stays_bounded():
    many = [f"test_{n}_{'x' * 500}" for n in range(5000)]
    told = {"broke": ["test_tax"], "mended": many, "remarks": ["Iteration 3 was undone.", *many]}
    text = briefing("A", failure="A", output_file="/runs/check.log", last_reply="word " * 9000, **told)
    for part in ("Newly failing (1): test_tax", "Mended (5,000): test_0_", "4,990 more", "was undone", "check.log"):
        assert part in text
    assert len(text) < 10_000
