"""Small helpers for text that people read."""

import math
import re
from collections.abc import Sequence

ESCAPES = re.compile(
    r"""\x1b\[[0-?]*[ -/]*[@-~]                    # colours and cursor moves
      | \x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)  # titles, links and the clipboard
      | \x1b[()][0-9A-Z]                           # character sets
      | [\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]""",
    re.VERBOSE,
)


def plain(text: str) -> str:
    """`text` without anything that a terminal would obey or a database refuse."""
    return ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(plain(text[: limit * 20]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def clip(text: str, limit: int) -> str:
    """At most `limit` characters of `text`: its head and its tail, around a note of what went."""
    if len(text) <= limit:
        return text
    keep = max(0, limit - len(_gap(len(text))))
    head, tail = keep // 2, keep - keep // 2
    return (text[:head] + _gap(len(text) - keep) + text[len(text) - tail :])[:limit]


def _gap(size: int) -> str:
    return f"\n[… {size:,} characters cut …]\n"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 20) -> str:
    more = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(one_line, names[:most])) + more


def duration(seconds: float) -> str:
    """As a goal file would say it: 45s, 12m5s, 1h30m."""
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes}m" if minutes else f"{hours}h"
    if minutes:
        return f"{minutes}m{rest}s" if rest else f"{minutes}m"
    return f"{round(seconds, 1):g}s" if seconds < 10 else f"{rest}s"


def dollars(amount: float) -> str:
    """A small amount gets the places that it needs, so that nothing which was paid for reads as free."""
    if 0 < amount < 0.001:
        return f"${amount:.{1 - math.floor(math.log10(amount))}f}".rstrip("0")
    return f"${amount:,.4f}" if 0 < amount < 0.1 and round(amount, 2) != amount else f"${amount:,.2f}"


def without_sign_off(reply: str) -> str:
    return re.sub(r"(?m)^(Subject: .*|\W*DONE\W*)$", "", reply).strip()
