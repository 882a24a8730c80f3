"""The ledger: a goal and the attempts at it, in the JSON format of loop-context."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from supervisor.output.results import Reading

Outcome = Literal["success", "failure", "noop"]
Better = Literal["higher", "lower"]

_SHARED_KEYS = {"iteration", "action", "outcome", "error", "tokensUsed", "tokens_used", "timestamp", "repeated"}


def _outcome(value: object) -> object:
    return value.strip().lower().replace("no-op", "noop") if isinstance(value, str) else value


def _whole(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    return value


def _rounded(value: object) -> object:
    """Scripts estimate tokens by dividing characters."""
    return round(value) if isinstance(value, float) and math.isfinite(value) else value


def _text(value: object) -> object:
    """PowerShell captures a command's output as a list of lines."""
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        return "\n".join(value)
    return value


def _listed(value: object) -> object:
    """PowerShell writes an empty list as null, and a list of one as the item."""
    if value is None:
        return []
    return [value] if isinstance(value, dict) else value


Count = Annotated[int, Field(ge=0, le=10**15), BeforeValidator(_whole)]
Text = Annotated[str, BeforeValidator(_text)]


class _Record(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="allow",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class Attempt(_Record):
    iteration: Count | None = None
    action: Text = ""
    outcome: Annotated[Outcome, BeforeValidator(_outcome)]
    error: Text | None = None
    tokens_used: Annotated[Count, BeforeValidator(_rounded)] | None = None
    timestamp: Any = None
    repeated: Annotated[Count, Field(ge=1)] | None = None

    failing: Count | None = None
    passing: Count | None = None
    broken: bool | None = None
    """The check gave up early, as at a syntax error, so it has no counts."""
    score: float | None = None
    better: Better | None = None
    fingerprint: str | None = None
    changed: bool | None = None
    files: list[str] | None = None
    interrupted: bool | None = None
    cost_usd: Annotated[float, Field(ge=0, le=10**15)] | None = None
    estimated: bool | None = None
    agent: str | None = None
    check_output: str | None = None
    """What a check that passed printed."""
    checks: list[dict[str, Any]] | None = None
    """How each went, where a goal has several."""
    resumed: bool | None = None
    """A person answered an escalation just before this attempt, which cleared the streaks."""
    check_before: "Attempt | None" = None
    """A check that ran before this attempt, outside any iteration."""
    error_reading: Reading | None = None
    """What `error` said before pruning cut it."""

    @model_validator(mode="wrap")
    @classmethod
    def _as_scripts_write_it(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return validate(data)
        # A script writes null or "" for a variable that it never set.
        data = {key: value for key, value in data.items() if key not in _SHARED_KEYS or value not in (None, "")}
        try:
            return validate(data)
        except ValidationError as error:
            # To a ledger written for loop-context our own keys are unknown ones, which may hold anything.
            theirs = {str(fault["loc"][0]) for fault in error.errors() if fault["loc"]} - _SHARED_KEYS
            attempt = validate({key: value for key, value in data.items() if key not in theirs})
            attempt.__pydantic_extra__ = (attempt.model_extra or {}) | {key: data[key] for key in sorted(theirs)}
            return attempt

    @property
    def times(self) -> int:
        return self.repeated or 1

    def to_dict(self) -> dict[str, Any]:
        numbered = {} if self.iteration is None else {"iteration": self.iteration}
        return numbered | {"action": self.action} | super().to_dict()


class Ledger(_Record):
    goal: Annotated[Text, BeforeValidator(lambda goal: "" if goal is None else goal)]
    started_at: Any = None
    attempts: Annotated[list[Attempt], BeforeValidator(_listed)]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"attempts": [attempt.to_dict() for attempt in self.attempts]}
