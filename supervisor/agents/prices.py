"""What a model costs and how much it can read, from the goal or from the published figures."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

    from supervisor.goal.agents import Prices

# Pydantic AI's names for providers that the price list knows by another.
_PROVIDERS = {"bedrock": "aws", "google-cloud": "google", "openai-chat": "openai", "openai-responses": "openai"}
_WRITE_PREMIUM = 1.25  # Anthropic's. A provider that charges nothing extra reports no writes
_QUALIFIED = re.compile(r"([a-z][a-z_-]*)[:/](.+)")


def cost_of(
    model: str,
    *,
    input: int,  # noqa: A002 - the goal's word
    cached: int = 0,
    cache_write: int = 0,
    output: int,
    prices: "Prices | None" = None,
    base_url: str | None = None,
) -> float | None:
    """Dollars for one request, or None when the model has no known price.

    `model` is `provider:name`, `provider/name` or a bare name. `input` includes `cached` and `cache_write`.
    """
    total = max(input, cached + cache_write)
    if prices is not None:
        cached_price = prices.input if prices.cached_input is None else prices.cached_input
        write_price = prices.input * _WRITE_PREMIUM if prices.cache_write is None else prices.cache_write
        plain = total - cached - cache_write
        return (plain * prices.input + cached * cached_price + cache_write * write_price + output * prices.output) / 1e6
    if (published := _published(model, base_url)) is None:
        return None

    from genai_prices import Usage

    usage = Usage(input_tokens=total, cache_read_tokens=cached, cache_write_tokens=cache_write, output_tokens=output)
    return float(published.get_prices(datetime.now(UTC)).calc_price(usage)["total_price"])


def context_window_of(model: str, base_url: str | None = None) -> int | None:
    published = _published(model, base_url)
    return published.context_window if published else None


@lru_cache(maxsize=256)
def _published(model: str, base_url: str | None) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    provider, name = None, model
    if qualified := _QUALIFIED.fullmatch(model):
        provider, name = _PROVIDERS.get(qualified[1], qualified[1]), qualified[2]
    # An address says more than a wire format: `openai-chat:` reaches many providers.
    for provider_id, url in [(None, base_url)] * bool(base_url) + [(provider, None)]:
        try:
            return get_snapshot().find_provider_model(name, None, provider_id, url)[1]
        except LookupError:
            continue
    return None
