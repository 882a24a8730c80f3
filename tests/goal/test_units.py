from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor.goal.units import parse_count, parse_dollars, parse_duration, parse_price, parse_share, parse_tokens
from supervisor.model.text import duration

READINGS = {
    parse_count: {
        10: ["10", " 10 ", "+10", "010", "10.0", "\uff11\uff10", "\u0661\u0660"],
        200_000: ["200k", "200K", "200 k", "200,000", "0.2M", "200 thousand"],
        1_000_000: ["1,000,000", "1_000_000", "1 000 000", "1\u202f000\u202f000", "1.000.000", "10,00,000", "1e6"],
        1_100_000: ["1.1M", "1,1M", "1.1 million", "1'100'000"],
    },
    parse_tokens: {2_000_000: ["2m", "2M", "2M tokens", "2,000,000"]},
    parse_dollars: {
        5: ["5", "$5", "$ 5.00", "5$", "5 USD", "US$5", "5 dollars"],
        0.5: ["0.5", ".50", "$0,50", "0.500"],
        1250.5: ["1,250.50", "1.250,50", "1 250,5", "1.2505k"],
    },
    parse_price: {1.875: ["1.875", "$1.875"], 0.075: ["0.075"]},
    parse_duration: {
        5400: ["1h30m", "1h 30m", "90m", "90 min", "1.5h", "1,5 h", "1H30M", "1 hour and 30 minutes", "5400s"],
        0.25: ["250ms", ".25s"],
        8 * 86400: ["1w1d", "8 days"],
    },
    parse_share: {0.7: ["0.7", "70%", "70 %", "0,7"]},
}


@pytest.mark.parametrize("parse", READINGS)
def test_one_meaning_is_accepted(parse):
    expected = {text: value for value, texts in READINGS[parse].items() for text in texts}
    assert {text: parse(text) for text in expected} == expected


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_count, "1.000", "thousands or decimals. Write 1000 or 1$"),
        (parse_count, "5m", "millions or minutes"),
        (parse_count, "2.5", "not a whole number"),
        (parse_count, "-3", "negative"),
        (parse_count, "1,0000", "not a number"),
        (parse_count, "10²", "a power"),
        (parse_count, "0x10", "not a count"),
        (parse_count, "1e99", "too large"),
        (parse_count, "9" * 5000, "too long"),
        (parse_dollars, "$1.125", "Write 1125 or 1.1250"),
        (parse_dollars, "€5", "US dollars"),
        (parse_dollars, "nan", "US dollars"),
        (parse_dollars, ".inf", "US dollars"),
        (parse_duration, "30", "no unit. Write 30s, 30m, 30h or 30d"),
        (parse_duration, "1:30", "1h30m or 1m30s"),
        (parse_duration, "1h30", "not a duration"),
        (parse_duration, "1h1h", "not a duration"),
        (parse_duration, "3M", "minutes or months"),
        (parse_duration, "9999w", "ten years"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_two_meanings_or_none_are_refused_with_the_cause(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


@given(st.integers(0, 10**6))
def test_what_we_print_reads_back(number):
    assert parse_count(f"{number:,}") == number
    assert parse_duration(duration(number * 60)) == number * 60


@given(st.text("019.,_' ekmMhs$%-:", max_size=8))
def test_any_text_is_a_value_or_a_value_error(text):
    for parse in READINGS:
        with suppress(ValueError):
            assert parse(text) >= 0
