"""Telling that a list of what is left has shrunk, whatever its items look like."""

import re
from dataclasses import dataclass
from zlib import crc32

from supervisor.ledger.noise import denoise

_BITS = 512


@dataclass(frozen=True)
class Listing:
    """An output taken as a list, in a size that does not grow with it. Its items may be lines or share one."""

    length: int
    """In words."""
    words: str
    """A Bloom filter of them, in hexadecimal. Numbers are left out, since a list is numbered anew as it shrinks."""

    @classmethod
    def of(cls, lines: list[str]) -> "Listing":
        text = "\n".join({denoise(line) for line in lines} - {""})
        bits = {crc32(word.encode()) % _BITS for word in set(re.findall(r"[^\W\d]+", text))}
        counted = re.fullmatch(r"\d{1,9}", text)  # by `wc -l` or `grep -c`
        return cls(int(text) if counted else len(re.findall(r"\w+", text)), f"{sum(1 << bit for bit in bits):x}")

    def is_left_of(self, earlier: "Listing") -> bool:
        """Whether this is `earlier` with items taken out, and none put in.

        Where more than half went at once, the check has more likely died.
        """
        shorter = earlier.length // 2 <= self.length < earlier.length
        return shorter and not int(self.words, 16) & ~int(earlier.words, 16)


@dataclass(frozen=True)
class Countdown:
    """A list, followed from one check to the next."""

    last: Listing | None = None
    shrinking: bool = False
    shortest: int | None = None
    """The least length that has counted as progress."""

    def after(self, listing: Listing | None) -> "tuple[Countdown, bool]":
        """Also whether `listing` is progress. It must shrink twice, since one error may be part of another."""
        if listing == self.last:
            return self, False
        if not (listing and self.last and listing.is_left_of(self.last)):
            return Countdown(listing, shortest=self.shortest), False
        progress = self.shrinking and (self.shortest is None or listing.length < self.shortest)
        return Countdown(listing, True, listing.length if progress else self.shortest), progress
