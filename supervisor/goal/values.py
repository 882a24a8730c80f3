"""The kinds of value in a goal. Each reads what a person types, and also the plain form that a run stores.

A `${VAR}` is stored as written and expanded at use, so that no secret is stored.
"""

import math
import re
import shlex
import unicodedata
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, GetPydanticSchema, WithJsonSchema

from supervisor.errors import SetupError
from supervisor.goal.mistakes import described, unknown
from supervisor.goal.units import parse_count, parse_dollars, parse_duration, parse_price, parse_share, parse_tokens

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"\$\$\{{|\$\{{({NAME})\}}")

T = TypeVar("T")

YES = ("true", "yes", "on")
NO = ("false", "no", "off")
NOTHING = (*NO, "none", "null", "never", "unlimited")


def expand(text: str, env: Mapping[str, str]) -> str:
    """`text` with each `${VAR}` replaced by its value, and `$${` by `${`. A value is not expanded in turn."""

    def value(reference: re.Match[str]) -> str:
        name = reference[1]
        if name is None:
            return "${"
        if name not in env:
            raise SetupError(
                f"The goal uses ${{{name}}}, but {name} is not set. "
                "Export it in your shell or, for the daemon, add it to its environment file and restart it."
            )
        return env[name]

    return _REFERENCE.sub(value, text)


def expand_all(values: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    return {name: expand(value, env) for name, value in values.items()}


def names_in(text: str) -> set[str]:
    return {name for name in _REFERENCE.findall(text) if name}


def needed_by(command: str) -> set[str]:
    """The shell expands a command's variables, and the command may set some itself."""
    assigned = re.findall(rf"\b({NAME})=", command)
    read = " ".join(re.findall(r"\b(?:for|read) +([\w -]+)", command)).split()
    return names_in(command) - {*assigned, *read}


def check_references(text: str) -> str:
    """Refuse what looks like a variable and would not be expanded. `text` may be a secret, so it is not shown."""
    if "${" in _REFERENCE.sub("", text):
        raise ValueError("a variable is written ${NAME}, with no default. For a plain `${`, write `$${`")
    if bare := re.search(r"(?:^|[:/]|^Bearer )\$([A-Z][A-Z_]*[A-Z][0-9]*)(?:$|[:/])", text):
        raise ValueError(f"${bare[1]} would not be expanded. Write ${{{bare[1]}}}")
    return text


def is_word(value: object, words: tuple[str, ...]) -> bool:
    return isinstance(value, str | bool) and str(value).strip().lower() in words


def is_on(value: object) -> bool:
    """Of a key that may be left out or switched off."""
    return value is not None and not is_word(value, NOTHING)


def as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float):
        return str(value)
    advice = ". If it is text, put it in quotes" if value is not None else ""
    raise ValueError(f"expected text, but found {described(value)}{advice}")


def filled(value: object) -> str:
    if value is None or not as_text(value).strip():
        raise ValueError("this is empty. Give it a value")
    return as_text(value).strip()


def _command(value: object) -> str:
    if isinstance(value, list):
        raise ValueError(
            "expected one shell command, but found a list. Join several with &&, and quote one that starts with ["
        )
    command = filled(value)
    if "\xa0" in command and not re.search("[\"']|<<", command):
        raise ValueError("there is a no-break space in this, which the shell takes for a letter. Retype the spaces")
    return command


def _switch(value: object) -> bool:
    if not is_word(value, YES + NO):
        raise ValueError("expected true or false")
    return is_word(value, YES)


def _number(parse: Callable[[str], float]) -> BeforeValidator:
    def read(value: object) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float):
            if isinstance(value, dict | list):
                raise ValueError(f"expected a number, but found {described(value)}")
            return parse(filled(value))
        if not math.isfinite(value) or value < 0:
            raise ValueError(f"`{value}` is not a number from 0 up")
        return value

    return BeforeValidator(read)


def _above_zero(number: float) -> float:
    if number == 0:
        raise ValueError("this must be more than 0")
    return number


def _not_zero(limit: float | None) -> float | None:
    if limit == 0:
        raise ValueError("0 could mean no limit, or nothing allowed. Write null for no limit, or a value above 0")
    return limit


def _share(number: float) -> float:
    if not 0 < number <= 1:
        raise ValueError("this must be above 0 and at most 1, such as 0.7 or 70%")
    return number


def _variable_name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError("a variable's name has letters, digits and underscores, and starts with no digit")
    return name


