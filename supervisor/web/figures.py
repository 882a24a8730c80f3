"""Numbers as people read them."""

from decimal import Decimal

_SMALLEST, _LARGEST = 1e-9, 1e15


def figure(number: float) -> str:
    """15,250 or 0.00042: every digit that a check printed, and an exponent only where there is no room without."""
    digits = f"{number:.15g}"
    return f"{Decimal(digits):,f}" if not number or _SMALLEST <= abs(number) < _LARGEST else digits


def compact(number: float) -> str:
    """950, 12.4k, 2M."""
    rounded = float(f"{number:.3g}")
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"
