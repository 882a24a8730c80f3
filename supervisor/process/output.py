"""Turns a child's bytes into masked text of bounded size."""

import codecs
from collections import deque
from collections.abc import Callable

from supervisor.process.masking import Masker


class HeadAndTail:
    """Collects text without end, and keeps at most `limit` characters: the first and the last."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._tail_size = 0
        self.size = 0

    def add(self, text: str) -> None:
        room = max(0, self._limit // 2 - self.size)
        self.size += len(text)
        if head := text[:room]:
            self._head.append(head)
        if tail := text[room:]:
            self._tail.append(tail)
            self._tail_size += len(tail)
            while self._tail_size - len(self._tail[0]) > self._limit - self._limit // 2:
                self._tail_size -= len(self._tail.popleft())

    def text(self, margin: str = "\n") -> str:
        head, tail = "".join(self._head), "".join(self._tail)
        if self.size <= self._limit:
            return head + tail
        note = margin + "[… {:,} characters cut …]" + margin
        each = max(0, self._limit - len(note.format(self.size))) // 2
        return (head[:each] + note.format(self.size - 2 * each) + tail[len(tail) - each :])[: self._limit]


class Output:
    """One stream of a child. It is masked before it is split into lines or cut, so neither parts a secret."""

    def __init__(self, mask: Masker, limit: int, on_line: Callable[[str], None] | None, max_line: int) -> None:
        self._mask = mask
        self._on_line = on_line
        self._max_line = max_line
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unsettled = ""
        self._line = HeadAndTail(max_line)
        self._kept = HeadAndTail(limit)
        self.size = 0

    def feed(self, data: bytes) -> None:
        self.size += len(data)
        # PostgreSQL refuses a NUL. It goes first, as its removal could join up a secret.
        text = self._decoder.decode(data).replace("\0", "")
        settled, self._unsettled = self._mask.settle(self._unsettled + text)
        self._take(settled)

    def close(self) -> str:
        """Deliver a last line that has no newline, and return the text that was kept."""
        self._take(self._mask.finish(self._unsettled) + self._decoder.decode(b"", final=True))
        if self._on_line and self._line.size:
            self._on_line(self._completed(""))
        return self._kept.text()

    def _take(self, text: str) -> None:
        self._kept.add(text)
        if self._on_line:
            *endings, rest = text.split("\n")
            for ending in endings:
                self._on_line(self._completed(ending))
            self._line.add(rest)

    def _completed(self, line: str) -> str:
        if self._line.size or len(line) > self._max_line:
            self._line.add(line)
            line, self._line = self._line.text(margin=" "), HeadAndTail(self._max_line)
        return line.removesuffix("\r")
