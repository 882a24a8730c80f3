from types import SimpleNamespace

import pytest

from supervisor.agents.prices import context_window_of, cost_of


@pytest.mark.parametrize(
    ("qualified", "bare"),
    [
        ("google:gemini-2.5-pro", "gemini-2.5-pro"),
        ("openai-chat:gpt-4o", "gpt-4o"),
        ("anthropic/claude-sonnet-4-5", "claude-sonnet-4-5"),
    ],
)
def test_a_model_is_found_with_or_without_its_provider(qualified, bare):
    assert cost_of(qualified, input=1000, output=100) == cost_of(bare, input=1000, output=100) > 0


def test_reading_a_cache_is_cheaper_and_writing_one_dearer():
    plain, read, written = (
        cost_of("anthropic:claude-sonnet-4-5", input=1000, output=0, **cache)
        for cache in ({}, {"cached": 900}, {"cache_write": 900})
    )
    assert read < plain < written


def test_an_address_names_the_provider_behind_a_compatible_server():
    assert cost_of("openai-chat:deepseek-chat", input=1000, output=1) is None
    assert cost_of("openai-chat:deepseek-chat", input=1000, output=1, base_url="https://api.deepseek.com/v1") > 0


def test_a_local_model_has_no_published_figures():
    assert cost_of("ollama:deepseek-r1", input=1, output=1) is None
    assert context_window_of("openai-chat:my-own") is None


@pytest.mark.parametrize(("cached_input", "expected"), [(0.5, 11.25), (None, 12.0)])
def test_the_goals_prices_come_first(cached_input, expected):
    prices = SimpleNamespace(input=2.0, cached_input=cached_input, cache_write=None, output=10.0)
    assert cost_of("gpt-4o", input=10**6, cached=500_000, output=10**6, prices=prices) == expected


@pytest.mark.parametrize(("cache_write", "expected"), [(4.0, 3.0), (None, 2.25)])
def test_cache_writes_have_a_price_of_their_own(cache_write, expected):
    prices = SimpleNamespace(input=2.0, cached_input=None, cache_write=cache_write, output=10.0)
    assert cost_of("any", input=10**6, cache_write=500_000, output=0, prices=prices) == expected


def test_the_published_window():
    assert context_window_of("openai-chat:gpt-4o") == 128_000
