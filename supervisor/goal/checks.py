"""A goal's checks: the commands and reviews that judge the work."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationInfo, field_validator

from supervisor.goal.agents import NamedAgent
from supervisor.goal.mistakes import Mistake, refusal
from supervisor.goal.section import Section
from supervisor.goal.values import (
    NOTHING,
    Command,
    Count,
    Duration,
    Limit,
    Many,
    Positive,
    Switch,
    Text,
    as_text,
    filled,
    is_word,
    listed,
    one_of,
)

EXISTING = "existing"
"""In `tolerate`, the tests that failed at the first check."""
_ONLY_FOR_COMMANDS = ("score", "report", "tolerate", "passes")


class Score(Section):
    pattern: Annotated[str, BeforeValidator(as_text)] = Field(
        description="A regular expression that finds one number in the check's output."
    )
    better: Annotated[Literal["higher", "lower"], one_of("direction", ("higher", "lower"))] = Field(
        description="Which way is progress."
    )

    @field_validator("pattern")
    @classmethod
    def _compile(cls, pattern: str) -> str:
        filled(pattern)
        if "\b" in pattern:
            raise ValueError("in double quotes \\b is a backspace. Put the pattern in single quotes")
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"this is not a regular expression: {error}") from None
        if (groups := _outer_groups(pattern)) > 1:
            raise ValueError(f"this has {groups} groups. Keep one, round the number, and write the others as (?:...)")
        return pattern.strip("\n")


def _outer_groups(pattern: str) -> int:
    r"""How many capturing groups are inside no other: one in `(\d+(\.\d+)?)%`, two in `(\d+)/(\d+)`."""
    found = 0
    enclosing: list[str] = []
    for token in re.findall(r"\\.|\[(?:\\.|[^\]])*\]|\(\?(?!P<)|[()]", pattern):
        found += token == "(" and "(" not in enclosing
        if token.startswith("("):
            enclosing.append(token)
        elif token == ")":
            del enclosing[-1:]
    return found


def _name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if not re.fullmatch(r"\w[\w .:+-]{0,59}", name):
        raise ValueError("a check's name takes up to 60 letters, digits, spaces and . : + - _")
    return name


def _report(glob: str) -> str:
    if glob.startswith(("/", "~")) or ".." in glob.split("/"):
        raise ValueError(f"`{glob}` leaves the workspace. Write a glob relative to it, such as out/junit.xml")
    return glob


class Check(Section):
    shorthand = "run"
    advice: ClassVar = {"command": "Did you mean `run`?", "cmd": "Did you mean `run`?"}

    name: Annotated[Text, AfterValidator(_name)] | None = Field(None, description="What pages and logs call it.")
    run: Command | None = Field(None, description="A shell command, run in the workspace. Exit 0 passes.")
    review: Text | None = Field(None, description="In place of `run`: the criteria by which an agent judges the work.")
    agent: NamedAgent | None = Field(None, description="The reviewer. By default, the run's own agent.")
    timeout: Limit[Duration] = Field(1800.0, description="The longest that the check may take.")
    score: Score | None = Field(None, description="A number in its output that measures progress.")
    report: Annotated[Text, AfterValidator(_report)] | None = Field(
        None, description="A glob of the JUnit XML files that it writes."
    )
    tolerate: Many[Text] = Field((), description="Globs of tests that may fail. `existing`: those that fail at first.")
    passes: Positive[Count] = Field(1, description="How many times in a row it must pass.")
    final: Switch = Field(False, description="Run it only once all the others pass.")

    # Set on a plan's checks for each of its tasks, and on a race's for its entrants. They are stored, never typed.
    no_worse: bool = False
    to_beat: float | None = None

    @classmethod
    def keys_to_type(cls) -> list[str]:
        return [key for key in cls.model_fields if key not in ("no_worse", "to_beat")]

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Mistake]:
        if data.get("review") is None:
            if data.get("run") is None:
                yield Mistake(("run",), "this key is missing. Give a command, or a `review` with its criteria")
            if data.get("agent") is not None:
                yield Mistake(("agent",), "only a `review` has an agent")
        elif data.get("run") is not None:
            yield Mistake(("review",), "a check has a `run` or a `review`, not both. Make two checks of it")
        else:
            given = (key for key in _ONLY_FOR_COMMANDS if data.get(key) not in (None, [], (), 1))
            yield from (Mistake((key,), "this goes with `run`, and a review has none") for key in given)


def named(checks: Sequence[Check]) -> tuple[Check, ...]:
    """Each with a name of its own. One that was given none is called `check`, `review`, `check 2` and so on."""
    taken = {check.name for check in checks}
    result = []
    for place, check in enumerate(checks, 1):
        name = check.name
        if not name:
            name = "review" if check.review else "check"
            while name in taken or (check.run and len(checks) > 1 and name == "check"):
                name = f"{name} {place}"
            taken.add(name)
        result.append(check.model_copy(update={"name": name}))
    return tuple(result)


def list_mistakes(typed: Sequence[object], checks: Sequence[Check]) -> Iterator[Mistake]:
    # YAML reads the shell's `[ -f done ]` as a list.
    if (
        len(typed) == 1
        and isinstance(typed[0], str)
        and re.search(r"^!? ?-[a-z] | (=|!=|-(eq|ne|gt|lt|ge|le)) \S+$", typed[0])
    ):
        yield Mistake((), "expected a command, but found a list. Quote a command that starts with [")
    names = [check.name for check in checks]
    for place, name in enumerate(names):
        if name and name in names[:place]:
            yield Mistake((place, "name"), f"an earlier check is called `{name}` too. Rename one")


def no_command(value: object) -> object:
    """`false` is a shell command, so of the words for nothing only these mean it here."""
    return None if is_word(value, tuple(set(NOTHING) - {"false"})) else value


def _checks(value: object, info: ValidationInfo) -> Check | tuple[Check, ...] | None:
    if no_command(value) is None or value in ([], ()):
        return None
    if not isinstance(value, list | tuple):
        return Check.model_validate(value, context=info.context)
    checks = _check_list().validate_python(value, context=info.context)
    if mistakes := list(list_mistakes(value, checks)):
        raise refusal(mistakes)
    return checks


@cache
def _check_list() -> TypeAdapter[tuple[Check, ...]]:
    return TypeAdapter(tuple[Check, ...])


Checks = Annotated[Check | tuple[Check, ...] | None, BeforeValidator(_checks)]


def read_checks(stored: object) -> tuple[Check, ...]:
    return named(_check_list().validate_python(listed(stored)))
