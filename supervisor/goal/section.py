"""What every mapping in a goal has in common: keys in any spelling, and all of its mistakes reported at once."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, ValidationInfo, model_validator

from supervisor.goal.mistakes import Mistake, closest, described, mistakes_in, refusal


@dataclass(frozen=True)
class Source:
    """The validation context of what a person has just written.

    A stored goal is validated without one, so whatever needs the disk or another part of the goal is checked only
    when it is there: a run can always be read back.
    """

    folder: Path
    agents: tuple[str, ...] = ()
    mcp_servers: tuple[str, ...] = ()

    def locate(self, path: str | Path) -> Path:
        """`path`, as typed in the goal file, made absolute."""
        return Path(os.path.normpath(self.folder / os.path.expanduser(path)))  # noqa: PTH111 (Path's raises on ~typo)


def source_of(info: ValidationInfo) -> Source | None:
    return info.context if isinstance(info.context, Source) else None


def squashed(key: object) -> str:
    """The same for max_iterations, max-iterations and maxIterations."""
    return re.sub(r"[\s_\-\u2010-\u2015]", "", unicodedata.normalize("NFKC", str(key))).lower()


def value_of(data: object, key: str) -> Any:
    """The value that a mapping, not yet validated, has under any spelling of `key`."""
    pairs = data.items() if isinstance(data, dict) else ()
    return next((value for typed, value in pairs if squashed(typed) == squashed(key)), None)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    # The key that a lone value stands for: `check: pytest` is `check: {run: pytest}`.
    shorthand: ClassVar[str | None] = None
    # What to say of keys that people try and that are no misspelling of ours.
    advice: ClassVar[dict[str, str]] = {}

    @classmethod
    def keys_to_type(cls) -> list[str]:
        """The keys that a person may write."""
        return cls.stored_keys()

    @classmethod
    def stored_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def spelt_out(cls, value: object) -> object:
        """`value` as a mapping, if it is a shorthand for one."""
        return {cls.shorthand: value} if cls.shorthand and not isinstance(value, dict) else value

    @classmethod
    def completed(cls, data: dict[str, Any], source: Source | None) -> dict[str, Any]:
        """`data` with the defaults that depend on its other keys."""
        return data

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Mistake]:
        """Mistakes between keys. Their values are not validated yet, so that these are found beside any others."""
        yield from ()

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, value: object, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo) -> Self:
        if isinstance(value, cls):
            return value
        source = source_of(info)
        keys = cls.keys_to_type() if source else cls.stored_keys()
        value = cls.spelt_out(value)
        if not isinstance(value, dict):
            raise ValueError(f"expected `key: value` pairs, but found {described(value)}. The keys: {', '.join(keys)}")
        data, mistakes = cls._by_our_keys(value, keys)
        misspelt = {(closest(str(mistake.keys[0]), keys),) for mistake in mistakes} - {(key,) for key in data}
        found = list(cls.conflicts(data))
        try:
            section = handler(cls.completed(data, source))
        except ValidationError as error:
            conflicting = {mistake.keys for mistake in found}
            found += [mistake for mistake in mistakes_in(error) if mistake.keys not in conflicting]
        if mistakes or found:
            raise refusal(mistakes + [mistake for mistake in found if mistake.keys not in misspelt])
        return section

    @classmethod
    def _by_our_keys(cls, value: dict[Any, Any], keys: list[str]) -> tuple[dict[str, Any], list[Mistake]]:
        ours = {squashed(key): key for key in keys}
        data: dict[str, Any] = {}
        mistakes = []
        for typed, item in value.items():
            key = ours.get(squashed(typed))
            if key is None:
                mistakes.append(Mistake((str(typed),), f"unknown key. {cls._suggestion(str(typed), keys)}"))
            elif key in data:
                mistakes.append(Mistake((typed,), f"`{key}` is given twice, in two spellings. Remove one"))
            else:
                data[key] = item
        return data, mistakes

    @classmethod
    def _suggestion(cls, typed: str, keys: list[str]) -> str:
        if advice := value_of(cls.advice, typed):
            return str(advice)
        if ":" in typed or "=" in typed:
            return "Put a colon and a space between a key and its value"
        guess = closest(typed, keys)
        return f"Did you mean `{guess}`?" if guess else f"The keys here are {', '.join(keys) or 'none'}"
