"""What is read from a check's output. These values are stored as JSON, so a new field needs a default."""

import re
from dataclasses import dataclass
from enum import IntEnum
from zlib import crc32

from supervisor.output.noise import denoise, is_logged

_BITS = 512


class Stage(IntEnum):
    """How far a check got. Counts from different stages cannot be compared."""

    BROKEN = 0
    CHECKED = 1
    TESTED = 2


@dataclass(frozen=True)
class WordList:
    """An output taken as a list, in a size that does not grow with it. Its items may be lines or share one."""

    length: int
    """In words."""
    words: str
    """A Bloom filter of them, in hexadecimal. Numbers are left out, since a list is numbered anew as it shrinks."""

    @classmethod
    def of(cls, lines: list[str]) -> "WordList":
        # Items may look alike, as `"done": false` does. But a log that says one thing many times has said one thing.
        items = [denoise(line) for line in lines if not is_logged(line)]
        text = "\n".join(filter(None, [*items, *{denoise(line) for line in lines if is_logged(line)}]))
        bits = {crc32(word.encode()) % _BITS for word in set(re.findall(r"[^\W\d]+", text))}
        counted = re.fullmatch(r"\d{1,9}", text)  # by `wc -l` or `grep -c`
        return cls(int(text) if counted else len(re.findall(r"\w+", text)), f"{sum(1 << bit for bit in bits):x}")

    def is_left_of(self, earlier: "WordList") -> bool:
        """Whether this is `earlier` with items taken out, and none put in.

        Where more than half went at once, the check has more likely died.
        """
        shorter = earlier.length // 2 <= self.length < earlier.length
        return shorter and not int(self.words, 16) & ~int(earlier.words, 16)


@dataclass(frozen=True)
class Reading:
    signature: str = ""
    """Equal for two outputs that show the same failure. Empty if there was no output."""
    headline: str = ""
    failing: int | None = None
    passing: int | None = None
    ran: int | None = None
    """How many tests had their turn, where a runner says so. `failing` may also count subtests, or a lint's finds."""
    score: float | None = None
    rating: float | None = None
    """A figure that the output itself calls a score, coverage or the like, where higher is better."""
    tool: str = ""
    stage: Stage | None = None
    checks_passed: int = 0
    """Of a goal that has several."""
    errors: int | None = None
    """How many a broken check reported. They are not `failing`: one syntax error may stop every test."""
    listing: WordList | None = None
    """For an output with no score. It can show progress where the counts are missing, or stand still."""

    @property
    def broken(self) -> bool:
        """The check gave up early, as at a syntax error."""
        return self.stage is Stage.BROKEN


@dataclass(frozen=True)
class TestRun:
    """What a check showed of its tests."""

    __test__ = False  # pytest would collect it by its name

    runners: tuple[str, ...] = ()
    """Empty if no test runner reported. One that says it ran nothing is here, with no counts."""
    passing: int = 0
    failing: int = 0
    skipped: int = 0
    passed_names: frozenset[str] = frozenset()
    """Many runners name only their failures, so a name that is missing here proves nothing."""
    failed_names: frozenset[str] = frozenset()
    broken: bool = False
    """A collection, import or compile error kept tests from running."""
    cut_short: bool = False
    """A runner stopped at a failure."""
    by_package: bool = False
    """The counts are of packages, as `go test` gives them without `-v`."""
    summaries: int = 1
    """Each run of a runner prints at least one."""
