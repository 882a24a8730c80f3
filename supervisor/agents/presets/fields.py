"""Reading JSON that another program wrote, and may write differently tomorrow."""

import json
from dataclasses import dataclass
from typing import Any

_LARGEST = 10**14


@dataclass(frozen=True, slots=True)
class Fields:
    """A JSON value in which whatever is missing, or has the wrong type, reads as empty."""

    value: Any = None

    @classmethod
    def parse(cls, line: str | bytes) -> "Fields":
        """The object on this line. Anything else is empty."""
        try:
            value = json.loads(line)
        except (ValueError, RecursionError):
            return cls()
        return cls(value if isinstance(value, dict) else None)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> "Fields":
        return Fields(self.value.get(key) if isinstance(self.value, dict) else None)

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def number(self) -> float | None:
        """A quantity, so never negative."""
        return self.value if type(self.value) in (int, float) and 0 <= self.value < _LARGEST else None

    @property
    def count(self) -> int:
        return int(self.number or 0)

    @property
    def items(self) -> list["Fields"]:
        return [Fields(item) for item in self.value] if isinstance(self.value, list) else []

    @property
    def mapping(self) -> dict[str, Any]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def entries(self) -> list[tuple[str, "Fields"]]:
        return [(key, Fields(item)) for key, item in self.mapping.items()]

    @property
    def prose(self) -> str:
        """A tool's content, which is a string or a list of blocks. A block that is not text is only named."""
        return self.text or "\n".join(block["text"].text or f"[{block['type'].text}]" for block in self.items)
