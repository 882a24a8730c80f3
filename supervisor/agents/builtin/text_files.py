"""A model writes UTF-8 with LF. A file keeps its own encoding, BOM, line endings and final newline."""

import codecs
import re
from dataclasses import dataclass, replace
from typing import Self

_BOM = "\ufeff"
_MARKED_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")  # UTF-32's mark starts with UTF-16's
_NEWLINE = re.compile(r"\r?\n")


def encoding_of(data: bytes) -> str:
    for encoding in _MARKED_ENCODINGS:
        if data.startswith(_BOM.encode(encoding)):
            return encoding
    no_utf8_letters = not data.isascii() and codecs.decode(data, "utf-8", "ignore").isascii()
    return "cp1252" if no_utf8_letters else "utf-8"


@dataclass(frozen=True)
class TextFile:
    text: str = ""
    encoding: str = "utf-8"
    bom: str = ""

    @classmethod
    def of(cls, data: bytes) -> Self:
        """Raises UnicodeError for UTF-16 or UTF-32 that is damaged. Other stray bytes are carried through."""
        encoding = encoding_of(data)
        text = data.decode(encoding, "surrogateescape")
        return cls(text.removeprefix(_BOM), encoding, _BOM if text.startswith(_BOM) else "")

    def encoded(self) -> bytes:
        return (self.bom + self.text).encode(self.encoding, "surrogateescape")

    def rewritten(self, text: str) -> Self:
        """A text that brings its own CRLF means it."""
        text = text.removeprefix(self.bom)
        return replace(self, text=text if "\r\n" in text else text.replace("\n", self._newline_at(0)))

    def places(self, old: str) -> list[re.Match[str]]:
        """Where `old` is, whatever its line endings, and though the file lacks the newline that it ends with."""
        *lines, last = map(re.escape, _NEWLINE.split(old))
        newline = r"\r?\n" if "\n" in self.text else r"\r"
        if last or not any(lines):
            return list(re.finditer(newline.join([*lines, last]), self.text))
        return list(re.finditer(rf"{newline.join(lines)}(?:{newline}|\Z)", self.text))

    def edited(self, place: re.Match[str], new: str) -> Self:
        newline = self._newline_at(place.start())
        text = self.text[: place.start()] + newline.join(_NEWLINE.split(new)) + self.text[place.end() :]
        body = text.rstrip("\r\n")
        if place.end() == len(self.text) and body and body != self.text.rstrip("\r\n"):
            # The edit reaches the file's end, and is about more than how the file ends.
            text = text.removesuffix(newline) + (newline if self.text.endswith(("\r", "\n")) else "")
        return replace(self, text=text)

    def _newline_at(self, position: int) -> str:
        """The ending of that line, or else of the file's first."""
        if found := _NEWLINE.search(self.text, position) or _NEWLINE.search(self.text):
            return found[0]
        return "\r" if "\r" in self.text else "\n"
