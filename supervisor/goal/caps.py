"""Caps as people type them, in a flag or in a form."""

from collections.abc import Callable, Mapping

from supervisor.errors import SupervisorError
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


def read_caps(caps: Mapping[str, float | str | None]) -> dict[str, float | None]:
    """Totals as a program gives them: as text, as None, or as numbers, of which a time is in seconds."""
    totals = {}
    for cap, total in caps.items():
        if cap not in _PARSERS:
            raise SupervisorError(f"There is no cap '{cap}'. Choose from {', '.join(_PARSERS)}.")
        unit = "s" if cap == "time_budget" else ""
        text = f"{total:.6f}".rstrip("0").rstrip(".") + unit if isinstance(total, float | int) else str(total)
        try:
            totals[cap] = parse_cap(cap, text)
        except ValueError as error:
            raise SupervisorError(f"{cap}: {error}") from None
    return totals
