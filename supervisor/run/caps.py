"""Caps as people type them, in a flag or in a form."""

from collections.abc import Callable

from supervisor.goal.units import parse_count, parse_dollars, parse_duration, parse_tokens

_PARSERS: dict[str, Callable[[str], float]] = {
    "max_iterations": parse_count,
    "token_budget": parse_tokens,
    "cost_budget": parse_dollars,
    "time_budget": parse_duration,
}


def parse_cap(cap: str, text: str) -> float | None:
    """None for `none`. Raises `ValueError` with the cause."""
    if text.strip().lower() in ("none", "null", "off"):
        return None
    if (total := _PARSERS[cap](text)) <= 0:
        raise ValueError("it must be above 0, or `none`")
    return total


def flag_of(cap: str) -> str:
    return f"--{cap.replace('_', '-')}"