def _setting(value: object) -> str:
    if value is None:
        raise ValueError('this has no value. For an empty one, write ""')
    return check_references(as_text(value))


def _web_address(address: str) -> str:
    if not address.lower().startswith(("http://", "https://", "${")):
        raise ValueError("an address starts with http:// or https://")
    return address


def listed(value: object) -> object:
    """A list, from one item written without brackets too."""
    if value is None or is_word(value, ("none",)):
        return ()
    return value if isinstance(value, list | tuple) else [value]


def split_names(value: object) -> object:
    if isinstance(value, str) and "," in value:
        return [name for name in value.split(",") if name.strip()]
    return listed(value)


def _arguments(value: object) -> object:
    try:
        return shlex.split(value) if isinstance(value, str) else listed(value)
    except ValueError as error:
        raise ValueError(f"{str(error).lower()}. Write the arguments as a list") from None


def one_of(kind: str, choices: tuple[str, ...]) -> BeforeValidator:
    def choose(value: object) -> str:
        word = unicodedata.normalize("NFKC", filled(value))
        if word.lower() not in choices:
            raise ValueError(unknown(kind, word, choices))
        return word.lower()

    return BeforeValidator(choose)


def _written_as(*types: str, **rules: Any) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types) if types[1:] else types[0], **rules})


def also(*forms: dict[str, Any]) -> GetPydanticSchema:
    """Tell the JSON Schema of other forms that a validator accepts."""
    return GetPydanticSchema(get_pydantic_json_schema=lambda schema, handler: {"anyOf": [handler(schema), *forms]})


def _or_one_item(array: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [array, array["items"], {"enum": [None, "none"]}]}


_OR_TEXT = also({"type": ["string", "null"]})
_OR_ONE_ITEM = GetPydanticSchema(get_pydantic_json_schema=lambda schema, handler: _or_one_item(handler(schema)))
_SCALAR = _written_as("string", "number", "boolean")
_STARTS_WITH_A_DIGIT = r"^\+?\.?[0-9]"
_WHOLE_NUMBER = _written_as("integer", "string", minimum=0, pattern=_STARTS_WITH_A_DIGIT)
_AMOUNT = _written_as("number", "string", minimum=0, pattern="[0-9]")

Text = Annotated[str, BeforeValidator(filled), _SCALAR]
Command = Annotated[str, BeforeValidator(_command), _SCALAR]
Switch = Annotated[bool, BeforeValidator(_switch), WithJsonSchema({"enum": [True, False, *YES, *NO]})]
Setting = Annotated[str, BeforeValidator(_setting), _SCALAR]
WebAddress = Annotated[Text, AfterValidator(check_references), AfterValidator(_web_address)]

Count = Annotated[int, _number(parse_count), _WHOLE_NUMBER]
Tokens = Annotated[int, _number(parse_tokens), _WHOLE_NUMBER]
Dollars = Annotated[float, _number(parse_dollars), _AMOUNT]
Price = Annotated[float, _number(parse_price), _AMOUNT]
Duration = Annotated[float, _number(parse_duration), _written_as("string", pattern=r"^\.?[0-9].*[A-Za-z]$")]
Share = Annotated[
    float,
    _number(parse_share),
    AfterValidator(_share),
    _written_as("number", "string", exclusiveMinimum=0, maximum=1, pattern=_STARTS_WITH_A_DIGIT),
]


def _or_nothing(value: object) -> object:
    return None if is_word(value, NOTHING) else value


Positive = Annotated[T, AfterValidator(_above_zero)]
OrOff = Annotated[T | None, BeforeValidator(_or_nothing), also({"enum": [False, *NOTHING]})]
Limit = Annotated[OrOff[T], AfterValidator(_not_zero)]
Many = Annotated[tuple[T, ...], BeforeValidator(listed), _OR_ONE_ITEM]
Names = Annotated[tuple[T, ...], BeforeValidator(split_names), _OR_TEXT]
Arguments = Annotated[
    tuple[Annotated[str, BeforeValidator(as_text), _SCALAR], ...], BeforeValidator(_arguments), _OR_TEXT
]

OrEmpty = Annotated[T, BeforeValidator(lambda value: {} if value is None else value), also({"type": "null"})]
Environment = OrEmpty[dict[Annotated[str, AfterValidator(_variable_name)], Setting]]
Headers = OrEmpty[dict[str, Setting]]
