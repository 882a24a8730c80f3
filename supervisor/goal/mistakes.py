"""What is wrong in a goal, in words for its author, and how that travels through pydantic."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from supervisor.errors import SupervisorError
from supervisor.model.text import one_line

Keys = tuple[str | int, ...]

# For a value that only refers to a faulty one: the mistake is reported there, once.
REPORTED_ELSEWHERE = "see the mistake in what this refers to"


class GoalError(SupervisorError):
    """A goal file that cannot be used. The message has a line for each mistake."""


class Mistake(NamedTuple):
    keys: Keys
    message: str

    def __str__(self) -> str:
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{one_line(key, 60)}" for key in self.keys)
        message = one_line(self.message, 600)
        return (f"{path.removeprefix('.')}: " if path else "") + message + ("" if message[-1] in ".?" else ".")


def refusal(mistakes: Iterable[Mistake]) -> ValidationError:
    """Raise this in a validator to report several mistakes, or one at a key further down."""
    details = [
        InitErrorDetails(type=PydanticCustomError("mistake", "{error}", {"error": message}), loc=keys, input=None)
        for keys, message in mistakes
    ]
    return ValidationError.from_exception_data("goal", details, hide_input=True)


def mistakes_in(error: ValidationError) -> list[Mistake]:
    return [
        Mistake(tuple(key for key in detail["loc"] if key != "[key]"), _message(detail)) for detail in error.errors()
    ]


def _message(detail: ErrorDetails) -> str:
    if detail["type"] == "missing":
        return "this key is missing. Add it"
    if detail["type"] == "dict_type":
        return f"expected lines of `name: value`, but found {described(detail['input'])}"
    return str(detail.get("ctx", {}).get("error", detail["msg"]))


def described(value: object) -> str:
    """What kind of thing `value` is. It may be a secret, so it is not shown."""
    if value is None:
        return "no value"
    if isinstance(value, dict):
        return "`key: value` pairs"
    return "a list" if isinstance(value, list | tuple) else "a single value"


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[matches[0]] if matches else None


def unknown(kind: str, word: str, choices: Iterable[str]) -> str:
    """Say that there is no `kind` called `word`, and what there is."""
    names = list(choices)
    guess = closest(word, names)
    advice = f"Did you mean `{guess}`? " if guess else ""
    listed = f"The choices are {', '.join(names)}" if names else "None is defined"
    return f"there is no {kind} `{one_line(word, 60)}`. {advice}{listed}"
