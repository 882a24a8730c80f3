"""Counts, dollars, durations and caps as people type them. What has two meanings raises ValueError with both."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from decimal import Decimal

from supervisor.errors import SupervisorError

LARGEST = 10**15
LONGEST = 10 * 365 * 86400

_NUMBER = r"[0-9.][0-9.,_' ]*?(?:e[+-]?[0-9]{1,2})?"
_SCALES = {"": 1, "k": 10**3, "thousand": 10**3, "m": 10**6, "million": 10**6, "b": 10**9, "billion": 10**9}
_SECONDS = {
    spelling: Decimal(seconds)
    for spellings, seconds in [
        ("ms msec millisecond milliseconds", "0.001"),
        ("s sec secs second seconds", "1"),
        ("m min mins minute minutes", "60"),
        ("h hr hrs hour hours", "3600"),
        ("d day days", "86400"),
        ("w week weeks", "604800"),
    ]
    for spelling in spellings.split()
}


def parse_count(text: str) -> int:
    """A whole number, such as 10, 200k, 1.5M or 1,000,000."""
    typed = _tidy(text)
    match = re.fullmatch(rf"({_NUMBER}) ?([a-z]*)", typed, re.IGNORECASE)
    if match and match[2] == "m":
        raise ValueError(f"`{typed}` could be millions or minutes. For millions, write {match[1]}M")
    if not match or match[2].lower() not in _SCALES:
        raise ValueError(f"`{typed}` is not a count. Write a whole number, such as 10, 200k or 2M")
    count = _decimal(match[1]) * _SCALES[match[2].lower()]
    if count != count.to_integral_value():
        raise ValueError(f"`{typed}` is not a whole number")
    if count > LARGEST:
        raise ValueError(f"`{typed}` is too large")
    return int(count)


def parse_tokens(text: str) -> int:
    """A count of tokens. Nobody measures those in minutes, so here 2m is two million."""
    return parse_count(re.sub(r"m$", "M", re.sub(r"(?i) ?tokens$", "", _tidy(text))))


def parse_price(text: str) -> float:
    """US dollars for a million tokens. None costs thousands, so here the point in 1.875 marks decimals."""
    return parse_dollars(re.sub(r"^(\$?[0-9]+\.[0-9]{3})$", r"\g<1>0", _tidy(text)))


def parse_dollars(text: str) -> float:
    """US dollars, such as 5, $5, 0.50 or 1,200 USD."""
    typed = _tidy(text)
    match = re.fullmatch(rf"(?:(?:us)?\$|usd)? ?({_NUMBER}) ?(k?) ?(?:\$|usd|dollars?)?", typed, re.IGNORECASE)
    if not match:
        raise ValueError(f"`{typed}` is not an amount in US dollars. Write one such as 5, $5 or 0.50")
    amount = _decimal(match[1]) * (1000 if match[2] else 1)
    if amount > LARGEST:
        raise ValueError(f"`{typed}` is too large")
    return float(amount)


def parse_duration(text: str) -> float:
    """Seconds, from a duration such as 90s, 1h30m or 2 hours."""
    typed = _tidy(text)
    if re.fullmatch(_NUMBER, typed):
        raise ValueError(f"`{typed}` has no unit. Write {typed}s, {typed}m, {typed}h or {typed}d")
    if re.fullmatch(r"[0-9]+:[0-9]+", typed):
        first, second = typed.split(":")
        raise ValueError(f"`{typed}` could be {first}h{second}m or {first}m{second}s. Write the one that you mean")
    term = r"([0-9.][0-9.,]*) ?([A-Za-z]+)(?:,? (?:and )?)?"
    terms = re.findall(term, typed) if re.fullmatch(f"(?:{term})+", typed) else []
    if [unit for _, unit in terms] == ["M"]:
        raise ValueError(f"`{typed}` could be minutes or months. For minutes, write {typed.lower()}")
    units = [_SECONDS.get(unit.lower(), Decimal(0)) for _, unit in terms]
    if not units or not all(units) or units != sorted(set(units), reverse=True):
        raise ValueError(f"`{typed}` is not a duration. Write one such as 90s, 15m, 1h30m or 2d")
    seconds = sum(_decimal(number) * unit for (number, _), unit in zip(terms, units, strict=True))
    if seconds > LONGEST:
        raise ValueError(f"`{typed}` is longer than ten years")
    return float(seconds)


def parse_share(text: str) -> float:
    """A share of a whole, such as 0.7 or 70%."""
    typed = _tidy(text)
    match = re.fullmatch(rf"({_NUMBER}) ?(%?)", typed)
    if not match:
        raise ValueError(f"`{typed}` is not a share. Write one such as 0.7 or 70%")
    return float(_decimal(match[1]) / (100 if match[2] else 1))


def _tidy(text: str) -> str:
    """`text` with the digits, signs and spaces of any script turned into ASCII ones."""
    if len(text) > 60:
        raise ValueError("this is too long to be a number")
    typed = "".join(str(unicodedata.decimal(character, character)) for character in text)
    if any(unicodedata.category(character) == "No" for character in typed):  # NFKC would read 10² as 102
        raise ValueError(f"`{typed}` has a power or a fraction in it. Write it with plain digits")
    typed = " ".join(unicodedata.normalize("NFKC", typed).replace("\u2019", "'").split()).removeprefix("+")
    if re.match(r"\$?[-\u2212]\$?[0-9.]", typed):
        raise ValueError(f"`{typed}` is negative")
    return typed


def _decimal(number: str) -> Decimal:
    """The value of digits with separators. Much of the world swaps the point and the comma."""
    if re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", number):
        whole, decimal = number.replace(".", ""), number.rstrip("0").rstrip(".")
        decimal = number + "0" if decimal == number else decimal
        raise ValueError(f"the point in `{number}` could mark thousands or decimals. Write {whole} or {decimal}")
    if re.fullmatch(r"(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?", number):
        return Decimal(number)
    grouped = r"[1-9][0-9]{0,2}(?:MARK[0-9]{2,3})*MARK[0-9]{3}"  # by threes, or by twos as in 10,00,000
    for marks, point in ((",' ", "."), (".' ", ",")):
        for mark in marks:
            if re.fullmatch(grouped.replace("MARK", re.escape(mark)) + f"(?:[{point}][0-9]+)?", number):
                return Decimal(number.replace(mark, "").replace(point, "."))
    if re.fullmatch(r"[0-9]+,[0-9]{1,2}|0,[0-9]+", number):
        return Decimal(number.replace(",", "."))
    raise ValueError(f"`{number}` is not a number. Write one such as 1500, 1,500 or 1.5")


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
